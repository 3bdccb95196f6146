"""cuBLAS's strided batched GEMM, called directly: CuPy's wrapper refuses to be captured in a graph."""

import ctypes
import functools
import threading
import weakref
from ctypes import c_int, c_int64, c_void_p
from typing import Any

from gemmtune.backends.cuda.compiler import INSTALL
from gemmtune.errors import GemmtuneError

DATA_TYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "int8": 3,
    "complex64": 4,
    "complex128": 5,
    "int32": 10,
    "bfloat16": 14,
}

CUBLAS_COMPUTE_32F = 68
CUBLAS_COMPUTE_64F = 70
CUBLAS_COMPUTE_32I = 72
CUBLAS_COMPUTE_32F_FAST_TF32 = 77
CUBLAS_GEMM_DEFAULT = -1
CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
CUBLAS_STATUS_NOT_SUPPORTED = 15

_MATRIX = (c_void_p, c_int, c_int64, c_int64)  # address, type, leading dimension, batch stride
SIGNATURES = {
    "cublasCreate_v2": (c_void_p,),
    "cublasDestroy_v2": (c_void_p,),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasGemmStridedBatchedEx_64": (
        *(c_void_p, c_int, c_int, c_int64, c_int64, c_int64),  # handle, transposes, m, n, k
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),  # alpha, A, B, beta, C
        *(c_int64, c_int, c_int),  # batch, compute type, algorithm
    ),
}

_this_thread = threading.local()


class Unsupported(RuntimeError):
    """cuBLAS has no kernel for these types with these sizes or this alignment."""


def compute_type(sum_dtype: str, allow_tf32: bool) -> int:
    import cupy

    if cupy.cuda.runtime.is_hip:  # which is told the type of the sums instead
        return DATA_TYPES[sum_dtype]
    if sum_dtype in ("float32", "complex64"):
        return CUBLAS_COMPUTE_32F_FAST_TF32 if allow_tf32 else CUBLAS_COMPUTE_32F
    return CUBLAS_COMPUTE_32I if sum_dtype == "int32" else CUBLAS_COMPUTE_64F


class Handle:
    """One thread's cuBLAS on one device."""

    def __init__(self, cuda: Any) -> None:
        self._current_stream, self._library = cuda.get_current_stream, _library()
        self._handle, self._stream = c_void_p(), 0
        _check(self._library.cublasCreate_v2(ctypes.byref(self._handle)))
        weakref.finalize(self, self._library.cublasDestroy_v2, self._handle).atexit = False
        # Otherwise a split K may be summed in the result's 16-bit type.
        _check(
            self._library.cublasSetMathMode(self._handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        )

    def gemm(self, *arguments: int) -> None:
        """Takes those of cublasGemmStridedBatchedEx between the handle and the algorithm."""
        if (stream := self._current_stream().ptr) != self._stream:
            _check(self._library.cublasSetStream_v2(self._handle, stream))
            self._stream = stream
        _check(self._library.cublasGemmStridedBatchedEx_64(self._handle, *arguments, CUBLAS_GEMM_DEFAULT))


class RocmHandle:
    """rocBLAS, by way of CuPy."""

    def __init__(self, cuda: Any) -> None:
        self._cublas, self._handle = cuda.cublas, cuda.get_cublas_handle()

    def gemm(self, *arguments: int) -> None:
        try:
            self._cublas.gemmStridedBatchedEx(self._handle, *arguments, CUBLAS_GEMM_DEFAULT)
        except self._cublas.CUBLASError as error:
            raise Unsupported(str(error)) from None


def handle(cuda: Any) -> Handle | RocmHandle:
    """This thread's, for the current device. Takes the module `cupy.cuda`."""
    handles, key = vars(_this_thread), cuda.runtime.getDevice()
    if key not in handles:
        handles[key] = (RocmHandle if cuda.runtime.is_hip else Handle)(cuda)
    return handles[key]


@functools.cache
def _library() -> ctypes.CDLL:
    from cuda import pathfinder

    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise GemmtuneError(f"cuBLAS cannot be found; get it with: {INSTALL}") from None
    for name, parameters in SIGNATURES.items():
        getattr(library, name).argtypes = parameters
    return library


def _check(status: int) -> None:
    if status:
        raise (Unsupported if status == CUBLAS_STATUS_NOT_SUPPORTED else RuntimeError)(
            f"cuBLAS failed with status {status}"
        )
