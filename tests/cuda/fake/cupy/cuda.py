"""Three devices, with memory between guard pages, streams, graphs and modules. Work runs as it is queued."""

import contextlib
import ctypes
import itertools
import mmap
import threading
import time
from types import SimpleNamespace

import numpy as np

from tests.cuda import emulator

#: Capability and shared memory of each device. Each has two multiprocessors, so persistent blocks loop.
_DEVICES = ((90, 232448), (80, 166912), (75, 65536))
_SOURCE_FOLLOWS = b"\0source:"
_GUARD_BYTES = 1 << 20
_MAP_NORESERVE = 0x4000

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_state = SimpleNamespace(schedule=emulator.SCHEDULES[1], launches=[], async_memory={})


class _Current(threading.local):
    device, allocator, stream = 0, None, None


_current = _Current()


class Memory:
    """Poisoned, unless huge. It ends at a guard page, or under a reversed schedule starts at one."""

    def __init__(self, size):
        room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE + mmap.PAGESIZE * (not size)
        whole = np.frombuffer(
            mmap.mmap(-1, room + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE | _MAP_NORESERVE), np.uint8
        )
        for guard in (0, _GUARD_BYTES + room):
            assert _libc.mprotect(whole.ctypes.data + guard, _GUARD_BYTES, 0) == 0
        start = 0 if _state.schedule & emulator.Schedule.REVERSED or not size else (room - size) // 16 * 16
        whole[_GUARD_BYTES : _GUARD_BYTES + min(room, 1 << 24)] = 0xFF
        self.bytes = whole[_GUARD_BYTES + start :][:size]
        self.ptr, self.size, self.device_id = whole.ctypes.data + _GUARD_BYTES + start, size, _current.device

    def holds(self, address):
        return self.ptr <= address <= self.ptr + self.size


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def get_allocator():
    return _current.allocator or (lambda size: MemoryPointer(Memory(size), 0))


def alloc(size):
    return get_allocator()(size)


@contextlib.contextmanager
def _setting(name, value):
    before = getattr(_current, name)
    setattr(_current, name, value)
    try:
        yield
    finally:
        setattr(_current, name, before)


def using_allocator(allocator=None):
    return _setting("allocator", allocator)


class _Entered:
    def __enter__(self):
        self._entry = self._as_current()
        self._entry.__enter__()
        return self

    def __exit__(self, *details):
        return self._entry.__exit__(*details)


class Device(_Entered):
    def __init__(self, device=None):
        self.id = _current.device if device is None else device

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def _as_current(self):
        return _setting("device", self.id)


class Stream(_Entered):
    _all: list["Stream"] = []

    def __init__(self, non_blocking=False):
        self.ptr, self._captured = len(self._all), None
        self._all.append(self)

    def _as_current(self):
        return _setting("stream", self)

    def _queue(self, work):
        if self.is_capturing():
            self._captured.append(work)
        else:
            work()

    def is_capturing(self):
        return self._captured is not None

    def begin_capture(self, mode=None):
        assert self.ptr, "the default stream cannot be captured"
        self._captured = []

    def end_capture(self):
        graph, self._captured = Graph(self._captured), None
        return graph

    def synchronize(self):
        assert not self.is_capturing(), "the host waits for a stream that is being captured"


Stream()


def get_current_stream():
    return _current.stream or Stream._all[0]


class Graph:
    def __init__(self, graph):
        self._work = graph

    def upload(self, stream=None):
        pass

    def launch(self, stream=None):
        for work in self._work:
            work()


class Event:
    def record(self, stream=None):
        self._seconds = time.perf_counter()

    def synchronize(self):
        pass


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event._seconds - start_event._seconds)


class runtime:
    is_hip = False

    class CUDARuntimeError(RuntimeError):
        pass

    @staticmethod
    def getDevice():
        return _current.device

    @staticmethod
    def deviceSynchronize():
        pass

    @staticmethod
    def getDeviceProperties(device):
        capability, shared_bytes = _DEVICES[device]
        return {
            "name": b"Emulator",
            "major": capability // 10,
            "minor": capability % 10,
            "sharedMemPerBlockOptin": shared_bytes,
            "l2CacheSize": 16384,
            "multiProcessorCount": 2,
        }

    @staticmethod
    def memsetAsync(ptr, value, size, stream):
        Stream._all[stream]._queue(lambda: ctypes.memset(ptr, value, size))

    @staticmethod
    def mallocAsync(size, stream):
        memory = Memory(size)
        _state.async_memory[memory.ptr] = memory
        return memory.ptr

    @staticmethod
    def freeAsync(ptr, stream):
        memory = _state.async_memory.pop(ptr)
        Stream._all[stream]._queue(lambda: memory.bytes.fill(0xFF))  # and so a graph owns it


class driver:
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8

    @staticmethod
    def funcSetAttribute(f, attribute, value):
        assert attribute == 8 and value <= _DEVICES[_current.device][1]
        function.Function._shared_limits[f] = value


class function:
    class CPointer:
        def __init__(self, p=0):
            self.ptr = p

    class Module:
        def load(self, cubin):
            assert cubin.startswith(b"\x7fELF")
            self._device, self._cubin = _current.device, cubin

        def get_function(self, name):
            return function.Function(self, name)

    class Function:
        _shared_limits: dict[int, int] = {}
        _numbers = itertools.count(1)

        def __init__(self, module, funcname):
            binary, _, self._source = module._cubin.partition(_SOURCE_FOLLOWS)
            assert f".text.{funcname}\0".encode() in binary
            self.module, self.ptr, self._name, self._code = module, next(self._numbers), funcname, None

        def __call__(self, grid, block, args, shared_mem=0, stream=None):
            (blocks,), (threads,), name = grid, block, self._name
            assert self.module._device == _current.device
            assert 0 < blocks < 2**31 and 0 < threads <= 1024
            assert shared_mem <= self._shared_limits.get(self.ptr, 48 * 1024)
            code = self._code = self._code or emulator.Module(
                self._source.decode(), _DEVICES[_current.device][0]
            )
            arguments = [
                ctypes.string_at(x.ptr, size)
                for x, size in zip(args, code.parameter_bytes(name), strict=True)
            ]
            _state.launches.append(name)
            get_current_stream()._queue(
                lambda: code.launch(name, arguments, blocks, threads, shared_mem, _state.schedule)
            )
