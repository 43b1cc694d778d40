"""One run: waves of faults under a steady load, a calm end, and then the checks."""

import itertools
import math
import shutil
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from random import Random

from tests.chaos import checks, faults
from tests.chaos.producer import TABLES, Producer
from tests.chaos.site import Site
from tests.support import eventually

QUICK = [faults.kill_child, faults.terminate, faults.freeze, faults.stall_network, faults.cut_off]
OF_SERVERS = [faults.restart_postgres, faults.fail_over, faults.restart_pgbouncer]

# A run that has lost its job is told that it has finished it, so its writes commit.
WITHOUT_OWNERSHIP = """
    ALTER FUNCTION dbqueue.finish_if_owned RENAME TO finish;
    CREATE FUNCTION dbqueue.finish_if_owned(
        bigint, bigint[], jsonb, boolean, OUT missed bigint[], OUT watched boolean
    ) LANGUAGE sql AS $$
        SELECT ARRAY(SELECT id FROM dbqueue.jobs WHERE id = ANY (missed) AND claim = $1), watched
        FROM dbqueue.finish($1, $2, $3, $4)
    $$
"""


@dataclass
class Result:
    faults: Counter
    figures: dict
    violations: dict
    kept: Path | None  # the workers' log is there, after a failure

    @property
    def broken(self):
        return [promise for promise, count in self.violations.items() if count]


class Chaos:
    """The seed fixes which faults come in which order. What they meet depends on timing."""

    def __init__(self, site, seed, say):
        self.count = Counter()
        self._site = site
        self._random = random = Random(seed)
        self._say = say
        self._quick = _dealt(QUICK, random)
        self._of_servers = itertools.cycle(OF_SERVERS)

    def wave(self, number):
        """Faults for all hosts at once, then one for a server. One host stays up, to rescue."""
        site = self._site
        steady, killed, absent = self._random.sample(site.direct, 3)
        plans = {
            steady: [faults.kill_child],
            killed: [faults.kill_worker, *itertools.islice(self._quick, 2)],
            absent: [faults.vanish],
            site.pooled: [*itertools.islice(self._quick, 3)],
        }
        if number % 8 == 3:  # a long wave: silence alone takes most of a minute to count
            plans[absent] = [faults.go_silent]
            plans[site.pooled].insert(0, faults.kill_worker)
            for host in (killed, site.pooled):
                plans[host] += itertools.islice(self._quick, 8)
        with ThreadPoolExecutor(len(plans)) as pool:
            randoms = [Random(self._random.random()) for _ in plans]
            list(pool.map(self._afflict, plans, plans.values(), randoms))
        self._await_rescues()
        fault = next(self._of_servers)
        self._say(fault.__name__)
        fault(site, self._random)
        self.count.update(each.__name__ for each in (fault, *itertools.chain(*plans.values())))

    def _afflict(self, host, plan, random):
        for fault in plan:
            time.sleep(random.uniform(0, 1))
            host.await_working(self._site)
            self._say(f"{fault.__name__} on host {self._site.hosts.index(host)}")
            fault(self._site, host, random)

    def _await_rescues(self):
        """A restart of the server would put them off by most of a minute."""

        def only_the_living_are_listed():
            time.sleep(0.2)
            living = [pid for host in self._site.hosts for pid in host.children()]
            return not self._site.sql("SELECT FROM dbqueue.workers WHERE pid <> ALL (%s)", [living])

        eventually(only_the_living_are_listed, 120)


def run(*, seed, jobs, faults, rate, ownership=True, say=lambda text: None):
    """Goes on until it has had at least that many jobs and faults, at `rate` jobs a second."""
    folder = Path(tempfile.mkdtemp(prefix="dbqueue-chaos-"))
    say(f"The workers' log is in {folder}")
    with ExitStack() as stack:
        site = Site(stack, folder)
        site.sql(TABLES)
        if not ownership:
            site.sql(WITHOUT_OWNERSHIP)
        for host in site.hosts:
            host.start()
        for host in site.hosts:
            host.await_working(site)
        producer = Producer(site.url, Random(seed), rate)
        producer.start()
        stack.callback(producer.done.set)
        chaos = Chaos(site, seed, say)
        for number in itertools.count():
            chaos.wave(number)
            assert producer.is_alive(), "The producer has raised."
            say(f"{producer.jobs:,} jobs and {chaos.count.total()} faults so far")
            if producer.jobs >= jobs and chaos.count.total() >= faults:
                break
        producer.done.set()
        producer.join()
        _drain(site)
        figures = checks.figures(site, folder) | {"rollbacks": producer.rollbacks}
        result = Result(chaos.count, figures, checks.violations(site, folder, producer), folder)
    if not (result.broken and ownership):
        shutil.rmtree(folder)
        result.kept = None
    return result


def _drain(site):
    """Let the workers finish for as long as they make headway, then stop them."""
    site.sql("UPDATE dbqueue.schedules SET paused = true")

    remaining = """
        SELECT (SELECT count(*) FROM dbqueue.jobs)
             + (SELECT count(*) FROM dbqueue.batches WHERE closed_at IS NULL)
    """
    fewest, deadline = math.inf, math.inf
    while fewest and time.monotonic() < deadline:  # or else the checks will say what is stuck
        time.sleep(0.2)
        [(left,)] = site.sql(remaining)
        if left < fewest:
            fewest, deadline = left, time.monotonic() + 120
    for host in site.hosts:
        host.await_working(site)
        host.signal(signal.SIGTERM)
    assert [host.process.wait(60) for host in site.hosts] == [0] * len(site.hosts)


def _dealt(deck, random):
    """Shuffled again and again, so that even a short run has every kind."""
    while True:
        yield from random.sample(deck, len(deck))
