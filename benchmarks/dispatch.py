"""What `gemmtune.matmul` costs beyond its kernels, beside NumPy. Run it with nothing else running.

python benchmarks/dispatch.py [warm] [first] [decode] [memory] [calls]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np


def interleaved(calls, rounds=15):
    """Median seconds for each call, in turns of about 5 ms."""
    numbers = [max(1, int(0.005 / min(timeit.repeat(call, number=1, repeat=3)))) for call in calls]
    turns = [
        [timeit.timeit(call, number=n) / n for call, n in zip(calls, numbers, strict=True)]
        for _ in range(rounds)
    ]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def in_new_process(function, *arguments, **environment):
    command = [sys.executable, __file__, "--child", function.__name__, *arguments]
    return [float(x) for x in subprocess.check_output(command, env=os.environ | environment).split()]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def warm():
    from gemmtune import matmul, plan

    a, out = np.ones((4, 4, 4), "f"), np.ones((4, 4, 4), "f")
    run = plan(a, a, out=out)
    numpy, ours, planned = interleaved(
        [lambda: np.matmul(a, a), lambda: matmul(a, a), lambda: run(a, a, out=out)]
    )
    print(
        f"(4,4,4): numpy.matmul {numpy * 1e9:.0f} ns, matmul {ours * 1e9:.0f} ns,"
        f" a plan with out {planned * 1e9:.0f} ns"
    )


def first_result():
    a, b = np.ones((12, 128, 64), "f"), np.ones((12, 64, 128), "f")
    start = time.perf_counter()
    import gemmtune

    gemmtune.matmul(a, b)
    print(time.perf_counter() - start, peak_megabytes())
    assert gemmtune.plan(a, b).origin == "exact"


def first():
    with tempfile.TemporaryDirectory() as folder:
        places = {"GEMMTUNE_DB": f"{folder}/records.db", "GEMMTUNE_CACHE": folder}
        tune = [sys.executable, "-m", "gemmtune", "tune", "12x128x128x64", "--trials", "10"]
        subprocess.run(tune, env=os.environ | places, check=True, capture_output=True)
        seconds, megabytes = map(
            statistics.median, zip(*(in_new_process(first_result, **places) for _ in range(5)), strict=True)
        )
    print(f"import to the first result of a tuned shape: {seconds:.2f} s, {megabytes:.0f} MB")


def decode_loop(library):
    """Prints the time of a process's first loop, and of a second in which the shapes are new again."""
    query, memory = np.ones((12, 1, 64), "f"), np.ones(2 * 12 * 2048 * 64, "f")
    matmul = __import__(library).matmul
    for _ in range(2):
        if library == "gemmtune":
            sys.modules["gemmtune.dispatch.numpy"].adapter.routes.clear()
        start = time.perf_counter()
        for t in range(1, 2049):
            keys, values = memory[: 768 * t].reshape(12, 64, t), memory[-768 * t :].reshape(12, t, 64)
            matmul(matmul(query, keys), values)
        print(time.perf_counter() - start)


def decode():
    with tempfile.TemporaryDirectory() as folder:
        places = {"GEMMTUNE_DB": "", "XDG_DATA_HOME": folder, "GEMMTUNE_CACHE": folder}
        cold, _ = in_new_process(decode_loop, "gemmtune", **places)
        files = len(list(Path(folder).iterdir()))
        turns = [
            in_new_process(decode_loop, "gemmtune", **places) + in_new_process(decode_loop, "numpy")
            for _ in range(7)
        ]
    first, loaded, _, numpy = map(statistics.median, zip(*turns, strict=True))
    print(
        f"decode loop: {cold:.2f} s and {files} files from an empty cache; {first:.3f} s in a new process,"
        f" {loaded:.3f} s with the kernels loaded; NumPy {numpy:.3f} s"
    )


def many_shapes():
    from gemmtune import matmul

    memory = np.ones(50 * 50, "f")
    matmul(memory, memory)
    before, start = peak_megabytes(), time.perf_counter()
    for m, n, k in np.ndindex(50, 50, 40):
        matmul(memory[: (m + 1) * (k + 1)].reshape(m + 1, -1), memory[: (k + 1) * (n + 1)].reshape(k + 1, -1))
    print(peak_megabytes() - before, time.perf_counter() - start)


def memory():
    with tempfile.TemporaryDirectory() as folder:
        megabytes, seconds = in_new_process(many_shapes, GEMMTUNE_CACHE=folder)
    print(f"100,000 distinct shapes, from an empty cache: {megabytes:.0f} MB more, {seconds:.0f} s")


def placed(shape, offset_bytes):
    raw = np.ones(np.prod(shape) + 32, "f")
    return raw[(-raw.ctypes.data % 64 + offset_bytes) // 4 :][: np.prod(shape)].reshape(shape)


def calls():
    """Other ways of writing a call, against the best case: aligned operands and a given `out`."""
    from gemmtune import matmul

    def ways(batch, m, n, k):
        shapes = (batch, m, k), (batch, k, n), (batch, m, n)
        (a, b, c), (x, y, z) = ([placed(shape, offset) for shape in shapes] for offset in (0, 16))
        columns, middle = placed((batch, m, 2 * k), 16)[..., ::2], placed((m, batch, k), 16).swapaxes(0, 1)
        return {
            "best case": lambda: matmul(a, b, out=c),
            "no out": lambda: matmul(a, b),
            "16 bytes off": lambda: matmul(x, y, out=z),
            "every second column": lambda: matmul(columns, b),
            "(copied first)": lambda: matmul(columns.copy(), b),
            "batch in the middle": lambda: matmul(middle, b),
            "(and copied first)": lambda: matmul(middle.copy(), b),
        }

    for sizes in [
        (16384, 4, 4, 4),
        (1000, 16, 16, 48),
        (12, 128, 128, 64),
        (12, 1, 512, 64),
        (96, 512, 512, 16),
    ]:
        named = ways(*sizes)
        best, *others = interleaved(list(named.values()))
        ratios = ", ".join(
            f"{name} {seconds / best:.2f}" for name, seconds in zip(list(named)[1:], others, strict=True)
        )
        print(f"{'x'.join(map(str, sizes))}: {best * 1e6:.0f} us; {ratios}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        globals()[sys.argv[2]](*sys.argv[3:])
    else:
        for section in sys.argv[1:] or ["warm", "first", "decode", "memory", "calls"]:
            globals()[section]()
