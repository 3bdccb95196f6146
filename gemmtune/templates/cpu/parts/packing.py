"""Reading an operand as words, and copying it into the order that a micro-kernel walks.

Both operands are handled as matrices indexed [x, k], where x is a row of A or a column of B.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gemmtune.codegen import Bool, Function, Index, Matrix, Pointer, Variable, Vec, ceil_div, minimum, select
from gemmtune.codegen.lanes import interleave, transpose
from gemmtune.templates.cpu.parts.arithmetic import Arithmetic, Side

#: Where word w of row x goes.
Place = Callable[[Index, Index], Pointer]


class Extent(NamedTuple):
    """The length of one block of an axis of `total` elements that is cut at multiples of `block`."""

    length: Index
    total: Index
    block: Index

    @classmethod
    def whole(cls, length: Index) -> "Extent":
        return cls(length, length, 0)

    def tiles(self, code: Function, size: int) -> Iterator[tuple[Index, Index]]:
        """As `Function.tiles`. Only the last block is ragged, so a constant total gives a constant tail."""
        if isinstance(self.total, int) and isinstance(self.block, int) and self.block % size == 0:
            return code.tiles(self.length, size, tail=self.total % size)
        return code.tiles(self.length, size)

    def words(self, code: Function, depth: int, unroll: int) -> Iterator[list[Index]]:
        """Loops over groups of words of `depth` elements. Yields how many elements exist in each word."""
        for _, count in self.tiles(code, depth * unroll):
            if isinstance(count, int):
                yield [min(depth, count - start) for start in range(0, count, depth)]
            elif unroll == 1:
                yield [count]
            else:
                yield from ([valid] for _, valid in code.tiles(count, depth))

    def in_words(self, depth: int) -> "Extent":
        return Extent(ceil_div(self.length, depth), ceil_div(self.total, depth), self.block // depth)


def at_most(count: Index, limit: int) -> int:
    """How many copies of some code a count needs, if it never passes the limit."""
    return min(count, limit) if isinstance(count, int) else limit


def clamped(index: int, count: Index) -> Index:
    """A row that is safe to read: past a run-time count, the last row stands in."""
    return index if isinstance(count, int) or index == 0 else minimum(index, count - 1)


class Packer:
    """Every operand passes through here on its way to the arithmetic, which lets it keep the guard."""

    def __init__(self, code: Function, arithmetic: Arithmetic) -> None:
        self.code = code
        self.arithmetic = arithmetic
        self._strain = Variable(Vec.full(code, "uint16", code.target.vector_bytes // 2))

    def doubt(self) -> Bool | bool:
        """Whether any value read so far is one that the arithmetic gets wrong."""
        guard, strain = self.arithmetic.guard, self._strain.get()
        return (strain.like(guard.limit) < strain).any() if guard else False

    def _words(self, elements: Vec, side: Side) -> Vec:
        if guard := self.arithmetic.guard:
            worst = self._strain.get()
            self._strain.set(worst.apply("umax", elements.view("uint16").resized(worst.lanes) * guard.factor))
        return self.arithmetic.encode(elements, side).view(self.arithmetic.word)

    def along(self, start: Pointer, count: Index, side: Side) -> Vec:
        """A vector of consecutive words, from `count` consecutive elements."""
        return self._words(start.load(self.arithmetic.lanes * self.arithmetic.depth, count), side)

    def across(self, source: Matrix, count: Index, depth: Index, side: Side, lanes: int = 0) -> Vec:
        """One word from each of `count` consecutive x. Elements from k = `depth` on are zeros."""
        lanes = lanes or self.arithmetic.lanes
        rows = [source[0, k].load(lanes, select(depth > k, count, 0)) for k in range(self.arithmetic.depth)]
        return self._words(interleave(rows), side)

    def pack_along_k(self, source: Matrix, xs: Extent, ks: Extent, side: Side, place: Place) -> None:
        """Stores vectors of words that run along K. The last one of a row is filled with zeros."""
        code, lanes, depth = self.code, self.arithmetic.lanes, self.arithmetic.depth
        if source.is_row_major:
            with code.loop(xs.length) as x:
                for k, count in ks.tiles(code, lanes * depth):
                    place(x, k // depth).store(self.along(source[x, k], count, side))
            return
        for x, rows in xs.tiles(code, lanes):
            for k, count in ks.tiles(code, lanes * depth):
                words = range(at_most(ceil_div(count, depth), lanes))
                block = [
                    self.across(source.at(x, k + w * depth), rows, count - w * depth, side) for w in words
                ]
                for i, row in enumerate(transpose(block)[: at_most(rows, lanes)]):
                    place(x + i, k // depth).store(row.resized(lanes))

    def pack_across_x(
        self, source: Matrix, xs: Extent, ks: Extent, side: Side, place: Place, lanes: int = 0
    ) -> None:
        """Stores vectors that hold one word from each x. It may write a vector's worth of words past K."""
        code, depth = self.code, self.arithmetic.depth
        if not source.is_row_major:
            for k, valid in ks.tiles(code, depth):
                for x, count in xs.tiles(code, lanes or self.arithmetic.lanes):
                    place(x, k // depth).store(self.across(source.at(x, k), count, valid, side, lanes))
            return
        lanes = self.arithmetic.lanes
        for x, rows in xs.tiles(code, lanes):
            starts = [source[x + clamped(i, rows), 0] for i in range(at_most(rows, lanes))]
            for k, count in ks.tiles(code, lanes * depth):
                block = [self.along(start + k, count, side) for start in starts]
                for w, column in enumerate(transpose(block)[: at_most(ceil_div(count, depth), lanes)]):
                    place(x, k // depth + w).store(column.resized(lanes))
