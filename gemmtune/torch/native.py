"""Loads `entry`, once a process, and hands its functions to Python and to torch."""

import ctypes
import functools
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from gemmtune.backends import backend_for
from gemmtune.backends.cpu import compiler
from gemmtune.backends.cpu.runtime import METH_FASTCALL, MethodDef, python_api
from gemmtune.codegen import Module
from gemmtune.errors import CompileError, warn_once
from gemmtune.target import Target
from gemmtune.torch import entry, tensors

_METH_VARARGS_AND_KEYWORDS, _CALLING_CONVENTION = 0x3, 0x28F
_DESCRIBE = 5  # the place of `dltensor_from_py_object_no_sync` in DLPack's table, in its major version 1

#: What each stand-in replaces, and the offset in bytes at which that object points to its `PyMethodDef`.
_METHODS = {
    "matmul_function": (torch._C._VariableFunctions.matmul, 16),
    "matmul_method": (torch._C.TensorBase.matmul, 40),
    "matmul_operator": (torch._C.TensorBase.__matmul__, 40),
}


class Native:
    def __init__(self, target: Target) -> None:
        if object.__basicsize__ != 16 or tuple.__basicsize__ != 24:
            raise CompileError("this build of Python lays out its objects in another way")
        describe = _dlpack_table()[_DESCRIBE]
        module = Module(target)
        entry.add_entries(module, len(tensors.SETTINGS))
        binary = compiler.cached_object(str(module), target)
        self._symbols = compiler.link(binary, "imports", "call", *entry.STAND_INS)
        self._symbols.detach()
        self._imports = (ctypes.c_int64 * len(entry.IMPORTS)).from_address(self._symbols["imports"])
        self._call = MethodDef(b"call", self._symbols["call"], METH_FASTCALL)
        self._methods = {name: _definition(*place) for name, place in _METHODS.items()}
        self._originals = {name: method.function for name, method in self._methods.items()}

        objects = {"Tensor": torch.Tensor, "Parameter": torch.nn.Parameter, "float": float, "int": int}
        objects |= {
            "None": None,
            "True": True,
            "NotImplemented": NotImplemented,
            "settings": tensors.SETTINGS,
        }
        for name, python_object in objects.items():
            self._import(name, id(python_object))
        for name, original in self._originals.items():
            self._import(f"original_{name}", original)
        self._import("describe", describe)
        python_api("Py_IncRef", None, ctypes.py_object)(self)

    def _import(self, name: str, address: int) -> None:
        self._imports[entry.IMPORTS.index(name)] = address

    def bind(self, memo: dict, find_route: Callable[..., entry.Route]) -> Callable[..., Any]:
        new_function = python_api(
            "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
        )
        return new_function(ctypes.byref(self._call), (memo, find_route), None)

    def stand_in(self, offer: Callable[[torch.Tensor, torch.Tensor], Any]) -> None:
        """Swaps the C functions, so that the Python objects stay those that torch and its users know."""
        self._offer = offer
        self._import("offer", id(offer))
        for name, method in self._methods.items():
            if method.flags & _CALLING_CONVENTION == _METH_VARARGS_AND_KEYWORDS:
                method.function = self._symbols[name]

    def stand_down(self) -> None:
        for name, method in self._methods.items():
            method.function = self._originals[name]


def _definition(function: Any, offset: int) -> MethodDef:
    return MethodDef.from_address(ctypes.c_int64.from_address(id(function) + offset).value)


def _dlpack_table() -> Any:
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ == "PyCapsule":
        pointer = python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        table = ctypes.cast(pointer(capsule, b"dlpack_exchange_api"), ctypes.POINTER(ctypes.c_int64))
        if table[0] & 0xFFFFFFFF == 1 and table[_DESCRIBE]:
            return table
    raise CompileError(f"torch {torch.__version__} lacks version 1 of DLPack's C exchange interface")


_loading = threading.Lock()


def native() -> Native | None:
    """None where generated code cannot run."""
    with _loading:
        return _load()


@functools.cache
def _load() -> Native | None:
    target = backend_for("cpu").probe()
    try:
        return Native(replace(target, features=frozenset())) if target.vector_bytes else None
    except CompileError as error:
        warn_once("compile", f"each call on tensors will cost more, as it goes through Python: {error}")
        return None
