"""Prefetching what comes next, a little at each step of the innermost loop.

A product reads an operand in a burst and then computes, so the hardware's prefetcher sits idle for most
of it. Spreading the next operands' lines over that time hides their latency.
"""

from typing import NamedTuple

from gemmtune.codegen import Function, Index, Int, Pointer, Variable, ceil_div, minimum
from gemmtune.codegen.function import LINE_BYTES

_MAX_LINES_A_STEP = 2


class Pace(NamedTuple):
    strip_elements: Index
    step_bytes: Index


class Lookahead:
    def __init__(self, code: Function, level: int) -> None:
        self._code = code
        self._level = level
        self._streams: list[tuple[Variable[Int], Index]] = []

    def follow(self, start: Pointer, pace: Pace) -> None:
        if pace.step_bytes != 0:
            most = _MAX_LINES_A_STEP * LINE_BYTES
            self._streams.append((self._code.counter(start.address), minimum(pace.step_bytes, most)))

    def advance(self, steps: int) -> None:
        for cursor, step_bytes in self._streams:
            position, stride = cursor.get(), steps * step_bytes
            # A run-time stride is taken to be under a line for every two steps.
            lines = ceil_div(stride, LINE_BYTES) if isinstance(stride, int) else ceil_div(steps, 2)
            for line in range(lines):
                (Pointer.to(position, "int8") + line * LINE_BYTES).prefetch(self._level)
            cursor.set(position + stride)
