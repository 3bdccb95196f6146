"""Two one-core Ray workers against one, on the same twenty shapes.

    python benchmarks/workers.py [--trials 40]

Prints the speed-up, how the two sets of winners compare when raced, and the driver's cost per trial.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import gemmtune
from gemmtune.measure import timing
from gemmtune.measure.bench import Entrant
from gemmtune.measure.rig import Rig
from gemmtune.problem import Problem
from gemmtune.target import Target
from gemmtune.tuning import events
from gemmtune.tuning.past import spaces_for


class Run(NamedTuple):
    target: Target
    winners: list[dict[str, Any]]
    trials: int
    start_seconds: float
    tuning_seconds: float
    driver_seconds: float  # processor time


def problems(count: int) -> list[Problem]:
    rng = random.Random(0)
    return [
        Problem(
            batch=rng.choice((4, 12, 32)),
            **{side: rng.randrange(16, 160) for side in "mnk"},  # type: ignore[arg-type]
            dtype=rng.choice(("float32", "float64", "bfloat16")),
            transpose_b=rng.random() < 0.5,
        )
        for _ in range(count)
    ]


def tune(shapes: list[Problem], workers: int, trials: int, db: Path) -> Run:
    moments = []

    def note(event: events.Event) -> None:
        moments.append((event, time.perf_counter(), time.process_time()))

    gemmtune.set_num_threads(workers)  # the cores that Ray is given
    began = time.perf_counter()
    winners = gemmtune.tune(shapes, trials=trials, seed=0, threads=1, db=db, ray="local", progress=note)
    (started, wall, processor), (_, last_wall, last_processor) = moments[0], moments[-1]
    assert isinstance(started, events.RunStarted)
    if len(started.targets) != workers:
        raise SystemExit(f"{workers} workers need {workers} physical cores")
    measured = sum(isinstance(event, events.TrialEnded) for event, _, _ in moments)
    return Run(
        started.targets[0], winners, measured, wall - began, last_wall - wall, last_processor - processor
    )


def relative_speeds(shapes: list[Problem], one: Run, two: Run) -> list[float]:
    """For each shape, the speed of two workers' winner over that of one's, timed interleaved."""
    rig, speeds = Rig(one.target, compilers=2), []
    try:
        for problem, *rows in zip(shapes, one.winners, two.winners, strict=True):
            rig.open(problem, "warm")
            templates = spaces_for(problem, one.target)
            built = [rig.build(templates[row["template"]], row["config"]).result().result for row in rows]
            entrants = [entrant for entrant in built if isinstance(entrant, Entrant)]
            first, second = timing.standings(rig.race(entrants, 0.2, 5))
            speeds.append(first / second)
    finally:
        rig.close()
    return speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=20)
    parser.add_argument("--trials", type=int, default=40)
    options = parser.parse_args()
    shapes = problems(options.shapes)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GEMMTUNE_CACHE"] = folder
        one, two = (
            tune(shapes, workers, options.trials, Path(folder, f"{workers}.db")) for workers in (1, 2)
        )
        speeds = relative_speeds(shapes, one, two)

    print(f"{len(shapes)} shapes on {one.target.name}")
    for name, run in (("one worker ", one), ("two workers", two)):
        print(f"{name}: {run.trials} trials in {run.tuning_seconds:.1f} s (start: {run.start_seconds:.1f} s)")
    whole = (one.start_seconds + one.tuning_seconds) / (two.start_seconds + two.tuning_seconds)
    print(f"speed-up: {one.tuning_seconds / two.tuning_seconds:.2f}x, or {whole:.2f}x with starting Ray")
    print(
        f"speed of two workers' winners over one's: geometric mean {statistics.geometric_mean(speeds):.3f},"
        f" from {min(speeds):.2f} to {max(speeds):.2f}"
    )
    driver_seconds, worker_seconds = two.driver_seconds / two.trials, one.tuning_seconds / one.trials
    print(
        f"a trial takes a worker {1e3 * worker_seconds:.1f} ms and the driver {1e3 * driver_seconds:.2f} ms"
        f" of processor time, so one driver can feed at most {worker_seconds / driver_seconds:.0f} workers"
    )


if __name__ == "__main__":
    main()
