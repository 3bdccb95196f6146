"""`numpy.matmul`'s meaning in full, for NumPy's arrays and those that imitate them."""

import functools
from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any

import numpy as np

from gemmtune.backends import Array
from gemmtune.dispatch import layout, routes
from gemmtune.dispatch.choice import Choice
from gemmtune.dispatch.kernels import Kernels
from gemmtune.dispatch.layout import Shape
from gemmtune.dispatch.routes import Call, Detour, Direct
from gemmtune.dispatch.signature import Options, as_dtype, signature_of
from gemmtune.geometry import MAX_LEVELS, Geometry

#: A memo that reaches this size is emptied. Finding a route again takes microseconds.
MAX_ROUTES = 8192


class Arrays(ABC):
    """A kind of array. Its adapter subclasses this, and keeps a memo of routes."""

    xp: ModuleType

    @abstractmethod
    def kernels(self, a: Array) -> Kernels:
        """Those of the device that holds an array."""

    @abstractmethod
    def multiply(
        self,
        a: Array,
        b: Array,
        out: Array | None,
        bias: Array | None,
        alpha: Any,
        beta: Any,
        options: Options,
    ) -> Array:
        """A whole call, by way of the adapter's memo of routes."""

    @abstractmethod
    def forget(self) -> None:
        """Drops the routes, the kernels and the records that were read."""

    def choice(
        self,
        a: Array,
        b: Array,
        out: Array | None,
        bias: Array | None,
        alpha: Any,
        beta: Any,
        options: Options,
    ) -> Choice | None:
        """The kernel, if any, that a call comes to after its detours. Nothing is multiplied."""
        route = self.route(a, b, out, bias, alpha, beta, options)
        if isinstance(route, Direct):
            return route.choice
        if route.mend is routes.by_library:
            return None
        call, (a, b, c) = route.call, route.call.matrices(a, b, out)
        options = options._replace(
            transpose_a=False, transpose_b=False, out_dtype=call.dtype.newbyteorder("=")
        )
        if route.mend is routes.transposed:
            a, b, c = (x.swapaxes(-1, -2) for x in (b, a, c))
        else:  # what the other detours come to, for operands that they have copied
            c = self.empty((*call.sizes.batch, call.sizes.m, call.sizes.n), options.out_dtype)
            is_deep = route.mend is routes.by_outer_axis
            a, b = (x if self.is_readable(x) and not is_deep else self._dense_like(x, c) for x in (a, b))
            bias = None if bias is None else self.empty((call.sizes.n,), options.out_dtype)
        return self.choice(a, b, c, bias, alpha, beta, options)

    def _dense_like(self, matrix: Array, c: Array) -> Array:
        return self.empty(c.shape[:-2] + matrix.shape[-2:], matrix.dtype.newbyteorder("="))

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        return self.xp.empty(shape, dtype)

    def is_aligned(self, array: Array) -> bool:
        """Whether every element lies at a multiple of its size from the first."""
        itemsize = array.itemsize
        return not any(stride % itemsize for stride in array.strides)

    def route(
        self,
        a: Array,
        b: Array,
        out: Array | None,
        bias: Array | None,
        alpha: Any,
        beta: Any,
        options: Options,
    ) -> Direct | Detour:
        """Checks a call, and finds the route for all calls with its types, shapes, strides and terms."""
        sizes = layout.product_sizes(a.shape, b.shape, options.transpose_a, options.transpose_b)
        if out is not None:
            sizes = layout.with_out(sizes, out.shape)
        elif beta != 0:
            raise ValueError(f"beta={beta} needs out, of shape {sizes.result}")
        if bias is not None:
            layout.check_bias(sizes, bias.shape)
        wanted = None if options.out_dtype is None else as_dtype(options.out_dtype)
        signature, dtype = signature_of(
            a.dtype,
            b.dtype,
            wanted,
            None if out is None else out.dtype,
            None if bias is None else bias.dtype,
            (alpha != 1, beta != 0, isinstance(alpha, complex) or isinstance(beta, complex)),
            options.activation,
            bool(options.allow_tf32),
        )
        call = Call(self, sizes, dtype, options, a.ndim == 1, b.ndim == 1)
        if signature is None or not sizes.k or 0 in sizes.result:
            return Detour(call, routes.by_library)

        a, b, c = call.matrices(a, b, out)
        rank = len(sizes.batch) + 2
        a_steps, b_steps = layout.steps_of(a, rank), layout.steps_of(b, rank)
        c_steps = (
            layout.dense_steps((*sizes.batch, sizes.m, sizes.n)) if c is None else layout.steps_of(c, rank)
        )
        bias_steps = [0] * rank if bias is None else layout.steps_of(bias, rank)
        readable = self.is_readable(a, a_steps), self.is_readable(b, b_steps)
        if not all(readable):
            return Detour(call, functools.partial(routes.with_copied_operands, readable))
        if bias is not None and not (self.is_readable(bias) and bias.dtype.name == signature.epilogue.bias):
            return Detour(call, routes.with_copied_bias)
        geometry = layout.geometry_of(sizes, a_steps, b_steps, c_steps, bias_steps)
        if c is not None and not self._is_writable(c, c_steps, geometry):
            is_column_major = c_steps[-2] == 1 and abs(c_steps[-1]) >= sizes.m and self.is_aligned(c)
            can_swap = is_column_major and bias is None and a.dtype == b.dtype and c.dtype.isnative
            return Detour(
                call,
                routes.transposed if can_swap and all(x.c for x in geometry.levels) else routes.by_temporary,
            )
        if len(geometry.levels) > MAX_LEVELS:
            return Detour(call, routes.by_outer_axis)
        return Direct(call, signature, geometry, *self.kernels(a).find(signature, geometry))

    def is_readable(self, matrix: Array, steps: list[int] | None = None) -> bool:
        """Whether a kernel can walk it: that takes consecutive elements along one of the last two axes."""
        is_walkable = 1 in (steps or layout.steps_of(matrix, matrix.ndim))[-2:] or max(matrix.shape[-2:]) == 1
        return is_walkable and matrix.dtype.isnative and self.is_aligned(matrix)

    def _is_writable(self, c: Array, steps: list[int], geometry: Geometry) -> bool:
        has_rows = (steps[-1] == 1 or geometry.n == 1) and abs(geometry.c_row) >= geometry.n
        return has_rows and all(x.c for x in geometry.levels) and c.dtype.isnative and self.is_aligned(c)
