"""The kernels' calling convention.

A kernel is `kernel(frame, owner, part, scratch)`. The product is shared among the frame's threads, and each
share is cut into its parts. A kernel computes one part of one thread's share, whichever thread runs it,
and returns non-zero if it met values on which its arithmetic is not exact; the whole product
is then run again by the frame's rescue kernel. `scratch` is the thread's own and aligned to a cache line.
Its first word is zero at the thread's first part of a call, and is kept from one part to the next.
"""

import struct

from gemmtune.codegen import Index, Int, Pointer
from gemmtune.geometry import MAX_LEVELS, Geometry, Level

#: Set on each call. Alpha and beta hold the bits of doubles.
OPERANDS = ("a", "b", "c", "bias", "alpha", "beta")
#: How the call is run. `parts` is the number for each thread.
SCHEDULE = ("kernel", "rescue", "scratch_bytes", "threads", "parts", "release_gil")
#: The levels are innermost first, and padded with ones.
_LAYOUT = ("batch", *Geometry._fields[:-1], *(f"{x}{i}" for i in range(MAX_LEVELS) for x in Level._fields))

_INDEX = {name: index for index, name in enumerate((*OPERANDS, *SCHEDULE, *_LAYOUT))}
WORDS = len(_INDEX)

_pack = struct.Struct(f"{8 * len(OPERANDS)}x{WORDS - len(OPERANDS)}q").pack
_UNIT_LEVELS = (1, 0, 0, 0, 0) * MAX_LEVELS


def pack(schedule: tuple[int, ...], batch: int, geometry: Geometry) -> bytes:
    levels = _UNIT_LEVELS
    for level in geometry.levels:
        levels = level + levels
    return _pack(*schedule, batch, *geometry[:-1], *levels[: len(_UNIT_LEVELS)])


class Frame:
    """A frame as generated code sees it: `frame["m"]`."""

    def __init__(self, words: Pointer) -> None:
        self.words = words

    def __getitem__(self, name: str) -> Int:
        return self.words[_INDEX[name]]

    def __setitem__(self, name: str, value: Index) -> None:
        self.words[_INDEX[name]] = value

    def pointer_to(self, name: str) -> Pointer:
        return self.words + _INDEX[name]
