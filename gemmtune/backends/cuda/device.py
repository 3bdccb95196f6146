"""The GPU through CuPy: what it is, its memory and its clock."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gemmtune.backends import Array
from gemmtune.backends.cuda.compiler import INSTALL, compiler_version
from gemmtune.errors import GemmtuneError
from gemmtune.target import Target

_NO_DEVICE = 100  # cudaErrorNoDevice


def probe() -> Target:
    try:
        import cupy
    except ImportError as error:
        raise GemmtuneError(
            f"CUDA needs CuPy, which cannot be imported ({error}); get it with: {INSTALL}"
        ) from None
    runtime = cupy.cuda.runtime
    try:
        return _describe(runtime, runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        driver, needed = runtime.driverGetVersion() // 1000, cupy.cuda.driver.get_build_version() // 1000
        if not driver:
            reason = f"no NVIDIA driver is installed; install one for CUDA {needed} (Docker needs --gpus all)"
        elif driver < needed:
            reason = f"the NVIDIA driver is for CUDA {driver} and CuPy for CUDA {needed}; update the driver"
        elif error.status == _NO_DEVICE:
            reason = "the driver finds no device; see nvidia-smi and CUDA_VISIBLE_DEVICES"
        else:
            reason = str(error)
        raise GemmtuneError(f"CUDA cannot be used: {reason}") from None


@functools.cache
def _describe(runtime: Any, ordinal: int) -> Target:
    facts = runtime.getDeviceProperties(ordinal)
    compiler_version()  # a missing compiler is said once here, not by every trial
    arch = facts["gcnArchName"].decode() if runtime.is_hip else "sm_{major}{minor}".format(**facts)
    return Target(
        device="cuda",
        arch=arch,
        l1_bytes=facts["sharedMemPerBlock" if runtime.is_hip else "sharedMemPerBlockOptin"],
        l2_bytes=facts["l2CacheSize"],
        threads=facts["multiProcessorCount"],
        name=facts["name"].decode(),
    )


def to_device(flat: np.ndarray) -> Array:
    import cupy

    return cupy.array(flat)


def to_host(array: Array) -> np.ndarray:
    return array.get()


def is_capturing() -> bool:
    """Whether work on the current stream goes into a graph. CuPy has no graphs on ROCm."""
    import cupy

    return not cupy.cuda.runtime.is_hip and cupy.cuda.get_current_stream().is_capturing()


@contextlib.contextmanager
def scratch(nbytes: int) -> Iterator[int]:
    """The address of memory that is the current stream's for the work queued inside the block."""
    import cupy

    if not is_capturing():
        memory = cupy.cuda.alloc(nbytes)  # the pool hands it out again only on this stream
        yield memory.ptr
        return
    # A graph is replayed after the pool has given the memory to others, so it must allocate for itself.
    stream = cupy.cuda.get_current_stream()
    address = cupy.cuda.runtime.mallocAsync(nbytes, stream.ptr)
    try:
        yield address
    finally:
        cupy.cuda.runtime.freeAsync(address, stream.ptr)


def clock(calls: Sequence[Callable[[], object]], repeats: int) -> float:
    """Times a replay of the calls as one graph, so that the host's gaps between launches do not count."""
    import cupy

    def issue() -> None:
        for _ in range(repeats):
            for call in calls:
                call()

    stream, filler, filler_bytes = _timing_kit(cupy.cuda, cupy.cuda.runtime.getDevice())
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    with stream:
        replay = issue
        if not cupy.cuda.runtime.is_hip:
            stream.begin_capture()
            try:
                issue()
            finally:
                graph = stream.end_capture()
            graph.upload()
            replay = graph.launch
        # This empties L2, and keeps the device busy while the host queues what is timed.
        cupy.cuda.runtime.memsetAsync(filler.ptr, 0, filler_bytes, stream.ptr)
        start.record()
        replay()
        end.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) / 1000 / (repeats * len(calls))


@functools.cache
def _timing_kit(cuda: Any, ordinal: int) -> tuple[Any, Any, int]:
    """A stream, which waits for the default one where operands are made, and memory that fills L2 twice."""
    nbytes = 2 * _describe(cuda.runtime, ordinal).l2_bytes
    return cuda.Stream(), cuda.alloc(nbytes), nbytes
