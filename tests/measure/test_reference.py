import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmtune import dtypes
from gemmtune.geometry import Level
from gemmtune.measure import reference
from gemmtune.measure.operands import make_operands
from gemmtune.measure.reference import Reference
from gemmtune.problem import Epilogue, Problem

TYPES = [(a, b, out) for (a, b), outs in dtypes.RESULT_TYPES.items() for out in outs]


@st.composite
def problems(draw):
    dtype, b_dtype, out_dtype = draw(st.sampled_from(TYPES))
    batch, m, n, k = (draw(st.integers(1, 9)) for _ in range(4))
    flag, padded = st.booleans(), st.sampled_from([None, 11])
    relu = "relu" if draw(flag) and not dtypes.is_complex(dtype) else ""
    return Problem(
        batch=batch,
        m=m,
        n=n,
        k=k,
        dtype=dtype,
        b_dtype=b_dtype,
        out_dtype=out_dtype,
        **{name: draw(flag) for name in ("transpose_a", "transpose_b")},
        **{name: draw(padded) for name in ("lda", "ldb", "ldc")},
        broadcast=draw(st.sampled_from(["", "a", "b"])),
        epilogue=Epilogue(draw(flag), draw(flag), out_dtype if draw(flag) else "", relu),
    )


def multiply(operands, accumulator=None):
    """A plain kernel: one term at a time, in the accumulator's type, and with no BLAS."""
    problem = operands.problem
    a, b = (x.astype(accumulator or dtypes.accumulator(problem.dtype)) for x in (operands.a, operands.b))
    total = sum(a[..., :, [k]] * b[..., [k], :] for k in range(a.shape[-1]))
    wide = dtypes.accumulator(problem.out_dtype)
    total = int(operands.alpha) * total.astype(wide)
    if operands.beta:
        total = total + int(operands.beta) * operands.out.astype(wide)
    if operands.bias is not None:
        total = total + operands.bias.astype(wide)
    operands.out[...] = np.maximum(total, 0) if problem.epilogue.activation else total
    return operands.buffers["out"]


@settings(max_examples=150)
@given(problems(), st.booleans(), st.data())
def test_a_right_product_passes_and_any_one_changed_element_fails(problem, reals, data):
    operands = make_operands(problem, reals=reals)
    judge = Reference(operands)
    flat = multiply(operands)
    assert judge.fault(flat) is None
    at = data.draw(st.integers(0, flat.size - 1) | st.just(flat.size // 2))
    flat[at] = -1000 if np.isnan(flat[at]) or flat[at].real > 0 else 1000
    assert judge.fault(flat)


@settings(max_examples=50)
@given(problems())
def test_operands_lie_as_the_problem_says_with_poison_between(problem):
    operands, geometry = make_operands(problem), problem.geometry()
    assert operands.a.strides[-2:] == tuple(operands.a.itemsize * x for x in (geometry.a_row, geometry.a_col))
    assert operands.b.strides[-2:] == tuple(operands.b.itemsize * x for x in (geometry.b_row, geometry.b_col))
    assert (abs(operands.a.astype(complex)) < 5).all() and operands.a.all()
    assert np.count_nonzero(abs(operands.buffers["a"].astype(complex)) < 5) == operands.a.size


@pytest.mark.parametrize("reals", [False, True])
def test_levels_may_interleave_run_backwards_and_broadcast(monkeypatch, reals):
    monkeypatch.setattr(reference, "PART_ELEMENTS", 1)
    levels = (Level(2, -120, 0, 60, 5), Level(3, 8, 40, 20, 0))
    problem = Problem(batch=6, m=4, n=5, k=8, lda=24, levels=levels, epilogue=Epilogue(bias="float32"))
    operands = make_operands(problem, reals=reals)
    assert (operands.a.strides, operands.b.shape) == ((-480, 32, 96, 4), (1, 3, 8, 5))
    assert operands.bias.shape == (2, 1, 1, 5)
    assert Reference(operands).fault(multiply(operands)) is None


@pytest.mark.parametrize("k", [8, 300, 2048])
@pytest.mark.parametrize(("dtype", "narrow"), [("float64", np.float32), ("bfloat16", ml_dtypes.bfloat16)])
def test_the_bound_passes_the_right_accumulator_and_no_narrower_one(dtype, narrow, k):
    operands = make_operands(Problem(m=16, n=16, k=k, dtype=dtype), reals=True)
    judge = Reference(operands)
    assert judge.fault(multiply(operands)) is None
    assert "elements are wrong" in judge.fault(multiply(operands, narrow))


@pytest.mark.parametrize("allow_tf32", [False, True])
def test_tf32_passes_only_where_it_is_allowed(allow_tf32):
    operands = make_operands(Problem(m=16, n=16, k=256, allow_tf32=allow_tf32), reals=True)
    judge = Reference(operands)
    for name in "ab":
        operands.buffers[name].view(np.uint32)[...] &= 0xFFFFE000
    assert (judge.fault(multiply(operands)) is None) == allow_tf32


def test_8_bit_reals_cover_the_whole_range():
    operands = make_operands(Problem(m=64, n=64, k=64, dtype="uint8"), reals=True)
    assert (operands.a.min(), operands.a.max(), operands.b.min(), operands.b.max()) == (0, 255, -128, 127)
