"""The CUDA back end: NVRTC compiles and CuPy launches. Importing it needs neither."""

from gemmtune.backends import Kernel, Program
from gemmtune.backends.cuda.compiler import assembly, compiler_version
from gemmtune.backends.cuda.cublas import LibraryKernel
from gemmtune.backends.cuda.device import clock, probe, to_device, to_host
from gemmtune.backends.cuda.launch import GeneratedKernel, HopperKernel
from gemmtune.backends.cuda.program import GridProgram, LibraryProgram, Misfit
from gemmtune.target import Target

__all__ = ["Misfit", "assembly", "clock", "compiler_version", "load", "probe", "to_device", "to_host"]


def load(program: Program, target: Target, cache: bool = True) -> Kernel:
    """Loads onto the current device. Launches go to the stream that is current when they are made."""
    if isinstance(program, LibraryProgram):
        return LibraryKernel(program, target, cache)
    assert isinstance(program, GridProgram)
    return (HopperKernel if program.box else GeneratedKernel)(program, target, cache)
