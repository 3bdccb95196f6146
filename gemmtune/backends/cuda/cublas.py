"""The baseline, which takes every problem, stride and address.

cuBLAS works on the operands where they lie if it can. If not, an operand is packed first, or the sums go
to scratch, from where a kernel of ours applies the epilogue and rounds once.
"""

import contextlib
import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gemmtune import dtypes
from gemmtune.backends import Array, Launch
from gemmtune.backends.cuda import libcublas
from gemmtune.backends.cuda.call import BoundFunction
from gemmtune.backends.cuda.device import scratch
from gemmtune.backends.cuda.launch import Module, load_module
from gemmtune.backends.cuda.program import LibraryProgram, Stored, stored
from gemmtune.geometry import Geometry
from gemmtune.problem import PLAIN, Problem
from gemmtune.target import Target

_INT8_ALIGNMENT_BYTES = 4

#: These stay loaded, as a graph may have captured them. They are few, since they take any size.
_helpers: set[Module] = set()


class LibraryKernel:
    def __init__(self, program: LibraryProgram, target: Target, cache: bool) -> None:
        self._program, self._target, self._cache = program, target, cache

    def _function(self, name: str) -> Any:
        """Loaded on demand: most calls need none of our kernels, and so no compiler."""
        module = load_module(self._program.source, self._target, self._cache)
        _helpers.add(module)
        return module.function(name)

    def bind(self, geometry: Geometry) -> Launch:
        problem = self._program.problem

        @functools.cache
        def route(widen: bool = False, finish: bool = False) -> _Route:
            return _Route(problem, geometry, self._function, widen, finish)

        def floats(a: Array, b: Array, out: Array, bias: Array | None, alpha: float, beta: float) -> None:
            # With alpha 0 cuBLAS skips the product, and with it any NaN.
            route(finish=alpha == 0).run(a, b, out, bias, alpha, beta)

        if not dtypes.is_integer(problem.dtype):
            return floats

        native = problem.dtype == "int8" and all(
            _is_walkable(operand) and math.gcd(operand.ld, *operand.strides) % _INT8_ALIGNMENT_BYTES == 0
            for operand in stored(problem, geometry)[:2]
        )

        def integers(a: Array, b: Array, out: Array, bias: Array | None, alpha: float, beta: float) -> None:
            if native and not (a.data.ptr | b.data.ptr) % _INT8_ALIGNMENT_BYTES:
                with contextlib.suppress(libcublas.Unsupported):  # its other rules vary with the GPU
                    return route().run(a, b, out, bias, alpha, beta)
            return route(widen=True).run(a, b, out, bias, alpha, beta)

        return integers


class _Route:
    """One way through: perhaps pack A and B, multiply, perhaps finish.

    `widen` packs bytes as doubles, which hold any sum of fewer than 2^38 products exactly.
    """

    def __init__(
        self, problem: Problem, geometry: Geometry, function: Callable[[str], Any], widen: bool, finish: bool
    ) -> None:
        operands = list(stored(problem, geometry))
        in_dtype = "float64" if widen else problem.dtype
        sum_dtype = dtypes.accumulator(in_dtype)

        self._packs: list[tuple[int, BoundFunction, int]] = []  # the operand, its kernel, its copy's bytes
        for index, name in enumerate("ab"):
            operand = operands[index]
            if widen or not _is_walkable(operand):
                distinct = geometry._replace(levels=tuple(x for x in geometry.levels if getattr(x, name)))
                count = distinct.batch * operand.rows * operand.columns
                pack = BoundFunction.over_elements(function(f"pack_{name}"), problem, distinct, count)
                self._packs.append((index, pack, count * dtypes.ITEMSIZE[in_dtype]))
                operands[index] = operand.packed()

        epilogue = problem.epilogue
        if dtypes.is_integer(
            problem.dtype
        ):  # cuBLAS scales no integers, and would sum in a float result's type
            finish = widen or epilogue != PLAIN or problem.out_dtype != sum_dtype
        self._finish: BoundFunction | None = None
        if finish or epilogue.bias or epilogue.activation or not _is_walkable(operands[2]):
            count = geometry.batch * geometry.m * geometry.n
            kernel = function("finish_widened" if widen else "finish")
            self._finish = BoundFunction.over_elements(kernel, problem, geometry, count)
            self._sums_bytes = count * dtypes.ITEMSIZE[sum_dtype]
            operands[2] = operands[2].packed()

        types = in_dtype, in_dtype, sum_dtype if self._finish else problem.out_dtype
        self._multiply = _Product(problem, geometry, operands, types)

    def run(self, a: Array, b: Array, out: Array, bias: Array | None, alpha: float, beta: float) -> None:
        given = a.data.ptr, b.data.ptr, out.data.ptr
        if not (self._packs or self._finish):
            return self._multiply(*given, alpha, beta)
        with contextlib.ExitStack() as held:
            inputs = list(given[:2])
            for index, pack, nbytes in self._packs:
                inputs[index] = held.enter_context(scratch(nbytes))
                pack.launch(*given, 0, inputs[index], 1, 0)
            if self._finish is None:
                return self._multiply(inputs[0], inputs[1], given[2], alpha, beta)
            sums = held.enter_context(scratch(self._sums_bytes))
            self._multiply(inputs[0], inputs[1], sums, 1, 0)
            return self._finish.launch(*given, 0 if bias is None else bias.data.ptr, sums, alpha, beta)


def _is_walkable(operand: Stored) -> bool:
    return (operand.rows == 1 or operand.ld >= operand.columns) and min(operand.strides, default=0) >= 0


class _Product:
    """Calls to cuBLAS, which walks the longest batch level. The host walks the others."""

    def __init__(
        self, problem: Problem, geometry: Geometry, operands: list[Stored], types: tuple[str, ...]
    ) -> None:
        import cupy

        self._cuda = cupy.cuda
        extents = [level.extent for level in geometry.levels] or [1]
        longest = extents.index(max(extents))
        self._extents = [extent for axis, extent in enumerate(extents) if axis != longest]
        self._steps_bytes, self._layouts = [], []
        for operand, dtype in zip(operands, types, strict=True):
            strides = [stride for _, stride in operand.levels] or [0]
            ld = operand.ld if operand.rows > 1 else operand.columns
            self._layouts.append((libcublas.DATA_TYPES[dtype], ld, strides.pop(longest)))
            self._steps_bytes.append([stride * dtypes.ITEMSIZE[dtype] for stride in strides])
        # cuBLAS is column-major, so it is asked for the transpose: Cᵀ = Bᵀ·Aᵀ.
        self._shape = int(problem.transpose_b), int(problem.transpose_a), geometry.n, geometry.m, geometry.k
        sum_dtype = dtypes.accumulator(types[0])
        allow_tf32 = problem.allow_tf32 and problem.dtype in ("float32", "complex64")
        self._batch_and_type = max(extents), libcublas.compute_type(sum_dtype, allow_tf32)
        part: dict[str, Any] = {
            "int32": ctypes.c_int32,
            "float32": ctypes.c_float,
            "complex64": ctypes.c_float,
        }
        self._scalars = (
            part.get(sum_dtype, ctypes.c_double) * 4
        )  # alpha and beta, each with an imaginary part
        self._is_integer = sum_dtype == "int32"

    def __call__(self, a: int, b: int, c: int, alpha: float, beta: float) -> None:
        gemm = libcublas.handle(self._cuda).gemm
        scalars = self._scalars(1, 0, 0, 0) if self._is_integer else self._scalars(alpha, 0, beta, 0)
        alpha_at = ctypes.addressof(scalars)
        beta_at = alpha_at + ctypes.sizeof(scalars) // 2
        a_layout, b_layout, c_layout = self._layouts
        for to_a, to_b, to_c in self._offsets_bytes():
            gemm(
                *self._shape,
                alpha_at,
                b + to_b,
                *b_layout,
                a + to_a,
                *a_layout,
                beta_at,
                c + to_c,
                *c_layout,
                *self._batch_and_type,
            )

    def _offsets_bytes(self) -> Iterable[Sequence[int]]:
        if not self._extents:
            return ((0, 0, 0),)
        return (
            [sum(map(math.prod, zip(index, steps, strict=True))) for steps in self._steps_bytes]
            for index in itertools.product(*map(range, self._extents))
        )
