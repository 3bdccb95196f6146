"""The AMX micro-kernel. A tile register is 16 rows of 16 words, and one instruction multiplies two."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from gemmtune.codegen import Function, Index, Matrix, Vec, ceil_div
from gemmtune.codegen.scalar import typed
from gemmtune.dtypes import ITEMSIZE
from gemmtune.templates.cpu.parts.arithmetic import Arithmetic, Guard, Side
from gemmtune.templates.cpu.parts.buffers import Panels, Scratch, Strip
from gemmtune.templates.cpu.parts.lookahead import Lookahead
from gemmtune.templates.cpu.parts.nest import MicroKernel, Sums, Tile
from gemmtune.templates.cpu.parts.packing import Extent

SIDE = 16
REGISTERS = 8


class TileBfloat(Arithmetic):
    """`tdpbf16ps`, which reads subnormals as zero."""

    name = "amx-bf16"
    depth = 2
    never_subnormal = True
    #: Tile products for each pair of tiles.
    passes = 1

    @property
    def instruction(self) -> str:
        return "tdpbf16ps"

    def applies(self) -> bool:
        return self.problem.dtype == "bfloat16" and "amx-bf16" in self.target.features

    def encode(self, elements: Vec, side: Side) -> Vec:
        return elements


class TileSplitHalf(TileBfloat):
    """float16 as an exact sum of two bfloat16: its top 8 bits and its last 3.

    A word holds both. One pass gives high·high + low·low, and one with A's halves exchanged gives the rest.
    An infinity would meet a low half of zero and give NaN, so the guard catches all non-finite values.
    """

    name = "amx-f16"
    depth = 1
    passes = 2
    guard = Guard(factor=2, limit=2 * 0x7BFF)

    @property
    def word(self) -> str:
        return "int32"

    def applies(self) -> bool:
        return self.problem.dtype == "float16" and "amx-bf16" in self.target.features

    def encode(self, elements: Vec, side: Side) -> Vec:
        whole = elements.to("float32")
        high = whole.view("uint32") & 0xFFFF0000
        return high | (whole - high.view("float32")).view("uint32") >> 16


class TileBytes(TileBfloat):
    """8-bit integers. There is an instruction for each pair of signs."""

    name = "amx-int8"
    depth = 4

    @property
    def instruction(self) -> str:
        signs = "ss" if self.problem.dtype == "int8" else "su" if self.swap else "us"
        return f"tdpb{signs}d"

    def applies(self) -> bool:
        return self.total == "int32" and "amx-int8" in self.target.features


class TileRegisters:
    """The instructions, by name. Registers are numbers, since LLVM does not allocate these."""

    def __init__(self, code: Function) -> None:
        self._code = code

    def _do(self, name: str, registers: tuple[int, ...], *operands: str) -> None:
        self._code.invoke(f"llvm.x86.{name}", "void", *(f"i8 {number}" for number in registers), *operands)

    def _move(self, name: str, register: int, matrix: Matrix) -> None:
        stride_bytes = matrix.row_stride * ITEMSIZE[matrix.corner.dtype]
        self._do(name, (register,), typed(matrix.corner), typed(stride_bytes))

    @contextmanager
    def configured(self) -> Iterator[None]:
        """Every register at its full size. Releasing them afterwards keeps context switches cheap."""
        code, config = self._code, self._code.buffer("int8", 64)
        config.store(Vec.full(code, "int8", 64))
        config.store(Vec.full(code, "int8", 1, 1))  # the palette
        (config + 16).store(Vec.full(code, "int16", REGISTERS, 4 * SIDE))  # bytes in a row
        (config + 48).store(Vec.full(code, "int8", REGISTERS, SIDE))  # rows
        self._do("ldtilecfg", (), typed(config))
        yield
        self._do("tilerelease", ())

    def zero(self, register: int) -> None:
        self._do("tilezero", (register,))

    def load(self, register: int, source: Matrix, streams: bool = False) -> None:
        """A load that streams leaves L1 to the other operand."""
        self._move("tileloaddt164" if streams else "tileloadd64", register, source)

    def store(self, register: int, destination: Matrix) -> None:
        self._move("tilestored64", register, destination)

    def multiply_add(self, instruction: str, total: int, a: int, b: int) -> None:
        self._do(instruction, (total, a, b))


class TileProduct(MicroKernel):
    """Edges cost no extra code: operands are padded to whole tiles, and only real results are stored."""

    def __init__(
        self,
        code: Function,
        arithmetic: Arithmetic,
        *,
        mr: int,
        nr: int,
        pack_a: bool,
        stream_b: bool,
        direct: bool,
    ) -> None:
        super().__init__(code, arithmetic)
        assert isinstance(arithmetic, TileBfloat)
        self.mr, self.nr, self.lanes, self.k_step = mr, nr, SIDE, SIDE * arithmetic.depth
        self._packs_strip, self._streams_b, self._stores_directly = pack_a, stream_b, direct
        self._instruction, self._passes = arithmetic.instruction, arithmetic.passes
        self._tiles = TileRegisters(code)

    def reserve(self, scratch: Scratch, nc: int, kc: int) -> None:
        self.panels = Panels(self.packer, scratch, nc, kc)
        self._strip = Strip(self.packer, scratch, self.mr * self._passes, kc)
        self._staged = Matrix(
            scratch.take(self.arithmetic.total, self.mr * self.nr * SIDE), self.nr * SIDE, 1
        )

    def engaged(self) -> AbstractContextManager[None]:
        return self._tiles.configured()

    def pack_block(self, b: Matrix, columns: Extent, ks: Extent) -> None:
        code, panels = self.code, self._panels
        with code.when(ks.length % self.k_step > 0), code.loop(columns.length, step=SIDE) as column:
            for word in range(SIDE):  # what packing leaves of the last tile could be NaN
                panels.place(column, ks.length // self.k_step * SIDE + word).store(
                    Vec.full(code, "int32", SIDE)
                )
        panels.pack(b, columns, ks)

    @property
    def _panels(self) -> Panels:
        assert self.panels
        return self.panels

    def strips(self, rows: Extent) -> Iterator[tuple[Index, int, Index]]:
        for i, count in rows.tiles(self.code, self.mr):
            if isinstance(count, int):
                yield i, count, count
                continue
            for is_short in self.code.either(count <= SIDE if self.mr > SIDE else True):
                yield i, SIDE if is_short else self.mr, count

    def pack_strip(self, a: Matrix, rows: Index, ks: Extent) -> Matrix:
        if not self._packs_strip and isinstance(rows, int) and rows % SIDE == 0:
            return a
        strip = self._strip.pack_rows(a, rows, ks)
        if self._passes == 2:  # below the strip, a copy with each word's halves exchanged
            with self.code.loop(rows) as i, self.code.loop(ks.length, step=SIDE) as word:
                words = strip[i, word].load(SIDE)
                strip[self.mr + i, word].store(words.apply("fshl", words, 16))
        return strip

    def multiply(self, strip: Matrix, b: Matrix, tile: Tile, ks: Extent, ahead: Lookahead) -> Sums:
        tiles, rows, columns = self._tiles, range(ceil_div(tile.height, SIDE)), range(tile.vectors)
        numbers = iter(range(REGISTERS))
        sums = [[next(numbers) for _ in columns] for _ in rows]
        b_registers, a_registers = [next(numbers) for _ in columns], [next(numbers) for _ in rows]
        elements_a_word = 4 // ITEMSIZE[strip.corner.dtype]
        for row in sums:
            for total in row:
                tiles.zero(total)

        # Tile registers are not renamed, so each load comes just before its first use. That puts the
        # most products between it and the last use of the same register, and the two overlap.
        with self.code.loop(ceil_div(ks.length, self.arithmetic.depth), step=SIDE) as word:
            for plane in range(self._passes):
                for i in rows:
                    tiles.load(a_registers[i], strip.at(plane * self.mr + i * SIDE, word * elements_a_word))
                    for j in columns:
                        if plane == i == 0:
                            panel = Matrix(self._panels.place(tile.column + j * SIDE, word), SIDE, 1)
                            tiles.load(b_registers[j], panel, self._streams_b)
                        tiles.multiply_add(self._instruction, sums[i][j], a_registers[i], b_registers[j])
            ahead.advance(SIDE)

        is_whole = tile.rows == len(rows) * SIDE and tile.columns == len(columns) * SIDE
        direct = tile.destination if is_whole and self._stores_directly else None
        for i in rows:
            for j in columns:
                tiles.store(sums[i][j], (direct or self._staged).at(i * SIDE, j * SIDE))
        if direct:
            return []
        return [[self._staged[i, j * SIDE].load(SIDE) for j in columns] for i in range(tile.height)]
