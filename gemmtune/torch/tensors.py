"""What a tensor is to dispatch: whether its memory is all there is to it, and an array over that memory."""

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from gemmtune import dtypes

#: Other subclasses may give an operator another meaning.
PLAIN_TYPES = (Tensor, torch.nn.Parameter)

#: All that a route may depend on beyond its arguments and the dispatch keys. Each gives a small integer.
SETTINGS = (
    torch.get_num_threads,
    torch.is_grad_enabled,
    torch._C._is_torch_function_mode_enabled,
    torch._C._get_deterministic_algorithms,
    functools.partial(operator.getitem, vars(forward_ad), "_current_level"),
)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Memory = ctypes.c_char * 2**56  # a buffer that may start anywhere, so that one type serves every tensor


def _keys(*names: str) -> int:
    key_sets = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names)
    return functools.reduce(operator.or_, (keys.raw_repr() for keys in key_sets))


_USUAL_KEYS = _keys("BackendSelect", "ADInplaceOrView")
DENSE_KEYS = _USUAL_KEYS | _keys("CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA")


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements lie in memory as they read: not lazily conjugated, sparse, wrapped or the like."""
    return not torch._C._dispatch_keys(tensor).raw_repr() & ~DENSE_KEYS


def is_plain(*tensors: Tensor | None) -> bool:
    return not torch._C._is_torch_function_mode_enabled() and all(
        x is None or (type(x) in PLAIN_TYPES and is_dense(x)) for x in tensors
    )


def is_transformed() -> bool:
    """Whether forward-mode differentiation or one of `torch.func`'s transforms is under way."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def may_skip_dispatcher(a: Tensor, *others: Tensor | None) -> bool:
    """Whether torch would do nothing but multiply: no gradient, cast, mode or trace."""
    return (
        is_plain(a, *others)
        and not torch._C._dispatch_tls_local_include_set().raw_repr() & ~_USUAL_KEYS
        and not (torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (a, *others)))
        and not torch.is_autocast_enabled("cpu" if a.is_cpu else "cuda")
        and not is_transformed()
    )


def uncompiled(function: _Function) -> _Function:
    """Keeps `torch.compile` out of a function that torch calls back, at no cost to a call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    if not hasattr(np, name) and name != "bfloat16":
        raise TypeError(f"cannot multiply tensors of type {dtype}")
    return dtypes.to_numpy(name)


def torch_dtype(dtype: Any) -> Any:
    """From torch's own, a name or NumPy's."""
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    found = getattr(torch, dtype if isinstance(dtype, str) else np.dtype(dtype).type.__name__, None)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"torch has no type {dtype!r}")
    return found


def array_at(address: int, shape: tuple[int, ...], steps: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
    element = numpy_dtype(dtype)
    strides = [step * element.itemsize for step in steps]
    return np.ndarray(shape, element, _Memory.from_address(address), 0, strides)  # type: ignore[arg-type]


def as_array(tensor: Tensor | None) -> Any:
    """A view that does not keep the tensor alive. `Tensor.numpy` would stop it from ever being resized."""
    return (
        None if tensor is None else array_at(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
    )
