"""Takes over torch's batched products, and no other operator, for as long as a block needs them.

Every batched product ends in `aten::bmm` or `aten::baddbmm`, so their kernels are overridden. Those run below
autograd, autocast, modes and subclasses, and leave all of that to torch.

But `matmul` copies strided heads and broadcast groups on its way there, and `aten::matmul` cannot be
overridden without slowing `linear`, which calls it. So its Python bindings get native stand-ins, which offer
the operands as they lie whenever the dispatcher would have nothing to add.
"""

import contextlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from gemmtune.dispatch import watching
from gemmtune.torch import contest
from gemmtune.torch.describe import problem_of
from gemmtune.torch.native import native
from gemmtune.torch.tensors import uncompiled

_OVERLOADS = ("bmm", "bmm.out", "baddbmm", "baddbmm.out", "baddbmm_")


class _Blocks:
    """The blocks that are open, in any thread.

    Torch does not lock an operator's table, and a call that reads it during a kernel's removal can crash. So
    while another thread that has multiplied is alive, the kernels stay, and only pass calls on.
    """

    def __init__(self) -> None:
        self.open = 0
        self.accelerating = 0
        self.callers: set[int] = set()
        self._lock = threading.Lock()
        self._library: Any = None
        self._kernels: list[Any] = []

    @contextlib.contextmanager
    def opened(self, accelerates: bool) -> Iterator[None]:
        entries = native()
        with self._lock:
            if self._library is None:
                self._override()
            if entries:
                entries.stand_in(_matmul)
            self.open += 1
            self.accelerating += accelerates
        try:
            yield
        finally:
            with self._lock:
                self.open -= 1
                self.accelerating -= accelerates
                if entries and not self.open:
                    entries.stand_down()
            self.restore()

    def _override(self) -> None:
        library, kernels = torch.library.Library("aten", "IMPL"), []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Warning only once for all operators")
            for device in ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",):
                for overload in _OVERLOADS:
                    original = torch.library.get_kernel(f"aten::{overload}", device).call_boxed
                    library.impl(overload, _kernel(overload, original), device, with_keyset=True)
                    kernels.append(torch.library.get_kernel(f"aten::{overload}", device))
        # Torch frees a kernel as it removes it, even under a call in progress, unless someone holds it.
        self._library, self._kernels = library, kernels

    def restore(self) -> None:
        """Puts torch's kernels back, if no block needs ours and it is safe to."""
        others = sys._current_frames().keys() - {threading.get_ident()}
        if not self.callers.isdisjoint(others):
            return
        with self._lock:
            if not self.open and self._library is not None:
                self._library._destroy()
                self._library = None
                self.callers.clear()


_blocks = _Blocks()


def accelerate() -> contextlib.AbstractContextManager[None]:
    """Within the block, torch's batched products on the CPU run on gemmtune's kernels where those are faster.

    It covers `matmul`, `@`, `bmm`, `baddbmm` and whatever calls them, in every thread. Blocks may nest.
    """
    return _blocks.opened(accelerates=True)


def reporting() -> contextlib.AbstractContextManager[None]:
    """Within the block, torch's batched products are reported to `watching.observer`."""
    return _blocks.opened(accelerates=False)


def _product(by_torch: Callable[[], Any], operator: str, *arguments: Any) -> Any:
    """The arguments are `a, b, out, addend, alpha, beta`."""
    _blocks.callers.add(threading.get_ident())
    if not _blocks.open:
        _blocks.restore()
        return by_torch()
    if contest.thread.is_timing:
        return by_torch()
    if _blocks.accelerating and (result := contest.offer(*arguments, operator)) is not NotImplemented:
        return result
    if watching.observer and (problem := problem_of(operator, *arguments)):
        return watching.observed(problem, arguments[0].device.type, by_torch)
    return by_torch()


@uncompiled
def _matmul(a: Tensor, b: Tensor) -> Any:
    _blocks.callers.add(threading.get_ident())
    if (
        _blocks.accelerating
        and (result := contest.offer(a, b, None, None, 1, 0, "matmul")) is not NotImplemented
    ):
        return result
    if watching.observer and (problem := problem_of("matmul", a, b, None, None, 1, 0)):
        return watching.observed(problem, a.device.type, lambda: torch.linalg.matmul(a, b))
    return NotImplemented


def _kernel(overload: str, original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @uncompiled
    def bmm(keys: Any, a: Tensor, b: Tensor, **given: Any) -> Tensor:
        return _product(lambda: original(keys, a, b, **given), "bmm", a, b, given.get("out"), None, 1, 0)

    @uncompiled
    def baddbmm(keys: Any, addend: Tensor, a: Tensor, b: Tensor, **given: Any) -> Tensor:
        out = addend if overload == "baddbmm_" else given.get("out")
        arguments = a, b, out, addend, given.get("alpha", 1), given.get("beta", 1)
        return _product(lambda: original(keys, addend, a, b, **given), "baddbmm", *arguments)

    return bmm if overload.startswith("bmm") else baddbmm
