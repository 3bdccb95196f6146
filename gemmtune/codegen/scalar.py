"""Run-time integers and truth values that mix freely with Python's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, overload

if TYPE_CHECKING:
    from gemmtune.codegen.function import Function


class Value:
    """The result of one instruction."""

    type: str

    def __init__(self, code: Function, ref: str) -> None:
        self.code = code
        self.ref = ref

    def __str__(self) -> str:
        return self.ref

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer Python; use `when` or `select`")


def typed(value: Value | int) -> str:
    """An operand as LLVM spells it. Python's integers are 64 bits wide."""
    return f"{value.type} {value.ref}" if isinstance(value, Value) else f"i64 {value}"


class Bool(Value):
    type = "i1"

    def __and__(self, other: Bool | bool) -> Bool:
        return Bool(self.code, self.code.let(f"and i1 {self}, {str(other).lower()}"))

    def __or__(self, other: Bool | bool) -> Bool:
        return Bool(self.code, self.code.let(f"or i1 {self}, {str(other).lower()}"))

    def __invert__(self) -> Bool:
        return Bool(self.code, self.code.let(f"xor i1 {self}, true"))

    __rand__, __ror__ = __and__, __or__


def _arithmetic(
    opcode: str, identity: int | None = None, flipped: bool = False
) -> Callable[[Int, Index], Int]:
    def operate(self: Int, other: Index) -> Int:
        if not isinstance(other, int | Int):
            return NotImplemented
        if other == identity:
            return self
        left, right = (other, self) if flipped else (self, other)
        return Int(self.code, self.code.let(f"{opcode} i64 {left}, {right}"))

    return operate


def _comparison(predicate: str) -> Callable[[Int, Index], Bool]:
    return lambda self, other: Bool(self.code, self.code.let(f"icmp {predicate} i64 {self}, {other}"))


class Int(Value):
    """A signed 64-bit integer. Division is for non-negative values only."""

    type = "i64"

    __add__ = __radd__ = _arithmetic("add", 0)
    __sub__, __rsub__ = _arithmetic("sub", 0), _arithmetic("sub", flipped=True)
    __floordiv__, __rfloordiv__ = _arithmetic("udiv", 1), _arithmetic("udiv", flipped=True)
    __mod__, __rmod__ = _arithmetic("urem"), _arithmetic("urem", flipped=True)
    __and__, __or__ = _arithmetic("and"), _arithmetic("or", 0)
    __xor__, __rlshift__ = _arithmetic("xor", 0), _arithmetic("shl", flipped=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("slt", "sle", "sgt", "sge"))
    equals, differs = _comparison("eq"), _comparison("ne")
    _times = _arithmetic("mul", 1)

    def __mul__(self, other: Index) -> Index:
        return 0 if other == 0 else self._times(other)

    __rmul__ = __mul__

    def is_failure(self) -> Bool:
        """Of a C function's `int` status, whose upper half may hold anything."""
        return (self & 0xFFFFFFFF).differs(0)


Index = int | Int


def select(condition: Bool | bool, yes: Index, no: Index) -> Index:
    if isinstance(condition, bool):
        return yes if condition else no
    return Int(condition.code, condition.code.let(f"select i1 {condition}, i64 {yes}, i64 {no}"))


def minimum(x: Index, y: Index) -> Index:
    return select(x < y, x, y)


def maximum(x: Index, y: Index) -> Index:
    return select(x > y, x, y)


@overload
def ceil_div(x: int, y: int) -> int: ...
@overload
def ceil_div(x: Index, y: Index) -> Index: ...
def ceil_div(x: Index, y: Index) -> Index:
    return (x + (y - 1)) // y


@overload
def round_up(x: int, multiple: int) -> int: ...
@overload
def round_up(x: Index, multiple: Index) -> Index: ...
def round_up(x: Index, multiple: Index) -> Index:
    return ceil_div(x, multiple) * multiple
