"""The loop nest round every micro-kernel. It knows no instruction set.

    for each task: a product of the batch, NC columns and up to MC rows
        for each KC of K:           B's block is made ready, and stays in L2
            for each MR rows:       A's strip is made ready, and stays in L1
                for each NR columns:    one tile of sums, in registers

Sums between blocks of K stay in scratch, in the accumulator's type, so a result is rounded once. With
`swap` the nest computes Cᵀ = Bᵀ · Aᵀ, so that vectors run along the user's M, and transposes each tile.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from gemmtune.codegen import (
    Function,
    Index,
    Matrix,
    Variable,
    Vec,
    ceil_div,
    maximum,
    minimum,
    round_up,
    select,
)
from gemmtune.codegen.lanes import transpose
from gemmtune.problem import bounds
from gemmtune.templates.cpu.parts.arithmetic import Arithmetic
from gemmtune.templates.cpu.parts.buffers import Panels, Scratch
from gemmtune.templates.cpu.parts.call import Call, Operands
from gemmtune.templates.cpu.parts.epilogue import Epilogue, Piece
from gemmtune.templates.cpu.parts.lookahead import Cuts, Lookahead, Prefetcher
from gemmtune.templates.cpu.parts.packing import Extent, Packer, at_most

_ROWS_A_PACK = 256
_WIDEST_EDGE = 4  # vectors

Sums = list[list[Vec]]  # by row, then vector


@dataclass(frozen=True, kw_only=True)
class Blocking:
    mc: int
    nc: int
    kc: int
    split: str = "m"  # the finest cut between threads: "batch", "n" or "m"
    lookahead: int = 0  # the cache level into which the next operands are prefetched; 0 for none


@dataclass(frozen=True)
class Tile:
    """A tile's place in its block. Its code is for `height` rows of `vectors` vectors."""

    height: int
    rows: Index
    column: Index
    vectors: int
    columns: Index
    #: Where the sums may be stored as they are, if nothing is left to do to them.
    destination: Matrix | None

    def count(self, vector: int, lanes: int) -> Index:
        return lanes if vector < self.vectors - 1 else self.columns - vector * lanes


class MicroKernel(ABC):
    """Multiplies a strip of A by a block of B, a tile at a time. It owns its packing, edges and set-up."""

    mr: int
    nr: int  # in vectors
    lanes: int  # of those vectors
    k_step: int  # blocks of K are a multiple of this
    panels: Panels | None = None  # where B is packed, if it is

    def __init__(self, code: Function, arithmetic: Arithmetic) -> None:
        self.code = code
        self.arithmetic = arithmetic
        self.packer = Packer(code, arithmetic)

    @abstractmethod
    def reserve(self, scratch: Scratch, nc: int, kc: int) -> None: ...

    def engaged(self) -> AbstractContextManager[None]:
        """Surrounds all of a thread's work."""
        return nullcontext()

    def pack_block(self, b: Matrix, columns: Extent, ks: Extent) -> None:
        assert self.panels
        self.panels.pack(b, columns, ks)

    @abstractmethod
    def strips(self, rows: Extent) -> Iterator[tuple[Index, int, Index]]:
        """Loops over a block's rows: (first row, height of the code, rows that exist)."""

    def column_tiles(self, columns: Extent) -> Iterator[tuple[Index, int, Index]]:
        """(column, vectors, count). A ragged edge of run-time width gets code for each number of vectors."""
        lanes = self.lanes
        for j, count in columns.tiles(self.code, self.nr * lanes):
            if isinstance(count, int):
                yield j, ceil_div(count, lanes), count
                continue
            pieces = self.code.tiles(count, _WIDEST_EDGE * lanes) if self.nr > _WIDEST_EDGE else [(0, count)]
            for offset, rest in pieces:
                if isinstance(rest, int):
                    yield j + offset, _WIDEST_EDGE, rest
                    continue
                for vectors in range(1, min(self.nr, _WIDEST_EDGE) + 1):
                    with self.code.when((rest > (vectors - 1) * lanes) & (rest <= vectors * lanes)):
                        yield j + offset, vectors, rest

    @abstractmethod
    def pack_strip(self, a: Matrix, rows: Index, ks: Extent) -> Matrix:
        """The strip as a matrix of words."""

    @abstractmethod
    def multiply(self, strip: Matrix, b: Matrix, tile: Tile, ks: Extent, ahead: Lookahead) -> Sums:
        """The tile's sums over this block of K. Rows and lanes past its edges may hold anything.

        Empty if it has stored them at the tile's destination.
        """


def _even_block(total: Index, blocks: Index, multiple: int) -> Index:
    return round_up(ceil_div(total, blocks), multiple)


class Nest:
    def __init__(self, call: Call, micro: MicroKernel, blocking: Blocking) -> None:
        self.call, self.code, self.micro, self.blocking = call, call.code, micro, blocking
        self.epilogue = Epilogue(call, has_subnormals=not micro.arithmetic.never_subnormal)
        self.swap = micro.arithmetic.swap
        self.m, self.n = (call.n, call.m) if self.swap else (call.m, call.n)
        self.width = micro.nr * micro.lanes
        self.strips = ceil_div(self.m, micro.mr)

        # Blocks are evened out, so that the last one is no sliver.
        most_nc, most_kc = round_up(blocking.nc, self.width), round_up(blocking.kc, micro.k_step)
        column_blocks = ceil_div(self.n, most_nc)
        if not isinstance(self.n, int):  # and small enough to give every thread one
            column_blocks = maximum(column_blocks, ceil_div(call.threads, call.batch * self.strips))
        self.nc = _even_block(self.n, column_blocks, self.width)
        self.kc = _even_block(call.k, ceil_div(call.k, most_kc), micro.k_step)
        self.column_blocks = ceil_div(self.n, self.nc)
        self.has_k_blocks = bounds(call.problem.k).hi > most_kc

        cuts = Cuts(
            self.m,
            self.n,
            micro.mr,
            self.width,
            self.nc,
            self.kc,
            self.strips,
            self.column_blocks,
            self.has_k_blocks,
        )
        self.prefetcher = Prefetcher(call, cuts, micro.arithmetic, blocking.lookahead)
        self.scratch = Scratch(call.scratch)
        self.most_nc = at_most(self.nc, most_nc)
        micro.reserve(self.scratch, self.most_nc, at_most(self.kc, most_kc))
        self.most_strips = at_most(self.strips, ceil_div(blocking.mc, micro.mr))
        if self.has_k_blocks:
            self.partial = self.scratch.take(
                micro.arithmetic.total, self.most_strips * micro.mr * self.most_nc
            )

    def emit(self) -> None:
        call, code, strips, blocks = self.call, self.code, self.strips, self.column_blocks
        grain = {"batch": blocks * strips, "n": strips, "m": 1}[self.blocking.split]
        # A cut between strips makes both sides pack the block of B, which takes many rows to repay.
        part_grain = (
            grain if grain != 1 else select(self.m > 2 * _ROWS_A_PACK, _ROWS_A_PACK // self.micro.mr, strips)
        )
        first, last = call.share(call.batch * blocks * strips, grain, part_grain)
        cuts_rows = strips != 1 and (grain == 1 or (self.has_k_blocks and self.most_strips != strips))
        # A packed block of a shared B serves the whole batch, so then the batch is the inner count.
        batch_is_inner = call.problem.broadcast == ("a" if self.swap else "b") and blocks != 1
        inner_count = call.batch if batch_is_inner else blocks
        # Small products cannot afford a division each, so the task's digits are counted along with it.
        counters = first, first // strips // inner_count, first // strips % inner_count, first % strips
        position, outer, inner, first_strip = map(code.counter, counters)
        with self.micro.engaged(), code.repeat() as leave:
            leave.when(position.get() >= last)
            strip: Index = 0
            run = strips
            if cuts_rows:
                strip = first_strip.get()
                run = minimum(strips - strip, last - position.get())
                run = minimum(run, self.most_strips) if self.has_k_blocks else run
            digits = outer.get(), 0 if inner_count == 1 else inner.get()
            index, block = reversed(digits) if batch_is_inner else digits
            self._task(self._operands(index), strip, run, block)

            position.set(position.get() + run)
            first_strip.set(strip + run)
            with code.when(first_strip.get() >= strips):
                first_strip.set(0)
                is_carry = digits[1] + 1 >= inner_count
                inner.set(select(is_carry, 0, digits[1] + 1))
                outer.set(outer.get() + select(is_carry, 1, 0))
        with code.when(self.micro.packer.doubt()):
            code.give(1)

    def _operands(self, index: Index) -> Operands:
        operands = self.call.operands(index)
        return operands.transposed if self.swap else operands

    def _task(self, operands: Operands, first_strip: Index, run: Index, block: Index) -> None:
        code, micro, k = self.code, self.micro, self.call.k
        i0, j0 = first_strip * micro.mr, block * self.nc
        rows = Extent(minimum(run * micro.mr, self.m - i0), self.m, micro.mr)
        columns = Extent(minimum(self.nc, self.n - j0), self.n, self.nc)
        problem = self.call.problem
        is_final = not (self.has_k_blocks or self.swap or "epilogue" in problem.traits)
        is_final &= problem.out_dtype == micro.arithmetic.total
        with code.loop(k, step=self.kc) if self.has_k_blocks else nullcontext(0) as k0:
            ks = Extent(minimum(self.kc, k - k0) if self.has_k_blocks else k, k, self.kc)
            b = operands.b.at(k0, j0)
            self._pack_unless_packed(b, columns, ks)
            for i, height, valid_rows in micro.strips(rows):
                a, c = operands.a.at(i0 + i, k0), operands.c.at(i0 + i, j0)
                ahead = self.prefetcher.at_strip(operands, i0 + i, j0, k0)
                strip = micro.pack_strip(a, valid_rows, ks)
                for j, vectors, count in micro.column_tiles(columns):
                    tile = Tile(height, valid_rows, j, vectors, count, c.at(0, j) if is_final else None)
                    sums = micro.multiply(strip, b, tile, ks, ahead)
                    for totals in self._carry(sums, tile, i * self.most_nc + j * height, k0):
                        self._store(totals, tile, c, operands.bias.at(i0 + i, j0))

    def _pack_unless_packed(self, b: Matrix, columns: Extent, ks: Extent) -> None:
        if not self.micro.panels:
            return
        code, packed = self.code, self.call.scratch
        wanted = b.corner.address, columns.length, ks.length
        with code.when(
            packed[0].differs(wanted[0]) | packed[1].differs(wanted[1]) | packed[2].differs(wanted[2])
        ):
            packed[0], packed[1], packed[2] = wanted
            self.micro.pack_block(b, columns, ks)

    def _carry(self, sums: Sums, tile: Tile, offset: Index, k0: Index) -> Iterator[Sums]:
        """Adds the earlier blocks' sums. Yields them after the last block of K, and else saves them."""
        if not self.has_k_blocks:
            yield sums
            return
        lanes, vectors = self.micro.lanes, len(sums[0])
        # A tile narrower than a vector has only its own columns' room: the next may start right after it.
        used = at_most(tile.columns, lanes)
        totals = [Variable(total) for row in sums for total in row]
        slots = [self.partial + offset + i * used for i in range(len(totals))]
        with self.code.when(k0 > 0):
            for total, slot in zip(totals, slots, strict=True):
                total.set(total.get() + slot.load(lanes, used))
        for is_last in self.code.either(k0 + self.kc >= self.call.k):
            if is_last:
                yield [
                    [total.get() for total in totals[i : i + vectors]] for i in range(0, len(totals), vectors)
                ]
            else:
                for total, slot in zip(totals, slots, strict=True):
                    slot.store(total.get(), used)

    def _store(self, sums: Sums, tile: Tile, c: Matrix, bias: Matrix) -> None:
        lanes = self.micro.lanes

        def terms(row: Index, column: Index, lanes: int, count: Index) -> Vec | None:
            return bias[row, column].load(lanes, count) if self.epilogue.has_bias else None

        if c.is_row_major and (bias.is_row_major or not self.epilogue.has_bias):
            counts = [tile.count(v, lanes) for v in range(tile.vectors)]
            shared = [terms(0, tile.column + v * lanes, lanes, count) for v, count in enumerate(counts)]
            for i, row in enumerate(sums):
                with self.code.when(tile.rows > i):
                    places = [c[i, tile.column + v * lanes] for v in range(tile.vectors)]
                    self.epilogue.store(*map(Piece, places, row, counts, shared))
            return
        for v in range(tile.vectors):
            count = tile.count(v, lanes)
            for i in range(0, tile.height, lanes):
                columns = transpose([row[v] for row in sums[i : i + lanes]])
                for j, total in enumerate(columns[: at_most(count, lanes)]):
                    with self.code.when(count > j):
                        column, rows = tile.column + v * lanes + j, minimum(tile.rows - i, total.lanes)
                        self.epilogue.store(
                            Piece(c[i, column], total, rows, terms(i, column, total.lanes, rows))
                        )
