"""Takes the trials of some rows, round by round, and judges each row by the medians."""

import statistics
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks.events import now
from benchmarks.lab import Lab
from benchmarks.row import Figure, Ideal, Row
from benchmarks.trial import Failed, Figures, NotRun, Trial, describe, say


@dataclass(frozen=True)
class Verdict:
    row: Row
    ours: float | None
    theirs: float | None
    label: str
    ratio: float | None
    outcome: str


@dataclass
class Results:
    runs: dict[str, list[Figures]] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def measure(self, lab: Lab, trials: Sequence[Trial], rounds: int) -> None:
        for number in range(1, rounds + 1):
            # Every other round runs backwards, so that neither side of a row always goes first.
            for trial in trials if number % 2 else reversed(trials):
                repeated = trial.once and number > 1
                if not repeated and trial.name not in self.not_run | self.failed:
                    started = now()
                    report = self._take(lab, trial)
                    say(f"[{number}/{rounds}] {trial.name} ({now() - started:.0f} s)  {report}")

    def _take(self, lab: Lab, trial: Trial) -> str:
        try:
            figures = trial.run(lab)
        except NotRun as reason:
            self.not_run[trial.name] = str(reason)
            return f"not run: {reason}"
        except Exception as error:  # one broken trial must not cost the others' figures
            reason_text = str(error) if isinstance(error, Failed) else traceback.format_exc()
            self.failed[trial.name] = reason_text
            self.runs.pop(trial.name, None)
            return f"failed: {reason_text}"
        self.runs.setdefault(trial.name, []).append(figures)
        return describe(figures)

    def median(self, figure: Figure | Ideal) -> float | None:
        if isinstance(figure, Ideal):
            return figure.value
        runs = self.runs.get(figure.trial.name, [])
        values = [run[figure.key] for run in runs if figure.key in run]
        return statistics.median(values) if values else None

    def judge(self, row: Row) -> Verdict:
        ours = self.median(row.ours)
        others = [(value, each.label) for each in row.beside if (value := self.median(each))]
        theirs, label = min(others) if others else (None, row.beside[0].label if row.beside else "")
        ratio = ours / theirs if ours is not None and theirs else None
        judged = ratio if row.beside else ours
        if any(trial.name in self.failed for trial in row.trials):
            outcome = "failed"
        elif judged is None:
            outcome = "not run"
        elif row.target is None:
            outcome = ""
        else:
            outcome = "met" if row.target.met_by(judged) else "missed"
        return Verdict(row, ours, theirs, label, ratio, outcome)
