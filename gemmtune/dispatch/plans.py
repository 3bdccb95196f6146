"""`plan`: `matmul` with its keywords, shapes and types settled."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np

from gemmtune.backends import Array
from gemmtune.dispatch.adapters import adapter_for, number, trace_instead
from gemmtune.dispatch.signature import Options
from gemmtune.templates import Config

_memos: "weakref.WeakKeyDictionary[Callable[..., Any], dict]" = weakref.WeakKeyDictionary()


class Plan(Protocol):
    """A plain function with these attributes, since calling an object costs as much as a tiny product."""

    template: str
    config: Config
    origin: str  # "exact", "range", "nearest" or "default"

    def __call__(self, a: Array, b: Array, out: Array | None = None, bias: Array | None = None) -> Array: ...


def plan(
    a: Array,
    b: Array,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out: Array | None = None,
    out_dtype: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    bias: Array | None = None,
    activation: str | None = None,
    allow_tf32: bool = False,
) -> Plan:
    """Chooses and loads the kernel that `matmul` would run on these arguments. Nothing is multiplied."""
    alpha, beta = number(alpha), number(beta)
    options = Options(transpose_a, transpose_b, out_dtype, activation, allow_tf32)
    choice = adapter_for(a, b).choice(a, b, out, bias, alpha, beta, options)
    if out is not None and choice is not None:
        options = options._replace(out_dtype=out.dtype)
    run = _runner(_Check(a, b, bias, options), alpha, beta)
    library = "cublas" if "cuda" in str(getattr(a, "device", "")).lower() else "blas"
    vars(run).update(
        template=choice.template.name if choice else library,
        config=dict(choice.config) if choice else {},
        origin=choice.origin if choice else "default",
    )
    return cast(Plan, run)


def forget_planned_routes() -> None:
    for memo in list(_memos.values()):
        memo.clear()


class _Check:
    """Gives a call's options, once its operands are seen to be like those that were planned for."""

    def __init__(self, a: Any, b: Any, bias: Any, options: Options) -> None:
        self.adapter = adapter_for(a, b)
        self._shapes, self._types = _described(a, b)
        self._needs_bias = bias is not None
        self._options = options

    def __call__(self, a: Any, b: Any, out: Any, bias: Any) -> Options:
        if adapter_for(a, b) is not self.adapter:
            raise TypeError(f"the plan is for another kind of array than {type(a).__name__}")
        shapes, types = _described(a, b)
        if shapes != self._shapes:
            raise ValueError("the plan is for shapes {} and {}, not {} and {}".format(*self._shapes, *shapes))
        if types != self._types:
            raise TypeError("the plan is for types {} and {}, not {} and {}".format(*self._types, *types))
        if self._needs_bias and bias is None:
            raise ValueError("the plan adds a bias, so each call must pass one")
        return self._options


def _described(*operands: Any) -> tuple[list[tuple[int, ...]], list[Any]]:
    arrays = [x if hasattr(x, "dtype") else np.asarray(x) for x in operands]
    return [tuple(x.shape) for x in arrays], [x.dtype for x in arrays]


def _runner(checked: _Check, alpha: complex, beta: complex) -> Callable[..., Any]:
    memo: dict[bytes, Any] = {}
    planned_call = getattr(checked.adapter, "planned_call", None)
    warm_call = planned_call(memo, checked) if planned_call else lambda *_: NotImplemented

    def run(a: Any, b: Any, out: Any = None, bias: Any = None) -> Any:
        result = warm_call(a, b, out, bias, alpha, beta)
        if result is not NotImplemented:
            return result
        return checked.adapter.multiply(a, b, out, bias, alpha, beta, checked(a, b, out, bias))

    def traced(a: Any, b: Any, out: Any = None, bias: Any = None) -> Any:
        from gemmtune.torch import operator

        if operator.is_tensor(a):
            return operator.matmul(a, b, out, bias, alpha, beta, checked(a, b, out, bias))
        return operator.untraced(run, a, b, out, bias)

    trace_instead(run, traced)
    _memos[run] = memo
    return run
