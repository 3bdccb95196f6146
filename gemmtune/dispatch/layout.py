"""NumPy's rules for the shapes of a product, and the geometry that strides then give."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

from gemmtune.geometry import Geometry, merge_levels

Shape = tuple[int, ...]


class Sizes(NamedTuple):
    batch: tuple
    m: Any
    n: Any
    k: Any
    result: tuple  # without the axis that a 1-D operand lacks


def product_sizes(a: tuple, b: tuple, transpose_a: bool, transpose_b: bool) -> Sizes:
    """None stands for a size that is not known. Transposing a 1-D operand changes nothing."""
    if not a or not b:
        raise _mismatch(a, b, transpose_a, transpose_b, "a scalar is no matrix")
    m, k = (1, a[0]) if len(a) == 1 else (a[-1], a[-2]) if transpose_a else a[-2:]
    b_k, n = (b[0], 1) if len(b) == 1 else (b[-1], b[-2]) if transpose_b else b[-2:]
    if k != b_k and k is not None and b_k is not None:
        raise _mismatch(a, b, transpose_a, transpose_b, f"their inner sizes are {k} and {b_k}")
    batch = a[:-2] if a[:-2] == b[:-2] else _broadcast(a[:-2], b[:-2])
    if batch is None:
        raise _mismatch(a, b, transpose_a, transpose_b, "their batch axes do not broadcast")
    return Sizes(batch, m, n, k, batch + (m,) * (len(a) > 1) + (n,) * (len(b) > 1))


def _broadcast(x: tuple, y: tuple) -> tuple | None:
    x, y = (1,) * (len(y) - len(x)) + x, (1,) * (len(x) - len(y)) + y
    if any(len({p, q} - {1, None}) > 1 for p, q in zip(x, y, strict=True)):
        return None
    return tuple(q if p == 1 or (p is None and q != 1) else p for p, q in zip(x, y, strict=True))


def _mismatch(a: tuple, b: tuple, transpose_a: bool, transpose_b: bool, why: str) -> ValueError:
    names = [f"{shape}{' transposed' * bool(flag)}" for shape, flag in ((a, transpose_a), (b, transpose_b))]
    return ValueError(f"cannot multiply shapes {names[0]} and {names[1]}: {why}")


def result_shape(
    a: Sequence[int | None], b: Sequence[int | None], *, transpose_a: bool = False, transpose_b: bool = False
) -> tuple[int | None, ...]:
    """The shape of `matmul` on operands of these shapes. None is a size that is not known."""
    a, b = tuple(a), tuple(b)
    if not all(size is None or isinstance(size, numbers.Integral) for size in a + b):
        raise TypeError(f"the sizes in {a} and {b} must be integers or None")
    if any(size is not None and size < 0 for size in a + b):
        raise ValueError(f"the sizes in {a} and {b} must not be negative")
    return product_sizes(a, b, transpose_a, transpose_b).result


def with_out(sizes: Sizes, out: Shape) -> Sizes:
    """As in NumPy, the product may be broadcast along `out`'s batch axes."""
    if out == sizes.result:
        return sizes
    batch = out[: max(0, len(out) - len(sizes.result) + len(sizes.batch))]
    if out[len(batch) :] != sizes.result[len(sizes.batch) :] or _broadcast(batch, sizes.batch) != batch:
        raise ValueError(f"out has shape {out}, but the product has shape {sizes.result}")
    return sizes._replace(batch=batch, result=out)


def check_bias(sizes: Sizes, bias: Shape) -> None:
    if bias[-2:] not in ((sizes.n,), (1, sizes.n)) or _broadcast(bias[:-2], sizes.batch) != sizes.batch:
        forms = f"({sizes.n},) or (..., 1, {sizes.n})"
        raise ValueError(f"bias has shape {bias}, but a product of shape {sizes.result} takes {forms}")


def steps_of(array: Any, rank: int) -> list[int]:
    """An aligned array's strides in elements, as `rank` axes. An axis that it lacks or broadcasts has 0."""
    steps, shape, itemsize = [0] * rank, array.shape, array.itemsize
    axis = -len(shape)
    for stride in array.strides:
        if shape[axis] > 1:
            steps[axis] = stride // itemsize
        axis += 1
    return steps


def dense_steps(shape: Shape) -> list[int]:
    steps, step = [0] * len(shape), 1
    for axis in range(len(shape) - 1, -1, -1):
        steps[axis] = step
        step *= shape[axis]
    return steps


def geometry_of(sizes: Sizes, a: list[int], b: list[int], c: list[int], bias: list[int]) -> Geometry:
    """From the steps of (..., m, k), (..., k, n), (..., m, n) and (..., 1, n). It may not be walkable."""
    batch, m, n, k, _ = sizes
    levels = merge_levels(zip(batch, a, b, c, bias, strict=False))
    # An axis of extent 1 gets the stride that it would have in a dense operand.
    a_row, a_col = a[-2] if m > 1 else 1 if a[-1] != 1 and k > 1 else k, a[-1] if k > 1 else 1
    b_row, b_col = b[-2] if k > 1 else 1 if b[-1] != 1 and n > 1 else n, b[-1] if n > 1 else 1
    return Geometry(m, n, k, a_row, a_col, b_row, b_col, c[-2] if m > 1 else n, levels)
