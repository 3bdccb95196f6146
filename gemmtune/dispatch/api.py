"""`matmul`, and the calls that change what it will do."""

import operator
from typing import Any

from gemmtune.backends import Array
from gemmtune.dispatch import watching
from gemmtune.dispatch.adapters import adapter_for, forget_routes, number, trace_instead, warm_calls
from gemmtune.dispatch.numpy import adapter as numpy_arrays
from gemmtune.dispatch.plans import forget_planned_routes
from gemmtune.dispatch.signature import Options
from gemmtune.errors import forget_warnings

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
    if warm_call := warm_calls.get(type(a)):
        result = warm_call(
            a, b, out, bias, alpha, beta, transpose_a, transpose_b, out_dtype, activation, allow_tf32
        )
        if result is not NotImplemented:
            return result
    options = Options(transpose_a, transpose_b, out_dtype, activation, allow_tf32)
    return adapter_for(a, b).multiply(a, b, out, bias, number(alpha), number(beta), options)


def _traced_matmul(
    a: Any, b: Any, *, out: Any = None, bias: Any = None, alpha: Any = 1, beta: Any = 0, **options: Any
) -> Any:
    from gemmtune.torch import operator

    if operator.is_tensor(a):
        return operator.matmul(a, b, out, bias, alpha, beta, Options(**options))
    return operator.untraced(matmul, a, b, out=out, bias=bias, alpha=alpha, beta=beta, **options)


trace_instead(matmul, _traced_matmul)


def reload() -> None:
    """Reads the records and the environment afresh at the next call. Plans keep the kernels they have run."""
    forget_warnings()
    forget_routes()


def watch(observer: watching.Observer | None) -> None:
    """Reports every product from now on, those of plans too; or, with None, stops."""
    watching.observer = observer
    forget_routes()
    forget_planned_routes()


def set_num_threads(count: int) -> None:
    """Sets the threads that CPU kernels may use, for `matmul` and for `tune`."""
    from gemmtune.backends.cpu.host import choose_threads

    if operator.index(count) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    choose_threads(operator.index(count))
    reload()
