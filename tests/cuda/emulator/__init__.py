"""Runs a kernel's unchanged source on the CPU, compiled by g++ against twins of its instructions."""

import ctypes
import enum
import functools
import hashlib
import itertools
import os
import re
import subprocess
import threading
from pathlib import Path

FOLDER = Path(__file__).parent

_KERNEL = re.compile(r'(#if \w+\n)?extern "C" __global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(')
_ONE_LAUNCH = threading.Lock()


class Schedule(enum.IntFlag):
    """How the freedom that the hardware has is used. With no flag, all is in order and completes at once."""

    REVERSED = 1  # blocks, warps and lanes
    LATE_COPIES = 2
    LATE_PRODUCTS = 4


#: Any two of the flags appear in all four ways.
SCHEDULES = tuple(map(Schedule, (0, 3, 5, 6)))


class KernelFault(Exception):
    """An illegal or misaligned access, or a deadlock."""


def build(source, *options):
    """Compiles C++ to a shared library, which the processes of one test run share."""
    folder = Path(os.environ["GEMMTUNE_EMULATOR_BUILDS"])
    headers = "".join(path.read_text() for path in sorted(FOLDER.glob("*.h")))
    library = folder / f"{hashlib.sha256(repr((source, headers, options)).encode()).hexdigest()[:24]}.so"
    if not library.exists():
        draft = library.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        common = ["-std=c++17", "-fPIC", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-w", f"-I{FOLDER}"]
        run(["g++", *common, *options, "-c", "-xc++", "-", "-o", f"{draft}.o"], source)
        run(["g++", "-shared", f"{draft}.o", "-o", draft])  # apart, or the sanitizer's runtime is linked
        draft.replace(library)
    return str(library)


def run(command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def _emulate():
    source = "".join((FOLDER / name).read_text() for name in ("scheduler.cpp", "instructions.cpp"))
    function = ctypes.CDLL(build(source, "-O2"), ctypes.RTLD_GLOBAL).emulate
    function.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 4
    function.restype = ctypes.c_char_p
    return function


class Module:
    def __init__(self, source, capability):
        _emulate()
        entries = "".join(
            f"{guard or '#if 1'}\nENTRY({name})\n#endif\n" for guard, name in _KERNEL.findall(source)
        )
        options = "-O0", "-fsanitize=alignment", f"-D__CUDA_ARCH__={capability}0"
        self._library = ctypes.CDLL(build(f'#include "twin.h"\n{source}{entries}', *options))

    def parameter_bytes(self, name):
        sizes = map(getattr(self._library, f"parameter_bytes_{name}"), itertools.count())
        return list(itertools.takewhile(bool, sizes))

    def launch(self, name, arguments, blocks, threads, shared_bytes, schedule):
        """`arguments` holds the bytes of each."""
        pointers = (ctypes.c_char_p * len(arguments))(*arguments)
        with _ONE_LAUNCH:
            fault = _emulate()(
                getattr(self._library, f"enter_{name}"), pointers, blocks, threads, shared_bytes, schedule
            )
        if fault:
            raise KernelFault(fault.decode())
