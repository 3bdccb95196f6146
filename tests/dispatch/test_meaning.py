"""`matmul` means what `numpy.matmul` means."""

import math
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from gemmtune import dtypes, matmul, plan, result_shape
from tests.dispatch.conftest import assert_product, exact, integers

PAIRS = list(dtypes.RESULT_TYPES)
SHAPES = [(3, 3, 3), (2, 40, 70), (40, 2, 70), (35, 33, 37)]  # m, n, k: one for each family and orientation


@st.composite
def views(draw, shape, dtype, writable=False):
    """An array whose axes lie in any order, with any steps, inside a larger one."""
    if draw(st.booleans()):
        return integers(shape, dtype)
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2] + [0] * (not writable))) for _ in shape]
    stored = [
        max(1, size * abs(step)) + draw(st.integers(0, 1)) for size, step in zip(shape, steps, strict=True)
    ]
    base = integers([stored[axis] for axis in order], dtype).transpose(np.argsort(order))
    view = base[(*(slice(None, None, step) if step else slice(1) for step in steps), ...)]
    view = view[(*(slice(size) for size in shape), ...)]
    return view if writable else np.broadcast_to(view, shape)


@settings(max_examples=400)
@given(st.data())
def test_any_shapes_and_strides(data):
    batches = data.draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=3)).input_shapes
    m, n, k = (data.draw(st.sampled_from([0, 1, 1, 3, 3, 11, 20, 20])) for _ in range(3))
    dtype, b_dtype = data.draw(st.sampled_from([("float32", "float32")] * 3 + [("uint8", "int8")]))
    a = data.draw(views(data.draw(st.sampled_from([(*batches[0], m, k)] * 4 + [(k,)])), dtype))
    b = data.draw(views(data.draw(st.sampled_from([(*batches[1], k, n)] * 4 + [(k,)])), b_dtype))
    shape = exact(a, b).shape
    out = data.draw(st.none() | views(shape, dtypes.accumulator(dtype), writable=True))
    flags = {"transpose_a": data.draw(st.booleans()), "transpose_b": data.draw(st.booleans())}
    x, y = (
        v.swapaxes(-1, -2) if flag and v.ndim > 1 else v
        for v, flag in zip((a, b), flags.values(), strict=True)
    )
    assert result_shape(x.shape, y.shape, **flags) == shape
    for run in (lambda: matmul(x, y, out=out, **flags), lambda: plan(x, y, out=out, **flags)(x, y, out)) * 2:
        result = run()
        assert_product(result, a, b)
        assert out is None or result is out


@pytest.mark.parametrize(("dtype", "b_dtype"), PAIRS)
def test_result_types(dtype, b_dtype):
    a, b = integers((2, 20, 300), dtype), integers((2, 300, 20), b_dtype)
    default, *others = dtypes.RESULT_TYPES[dtype, b_dtype]
    assert matmul(a, b).dtype.name == default
    assert_product(matmul(a, b), a, b)
    for other in others:
        assert matmul(a, b, out_dtype=other).dtype.name == other
        assert_product(matmul(a, b, out=np.empty((2, 20, 20), other)), a, b)


@pytest.mark.parametrize(
    ("dtype", "b_dtype"),
    [("float32", "float64"), ("int64", "int64"), ("uint8", "uint8"), ("int8", "uint8"), ("bool", "bool"),
     ("object", "object"), ("complex64", "float32"), (">f4", ">f4"), (ml_dtypes.bfloat16, "float32")],
)  # fmt: skip
def test_other_types_give_what_numpy_gives(dtype, b_dtype):
    a, b = abs(integers((2, 5, 70))).astype(dtype), abs(integers((70, 4))).astype(b_dtype)
    np.testing.assert_array_equal(matmul(a, b), a @ b, strict=True)


def test_lists_subclasses_scalars_and_unaligned_arrays():
    class Tagged(np.ndarray):
        pass

    assert matmul([[1, 2]], [[3], [4]]).tolist() == [[11]]
    a = integers((9, 9))
    assert type(matmul(a.view(Tagged), a)) is Tagged
    assert type(matmul(a[0], a[1])) is np.float32
    odd = np.zeros(a.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(9, 9)
    odd[...] = a
    assert_product(matmul(odd, odd, out=odd), a, a)
    assert_product(matmul(a, a, out=np.empty((9, 9), np.float64)), a, a)
    assert_product(matmul(a, a, out=np.empty((3, 9, 9), np.float32))[2], a, a)


def test_out_may_overlap_the_inputs():
    a = np.ones((2, 300, 300), np.float32)
    assert (matmul(a, a, out=a) == 300).all()
    for _ in range(2):  # the route that an apart `out` took must not be trusted
        whole = integers((4, 40, 40))
        before = whole.copy()
        assert_product(matmul(whole[:3], whole[:3], out=np.empty_like(whole[1:])), before[:3], before[:3])
        assert_product(matmul(whole[:3], whole[:3], out=whole[1:]), before[:3], before[:3])
    square = integers((40, 40))
    assert_product(matmul(square, before[0], out=square.T), integers((40, 40)), before[0])


@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_corners_of_larger_arrays(m, n, k):
    frames = [np.full((4, 80, 80), np.nan, np.float32) for _ in range(3)]
    a, b, out = frames[0][:3, :m, :k], frames[1][:3, :k, :n], frames[2][:3, :m, :n]
    a[...], b[...] = integers(a.shape), integers(b.shape)
    assert_product(matmul(a, b, out=out), a, b)
    assert np.isfinite(frames[2]).sum() == out.size


def test_nothing_to_sum_still_has_its_epilogue():
    a, b = np.ones((2, 4, 0), np.float32), np.ones((2, 0, 5), np.float32)
    assert (matmul(a, b, out=np.full((2, 4, 5), 7, np.float32)) == 0).all()
    assert (matmul(a, b, out=np.full((2, 4, 5), 7, np.float32), beta=2) == 14).all()


@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_epilogue(m, n, k, dtype, activation):
    a, b, out = integers((3, m, k), dtype), integers((k, n), dtype), integers((3, m, n), dtype)
    bias = integers((3, 1, n), "float64") / 4
    x = 0.125 * exact(a, b) - 2 * out.astype(float) + bias
    erfc = np.vectorize(math.erfc)
    expected = {"relu": np.maximum(x, 0), "gelu": x * erfc(-x / 2**0.5) / 2, "silu": x / (1 + np.exp(-x))}
    matmul(a, b, out=out, alpha=0.125, beta=np.float32(-2), bias=bias, activation=activation)
    tolerance = {"float32": 2e-6, "float64": 2e-13, "bfloat16": 2**-8}[dtype]
    np.testing.assert_allclose(out.astype(float), expected[activation], rtol=tolerance, atol=1e-30)


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_activations_at_the_extremes(activation):
    x = np.array([[np.nan], [np.inf], [3e38], [-3e38], [-200], [0]], np.float32)
    result = matmul(x, np.ones((1, 1), np.float32), activation=activation)
    np.testing.assert_array_equal(result, np.where(x < 0, 0, x))


def test_scalars_change_between_calls():
    a = integers((12, 12), "complex64")
    for alpha in (2, 3.0, 1, 0.5j, np.complex64(2)):
        np.testing.assert_array_equal(matmul(a, a, alpha=alpha), alpha * exact(a, a))
    small = integers((12, 12), "int8")
    np.testing.assert_array_equal(matmul(small, small, alpha=2**32 + 3.0), 3 * exact(small, small))


@pytest.mark.parametrize(
    ("error", "words", "a", "b", "keywords"),
    [
        (ValueError, r"\(4, 2, 3\) and \(2, 3, 2\)", (4, 2, 3), (2, 3, 2), {}),
        (ValueError, r"\(2, 2, 3\) and \(2, 4, 2\)", (2, 2, 3), (2, 4, 2), {}),
        (ValueError, r"\(\) and \(2,\)", (), (2,), {}),
        (ValueError, r"\(2, 3\).*\(2, 2\)", (2, 2), (2, 2), {"out": np.ones((2, 3), "f")}),
        (ValueError, "read-only", (2, 2), (2, 2), {"out": np.broadcast_to(np.ones(2, "f"), (2, 2))}),
        (ValueError, "needs out", (2, 2), (2, 2), {"beta": 1}),
        (ValueError, r"bias has shape \(2, 2\)", (2, 2), (2, 2), {"bias": np.ones((2, 2), "f")}),
        (ValueError, "tanh", (2, 2), (2, 2), {"activation": "tanh"}),
        (TypeError, "float32.*int32", (2, 2), (2, 2), {"out": np.ones((2, 2), "i")}),
        (TypeError, "float32.*float64", (2, 2), (2, 2), {"out": np.ones((2, 2), "f"), "out_dtype": "d"}),
        (TypeError, "complex", (2, 2), (2, 2), {"alpha": 1j}),
        (TypeError, "str", (2, 2), (2, 2), {"alpha": "2"}),
        (TypeError, "list", (2, 2), (2, 2), {"out": [[0, 0], [0, 0]]}),
    ],
)
def test_mistakes_are_named(error, words, a, b, keywords):
    with pytest.raises(error, match=words):
        matmul(np.ones(a, "f"), np.ones(b, "f"), **keywords)


def test_mistakes_are_caught_without_assertions():
    program = "import gemmtune, numpy as np; gemmtune.matmul(np.ones((2, 2, 3)), np.ones((2, 4, 2)))"
    assert b"ValueError" in subprocess.run([sys.executable, "-O", "-c", program], capture_output=True).stderr


def test_a_plan_checks_its_operands():
    a, bias = integers((3, 20, 20), "float16"), integers((20,), "float16")
    run = plan(a, a, out=np.empty(a.shape, np.float32), bias=bias)
    assert run(a, a.swapaxes(1, 2), bias=bias).dtype == np.float32
    with pytest.raises(ValueError, match=r"\(3, 20, 20\).*\(2, 20, 20\)"):
        run(a[:2], a[:2], bias=bias)
    with pytest.raises(TypeError, match=r"float16.*float32"):
        run(a.astype("f"), a.astype("f"), bias=bias)
    with pytest.raises(ValueError, match="bias"):
        run(a, a)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((None, 16, 32), (None, 16, 32), (None, 16, 16)),
        ((1, 16, 32), (None, 8, None), (None, 16, 8)),
        ((None, None, 32), (5, 8, 32), (5, None, 8)),
        ((32,), (None, 8, 32), (None, 8)),
    ],
)
def test_result_shape_keeps_what_is_known(a, b, expected):
    assert result_shape(a, b, transpose_b=True) == expected
