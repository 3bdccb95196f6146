"""Which adapter serves a kind of array. CuPy's and torch's are imported when their first array comes."""

import importlib
import numbers
from collections.abc import Callable
from typing import Any, Protocol

from gemmtune.dispatch.choice import Choice
from gemmtune.dispatch.numpy import adapter as numpy_arrays
from gemmtune.dispatch.signature import Options


class Adapter(Protocol):
    """The `adapter` of a module of `_ADAPTERS`. It may add two native calls, which may decline.

    `warm_call(a, b, out, bias, alpha, beta, *options)` serves `matmul`. `planned_call(memo, checked)` makes
    one for a plan, which keeps its routes in `memo` and gets its options from `checked(a, b, out, bias)`.
    """

    def multiply(
        self, a: Any, b: Any, out: Any, bias: Any, alpha: Any, beta: Any, options: Options, /
    ) -> Any: ...

    def choice(
        self, a: Any, b: Any, out: Any, bias: Any, alpha: Any, beta: Any, options: Options, /
    ) -> Choice | None: ...

    def forget(self) -> None: ...


#: By the package that defines the array's class. Anything else is NumPy's to convert.
_ADAPTERS = {"cupy": "gemmtune.dispatch.cupy", "torch": "gemmtune.torch.adapter"}

_adapter_by_type: dict[type, Adapter] = {}
warm_calls: dict[type, Callable[..., Any]] = {}


def adapter_of(kind: type) -> Adapter:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    module = next((_ADAPTERS[package] for package in packages if package in _ADAPTERS), None)
    adapter: Any = importlib.import_module(module).adapter if module else numpy_arrays
    if hasattr(adapter, "warm_call"):
        warm_calls[kind] = adapter.warm_call
    return _adapter_by_type.setdefault(kind, adapter)


def adapter_for(a: Any, b: Any) -> Adapter:
    adapter = _adapter_by_type.get(type(a)) or adapter_of(type(a))
    if type(b) is not type(a) and (_adapter_by_type.get(type(b)) or adapter_of(type(b))) is not adapter:
        names = (f"{type(x).__module__}.{type(x).__name__}" for x in (a, b))
        raise TypeError("cannot multiply a {} by a {}".format(*names))
    return adapter


def forget_routes() -> None:
    for adapter in {numpy_arrays, *_adapter_by_type.values()}:
        adapter.forget()


def number(scalar: Any) -> int | float | complex:
    """`alpha` or `beta`, as adapters take them."""
    if type(scalar) is int or type(scalar) is float:
        return scalar
    value = scalar.item() if getattr(scalar, "shape", None) == () else scalar
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"alpha and beta must be numbers, not {type(scalar).__name__}")
    if isinstance(value, numbers.Integral):
        return int(value)
    return complex(value) if value.imag else float(value.real)


def trace_instead(function: Callable[..., Any], traced: Callable[..., Any]) -> None:
    """Has `torch.compile` trace a stand-in, so that a call pays for no test of whether it is being traced."""
    vars(function).update(_torchdynamo_inline=traced)  # where compiled code calls it
    vars(function).update(_torchdynamo_orig_callable=traced, _torchdynamo_wrapper_id=id(function))  # itself
