"""The results as a Markdown table, and as JSON."""

import os
import platform
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import psutil

from benchmarks.lab import Lab
from benchmarks.results import Results, Verdict
from benchmarks.server import URL_VARIABLE, scalar
from benchmarks.trial import number

_HEADINGS = ("name", "work", "dbqueue", "beside", "ratio", "target", "result")


def conditions(lab: Lab, rounds: int) -> str:
    """One line on what the figures depend on."""
    server = lab.server.admin
    durability = ("fsync", "synchronous_commit", "shared_buffers")
    parts = [
        f"{os.cpu_count()} {platform.machine()} cores",
        f"{psutil.virtual_memory().total / 2**30:.0f} GB",
        f"Python {platform.python_version()}",
        f"Postgres {scalar(server, 'SHOW server_version').split()[0]}",
        *(f"{name}={scalar(server, f'SHOW {name}')}" for name in durability),
        f"median of {rounds}" if rounds > 1 else "one run",
    ]
    if lab.scale != 1:
        parts.append(f"at {lab.scale:g} times the stated sizes")
    # These reach the worker. Only their names are shown, since one may hold a password.
    own = (URL_VARIABLE, "DBQUEUE_DATABASE_URL")
    parts += [
        f"{name} set" for name in os.environ if name.startswith("DBQUEUE_") and name not in own
    ]
    return ", ".join(parts)


def table(verdicts: Sequence[Verdict]) -> str:
    lines = [_HEADINGS, *map(_cells, verdicts)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cells(verdict: Verdict) -> tuple[str, ...]:
    row = verdict.row

    def shown(value: float | None) -> str:
        return "-" if value is None else number(value) + row.unit

    target = ""
    if row.target:
        target = f"{row.target.test} {number(row.target.bound)}{'x' if row.beside else row.unit}"
    beside = f"{verdict.label}: {shown(verdict.theirs)}" if row.beside else ""
    ratio = "" if verdict.ratio is None else f"{verdict.ratio:.2f}x"
    return (row.name, row.work, shown(verdict.ours), beside, ratio, target, verdict.outcome)


def as_json(lab: Lab, rounds: int, results: Results, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    rows = [
        {
            "name": each.row.name,
            "work": each.row.work,
            "unit": each.row.unit.strip(),
            "dbqueue": each.ours,
            "beside": each.label,
            "theirs": each.theirs,
            "ratio": each.ratio,
            "target": each.row.target and asdict(each.row.target),
            "result": each.outcome,
        }
        for each in verdicts
    ]
    return {
        "conditions": conditions(lab, rounds),
        "rows": rows,
        "series": lab.series,
        **asdict(results),
    }
