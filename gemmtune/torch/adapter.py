"""Tensors in `matmul` and `plan`. A call skips torch's dispatcher only if that would have nothing to add."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gemmtune.dispatch.choice import Choice
from gemmtune.dispatch.signature import Options
from gemmtune.torch import devices, operator, routes
from gemmtune.torch.entry import Route
from gemmtune.torch.tensors import may_skip_dispatcher


def _is_direct(a: Tensor, b: Tensor, out: Tensor | None, bias: Tensor | None) -> bool:
    if not may_skip_dispatcher(a, b, out, bias):
        return False
    if out is None:
        return True
    # Torch refuses to write to these, and is left to say so.
    is_expanded = any(size > 1 and not step for size, step in zip(out.shape, out.stride(), strict=True))
    return not is_expanded and (torch.is_inference_mode_enabled() or not out.is_inference())


def _route(a: Tensor, b: Tensor, out: Any, bias: Any, *terms: Any) -> Route:
    if _is_direct(a, b, out, bias) and all(x is None or x.is_cpu for x in (a, b, out, bias)):
        return devices.cpu_route(a, b, out, bias, *terms)
    return routes.DECLINED


class Tensors:
    def __init__(self) -> None:
        self.warm_call = routes.remembering(_route)

    def planned_call(self, memo: dict, checked: Callable[..., Options]) -> Callable[..., Any]:
        return routes.remembering(lambda *arguments: _route(*arguments, *checked(*arguments[:4])), memo)

    def multiply(
        self, a: Any, b: Any, out: Any, bias: Any, alpha: Any, beta: Any, options: Options
    ) -> Tensor:
        devices.check_tensors(a, b, out, bias)
        way = devices.multiply if _is_direct(a, b, out, bias) else operator.matmul
        return way(a, b, out, bias, alpha, beta, options)

    def choice(
        self, a: Any, b: Any, out: Any, bias: Any, alpha: Any, beta: Any, options: Options
    ) -> Choice | None:
        devices.check_tensors(a, b, out, bias)
        given = *operator.autocast(a, b, out), out, bias
        tensors = [None if x is None else x.resolve_conj().resolve_neg() for x in given]
        with devices.as_arrays(*tensors) as (adapter, arrays):
            return adapter.choice(*arrays, alpha, beta, devices.numpy_options(options))  # type: ignore[call-arg]

    def forget(self) -> None:
        """The routes are kept with those of NumPy's arrays, and the kernels by each device's adapter."""


adapter = Tensors()
