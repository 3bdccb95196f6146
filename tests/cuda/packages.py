"""Tools and headers that come in NVIDIA's wheels."""

from importlib.util import find_spec
from pathlib import Path


def folder(package):
    spec = find_spec(package)
    assert spec, f"{package} is not installed; docs/cuda.md lists what these tests need"
    return Path(spec.submodule_search_locations[0])


def toolkit():
    return folder("nvidia.cu13")
