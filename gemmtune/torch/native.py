"""Loads `entry`, once a process, and hands its functions to Python and to torch.

It relies on a little more than torch's stable interface. That is checked here, and where it does not hold,
calls go through Python.
"""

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
from gemmtune.torch import entry, results, tensors

_METH_VARARGS_AND_KEYWORDS, _CALLING_CONVENTION = 0x3, 0x28F
_THREAD_KEYS = b"_ZN3c104impl26raw_local_dispatch_key_setE"
_SEARCHED_WORDS = 24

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
        words = _torch_words()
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
            "NotImplemented": NotImplemented,
            "settings": tensors.SETTINGS,
        }
        objects |= {"MemoryError": MemoryError}
        words |= {name: id(python_object) for name, python_object in objects.items()}
        words |= {f"original_{name}": original for name, original in self._originals.items()}
        for name, word in words.items():
            self._import(name, word)
        python_api("Py_IncRef", None, ctypes.py_object)(self)

    def _import(self, name: str, word: int) -> None:
        self._imports[entry.IMPORTS.index(name)] = word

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


def _torch_words() -> dict[str, int]:
    library = ctypes.CDLL(torch._C.__file__)
    symbols = {**entry.FUNCTIONS, "thread_keys": _THREAD_KEYS.decode()}
    if missing := [symbol for symbol in symbols.values() if not hasattr(library, symbol)]:
        raise CompileError(f"torch {torch.__version__} has no {missing[0]}")
    slot = ctypes.c_uint()
    if ctypes.CDLL(None).pthread_key_create(ctypes.byref(slot), None):
        raise CompileError("no thread-specific key is left")
    words = {name: _address(library[symbol]) for name, symbol in entry.FUNCTIONS.items()}
    return words | {
        "keys_offset": _keys_offset(),
        "foreign_keys": ~tensors.DENSE_KEYS,
        "library": library._handle,
        "thread_keys_name": _address(ctypes.c_char_p(_THREAD_KEYS)),
        "thread_keys_slot": slot.value,
    }


def _address(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


def _keys_offset() -> int:
    """The word of a `TensorImpl` that holds its dispatch keys, found by looking at two that differ."""
    offsets = set(range(_SEARCHED_WORDS))
    for is_negated in (False, True):
        with torch._C.DisableTorchFunction():
            tensor = results.allocator((1,), torch.float32)()
            torch._C._set_neg(tensor, is_negated)
            implementation, keys = tensor._cdata, torch._C._dispatch_keys(tensor).raw_repr()
        if ctypes.c_int64.from_address(id(tensor) + 8 * entry.PAYLOAD).value != implementation:
            offsets.clear()
        offsets = {x for x in offsets if ctypes.c_uint64.from_address(implementation + 8 * x).value == keys}
    if len(offsets) != 1:
        raise CompileError(f"torch {torch.__version__} lays out its tensors in another way")
    return offsets.pop()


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
