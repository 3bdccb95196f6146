"""A call's sizes and operands as a kernel sees them: constants where the problem has them."""

from collections.abc import Iterator
from dataclasses import dataclass

from gemmtune.backends.cpu.frame import Frame
from gemmtune.codegen import Function, Index, Matrix, Pointer, ceil_div, minimum, round_up, select
from gemmtune.geometry import MAX_LEVELS
from gemmtune.problem import Problem

OPERANDS = ("a", "b", "c", "bias")


@dataclass(frozen=True)
class Operands:
    """One product of the batch."""

    a: Matrix
    b: Matrix
    c: Matrix
    bias: Matrix  # the same in every row

    @property
    def transposed(self) -> "Operands":
        """The same product, as Cᵀ = Bᵀ · Aᵀ."""
        return Operands(self.b.transposed, self.a.transposed, self.c.transposed, self.bias.transposed)


class Call:
    def __init__(self, code: Function, problem: Problem) -> None:
        self.code = code
        self.problem = problem
        address, self._owner, self._part, scratch = code.arguments
        self.frame = Frame(Pointer.to(address))
        self.scratch = Pointer.to(scratch)
        self.batch, self.threads = self.frame["batch"], self.frame["threads"]
        self.m, self.n, self.k = (
            size if isinstance(size, int) else self.frame[name]
            for name, size in zip("mnk", problem.sizes[1:], strict=True)
        )
        constants = problem.geometry()._asdict()
        unit = {"a_row" if problem.transpose_a else "a_col", "b_row" if problem.transpose_b else "b_col"}
        self._strides = {
            name: self.frame[name] if problem.is_dynamic and name not in unit else constants[name]
            for name in ("a_row", "a_col", "b_row", "b_col", "c_row")
        }

    def share(self, tasks: Index, grain: Index = 1, part_grain: Index = 1) -> tuple[Index, Index]:
        """This part's first task and the one after its last.

        Threads get even shares, cut at multiples of `grain`. Their parts are only there to let others
        help, so they are cut at multiples of `part_grain`, where a cut costs least; some may be empty.
        """
        threads, parts, grains = self.threads, self.frame["parts"], ceil_div(tasks, grain)
        start, stop = (minimum(grains * t // threads * grain, tasks) for t in (self._owner, self._owner + 1))
        first, last = (
            round_up(start + (stop - start) * p // parts, part_grain) for p in (self._part, self._part + 1)
        )
        return select(self._part > 0, first, start), minimum(last, stop)

    def step(self, operand: str) -> Index:
        """Elements from one of an operand's matrices to the next, along the innermost batch level."""
        return self.frame[f"{operand}0"]

    def operands(self, index: Index) -> Operands:
        code, frame, problem, strides = self.code, self.frame, self.problem, self._strides
        names = OPERANDS if problem.epilogue.bias else OPERANDS[:-1]
        offsets = {name: code.counter(index * self.step(name)) for name in names}
        with code.when(index >= frame["extent0"]):  # most batches have one level, and need no division
            positions, rest = [], index
            for level in range(MAX_LEVELS):
                positions.append(rest % frame[f"extent{level}"])
                rest //= frame[f"extent{level}"]
            for name, offset in offsets.items():
                offset.set(
                    sum(position * frame[f"{name}{level}"] for level, position in enumerate(positions))
                )

        def corner(name: str, dtype: str) -> Pointer:
            return Pointer.to(frame[name], dtype) + (offsets[name].get() if name in offsets else 0)

        return Operands(
            Matrix(corner("a", problem.dtype), strides["a_row"], strides["a_col"]),
            Matrix(corner("b", problem.b_dtype), strides["b_row"], strides["b_col"]),
            Matrix(corner("c", problem.out_dtype), strides["c_row"], 1),
            Matrix(corner("bias", problem.epilogue.bias or problem.out_dtype), 0, 1),
        )

    def runs(self, first: Index, last: Index) -> Iterator[tuple[Operands, Index]]:
        """Loops over stretches of the batch in which each operand moves by its `step`: (first, count)."""
        position, extent = self.code.counter(first), self.frame["extent0"]
        with self.code.repeat() as leave:
            index = position.get()
            leave.when(index >= last)
            count = minimum(last - index, extent - index % extent)
            yield self.operands(index), count
            position.set(index + count)
