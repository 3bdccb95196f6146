"""All that needs a GPU, in one command: the hardware tests, compute-sanitizer, tuning, and a table.

    python benchmarks/gpu.py configs/gpu.csv

Each stage has a share of the time, and one that fails or overruns does not stop the next.
"""

import argparse
import functools
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gemmtune import GemmtuneError, dtypes
from gemmtune.backends import cuda
from gemmtune.bench.contest import Contest
from gemmtune.measure.operands import make_operands
from gemmtune.problem import Problem
from gemmtune.records import queries
from gemmtune.shapes import COLUMNS, Shape, read_shapes, to_row
from gemmtune.target import Target
from gemmtune.templates import template_classes, templates_for

ROOT = Path(__file__).parent.parent

#: When each stage must end, as a share of the whole time. What one leaves over goes to the next.
ENDS = {"tests": 0.15, "sanitizer": 0.3, "tuning": 0.72, "table": 0.95}
GRACE_SECONDS = 10
ROUNDS = 5

#: So little work that the host's time for a call is all there is.
HOST_TIME = Shape(Problem(batch=2, m=4, n=4, k=4), name="host time")


def run_logged(log: Path, command: list[str], deadline: float) -> str:
    """Returns what went wrong, or nothing."""
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, cwd=ROOT, process_group=0)
    try:
        code = process.wait(max(deadline - time.monotonic(), 1))
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # the tuner then settles the shape in hand
        try:
            process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return f"out of time; see {log}"
    return "" if code in (0, 5) else f"exit status {code}; see {log}"  # pytest gives 5 if none was selected


def run_stage(commands: dict[str, list[str]], folder: Path, deadline: float) -> list[str]:
    """Runs them side by side, and returns the names of those that failed."""
    with ThreadPoolExecutor(len(commands)) as pool:
        faults = pool.map(lambda name: run_logged(folder / f"{name}.log", commands[name], deadline), commands)
        outcomes = dict(zip(commands, faults, strict=True))
    for name, fault in outcomes.items():
        print(f"{name:24} {fault or 'ok'}", flush=True)
    return [name for name, fault in outcomes.items() if fault]


def pytest_command(selection: str) -> list[str]:
    return [
        sys.executable,
        "-m",
        "pytest",
        "tests/cuda",
        "-q",
        "-pno:cacheprovider",
        "-mgpu",
        "-k",
        selection,
    ]


def test_commands(families: list[str]) -> dict[str, list[str]]:
    """A process for each family, since an illegal access spoils every later launch in its process."""
    commands = {f"test-{family}": pytest_command(family) for family in families}
    if set(families) == set(template_classes("cuda")):
        commands["test-dispatch"] = pytest_command(f"not ({' or '.join(families)})")
    return commands


def sanitizer_commands(sanitizer: str, families: list[str]) -> dict[str, list[str]]:
    return {
        f"{tool}-{family}": [
            sanitizer,
            "--tool",
            tool,
            "--error-exitcode",
            "9",
            *pytest_command(f"sampled and {family}"),
        ]
        for tool in ("memcheck", "racecheck")
        for family in families
    }


@functools.cache
def bytes_a_second(target: Target) -> float:
    """Of a copy far larger than L2, counting what is read and what is written."""
    import cupy

    source, copy = (cupy.empty(4 * target.l2_bytes, "float32") for _ in range(2))
    return 2 * source.nbytes / cuda.clock([lambda: copy.__setitem__(..., source)], 5)


@functools.cache
def flops_a_second(target: Target, dtype: str, allow_tf32: bool) -> float:
    """Of cuBLAS on one large product."""
    side = math.isqrt(target.l2_bytes) // 128 * 64
    problem = Problem(m=side, n=side, k=side, dtype=dtype, transpose_b=True, allow_tf32=allow_tf32)
    library = templates_for(problem, target)[-1]
    launch = cuda.load(library.emit({}), target).bind(problem.geometry())
    call = functools.partial(make_operands(problem, reals=True).moved(cuda.to_device).run, launch)
    call()
    return problem.flops / cuda.clock([call], 3)


def roofline_seconds(problem: Problem, target: Target) -> float:
    dtype = "int8" if dtypes.is_integer(problem.dtype) else problem.dtype
    return max(
        problem.nbytes / bytes_a_second(target),
        problem.flops / flops_a_second(target, dtype, problem.allow_tf32),
    )


def generated_over_cublas(shape: Shape) -> float | None:
    """From the tuner's trials: how the best generated kernel did, even where cuBLAS won."""
    row = to_row(shape)
    key = [column for column in COLUMNS if column not in ("name", "calls")]
    times: dict[bool, list[float]] = {False: [], True: []}
    for trial in queries.trials(device="cuda", status="ok", m=row["m"], n=row["n"], k=row["k"]):
        if all(trial[column] == row[column] for column in key):
            times[trial["template"] == "cublas"].append(trial["seconds"])
    return min(times[True]) / min(times[False]) if all(times.values()) else None


def print_table(shapes: list[Shape], target: Target, deadline: float) -> list[str]:
    """Returns the names of the shapes that have no time."""

    def line(name: str, template: str, *figures: object) -> None:
        cells = (f"{x:.2f}" if isinstance(x, float) else x or "-" for x in figures)
        print(f"{name:24} {template:12}", *(f"{cell:>10}" for cell in cells), flush=True)

    print(f"\nMicroseconds a call on {target.name}. The speed-up is over the faster peer;")
    print("'generated' is cuBLAS's time over the best generated kernel's, as the tuner timed them.")
    line("shape", "template", "ours", "cuBLAS", "torch", "roofline", "speed-up", "generated")
    missing, speedups = [], []
    with Contest(target) as contest:
        for shape in (HOST_TIME, *shapes):
            name, problem = shape.name or str(shape.problem), shape.problem
            try:
                if time.monotonic() > deadline:
                    raise GemmtuneError("out of time")
                row = contest.run(shape, ROUNDS)
                if not row["seconds"]:
                    raise GemmtuneError(row["message"])
            except GemmtuneError as error:
                print(f"{name:24} {error}")
                missing.append(name)
                continue
            rates = (row.get(column) for column in ("gflops", "cublas_gflops", "torch_gflops"))
            times_us = [rate and problem.flops / rate / 1e3 for rate in rates]
            line(
                name,
                row["template"],
                *times_us,
                1e6 * roofline_seconds(problem, target),
                row["speedup"],
                generated_over_cublas(shape),
            )
            speedups += [row["speedup"]] * bool(row["speedup"] and shape is not HOST_TIME)
    if speedups:
        print(f"Geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x")
    return missing


def main() -> int:
    started, families = time.monotonic(), sorted(template_classes("cuda"))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shapes", type=Path, help="a shape list without ranges")
    parser.add_argument("--minutes", type=float, default=10, help="for the whole run")
    parser.add_argument("--trials", type=int, help="at most, for each shape")
    parser.add_argument("--test", nargs="+", choices=families, default=families, help="families to test")
    parser.add_argument("--out", type=Path, default=Path("build/gpu"), help="for the logs and the records")
    arguments = parser.parse_args()
    ends = {stage: started + share * 60 * arguments.minutes for stage, share in ENDS.items()}

    shapes, target = read_shapes(arguments.shapes), cuda.probe()
    if any(shape.problem.has_spans for shape in shapes):
        parser.error("the table needs exact sizes, not ranges")
    folder = arguments.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["GEMMTUNE_DB"] = str(folder / "records.db")

    failed = run_stage(test_commands(arguments.test), folder, ends["tests"])
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"])
    if sanitizer := shutil.which("compute-sanitizer", path=search_path):
        failed += run_stage(sanitizer_commands(sanitizer, arguments.test), folder, ends["sanitizer"])
    else:
        print("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit")
        failed.append("compute-sanitizer")

    seconds = 0.75 * max(ends["tuning"] - time.monotonic(), 1)  # the rest is for making operands
    tune = [sys.executable, "tune.py", str(arguments.shapes.resolve()), "--device=cuda"]
    tune += [f"--seconds={seconds / len(shapes):.2f}"] + [f"--trials={arguments.trials}"] * bool(
        arguments.trials
    )
    failed += run_stage({"tune": tune}, folder, ends["tuning"])
    failed += print_table(shapes, target, ends["table"])
    if failed:
        print("Failed or not run:", ", ".join(failed))
    return int(bool(failed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except GemmtuneError as error:
        sys.exit(str(error))
