"""New tensors for results, from torch's allocator, which aligns them to cache lines.

The C library gives large blocks back to the system, and faulting one in again can cost more than the
product. So the storage of the last few large results is kept, and is used again once no tensor has it.
"""

import collections
import ctypes
import functools
import math
import os
import struct
import threading
from collections.abc import Callable

import torch
from torch import Tensor

from gemmtune.backends.cpu.allocator import KEPT_BLOCKS, KEPT_BYTES
from gemmtune.dispatch.layout import Shape, dense_steps

_SMALLEST_KEPT_BYTES = 256 << 10

# What Inductor's generated code allocates with. They skip the dispatcher, and make no view for autograd.
_empty = torch._C._dynamo.guards._empty_strided_cpu
_over_same_storage = torch._C._dynamo.guards._reinterpret_tensor

_kept: collections.deque[Tensor] = collections.deque()  # oldest first
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def allocator(shape: Shape, dtype: torch.dtype) -> Callable[[], Tensor]:
    steps = tuple(dense_steps(tuple(size or 1 for size in shape) if 0 in shape else shape))
    count = math.prod(shape)
    if _SMALLEST_KEPT_BYTES <= count * dtype.itemsize <= KEPT_BYTES:
        return functools.partial(_recycled, shape, steps, dtype, count)
    return functools.partial(_empty, shape, steps, dtype)


def layout(shape: Shape, dtype: torch.dtype) -> bytes | None:
    """For a small result, what `entry` needs to allocate it."""
    if math.prod(shape) * dtype.itemsize >= _SMALLEST_KEPT_BYTES:
        return None
    return struct.pack(f"{2 + 2 * len(shape)}q", _number(dtype), len(shape), *shape, *dense_steps(shape))


@functools.cache
def _number(dtype: torch.dtype) -> int:
    return ctypes.CDLL(torch._C.__file__)[f"aoti_torch_dtype_{str(dtype).removeprefix('torch.')}"]()


def _recycled(shape: Shape, steps: Shape, dtype: torch.dtype, count: int) -> Tensor:
    is_inference = torch.is_inference_mode_enabled()
    with _lock:
        for index, block in enumerate(_kept):
            fits = block.numel() == count and block.dtype is dtype and block.is_inference() == is_inference
            # A storage that Python has ever seen, to share or resize it, counts one more user for good.
            if fits and torch._C._storage_Use_Count(torch._C._storage_address(block)) == 1:
                del _kept[index]
                break
        else:
            block = _empty((count,), (1,), dtype)
            while len(_kept) >= KEPT_BLOCKS or sum(x.nbytes for x in (block, *_kept)) > KEPT_BYTES:
                _kept.popleft()
        _kept.append(block)
        return _over_same_storage(block, shape, steps, 0)
