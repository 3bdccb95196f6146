"""Modules, functions and control flow. Python's indentation mirrors the generated nesting."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Generic, TypeVar

from gemmtune.codegen.memory import Matrix, Pointer
from gemmtune.codegen.scalar import Bool, Index, Int, Value, typed
from gemmtune.codegen.vector import Vec
from gemmtune.dtypes import ITEMSIZE
from gemmtune.target import Target

Held = TypeVar("Held", Int, Pointer, Vec)

LINE_BYTES = 64


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, str] = {}
        self.functions: list[Function] = []

    def function(self, name: str, arity: int) -> Function:
        """A function of 64-bit integers that returns one. An address is such an integer."""
        self.functions.append(Function(self, name, arity))
        return self.functions[-1]

    def __str__(self) -> str:
        defined = {function.name for function in self.functions}
        declared = [text for name, text in self.declarations.items() if name not in defined]
        # Without the width, LLVM would split 512-bit vectors in two on some processors.
        attributes = (
            f'attributes #0 = {{ nounwind "min-legal-vector-width"="{8 * self.target.vector_bytes}" }}'
        )
        return "\n".join([*declared, *map(str, self.functions), attributes, ""])


class Variable(Generic[Held]):
    """A value that loops and branches may change. It ends up in a register."""

    def __init__(self, initial: Held) -> None:
        self._like: Held = initial
        self._slot = initial.code.reserve(initial.type)
        self.set(initial)

    def get(self) -> Held:
        value = copy.copy(self._like)
        value.ref = value.code.let(f"load {value.type}, ptr {self._slot}")
        return value

    def set(self, value: Held | int) -> None:
        self._like.code.do(f"store {typed(value)}, ptr {self._slot}")


class Walk:
    """A few rows of a matrix, stepped along their columns: `walk[i, 0]` is row i at the current column.

    An address can add a constant and a scaled register to a pointer for nothing. So one moving pointer
    serves all rows if their stride is a constant, and three if it is not.
    """

    def __init__(self, matrix: Matrix, rows: int) -> None:
        self._matrix = matrix
        self._group = rows if isinstance(matrix.row_stride, int) else 3
        self._pointers = [Variable(matrix[i, 0]) for i in range(0, rows, self._group)]

    def at(self, row: int, column: int) -> Matrix:
        corner = self._pointers[row // self._group].get()
        return replace(self._matrix, corner=corner).at(row % self._group, column)

    def __getitem__(self, position: tuple[int, int]) -> Pointer:
        return self.at(*position).corner

    def advance(self, columns: int) -> None:
        for pointer in self._pointers:
            pointer.set(pointer.get() + columns * self._matrix.column_stride)


class Function:
    """Collects the instructions of one function."""

    def __init__(self, module: Module, name: str, arity: int) -> None:
        self.module = module
        self.target = module.target
        self.name = name
        self.arguments = [Int(self, f"%argument{i}") for i in range(arity)]
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._serial = itertools.count()

    def __str__(self) -> str:
        head = f"define i64 @{self.name}({', '.join(map(typed, self.arguments))}) #0 {{"
        return "\n  ".join([head, *self._stack, *self._lines, "ret i64 0"]) + "\n}"

    # Instructions

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._serial)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def invoke(self, name: str, returns: str, *operands: str) -> str:
        """Calls a function or an intrinsic on operands spelt with their types."""
        types = ", ".join(x[: x.index(">") + 1] if x[0] == "<" else x.split()[0] for x in operands)
        self.module.declarations[name] = f"declare {returns} @{name}({types})"
        call = f"call {returns} @{name}({', '.join(operands)})"
        if returns != "void":
            return self.let(call)
        self.do(call)
        return ""

    def call(self, callee: str | Int, *operands: Value | int) -> Int:
        """Calls a C function, by name or address. Its result is valid as far as its own type is wide."""
        if isinstance(callee, str):
            return Int(self, self.invoke(callee, "i64", *map(typed, operands)))
        return Int(self, self.let(f"call i64 {Pointer.to(callee)}({', '.join(map(typed, operands))})"))

    def keep_order(self) -> None:
        """Costs no instruction, but stops LLVM from hoisting loads for which no register is free."""
        self.do('fence syncscope("singlethread") seq_cst')

    # Values

    def integer(self, value: Index) -> Int:
        return Int(self, str(value))

    def counter(self, initial: Index = 0) -> Variable[Int]:
        return Variable(self.integer(initial))

    def symbol(self, name: str) -> Int:
        """The address of a function of this module, or of a global."""
        return Int(self, f"ptrtoint (ptr @{name} to i64)")

    def static(self, name: str, words: int) -> Pointer:
        """Zeroed memory that the module's functions share."""
        self.module.declarations[name] = (
            f"@{name} = global [{words} x i64] zeroinitializer, align {LINE_BYTES}"
        )
        return Pointer(self, f"@{name}", "int64")

    def reserve(self, llvm_type: str) -> str:
        name = f"%slot{next(self._serial)}"
        self._stack.append(f"{name} = alloca {llvm_type}, align {LINE_BYTES}")
        return name

    def buffer(self, dtype: str, count: int) -> Pointer:
        """Memory on the stack, aligned to a cache line."""
        return Pointer(self, self.reserve(f"[{count * ITEMSIZE[dtype]} x i8]"), dtype)

    # Control flow

    def _label(self) -> str:
        return f"b{next(self._serial)}"

    def _branch(self, condition: Bool | bool, yes: str, no: str, then: str, rarely: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 9999}' * rarely
        self.do(f"br i1 {str(condition).lower()}, label %{yes}, label %{no}{weights}\n{then}:")

    def _jump(self, label: str, then: str) -> None:
        self.do(f"br label %{label}\n{then}:")

    def give(self, result: Index = 0) -> None:
        """Returns from the function."""
        self.do(f"ret i64 {result}\n{self._label()}:")

    @contextmanager
    def when(self, condition: Bool | bool, rarely: bool = False) -> Iterator[None]:
        body, after = self._label(), self._label()
        self._branch(condition, body, after, then=body, rarely=rarely)
        yield
        self._jump(after, then=after)

    def either(self, condition: Bool | bool) -> Iterator[bool]:
        """Emits a `for` statement's body once for each truth value that the condition can take."""
        if isinstance(condition, bool):
            yield condition
            return
        yes, no, after = self._label(), self._label(), self._label()
        self._branch(condition, yes, no, then=yes)
        yield True
        self._jump(after, then=no)
        yield False
        self._jump(after, then=after)

    @contextmanager
    def loop(self, stop: Index, start: Index = 0, step: Index = 1) -> Iterator[Index]:
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and 0 < stop - start <= step
        ):
            yield start
            return
        counter, body, after = self.counter(start), self._label(), self._label()
        self._branch(start < stop, body, after, then=body)
        index = counter.get()
        yield index
        following = Int(self, self.let(f"add nsw i64 {index}, {step}"))
        counter.set(following)
        self._branch(following < stop, body, after, then=after)

    @contextmanager
    def repeat(self) -> Iterator[Exit]:
        """Loops until the body leaves: `with code.repeat() as leave: leave.when(done)`."""
        body, after = self._label(), self._label()
        self._jump(body, then=body)
        yield Exit(self, after)
        self._jump(body, then=after)

    def tiles(self, total: Index, size: int, tail: int | None = None) -> Iterator[tuple[Index, Index]]:
        """Emits a `for` statement's body as a loop over whole tiles, then again for a partial one.

        Yields (start, count). `tail` is the partial tile's count where the caller knows that there is
        either that one or none.
        """
        rest = 0 if size == 1 or tail == 0 else total % size
        whole = total - rest
        if whole != 0:
            with self.loop(whole, step=size) as start:
                yield start, size
        if rest != 0:
            with self.when(rest > 0):
                yield whole, tail or rest


class Exit:
    def __init__(self, code: Function, label: str) -> None:
        self._code = code
        self._label = label

    def when(self, condition: Bool | bool) -> None:
        onward = self._code._label()
        self._code._branch(condition, self._label, onward, then=onward)
