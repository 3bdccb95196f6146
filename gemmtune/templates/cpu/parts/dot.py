"""The dot-product micro-kernel, for a B that is contiguous along K: it reads B once, where it lies."""

from collections.abc import Iterator

from gemmtune.codegen import Function, Index, Matrix, Variable, Vec, Walk
from gemmtune.codegen.function import LINE_BYTES
from gemmtune.codegen.lanes import sum_lanes
from gemmtune.dtypes import ITEMSIZE
from gemmtune.templates.cpu.parts.arithmetic import Arithmetic
from gemmtune.templates.cpu.parts.buffers import Scratch, Strip
from gemmtune.templates.cpu.parts.lookahead import Lookahead
from gemmtune.templates.cpu.parts.nest import MicroKernel, Sums, Tile
from gemmtune.templates.cpu.parts.packing import Extent, at_most


class DotProduct(MicroKernel):
    """Vectors run along K. Each result has a vector of partial sums, which is folded up at the end."""

    def __init__(
        self,
        code: Function,
        arithmetic: Arithmetic,
        *,
        mr: int,
        columns: int,
        unroll: int,
        prefetch_bytes: int,
    ) -> None:
        super().__init__(code, arithmetic)
        self.mr, self.nr, self.lanes = mr, 1, columns
        self._vector_elements = arithmetic.lanes * arithmetic.depth
        self.k_step = self._vector_elements * unroll
        self._unroll, self._prefetch_bytes = unroll, prefetch_bytes

    def reserve(self, scratch: Scratch, nc: int, kc: int) -> None:
        self._strip = Strip(self.packer, scratch, self.mr, kc)

    def strips(self, rows: Extent) -> Iterator[tuple[Index, int, Index]]:
        for i, count in rows.tiles(self.code, self.mr):
            yield i, at_most(count, self.mr), count

    def column_tiles(self, columns: Extent) -> Iterator[tuple[Index, int, Index]]:
        for j, count in columns.tiles(self.code, self.lanes):
            if isinstance(count, int):
                yield j, 1, count
                continue
            with self.code.loop(j + count, start=j) as column:
                yield column, 1, 1

    def pack_strip(self, a: Matrix, rows: Index, ks: Extent) -> Matrix:
        return self._strip.pack_rows(a, rows, ks)

    def multiply(self, strip: Matrix, b: Matrix, tile: Tile, ks: Extent, ahead: Lookahead) -> Sums:
        code, arithmetic, lanes = self.code, self.arithmetic, self.arithmetic.lanes
        zero = Vec.full(code, arithmetic.total, lanes)
        width = tile.columns
        assert isinstance(width, int)
        sums = [
            [[Variable(zero) for _ in range(arithmetic.parts)] for _ in range(width)]
            for _ in range(tile.height)
        ]
        # Whole tiles ahead, so that what is fetched is not what the other columns are reading now.
        tiles_ahead = self._prefetch_bytes // (self.lanes * ks.length * ITEMSIZE[b.corner.dtype]) + 1
        columns = Walk(b.transposed.at(tile.column, 0), width)
        next_columns = Walk(b.transposed.at(tile.column + tiles_ahead * self.lanes, 0), width)

        a, step = Walk(strip, tile.height), self._vector_elements
        for counts in ks.words(code, step, self._unroll):
            for v, count in enumerate(counts):
                starts_line = v * step * ITEMSIZE[b.corner.dtype] % LINE_BYTES == 0
                a_words = [arithmetic.spread(a[i, v * lanes].load(lanes)) for i in range(tile.height)]
                for j in range(width):
                    if self._prefetch_bytes and starts_line:
                        next_columns[j, v * step].prefetch()
                    b_words = self.packer.along(columns[j, v * step], count, "b")
                    for row, factors in zip(sums, a_words, strict=True):
                        for part, factor in zip(row[j], factors, strict=True):
                            part.set(arithmetic.multiply_add(part.get(), factor, b_words))
                    code.keep_order()
            a.advance(len(counts) * lanes)
            columns.advance(len(counts) * step)
            next_columns.advance(len(counts) * step)

        partial = []
        for row in sums:
            partial += [arithmetic.combine([part.get() for part in total]) for total in row]
            partial += [zero] * (self.lanes - len(row))
        totals = sum_lanes(partial, group=self.lanes)
        if arithmetic.offset:
            totals = [total + self._strip.initial_sum(i, self.lanes) for i, total in enumerate(totals)]
        return [[total] for total in totals]
