"""What the back end and its stand-ins assume of CuPy and cuBLAS, held to the real packages."""

import ctypes
import inspect
import re
import subprocess
import sys

import pytest

from gemmtune.backends import cuda as backend
from gemmtune.backends.cuda import libcublas
from gemmtune.errors import GemmtuneError
from tests.cuda import packages
from tests.cuda.fake import cupy as fake

pytestmark = pytest.mark.emulated


def parameters(function):
    """Cython puts a signature in the first line of the docstring."""
    if inspect.isfunction(function):
        return list(inspect.signature(function).parameters)
    listed = re.match(r"[\w.]+\((.*)\)", function.__doc__ or "")
    return listed and [part.split("=")[0].split(":")[0].split()[-1] for part in listed[1].split(",") if part]


def compare(ours, theirs, path):
    """Yields the path of each function whose parameters could be compared."""
    for name, member in vars(ours).items():
        if (
            name.startswith("_")
            or not getattr(member, "__module__", "").startswith(fake.__name__)
            or name == "Memory"
        ):
            continue
        member, original = getattr(ours, name), getattr(theirs, name)
        if inspect.isclass(member):
            yield from compare(member, original, f"{path}.{name}")
        elif inspect.isfunction(member) and (known := parameters(original)) is not None:
            own = parameters(member)
            assert own == known[: len(own)], f"{path}.{name}"
            yield f"{path}.{name}"


def test_the_stand_in_has_cupys_names_and_parameters():
    import cupy

    compared = set(compare(fake.cuda, cupy.cuda, "cuda"))
    assert {"cuda.runtime.mallocAsync", "cuda.Graph.upload", "cuda.Stream.begin_capture"} <= compared
    assert cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES == 8
    assert cupy.cuda.function.CPointer(2**47).ptr == 2**47


def test_what_only_rocm_calls_is_in_cupy():
    import cupy

    gemm = libcublas.SIGNATURES["cublasGemmStridedBatchedEx_64"]
    assert len(parameters(cupy.cuda.cublas.gemmStridedBatchedEx)) == len(gemm)
    assert issubclass(cupy.cuda.cublas.CUBLASError, RuntimeError) and callable(cupy.cuda.get_cublas_handle)
    assert callable(cupy.RawModule(code="", options=()).get_function)


def test_cublas_is_declared_as_its_header_declares_it():
    header = "".join(
        (packages.toolkit() / "include" / name).read_text() for name in ("cublas_api.h", "library_types.h")
    )

    def value(name):
        return int(re.search(rf"\b{name}\s*=\s*(-?\d+)", header)[1])

    def kind(parameter):
        if re.search(r"\*|Handle_t|Stream_t", parameter):
            return ctypes.c_void_p
        return ctypes.c_int64 if re.search("int64_t|long long", parameter) else ctypes.c_int

    for name, declared in libcublas.SIGNATURES.items():
        assert declared == tuple(map(kind, re.search(rf"\b{name}\((.*?)\)", header, re.DOTALL)[1].split(",")))
        assert getattr(libcublas._library(), name).argtypes == declared
    constants = {name: number for name, number in vars(libcublas).items() if name.startswith("CUBLAS_")}
    assert constants == {name: value(name) for name in constants}
    names = "R_32F", "R_64F", "R_16F", "R_8I", "C_32F", "C_64F", "R_32I", "R_16BF"
    assert list(libcublas.DATA_TYPES.values()) == [value(f"CUDA_{name}") for name in names]


@pytest.mark.parametrize(
    ("status", "driver", "message"),
    [(35, 0, "no NVIDIA driver"), (35, 12040, "driver is for CUDA 12"), (100, 13000, "finds no device")],
)
def test_probe_says_what_is_missing(monkeypatch, status, driver, message):
    from cupy.cuda import runtime

    def fail():
        raise runtime.CUDARuntimeError(status)

    monkeypatch.setattr(runtime, "getDevice", fail)
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: driver)
    with pytest.raises(GemmtuneError, match=message):
        backend.probe()


def test_without_cupy_the_command_says_how_to_get_it(db):
    script = "import sys; sys.modules['cupy'] = None; from gemmtune.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "tune", "2x4x4x4", "--device=cuda"], capture_output=True, text=True
    )
    assert done.returncode and "gemmtune[cuda]" in done.stderr and "Traceback" not in done.stderr
