"""Memory with no-access pages on both sides, so that a stray load or store is a crash."""

import ctypes
import mmap

import numpy as np


def guarded(flat, at_end=True):
    """A copy of a flat array that ends just before a no-access page, or starts just after one."""
    size = -(-flat.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    raw = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, size + mmap.PAGESIZE):
        address = ctypes.c_void_p(raw.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (size - flat.nbytes if at_end else 0)
    copy = raw[start : start + flat.nbytes].view(flat.dtype)
    copy[...] = flat
    return copy
