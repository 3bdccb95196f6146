"""`matmul` on dense tensors of either device, with no regard to gradients, casts or modes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gemmtune.dispatch import layout
from gemmtune.dispatch.arrays import Arrays
from gemmtune.dispatch.numpy import adapter as numpy_arrays
from gemmtune.dispatch.signature import Options, signature_of
from gemmtune.errors import GemmtuneError
from gemmtune.torch import routes
from gemmtune.torch.entry import Route
from gemmtune.torch.tensors import as_array, is_dense, numpy_dtype, torch_dtype


def result_dtype(a: Tensor, b: Tensor, out: Tensor | None, out_dtype: torch.dtype | None) -> torch.dtype:
    given = (a.dtype, b.dtype, out_dtype, None if out is None else out.dtype)
    types = [None if dtype is None else numpy_dtype(dtype) for dtype in given]
    return torch_dtype(signature_of(*types, None, (False, False, False), None, False)[1])


def numpy_options(options: Options) -> Options:
    out_dtype = torch_dtype(options.out_dtype)
    return options if out_dtype is None else options._replace(out_dtype=numpy_dtype(out_dtype))


def check_tensors(a: Any, b: Any, out: Any, bias: Any) -> None:
    for name, tensor in (("b", b), ("out", out), ("bias", bias)):
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, like a, not {type(tensor).__name__}")
        if tensor is not None and tensor.device != a.device:
            raise ValueError(f"a is on {a.device}, but {name} is on {tensor.device}")


def _check_dense(*tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None and not is_dense(tensor):
            raise TypeError(f"cannot multiply a {tensor.layout} tensor on {tensor.device}")


def _count_write(out: Tensor) -> None:
    torch._C._increment_version((out,))


def cpu_route(a: Tensor, b: Tensor, out: Any, bias: Any, alpha: Any, beta: Any, *options: Any) -> Route:
    _check_dense(a, b, out, bias)
    arrays = map(as_array, (a, b, out, bias))
    route = numpy_arrays.route(*arrays, alpha, beta, numpy_options(Options(*options)))  # type: ignore[call-arg]
    return routes.over_tensors(route, None if out is None else _count_write)


_on_cpu = routes.remembering(cpu_route)


def multiply(a: Tensor, b: Tensor, out: Any, bias: Any, alpha: Any, beta: Any, options: Options) -> Tensor:
    if a.is_cpu:
        arguments = a, b, out, bias, alpha, beta
        result = _on_cpu(*arguments, *options)
        return cpu_route(*arguments, *options).general(*arguments) if result is NotImplemented else result  # type: ignore[misc]
    result = out
    if out is None:
        shape = layout.product_sizes(tuple(a.shape), tuple(b.shape), *options[:2]).result
        if beta != 0:
            raise ValueError(f"beta={beta} needs out, of shape {shape}")
        result = a.new_empty(shape, dtype=result_dtype(a, b, None, torch_dtype(options.out_dtype)))
    with as_arrays(a, b, result, bias) as (adapter, arrays):
        adapter.multiply(*arrays, alpha, beta, numpy_options(options))  # type: ignore[call-arg]
    if out is not None:
        _count_write(out)
    return result


@contextlib.contextmanager
def as_arrays(a: Tensor, *others: Tensor | None) -> Iterator[tuple[Arrays, list[Any]]]:
    """Views of the tensors and the adapter for them. On a GPU, CuPy works on torch's stream meanwhile."""
    _check_dense(a, *others)
    if a.is_cpu:
        yield numpy_arrays, [as_array(x) for x in (a, *others)]
        return
    try:
        import cupy
    except ImportError:
        raise GemmtuneError("CUDA tensors need CuPy: pip install 'gemmtune[cuda]'") from None
    from gemmtune.dispatch.adapters import adapter_of

    with (
        cupy.cuda.Device(a.device.index),
        cupy.cuda.Stream.from_external(torch.cuda.current_stream(a.device)),
    ):
        yield adapter_of(cupy.ndarray), [None if x is None else _as_cupy(cupy, x) for x in (a, *others)]  # type: ignore[misc]


def _as_cupy(cupy: Any, tensor: Tensor) -> Any:
    """Made by hand, since DLPack and the CUDA array interface may synchronise, and lack bfloat16."""
    dtype, steps = numpy_dtype(tensor.dtype), tensor.stride()
    if not tensor.numel():
        return cupy.empty(tuple(tensor.shape), dtype)
    elements = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, steps, strict=True))
    memory = cupy.cuda.UnownedMemory(
        tensor.data_ptr(), elements * dtype.itemsize, tensor, tensor.device.index
    )
    strides = tuple(step * dtype.itemsize for step in steps)
    return cupy.ndarray(tuple(tensor.shape), dtype, cupy.cuda.MemoryPointer(memory, 0), strides)
