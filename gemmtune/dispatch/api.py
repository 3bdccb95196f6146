"""`matmul` and `plan`, and the choice of an adapter for their arrays."""

import importlib
import numbers
import operator
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from gemmtune.backends import Array
from gemmtune.dispatch import watching
from gemmtune.dispatch.choice import Choice
from gemmtune.dispatch.numpy import adapter as numpy_arrays
from gemmtune.dispatch.signature import Options
from gemmtune.errors import forget_warnings
from gemmtune.templates import Config


class Adapter(Protocol):
    """The `adapter` of a module of `_ADAPTERS`. Both calls take a, b, out, bias, alpha, beta and options."""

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
#: An adapter may have a native `warm_call`, which takes the options one by one and may decline.
_warm_calls: dict[type, Callable[..., Any]] = {}
_plans: "weakref.WeakSet[Plan]" = weakref.WeakSet()
_routes, _remember_route = numpy_arrays.routes, numpy_arrays.remember_route


def matmul(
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
) -> Array:
    """`activation(alpha * a @ b + beta * out + bias)`, by the fastest kernel known for these operands.

    `a @ b` means what it does in NumPy. The operands are NumPy arrays, CuPy arrays or torch tensors, and
    the result is of their kind. 16-bit floats are summed in float32 and 8-bit integers in int32, and
    `out_dtype` may be float32 for either. `bias` has shape (N,) or (..., 1, N). `activation` is "relu",
    "gelu" or "silu". With `beta=0`, `out` is never read.
    """
    result = numpy_arrays.native_call(
        _routes, _remember_route, a, b, out, bias, alpha, beta,
        transpose_a, transpose_b, out_dtype, activation, allow_tf32
    )  # fmt: skip
    if result is not NotImplemented:
        return result
    if warm_call := _warm_calls.get(type(a)):
        result = warm_call(
            a, b, out, bias, alpha, beta, transpose_a, transpose_b, out_dtype, activation, allow_tf32
        )
        if result is not NotImplemented:
            return result
    options = Options(transpose_a, transpose_b, out_dtype, activation, allow_tf32)
    return _adapter_for(a, b).multiply(a, b, out, bias, _number(alpha), _number(beta), options)


class Plan:
    """`matmul` with its keywords, shapes and types settled: `p(a, b, out=None, bias=None)`."""

    template: str
    config: Config
    origin: str  # "exact", "range", "nearest" or "default"

    def __init__(self, a: Any, b: Any, out: Any, bias: Any, alpha: Any, beta: Any, options: Options) -> None:
        self._adapter = _adapter_for(a, b)
        self._alpha, self._beta = _number(alpha), _number(beta)
        choice = self._adapter.choice(a, b, out, bias, self._alpha, self._beta, options)
        library = "cublas" if "cuda" in str(getattr(a, "device", "")).lower() else "blas"
        self.template = choice.template.name if choice else library
        self.config = dict(choice.config) if choice else {}
        self.origin = choice.origin if choice else "default"
        self._operands = _described(a), _described(b)
        self._needs_bias = bias is not None
        self._options = options
        self._out_dtype = None if out is None or choice is None else out.dtype
        self._routes: dict[bytes, tuple] = {}
        planned_call = getattr(self._adapter, "planned_call", None)
        self._warm_call = planned_call and planned_call(self._routes, self._checked)
        _plans.add(self)

    def __repr__(self) -> str:
        return f"Plan(template={self.template!r}, config={self.config}, origin={self.origin!r})"

    def __call__(self, a: Array, b: Array, out: Array | None = None, bias: Array | None = None) -> Array:
        if self._warm_call:
            result = self._warm_call(a, b, out, bias, self._alpha, self._beta)
        else:
            result = numpy_arrays.native_call(
                self._routes, self._remember_route, a, b, out, bias, self._alpha, self._beta
            )
        if result is not NotImplemented:
            return result
        return self._adapter.multiply(
            a, b, out, bias, self._alpha, self._beta, self._checked(a, b, out, bias)
        )

    def _remember_route(self, key: bytes, a: Any, b: Any, out: Any, bias: Any, *scalars: Any) -> tuple:
        route = numpy_arrays.native_route(a, b, out, bias, *scalars, *self._checked(a, b, out, bias))
        if len(self._routes) >= 64:  # operands whose strides keep changing
            self._routes.clear()
        self._routes[key] = route
        return route

    def _checked(self, a: Any, b: Any, out: Any, bias: Any) -> Options:
        """The options for a call, once its operands are seen to be those that were planned for."""
        if _adapter_for(a, b) is not self._adapter:
            raise TypeError(f"the plan is for another kind of array than {type(a).__name__}")
        if (given := (_described(a), _described(b))) != self._operands:
            (shapes, types), (own_shapes, own_types) = (
                zip(*given, strict=True),
                zip(*self._operands, strict=True),
            )
            if shapes != own_shapes:
                raise ValueError(
                    "the plan is for shapes {} and {}, not {} and {}".format(*own_shapes, *shapes)
                )
            raise TypeError("the plan is for types {} and {}, not {} and {}".format(*own_types, *types))
        if self._needs_bias and bias is None:
            raise ValueError("the plan adds a bias, so each call must pass one")
        return self._options if self._out_dtype is None else self._options._replace(out_dtype=self._out_dtype)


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
    return Plan(
        a, b, out, bias, alpha, beta, Options(transpose_a, transpose_b, out_dtype, activation, allow_tf32)
    )


def reload() -> None:
    """Reads the records and the environment afresh at the next call. Plans keep the kernels they have run."""
    forget_warnings()
    _forget_routes()


def watch(observer: watching.Observer | None) -> None:
    """Reports every product from now on, those of plans too; or, with None, stops."""
    watching.observer = observer
    _forget_routes()
    for each in list(_plans):
        each._routes.clear()


def _forget_routes() -> None:
    for adapter in {numpy_arrays, *_adapter_by_type.values()}:
        adapter.forget()


def set_num_threads(count: int) -> None:
    """Sets the threads that CPU kernels may use, for `matmul` and for `tune`."""
    from gemmtune.backends.cpu.host import choose_threads

    if operator.index(count) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    choose_threads(operator.index(count))
    reload()


def adapter_of(kind: type) -> Adapter:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    module = next((_ADAPTERS[package] for package in packages if package in _ADAPTERS), None)
    adapter: Any = importlib.import_module(module).adapter if module else numpy_arrays
    if hasattr(adapter, "warm_call"):
        _warm_calls[kind] = adapter.warm_call
    return _adapter_by_type.setdefault(kind, adapter)


def _adapter_for(a: Any, b: Any) -> Adapter:
    adapter = _adapter_by_type.get(type(a)) or adapter_of(type(a))
    if type(b) is not type(a) and (_adapter_by_type.get(type(b)) or adapter_of(type(b))) is not adapter:
        names = (f"{type(x).__module__}.{type(x).__name__}" for x in (a, b))
        raise TypeError("cannot multiply a {} by a {}".format(*names))
    return adapter


def _number(scalar: Any) -> int | float | complex:
    if type(scalar) is int or type(scalar) is float:
        return scalar
    value = scalar.item() if getattr(scalar, "shape", None) == () else scalar
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"alpha and beta must be numbers, not {type(scalar).__name__}")
    if isinstance(value, numbers.Integral):
        return int(value)
    return complex(value) if value.imag else float(value.real)


def _described(operand: Any) -> tuple[tuple[int, ...], Any]:
    array = operand if hasattr(operand, "dtype") else numpy_arrays.xp.asarray(operand)
    return tuple(array.shape), array.dtype


def _traced_matmul(
    a: Any, b: Any, *, out: Any = None, bias: Any = None, alpha: Any = 1, beta: Any = 0, **options: Any
) -> Any:
    from gemmtune.torch import operator

    if operator.is_tensor(a):
        return operator.matmul(a, b, out, bias, alpha, beta, Options(**options))
    return operator.untraced(matmul, a, b, out=out, bias=bias, alpha=alpha, beta=beta, **options)


def _traced_plan(self: Plan, a: Any, b: Any, out: Any = None, bias: Any = None) -> Any:
    from gemmtune.torch import operator

    if operator.is_tensor(a):
        return operator.matmul(a, b, out, bias, self._alpha, self._beta, self._checked(a, b, out, bias))
    return operator.untraced(self, a, b, out, bias)


# `torch.compile` traces these instead. So a call pays for no test of whether it is being traced.
vars(Plan.__call__).update(_torchdynamo_inline=_traced_plan)
vars(matmul).update(_torchdynamo_inline=_traced_matmul)  # where compiled code calls it
vars(matmul).update(_torchdynamo_orig_callable=_traced_matmul, _torchdynamo_wrapper_id=id(matmul))  # itself
