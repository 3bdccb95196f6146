"""The epilogue on whole arrays, for products that a library makes."""

import importlib
from types import ModuleType
from typing import Any

import numpy as np


def apply_epilogue(
    total: Any, old: Any, bias: Any, alpha: complex, beta: complex, activation: str, xp: ModuleType = np
) -> Any:
    """activation(alpha·total + beta·old + bias), in `total`'s type. `xp` is NumPy or CuPy."""

    def scalar(value: complex) -> Any:
        return np.asarray(value).astype(total.dtype)[()]

    if alpha != 1:
        total = total * scalar(alpha)
    if beta != 0:
        total = total + scalar(beta) * old.astype(total.dtype, copy=False)
    if bias is not None:
        total = total + bias.astype(total.dtype, copy=False)
    if activation == "relu":
        return xp.maximum(total, scalar(0))
    if activation:
        special = importlib.import_module("scipy.special" if xp is np else "cupyx.scipy.special")
        return total * (special.ndtr if activation == "gelu" else special.expit)(total)
    return total
