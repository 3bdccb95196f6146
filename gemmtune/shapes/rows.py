"""A shape, and its form as a row of named cells."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gemmtune.geometry import merge_levels
from gemmtune.problem import MAX_SIZE, SIZES, Epilogue, Problem, Span, bounds
from gemmtune.shapes import cells
from gemmtune.shapes.findings import ShapeError, quoted

REQUIRED = ("m", "n", "k")

READERS: dict[str, Callable[[str], Any]] = {
    "name": cells.label,
    **dict.fromkeys(SIZES, cells.size),
    **dict.fromkeys(("dtype", "b_dtype", "out_dtype"), cells.dtype),
    **dict.fromkeys(("transpose_a", "transpose_b"), cells.flag),
    "broadcast": cells.broadcast,
    "calls": cells.count,
    "alpha": cells.alpha,
    "beta": cells.beta,
    "bias": cells.bias,
    "activation": cells.activation,
    "allow_tf32": cells.flag,
    **dict.fromkeys(("lda", "ldb", "ldc"), cells.stride),
    "levels": cells.levels,
}
COLUMNS = tuple(READERS)


@dataclass(frozen=True)
class Shape:
    """A problem, with what a program calls it and how often it runs it."""

    problem: Problem
    name: str = ""
    calls: int = 1

    def __str__(self) -> str:
        return f"{self.name} ({self.description})" if self.name else self.description

    @property
    def description(self) -> str:
        """The problem in a few words, with a note of any layout that sets it apart from a dense one."""
        row = to_row(self)
        notes = [f"{name}={row[name]}" for name in ("lda", "ldb", "ldc") if row[name] is not None]
        notes += ["strided"] * bool(row["levels"]) + ["allow_tf32"] * row["allow_tf32"]
        return " ".join([str(self.problem), *notes])


def to_row(shape: Shape) -> dict[str, Any]:
    """Every column, as values that JSON can hold. A span and the levels are text."""
    problem = shape.problem
    values = {
        **vars(problem),
        **problem.epilogue._asdict(),
        "name": shape.name,
        "calls": shape.calls,
        "levels": cells.spell_levels(problem.levels),
    }
    return {name: str(values[name]) if isinstance(values[name], Span) else values[name] for name in COLUMNS}


def from_row(row: Mapping[str, object]) -> Shape:
    """The shape in a row of text or Python values; keys that are not `COLUMNS` are passed over.

    Raises `ShapeError` with every bad cell.
    """
    values: dict[str, Any] = {}
    faults = []
    for column, read in READERS.items():
        text = _text(row.get(column))
        try:
            if text:
                values[column] = read(text)
            elif column in REQUIRED:
                faults.append(f"column {column}: a size is required")
        except ValueError as error:
            faults.append(f"column {column}: {quoted(text)} {error}")
    if faults:
        raise ShapeError(*faults)
    name, calls = values.pop("name", ""), values.pop("calls", 1)
    return Shape(_problem(values), name, calls)


def merge_shapes(shapes: Iterable[Shape]) -> list[Shape]:
    """Each problem once, in order of first appearance, with its first name and the sum of its calls."""
    merged: dict[Problem, Shape] = {}
    for shape in shapes:
        if first := merged.get(shape.problem):
            shape = Shape(shape.problem, first.name or shape.name, min(first.calls + shape.calls, MAX_SIZE))
        merged[shape.problem] = shape
    return list(merged.values())


def _text(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):  # pandas' empty cell
        return ""
    if isinstance(value, int) and abs(value) > MAX_SIZE:
        return str(MAX_SIZE + 1) if value.bit_length() > 1000 else str(value)  # str() refuses huge integers
    return value.__name__ if isinstance(value, type) else str(value).strip()  # a type is such as np.float32


def _problem(values: dict[str, Any]) -> Problem:
    """Adds the cells to a problem one group at a time, so that a clash is blamed on its own column."""
    bias, activation = values.pop("bias", False), values.pop("activation", "")
    epilogue = Epilogue(values.pop("alpha", False), values.pop("beta", False))
    out_dtype, levels = values.pop("out_dtype", ""), values.pop("levels", ())
    values.setdefault("batch", math.prod(level.extent for level in levels))
    column = (
        "levels" if bounds(values["batch"]).hi > MAX_SIZE else "b_dtype" if "b_dtype" in values else "dtype"
    )
    try:
        problem = Problem(**values, epilogue=epilogue)
        if out_dtype:
            column = "out_dtype"
            problem = replace(problem, out_dtype=out_dtype)
        if bias:
            column = "bias"
            epilogue = epilogue._replace(bias=problem.out_dtype if bias is True else bias)
            problem = replace(problem, epilogue=epilogue)
        if activation:
            column = "activation"
            problem = replace(problem, epilogue=epilogue._replace(activation=activation))
        column = "ldc"
        _check_result_layout(problem)
        if levels:
            column = "levels"
            problem = replace(problem, levels=merge_levels(levels))
            _check_result_layout(problem)
    except ValueError as error:
        raise ShapeError(f"column {column}: {error}") from None
    return _plainest(problem)


def _check_result_layout(problem: Problem) -> None:
    """A and B may overlap themselves, as sliding windows do, but each element of C needs its own place."""
    m, n = bounds(problem.m).hi, bounds(problem.n).hi
    if problem.ldc is None and not problem.levels:
        return
    axes = [(n if problem.ldc is None else abs(problem.ldc), m)]
    axes += [(abs(level.c), level.extent) for level in problem.levels]
    reach = n
    for stride, extent in sorted(axis for axis in axes if axis[1] > 1):
        if stride < reach:
            raise ValueError(f"a stride of {stride} makes the result overlap itself; {reach} is the least")
        reach += stride * (extent - 1)


def _plainest(problem: Problem) -> Problem:
    """Drops what only spells out the dense layout, so that equal layouts are one problem."""
    p = problem
    stored = {
        "lda": (p.k, p.m) if p.transpose_a else (p.m, p.k),
        "ldb": (p.n, p.k) if p.transpose_b else (p.k, p.n),
        "ldc": (p.m, p.n),
    }
    changes: dict[str, Any] = {
        name: None
        for name, (rows, columns) in stored.items()
        if getattr(p, name) is not None and (rows == 1 or getattr(p, name) == columns)
    }
    if p.levels or (p.batch == 1 and p.broadcast):
        changes["broadcast"] = p.geometry().broadcast
    p = replace(p, **changes) if changes else p
    if p.levels and not p.is_dynamic and (dense := replace(p, levels=())).geometry().levels == p.levels:
        return dense
    return p
