"""A thread's scratch, and the packed copies of A and B that live in it."""

from gemmtune.codegen import Index, Matrix, Pointer, Variable, Vec, ceil_div, round_up
from gemmtune.codegen.function import LINE_BYTES
from gemmtune.codegen.lanes import power_of_two, sum_lanes
from gemmtune.dtypes import ITEMSIZE
from gemmtune.templates.cpu.parts.packing import Extent, Packer, at_most


class Scratch:
    """Hands out the thread's scratch. The first line remembers which block of B is packed."""

    def __init__(self, base: Pointer) -> None:
        self._base = base.view("int8")
        self.nbytes = LINE_BYTES

    def take(self, dtype: str, count: int) -> Pointer:
        start = self._base + self.nbytes
        self.nbytes += round_up(count * ITEMSIZE[dtype], LINE_BYTES)
        return start.view(dtype)


def _padded_words(packer: Packer, kc: int) -> int:
    return round_up(ceil_div(kc, packer.arithmetic.depth), packer.arithmetic.lanes)


class Panels:
    """A block of B as panels one vector wide, in each of which the words follow one another along K."""

    def __init__(self, packer: Packer, scratch: Scratch, nc: int, kc: int) -> None:
        self._packer = packer
        self._lanes = packer.arithmetic.lanes
        self._height = _padded_words(packer, kc) + 1  # odd, so that panels start in different cache sets
        self._words = scratch.take(packer.arithmetic.word, round_up(nc, self._lanes) * self._height)

    def place(self, column: Index, word: Index) -> Pointer:
        """The vector that starts at a column, which is a multiple of the lanes."""
        return self._words + column * self._height + word * self._lanes

    def vectors(self, column: Index) -> Matrix:
        """From that column on, indexed by panel and word."""
        return Matrix(self.place(column, 0), self._lanes * self._height, self._lanes)

    def pack(self, b: Matrix, columns: Extent, ks: Extent) -> None:
        self._packer.pack_across_x(b.transposed, columns, ks, "b", self.place)


class Strip:
    """A few rows of A, as words."""

    def __init__(self, packer: Packer, scratch: Scratch, mr: int, kc: int) -> None:
        self._packer = packer
        self._code, self._arithmetic = packer.code, packer.arithmetic
        self._mr = mr
        lanes = self._arithmetic.lanes
        self._row_words = (_padded_words(packer, kc) // lanes | 1) * lanes  # as in `Panels`
        self._words = scratch.take(self._arithmetic.word, round_up(mr, lanes) * self._row_words)
        self._initial_sums = scratch.take("int32", mr)

    def pack_rows(self, a: Matrix, rows: Index, ks: Extent) -> Matrix:
        packed = Matrix(self._words, self._row_words, 1)
        self._packer.pack_along_k(a, Extent.whole(rows), ks, "a", lambda i, word: packed[i, word])
        if self._arithmetic.offset:
            self._find_initial_sums(packed, rows, ks)
        return packed

    def pack_as_it_lies(self, a: Matrix, rows: Index, ks: Extent) -> Matrix:
        """Keeps a column-major A so, which saves transposing it: a broadcast can read either order."""
        if a.is_row_major or self._arithmetic.offset:
            return self.pack_rows(a, rows, ks)
        lanes = min(self._arithmetic.lanes, power_of_two(at_most(rows, self._mr)))
        packed = Matrix(self._words, 1, round_up(at_most(rows, self._mr), lanes))
        self._packer.pack_across_x(a, Extent.whole(rows), ks, "a", lambda i, word: packed[i, word], lanes)
        return packed

    def initial_sum(self, row: int, lanes: int) -> Vec:
        """What a row's sums start from: zero, less what the arithmetic's offset will add."""
        if self._arithmetic.offset:
            return (self._initial_sums + row).load(1).splat(lanes)
        return Vec.full(self._code, self._arithmetic.total, lanes)

    def _find_initial_sums(self, packed: Matrix, rows: Index, ks: Extent) -> None:
        code, arithmetic, lanes = self._code, self._arithmetic, self._arithmetic.lanes
        zero = Vec.full(code, "int32", lanes)
        sums = [Variable(zero) for _ in range(at_most(rows, self._mr))]
        with code.loop(ceil_div(ks.length, arithmetic.depth), step=lanes) as word:
            for i, total in enumerate(sums):
                total.set(
                    arithmetic.multiply_add(
                        total.get(), packed[i, word].load(lanes), zero + arithmetic.offset
                    )
                )
        for i, excess in enumerate(sum_lanes([total.get() for total in sums], group=1)):
            (self._initial_sums + i).store(excess.like(0) - excess)
