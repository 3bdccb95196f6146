import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from gemmtune.backends import cpu
from tests.cpu.cases import target_for


def runnable_isas():
    """Those that this processor has, and AMX wherever the rest of its kernels can run."""
    present = cpu.probe().features
    isas = [isa for isa in ("neon", "avx2", "avx512") if {"avx512": "avx512f"}.get(isa, isa) in present]
    return isas + ["amx"] * ("avx512bf16" in present)


@pytest.fixture(scope="session")
def amx_emulator(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("emulating AMX needs g++")
    library = tmp_path_factory.mktemp("amx") / "emulator.so"
    source = Path(__file__).with_name("amx_emulator.cpp")
    subprocess.run(["g++", "-O2", "-mfma", "-shared", "-fPIC", source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


@pytest.fixture
def target(request):
    """A target that runs here, for the instruction set that the test is parametrised with."""
    present = cpu.probe().features
    if request.param != "amx" or "amx-tile" in present:
        yield target_for(request.param, within=present)
        return
    emulator = request.getfixturevalue("amx_emulator")
    emulator.start_emulating()
    yield target_for("amx", within=present | {"amx-tile", "amx-bf16", "amx-int8"})
    emulator.stop_emulating()
