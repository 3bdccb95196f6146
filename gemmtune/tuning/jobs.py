"""What passes between the driver, which has the records, and a station, which has the device."""

from dataclasses import dataclass

from gemmtune.records.values import Trial, Winner, Workload

#: A search cannot end on the dot. A run that spent this share of its seconds has finished.
FINISHED_SHARE = 0.9


@dataclass(frozen=True, kw_only=True)
class Budget:
    """With none of these, the stop rule decides."""

    trials: int | None = None  # these two count earlier runs
    seconds: float | None = None
    turn_seconds: float | None = None  # from now on: a share of a total budget


@dataclass(frozen=True, kw_only=True)
class Job:
    """One workload to tune, with all that the records hold on it."""

    workload: Workload
    budget: Budget
    seed: int | None
    trials: tuple[Trial, ...]
    overhead_seconds: float
    winner: Winner | None
    settled: bool  # the winner was chosen after the last trial


@dataclass(frozen=True)
class Step:
    """A trial to record, and how far the job is."""

    trial: Trial
    trials: int
    best_seconds: float | None
    fraction: float | None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The last thing that a job yields."""

    winner: Winner | None = None  # to be written; None leaves the stored one
    trials: tuple[Trial, ...] = ()  # all that count, old and new
    overhead_seconds: float = 0.0  # to be charged to the shape, beyond its trials
    elapsed_seconds: float = 0.0
    done: bool = True  # another turn would measure nothing
    skipped: str = ""  # why nothing could be measured
