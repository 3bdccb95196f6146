import numpy as np
import pytest

import gemmtune
from gemmtune import dtypes
from gemmtune.backends.cpu.host import choose_threads


@pytest.fixture(autouse=True)
def fresh_dispatch():
    gemmtune.reload()
    yield
    choose_threads(None)
    gemmtune.reload()


def integers(shape, dtype="float32", seed=0):
    """Small integers, whose products are exact in every type."""
    rng = np.random.default_rng([seed, *shape])
    values = rng.integers(0 if dtype == "uint8" else -3, 4, shape)
    if dtypes.is_complex(dtype):
        values = values + 1j * rng.integers(-3, 4, shape)
    return np.asarray(values).astype(dtypes.to_numpy(dtype))


def exact(a, b):
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    return a.astype(wide) @ b.astype(wide)


def assert_product(result, a, b):
    np.testing.assert_array_equal(
        result.astype(np.complex128), exact(a, b).astype(result.dtype).astype(np.complex128)
    )
    assert result.shape == exact(a, b).shape
