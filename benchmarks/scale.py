"""What a large database costs: the first dispatch, `gemmtune best`, and the start of a tuning run.

    python benchmarks/scale.py [--shapes 10000] [--trials 1000000]

The shapes are all float32 on this machine's target, which is the most that dispatch can have to read.
Their configs are real, but their times are made up.
Each figure is the median of several new processes, with the kernel cache warm.
"""

import argparse
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gemmtune.backends import cpu
from gemmtune.problem import Problem
from gemmtune.records import codec, schema
from gemmtune.records.engine import batches
from gemmtune.records.store import Store, adopt_workload
from gemmtune.records.values import Status, Trial, Winner, Workload
from gemmtune.templates import templates_for

STORED = Problem(batch=12, m=128, n=128, k=64)

FIRST_DISPATCH = """
import sys, time
import numpy as np
a, b = np.ones((12, int(sys.argv[1]), 64), "float32"), np.ones((12, 64, 128), "float32")
start = time.perf_counter()
import gemmtune
plan = gemmtune.plan(a, b)
plan(a, b)
print(time.perf_counter() - start, plan.origin)
"""

# The baseline is measured first and needs no search, so the run has started when a second trial has ended.
SECOND_TRIAL = """
import sys, time
import gemmtune
from gemmtune.tuning.events import TrialEnded
def progress(event):
    if isinstance(event, TrialEnded) and event.trials == 2:
        print(time.time())
gemmtune.tune(f"12x{sys.argv[1]}x128x64", trials=2, progress=progress)
"""


def build(database: Path, shapes: int, trials: int) -> None:
    """Writes many rows to a transaction, since a commit for each trial would take an hour."""
    rng, target = random.Random(0), cpu.probe()
    problems = {STORED: None}
    while len(problems) < shapes:
        m, n, k = (8 * rng.randint(2, 128) for _ in "mnk")
        problems[Problem(batch=rng.choice([1, 8, 12, 32]), m=m, n=n, k=k)] = None
    template = templates_for(STORED.lowered()[0], target)[0]
    digest = template.emit(template.default()).digest
    kernel = {"template": template.name, "digest": digest, "compiler": cpu.compiler_version()}
    pool = []
    for _ in range(1000):
        seconds = rng.uniform(2e-4, 1e-3)
        samples = tuple(seconds * rng.uniform(1, 1.1) for _ in range(5))
        trial = Trial(
            **kernel, config=template.sample(rng), status=Status.OK, seconds=seconds, samples=samples
        )
        pool.append(codec.encode_trial(trial))
    winner = Winner(**kernel, config=template.default(), seconds=2e-4, baseline_seconds=4e-4, samples=samples)
    winner_row = codec.encode_winner(winner) | {"replaces": "[]"}
    tokens = itertools.count()

    def event(workload_id: int) -> dict[str, float]:
        return {"workload_id": workload_id, "token": next(tokens), "recorded_at": time.time()}

    with Store(database) as store:
        for batch in batches(Workload(problem=problem, target=target) for problem in problems):
            with store.writing() as connection:
                ids = [adopt_workload(connection, workload, "", 1)[0] for workload in batch]
                rows = [event(one) | row for one in ids for row in rng.choices(pool, k=trials // shapes)]
                connection.execute(schema.trials.insert(), rows)
                connection.execute(schema.winners.insert(), [event(one) | winner_row for one in ids])


def python(database: Path, *arguments: str) -> str:
    """The output of a new process."""
    environment = os.environ | {
        "GEMMTUNE_DB": str(database),
        "GEMMTUNE_CACHE": str(database.parent / "kernels"),
    }
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


def first_dispatch(large: Path, empty: Path, m: int, repeats: int) -> tuple[float, str]:
    """How much longer it takes than with no records, and where its kernel came from."""
    differences = []
    for _ in range(1 + repeats):
        without, _ = python(empty, "-c", FIRST_DISPATCH, str(m)).split()
        seconds, origin = python(large, "-c", FIRST_DISPATCH, str(m)).split()
        differences.append(float(seconds) - float(without))
    return statistics.median(differences[1:]), origin  # the first pair fills the kernel cache


def best_seconds(database: Path, output_format: str) -> float:
    start = time.perf_counter()
    python(database, "-c", "from gemmtune.cli import main; main()", "best", "--format", output_format)
    return time.perf_counter() - start


def start_seconds(database: Path, m: int) -> float:
    start = time.time()
    return float(python(database, "-c", SECOND_TRIAL, str(m))) - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", type=int, default=10_000)
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    def report(what: str, seconds: float, limit_seconds: float) -> None:
        print(f"{what:<46}{seconds:8.3f} s   (aim: under {limit_seconds} s)", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        large, empty = Path(folder, "large.db"), Path(folder, "empty.db")
        empty.touch()
        build(large, options.shapes, options.trials)
        print(f"{options.shapes:,} shapes, {options.trials:,} trials, {large.stat().st_size / 1e6:.0f} MB")
        for m in (128, 129):
            seconds, origin = first_dispatch(large, empty, m, 3 * options.repeats)
            report(f"first dispatch ({origin}), beyond no records", seconds, 0.05)
        for output_format in ("table", "json", "csv"):
            seconds = statistics.median(best_seconds(large, output_format) for _ in range(options.repeats))
            report(f"gemmtune best --format {output_format}", seconds, 2)
        seconds = statistics.median(start_seconds(large, 131 + 8 * run) for run in range(options.repeats))
        report("a new tuning run, to its second trial's end", seconds, 5)


if __name__ == "__main__":
    main()
