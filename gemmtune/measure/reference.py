"""What a kernel must leave in `out`, worked out by BLAS in a wider type."""

import math
from collections.abc import Iterator

import numpy as np

from gemmtune import dtypes
from gemmtune.measure.operands import Operands

#: Operands are widened a part of the batch at a time, about this many elements of them.
PART_ELEMENTS = 2**19

_UNIT_ROUNDOFF = {
    "bfloat16": 2.0**-8,
    "float16": 2.0**-11,
    "float32": 2.0**-24,
    "complex64": 2.0**-24,
    "float64": 2.0**-53,
    "complex128": 2.0**-53,
    "int32": 0.0,
}
_TF32_PRODUCT_ERROR = 2.0**-9  # both factors cut off after 10 bits
_FLOAT16_SUBNORMAL = 2.0**-24


class Reference:
    """Judges outputs element by element. Make it from host operands, before a kernel has run on them.

    Small integers must give the exact sum, rounded once. With reals, an element may be off by
    (8 + 2√K)·u·‖row of A‖·‖column of B‖, where u is the accumulator's unit roundoff, and by one rounding
    to the result's type. That is well above any order of summation, and below a narrower accumulator.
    """

    def __init__(self, operands: Operands) -> None:
        problem = operands.problem
        self._layout = operands.layouts["out"]
        self.initial = operands.buffers["out"].copy()
        product, error = _product(operands)
        self.expected, error = _epilogue(operands, product, error)
        self.tolerance: np.ndarray | None = None
        if error is None:
            with np.errstate(over="ignore"):
                self.expected = self.expected.astype(self.initial.dtype, copy=False)
        else:
            error += _UNIT_ROUNDOFF[problem.out_dtype] * (abs(self.expected) + error)
            self.tolerance = error + _FLOAT16_SUBNORMAL * (problem.out_dtype == "float16")
        # Most kernels give the same bits, and comparing bits is far cheaper than comparing values.
        self._passed = self.initial.copy()
        self._layout.view(self._passed)[...] = self.expected

    def fault(self, flat: np.ndarray) -> str | None:
        """What is wrong with the whole buffer of `out`, its padding included; None if nothing is."""
        if np.array_equal(_bits(flat), _bits(self._passed)):
            return None
        got = self._layout.view(flat)
        if self.tolerance is None:
            right = got == self.expected
        else:
            right = abs(got.astype(self.expected.dtype) - self.expected) <= self.tolerance
        if not right.all():
            at = tuple(map(int, np.unravel_index(right.argmin(), right.shape)))
            share = f"{right.size - np.count_nonzero(right)} of {right.size}"
            return f"{share} elements are wrong: out{list(at)} is {got[at]}, not {self.expected[at]}"
        self._layout.view(self._passed)[...] = got
        return None if np.array_equal(_bits(flat), _bits(self._passed)) else "it wrote outside out"


def _bits(flat: np.ndarray) -> np.ndarray:
    return flat.view(f"u{math.gcd(flat.nbytes, 8)}")


def _product(operands: Operands) -> tuple[np.ndarray, np.ndarray | None]:
    """A·B, and how far a kernel's sum may be from it: None if not at all."""
    problem, a, b = operands.problem, operands.a, operands.b
    # Partial sums of small integers of either sign stay far below 2^24, so float32 holds them exactly.
    wide = np.dtype("float64" if operands.reals else "float32")
    wide = np.result_type(wide, np.complex64) if dtypes.is_complex(problem.dtype) else wide
    product = np.empty(operands.out.shape, wide)
    rounds = operands.reals and not dtypes.is_integer(problem.dtype)
    norms = np.empty(product.shape) if rounds else None
    for part in _parts(product.shape, a.size + b.size):
        x, y = (operand[part if len(operand) > 1 else ...].astype(wide, copy=False) for operand in (a, b))
        product[part] = x @ y
        if norms is not None:
            rows, columns = (
                np.einsum("...mk,...mk->...m", x, x.conj()),
                np.einsum("...kn,...kn->...n", y, y.conj()),
            )
            norms[part] = np.sqrt(rows.real)[..., :, None] * np.sqrt(columns.real)[..., None, :]
    if dtypes.is_integer(problem.dtype):
        return product.astype(np.int64).astype(np.int32), None  # wraps, as the sum does
    if norms is not None:
        summing = (8 + 2 * math.sqrt(a.shape[-1])) * _UNIT_ROUNDOFF[dtypes.accumulator(problem.dtype)]
        norms *= summing + _TF32_PRODUCT_ERROR * problem.allow_tf32
    return product, norms


def _parts(out_shape: tuple[int, ...], elements: int) -> Iterator[slice]:
    """Slices of the outermost batch axis; one of everything if there is no batch."""
    count = out_shape[0]
    step = max(1, count * PART_ELEMENTS // elements) if len(out_shape) > 2 else count + elements
    return (slice(start, start + step) for start in range(0, count, step))


def _epilogue(
    operands: Operands, product: np.ndarray, error: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    problem = operands.problem
    if "epilogue" not in problem.traits:
        return product, error
    wide = np.int32 if dtypes.is_integer(problem.out_dtype) else np.result_type(product, np.float64)
    terms = [int(operands.alpha) * product.astype(wide)]
    if operands.beta:
        terms.append(int(operands.beta) * operands.out.astype(wide))
    if operands.bias is not None:
        terms.append(operands.bias.astype(wide))
    activation = problem.epilogue.activation
    value = _activate(activation, sum(terms[1:], terms[0]))
    unit = _UNIT_ROUNDOFF[dtypes.accumulator(problem.out_dtype)]
    if unit == 0 or (not operands.reals and activation in ("", "relu")):
        return value, None
    # No activation is steeper than 1.2. Each term is rounded, and erf and exp are good to a few units.
    carried = 0.0 if error is None else 1.2 * operands.alpha * error
    return value, carried + 16 * unit * (sum(map(abs, terms[1:]), abs(terms[0])) + 1)


def _activate(activation: str, x: np.ndarray) -> np.ndarray:
    if activation in ("", "relu"):
        return np.maximum(x, 0) if activation else x
    from scipy import special

    return x * (special.ndtr(x) if activation == "gelu" else special.expit(x))
