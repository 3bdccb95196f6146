"""Sizes that keep changing become ranges, so that a decode loop is two rows and not two thousand."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from gemmtune.problem import MAX_SIZE, SIZES, Problem, Span, bounds
from gemmtune.shapes import Shape, merge_shapes

#: Rows that differ only in so many sizes are joined once there are this many. The more sizes differ, the
#: likelier it is that the rows are unrelated, and the more a range holds that the program never runs.
_LEAST_ROWS = {1: 5, 2: 8, 3: 24, 4: 64}

_LEADING_DIMENSIONS = ("lda", "ldb", "ldc")


def with_ranges(shapes: Iterable[Shape]) -> list[Shape]:
    """A range takes in later rows of its family. A row that someone has named stays as it is."""
    rows = merge_shapes(shapes)
    named, rows = [x for x in rows if x.name], [x for x in rows if not x.name]
    for count in _LEAST_ROWS:
        for changing in itertools.combinations(SIZES, count):
            families = defaultdict(list)
            for row in rows:
                families[_family(row.problem, changing)].append(row)
            rows = [row for family in families.values() for row in _joined(family, changing)]
    return merge_shapes(named + rows)


def _family(problem: Problem, changing: tuple[str, ...]) -> tuple:
    """All but the changing sizes, and the strides, which change with them."""
    ignored = (*changing, *_LEADING_DIMENSIONS, "levels")
    return tuple(value for name, value in vars(problem).items() if name not in ignored)


def _joined(family: list[Shape], changing: tuple[str, ...]) -> list[Shape]:
    if len(family) == 1:
        return family
    sizes = {tuple(getattr(row.problem, name) for name in changing) for row in family}
    has_range = any(all(isinstance(size, Span) for size in each) for each in sizes)
    if len(sizes) < _LEAST_ROWS[len(changing)] and not has_range:
        return family
    fields: dict[str, Any] = {"levels": ()}
    for name, column in zip(changing, zip(*sizes, strict=True), strict=True):
        lo, hi = min(bounds(size).lo for size in column), max(bounds(size).hi for size in column)
        fields[name] = lo if lo == hi else Span(lo, hi)
    for name in _LEADING_DIMENSIONS:
        if len({getattr(row.problem, name) for row in family}) > 1:
            fields[name] = None
    calls = min(sum(row.calls for row in family), MAX_SIZE)
    return [Shape(replace(family[0].problem, **fields), calls=calls)]
