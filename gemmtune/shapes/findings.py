"""Faults in the input, gathered so that one run reports them all."""

import warnings

from gemmtune.errors import GemmtuneError, GemmtuneWarning

MAX_REPORTED = 1000


class ShapeError(GemmtuneError, ValueError):
    """Input that is not a valid shape list. Each of `faults` is a line of the message."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        return "\n".join(self.faults)


class Findings:
    def __init__(self) -> None:
        self.faults: list[str] = []

    def add(self, place: str, error: ShapeError) -> None:
        self.faults += [f"{place}: {fault}" for fault in error.faults]
        if len(self.faults) > MAX_REPORTED:
            raise ShapeError(*self.faults[:MAX_REPORTED], f"stopped after {MAX_REPORTED} faults")

    def raise_any(self) -> None:
        if self.faults:
            raise ShapeError(*self.faults)


def warn(place: str, message: str) -> None:
    warnings.warn(f"gemmtune: {place}: {message}", GemmtuneWarning, stacklevel=2)


def quoted(text: str) -> str:
    """Users' text for a message: short, and with control characters spelled out."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
