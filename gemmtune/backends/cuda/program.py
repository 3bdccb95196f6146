"""What a CUDA template emits, and which operands the result may be run on."""

from dataclasses import dataclass
from typing import NamedTuple

from gemmtune import dtypes
from gemmtune.backends import Program
from gemmtune.geometry import Geometry, Level
from gemmtune.problem import Problem, bounds

#: The most blocks in a grid. Kernels also count tiles and matrices in 32 bits.
MAX_BLOCKS = 2**31 - 1


class Misfit(Exception):
    """A kernel cannot take these strides or addresses. Nothing has run."""


class Stored(NamedTuple):
    """An operand as it lies in memory: `rows` runs of `columns` neighbours, with strides in elements."""

    rows: int
    columns: int
    ld: int
    itemsize: int
    levels: tuple[tuple[int, int], ...]  # each batch axis' extent and stride, outermost first

    @property
    def strides(self) -> list[int]:
        """Those that are ever taken."""
        return [self.ld] * (self.rows > 1) + [stride for _, stride in self.levels]

    @property
    def is_dense(self) -> bool:
        """Whether the rows, and then the matrices, lie end to end."""
        return (
            (self.rows == 1 or self.ld == self.columns)
            and self.levels == self.packed().levels
            and all(self.strides)
        )

    def packed(self) -> "Stored":
        """The layout of a copy without gaps. What was broadcast stays so."""
        levels, covered = [], self.rows * self.columns
        for extent, stride in reversed(self.levels):
            levels.append((extent, covered if stride else 0))
            covered *= extent if stride else 1
        return self._replace(ld=self.columns, levels=tuple(reversed(levels)))


def stored(problem: Problem, geometry: Geometry) -> tuple[Stored, Stored, Stored]:
    """A, B and C, read with the problem's transposes."""
    m, n, k, a_row, a_col, b_row, b_col, c_row, levels = geometry

    def operand(name: str, dtype: str, rows: int, columns: int, ld: int) -> Stored:
        along = tuple((level.extent, getattr(level, name)) for level in levels)
        return Stored(rows, columns, ld, dtypes.ITEMSIZE[dtype], along)

    return (
        operand("a", problem.dtype, *((k, m, a_col) if problem.transpose_a else (m, k, a_row))),
        operand("b", problem.b_dtype, *((n, k, b_col) if problem.transpose_b else (k, n, b_row))),
        operand("c", problem.out_dtype, m, n, c_row),
    )


def batch_levels(geometry: Geometry) -> list[Level]:
    """Exactly three, innermost first, as kernels index them."""
    return [*reversed(geometry.levels), *[Level(1, 0, 0, 0)] * 3][:3]


@dataclass(frozen=True, kw_only=True)
class LibraryProgram(Program):
    """A call to cuBLAS. The source holds the kernels that pack for it and finish after it."""

    problem: Problem


class Tile(NamedTuple):
    """What one block computes."""

    rows: int
    columns: int
    matrices: int = 1
    splits: int = 1  # blocks that share its K. With several, the source also has `finish`.

    def blocks(self, batch: int, m: int, n: int) -> int:
        return -(-batch // self.matrices) * -(-m // self.rows) * -(-n // self.columns) * self.splits


@dataclass(frozen=True, kw_only=True)
class GridProgram(Program):
    """A kernel named `gemm`, with all that its source takes for granted."""

    problem: Problem
    tile: Tile
    threads: int
    shared_bytes: int
    alignment_bytes: tuple[int, ...]  # of the address and every stride of A, B and C
    dense: tuple[bool, ...] = (False, False, False)  # those moved as one run, from a 16-byte boundary
    persistent_blocks: int = MAX_BLOCKS  # with more tiles than this, blocks take several in turn
    box: int = 0  # if A and B come by tensor maps, the side of a box

    def check(self, geometry: Geometry) -> None:
        """Raises `Misfit` unless the kernel is right for these sizes and strides."""
        problem, sizes = self.problem, geometry[:3]
        if not all(
            lo <= size <= hi for size, (lo, hi) in zip(sizes, map(bounds, problem.sizes[1:]), strict=True)
        ):
            raise Misfit(f"a kernel for {problem} cannot take M, N and K of {sizes}")
        if not geometry.fits(problem.transpose_a, problem.transpose_b):
            raise Misfit(f"a kernel for {problem} cannot take other transposes")
        if max(geometry.batch, self.tile.blocks(geometry.batch, *sizes[:2])) > MAX_BLOCKS:
            raise Misfit(f"a batch of {geometry.batch} is past a grid's limit")
        given, built_for = stored(problem, geometry), stored(problem, problem.geometry())
        for name, operand, built, alignment, dense in zip(
            "ABC", given, built_for, self.alignment_bytes, self.dense, strict=True
        ):
            if not problem.is_dynamic and operand.rows > 1 and operand.ld != built.ld:
                raise Misfit(f"the rows of {name} are {operand.ld} apart, not {built.ld}")
            if any(stride * operand.itemsize % alignment for stride in operand.strides):
                raise Misfit(f"the strides of {name} are not all multiples of {alignment} bytes")
            if dense and not operand.is_dense:
                raise Misfit(f"the matrices of {name} do not lie end to end")

    @property
    def address_masks(self) -> list[int]:
        """The low bits that must be clear in the addresses of A, B and C."""
        return [
            (16 if dense else size) - 1 for size, dense in zip(self.alignment_bytes, self.dense, strict=True)
        ]
