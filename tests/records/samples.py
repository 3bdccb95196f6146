"""Records for tests. Run as a module, this makes the database that later formats must open:

python -m tests.records.samples tests/records/formats/0001.sqlite
"""

import sys
from dataclasses import replace

from gemmtune.geometry import Level
from gemmtune.problem import ANY, Epilogue, Problem, Span
from gemmtune.records.store import Store
from gemmtune.records.values import Status, Trial, Winner, Workload
from gemmtune.target import Target

CPU = Target(
    device="cpu",
    arch="x86_64",
    features=frozenset({"avx2", "fma"}),
    l1_bytes=32768,
    l2_bytes=2**20,
    threads=4,
    name="A processor",
)
GPU = Target(device="cuda", arch="sm_90", l1_bytes=232448, l2_bytes=50 * 2**20, threads=132, name="A GPU")


def workload(m=8, target=CPU, cache="warm", **fields):
    return Workload(problem=Problem(**{"m": m, "n": 16, "k": 32} | fields), target=target, cache=cache)


def trial(seconds=1e-6, **config):
    return Trial(template="tiled", config=config, status=Status.OK, seconds=seconds, spent_seconds=0.25)


def winner(seconds=1e-6, baseline_seconds=4e-6, **config):
    return Winner(template="tiled", config=config, seconds=seconds, baseline_seconds=baseline_seconds)


PLAIN = workload()
LABELS = {
    PLAIN: ("plain", 24),
    workload(cache="cold"): ("", 1),
    workload(target=replace(CPU, threads=16)): ("=1+1'; --", 1),
    workload(target=GPU, dtype="float16", out_dtype="float32"): ("größe", 2**48),
    workload(batch=ANY, k=Span(1, 4096), dtype="uint8", broadcast="b"): ("decode", 32),
    workload(
        batch=6,
        dtype="bfloat16",
        transpose_a=True,
        transpose_b=True,
        epilogue=Epilogue(True, True, "float32", "gelu"),
        lda=768,
        ldb=768,
        ldc=20,
        levels=(Level(2, 98304, 0, 1000, 16), Level(3, 64, 64, 160)),
    ): ("heads", 12),
    workload(target=GPU, allow_tf32=True): ("tf32", 1),
}
KERNEL = {"config": {"mr": 4, "pack": True, "split": "batch"}, "digest": "0a1b", "compiler": "llvm 22"}
TRIALS = [
    Trial(template="blas", config={}, status=Status.OK, seconds=4e-6, samples=(4e-6, 5e-6)),
    Trial(
        template="tiled", status=Status.OK, seconds=1e-6, spent_seconds=0.5, predicted_seconds=2e-6, **KERNEL
    ),
    *(
        Trial(
            template="tiled", config={"mr": 8}, status=Status(failure), message=f"a {failure}\nin two lines"
        )
        for failure in ("compile_error", "wrong_result", "crash", "timeout", "bad_clock")
    ),
]
WINNER = Winner(template="tiled", seconds=1e-6, baseline_seconds=4e-6, samples=(1e-6, 1.1e-6), **KERNEL)


def fill(database):
    with Store(database) as store:
        for one, label in LABELS.items():
            store.register(one, *label)
            for result in TRIALS:
                store.add_trial(one, result)
            store.set_winner(one, winner(2e-6))
            store.set_winner(one, WINNER)
            store.add_overhead(one, 1.5)
            store.add_overhead(one, 0.25)


def assert_filled(database):
    with Store(database) as store:
        for one in LABELS:
            assert store.trials(one) == TRIALS
            assert store.winner(one) == WINNER
            assert store.overhead_seconds(one) == 1.75


if __name__ == "__main__":
    fill(sys.argv[1])
