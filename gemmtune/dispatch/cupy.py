"""CuPy's arrays, on their own device and its current stream. No call waits for the device."""

from collections.abc import Callable
from typing import Any

import cupy

from gemmtune.backends import Array, Kernel, backend_for
from gemmtune.backends.cuda import Misfit
from gemmtune.backends.cuda.device import is_capturing
from gemmtune.dispatch import routes
from gemmtune.dispatch.arrays import MAX_ROUTES, Arrays
from gemmtune.dispatch.choice import Choice, baseline
from gemmtune.dispatch.kernels import Kernels
from gemmtune.dispatch.routes import Detour, Direct
from gemmtune.dispatch.signature import Options

#: Takes a, b, out, bias, alpha and beta.
Run = Callable[..., Array]

_current_device = cupy.cuda.runtime.getDevice


class CupyArrays(Arrays):
    xp = cupy

    def __init__(self) -> None:
        self.routes: dict[tuple, Run] = {}
        self._kernels: dict[int, Kernels] = {}
        # A CUDA graph may be replayed at any later time, and holds no reference to what it uses.
        self._kept_kernels: dict[tuple[int, str], Kernel] = {}
        self._kept_memory: list[Any] = []

    def kernels(self, a: Array) -> Kernels:
        device = a.data.device_id
        kernels = self._kernels.get(device)
        if kernels is None or kernels.is_full:
            kernels = self._kernels[device] = Kernels(backend_for("cuda").probe())
        return kernels

    def forget(self) -> None:
        self.routes.clear()
        self._kernels.clear()

    def multiply(
        self, a: Array, b: Array, out: Any, bias: Any, alpha: Any, beta: Any, options: Options
    ) -> Array:
        a_device = a.data.device_id
        if a_device != _current_device():
            with a.device:
                return self.multiply(a, b, out, bias, alpha, beta, options)
        key = (
            a.shape, a.strides, a.dtype, a_device, b.shape, b.strides, b.dtype, b.data.device_id,
            out is None or _described(out, "out"), bias is None or _described(bias, "bias"),
            alpha != 1, beta != 0, type(alpha) is complex or type(beta) is complex, options,
        )  # fmt: skip
        run = self.routes.get(key)
        if run is None:
            run = self._runner(self.route(a, b, out, bias, alpha, beta, options), a, b, out, bias)
            if len(self.routes) >= MAX_ROUTES:
                self.routes.clear()
            self.routes[key] = run
        return run(a, b, out, bias, alpha, beta)

    def choice(self, a: Any, b: Any, out: Any, bias: Any, *rest: Any) -> Choice | None:
        with a.device:
            return super().choice(a, b, out, bias, *rest)

    def route(
        self, a: Array, b: Array, out: Any, bias: Any, alpha: Any, beta: Any, options: Options
    ) -> Direct | Detour:
        device = a.data.device_id
        for name, array in (("b", b), ("out", out), ("bias", bias)):
            if array is not None and (other := _described(array, name)[-1]) != device:
                raise ValueError(f"a is on device {device}, but {name} is on device {other}")
        route = super().route(a, b, out, bias, alpha, beta, options)
        if isinstance(route, Direct) and not route.choice.template.is_baseline:
            self._kept_kernels.setdefault((device, route.choice.program.digest), route.kernel)
            try:
                route.launch  # noqa: B018
            except Misfit as misfit:
                return self._by_library(route, a, str(misfit))
        return route

    def _by_library(self, route: Direct, a: Array, reason: str) -> Direct:
        kernels = self.kernels(a)
        choice, kernel = kernels.load(
            baseline(route.signature.problem(route.geometry), kernels.target, reason)
        )
        return Direct(route.call, route.signature, route.geometry, choice, kernel, route.geometry)

    def _runner(self, route: Direct | Detour, a: Array, b: Array, out: Any, bias: Any) -> Run:
        """A route, with what depends on the arrays' addresses put before it."""
        run = self._with_kept_memory(route) if isinstance(route, Detour) else self._straight(route)
        if out is None or not out.size:
            return run

        # CuPy's own test misses an overlap between arrays that wrap foreign memory separately.
        low, high = _reach(out)
        inputs = [(i, *_reach(x)) for i, x in enumerate((a, b, bias)) if x is not None]
        apart = self._with_kept_memory(Detour(route.call, routes.by_temporary))

        def unless_overlapping(a: Array, b: Array, out: Array, bias: Any, alpha: Any, beta: Any) -> Array:
            start, arrays = out.data.ptr, (a, b, bias)
            for i, first, end in inputs:
                if low - end < arrays[i].data.ptr - start < high - first:
                    return apart(a, b, out, bias, alpha, beta)
            return run(a, b, out, bias, alpha, beta)

        return unless_overlapping

    def _straight(self, route: Direct) -> Run:
        """Launches read only addresses, so they need none of the views that `Direct` makes."""
        call, launch = route.call, route.launch
        shape, dtype, is_integer = call.sizes.result, call.dtype, call.dtype.kind == "i"
        library: list[Direct] = []

        def run(a: Array, b: Array, out: Any, bias: Any, alpha: Any, beta: Any) -> Array:
            if is_integer:
                alpha, beta = call.scalars(alpha, beta)
            result = cupy.ndarray(shape, dtype) if out is None else out
            try:
                launch(a, b, result, bias, alpha, beta)
            except Misfit as misfit:  # such as a view that starts one element in
                library[:] = library or [self._by_library(route, a, str(misfit))]
                library[0].launch(a, b, result, bias, alpha, beta)
            return result

        return run

    def _with_kept_memory(self, detour: Detour) -> Run:
        """A detour makes temporary arrays. Those made while a graph is captured are never freed."""

        def run(*arguments: Any) -> Array:
            if not is_capturing():
                return detour(*arguments)
            allocate = cupy.cuda.get_allocator()

            def keep(nbytes: int) -> Any:
                self._kept_memory.append(memory := allocate(nbytes))
                return memory

            with cupy.cuda.using_allocator(keep):
                return detour(*arguments)

        return run


def _described(array: Any, name: str) -> tuple:
    if not isinstance(array, cupy.ndarray):
        raise TypeError(f"{name} must be a CuPy array, like a, not {type(array).__name__}")
    return array.shape, array.strides, array.dtype, array.data.device_id


def _reach(array: Array) -> tuple[int, int]:
    """Its first byte and the one past its last, counted from its address."""
    spans = [
        (extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True) if extent
    ]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + array.itemsize


adapter = CupyArrays()
