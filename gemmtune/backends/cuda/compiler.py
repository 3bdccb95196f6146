"""CUDA C++ to machine code by NVRTC, which needs no driver and no device."""

from typing import Any, NamedTuple

from gemmtune.backends import Program
from gemmtune.backends.cache import cached, path_for
from gemmtune.errors import CompileError, GemmtuneError
from gemmtune.target import Target

INSTALL = "pip install 'gemmtune[cuda]'"

# No fast-math, and subnormals are kept: CuPy's own compile step would flush them.
# Warning 177 is of unused constants, which every family has.
_OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--ptxas-options=-v", "--diag-suppress=177")

#: ptxas only remarks on it when it has to wait for each wgmma before the next.
_SERIALISED_WGMMA = "(C75"


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # with each kernel's registers and spills


def capability(target: Target) -> int:
    """90 for sm_90; 0 for a GPU that is not NVIDIA's."""
    return int(target.arch.removeprefix("sm_")) if target.arch.startswith("sm_") else 0


def compiler_version() -> str:
    from importlib.util import find_spec

    if find_spec("cupy") and is_rocm():
        import cupy

        return f"HIP {cupy.cuda.runtime.runtimeGetVersion()}"
    return "NVRTC {}.{}".format(*_call("nvrtcVersion"))


def is_rocm() -> bool:
    import cupy

    return bool(cupy.cuda.runtime.is_hip)


def assembly(program: Program, target: Target) -> str:
    """The PTX, under what ptxas says of registers and spills."""
    compiled = compile_source(program.source, target)
    return "".join(f"// {line}\n" for line in compiled.log.splitlines()) + compiled.ptx


def compile_source(source: str, target: Target) -> Compiled:
    if not capability(target):
        raise CompileError(f"NVRTC does not compile for {target.arch}")
    arch = "sm_90a" if capability(target) == 90 else target.arch  # wgmma exists only there
    options = [option.encode() for option in (f"--gpu-architecture={arch}", *_OPTIONS)]
    (handle,) = _call("nvrtcCreateProgram", source.encode(), b"gemm.cu", 0, [], [])

    def output(kind: str) -> bytes:
        buffer = bytearray(_call(f"nvrtcGet{kind}Size", handle)[0])
        _call(f"nvrtcGet{kind}", handle, buffer)
        return bytes(buffer)

    def text(kind: str) -> str:
        return output(kind).decode().rstrip("\0")

    try:
        try:
            _call("nvrtcCompileProgram", handle, len(options), options)
        except CompileError as error:
            raise CompileError(f"{error}\n{text('ProgramLog')}") from None
        log = text("ProgramLog")
        if _SERIALISED_WGMMA in log:
            raise CompileError(log)
        return Compiled(output("CUBIN"), text("PTX"), log)
    finally:
        _call("nvrtcDestroyProgram", handle)


def cubin(source: str, target: Target, cache: bool) -> bytes:
    def compile_binary() -> bytes:
        return compile_source(source, target).cubin

    if not cache:
        return compile_binary()
    return cached(path_for(source, target.arch, compiler_version(), *_OPTIONS), compile_binary)


def _call(name: str, *arguments: object) -> list[Any]:
    try:
        from cuda.bindings import nvrtc

        status, *results = getattr(nvrtc, name)(*arguments)
    except (ImportError, RuntimeError) as error:  # the library is opened by the first call
        raise GemmtuneError(f"NVRTC cannot be loaded ({error}); get it with: {INSTALL}") from None
    if status:
        raise CompileError(status.name)
    return results
