"""Why a job is waiting, and what is wrong with the queue, in plain sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from dbqueue.durations import MINUTE, describe
from dbqueue.store import reports
from dbqueue.store.reports import Count, Interval, Obstacles, QueueReport, Reader, WorkerReport

LONG_WAIT = 5 * MINUTE  # for a due job
LONG_SILENCE = 30  # seconds without a heartbeat
PARENTS_NAMED = 5
START_ONE = "Start one with `dbqueue work`."


@dataclass(frozen=True)
class Problem:
    level: Literal["critical", "warning"]
    subject: Literal["workers", "queue", "failures"]
    text: str
    queue: str | None = None


def why_waiting(db: Reader, id: int) -> list[str]:
    """Every reason for which the job has not started. None for one that runs or has ended.

    The sentences hold users' text: escape them for the place where they are shown.
    """
    job = reports.obstacles(db, id)
    if job is None or job.state == "failed":
        return []
    if job.state == "running":
        return ["It was cancelled, and ends when its code stops."] if job.cancelling else []
    reasons = [*_time(job), *_limit(job), *_staffing(job)]
    if job.blocked_by == "parents":
        reasons[:0] = _parents(reports.parents(db, id))
    if reasons:
        return reasons
    waited = describe((job.now - job.run_at).total_seconds())
    return [f"It has been due for {waited}, and starts when its turn comes and a worker is free."]


def _time(job: Obstacles) -> Iterator[str]:
    if job.run_at > job.now:
        what = "Its next attempt" if job.attempts else "It"
        wait = describe((job.run_at - job.now).total_seconds())
        yield f"{what} is due in {wait}, at {job.run_at:%Y-%m-%d %H:%M:%S} UTC."


def _limit(job: Obstacles) -> Iterator[str]:
    if job.blocked_by not in ("concurrency", "rate"):
        return
    terms = f"every {describe(job.per.total_seconds())}" if job.per else "at once"
    size = f" of {job.capacity:,} {terms}" if job.capacity else ""
    yield f"It is in line under a {job.blocked_by} limit{size}, with the key “{job.limit_key}”."


def _staffing(job: Obstacles) -> Iterator[str]:
    if job.paused:
        yield f"Its queue, “{job.queue}”, is paused. Resume it."
    if not job.workers:
        yield f"No worker is running. {START_ONE}"
    elif not job.serving:
        yield f"No worker serves its queue, “{job.queue}”. Add it to a worker's `--queues`."
    elif not job.knowing:
        yield f"No worker on its queue knows the name “{job.name}”. Deploy the code that has it."
    elif job.unknown_since:
        yield "A worker did not know its name or one of its parameters, and put it back."


def _parents(parents: Sequence[reports.Relative]) -> Iterator[str]:
    awaited = [parent for parent in parents if not parent.met and parent.state != "succeeded"]
    awaited.sort(key=lambda parent: parent.state != "failed")
    for parent in awaited[:PARENTS_NAMED]:
        name = f" ({parent.name})" if parent.name else ""
        state = {
            "failed": "has failed. Retry that to let this job run",
            None: "is uncommitted or gone",
        }.get(parent.state, f"is {parent.state}")
        yield f"It waits for {parent.kind} {parent.id}{name}, which {state}."
    if len(awaited) > PARENTS_NAMED:
        yield "It waits for more parents than these."
    if not awaited:
        yield "Its parents have succeeded, and a worker has yet to notice."


def problems(
    queues: Sequence[QueueReport],
    workers: Sequence[WorkerReport],
    failed: Count,
    minutes: Sequence[Interval],
) -> list[Problem]:
    """What needs attention, the worst first. `minutes` is `reports.throughput` by the minute."""
    found = [*_of_workers(queues, workers)]
    for queue in sorted(queues, key=lambda queue: -(queue.oldest_age or 0)):
        found += _of_queue(queue, any_workers=bool(workers))
    found += _of_failures(failed, minutes[-5:])
    return sorted(found, key=lambda problem: problem.level != "critical")


def _of_workers(
    queues: Sequence[QueueReport], workers: Sequence[WorkerReport]
) -> Iterator[Problem]:
    due = sum((queue.due for queue in queues if not queue.paused), Count(0))
    silent = [worker for worker in workers if worker.silent_for > LONG_SILENCE]
    if not workers and due:
        yield Problem("critical", "workers", f"No worker is running, and {_jobs(due, 'is')} due.")
    elif not workers:
        yield Problem("warning", "workers", f"No worker is running. {START_ONE}")
    elif silent:
        silence = describe(min(worker.silent_for for worker in silent))
        if len(silent) == len(workers):
            yield Problem("critical", "workers", f"No worker has sent a heartbeat for {silence}.")
        else:
            text = f"No heartbeat for {silence} from {len(silent)} of {len(workers)} workers."
            yield Problem("warning", "workers", text)


def _of_queue(queue: QueueReport, any_workers: bool) -> Iterator[Problem]:
    name = f"“{queue.name}”"
    if queue.paused:
        text = f"The queue {name} is paused, and {_jobs(queue.due, 'is')} due."
        yield Problem("warning", "queue", text, queue.name)
    elif queue.due and any_workers and not queue.workers:
        text = f"No worker serves the queue {name}, where {_jobs(queue.due, 'is')} due."
        yield Problem("critical", "queue", text, queue.name)
    elif queue.workers and (age := queue.oldest_age or 0) > LONG_WAIT:
        text = f"The queue {name} is behind: its oldest job has been due for {describe(age)}."
        yield Problem("warning", "queue", text, queue.name)


def _of_failures(failed: Count, recent: Sequence[Interval]) -> Iterator[Problem]:
    errored = sum(minute.errored for minute in recent)
    share = errored / max(sum(minute.attempts for minute in recent), 1)
    if errored >= 5 and share >= 0.1:
        text = f"{share:.0%} of the attempts in the last {len(recent)} minutes raised an error."
        yield Problem("critical" if share >= 0.5 else "warning", "failures", text)
    if failed:
        text = f"{_jobs(failed, 'has')} failed, and will not run again unless retried."
        yield Problem("warning", "failures", text)


def _jobs(count: Count, verb: Literal["is", "has"]) -> str:
    if count == Count(1):
        return f"1 job {verb}"
    return f"{count or 'no'} jobs {'are' if verb == 'is' else 'have'}"
