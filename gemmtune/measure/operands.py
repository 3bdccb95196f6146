"""Random operands that lie in memory as a problem says, with poison in every gap."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gemmtune import dtypes
from gemmtune.backends import Array, Launch
from gemmtune.geometry import Geometry
from gemmtune.problem import Problem

#: Poison before and after `out`. A multiple of any allocator's alignment, so it shifts none.
MARGIN_BYTES = 512

#: Random values repeat with this period, so a large operand fills at the speed of a copy.
#: It is prime, so that no stride or wrapped offset lands on the same values.
_PERIOD = 65521

#: No zeros: every term of a sum counts, so a kernel that drops one is wrong.
_SMALL_INTEGERS = (-3, -2, -1, 1, 2, 3)


class Layout(NamedTuple):
    """Where an array lies in a flat buffer, in elements. A broadcast axis has extent 1."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    margin: int = 0

    @property
    def offset(self) -> int:
        return self.margin - sum(reach for reach in self._reaches() if reach < 0)

    @property
    def size(self) -> int:
        return 1 + 2 * self.margin + sum(map(abs, self._reaches()))

    @property
    def nbytes(self) -> int:
        return self.size * dtypes.ITEMSIZE[self.dtype]

    def view(self, flat: Array) -> Array:
        module = np if isinstance(flat, np.ndarray) else importlib.import_module("cupy")
        strides = tuple(stride * flat.itemsize for stride in self.strides)
        return module.lib.stride_tricks.as_strided(flat[self.offset :], self.shape, strides)

    def _reaches(self) -> list[int]:
        return [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]


def layouts(problem: Problem, geometry: Geometry, margin_bytes: int = MARGIN_BYTES) -> dict[str, Layout]:
    """Of "a", "b", "out" and, if the epilogue has one, "bias"."""
    m, n, k, a_row, a_col, b_row, b_col, c_row, levels = geometry

    def layout(operand: str, dtype: str, shape: tuple[int, int], strides: tuple[int, int]) -> Layout:
        steps = [getattr(level, operand) for level in levels]
        extents = [level.extent if step else 1 for level, step in zip(levels, steps, strict=True)]
        return Layout(dtype, (*extents, *shape), (*steps, *strides))

    out = layout("c", problem.out_dtype, (m, n), (c_row, 1))
    found = {
        "a": layout("a", problem.dtype, (m, k), (a_row, a_col)),
        "b": layout("b", problem.b_dtype, (k, n), (b_row, b_col)),
        "out": out._replace(margin=margin_bytes // dtypes.ITEMSIZE[out.dtype]),
    }
    if problem.epilogue.bias:
        found["bias"] = layout("bias", problem.epilogue.bias, (1, n), (n, 1))
    return found


@dataclass(frozen=True)
class Operands:
    """The arguments of one call. The arrays are views of `buffers`, shaped as `matmul` takes them."""

    problem: Problem
    layouts: dict[str, Layout]
    buffers: dict[str, Array]
    reals: bool

    @property
    def a(self) -> Array:
        return self._view("a")

    @property
    def b(self) -> Array:
        return self._view("b")

    @property
    def out(self) -> Array:
        return self._view("out")

    @property
    def bias(self) -> Array | None:
        return self._view("bias") if "bias" in self.buffers else None

    @property
    def alpha(self) -> float:
        return 2.0 if self.problem.epilogue.alpha else 1.0

    @property
    def beta(self) -> float:
        """Minus one, so that `out` stays bounded however often a kernel is run on it."""
        return -1.0 if self.problem.epilogue.beta else 0.0

    @property
    def arguments(self) -> tuple[Array, Array, Array, Array | None, float, float]:
        return self.a, self.b, self.out, self.bias, self.alpha, self.beta

    def moved(self, place: Callable[[np.ndarray], Array]) -> "Operands":
        """The same values in other memory, such as a device's or one between guard pages."""
        return replace(self, buffers={name: place(flat) for name, flat in self.buffers.items()})

    def run(self, launch: Launch) -> None:
        launch(*self.arguments)

    def _view(self, name: str) -> Array:
        return self.layouts[name].view(self.buffers[name])


def make_operands(
    problem: Problem,
    geometry: Geometry | None = None,
    *,
    reals: bool = False,
    seed: int = 0,
    margin_bytes: int = MARGIN_BYTES,
) -> Operands:
    """Operands on the host, for an un-lowered problem.

    They hold small integers, whose product is exact in every type; with `reals`, numbers from -1 to 1,
    or an 8-bit type's whole range. `out` holds poison unless the epilogue reads it.
    """
    rng = np.random.default_rng(seed)
    placed = layouts(problem, geometry or problem.geometry(), margin_bytes)
    buffers = {}
    for name, layout in placed.items():
        count = math.prod(layout.shape)
        if name == "out" and not problem.epilogue.beta:
            buffers[name] = _poison(layout)
        elif _is_dense(layout):
            buffers[name] = _random(rng, layout.dtype, count, reals)
        else:
            buffers[name] = _poison(layout)
            layout.view(buffers[name])[...] = _random(rng, layout.dtype, count, reals).reshape(layout.shape)
    return Operands(problem, placed, buffers, reals)


def _is_dense(layout: Layout) -> bool:
    """Whether the array covers its buffer, each element once."""
    covered = 1
    for stride, extent in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if extent > 1 and stride != covered:
            return False
        covered *= extent
    return covered == layout.size


def _poison(layout: Layout) -> np.ndarray:
    """NaN, which spoils any sum that reads it; for integers, a number far from any result."""
    dtype = dtypes.to_numpy(layout.dtype)
    value = np.iinfo(dtype).max - 4 if dtypes.is_integer(layout.dtype) else np.nan
    return np.full(layout.size, value, dtype)


def _random(rng: np.random.Generator, dtype: str, count: int, reals: bool) -> np.ndarray:
    def draw() -> np.ndarray:
        size = min(count, _PERIOD)
        if not reals:
            values = rng.choice(_SMALL_INTEGERS, size)
            return abs(values) if dtype == "uint8" else values
        if dtypes.is_integer(dtype):
            return rng.integers(-128, 128, size)  # wraps to the whole range of uint8
        return rng.uniform(-1, 1, size)

    period = (draw() + 1j * draw() if dtypes.is_complex(dtype) else draw()).astype(dtypes.to_numpy(dtype))
    values = np.empty(count, period.dtype)
    whole = count - count % period.size
    values[:whole].reshape(-1, period.size)[:] = period
    values[whole:] = period[: count - whole]
    return values
