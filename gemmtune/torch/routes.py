"""Routes for tensors on the CPU: those of NumPy's arrays over the same memory, remembered by `entry`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gemmtune.dispatch.arrays import MAX_ROUTES
from gemmtune.dispatch.numpy import adapter as numpy_arrays
from gemmtune.dispatch.routes import Detour, Direct
from gemmtune.torch import results
from gemmtune.torch.entry import Route
from gemmtune.torch.native import native
from gemmtune.torch.tensors import as_array, torch_dtype, uncompiled

DECLINED = Route()

#: Options whose meaning cannot change, so that a memo may know them by identity.
_IMMUTABLE = (type(None), int, str, type, np.dtype, torch.dtype)


def remembering(find_route: Callable[..., Route], memo: dict | None = None) -> Callable[..., Any]:
    """A function of `a, b, out, bias, alpha, beta, *options` that follows the route found for them.

    It may return NotImplemented. The usual memo is that of NumPy's arrays, so both are dropped together.
    """
    routes = numpy_arrays.routes if memo is None else memo

    @uncompiled
    def remember(key: bytes, *arguments: Any) -> Route:
        route, options = find_route(*arguments), arguments[6:]
        if all(isinstance(option, _IMMUTABLE) for option in options):
            if len(routes) >= MAX_ROUTES:
                routes.clear()
            routes[key] = route._replace(options=options) if options else route
        return route

    entries = native()
    return entries.bind(routes, remember) if entries else lambda *arguments: NotImplemented


def over_tensors(route: Direct | Detour, written: Callable[[Tensor], None] | None = None) -> Route:
    """The same route for tensors."""
    shape, dtype = route.call.sizes.result, torch_dtype(route.call.dtype)
    allocate = results.allocator(shape, dtype)
    general = functools.partial(_follow, route, allocate, written)
    if not isinstance(route, Direct) or route.choice.template.is_baseline:
        return Route(general)
    epilogue = route.signature.epilogue
    if route.call.dtype.kind == "i" and (epilogue.alpha or epilogue.beta):  # they are checked, and wrapped
        return Route(general)
    return Route(general, route.launch, allocate, results.layout(shape, dtype), written)


@uncompiled
def _follow(route: Direct | Detour, allocate: Callable[[], Tensor], written: Any, *arguments: Any) -> Tensor:
    a, b, out, bias, alpha, beta = arguments
    result = allocate() if out is None else out
    route(as_array(a), as_array(b), as_array(result), as_array(bias), alpha, beta)
    if written:
        written(result)
    return result
