"""What is recorded."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from gemmtune.problem import Problem
from gemmtune.target import Target


class Status(StrEnum):
    OK = "ok"
    COMPILE_ERROR = "compile_error"
    WRONG_RESULT = "wrong_result"
    CRASH = "crash"
    TIMEOUT = "timeout"
    BAD_CLOCK = "bad_clock"


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What trials are compared within. It has at most one winner."""

    problem: Problem  # as the user wrote it, not lowered
    target: Target
    cache: str = "warm"  # "cold" if operands came from memory


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One candidate's fate."""

    template: str
    config: Mapping[str, Any]
    status: Status
    seconds: float | None = None  # a call, for the problem's typical sizes; None unless the status is OK
    samples: tuple[float, ...] = ()
    spent_seconds: float = 0.0  # what it took from the budget
    predicted_seconds: float | None = None  # what the cost model expected
    digest: str = ""  # of the emitted source
    compiler: str = ""
    message: str = ""  # why it failed


@dataclass(frozen=True, kw_only=True)
class Winner:
    """The fastest finalist, and the baseline's time from the same interleaved run."""

    template: str
    config: Mapping[str, Any]
    seconds: float
    baseline_seconds: float | None
    samples: tuple[float, ...] = ()
    digest: str = ""
    compiler: str = ""
