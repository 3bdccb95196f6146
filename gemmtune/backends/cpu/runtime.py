"""Loads the pool, the allocator and the entry points, once a process, and hands them to Python."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gemmtune.backends.cpu import allocator, compiler, entry, pool
from gemmtune.codegen import Module
from gemmtune.errors import CompileError
from gemmtune.target import Target

METH_FASTCALL = 0x80
_NUMPY_API = {"PyArray_NewFromDescr": 94, "PyDataMem_SetHandler": 304}  # places in NumPy's table of functions
_FORKED_WITHOUT_EXEC = 0x40  # among the kernel's flags for a process


class MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _MemoryHandler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        ("functions", ctypes.c_void_p * 4),
    )


def python_api(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Runtime:
    """See `entry` for what `run`, `empty` and `call` do."""

    pack_shape = staticmethod(entry.pack_shape)

    def __init__(self, target: Target) -> None:
        if object.__basicsize__ != 16:
            raise CompileError("this build of Python lays out its objects in another way")
        module = Module(target)
        pool.add_pool(module)
        allocator.add_allocator(module)
        entry.add_entries(module)
        exports = ("pool_settings", "pool_state", "imports", *allocator.FUNCTIONS, *entry.FUNCTIONS)
        self._symbols = compiler.link(compiler.cached_object(str(module), target), *exports)
        self._symbols.detach()  # results and worker threads outlive the interpreter's modules
        self._settings = (ctypes.c_int64 * 4).from_address(self._symbols["pool_settings"])
        self._sought_openmp = False
        self._fill_imports()
        self._methods = [
            MethodDef(name.encode(), self._symbols[name], METH_FASTCALL) for name in entry.FUNCTIONS
        ]
        new_function = python_api("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
        self.run, self.empty, self.call = (new_function(ctypes.byref(x), None, None) for x in self._methods)

        libc = ctypes.CDLL(None)
        libc.pthread_key_create(ctypes.byref(self._settings, 8 * pool.SCRATCH_KEY), libc.free)
        os.register_at_fork(after_in_child=self._forget_threads)
        python_api("Py_IncRef", None, ctypes.py_object)(self)

    def _fill_imports(self) -> None:
        functions = (ctypes.c_void_p * 4)(*(self._symbols[name] for name in allocator.FUNCTIONS))
        self._handler = _MemoryHandler(b"gemmtune", 1, None, functions)
        self._capsule_name = b"mem_handler"
        new_capsule = python_api("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
        self._capsule = new_capsule(ctypes.byref(self._handler), self._capsule_name, None)
        objects = {"ndarray": np.ndarray, "float": float, "int": int, "None": None, "handler": self._capsule}
        objects |= {"NotImplemented": NotImplemented, "MemoryError": MemoryError}

        capsule_pointer = python_api(
            "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        numpy_api = capsule_pointer(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
        table = ctypes.cast(numpy_api, ctypes.POINTER(ctypes.c_int64))
        addresses = [table[_NUMPY_API[x]] if x in _NUMPY_API else id(objects[x]) for x in entry.IMPORTS]
        (ctypes.c_int64 * len(addresses)).from_address(self._symbols["imports"])[:] = addresses

    def join_torch(self, threads: int) -> None:
        """Moves to torch's OpenMP pool once torch is loaded, since two spinning pools starve each other."""
        self._settings[pool.OPENMP_THREADS] = threads
        if self._sought_openmp or "torch._C" not in sys.modules:
            return
        self._sought_openmp = True
        # A forked child has OpenMP's bookkeeping without its threads, and would wait for them for ever.
        if int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC:
            return
        torch = ctypes.CDLL(sys.modules["torch._C"].__file__)
        if hasattr(torch, "GOMP_parallel"):
            self._settings[pool.OPENMP_RANK] = _address(torch.omp_get_thread_num)
            self._settings[pool.OPENMP] = _address(torch.GOMP_parallel)

    def _forget_threads(self) -> None:
        self._settings[pool.OPENMP] = 0
        ctypes.memset(self._symbols["pool_state"], 0, 8 * pool.STATE_WORDS)


_runtime: Runtime | None = None
_loading = threading.Lock()


def runtime(target: Target) -> Runtime:
    global _runtime
    if _runtime is None:
        with _loading:
            _runtime = _runtime or Runtime(replace(target, features=frozenset()))
    return _runtime
