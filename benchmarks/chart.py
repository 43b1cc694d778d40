"""Draws the drain and bulk-enqueue rates in a results file as an SVG bar chart."""

import json
import statistics
import textwrap
from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from typing import IO

import click

from benchmarks.trial import Figures

PANELS = {"drain": "Jobs run a second", "bulk": "Jobs enqueued a second, in bulk"}
CAPTION = "No-op jobs, one process, peers tuned."
WIDTH, MARGIN, BARS_AT, LONGEST_BAR, ROW = 720, 24, 150, 480, 26
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff } .bar { fill: #afb8c1 } .bar.ours { fill: #0969da }
.title { font-size: 15px } .title, text.ours { font-weight: 600 }
.note { font-size: 11px; fill: #59636e }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .page { fill: #0d1117 } .bar { fill: #484f58 } .bar.ours { fill: #4493f8 }
}"""


def rates(runs: Mapping[str, list[Figures]], work: str) -> dict[str, float]:
    """Each queue's median rate, fastest first. Trials are named "WORK", or "WORK: PEER"."""
    found = {
        name.partition(": ")[2] or "dbqueue": statistics.median(run["rate"] for run in figures)
        for name, figures in runs.items()
        if name.partition(": ")[0] == work
    }
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def draw(panels: Mapping[str, Mapping[str, float]], conditions: str) -> str:
    shapes: list[str] = []
    top = MARGIN
    for title, bars in panels.items():
        shapes += _panel(title, bars, top)
        top += ROW * (len(bars) + 1) + MARGIN
    for line in textwrap.wrap(f"{CAPTION} {conditions}.", 115):
        shapes.append(_text(MARGIN, top, line, "note"))
        top += 15
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top + 5}" '
            f'viewBox="0 0 {WIDTH} {top + 5}" role="img">',
            "<title>dbqueue beside other Postgres job queues</title>",
            f"<style>{STYLE}\n</style>",
            '<rect class="page" width="100%" height="100%" rx="8"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(title: str, bars: Mapping[str, float], top: int) -> Iterator[str]:
    yield _text(MARGIN, top + 12, title, "title")
    for place, (name, rate) in enumerate(bars.items(), start=1):
        y = top + place * ROW
        length = round(LONGEST_BAR * rate / max(bars.values())) or 1
        side = "ours" if name == "dbqueue" else "peer"
        yield _text(MARGIN, y + 14, name, side)
        box = f'x="{BARS_AT}" y="{y}" width="{length}" height="18" rx="2"'
        yield f'<rect class="bar {side}" {box}/>'
        yield _text(BARS_AT + length + 8, y + 14, f"{rate:,.0f}", side)


def _text(x: int, y: int, words: str, style: str) -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(words)}</text>'


@click.command()
@click.argument("results", type=click.File())
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
def main(results: IO[str], out: Path) -> None:
    """Chart RESULTS, from `python -m benchmarks --only main,peers --json RESULTS`, as OUT."""
    try:
        saved = json.load(results)
        runs, conditions = saved["runs"], saved["conditions"]
    except (ValueError, KeyError, TypeError) as error:
        raise click.UsageError("RESULTS is not a file that `--json` wrote.") from error
    panels = {title: bars for work, title in PANELS.items() if (bars := rates(runs, work))}
    if not panels:
        raise click.UsageError("RESULTS has no rates to draw. Measure them with `--only peers`.")
    out.write_text(draw(panels, conditions))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.chart")
