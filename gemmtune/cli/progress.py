"""What `gemmtune tune` prints while it runs: progress on standard error, and winners on standard output."""

import statistics
import sys
from collections import Counter
from collections.abc import Sequence

from gemmtune.cli.terminal import (
    Column,
    StatusLine,
    Table,
    complain,
    counted,
    duration,
    figure,
    labels,
    machine,
    note,
    ratio,
    widest,
)
from gemmtune.records.values import Winner
from gemmtune.shapes import Shape
from gemmtune.tuning.events import Event, RunStarted, ShapeFinished, ShapeSkipped, ShapeStarted, TrialEnded

_NAMED_SKIPS = 10  # for one reason; the rest are only counted


class TuningProgress:
    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.has_begun = False
        self.winners: list[Winner] = []
        self.failed: list[Shape] = []
        self._total = len(shapes)
        self._ended = 0
        self._new_trials = 0
        self._skipped: Counter[str] = Counter()
        self._unfinished: dict[Shape, TrialEnded] = {}
        self._labels = labels(shapes)
        self._status = StatusLine()
        self._table = Table(
            [
                Column("shape", widest(self._labels.values())),
                Column("winner", 8),
                *(Column(heading, 8, True) for heading in ("time", "GFLOP/s", "baseline", "speed-up")),
                Column("trials", is_number=True),
            ]
        )

    def tell(self, event: Event) -> None:
        match event:
            case RunStarted(shapes=shapes, targets=targets):
                self.has_begun = True
                note(f"Tuning {counted(self._total, 'shape')} on {', '.join(map(machine, targets))}")
                self._total = len(shapes) * len(set(targets))  # each kind of machine tunes every shape
            case ShapeStarted(shape=shape):
                self._status.show(self._heading(shape), 0)
            case TrialEnded(shape=shape):
                self._new_trials += 1
                self._unfinished[shape] = event
                text = f"{counted(event.trials, 'trial')}, best {duration(event.best_seconds)}"
                self._status.show(f"{self._heading(shape)}: {text}", event.fraction)
            case ShapeFinished():
                self._finish(event)
            case ShapeSkipped(shape=shape, reason=reason):
                self._ended += 1
                self._status.clear()
                self._skipped[reason] += 1
                if self._skipped[reason] <= _NAMED_SKIPS:
                    complain("warning", f"skipped {shape}: {reason}")

    def _heading(self, shape: Shape) -> str:
        return f"[{self._ended + 1}/{self._total}] {self._labels[shape]}"

    def _finish(self, event: ShapeFinished) -> None:
        self._ended += 1
        self._status.clear()
        shape, winner = event.shape, event.winner
        self._unfinished.pop(shape, None)
        if winner is None:
            self.failed.append(shape)
            self._table.print(self._labels[shape], "none", "-", "-", "-", "-", str(event.trials))
        else:
            self.winners.append(winner)
            times = winner.seconds, winner.baseline_seconds
            rates = [figure(seconds and shape.problem.flops / seconds / 1e9) for seconds in times]
            speedup = ratio(winner.baseline_seconds, winner.seconds)
            self._table.print(
                self._labels[shape],
                winner.template,
                duration(winner.seconds),
                *rates,
                speedup,
                str(event.trials),
            )
        sys.stdout.flush()

    def __enter__(self) -> "TuningProgress":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._status.clear()
        for reason, count in self._skipped.items():
            if count > _NAMED_SKIPS:
                complain("warning", f"skipped {counted(count - _NAMED_SKIPS, 'more shape')}: {reason}")
        if kind is KeyboardInterrupt:
            for shape, last in self._unfinished.items():  # a second Ctrl-C cut off their finals
                note(f"{shape}: best so far {duration(last.best_seconds)}, not yet recorded as its winner")
            note("Interrupted. Finished trials are kept, and the same command resumes.")
        elif kind is None and self.winners:
            summary = f"{len(self.winners):,} of {counted(self._total, 'shape')} tuned"
            summary += f", with {counted(self._new_trials, 'new trial')}"
            if gains := [w.baseline_seconds / w.seconds for w in self.winners if w.baseline_seconds]:
                summary += f"; geometric mean {statistics.geometric_mean(gains):.2f}x the baseline"
            note(summary)
