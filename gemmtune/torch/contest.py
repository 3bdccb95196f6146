"""Whether one of torch's products goes to a kernel of ours. Both are timed, once, before it returns."""

import functools
import math
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gemmtune.dispatch import watching
from gemmtune.dispatch.choice import size_class
from gemmtune.dispatch.numpy import adapter as numpy_arrays
from gemmtune.dispatch.routes import Direct
from gemmtune.torch import routes
from gemmtune.torch.describe import direct_route, is_eligible
from gemmtune.torch.entry import Route
from gemmtune.torch.tensors import as_array, uncompiled

#: Ours runs if it takes at most this share of torch's time.
_MARGIN = 0.97
#: Rounds go on until either limit. The first is slowed by cold caches, so it counts alone only if it is long.
_MAX_ROUNDS = 12
_ENOUGH_SECONDS = 0.01
_LONG_SECONDS = 0.2


class _Thread(threading.local):
    is_timing = False


thread = _Thread()

#: Never dropped, so that the same inputs keep giving the same bits. There is one for each class of sizes.
_verdicts: dict[tuple, bool] = {}


def _route(a: Tensor, b: Tensor, out: Any, addend: Any, alpha: Any, beta: Any, operator: str) -> Route:
    if torch.are_deterministic_algorithms_enabled():  # a verdict may differ from one run to the next
        return routes.DECLINED
    if not (is_eligible(operator, a, b, out, addend, alpha) and a.is_cpu):
        return routes.DECLINED
    direct = direct_route(numpy_arrays, as_array(a), as_array(b), as_array(out), alpha, beta)
    if direct is None or direct.choice.template.is_baseline:
        return routes.DECLINED
    ours = routes.over_tensors(direct)
    if beta != 0:
        ours = Route(functools.partial(_add_to, ours))
    key = operator, out is None, *_kind(direct)
    if key not in _verdicts:
        scratch = None if out is None else torch.empty_strided(out.shape, out.stride(), dtype=out.dtype)
        arguments = a, b, scratch, addend, alpha, beta
        verdict = _is_faster(lambda: _run(ours, *arguments), _torch_call(operator, *arguments))
        _verdicts.setdefault(key, verdict)  # of two threads' verdicts, both follow the first
    return ours if _verdicts[key] else routes.DECLINED


def _kind(direct: Direct) -> tuple:
    """The kernel, and the class of the sizes. A decode loop must not hold a contest at every step."""
    template, geometry = direct.choice.template, direct.geometry
    sizes = tuple(map(size_class, (geometry.batch, geometry.m, geometry.n, geometry.k)))
    layout = tuple((level.a == 0, level.b == 0) for level in geometry.levels)
    kernel = template.name, template.problem, frozenset(direct.choice.config.items())
    return kernel, sizes, layout, torch.get_num_threads(), template.target.threads


def _run(route: Any, a: Tensor, b: Tensor, out: Any, addend: Any, alpha: Any, beta: Any) -> Tensor:
    """Follows a route as the native call would."""
    if route.launch is None:
        return route.general(a, b, out, addend, alpha, beta)
    result = route.allocate() if out is None else out
    route.launch(a.data_ptr(), b.data_ptr(), result.data_ptr(), None, alpha, beta)
    return result


@uncompiled
def _add_to(product: Any, a: Tensor, b: Tensor, out: Any, addend: Tensor, alpha: Any, beta: Any) -> Tensor:
    if out is None:
        return _run(product, a, b, product.allocate().copy_(addend), None, alpha, beta)
    return product.general(a, b, out if out is addend else out.copy_(addend), None, alpha, beta)


def _torch_call(operator: str, a: Tensor, b: Tensor, out: Any, addend: Any, alpha: Any, beta: Any) -> Any:
    if operator == "matmul":
        return lambda: torch.linalg.matmul(a, b)  # the same operator, by a name with no stand-in
    if operator == "bmm":
        return lambda: torch.bmm(a, b, out=out)
    return lambda: torch.baddbmm(addend, a, b, beta=beta, alpha=alpha, out=out)


def _is_faster(ours: Callable[[], object], theirs: Callable[[], object]) -> bool:
    least, start = [math.inf, math.inf], time.perf_counter()
    thread.is_timing = True
    try:
        with watching.unobserved():
            for finished in range(1, _MAX_ROUNDS + 1):
                for side, call in enumerate((ours, theirs)):
                    before = time.perf_counter()
                    call()
                    least[side] = min(least[side], time.perf_counter() - before)
                if min(least) > _LONG_SECONDS or (
                    finished > 2 and time.perf_counter() - start > _ENOUGH_SECONDS
                ):
                    break
    finally:
        thread.is_timing = False
    return least[0] <= _MARGIN * least[1]


#: Takes `a, b, out, addend, alpha, beta` and the operator's name. NotImplemented leaves the product to torch.
offer = routes.remembering(_route)
