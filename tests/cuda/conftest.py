"""A test that takes `gpu` runs twice: on the emulator, and on a real device if there is one."""

import contextlib
import os
import sys
import threading
from pathlib import Path
from weakref import WeakValueDictionary

import pytest

import gemmtune
from gemmtune.backends import cuda as backend
from gemmtune.dispatch import adapters
from gemmtune.errors import GemmtuneError
from tests.cuda.devices import Emulated, Real


@pytest.fixture(scope="session", autouse=True)
def emulator_builds(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if "GEMMTUNE_EMULATOR_BUILDS" not in os.environ:
            patch.setenv("GEMMTUNE_EMULATOR_BUILDS", str(tmp_path_factory.mktemp("emulator")))
        yield


@pytest.fixture
def emulated(monkeypatch):
    """Puts the stand-in for CuPy in place of the real one, in this process and in workers."""
    from tests.cuda.fake import cupy

    cupy._install(monkeypatch.setattr, monkeypatch.setitem)
    monkeypatch.syspath_prepend(Path(__file__).parent / "fake")
    monkeypatch.setenv("GEMMTUNE_CACHE", os.environ["GEMMTUNE_EMULATOR_BUILDS"])
    monkeypatch.setitem(sys.modules, "gemmtune.dispatch.cupy", None)
    del sys.modules["gemmtune.dispatch.cupy"]
    monkeypatch.setattr(adapters, "_adapter_by_type", {})
    monkeypatch.setattr(backend.launch, "_modules", WeakValueDictionary())
    monkeypatch.setattr(backend.libcublas, "_this_thread", threading.local())
    with contextlib.ExitStack() as entered:
        yield Emulated(cupy, entered, monkeypatch)


@pytest.fixture
def real():
    try:
        backend.probe()
    except GemmtuneError as error:
        pytest.skip(str(error))
    gemmtune.reload()
    return Real()


@pytest.fixture(
    params=[pytest.param("emulated", marks=pytest.mark.emulated), pytest.param("real", marks=pytest.mark.gpu)]
)
def gpu(request):
    return request.getfixturevalue(request.param)
