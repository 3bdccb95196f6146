"""Prefetching what comes next, a little at each step of the innermost loop.

A product reads an operand in a burst and then computes, so the hardware's prefetcher sits idle for most
of it. Spreading the next operands' lines over that time hides their latency.
"""

import functools
import operator
from typing import NamedTuple

from gemmtune.codegen import (
    Function,
    Index,
    Int,
    Matrix,
    Pointer,
    Variable,
    ceil_div,
    maximum,
    minimum,
    select,
)
from gemmtune.codegen.function import LINE_BYTES
from gemmtune.dtypes import ITEMSIZE
from gemmtune.templates.cpu.parts.arithmetic import Arithmetic
from gemmtune.templates.cpu.parts.call import Call, Operands

_MAX_LINES_A_STEP = 2
_SHORT_ROW_BYTES = 512
_LEAST_STRIPS = 4  # over which to spread the prefetches of a matrix with scattered rows


class Cuts(NamedTuple):
    """The nest's M and N, after any swap, and its tiles and blocks."""

    m: Index
    n: Index
    mr: int
    width: int
    nc: Index
    kc: Index
    strips: Index
    column_blocks: Index
    has_k_blocks: bool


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


def _lines(matrix: Matrix, rows: Index, columns: Index) -> tuple[Index, Index, Index]:
    """The stride, length and number of a matrix's rows; or of its columns, if those are contiguous."""
    return (
        (matrix.row_stride, columns, rows) if matrix.is_row_major else (matrix.column_stride, rows, columns)
    )


class Prefetcher:
    """While a strip is multiplied, fetches a strip's share of each operand's next block."""

    def __init__(self, call: Call, cuts: Cuts, arithmetic: Arithmetic, level: int) -> None:
        self._call, self._cuts, self._level = call, cuts, level
        self._a_name, self._b_name = "ba" if arithmetic.swap else "ab"  # the user's names for our operands
        self._paces = self._plan(arithmetic) if level else {}

    def at_strip(self, operands: Operands, i: Index, j0: Index, k0: Index) -> Lookahead:
        ahead, strip = Lookahead(self._call.code, self._level), i // self._cuts.mr
        self._fetch_scattered_rows(operands, strip)
        if self._level:
            self._follow_a_and_c(ahead, operands, i, strip)
            self._follow_b(ahead, operands.b, strip, j0, k0)
        return ahead

    def _plan(self, arithmetic: Arithmetic) -> dict[str, Pace]:
        """How fast to fetch each operand's next block. One with far-apart rows is not followed."""
        cuts, x = self._cuts, self._call.operands(0)
        x = x.transposed if arithmetic.swap else x
        m, n, k = cuts.m, minimum(cuts.nc, cuts.n), minimum(cuts.kc, self._call.k)
        steps = ceil_div(n, cuts.width) * ceil_div(k, arithmetic.depth)
        paces = {}
        for name, block, rows, columns in (("a", x.a, m, k), ("b", x.b, k, n), ("c", x.c, m, n)):
            stride, length, count = _lines(block, rows, columns)
            share = ceil_div(select(stride <= 2 * length, count * maximum(stride, 0), 0), self._cuts.strips)
            paces[name] = Pace(share, ceil_div(share * ITEMSIZE[block.corner.dtype], steps))
        return paces

    def _follow_a_and_c(self, ahead: Lookahead, operands: Operands, i: Index, strip: Index) -> None:
        for name, user_name, matrix in (("a", self._a_name, operands.a), ("c", "c", operands.c)):
            if self._call.problem.broadcast == user_name:
                continue
            pace = self._paces[name]
            if matrix.is_row_major:  # only the next strip, which may be the next matrix's first
                ahead.follow(matrix[i + self._cuts.mr, 0], pace)
            else:
                ahead.follow(matrix.corner + self._call.step(user_name) + strip * pace.strip_elements, pace)

    def _follow_b(self, ahead: Lookahead, b: Matrix, strip: Index, j0: Index, k0: Index) -> None:
        call, pace, cuts = self._call, self._paces["b"], self._cuts
        n, nc, kc = cuts.n, cuts.nc, cuts.kc
        if call.problem.broadcast == self._b_name and cuts.column_blocks == 1 and not cuts.has_k_blocks:
            return
        following = select(j0 + nc < n, (j0 + nc) * b.column_stride, call.step(self._b_name))
        if cuts.has_k_blocks:
            following = select(k0 + kc < call.k, (k0 + kc) * b.row_stride + j0 * b.column_stride, following)
        ahead.follow(b.corner + following + strip * pace.strip_elements, pace)

    def _fetch_scattered_rows(self, operands: Operands, strip: Index) -> None:
        """Fetches the next A and B in bursts, if their rows are short and far apart.

        Attention heads lie so, and the hardware's prefetcher never gets going on such a row. This is no
        knob: it costs a few percent on the tuner's warm operands, and saves up to 40% on a program's.
        """
        call, code, m, n, k = self._call, self._call.code, self._cuts.m, self._cuts.n, self._call.k
        for name, matrix, rows, columns in (
            (self._a_name, operands.a, m, k),
            (self._b_name, operands.b, k, n),
        ):
            stride, length, count = _lines(matrix, rows, columns)
            row_bytes = length * ITEMSIZE[matrix.corner.dtype]
            tests = (
                stride > 2 * length,
                row_bytes <= _SHORT_ROW_BYTES,
                count * row_bytes <= code.target.l2_bytes // 4,
                self._cuts.strips >= _LEAST_STRIPS,
            )
            if call.problem.broadcast == name or any(test is False for test in tests):
                continue
            with code.when(functools.reduce(operator.and_, tests)):
                share, corner = ceil_div(count, self._cuts.strips), matrix.corner + call.step(name)
                with code.loop(share) as row, code.loop(row_bytes, step=LINE_BYTES) as offset:
                    ((corner + (strip * share + row) * stride).view("int8") + offset).prefetch(level=2)
