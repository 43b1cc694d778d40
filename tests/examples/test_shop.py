"""examples/shop as it is deployed: its migrations, a web server, workers and a webhook receiver."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import httpx
import psycopg
import pytest

import dbqueue
from tests.support import ROOT, Process, Project, eventually

SHOP = ROOT / "examples" / "shop"
STAFF = ("staff", "secret")


def run_module(*args, env):
    command = [sys.executable, "-m", *args]
    done = subprocess.run(command, cwd=SHOP, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def url(empty_url):
    """Only the shop's own history sets this database up."""
    run_module("alembic", "upgrade", "head", env={"DATABASE_URL": empty_url})
    return empty_url


@pytest.fixture
def shop(url, tmp_path):
    shop = Project(SHOP, url)
    shop.env |= {"SHOP_STAFF_PASSWORD": STAFF[1], "SHOP_UPLOADS": str(tmp_path)}
    yield shop
    shop.close()


@pytest.fixture
def serve(shop):
    """serve(name) starts one of the shop's web apps on loopback, and returns a client for it."""

    def serve(name):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "uvicorn", name, "--no-access-log", "--port", str(port)]
        server = Process(command, SHOP, os.environ | shop.env)
        stack.callback(server.close)
        server.wait_for("Uvicorn running")
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False)
        return stack.enter_context(client)

    with ExitStack() as stack:
        yield serve


def catalogue(rows):
    return "sku,name,price\n" + "".join(f'S{n},"Thing, no. {n}",{n}.50\n' for n in range(rows))


def test_its_unit_tests_pass(server_url):
    run_module("pytest", "-qp", "no:cacheprovider", env={"DBQUEUE_TEST_DATABASE_URL": server_url})


def test_its_migrations_match_its_models_and_can_be_undone(url, sql):
    run_module("alembic", "check", env={"DATABASE_URL": url})
    run_module("alembic", "downgrade", "base", env={"DATABASE_URL": url})
    assert sql("SELECT to_regclass('users'), to_regclass('dbqueue.jobs')") == [(None, None)]


def test_an_import_that_is_killed_three_times_has_every_row_once(shop, url, engine, sql, tmp_path):
    rows = 60_000
    path = tmp_path / "products.csv"
    path.write_text(catalogue(rows))
    app = dbqueue.App(url)
    call = dbqueue.Call("shop.csv_import.import_products", {"path": str(path)}, queue="bulk")
    [ref] = app.enqueue_all(engine, [call])
    # An uncommitted twin of a row holds the import up, with half of a page written.
    sql("CREATE UNIQUE INDEX ON products (sku) WHERE sku IN ('S9000', 'S21000', 'S45000')")
    with ExitStack() as stack:
        twins = {row: stack.enter_context(psycopg.connect(url)) for row in (9000, 21000, 45000)}
        for row, twin in twins.items():
            twin.execute("INSERT INTO products (sku, name, price) VALUES (%s, '', 0)", [f"S{row}"])
        shop.start("work")
        reported = 0
        for row, twin in twins.items():
            held_up = "SELECT 1 FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"
            eventually(partial(sql, held_up, [twin.info.backend_pid]), 60)
            assert sql("SELECT count(*) FROM products") == [(row - 1000,)]
            further = partial(sql, "SELECT done FROM dbqueue.progress WHERE done > %s", [reported])
            [(reported,)] = eventually(further)
            [(pid,)] = sql(
                "SELECT pid FROM dbqueue.workers w JOIN dbqueue.jobs ON worker_id = w.id"
            )
            os.kill(pid, signal.SIGKILL)
            twin.rollback()
    ref.wait(60)
    assert sql("SELECT count(*), count(DISTINCT sku) FROM products") == [(rows, rows)]
    job = app.get(engine, ref)
    assert (job.attempts, [error.type for error in job.errors]) == (1, ["Crashed"] * 3)
    assert job.progress.done == job.progress.total == path.stat().st_size


def test_a_rolling_restart_under_load_loses_and_repeats_nothing(shop, serve, sql):
    receiver = serve("shop.receiver:api")
    shop.env |= {"SHOP_WEBHOOK_URL": str(receiver.base_url), "NO_PROXY": "127.0.0.1"}
    workers = [shop.start("work") for _ in range(2)]
    web = serve("shop.web:api")

    def post(path, **body):
        return web.post(path, json=body).raise_for_status().json()

    def customers(name):
        for n in itertools.takewhile(lambda _: not restarted.wait(0.04), itertools.count()):
            user = post("/users", email=f"{name}{n}@shop.example")
            post("/orders", user_id=user, account_id=accounts[n % 2], total="9.90")

    def count(source):
        return sql(f"SELECT count(*) FROM {source}")[0][0]

    def both_have_worked():
        busy = "id IN (SELECT worker_id FROM dbqueue.finished_jobs)"
        return count(f"dbqueue.workers WHERE {busy}") == 2

    accounts = [post("/accounts", name=name) for name in "ab"]
    restarted = threading.Event()
    with ThreadPoolExecutor() as pool:
        load = [pool.submit(customers, name) for name in "ab"]
        try:
            eventually(both_have_worked, 60)
            upload = web.post("/imports", content=catalogue(100_000), auth=STAFF).json()
            eventually(lambda: count("products"))
            for old in workers:
                assert old.stop() == 0
                shop.start("work")
                eventually(both_have_worked, 60)
        finally:
            restarted.set()
        for each in load:
            each.result()
    assert web.post("/users", json={"email": "a0@shop.example"}).status_code == 409
    assert web.delete("/users/1/reminder").status_code == 200
    assert shop.run("schedules", "run", "digest").returncode == 0
    eventually(lambda: count("emails WHERE recipient LIKE 'staff%'"), 60)
    eventually(lambda: not count("dbqueue.jobs WHERE name NOT LIKE '%remind'"), 60)

    users = count("users")
    for text in ("Welcome%", "Your orders%"):
        sent = "SELECT count(*), count(DISTINCT recipient) FROM emails WHERE text LIKE %s"
        assert sql(sent, [text]) == [(users, users)]
    assert count(f"emails WHERE text = 'Digests: {users} done, 0 failed.'") == 1
    assert count("dbqueue.jobs WHERE run_at > now() + interval '364 days'") == users - 1
    assert count("dbqueue.finished_jobs WHERE attempts > 1") == 0
    for account, inbox in receiver.get("/").json().items():
        placed = sql("SELECT id FROM orders WHERE account_id = %s ORDER BY id", [int(account)])
        assert sorted(inbox["orders"]) == [id for (id,) in placed]
        assert inbox["most_at_once"] <= 2
    assert sorted(receiver.get("/").json()) == [str(account) for account in accounts]
    assert sql("SELECT count(*), count(DISTINCT sku) FROM products") == [(100_000, 100_000)]
    assert web.get(f"/imports/{upload}", auth=STAFF).json()["state"] == "succeeded"

    assert web.get("/jobs/").status_code == 403
    assert web.get("/staff", auth=STAFF, follow_redirects=True).status_code == 200
    assert "digest" in web.get("/jobs/batches").text
