"""The outer-product micro-kernel: each step along K adds a column of A times a row of B to the tile."""

from collections.abc import Iterator

from gemmtune.codegen import Function, Index, Matrix, Variable, Vec, Walk
from gemmtune.codegen.function import LINE_BYTES
from gemmtune.dtypes import ITEMSIZE
from gemmtune.templates.cpu.parts.arithmetic import Arithmetic
from gemmtune.templates.cpu.parts.buffers import Panels, Scratch, Strip
from gemmtune.templates.cpu.parts.lookahead import Lookahead
from gemmtune.templates.cpu.parts.nest import MicroKernel, Sums, Tile
from gemmtune.templates.cpu.parts.packing import Extent


def registers(mr: int, nr: int, arithmetic: Arithmetic) -> int:
    """The sums, the shorter of the two factors, and one vector of the longer."""
    parts = arithmetic.parts
    return mr * nr * parts + min(nr + parts, mr * parts + 1) + arithmetic.temporaries


class OuterProduct(MicroKernel):
    def __init__(
        self,
        code: Function,
        arithmetic: Arithmetic,
        *,
        mr: int,
        nr: int,
        unroll: int,
        pack_a: bool,
        pack_b: bool,
        prefetch_rows: int = 0,
    ) -> None:
        super().__init__(code, arithmetic)
        self.mr, self.nr, self.lanes = mr, nr, arithmetic.lanes
        self.k_step = arithmetic.depth * max(unroll, arithmetic.lanes if pack_b else 1)
        self._packs_block = pack_b
        self._unroll, self._packs_strip, self._prefetch_rows = unroll, pack_a, prefetch_rows

    def reserve(self, scratch: Scratch, nc: int, kc: int) -> None:
        self._strip = Strip(self.packer, scratch, self.mr, kc)
        if self._packs_block:
            self.panels = Panels(self.packer, scratch, nc, kc)

    def strips(self, rows: Extent) -> Iterator[tuple[Index, int, Index]]:
        for i, count in rows.tiles(self.code, self.mr):
            if isinstance(count, int):
                yield i, count, count
                continue
            for offset, height in self.code.tiles(count, 2):  # two rows are enough to keep the units busy
                height = height if isinstance(height, int) else 1
                yield i + offset, height, height

    def pack_strip(self, a: Matrix, rows: Index, ks: Extent) -> Matrix:
        return self._strip.pack_as_it_lies(a, rows, ks) if self._packs_strip else a

    def multiply(self, strip: Matrix, b: Matrix, tile: Tile, ks: Extent, ahead: Lookahead) -> Sums:
        code, arithmetic = self.code, self.arithmetic
        starts = [self._strip.initial_sum(i, self.lanes) for i in range(tile.height)]
        vectors, parts = range(tile.vectors), range(arithmetic.parts)
        sums = [[[Variable(start) for _ in parts] for _ in vectors] for start in starts]
        a = Walk(strip, tile.height)
        if self.panels:  # they are padded to whole words
            b_walk, depth, ks = (
                Walk(self.panels.vectors(tile.column), tile.vectors),
                1,
                ks.in_words(arithmetic.depth),
            )
        else:
            b_walk, depth = Walk(b.transposed.at(tile.column, 0), tile.vectors * self.lanes), arithmetic.depth

        def accumulate(total: list[Variable[Vec]], a_word: list[Vec], b_words: Vec) -> None:
            for part, factor in zip(total, a_word, strict=True):
                part.set(arithmetic.multiply_add(part.get(), factor, b_words))

        for words in ks.words(code, depth, self._unroll):
            for w, valid in enumerate(words):
                # The shorter factor is held in registers while the longer one streams past it.
                if tile.vectors <= tile.height * arithmetic.parts:
                    b_row = [self._load_b(b_walk, tile, v, w, valid) for v in vectors]
                    for i, row in enumerate(sums):
                        a_word = arithmetic.broadcast(a[i, w])
                        for v in vectors:
                            accumulate(row[v], a_word, b_row[v])
                        code.keep_order()
                else:
                    a_column = [arithmetic.broadcast(a[i, w]) for i in range(tile.height)]
                    for v in vectors:
                        b_words = self._load_b(b_walk, tile, v, w, valid)
                        for row, a_word in zip(sums, a_column, strict=True):
                            accumulate(row[v], a_word, b_words)
                        code.keep_order()
            a.advance(len(words))
            b_walk.advance(len(words) * depth)
            ahead.advance(len(words))
        return [[arithmetic.combine([part.get() for part in total]) for total in row] for row in sums]

    def _load_b(self, b: Walk, tile: Tile, vector: int, word: int, valid: Index) -> Vec:
        if self.panels:
            return b[vector, word].load(self.lanes)
        source = b.at(vector * self.lanes, word * self.arithmetic.depth)
        if self._prefetch_rows and vector * self.lanes * ITEMSIZE[source.corner.dtype] % LINE_BYTES == 0:
            for k in range(self.arithmetic.depth):
                source[0, self._prefetch_rows + k].prefetch()
        return self.packer.across(source, tile.count(vector, self.lanes), valid, "b")
