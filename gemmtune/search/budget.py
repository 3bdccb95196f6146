"""When to stop a search, and which search gets the next second."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

from gemmtune.search.spaces import is_time

#: Smaller gains than this are lost in the timing noise.
WORTHWHILE_GAIN = 0.02
#: Trials without such a gain after which a search is given up.
PATIENCE = 40
MAX_TRIALS = 400
#: A shorter turn goes mostly on making operands and timing the baseline.
MIN_TURN_SECONDS = 0.5
#: No more than this share of a time is counted on as a gain, however far off the roofline is.
MAX_HEADROOM = 0.5


def _progress(times: Sequence[float | None]) -> tuple[float, int]:
    """The best time, and the number of trials up to the last worthwhile gain."""
    best, record, last_gain = math.inf, math.inf, 0
    for count, seconds in enumerate(times, 1):
        if seconds and is_time(seconds):
            best = min(best, seconds)
            if seconds < record * (1 - WORTHWHILE_GAIN):
                record, last_gain = seconds, count
    return best, last_gain


def _headroom(best_seconds: float, roofline_seconds: float | None) -> float:
    """The share of the best time that is still to gain."""
    return min(1 - (roofline_seconds or 0) / best_seconds, MAX_HEADROOM)


def should_stop(times: Sequence[float | None], roofline_seconds: float | None = None) -> bool:
    """Whether more trials are unlikely to pay, given every time so far in order (None for a failure)."""
    best_seconds, last_gain = _progress(times)
    if _headroom(best_seconds, roofline_seconds) <= WORTHWHILE_GAIN:
        return True
    # A search that was still gaining late has a rugged space, and is given longer.
    return len(times) >= min(last_gain + max(PATIENCE, last_gain // 2), MAX_TRIALS)


class Turn(NamedTuple):
    """The index of the shape to tune next, and for how long."""

    index: int  # type: ignore[assignment]
    seconds: float


class Scheduler:
    """Shares `total_seconds` over a list of shapes, by calls × time still to gain.

    Each shape first gets one short turn, the costliest first, which shows how far it is from
    its roofline. Several turns may be out at once.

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
        self._first_seconds = max(total_seconds / max(len(calls), 1) / 3, MIN_TURN_SECONDS)
        self._spent_seconds = [0.0] * len(calls)
        self._lent_seconds: dict[int, float] = {}
        # (has had a turn, minus its claim, index)
        self._queue = [
            (False, -n * t, i) for i, (n, t) in enumerate(zip(calls, estimated_seconds, strict=True))
        ]
        heapq.heapify(self._queue)

    def next_turn(self) -> Turn | None:
        """None when the budget is spent, or every shape is done or has a turn out."""
        free_seconds = self.left_seconds - sum(self._lent_seconds.values())
        if free_seconds <= 0 or not self._queue:
            return None
        index = heapq.heappop(self._queue)[2]
        # Each turn pays for setting up and for re-timing the finalists, so they lengthen.
        self._lent_seconds[index] = min(
            max(self._first_seconds, self._spent_seconds[index] / 2), free_seconds
        )
        return Turn(index, self._lent_seconds[index])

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
        self._lent_seconds.pop(index, None)
        self.left_seconds -= spent_seconds
        self._spent_seconds[index] += spent_seconds
        best_seconds, last_gain = _progress(times)
        headroom = _headroom(best_seconds, roofline_seconds)
        if done or headroom <= WORTHWHILE_GAIN or spent_seconds <= 0 or best_seconds == math.inf:
            return
        hope = PATIENCE / (PATIENCE + len(times) - last_gain)
        gain_seconds = self._calls[index] * best_seconds * headroom * hope
        heapq.heappush(self._queue, (True, -gain_seconds / self._spent_seconds[index], index))
