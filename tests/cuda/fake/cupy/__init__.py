"""The part of CuPy that gemmtune uses. test_interfaces.py holds it to the real one's names and parameters."""

import sys
from types import SimpleNamespace

import numpy as np

from . import arrays, cuda, libraries
from .arrays import array, empty, ndarray

__all__ = ["array", "cuda", "empty", "ndarray"]

lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(as_strided=arrays.lifted(np.lib.stride_tricks.as_strided))
)


def __getattr__(name):
    """NumPy's functions stand in for CuPy's own kernels."""
    if name.startswith("_"):
        raise AttributeError(name)
    found = getattr(np, name)
    return arrays.lifted(found) if callable(found) and not isinstance(found, type) else found


def _install(set_attribute, set_item):
    for name, module in {
        "cupy": sys.modules[__name__],
        "cupy.cuda": cuda,
        "cupy.cuda.function": cuda.function,
    }.items():
        set_item(sys.modules, name, module)
    libraries.install(set_attribute)


if __name__ == "cupy":
    _install(setattr, dict.__setitem__)
