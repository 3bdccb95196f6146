"""What is multiplied: a row of a shape list, the key of a record, and a template's input."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from gemmtune import dtypes
from gemmtune.geometry import MAX_LEVELS, Geometry, Level

MAX_SIZE = 2**48
SIZES = ("batch", "m", "n", "k")
ACTIVATIONS = ("relu", "gelu", "silu")


class Span(NamedTuple):
    """A size known only at run time, from `lo` to `hi` inclusive."""

    lo: int
    hi: int

    def __str__(self) -> str:
        return "?" if self == ANY else f"{self.lo}..{self.hi}"


ANY = Span(1, MAX_SIZE)
Size = int | Span


def bounds(size: Size) -> Span:
    return size if isinstance(size, Span) else Span(size, size)


def typical(size: Size) -> int:
    """One size that stands for a span in estimates: its middle, or 256 if it has no top."""
    lo, hi = bounds(size)
    return max(lo, 256 if hi == MAX_SIZE else (lo + hi) // 2)


class Epilogue(NamedTuple):
    """The terms present in activation(alpha·A·B + beta·C + bias). Alpha and beta come at run time."""

    alpha: bool = False
    beta: bool = False
    bias: str = ""  # its type: the result's, or float32 with a 16-bit result
    activation: str = ""


PLAIN = Epilogue()


@dataclass(frozen=True, kw_only=True)
class Problem:
    """C[batch, m, n] = A[batch, m, k] · B[batch, k, n].

    A kernel takes M, N, K and the leading dimensions as constants, unless one of the three is a `Span`:
    then that size and all leading dimensions come at run time. The batch and its strides always do.
    """

    batch: Size = 1
    m: Size
    n: Size
    k: Size
    dtype: str = "float32"
    b_dtype: str = ""  # filled in: as A, but int8 beside uint8
    out_dtype: str = ""  # filled in: as `matmul` gives
    transpose_a: bool = False
    transpose_b: bool = False
    broadcast: str = ""  # "a" or "b": one matrix shared by the whole batch
    epilogue: Epilogue = PLAIN
    allow_tf32: bool = False
    lda: int | None = None  # elements from one stored row to the next; None if dense
    ldb: int | None = None
    ldc: int | None = None
    levels: tuple[Level, ...] = ()  # the batch's axes; empty if its matrices lie end to end

    def __post_init__(self) -> None:
        for name in SIZES:
            lo, hi = bounds(getattr(self, name))
            if not 1 <= lo <= hi <= MAX_SIZE:
                raise ValueError(f"{name} must lie between 1 and 2^48, not {getattr(self, name)}")
        b_dtype = self.b_dtype or ("int8" if self.dtype == "uint8" else self.dtype)
        results = dtypes.RESULT_TYPES.get((self.dtype, b_dtype))
        if results is None:
            raise ValueError(f"no kernel multiplies {self.dtype} by {b_dtype}")
        out_dtype = self.out_dtype or results[0]
        if out_dtype not in results:
            raise ValueError(f"{self.dtype} by {b_dtype} gives {' or '.join(results)}, not {out_dtype}")
        object.__setattr__(self, "b_dtype", b_dtype)
        object.__setattr__(self, "out_dtype", out_dtype)
        if self.broadcast not in ("", "a", "b"):
            raise ValueError(f"broadcast must be a or b, not {self.broadcast!r}")
        if self.levels and (
            len(self.levels) > MAX_LEVELS or self.batch != math.prod(x[0] for x in self.levels)
        ):
            raise ValueError(f"at most {MAX_LEVELS} levels must multiply to the batch, {self.batch}")
        self._check_epilogue()

    def _check_epilogue(self) -> None:
        _, _, bias, activation = self.epilogue
        if bias not in ("", self.out_dtype, dtypes.accumulator(self.out_dtype)):
            raise ValueError(f"a {self.out_dtype} result takes no {bias} bias")
        if activation not in ("", *activations_for(self.out_dtype)):
            raise ValueError(f"a {self.out_dtype} result takes no activation {activation!r}")

    def __str__(self) -> str:
        notes = [self.dtype if self.out_dtype == self.dtype else f"{self.dtype}->{self.out_dtype}"]
        notes += [name for name in ("transpose_a", "transpose_b") if getattr(self, name)]
        notes += [f"broadcast={self.broadcast}"] * bool(self.broadcast)
        notes += [name for name in ("alpha", "beta", "bias") if getattr(self.epilogue, name)]
        notes += [self.epilogue.activation] * bool(self.epilogue.activation)
        return " ".join(["x".join(map(str, self.sizes)), *notes])

    @property
    def sizes(self) -> tuple[Size, Size, Size, Size]:
        return self.batch, self.m, self.n, self.k

    @property
    def typical_sizes(self) -> tuple[int, int, int, int]:
        return typical(self.batch), typical(self.m), typical(self.n), typical(self.k)

    @property
    def has_spans(self) -> bool:
        return isinstance(self.batch, Span) or self.is_dynamic

    @property
    def is_dynamic(self) -> bool:
        """Whether a matrix's own size is known only at run time."""
        return isinstance(self.m, Span) or isinstance(self.n, Span) or isinstance(self.k, Span)

    @property
    def flops(self) -> int:
        return (8 if dtypes.is_complex(self.dtype) else 2) * math.prod(self.typical_sizes)

    @property
    def nbytes(self) -> int:
        """The bytes of A, B and C that a call touches."""
        batch, m, n, k = self.typical_sizes
        a = (1 if self.broadcast == "a" else batch) * m * k * dtypes.ITEMSIZE[self.dtype]
        b = (1 if self.broadcast == "b" else batch) * k * n * dtypes.ITEMSIZE[self.b_dtype]
        return a + b + batch * m * n * dtypes.ITEMSIZE[self.out_dtype]

    @property
    def traits(self) -> frozenset[str]:
        """What sets this apart from a plain, dense product. A template opts in to each."""
        present = {
            "dynamic": self.is_dynamic,
            "epilogue": self.epilogue != PLAIN,
            "padded": (self.lda, self.ldb, self.ldc) != (None, None, None),
        }
        return frozenset(name for name, holds in present.items() if holds)

    def geometry(self) -> Geometry:
        """The operands' layout, with a typical size for any span."""
        batch, m, n, k = self.typical_sizes
        a_rows, a_cols = (k, m) if self.transpose_a else (m, k)
        b_rows, b_cols = (n, k) if self.transpose_b else (k, n)
        lda = a_cols if self.lda is None else self.lda
        ldb = b_cols if self.ldb is None else self.ldb
        ldc = n if self.ldc is None else self.ldc
        levels = self.levels
        if batch > 1 and not levels:
            a = 0 if self.broadcast == "a" else a_rows * lda
            b = 0 if self.broadcast == "b" else b_rows * ldb
            levels = (Level(batch, a, b, m * ldc),)
        a_row, a_col = (1, lda) if self.transpose_a else (lda, 1)
        b_row, b_col = (1, ldb) if self.transpose_b else (ldb, 1)
        return Geometry(m, n, k, a_row, a_col, b_row, b_col, ldc, levels)

    def with_geometry(self, geometry: Geometry) -> "Problem":
        """These types and this epilogue, with the sizes and layout of a call."""
        m, n, k, a_row, a_col, b_row, b_col, c_row, levels = geometry

        def padded(stride: int, rows: int, columns: int) -> int | None:
            return None if rows == 1 or stride == columns else stride

        dense = replace(
            self,
            batch=geometry.batch,
            m=m,
            n=n,
            k=k,
            transpose_a=geometry.transpose_a,
            transpose_b=geometry.transpose_b,
            broadcast=geometry.broadcast,
            lda=padded(a_col, k, m) if geometry.transpose_a else padded(a_row, m, k),
            ldb=padded(b_col, n, k) if geometry.transpose_b else padded(b_row, k, n),
            ldc=padded(c_row, m, n),
            levels=(),
        )
        return dense if dense.geometry().levels == levels else replace(dense, levels=levels)

    def lowered(self, geometry: Geometry | None = None) -> tuple["Problem", Geometry]:
        """The problem that templates see and the geometry that their kernel gets, for one call.

        The tuner and dispatch both go through here, so what was timed is what runs.
        """
        geometry = geometry or self.geometry()
        if self.is_dynamic:
            return self, geometry
        if self.has_spans:
            matrix = self.with_geometry(geometry._replace(levels=()))
            return replace(matrix, batch=self.batch, broadcast=self.broadcast), geometry
        geometry = geometry.regrouped()
        return self.with_geometry(geometry), geometry


def activations_for(out_dtype: str) -> tuple[str, ...]:
    return () if dtypes.is_complex(out_dtype) else ("relu",) if dtypes.is_integer(out_dtype) else ACTIVATIONS
