"""Turns at the clock. A machine's speed drifts, so only neighbours in time are ever compared."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

#: A call this long is a fair sample by itself: waking threads and filling caches are lost in it.
LONG_CALL_SECONDS = 0.01

#: A promising candidate's turns: more if it seems well ahead of the rival, or the rival is off its pace.
TRIAL_TURNS = 3
DOUBTFUL_TURNS = 6
SURPRISING = 0.95
#: No further turn starts after this long.
TRIAL_SECONDS = 0.03
#: Times the rival's time. Past the first, more turns would not make a candidate a finalist;
#: past the second, no drift of the machine explains it.
UNPROMISING = 1.2
HOPELESS = 2.0

#: After this many rounds of a race, those that are this far behind the leader leave it.
RACE_HEAT_ROUNDS = 3
RACE_BEHIND = 1.15
RACE_MAX_ROUNDS = 60


class Contender(Protocol):
    latest_seconds: float
    best_seconds: float

    def turn(self) -> float:
        """Seconds a call, measured now."""


class Timing(NamedTuple):
    samples: tuple[float, ...]
    ratio: float | None  # to the rival's time; None without a rival


def time_beside(
    candidate: Contender,
    rival: Contender | None,
    seconds_left: float,
    now: Callable[[], float] = time.perf_counter,
) -> Timing:
    """Takes turns with the rival for as long as the candidate looks promising and there is time.

    Other processes only ever add time, so the best turn of each is compared.
    """
    started = now()
    samples: list[float] = []
    beside: list[float] = []
    ratio = None
    for turn in range(1, DOUBTFUL_TURNS + 1):
        samples.append(candidate.turn())
        is_long = samples[-1] >= LONG_CALL_SECONDS
        doubtful = False
        if rival is not None:
            too_late = is_long and now() - started > seconds_left
            outclassed = rival.latest_seconds > max(HOPELESS * min(samples), LONG_CALL_SECONDS)
            if min(samples) < HOPELESS * rival.latest_seconds and not (too_late or outclassed):
                beside.append(rival.turn())
            rival_seconds = min(beside, default=rival.latest_seconds)
            ratio = min(samples) / rival_seconds
            doubtful = ratio < SURPRISING or rival_seconds > UNPROMISING * rival.best_seconds
        # One short turn can fall within somebody else's time slice, so nothing is decided on it.
        if turn > 1 or is_long:
            enough = (ratio or 0) > UNPROMISING or (turn >= TRIAL_TURNS and not doubtful)
            if enough or now() - started > min(TRIAL_SECONDS, seconds_left):
                break
    return Timing(tuple(samples), ratio)


def race(
    contenders: Sequence[Contender],
    seconds: float,
    min_rounds: int,
    now: Callable[[], float] = time.perf_counter,
) -> list[list[float]]:
    """Each contender's samples, one a round. `standings` makes times of them."""
    started = now()
    samples: list[list[float]] = [[] for _ in contenders]
    running = list(range(len(contenders)))
    for rounds in range(1, RACE_MAX_ROUNDS + 1):
        turn_seconds = {}
        for index in running:
            turn_started = now()
            samples[index].append(contenders[index].turn())
            turn_seconds[index] = now() - turn_started
        running.reverse()  # so that a steady drift favours nobody
        times = standings(samples)
        best = min(times[index] for index in running)
        cutoff = RACE_BEHIND * best if rounds >= RACE_HEAT_ROUNDS else max(HOPELESS * best, LONG_CALL_SECONDS)
        running = [index for index in running if times[index] <= cutoff]
        next_round_ends = now() + sum(turn_seconds[index] for index in running)
        decided = len(running) < 2 and rounds >= 2 * RACE_HEAT_ROUNDS
        if decided or (rounds >= min_rounds and next_round_ends - started > seconds):
            break
    return samples


def standings(samples: Sequence[Sequence[float]]) -> list[float]:
    """Seconds a call: the leader's median, and for each other its median ratio to the leader by round."""
    most = max(map(len, samples))
    leader = min((own for own in samples if len(own) == most), key=statistics.median)
    pace = statistics.median(leader)
    return [pace * statistics.median(x / y for x, y in zip(own, leader, strict=False)) for own in samples]


def is_a_time(seconds: float) -> bool:
    return math.isfinite(seconds) and seconds > 0
