"""Loads generated kernels and launches them, but never on operands that they cannot take."""

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from gemmtune import dtypes
from gemmtune.backends import Array, Launch
from gemmtune.backends.cuda import compiler
from gemmtune.backends.cuda.call import BoundFunction
from gemmtune.backends.cuda.device import scratch
from gemmtune.backends.cuda.program import GridProgram, Misfit, Stored, stored
from gemmtune.geometry import Geometry
from gemmtune.target import Target

_FREE_SHARED_BYTES = 48 * 1024  # a kernel must ask for more

_KEPT_TENSOR_MAPS = 256
_MAX_MAP_STRIDE_BYTES = 2**40


class Module:
    """A source's kernels on one device."""

    def __init__(self, source: str, target: Target, cache: bool) -> None:
        import cupy

        if cupy.cuda.runtime.is_hip:
            module = cupy.RawModule(code=source, options=("--std=c++17",))
        else:
            module = cupy.cuda.function.Module()
            module.load(compiler.cubin(source, target, cache))
        self.function: Callable[[str], Any] = functools.cache(module.get_function)


_modules: WeakValueDictionary[tuple[int, str], Module] = WeakValueDictionary()


def load_module(source: str, target: Target, cache: bool) -> Module:
    """Onto the current device. There is one copy of a source, for as long as anything holds it."""
    import cupy

    key = cupy.cuda.runtime.getDevice(), source
    return _modules.get(key) or _modules.setdefault(key, Module(source, target, cache))


class GeneratedKernel:
    def __init__(self, program: GridProgram, target: Target, cache: bool) -> None:
        from cupy.cuda import driver, runtime

        self._program = program
        self._module = load_module(program.source, target, cache)
        gemm = self._module.function("gemm")
        if program.shared_bytes > _FREE_SHARED_BYTES and not runtime.is_hip:
            driver.funcSetAttribute(
                gemm.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, program.shared_bytes
            )

    def bind(self, geometry: Geometry) -> Launch:
        """Raises `Misfit` for strides that the kernel cannot take. So does the launch, for addresses."""
        self._program.check(geometry)
        start = self._starter(geometry)
        a_mask, b_mask, c_mask = self._program.address_masks

        def launch(a: Array, b: Array, out: Array, bias: Array | None, alpha: float, beta: float) -> None:
            a_at, b_at, c_at = a.data.ptr, b.data.ptr, out.data.ptr
            if a_at & a_mask or b_at & b_mask or c_at & c_mask:
                raise Misfit("an operand's address is not aligned as the kernel needs")
            start(a_at, b_at, c_at, 0 if bias is None else bias.data.ptr, 0, alpha, beta)

        return launch

    def _starter(self, geometry: Geometry) -> Callable[..., None]:
        """Takes the arguments of `BoundFunction.launch`."""
        program, problem = self._program, self._program.problem
        blocks = min(program.tile.blocks(geometry.batch, geometry.m, geometry.n), program.persistent_blocks)
        gemm = BoundFunction(
            self._module.function("gemm"), problem, geometry, blocks, program.threads, program.shared_bytes
        )
        if program.tile.splits == 1:
            return gemm.launch

        results = geometry.batch * geometry.m * geometry.n
        finish = BoundFunction.over_elements(self._module.function("finish"), problem, geometry, results)
        nbytes = results * program.tile.splits * dtypes.ITEMSIZE[dtypes.accumulator(problem.dtype)]

        def in_two_passes(a: int, b: int, c: int, bias: int, _: int, alpha: float, beta: float) -> None:
            with scratch(nbytes) as sums:
                gemm.launch(a, b, c, bias, sums, alpha, beta)
                finish.launch(a, b, c, bias, sums, alpha, beta)

        return in_two_passes


class HopperKernel(GeneratedKernel):
    """Also passes tensor maps of A and B."""

    def _starter(self, geometry: Geometry) -> Callable[..., None]:
        start = super()._starter(geometry)
        a_map, b_map = (
            _tensor_maps(operand, self._program.box)
            for operand in stored(self._program.problem, geometry)[:2]
        )

        def with_maps(a: int, b: int, *rest: float) -> None:
            maps = a_map(a), b_map(b)
            start(a, b, *rest, (maps[0][0], maps[1][0]))

        return with_maps


def _tensor_maps(operand: Stored, box: int) -> Callable[[int], tuple[Any, Any]]:
    """Gives the kernel's argument for the operand at an address, and the map that it points into."""
    from cuda.bindings import driver
    from cupy.cuda.function import CPointer

    if operand.rows > 1 and operand.ld < operand.columns:
        raise Misfit("a tensor map's rows cannot overlap or run backwards")
    # An axis that is never walked gets extent 1, and a stride that is merely legal.
    axes = [(operand.rows, operand.ld), *reversed(operand.levels), *[(1, 0)] * 3][:4]
    extents = [operand.columns, *(extent if stride else 1 for extent, stride in axes)]
    strides = [stride * operand.itemsize if stride and extent > 1 else 16 for extent, stride in axes]
    if not all(0 < stride < _MAX_MAP_STRIDE_BYTES for stride in strides) or max(extents) > 2**31 - 2**10:
        raise Misfit("a tensor map cannot describe these strides")
    description = (
        [driver.cuuint64_t(extent) for extent in extents],
        [driver.cuuint64_t(stride) for stride in strides],
        [driver.cuuint32_t(side) for side in (box, box, 1, 1, 1)],
        [driver.cuuint32_t(1)] * 5,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )

    @functools.lru_cache(
        _KEPT_TENSOR_MAPS
    )  # encoding costs more than a launch, and allocators reuse addresses
    def at(address: int) -> tuple[Any, Any]:
        bits = driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16
        status, tensor_map = driver.cuTensorMapEncodeTiled(bits, 5, address, *description)
        if status:
            raise Misfit(f"the driver makes no tensor map of this operand ({status.name})")
        return CPointer(tensor_map.getPtr()), tensor_map

    return at
