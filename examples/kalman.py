"""One step of many Kalman filters in NumPy: capture, tune, run.

    python examples/kalman.py [--filters 20000]

Each filter tracks a position and velocity in space, from measurements of the position.
"""

import argparse
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gemmtune

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--filters", type=int, default=20_000)
parser.add_argument("--seconds", type=float, default=2, help="of tuning, for each shape")
options = parser.parse_args()

random = np.random.default_rng(0)
intervals = random.uniform(0.05, 0.15, (options.filters, 1, 1))
motion = np.eye(6) + intervals * np.eye(6, k=3)
sensor = np.eye(3, 6)
motion_noise, sensor_noise = 0.01 * np.eye(6), 0.25 * np.eye(3)

state = random.normal(size=(options.filters, 6, 1))
covariance = np.tile(np.eye(6), (options.filters, 1, 1))
measured = random.normal(size=(options.filters, 3, 1))


def inverse(s: np.ndarray) -> np.ndarray:
    """Of symmetric 3×3 matrices, by cofactors: `numpy.linalg.inv` would take most of the step."""
    cofactors = np.cross(s[:, [1, 2, 0]], s[:, [2, 0, 1]])
    return cofactors / np.einsum("bi,bi->b", s[:, 0], cofactors[:, 0])[:, None, None]


def step(matmul: Callable[..., np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    x = matmul(motion, state)
    p = matmul(matmul(motion, covariance), motion.mT) + motion_noise
    cross = matmul(p, sensor.T)
    gain = matmul(cross, inverse(matmul(sensor, cross) + sensor_noise))
    return x + matmul(gain, measured - matmul(sensor, x)), p - matmul(gain, cross.mT)


with tempfile.TemporaryDirectory() as folder:
    shapes = Path(folder, "shapes.csv")
    with gemmtune.capture(shapes):
        step(gemmtune.matmul)
    gemmtune.tune(shapes, seconds=options.seconds)

difference = max(abs(x - y).max() for x, y in zip(step(np.matmul), step(gemmtune.matmul), strict=True))

# Turn about, since a machine's speed drifts.
rounds = [
    [timeit.timeit(lambda f=f: step(f), number=1) for f in (np.matmul, gemmtune.matmul)] for _ in range(15)
]
for name, seconds in zip(("before", "after"), np.median(rounds, axis=0), strict=True):
    print(f"{name}: {1e3 * seconds:.2f} ms a step")
print(f"largest difference: {difference:.1e}")
