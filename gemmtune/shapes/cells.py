"""The text of one cell, as people and spreadsheets spell it. Each reader raises `ValueError`."""

import re
import unicodedata
from decimal import Decimal

from gemmtune.geometry import MAX_LEVELS, Level
from gemmtune.problem import ACTIVATIONS, ANY, MAX_SIZE, Size, Span

MAX_NAME_LENGTH = 200

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0"), False),
}
_NOTHING = ("none", "neither", "-", "false", "no")
_DTYPE_ALIASES = {
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "float", "single"),
    "float64": ("fp64", "f64", "double"),
    "complex64": ("c64", "cfloat"),
    "complex128": ("c128", "cdouble"),
    "int8": ("i8", "s8"),
    "uint8": ("u8",),
    "int32": ("i32", "s32"),
}
_DTYPES = {alias: name for name, aliases in _DTYPE_ALIASES.items() for alias in (name, *aliases)}

_NUMBER = re.compile(r"[+-]?(\d{1,30}([.,]\d{0,30})?|\.\d{1,30})(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([,_\s])\d{3}(\1\d{3}){0,8}")
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}(\.\d{3}|,000)")


def label(text: str) -> str:
    text = " ".join(text.split())
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"is longer than {MAX_NAME_LENGTH} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise ValueError("holds a control character")
    return text


def _number(text: str) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise ValueError("is not a number")
    return Decimal(text.replace(",", "."))


def stride(text: str) -> int:
    if _AMBIGUOUS.fullmatch(text):
        raise ValueError("may hold decimals or thousands: write digits only")
    value = _number(re.sub(r"[,_\s]", "", text) if _GROUPED.fullmatch(text) else text)
    if abs(value) > MAX_SIZE:
        raise ValueError("is past the limit of 2^48")
    if value != int(value):
        raise ValueError("is not a whole number")
    return int(value)


def count(text: str) -> int:
    value = stride(text)
    if value < 1:
        raise ValueError("must be at least 1")
    return value


def size(text: str) -> Size:
    if text == "?":
        return ANY
    first, dots, last = text.replace("…", "..").partition("..")  # spreadsheets autocorrect three dots
    if not dots:
        if re.fullmatch(r"\d+\s*[-:–]\s*\d+", text):
            raise ValueError("is not a size: write a range as LO..HI")
        return count(text)
    lo, hi = count(first.strip()), count(last.removeprefix(".").strip())
    if lo > hi:
        raise ValueError("runs backwards: write a range as LO..HI")
    return lo if lo == hi else Span(lo, hi)


def flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError("is neither true nor false")
    return _FLAGS[text.lower()]


def dtype(text: str) -> str:
    name = re.sub(r"^(torch|numpy|np|cupy|jnp|ml_dtypes)\.", "", text.lower())
    if name not in _DTYPES:
        raise ValueError(f"is not a type; the types are {', '.join(_DTYPE_ALIASES)}")
    return _DTYPES[name]


def _one_of(text: str, choices: tuple[str, ...]) -> str:
    if text.lower() not in choices + _NOTHING:
        raise ValueError(f"must be {', '.join(choices)} or empty")
    return text.lower() if text.lower() in choices else ""


def broadcast(text: str) -> str:
    return _one_of(text, ("a", "b"))


def activation(text: str) -> str:
    return _one_of(text, ACTIVATIONS)


def _term_is_present(text: str, neutral: int) -> bool:
    """A flag, or the value that `matmul` will get. Only its presence shapes a kernel."""
    if _NUMBER.fullmatch(text):
        return _number(text) != neutral
    if text.lower() not in _FLAGS:
        raise ValueError("is not a number, true or false")
    return flag(text)


def alpha(text: str) -> bool:
    if _NUMBER.fullmatch(text) and _number(text) == 0:
        raise ValueError("would discard the product: write false or 1 for no scaling")
    return _term_is_present(text, neutral=1)


def beta(text: str) -> bool:
    return _term_is_present(text, neutral=0)


def bias(text: str) -> bool | str:
    """Its type, or whether there is one of the result's type."""
    if text.lower() in _NOTHING:
        return False
    return flag(text) if text.lower() in _FLAGS else dtype(text)


def levels(text: str) -> tuple[Level, ...]:
    words = text.split()
    if len(words) > MAX_LEVELS:
        raise ValueError(f"has more than {MAX_LEVELS} levels")
    if not all(re.fullmatch(r"\d+:-?\d+(/-?\d+){2,3}", word) for word in words):
        raise ValueError("is not a list of EXTENT:A/B/C or EXTENT:A/B/C/BIAS strides")
    fields = (re.split("[:/]", word) for word in words)
    return tuple(Level(count(extent), *map(stride, strides)) for extent, *strides in fields)


def spell_levels(axes: tuple[Level, ...]) -> str:
    return " ".join(f"{n}:{a}/{b}/{c}" + (f"/{bias}" if bias else "") for n, a, b, c, bias in axes)
