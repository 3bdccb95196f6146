"""cuBLAS and the driver's tensor maps, which hold their callers to the documented rules."""

import contextlib
import ctypes
import struct
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

from gemmtune import dtypes
from gemmtune.backends.cuda import compiler, libcublas

from . import cuda

_INVALID_VALUE, _NOT_SUPPORTED = 7, 15
_TYPES = {
    0: "float32",
    1: "float64",
    2: "float16",
    3: "int8",
    4: "complex64",
    5: "complex128",
    10: "int32",
    14: "bfloat16",
}

#: By the types of the operands and of the result, the compute types that cublasGemmEx's table allows.
_COMPUTE_TYPES = {
    **{(half, out): (68,) for half in ("float16", "bfloat16") for out in (half, "float32")},
    **{(name, name): (68, 77) for name in ("float32", "complex64")},
    **{(name, name): (70,) for name in ("float64", "complex128")},
    ("int8", "int32"): (72,),
}

_handles = [None]
_compile_source, _encode = compiler.compile_source, driver.cuTensorMapEncodeTiled


def _create(pointer):
    ctypes.c_void_p.from_address(pointer).value = len(_handles)
    _handles.append(SimpleNamespace(stream=0, math_mode=0))
    return 0


def _setter(name):
    return lambda handle, value: setattr(_handles[handle], name, value or 0) or 0


def _at(address, dtype, shape=(), strides=()):
    dtype = dtypes.to_numpy(dtype)
    first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype)
    return np.lib.stride_tricks.as_strided(first, shape, [stride * dtype.itemsize for stride in strides])


def _gemm(handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
    """Column-major."""
    a, b, beta, c, (batch, compute, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    matrices = []
    for (address, kind, ld, stride), rows, columns, transpose in (
        (a, m, k, transpose_a),
        (b, k, n, transpose_b),
        (c, m, n, 0),
    ):
        if ld < (columns if transpose else rows) or stride < 0 or algorithm != -1:
            return _INVALID_VALUE
        matrices.append(
            _at(address, _TYPES[kind], (batch, rows, columns), (stride, *((ld, 1) if transpose else (1, ld))))
        )
    x, y, z = matrices
    if x.dtype != y.dtype or compute not in _COMPUTE_TYPES.get((x.dtype.name, z.dtype.name), ()):
        return _NOT_SUPPORTED
    if compute == 72 and (any(operand[i] % 4 for operand in (a, b) for i in (0, 2, 3)) or m % 4 or k % 4):
        return _NOT_SUPPORTED
    summed = dtypes.accumulator(x.dtype.name)
    alpha, beta = _at(alpha, summed).copy(), _at(beta, summed).copy()
    # cuBLAS is free to do what it has not been forbidden, and the stand-in does the worst.
    carried = z.dtype if not _handles[handle].math_mode & 16 else summed

    def widened(operand):
        wide = operand.astype(summed, order="C")
        return (wide.view(np.uint32) & 0xFFFFE000).view(summed) if compute == 77 else wide

    def multiply():
        with np.errstate(all="ignore"):
            total = alpha * (widened(x) @ widened(y)).astype(carried) if alpha else np.zeros(z.shape, summed)
            z[...] = total + beta * z.astype(summed) if beta else total

    cuda._state.launches.append("cublas")
    cuda.Stream._all[_handles[handle].stream]._queue(multiply)
    return 0


_FUNCTIONS = {
    "cublasCreate_v2": _create,
    "cublasDestroy_v2": lambda handle: 0,
    "cublasSetMathMode": _setter("math_mode"),
    "cublasSetStream_v2": _setter("stream"),
    "cublasGemmStridedBatchedEx_64": _gemm,
}
_cublas = SimpleNamespace(
    **{
        name: ctypes.CFUNCTYPE(ctypes.c_int, *libcublas.SIGNATURES[name])(body)
        for name, body in _FUNCTIONS.items()
    }
)


def _encode_tiled(*arguments):
    with contextlib.suppress(RuntimeError):  # the real binding checks the types before it misses the driver
        _encode(*arguments)
    kind, rank, address, *lists, interleave, swizzle, _, fill = arguments
    extents, strides, box, steps = ([int(value) for value in values] for values in lists)
    assert (kind.name[-6:], swizzle.name[-4:], int(interleave), int(fill)) == ("UINT16", "128B", 0, 0)
    assert (len(extents), len(strides), len(box), steps) == (rank, rank - 1, rank, [1] * rank)
    is_valid = (
        address % 16 == 0
        and all(0 < extent <= 2**32 for extent in extents)
        and all(stride % 16 == 0 and stride < 2**40 for stride in strides)
        and all(0 < side <= 256 for side in box)
        and 2 * box[0] == 128
    )
    tensor_map, fields = driver.CUtensorMap(), struct.pack("10Q5I", address, *extents, *strides, *box)
    ctypes.memmove(tensor_map.getPtr(), fields, len(fields))
    return driver.CUresult(0 if is_valid else 1), tensor_map


def _compile_with_source(source, target):
    """NVRTC still compiles it, but the emulator runs the source."""
    compiled = _compile_source(source, target)
    return compiled._replace(cubin=compiled.cubin + cuda._SOURCE_FOLLOWS + source.encode())


def install(set_attribute):
    set_attribute(compiler, "compile_source", _compile_with_source)
    set_attribute(driver, "cuTensorMapEncodeTiled", _encode_tiled)
    set_attribute(libcublas, "_library", lambda: _cublas)
