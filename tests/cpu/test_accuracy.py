"""Speed never costs accuracy, on any instruction set, in any family."""

import numpy as np
import pytest

from gemmtune import dtypes
from gemmtune.backends import cpu
from gemmtune.problem import Epilogue, Problem
from gemmtune.templates import templates_for
from tests.cpu.conftest import runnable_isas
from tests.dispatch.conftest import exact, integers

pytestmark = pytest.mark.parametrize("target", runnable_isas(), indirect=True)


def products(a, b, target, out_dtype=""):
    """The result of each family's default, in each of its arithmetics, with B stored both ways."""
    (batch, m, k), n = a.shape, b.shape[-1]
    for transpose_b in (False, True):
        stored = b.swapaxes(1, 2).copy().swapaxes(1, 2) if transpose_b else b
        problem = Problem(
            batch=batch, m=m, n=n, k=k, dtype=a.dtype.name, out_dtype=out_dtype, transpose_b=transpose_b
        )
        for template in templates_for(problem, target):
            default = template.default()
            variants = [{**default, "arithmetic": name} for name in template.knobs.get("arithmetic", ())]
            for config in filter(template.is_legal, variants or [default]):
                out = np.empty((batch, m, n), dtypes.to_numpy(problem.out_dtype))
                cpu.load(template.emit(config), target).bind(problem.geometry())(a, stored, out, None, 1, 0)
                yield template.name, out.astype(float)


def filled(shape, value, dtype):
    return np.full(shape, value, dtypes.to_numpy(dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_long_sums_are_rounded_once(target, dtype):
    a, b = integers((1, 3, 5000), dtype), abs(integers((1, 5000, 20), dtype))
    a[0, 0] = 1
    for name, result in products(a, b, target):
        np.testing.assert_array_equal(result, exact(a, b).astype(a.dtype).astype(float), name)


@pytest.mark.parametrize(("dtype", "step"), [("float32", 2**-12), ("float16", 2**-10)])
def test_every_bit_of_the_factors_counts(target, dtype, step):
    a, b = (
        filled((1, 4, 64), 1 + step, dtype),
        filled((1, 64, 20), 1 if dtype == "float32" else 1 + 2**-8, dtype),
    )
    for name, result in products(a, b, target, "float32"):
        np.testing.assert_array_equal(result, exact(a, b), name)


@pytest.mark.parametrize(("dtype", "x", "y"), [("int8", 127, 127), ("int8", -128, -128), ("uint8", 255, 127)])
def test_bytes_do_not_saturate(target, dtype, x, y):
    for name, result in products(filled((1, 4, 64), x, dtype), filled((1, 64, 20), y, "int8"), target):
        assert (result == 64 * x * y).all(), name


def test_integer_sums_wrap(target):
    a, b = filled((1, 1, 70_000), 255, "uint8"), filled((1, 70_000, 2), 127, "int8")
    for name, result in products(a, b, target):
        assert (result == 70_000 * 255 * 127 - 2**32).all(), name


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_non_finite_values_stay_in_their_own_matrix(target, dtype):
    a = np.array([[[0, 1], [1, 1]]] * 19, dtypes.to_numpy(dtype))
    b = np.ones_like(a)
    b[7, 0, 0] = np.inf
    expected = np.array([[[1, 1], [2, 2]]] * 19, float)
    expected[7] = [[np.nan, 1], [np.inf, 2]]
    for name, result in products(a, b, target):
        np.testing.assert_array_equal(result, expected, name)


@pytest.mark.parametrize(("x", "y"), [(2.0**-130, 2.0**100), (2.0**100, 2.0**-130), (2.0**-66, 2.0**-66)])
def test_only_amx_flushes_subnormals(target, x, y):
    a, b = filled((2, 3, 40), 0, "bfloat16"), filled((2, 40, 20), 0, "bfloat16")
    a[1, 2, 39], b[1, 39, 19] = x, y
    for name, result in products(a, b, target):
        if name != "amx":
            np.testing.assert_array_equal(result, exact(a, b), name)


@pytest.mark.parametrize("n", [4, 70])
def test_an_epilogue_may_give_subnormals(target, n):
    a, b = integers((2, 3, 4), "bfloat16"), integers((2, 4, n), "bfloat16")
    problem = Problem(batch=2, m=3, n=n, k=4, dtype="bfloat16", epilogue=Epilogue(alpha=True))
    for template in templates_for(problem, target):
        out = filled((2, 3, n), 1, "bfloat16")
        launch = cpu.load(template.emit(template.default()), target).bind(problem.geometry())
        launch(a, b, out, None, 2.0**-130, 0)
        np.testing.assert_array_equal(out.astype(float), exact(a, b) * 2.0**-130, template.name)
