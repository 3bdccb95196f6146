"""An autotuner for batched matrix multiplication.

`tune` searches for the fastest kernel for each shape and records it; `matmul` runs it.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from gemmtune.dispatch import Plan, matmul, plan, reload, result_shape, set_num_threads
from gemmtune.errors import GemmtuneError, GemmtuneWarning

if TYPE_CHECKING:
    from gemmtune.capturing import capture
    from gemmtune.records.queries import best
    from gemmtune.tuning import tune

__all__ = [
    "GemmtuneError",
    "GemmtuneWarning",
    "Plan",
    "best",
    "capture",
    "matmul",
    "plan",
    "reload",
    "result_shape",
    "set_num_threads",
    "tune",
]

_HOMES = {"best": "records.queries", "capture": "capturing", "tune": "tuning"}


def __getattr__(name: str) -> Any:
    """Imports the heavy parts on first use, so that a program that only multiplies never pays for them."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("search", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if os.environ.get("GEMMTUNE_CAPTURE"):
    importlib.import_module(f"{__name__}.capturing").capture_until_exit(os.environ["GEMMTUNE_CAPTURE"])
