"""Pointers and strided matrices. A partial load or store never touches memory past its count."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gemmtune.codegen.lanes import power_of_two
from gemmtune.codegen.scalar import Bool, Index, Int, Value, maximum, minimum, typed
from gemmtune.codegen.vector import Vec, element_type, vector_type
from gemmtune.dtypes import ITEMSIZE, is_complex

if TYPE_CHECKING:
    from gemmtune.codegen.function import Function


class Pointer(Value):
    type = "ptr"

    def __init__(self, code: Function, ref: str, dtype: str) -> None:
        super().__init__(code, ref)
        self.dtype = dtype

    @classmethod
    def to(cls, address: Int, dtype: str = "int64") -> Pointer:
        return cls(address.code, address.code.let(f"inttoptr i64 {address} to ptr"), dtype)

    @property
    def address(self) -> Int:
        return Int(self.code, self.code.let(f"ptrtoint ptr {self} to i64"))

    def view(self, dtype: str) -> Pointer:
        return Pointer(self.code, self.ref, dtype)

    def __add__(self, elements: Index) -> Pointer:
        if elements == 0:
            return self
        moved = self.code.let(f"getelementptr [{ITEMSIZE[self.dtype]} x i8], ptr {self}, i64 {elements}")
        return Pointer(self.code, moved, self.dtype)

    # Vectors

    def load(self, lanes: int, count: Index | None = None) -> Vec:
        """`lanes` elements, of which those from `count` on are zeros and are not read."""
        code, zeros = self.code, Vec.full(self.code, self.dtype, lanes)
        count = lanes if count is None else count
        if isinstance(count, int):
            if count <= 0:
                return zeros
            lanes_read = self._access_lanes(min(count, lanes))
            if lanes_read < lanes:
                return self.load(lanes_read, count).resized(lanes)
            if count >= lanes:
                return Vec(code, code.let(f"load {zeros.type}, ptr {self}, align 1"), self.dtype, lanes)
        elif not self._has_masks():
            staged = code.buffer(self.dtype, lanes)
            for whole in code.either(count >= lanes):
                staged.store(self.load(lanes) if whole else zeros)
                if not whole:
                    self._copy_to(staged, count)
            return staged.load(lanes)
        operands = typed(self), self._mask(lanes, count), typed(zeros)
        return Vec(
            code, code.invoke(f"llvm.masked.load.{zeros.suffix}.p0", zeros.type, *operands), self.dtype, lanes
        )

    def store(self, vector: Vec, count: Index | None = None) -> None:
        """Writes the first `count` lanes."""
        code, lanes = self.code, vector.lanes
        count = lanes if count is None else count
        if isinstance(count, int):
            if count <= 0:
                return
            vector = vector.resized(min(lanes, self._access_lanes(count)))
            if count >= vector.lanes:
                code.do(f"store {typed(vector)}, ptr {self}, align 1")
                return
        elif "avx512f" not in code.target.features:  # AVX2's masked store takes AMD tens of cycles
            for whole in code.either(count >= lanes):
                staged = self if whole else code.buffer(self.dtype, lanes)
                staged.store(vector)
                if not whole:
                    staged._copy_to(self, count)
            return
        mask = self._mask(vector.lanes, count)
        code.invoke(f"llvm.masked.store.{vector.suffix}.p0", "void", typed(vector), typed(self), mask)

    def prefetch(self, level: int = 1, write: bool = False) -> None:
        """Asks for this line in the given level of cache. Any address will do."""
        self.code.invoke(
            "llvm.prefetch.p0", "void", typed(self), f"i32 {write:d}", f"i32 {4 - level}", "i32 1"
        )

    def _has_masks(self) -> bool:
        features = self.code.target.features
        return "avx512f" in features or ("avx2" in features and ITEMSIZE[self.dtype] >= 4)

    def _access_lanes(self, count: int) -> int:
        """The narrowest access for a constant count, since even masked-off lanes can split a cache line."""
        if "avx512f" not in self.code.target.features or count == power_of_two(count):
            return count
        return max(power_of_two(count), 16 // ITEMSIZE[self.dtype])

    def _mask(self, lanes: int, count: Index) -> str:
        code, parts = self.code, 1 + is_complex(self.dtype)
        lanes, count = lanes * parts, count * parts
        if isinstance(count, int):
            return f"<{lanes} x i1> <{', '.join(f'i1 {i < count:d}' for i in range(lanes))}>"
        dtype = "int8" if lanes > 32 else "int16" if lanes > 16 else "int32"
        element = element_type(dtype)
        one = code.let(f"bitcast i64 {maximum(minimum(count, lanes), 0)} to <1 x i64>")
        limit = Vec(code, one, "int64", 1).to(dtype).splat(lanes)
        ramp = Vec(code, f"<{', '.join(f'{element} {i}' for i in range(lanes))}>", dtype, lanes)
        return typed(ramp < limit)

    def _copy_to(self, destination: Pointer, count: Int) -> None:
        with self.code.loop(count) as i:
            one = vector_type(self.dtype, 1)
            value = self.code.let(f"load volatile {one}, ptr {self + i}, align 1")
            self.code.do(f"store volatile {one} {value}, ptr {destination + i}, align 1")

    # Integers

    def __getitem__(self, index: Index) -> Int:
        element = element_type(self.dtype)
        value = self.code.let(f"load {element}, ptr {self + index}")
        return Int(self.code, value if element == "i64" else self.code.let(f"sext {element} {value} to i64"))

    def __setitem__(self, index: Index, value: Index) -> None:
        self.code.do(f"store i64 {value}, ptr {self + index}")

    def atomic_load(self) -> Int:
        return Int(self.code, self.code.let(f"load atomic i64, ptr {self} seq_cst, align 8"))

    def atomic_store(self, value: Index) -> None:
        """Publishes earlier writes, without waiting for them."""
        self.code.do(f"store atomic i64 {value}, ptr {self} release, align 8")

    def fetch_add(self, value: Index) -> Int:
        return Int(self.code, self.code.let(f"atomicrmw add ptr {self}, i64 {value} seq_cst"))

    def compare_and_swap(self, expected: Index, value: Index) -> Bool:
        outcome = self.code.let(f"cmpxchg ptr {self}, i64 {expected}, i64 {value} seq_cst seq_cst")
        return Bool(self.code, self.code.let(f"extractvalue {{i64, i1}} {outcome}, 1"))


@dataclass(frozen=True)
class Matrix:
    """A corner and two strides. A stride that is the constant 1 marks the contiguous axis."""

    corner: Pointer
    row_stride: Index
    column_stride: Index

    def __getitem__(self, position: tuple[Index, Index]) -> Pointer:
        row, column = position
        return self.corner + row * self.row_stride + column * self.column_stride

    def at(self, row: Index, column: Index) -> Matrix:
        return Matrix(self[row, column], self.row_stride, self.column_stride)

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.corner, self.column_stride, self.row_stride)

    @property
    def is_row_major(self) -> bool:
        return self.column_stride == 1
