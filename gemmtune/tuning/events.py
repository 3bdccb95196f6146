"""What a tuning run tells its `progress` callback. It is called between timings, never during one."""

from collections.abc import Callable
from dataclasses import dataclass

from gemmtune.records.values import Trial, Winner
from gemmtune.shapes import Shape
from gemmtune.target import Target


@dataclass(frozen=True)
class RunStarted:
    shapes: tuple[Shape, ...]
    targets: tuple[Target, ...]  # one for each worker


@dataclass(frozen=True)
class ShapeStarted:
    """Under a total budget, or when a worker is lost, a shape starts more than once."""

    shape: Shape


@dataclass(frozen=True)
class TrialEnded:
    """The trial is already in the records."""

    shape: Shape
    trial: Trial
    trials: int  # so far, with those of earlier runs
    best_seconds: float | None
    fraction: float | None  # of the shape's budget that is spent; None if it has none


@dataclass(frozen=True)
class ShapeFinished:
    """Comes once for a shape on each kind of target; after Ctrl-C, for the shapes that were begun."""

    shape: Shape
    winner: Winner | None  # None if every candidate failed
    trials: int
    new_trials: int  # 0 if earlier runs had spent the budget


@dataclass(frozen=True)
class ShapeSkipped:
    shape: Shape
    reason: str


Event = RunStarted | ShapeStarted | TrialEnded | ShapeFinished | ShapeSkipped
Progress = Callable[[Event], object]
