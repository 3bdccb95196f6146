"""Where the elements of one call's operands lie: the numbers that a kernel gets at run time."""

from collections.abc import Iterable
from typing import NamedTuple

MAX_LEVELS = 3

#: A matrix with no side longer than this cannot fill a register tile by itself.
TINY_SIDE = 8


class Level(NamedTuple):
    """One batch axis: its extent, and each operand's stride along it in elements (0 broadcasts)."""

    extent: int
    a: int
    b: int
    c: int
    bias: int = 0


class Geometry(NamedTuple):
    """Sizes, and strides in elements, of C[m, n] = A[m, k] · B[k, n].

    A and B each have unit stride along one axis, and C along its rows. An axis of extent 1 counts as
    having unit stride. The other strides may be anything, zero and negative included.
    """

    m: int
    n: int
    k: int
    a_row: int
    a_col: int
    b_row: int
    b_col: int
    c_row: int
    levels: tuple[Level, ...] = ()  # outermost first, none of extent 1

    @property
    def batch(self) -> int:
        count = 1
        for level in self.levels:
            count *= level.extent
        return count

    @property
    def transpose_a(self) -> bool:
        """Whether A is stored [k, m]. Where both readings fit, K is the contiguous axis."""
        return self.a_col != 1 and self.k > 1

    @property
    def transpose_b(self) -> bool:
        """Whether B is stored [n, k]. Where both readings fit, the longer axis is the contiguous one."""
        return self.b_col != 1 if self.n > 1 else self.b_row == 1

    @property
    def broadcast(self) -> str:
        """The operand, if any, of which the whole batch shares one matrix."""
        a_moves = b_moves = not self.levels
        for _, a, b, _, _ in self.levels:
            a_moves, b_moves = a_moves or a != 0, b_moves or b != 0
        return "b" if not b_moves else "a" if not a_moves else ""

    def fits(self, transpose_a: bool, transpose_b: bool) -> bool:
        """Whether a kernel built for these transposes can walk the operands."""
        a_extent, a_stride = (self.m, self.a_row) if transpose_a else (self.k, self.a_col)
        b_extent, b_stride = (self.k, self.b_row) if transpose_b else (self.n, self.b_col)
        return (a_extent == 1 or a_stride == 1) and (b_extent == 1 or b_stride == 1)

    def regrouped(self) -> "Geometry":
        """The same product, with rows moved between M and the batch to where kernels do best.

        Matrices that share a B are stacked into one tall A. But if B is tiny, the rows of a tall A
        become a batch, so that a vector can hold several.
        """
        m, n, k, a_row, a_col, b_row, b_col, c_row, levels = self
        if n <= TINY_SIDE and k <= TINY_SIDE:
            if m > 2 * TINY_SIDE and not self.transpose_a and len(levels) < MAX_LEVELS:
                levels = merge_levels([*levels, Level(m, a_row, 0, c_row)])
                return Geometry(1, n, k, k, a_col, b_row, b_col, n, levels)
        elif levels and levels[-1].b == levels[-1].bias == 0 and not self.transpose_a:
            extent, a, _, c, _ = levels[-1]
            if m == 1:
                return Geometry(extent, n, k, a, a_col, b_row, b_col, c, levels[:-1]).regrouped()
            if a == m * a_row and c == m * c_row:
                return Geometry(m * extent, n, k, a_row, a_col, b_row, b_col, c_row, levels[:-1])
        return self


def merge_levels(levels: Iterable[tuple[int, int, int, int, int]]) -> tuple[Level, ...]:
    """Drops axes of extent 1, and joins neighbours that every operand walks as one."""
    merged: list[Level] = []
    for extent, a, b, c, bias in levels:
        if extent == 1:
            continue
        if merged and merged[-1][1:] == (extent * a, extent * b, extent * c, extent * bias):
            merged[-1] = Level(merged[-1].extent * extent, a, b, c, bias)
        else:
            merged.append(Level(extent, a, b, c, bias))
    return tuple(merged)
