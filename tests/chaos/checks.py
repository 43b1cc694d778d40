"""What must hold after any faults. Each check returns how often it does not."""

from tests.chaos import jobs

_EFFECTS = """
    SELECT count(*) FROM (SELECT round, unnest(effects) FROM promises) AS promised (round, what)
    FULL JOIN (SELECT round, what, count(*) FROM effects GROUP BY 1, 2) AS written
        USING (round, what)
    WHERE (count IS DISTINCT FROM 1 OR promised.round IS NULL) AND what ~ '{}'
"""
_QUERIES = {
    "no committed job is lost": """
        SELECT count(*) FROM promises, unnest(ids) AS promised WHERE NOT EXISTS (
            SELECT FROM dbqueue.finished_jobs WHERE id = promised AND state = 'succeeded')
    """,
    "nothing is left running, waiting or failed": "SELECT count(*) FROM dbqueue.jobs",
    "each write happens exactly once": _EFFECTS.format(""),
    "steps and iterations happen exactly once": _EFFECTS.format("step|item"),
    "batch callbacks run once, after the members": _EFFECTS.format("^on_"),
    "children run once, after their parents": _EFFECTS.format("^child"),
    "concurrency limits hold": f"""
        SELECT count(*) FROM (
            SELECT sum(change) OVER (PARTITION BY key ORDER BY at, change) AS at_once
            FROM spans, LATERAL (VALUES (began, 1), (ended, -1)) AS edge (at, change)
        ) AS moments WHERE at_once > {jobs.CONCURRENCY}
    """,
    "unique jobs lose no event": "SELECT count(*) FROM unread",
    "each tick has exactly one job": """
        SELECT count(*) FILTER (WHERE gap <> '1 second') + (count(*) = 0)::integer
        FROM (SELECT at - lag(at) OVER (ORDER BY at) AS gap FROM ticks) AS gaps
    """,
}


def violations(site, folder, producer):
    committed = {round for (round,) in site.sql("SELECT round FROM promises")}
    starts = sorted(map(float, _lines(folder / "metered")))
    windows = zip(starts, starts[jobs.RATE :], strict=False)
    log = _lines(folder / "workers.log")
    return {
        "no acknowledged commit is lost": len(producer.acknowledged - committed),
        "no rolled-back job runs": len(_lines(folder / "doomed")),
        **{promise: site.sql(query)[0][0] for promise, query in _QUERIES.items()},
        "rate limits hold": sum(last - first < jobs.PER for first, last in windows),
        "no loop of a worker raises": sum("raised, and" in line for line in log),
    }


def figures(site, folder):
    """How much the faults got at: a run in which they met no job would prove little."""
    [(finished, rescued)] = site.sql("""
        SELECT count(*), count(*) FILTER (WHERE errors @> '[{"type": "Crashed"}]')
        FROM dbqueue.finished_jobs
    """)
    log = _lines(folder / "workers.log")
    return {
        "jobs finished": finished,
        "writes": site.sql("SELECT count(*) FROM effects")[0][0],
        "jobs rescued": rescued,
        "late outcomes refused": sum("no longer this worker's" in line for line in log),
    }


def _lines(path):
    return path.read_text().splitlines() if path.exists() else []
