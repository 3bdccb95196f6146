"""Made-up records, whose times follow a known rule."""

import random

from gemmtune.problem import Problem
from gemmtune.records.store import Store
from gemmtune.records.values import Status, Trial, Winner, Workload
from gemmtune.target import Target

TARGET = Target(
    device="cpu", arch="x86_64", l1_bytes=32 << 10, l2_bytes=1 << 20, threads=4, name="Test processor"
)


def add_search(store, problem, name="", trials=20, target=TARGET, speedup=2.0):
    """The knob `tile` decides a trial's time, and `unroll` has no effect. Every tenth trial fails."""
    rng = random.Random(str(problem))
    workload = Workload(problem=problem, target=target)
    least_seconds = max(problem.flops / 200e9, problem.nbytes / 60e9) * rng.uniform(1, 2)
    store.register(workload, name)
    for index in range(1, trials + 1):
        config = {"tile": rng.choice((1, 2, 4)), "unroll": rng.choice((1, 2, 4, 8))}
        expected = least_seconds * config["tile"]
        if index % 10:
            outcome = {"status": Status.OK, "seconds": expected * rng.uniform(1, 1.3)}
        else:
            outcome = {
                "status": (Status.CRASH, Status.TIMEOUT)[index % 20 // 10],
                "message": f"<b>{name}</b> died",
            }
        store.add_trial(
            workload, Trial(template="tiled", config=config, predicted_seconds=expected, **outcome)
        )
    config = {"tile": 1, "unroll": 2}
    times = {"seconds": least_seconds, "baseline_seconds": least_seconds * speedup}
    store.set_winner(workload, Winner(template="tiled", config=config, **times))


def add_many(db, count, trials):
    rng = random.Random(count)
    with Store(db) as store:
        for index in range(count):
            m, n, k = (round(2 ** rng.uniform(1, 9)) for _ in range(3))
            problem = Problem(
                batch=index + 1, m=m, n=n, k=k, dtype=rng.choice(("float32", "bfloat16", "int8"))
            )
            add_search(store, problem, f"layer-{index}", trials, speedup=1 + rng.lognormvariate(0, 1))
