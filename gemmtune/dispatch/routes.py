"""The ways from a call to its result. Each takes a, b, out, bias, alpha and beta.

Most calls go straight to a kernel. The others take a detour that mends one thing, such as an operand
that no kernel can walk, and then start again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gemmtune import dtypes
from gemmtune.backends import Array, Kernel, Launch
from gemmtune.dispatch import watching
from gemmtune.dispatch.choice import Choice
from gemmtune.dispatch.layout import Sizes
from gemmtune.dispatch.signature import Options, Signature
from gemmtune.epilogue import apply_epilogue
from gemmtune.geometry import Geometry

if TYPE_CHECKING:
    from gemmtune.dispatch.arrays import Arrays


class Call(NamedTuple):
    """What a route knows of its calls."""

    arrays: Arrays
    sizes: Sizes
    dtype: np.dtype
    options: Options
    a_is_vector: bool
    b_is_vector: bool

    def matrices(self, a: Array, b: Array, out: Array | None) -> tuple[Array, Array, Array]:
        """Views shaped (..., m, k), (..., k, n) and (..., m, n)."""
        a = a[None] if self.a_is_vector else a.swapaxes(-1, -2) if self.options.transpose_a else a
        b = b[:, None] if self.b_is_vector else b.swapaxes(-1, -2) if self.options.transpose_b else b
        if out is not None and self.b_is_vector:
            out = out[..., None]
        if out is not None and self.a_is_vector:
            out = out[..., None, :]
        return a, b, out

    def new_result(self) -> Array:
        return self.arrays.empty(self.sizes.result, self.dtype)

    def returned(self, result: Array, out: Array | None) -> Array:
        """Two vectors give NumPy a scalar."""
        return result if self.sizes.result or out is not None else result[()]

    def scalars(self, alpha: Any, beta: Any) -> tuple[Any, Any]:
        """An integer product takes whole numbers, and wraps."""
        if self.dtype.kind not in "iub":
            return alpha, beta
        if alpha % 1 or beta % 1:
            raise TypeError(
                f"alpha={alpha} and beta={beta} cannot scale {self.dtype}; pass a float out_dtype"
            )
        half = 2 ** (8 * self.dtype.itemsize - 1)
        return (int(alpha) + half) % (2 * half) - half, (int(beta) + half) % (2 * half) - half

    def again(self, a: Array, b: Array, out: Array, bias: Array | None, alpha: Any, beta: Any) -> None:
        """Starts afresh on views from `matrices`."""
        options = Options(False, False, None, *self.options[3:])
        self.arrays.multiply(a, b, out, bias, alpha, beta, options)


class Direct:
    """Straight to a kernel."""

    def __init__(
        self,
        call: Call,
        signature: Signature,
        geometry: Geometry,
        choice: Choice,
        kernel: Kernel,
        bound: Geometry,
    ) -> None:
        self.call, self.signature, self.geometry = call, signature, geometry
        self.choice, self.kernel, self.bound = choice, kernel, bound

    @functools.cached_property
    def launch(self) -> Launch:
        launch = self.kernel.bind(self.bound)
        if watching.observer is None:
            return launch
        return watching.watched(launch, self.signature.problem(self.geometry), self.choice.template.device)

    def __call__(
        self, a: Array, b: Array, out: Array | None, bias: Array | None, alpha: Any, beta: Any
    ) -> Array:
        call = self.call
        overlaps = call.arrays.xp.may_share_memory
        if out is not None and (
            overlaps(out, a) or overlaps(out, b) or (bias is not None and overlaps(out, bias))
        ):
            return Detour(call, by_temporary)(a, b, out, bias, alpha, beta)
        result = call.new_result() if out is None else out
        self.launch(*call.matrices(a, b, result), bias, *call.scalars(alpha, beta))
        return call.returned(result, out)


class Detour(NamedTuple):
    call: Call
    #: Takes the call and the arguments, with a, b and out as `Call.matrices` has them, and fills out.
    mend: Callable[..., None]

    def __call__(
        self, a: Array, b: Array, out: Array | None, bias: Array | None, alpha: Any, beta: Any
    ) -> Array:
        call = self.call
        result = call.new_result() if out is None else out
        self.mend(call, *call.matrices(a, b, result), bias, *call.scalars(alpha, beta))
        return call.returned(result, out)


def by_library(call: Call, a: Array, b: Array, c: Array, bias: Array | None, alpha: Any, beta: Any) -> None:
    """For types that no kernel has, a complex alpha or beta, and products with nothing to sum."""
    xp, activation = call.arrays.xp, call.options.activation or ""
    summed_as = None if call.options.out_dtype is None else call.dtype
    if c.dtype.name in dtypes.RESULT_TYPES.get((a.dtype.name, b.dtype.name), ()):
        total = xp.zeros(c.shape, dtypes.accumulator(c.dtype.name))
        if call.sizes.k and c.size:
            call.arrays.multiply(a, b, total, None, 1, 0, Options())
    elif alpha == 1 and beta == 0 and bias is None and not activation:
        xp.matmul(a, b, out=c, dtype=summed_as)
        return
    else:
        total = xp.matmul(a, b, out=xp.empty_like(c), dtype=summed_as)
    c[...] = apply_epilogue(total, c, bias, alpha, beta, activation, xp)


def with_copied_operands(readable: tuple[bool, bool], call: Call, a: Array, b: Array, *rest: Any) -> None:
    a = a if readable[0] else _dense(call, a, a.dtype.type)
    b = b if readable[1] else _dense(call, b, b.dtype.type)
    call.again(a, b, *rest)


def with_copied_bias(call: Call, a: Array, b: Array, c: Array, bias: Array, *scalars: Any) -> None:
    call.again(a, b, c, _dense(call, bias, dtypes.accumulator(c.dtype.name)), *scalars)


def _dense(call: Call, array: Array, dtype: type | str) -> Array:
    """A copy in which batch axes that broadcast still do."""
    if all(array.strides[:-2]):
        return array.astype(dtype, order="C")
    once = array[tuple(slice(None) if stride else slice(1) for stride in array.strides[:-2])]
    return call.arrays.xp.broadcast_to(once.astype(dtype, order="C"), array.shape)


def by_temporary(call: Call, a: Array, b: Array, c: Array, bias: Array | None, alpha: Any, beta: Any) -> None:
    """For an `out` that overlaps an input, or whose rows are not contiguous."""
    temporary = call.arrays.empty(c.shape, np.dtype(c.dtype.type))
    if beta != 0:
        temporary[...] = c
    call.again(a, b, temporary, bias, alpha, beta)
    c[...] = temporary


def transposed(call: Call, a: Array, b: Array, c: Array, *rest: Any) -> None:
    """A column-major `out` is the row-major result of Bᵀ · Aᵀ."""
    call.again(b.swapaxes(-1, -2), a.swapaxes(-1, -2), c.swapaxes(-1, -2), *rest)


def by_outer_axis(call: Call, a: Array, b: Array, c: Array, bias: Array | None, *scalars: Any) -> None:
    """For more batch levels than a kernel walks."""
    xp, batch = call.arrays.xp, call.sizes.batch
    if any(x is not None and xp.may_share_memory(c, x) for x in (a, b, bias)):
        return by_temporary(call, a, b, c, bias, *scalars)
    a, b = (xp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    biases = [None] * batch[0] if bias is None else xp.broadcast_to(bias, (*batch, 1, call.sizes.n))
    for operands in zip(a, b, c, biases, strict=True):
        call.again(*operands, *scalars)
