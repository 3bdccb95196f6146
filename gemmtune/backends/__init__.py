"""Back ends probe a device, and compile, launch and clock programs on it. They never see a template."""

import hashlib
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np

from gemmtune.errors import GemmtuneError
from gemmtune.geometry import Geometry
from gemmtune.target import Target

DEVICES = ("cpu", "cuda")

Array = Any  # the back end's own kind: NumPy's or CuPy's


@dataclass(frozen=True)
class Program:
    """What a template emits. Each back end's subclass adds what it needs for a launch."""

    source: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:32]


class Launch(Protocol):
    def __call__(self, a: Array, b: Array, out: Array, bias: Array | None, alpha: float, beta: float) -> None:
        """Runs on arrays shaped (..., m, k), (..., k, n) and (..., m, n) that lie as was bound.

        `bias` is contiguous along N, and `out` overlaps no input.
        """


class Kernel(Protocol):
    """A loaded program."""

    def bind(self, geometry: Geometry) -> Launch: ...


class Backend(Protocol):
    """The functions of the module `gemmtune.backends.<device>`."""

    def probe(self) -> Target:
        """The device in use now. Raises `GemmtuneError` saying what is missing, if there is none."""

    def compiler_version(self) -> str: ...

    def load(self, program: Program, target: Target, cache: bool = True) -> Kernel:
        """Compiles, by way of the disk cache unless told not to. Raises `CompileError`."""

    def assembly(self, program: Program, target: Target) -> str: ...

    def to_device(self, flat: np.ndarray) -> Array:
        """A one-dimensional array in the device's memory, aligned as its allocator aligns."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def clock(self, calls: Sequence[Callable[[], object]], repeats: int) -> float:
        """Seconds a call, over `repeats` passes through `calls`."""


def backend_for(device: str) -> Backend:
    if device not in DEVICES:
        raise GemmtuneError(f"the device must be {' or '.join(DEVICES)}, not {device!r}")
    return cast(Backend, importlib.import_module(f"{__name__}.{device}"))
