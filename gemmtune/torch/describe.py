"""Which of torch's own products a kernel could make, and as what problem.

`accelerate()` and captures both ask here, so what is captured and tuned is what then runs.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gemmtune.dispatch.arrays import Arrays
from gemmtune.dispatch.layout import dense_steps
from gemmtune.dispatch.routes import Direct
from gemmtune.dispatch.signature import Options, Signature
from gemmtune.geometry import Geometry
from gemmtune.problem import Problem
from gemmtune.torch.tensors import array_at, is_plain, may_skip_dispatcher, torch_dtype

#: Torch sums integers in their own type, which no kernel does.
_DTYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128}
_NOWHERE = 64  # an aligned address, for arrays that are never read


def is_eligible(operator: str, a: Tensor, b: Tensor, out: Any, addend: Any, alpha: Any) -> bool:
    """False too for what torch would refuse, resize or treat in a way of its own."""
    if not (may_skip_dispatcher(a, b) if operator == "matmul" else is_plain(a, b, out, addend)):
        return False
    if a.dtype not in _DTYPES or any(
        x is not None and (x.dtype, x.device) != (a.dtype, a.device) for x in (b, out, addend)
    ):
        return False
    if operator == "matmul":
        return True
    if not (a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0]):
        return False
    shape = (*a.shape[:2], b.shape[2])
    if addend is not None:
        sizes = zip(reversed(addend.shape), reversed(shape), strict=False)
        if addend.ndim > 3 or any(size not in (1, full) for size, full in sizes):
            return False
    return alpha != 0 and (out is None or out.shape == shape)  # with alpha 0, torch does not read a or b


def direct_route(
    arrays: Arrays, a: np.ndarray, b: np.ndarray, out: Any, alpha: Any, beta: Any
) -> Direct | None:
    """None if the shapes do not match or an operand needs copying. Torch deals with both."""
    try:
        if out is None and beta != 0:
            shape = (*a.shape[:2], b.shape[2])
            out = array_at(_NOWHERE, shape, tuple(dense_steps(shape)), torch_dtype(a.dtype))
        route = arrays.route(a, b, out, None, alpha, beta, Options())
    except (TypeError, ValueError):
        return None
    return route if isinstance(route, Direct) else None


class _Layouts(Arrays):
    """Finds routes and stops short of their kernels, so that describing a product compiles nothing."""

    xp = np

    def kernels(self, a: Any) -> Any:
        return self

    def find(self, signature: Signature, geometry: Geometry) -> Any:
        return None, None, geometry

    def multiply(self, *arguments: Any) -> Any: ...

    def forget(self) -> None: ...


def problem_of(
    operator: str, a: Tensor, b: Tensor, out: Any, addend: Any, alpha: Any, beta: Any
) -> Problem | None:
    if not is_eligible(operator, a, b, out, addend, alpha):
        return None
    layouts = tuple(None if x is None else (x.shape, x.stride()) for x in (a, b, out))
    return _problem(layouts, a.dtype, 1 if alpha == 1 else 2, int(beta != 0))


@functools.lru_cache(maxsize=1024)
def _problem(layouts: tuple, dtype: torch.dtype, alpha: int, beta: int) -> Problem | None:
    a, b, out = (layout and array_at(_NOWHERE, *layout, dtype) for layout in layouts)  # type: ignore[call-arg]
    route = direct_route(_Layouts(), a, b, out, alpha, beta)
    return route.signature.problem(route.geometry) if route else None
