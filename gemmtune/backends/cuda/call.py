"""The one argument of a kernel: `Call` in templates/cuda/include/call.cuh."""

import ctypes
import itertools
import struct
import threading
from typing import Any

from gemmtune.backends.cuda.program import batch_levels, stored
from gemmtune.geometry import Geometry
from gemmtune.problem import Problem

_EACH_CALL = struct.Struct("5Q2d")  # a, b, c, bias, scratch; alpha, beta
_GEOMETRY = struct.Struct("22q")  # batch; m, n, k, lda, ldb, ldc; three levels

_FLAT_THREADS = 256
_FLAT_MAX_BLOCKS = 2**16


class BoundFunction:
    """A kernel with its grid and geometry set, so that a launch only writes addresses and scalars."""

    def __init__(
        self,
        function: Any,
        problem: Problem,
        geometry: Geometry,
        blocks: int,
        threads: int,
        shared_bytes: int = 0,
    ) -> None:
        from cupy.cuda.function import CPointer

        self._function, self._shared_bytes = function, shared_bytes
        self._grid, self._block = (blocks,), (threads,)
        self._call = ctypes.create_string_buffer(_EACH_CALL.size + _GEOMETRY.size)
        lds = (operand.ld for operand in stored(problem, geometry))
        levels = itertools.chain(*batch_levels(geometry))
        _GEOMETRY.pack_into(self._call, _EACH_CALL.size, geometry.batch, *geometry[:3], *lds, *levels)
        self._arguments = (CPointer(ctypes.addressof(self._call)),)
        self._lock = threading.Lock()  # the driver copies the argument with the GIL released

    @classmethod
    def over_elements(
        cls, function: Any, problem: Problem, geometry: Geometry, count: int
    ) -> "BoundFunction":
        """For a kernel whose threads stride over `count` elements."""
        blocks = min(-(-count // _FLAT_THREADS), _FLAT_MAX_BLOCKS)
        return cls(function, problem, geometry, blocks, _FLAT_THREADS)

    def launch(
        self, a: int, b: int, c: int, bias: int, scratch: int, alpha: float, beta: float, more: tuple = ()
    ) -> None:
        with self._lock:
            _EACH_CALL.pack_into(self._call, 0, a, b, c, bias, scratch, alpha, beta)
            self._function(self._grid, self._block, self._arguments + more, shared_mem=self._shared_bytes)
