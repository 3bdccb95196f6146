"""The types and terms of a call: checked, and matched to a kind of kernel."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gemmtune import dtypes
from gemmtune.geometry import Geometry
from gemmtune.problem import ACTIVATIONS, Epilogue, Problem


class Options(NamedTuple):
    """`matmul`'s keywords, other than the arrays, alpha and beta."""

    transpose_a: bool = False
    transpose_b: bool = False
    out_dtype: Any = None
    activation: str | None = None
    allow_tf32: bool = False


class Signature(NamedTuple):
    """All of a problem but its geometry."""

    dtype: str
    b_dtype: str
    out_dtype: str
    epilogue: Epilogue
    allow_tf32: bool

    def problem(self, geometry: Geometry) -> Problem:
        return Problem(m=1, n=1, k=1, **self._asdict()).with_geometry(geometry)


def as_dtype(given: Any) -> np.dtype:
    return dtypes.to_numpy(given) if isinstance(given, str) else np.dtype(given)


@functools.lru_cache(maxsize=256)
def signature_of(
    a: np.dtype,
    b: np.dtype,
    wanted: np.dtype | None,
    out: np.dtype | None,
    bias: np.dtype | None,
    scalars: tuple[bool, bool, bool],
    activation: str | None,
    allow_tf32: bool,
) -> tuple[Signature | None, np.dtype]:
    """The kernel's signature, or None if there is no kernel for these types; and the result's type."""
    has_alpha, has_beta, is_complex = scalars
    if wanted is not None and out is not None and wanted != out:
        raise TypeError(f"out has type {out}, but out_dtype is {wanted}")
    results = dtypes.RESULT_TYPES.get((a.name, b.name), ())
    dtype = wanted if out is None else out
    if dtype is None:
        dtype = dtypes.to_numpy(results[0]) if results else np.matmul.resolve_dtypes((a, b, None))[2]
    summed = dtypes.to_numpy(dtypes.accumulator(dtype.name)) if dtype.name in results else dtype
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}")
    if activation and (summed.kind == "c" or (summed.kind != "f" and activation != "relu")):
        raise TypeError(f"{activation} does not apply to the {dtype} product of {a} and {b}")
    if bias is not None and not np.can_cast(bias, summed, "same_kind"):
        raise TypeError(f"a bias of type {bias} cannot be added to a product of type {dtype}")
    if is_complex and summed.kind != "c":
        raise TypeError(f"a complex alpha or beta cannot scale a product of type {dtype}")
    if dtype.name not in results or is_complex:
        return None, dtype
    bias_name = "" if bias is None else dtype.name if bias.name == dtype.name else summed.name
    epilogue = Epilogue(has_alpha, has_beta, bias_name, activation or "")
    return Signature(a.name, b.name, dtype.name, epilogue, allow_tf32 and a.name == "float32"), dtype
