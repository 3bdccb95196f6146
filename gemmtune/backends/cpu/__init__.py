"""The CPU back end: LLVM IR compiled in process, run on a native thread pool."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from gemmtune.backends import Kernel, Program
from gemmtune.backends.cpu.compiler import compile_assembly, compiler_version
from gemmtune.backends.cpu.host import probe
from gemmtune.backends.cpu.program import LibraryProgram, NativeKernel, NativeProgram
from gemmtune.target import Target

__all__ = ["assembly", "clock", "compiler_version", "load", "probe", "to_device", "to_host"]


def load(program: Program, target: Target, cache: bool = True) -> Kernel:
    if isinstance(program, LibraryProgram):
        return program
    assert isinstance(program, NativeProgram)
    return NativeKernel(program, target, cache)


def assembly(program: Program, target: Target) -> str:
    return compile_assembly(program.source, target) if isinstance(program, NativeProgram) else program.source


def to_device(flat: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, so that times do not depend on the allocator's luck."""
    raw = np.empty(flat.nbytes + 64, np.uint8)
    aligned = raw[-raw.ctypes.data % 64 :][: flat.nbytes].view(flat.dtype)
    aligned[...] = flat
    return aligned


def to_host(array: np.ndarray) -> np.ndarray:
    return array


def clock(calls: Sequence[Callable[[], object]], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        for call in calls:
            call()
    return (time.perf_counter() - start) / (repeats * len(calls))
