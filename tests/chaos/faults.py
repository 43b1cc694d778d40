"""Each function inflicts one fault, and undoes it as an operator or a process manager would."""

import os
import signal
from contextlib import suppress
from time import sleep

from tests.chaos import jobs
from tests.faults.proxy import Proxy
from tests.support import eventually


def kill_child(site, host, random):
    with suppress(ProcessLookupError):
        os.kill(random.choice(host.await_working(site)), signal.SIGKILL)


def kill_worker(site, host, random):
    host.kill()
    host.start()


def terminate(site, host, random):
    host.signal(signal.SIGTERM)
    assert host.process.wait(60) == 0, "A worker did not exit with 0 after SIGTERM."
    host.start()


def freeze(site, host, random):
    host.signal(signal.SIGSTOP)
    sleep(random.uniform(1, 4))
    host.signal(signal.SIGCONT)


def stall_network(site, host, random):
    host.network(Proxy.stall)
    sleep(random.uniform(1, 4))
    host.network(Proxy.heal)


def cut_off(site, host, random):
    host.network(Proxy.drop)
    sleep(random.uniform(0.2, 3))
    host.network(Proxy.heal)


def vanish(site, host, random):
    """Frozen in mid-job with its connections closed, until its jobs are given away."""
    pids = _freeze_in_mid_job(site, host)
    host.network(Proxy.drop)
    _await_rescue(site, pids)
    host.network(Proxy.heal)
    host.signal(signal.SIGCONT)


def go_silent(site, host, random):
    """The same with its connections open, which takes the others most of a minute to notice."""
    _await_rescue(site, _freeze_in_mid_job(site, host))
    host.signal(signal.SIGCONT)


def restart_postgres(site, random):
    site.primary.stop()
    sleep(random.uniform(0, 1))
    site.primary.start()


def fail_over(site, random):
    site.primary.await_replica()
    site.primary.stop()
    site.primary, site.replica = site.replica, site.primary
    site.floating.target = site.primary.url
    site.primary.promote()
    site.replica.follow(site.primary)


def restart_pgbouncer(site, random):
    site.pooler.stop()
    sleep(random.uniform(0, 1))
    site.pooler.start()


def _freeze_in_mid_job(site, host):
    just_started = """
        SELECT FROM dbqueue.jobs JOIN dbqueue.workers ON workers.id = worker_id
        WHERE state = 'running' AND name = %s AND pid = ANY (%s)
          AND jobs.started_at BETWEEN now() - interval '0.6 s' AND now() - interval '0.2 s'
    """
    slow = f"{jobs.__name__}.slow"
    pids = host.await_working(site)
    with suppress(AssertionError):  # under a backlog, it may get none for a while
        eventually(lambda: site.sql(just_started, [slow, pids]), 20)
    host.signal(signal.SIGSTOP)
    return pids


def _await_rescue(site, pids):
    listed = "SELECT FROM dbqueue.workers WHERE pid = ANY (%s)"
    eventually(lambda: sleep(0.2) or not site.sql(listed, [pids]), 120)
