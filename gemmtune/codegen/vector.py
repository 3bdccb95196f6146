"""Vectors of any width. LLVM maps them to the registers that the target has."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gemmtune.codegen.scalar import Bool, Value, typed
from gemmtune.dtypes import ITEMSIZE, is_complex

if TYPE_CHECKING:
    from gemmtune.codegen.function import Function

REAL_PART = {"complex64": "float32", "complex128": "float64"}
_FLOATS = {"float32": "float", "float64": "double"}


def element_type(dtype: str) -> str:
    """LLVM's name for one number. 16-bit floats are only moved and converted, so they are plain bits."""
    real = REAL_PART.get(dtype, dtype)
    return _FLOATS.get(real) or ("i1" if dtype == "bool" else f"i{8 * ITEMSIZE[dtype]}")


def vector_type(dtype: str, lanes: int) -> str:
    """A complex lane is two of LLVM's."""
    return f"<{lanes * (1 + is_complex(dtype))} x {element_type(dtype)}>"


class Vec(Value):
    """Operators act on real numbers, so on each part of a complex one. None of them is fast-math."""

    def __init__(self, code: Function, ref: str, dtype: str, lanes: int) -> None:
        super().__init__(code, ref)
        self.dtype = dtype
        self.lanes = lanes
        self.type = vector_type(dtype, lanes)

    @classmethod
    def full(cls, code: Function, dtype: str, lanes: int, value: float = 0) -> Vec:
        element = element_type(dtype)
        if element == "float":
            (value,) = struct.unpack("f", struct.pack("f", value))
        literal = f"0x{struct.pack('>d', value).hex()}" if element in _FLOATS.values() else int(value)
        return cls(code, f"splat ({element} {literal})", dtype, lanes)

    def like(self, value: Vec | float) -> Vec:
        return value if isinstance(value, Vec) else Vec.full(self.code, self.dtype, self.lanes, value)

    def _let(self, instruction: str, dtype: str = "", lanes: int = 0) -> Vec:
        return Vec(self.code, self.code.let(instruction), dtype or self.dtype, lanes or self.lanes)

    @property
    def is_float(self) -> bool:
        return element_type(self.dtype) in _FLOATS.values()

    @property
    def suffix(self) -> str:
        """How the names of overloaded intrinsics spell this type."""
        return "v" + self.type[1:-1].replace(" x ", "").replace("float", "f32").replace("double", "f64")

    # Arithmetic

    def _binary(self, opcode: str, other: Vec | float) -> Vec:
        return self._let(f"{opcode} {typed(self)}, {self.like(other)}")

    def __add__(self, other: Vec | float) -> Vec:
        return self._binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Vec | float) -> Vec:
        return self._binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Vec | float) -> Vec:
        return self._binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Vec | float) -> Vec:
        return self._binary("fdiv", other)

    def __and__(self, other: Vec | int) -> Vec:
        return self._binary("and", other)

    def __or__(self, other: Vec | int) -> Vec:
        return self._binary("or", other)

    def __xor__(self, other: Vec | int) -> Vec:
        return self._binary("xor", other)

    def __lshift__(self, bits: int) -> Vec:
        return self._binary("shl", bits)

    def __rshift__(self, bits: int) -> Vec:
        return self._binary("lshr" if self.dtype.startswith("u") else "ashr", bits)

    def __lt__(self, other: Vec | float) -> Vec:
        compare = "fcmp olt" if self.is_float else "icmp ult" if self.dtype.startswith("u") else "icmp slt"
        return self._let(f"{compare} {typed(self)}, {self.like(other)}", "bool")

    def is_nan(self) -> Vec:
        return self._let(f"fcmp uno {typed(self)}, {self}", "bool")

    def where(self, yes: Vec, no: Vec | float) -> Vec:
        return yes._let(f"select {typed(self)}, {typed(yes)}, {typed(yes.like(no))}")

    def any(self) -> Bool:
        return Bool(self.code, self.code.invoke(f"llvm.vector.reduce.or.{self.suffix}", "i1", typed(self)))

    def apply(self, name: str, *others: Vec | float) -> Vec:
        """One of LLVM's lane-wise intrinsics, such as `fabs` or `umax`."""
        return self.intrinsic(f"llvm.{name}.{self.suffix}", self, *map(self.like, others))

    def intrinsic(self, name: str, *operands: Vec) -> Vec:
        """An intrinsic whose result has this vector's type."""
        return Vec(
            self.code, self.code.invoke(name, self.type, *map(typed, operands)), self.dtype, self.lanes
        )

    def multiply_add(self, factor: Vec | float, addend: Vec | float) -> Vec:
        return self.apply("fma", factor, addend) if self.is_float else self * factor + addend

    # Conversions

    def view(self, dtype: str) -> Vec:
        """The same bits as another type."""
        return self._cast("bitcast", dtype, self.lanes * ITEMSIZE[self.dtype] // ITEMSIZE[dtype])

    def _cast(self, opcode: str, dtype: str, lanes: int = 0) -> Vec:
        result = vector_type(dtype, lanes or self.lanes)
        if result == self.type:
            return Vec(self.code, self.ref, dtype, lanes or self.lanes)
        return self._let(f"{opcode} {typed(self)} to {result}", dtype, lanes)

    def to(self, dtype: str) -> Vec:
        """The same values as another type, rounded to nearest even."""
        half = f"<{self.lanes} x half>"
        match self.dtype, dtype:
            case same, _ if same == dtype:
                return self
            case "bfloat16", _:
                return (self.view("uint16").to("uint32") << 16).view("float32").to(dtype)
            case "float16", _:
                halves = self.code.let(f"bitcast {typed(self)} to {half}")
                return self._let(f"fpext {half} {halves} to {vector_type(dtype, self.lanes)}", dtype)
            case "float32", "float16":
                halves = self.code.let(f"fptrunc {typed(self)} to {half}")
                return self._let(f"bitcast {half} {halves} to {vector_type(dtype, self.lanes)}", dtype)
            case "float32", "bfloat16":  # by hand, since the hardware's conversion flushes subnormals
                bits = self.view("uint32")
                rounded = self.is_nan().where(bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
                return (rounded >> 16).to("uint16").view(dtype)
            case "float64", "float32":
                return self._cast("fptrunc", dtype)
            case "float64", _:
                return self._cast("fptosi", dtype)
            case _, "float32" | "float64":
                return self._cast("sitofp", dtype)
            case _ if ITEMSIZE[dtype] < ITEMSIZE[self.dtype]:
                return self._cast("trunc", dtype)
        return self._cast("zext" if self.dtype.startswith("u") else "sext", dtype)

    # Lanes

    def shuffle(self, picks: Sequence[int | None], other: Vec | None = None) -> Vec:
        """Lanes of this vector followed by `other`, or by zeros. None picks anything."""
        numbers = picks
        if is_complex(self.dtype):
            numbers = [None if pick is None else 2 * pick + part for pick in picks for part in (0, 1)]
        mask = ", ".join("i32 poison" if pick is None else f"i32 {pick}" for pick in numbers)
        second = "zeroinitializer" if other is None else other
        instruction = f"shufflevector {typed(self)}, {self.type} {second}, <{len(numbers)} x i32> <{mask}>"
        return self._let(instruction, lanes=len(picks))

    def resized(self, lanes: int) -> Vec:
        """The first lanes, with zeros after them if there are too few."""
        return self if lanes == self.lanes else self.shuffle([min(i, self.lanes) for i in range(lanes)])

    def joined(self, other: Vec) -> Vec:
        return self.shuffle(range(2 * self.lanes), other)

    def splat(self, lanes: int) -> Vec:
        """The first lane in every lane."""
        return self.shuffle([0] * lanes)
