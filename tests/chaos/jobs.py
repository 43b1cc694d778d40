"""The jobs of the fault suite. Each effect is a row, written through the job's own session."""

import time

from sqlalchemy import text

import dbqueue

app = dbqueue.App(retry=dbqueue.Retry(attempts=1000, wait=0.2))
job = dbqueue.current

CONCURRENCY = 2
RATE, PER = 40, 6
STEPS = ("first step", "second step", "after the steps")
ITEMS = [f"item {number}" for number in range(12)]
MEMBERS = [f"member {number}" for number in range(3)]

_EFFECT = text("INSERT INTO effects (round, what) VALUES (:round, :what)")


def effect(round, what):
    job().session.execute(_EFFECT, {"round": round, "what": what})


def note(file, line):
    """Outside the database, so that no rollback hides it."""
    with open(file, "a") as notes:
        notes.write(f"{line}\n")


@app.job
def nothing():
    pass


@app.job
def doomed(round: int):
    note("doomed", round)


@app.job
def write(round: int, what: str):
    effect(round, what)


@app.job
async def write_async(round: int, what: str):
    await job().async_session.execute(_EFFECT, {"round": round, "what": what})


@app.job
def slow(round: int, what: str):
    time.sleep(0.7)
    effect(round, what)


@app.job
def flaky(round: int):
    effect(round, "flaky")
    if job().attempt == 1:
        raise RuntimeError("The first attempt fails.")


@app.job
def relay(round: int):
    write.enqueue(job().session, round, "relayed")


@app.job
def resumable(round: int):
    for name in STEPS[:-1]:
        job().step(name, effect, round, name)
    for item in job().iterate("items", ITEMS, chunk=5):
        effect(round, item)
        time.sleep(0.01)
    effect(round, STEPS[-1])


@app.job
def follower(round: int, what: str, leaders: list[str]):
    """A child or a callback. Its effect says whether it came too early."""
    seen = text("SELECT count(*) FROM effects WHERE round = :round AND what = ANY (:leaders)")
    count = job().session.scalar(seen, {"round": round, "leaders": leaders})
    effect(round, what if count >= len(leaders) else f"{what}, too early")


@app.job(concurrency=dbqueue.Concurrency(CONCURRENCY, key="{key}"))
def limited(round: int, what: str, key: int):
    """A run that commits has owned its job from its start, so its span counts against the limit."""
    effect(round, what)
    time.sleep(0.05)
    job().session.execute(
        text("INSERT INTO spans VALUES (:k, now(), clock_timestamp())"), {"k": key}
    )


@app.job(rate=dbqueue.Rate(RATE, per=PER))
def metered():
    note("metered", time.monotonic())


@app.job(unique=True)
def digest(key: int):
    job().session.execute(text("DELETE FROM unread WHERE key = :key"), {"key": key})


@app.job
def tick():
    job().session.execute(text("INSERT INTO ticks VALUES (:at)"), {"at": job().scheduled_for})


app.schedule("tick", "every 1 second", tick.call(), catch_up="all")
