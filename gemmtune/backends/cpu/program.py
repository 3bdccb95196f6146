"""The two kinds of CPU program, and what they are once loaded."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from gemmtune.backends import Launch, Program
from gemmtune.backends.cpu import compiler, frame
from gemmtune.backends.cpu.host import request_amx
from gemmtune.backends.cpu.runtime import runtime
from gemmtune.geometry import Geometry
from gemmtune.target import Target

# A thread is worth waking for this much work. The GIL is worth releasing, and a thread's share worth
# splitting so that others can help a slow core, for these.
_THREAD_NANOSECONDS = 1_200
_RELEASE_NANOSECONDS = 10_000
_PART_NANOSECONDS = 150_000
_MAX_PARTS = 8


@dataclass(frozen=True)
class LibraryProgram(Program):
    """A call into a library. It is its own kernel, and its source only describes it."""

    launch: Launch

    def bind(self, geometry: Geometry) -> Launch:
        return self.launch


@dataclass(frozen=True)
class NativeProgram(Program):
    """LLVM IR that defines `kernel`, as `frame` describes."""

    scratch_bytes: int
    threaded: bool
    #: Least times on one core, for a multiply-add and for moving an element. They size the thread count.
    product_nanoseconds: float
    element_nanoseconds: float
    #: Emits the program that takes over when this one doubts its result.
    rescue: Callable[[], "NativeProgram"] | None = None


class NativeKernel:
    def __init__(self, program: NativeProgram, target: Target, cache: bool) -> None:
        binary = (compiler.cached_object if cache else compiler.compile_object)(program.source, target)
        self._symbols = compiler.link(binary, "kernel")
        self._runtime = runtime(target)
        if "amx-tile" in target.features:  # another process may have probed the target
            request_amx()
        self._rescue = program.rescue and _load_rescue(program.rescue(), target)
        self.address: int = self._symbols["kernel"]
        self.scratch_bytes: int = max(
            program.scratch_bytes, self._rescue.scratch_bytes if self._rescue else 0
        )
        self._head = self.address, self._rescue.address if self._rescue else 0, self.scratch_bytes
        self._threads = target.threads if program.threaded else 1
        self._costs = program.product_nanoseconds, program.element_nanoseconds

    def frame(self, geometry: Geometry) -> bytes:
        """A frame with all but the operands. It is valid while this kernel is alive."""
        m, n, k, batch = geometry.m, geometry.n, geometry.k, geometry.batch
        product, element = self._costs
        nanoseconds = int(batch * (m * n * k * product + ((m + n) * k + m * n) * element))
        threads = min(self._threads, nanoseconds // _THREAD_NANOSECONDS) or 1
        parts = 1
        if threads > 1:
            parts = min(_MAX_PARTS, nanoseconds // (threads * _PART_NANOSECONDS)) or 1
            self._runtime.join_torch(self._threads)
        return frame.pack((*self._head, threads, parts, nanoseconds > _RELEASE_NANOSECONDS), batch, geometry)

    def bind(self, geometry: Geometry) -> Launch:
        """The launch also takes addresses in place of arrays."""
        launch = functools.partial(self._runtime.run, self.frame(geometry))
        vars(launch)["kernel"] = self  # keeps the code loaded
        return launch


@functools.lru_cache(maxsize=16)
def _load_rescue(program: NativeProgram, target: Target) -> NativeKernel:
    return NativeKernel(program, target, cache=True)
