"""Transcendental functions on float vectors, to within a few units in the last place."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from gemmtune.codegen.vector import Vec

_ERFC_SCALE = 3.0
_ERFC_LIMIT = 26.0  # erfc underflows a double soon after


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def exp_of_negative(x: Vec) -> Vec:
    """e^x for x <= 0, as 2^n · e^r with |r| <= ln 2 / 2. What would be subnormal is 0."""
    info = np.finfo(x.dtype)
    # Adding this leaves n + the exponent's bias in the low bits of the sum.
    shifter = 1.5 * 2.0**info.nmant + info.maxexp - 1
    shifted = x.multiply_add(math.log2(math.e), shifter)
    n = shifted - shifter
    ln2_high, ln2_low = 0.693359375, -2.1219444005469058e-4  # the first has 9 bits, so n times it is exact
    r = n.multiply_add(-ln2_low, n.multiply_add(-ln2_high, x))
    power = (shifted.view(f"int{info.bits}") << info.nmant).view(x.dtype)
    series = _polynomial(r, [1 / math.factorial(i) for i in range(8 if info.bits == 32 else 14)])
    return (x < info.minexp * math.log(2)).where(x.like(0), series * power)


@functools.cache
def _scaled_erfc_coefficients(degree: int) -> list[float]:
    """Fits erfc(x) · exp(x²) · (x + s), which is nearly flat, by a polynomial in (x - s) / (x + s)."""
    top = (_ERFC_LIMIT - _ERFC_SCALE) / (_ERFC_LIMIT + _ERFC_SCALE)
    nodes = (np.polynomial.chebyshev.chebpts1(4 * degree) + 1) / 2 * (top + 1) - 1
    xs = (_ERFC_SCALE * (1 + nodes) / (1 - nodes)).astype(np.float32).astype(float)  # so that x² is exact
    values = [math.erfc(x) * math.exp(x * x) * (x + _ERFC_SCALE) for x in xs]
    fit = np.polynomial.chebyshev.chebfit((xs - _ERFC_SCALE) / (xs + _ERFC_SCALE), values, degree)
    return list(np.polynomial.chebyshev.cheb2poly(fit))


def normal_cdf(x: Vec) -> Vec:
    """(1 + erf(x / √2)) / 2, without that form's cancellation in the lower tail."""
    z = x.apply("fabs") * math.sqrt(0.5)
    z = (z < _ERFC_LIMIT).where(z, _ERFC_LIMIT)
    reciprocal = x.like(1) / (z + _ERFC_SCALE)
    coefficients = _scaled_erfc_coefficients(9 if x.dtype == "float32" else 22)
    scaled = _polynomial((z - _ERFC_SCALE) * reciprocal, [c / 2 for c in coefficients]) * reciprocal
    tail = scaled * exp_of_negative(x * x * -0.5)
    return (x < 0).where(tail, x.like(1) - tail)


def sigmoid(x: Vec) -> Vec:
    small = exp_of_negative(x.apply("fabs") * -1)
    return (x < 0).where(small, 1) / (small + 1)
