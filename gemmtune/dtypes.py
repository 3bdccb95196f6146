"""Element types, known by name so that dispatch need not import ml_dtypes."""

import numpy as np

ITEMSIZE = {
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "complex64": 8,
    "complex128": 16,
    "int8": 1,
    "uint8": 1,
    "int16": 2,
    "uint16": 2,
    "int32": 4,
    "uint32": 4,
    "int64": 8,
}

#: The pairs of operand types that templates serve, each with its result types, the default first.
RESULT_TYPES = {
    ("float32", "float32"): ("float32",),
    ("float64", "float64"): ("float64",),
    ("complex64", "complex64"): ("complex64",),
    ("complex128", "complex128"): ("complex128",),
    ("float16", "float16"): ("float16", "float32"),
    ("bfloat16", "bfloat16"): ("bfloat16", "float32"),
    ("int8", "int8"): ("int32", "float32"),
    ("uint8", "int8"): ("int32", "float32"),
}

_WIDENED = {"float16": "float32", "bfloat16": "float32", "int8": "int32", "uint8": "int32"}


def accumulator(dtype: str) -> str:
    """The type in which products of `dtype` are summed."""
    return _WIDENED.get(dtype, dtype)


def is_complex(dtype: str) -> bool:
    return dtype.startswith("complex")


def is_integer(dtype: str) -> bool:
    return "int" in dtype


def to_numpy(dtype: str) -> np.dtype:
    if dtype == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(dtype)
