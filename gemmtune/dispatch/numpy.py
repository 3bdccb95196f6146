"""NumPy's arrays on the CPU. A warm call is one native function; this module serves its misses."""

import functools
import itertools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gemmtune.backends import Array, backend_for
from gemmtune.dispatch import watching
from gemmtune.dispatch.arrays import MAX_ROUTES, Arrays
from gemmtune.dispatch.kernels import Kernels
from gemmtune.dispatch.layout import Shape
from gemmtune.dispatch.routes import Detour, Direct
from gemmtune.dispatch.signature import Options
from gemmtune.errors import CompileError, warn_once

#: Options whose meaning cannot change, so that a memo may know them by identity.
_IMMUTABLE = itertools.repeat((int, type(None), str, type, np.dtype, np.bool_))
_MAX_PLANNED_ROUTES = 64  # a plan's shapes are fixed, but its operands' strides may keep changing


class NumpyArrays(Arrays):
    xp = np

    def __init__(self) -> None:
        #: By the native key. See `backends.cpu.entry` for the key and for what a route's tuple holds.
        self.routes: dict[bytes, tuple] = {}
        self.native_call: Callable[..., Any] = lambda *arguments: self._started()(*arguments)
        self._runtime: Any = None
        self._kernels: Kernels | None = None
        self._torch_threads = 0

    def kernels(self, a: Array) -> Kernels:
        torch_threads = getattr(sys.modules.get("torch"), "get_num_threads", int)()
        kernels = self._kernels
        if kernels is None or kernels.is_full or torch_threads != self._torch_threads:
            self.forget()
            kernels = self._kernels = Kernels(backend_for("cpu").probe())
            self._torch_threads = torch_threads
        return kernels

    def forget(self) -> None:
        self.routes.clear()
        self._kernels = None

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        if self._runtime is None or dtype.hasobject:
            return np.empty(shape, dtype)
        return self._runtime.empty(self._runtime.pack_shape(shape, math.prod(shape) * dtype.itemsize), dtype)

    def is_aligned(self, array: Array) -> bool:
        # NumPy asks only for a complex number's parts to be aligned.
        return array.flags.aligned and (array.dtype.kind != "c" or super().is_aligned(array))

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
        if out is not None and not out.flags.writeable:
            raise ValueError(f"out, of shape {out.shape}, is read-only")
        return super().route(a, b, out, bias, alpha, beta, options)

    def choice(self, a: Any, b: Any, out: Any, bias: Any, *rest: Any) -> Any:
        return super().choice(*_as_arrays(a, b, out, bias), *rest)

    def multiply(self, a: Any, b: Any, out: Any, bias: Any, alpha: Any, beta: Any, options: Options) -> Any:
        """Also takes lists and subclasses, as NumPy does."""
        arguments = (*_as_arrays(a, b, out, bias), alpha, beta)
        result = self.native_call(self.routes, self.remember_route, *arguments, *options)
        if result is NotImplemented:
            result = self.route(*arguments, options)(*arguments)
        if out is not None:
            return out
        subclass = next((x for x in (a, b) if isinstance(x, np.ndarray) and type(x) is not np.ndarray), None)
        return (
            result
            if subclass is None or not np.ndim(result)
            else subclass.__array_wrap__(result, None, False)
        )

    def remember_route(self, key: bytes, *arguments: Any) -> tuple:
        entry = self._native_route(*arguments)
        if all(map(isinstance, arguments[6:], _IMMUTABLE)):
            if len(self.routes) >= MAX_ROUTES:
                self.routes.clear()
            self.routes[key] = entry
        return entry

    def planned_call(self, memo: dict, checked: Callable[..., Options]) -> Callable[..., Any]:
        def remember(key: bytes, *arguments: Any) -> tuple:
            if len(memo) >= _MAX_PLANNED_ROUTES:
                memo.clear()
            route = memo[key] = self._native_route(*arguments, *checked(*arguments[:4]))
            return route

        return functools.partial(self._started(), memo, remember)

    def _native_route(
        self, a: Array, b: Array, out: Any, bias: Any, alpha: Any, beta: Any, *options: Any
    ) -> tuple:
        """A route as the native call takes it. It keeps the kernel and the options alive."""
        route = self.route(a, b, out, bias, alpha, beta, Options(*options))
        if isinstance(route, Direct) and watching.observer is None:
            shape, dtype = route.call.sizes.result, route.call.dtype
            make_frame = getattr(route.kernel, "frame", None)
            # A scalar result and an integer product's scalars need Python.
            if make_frame and shape and (dtype.kind != "i" or (alpha == 1 and beta == 0)):
                packed_shape = self._runtime.pack_shape(shape, math.prod(shape) * dtype.itemsize)
                # Only an overlap needs the route itself, and thousands of them would keep the collector busy.
                general = None if out is None else route
                return make_frame(route.bound), packed_shape, dtype, general, route.kernel, *options
        return None, None, None, route

    def _started(self) -> Callable[..., Any]:
        """The native call, which is loaded at its first use. Where there can be none, Python does it all."""
        native_call = _declined
        target = self.kernels(None).target
        if target.vector_bytes:
            from gemmtune.backends.cpu.runtime import runtime

            try:
                self._runtime = runtime(target)
                native_call = self._runtime.call
            except CompileError as error:
                warn_once("compile", f"generated code cannot run here, so NumPy does: {error}")
        self.native_call = native_call
        return native_call


def _declined(*arguments: Any) -> Any:
    return NotImplemented


def _as_arrays(a: Any, b: Any, out: Any, bias: Any) -> tuple[Array, Array, Array | None, Array | None]:
    if out is not None and not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, like the operands, not {type(out).__name__}")
    return (
        np.asarray(a),
        np.asarray(b),
        out if out is None else np.asarray(out),
        bias if bias is None else np.asarray(bias),
    )


adapter = NumpyArrays()
