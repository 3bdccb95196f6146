"""When to stop a search, and which search gets the next second."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

#: Smaller gains than this are lost in the timing noise.
WORTHWHILE_GAIN = 0.02
#: Trials without such a gain after which a search is given up.
PATIENCE = 40
MAX_TRIALS = 400


def should_stop(times: Sequence[float | None], roofline_seconds: float | None = None) -> bool:
    """Whether more trials are unlikely to pay, given every time so far in order (None for a failure)."""
    record, last_gain = math.inf, 0
    for count, seconds in enumerate(times, 1):
        if seconds and seconds < record * (1 - WORTHWHILE_GAIN):
            record, last_gain = seconds, count
    if roofline_seconds and record * (1 - WORTHWHILE_GAIN) <= roofline_seconds:
        return True
    # A search that was still gaining late has a rugged space, and is given longer.
    return len(times) >= min(last_gain + max(PATIENCE, last_gain // 2), MAX_TRIALS)


class Turn(NamedTuple):
    """The index of the shape to tune next, and for how long."""

    index: int  # type: ignore[assignment]
    seconds: float


@dataclass
class _Account:
    calls: float
    spent_seconds: float = 0.0


class Scheduler:
    """Shares `total_seconds` over a list of shapes, by calls × time still to gain.

    while turn := scheduler.next_turn():
        ...  # tune shape turn.index for about turn.seconds
        scheduler.report(turn.index, spent_seconds, times, roofline_seconds, done=exhausted)
    """

    def __init__(
        self, total_seconds: float, calls: Sequence[float], estimated_seconds: Sequence[float]
    ) -> None:
        """`estimated_seconds` is a rough time of one call of each shape, such as its roofline."""
        self.left_seconds = total_seconds
        self._calls = calls
        self._turn_seconds = total_seconds / max(len(calls), 1) / 2
        self._queue = [(0, -n * t, i) for i, (n, t) in enumerate(zip(calls, estimated_seconds, strict=True))]
        heapq.heapify(self._queue)

    def next_turn(self) -> Turn | None:
        """None when the budget is spent, or every shape is done or has a turn out."""
        if self.left_seconds <= 0 or not self._queue:
            return None
        return Turn(heapq.heappop(self._queue)[2], min(self._turn_seconds, self.left_seconds))

    def report(
        self,
        index: int,
        spent_seconds: float,
        times: Sequence[float | None],
        roofline_seconds: float | None = None,
        *,
        done: bool = False,
    ) -> None:
        """Ends a turn that took `spent_seconds`. `times` are all of the shape's so far, in order."""
        self.left_seconds -= spent_seconds
        if not done and any(times):
            gain = min(filter(None, times)) - (roofline_seconds or 0)
            heapq.heappush(self._queue, (1, -self._calls[index] * gain / len(times), index))
