"""Device arrays. As in CuPy, they are no NumPy arrays, and do not mix with them."""

import math

import numpy as np

from . import cuda


def _host(value):
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a NumPy array where a CuPy array is needed")
    return value._host if isinstance(value, ndarray) else value


def lifted(function):
    """A NumPy function on device arrays. It returns a view of an argument, or a new device array."""

    def call(*arguments, **keywords):
        result = function(*map(_host, arguments), **{name: _host(value) for name, value in keywords.items()})
        if not isinstance(result, np.ndarray | np.generic):
            return result
        for given in (*arguments, *keywords.values()):
            if (
                isinstance(given, ndarray)
                and isinstance(result, np.ndarray)
                and given._memory.holds(result.ctypes.data)
            ):
                return ndarray._of(result, given._memory)
        return array(result)

    return call


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"

    def __init__(self, shape, dtype=float):
        count = math.prod(np.atleast_1d(shape).tolist())
        self._memory = cuda.alloc(count * np.dtype(dtype).itemsize).mem
        self._host = self._memory.bytes.view(dtype).reshape(shape)

    @classmethod
    def _of(cls, host, memory):
        self = object.__new__(cls)
        self._host, self._memory = host, memory
        return self

    @property
    def data(self):
        return cuda.MemoryPointer(self._memory, self._host.ctypes.data - self._memory.ptr)

    @property
    def device(self):
        return cuda.Device(self._memory.device_id)

    def get(self):
        cuda.get_current_stream().synchronize()
        return self._host.copy()

    def __getattr__(self, name):
        if name in ("shape", "strides", "dtype", "itemsize", "ndim", "size", "nbytes"):
            return getattr(self._host, name)
        if name in ("astype", "copy", "reshape", "swapaxes", "transpose"):
            return lambda *rest, **keywords: lifted(getattr(np.ndarray, name))(self, *rest, **keywords)
        raise AttributeError(name)

    def __len__(self):
        return len(self._host)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        return ndarray._of(self._host[index if ... in index else (*index, ...)], self._memory)

    def __setitem__(self, index, value):
        host, value = self._host, _host(value)
        cuda.get_current_stream()._queue(lambda: host.__setitem__(index, value))

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, out=(None,), **keywords):
        return lifted(getattr(ufunc, method))(*inputs, out=out[0], **keywords)


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def array(obj):
    result = ndarray(np.shape(obj), obj.dtype)
    result._host[...] = obj
    return result
