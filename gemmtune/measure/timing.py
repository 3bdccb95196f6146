"""Turns at the clock. A machine's speed drifts, so only neighbours in time are ever compared."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

#: A call this long is a fair sample by itself: waking threads and filling caches are lost in it.
LONG_CALL_SECONDS = 0.01

#: A candidate gets at most this many turns, and starts none after this long.
TRIAL_TURNS = 3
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
    """Takes turns with the rival for as long as the candidate looks promising and there is time."""
    started = now()
    samples, ratios = [], []
    for turn in range(1, TRIAL_TURNS + 1):
        samples.append(seconds := candidate.turn())
        is_long = seconds >= LONG_CALL_SECONDS
        if rival is not None:
            if seconds < HOPELESS * rival.latest_seconds and not (is_long and now() - started > seconds_left):
                rival.turn()
            ratios.append(seconds / rival.latest_seconds)
            # One short turn can fall within somebody else's time slice, so it takes two to drop a candidate.
            if min(ratios) > UNPROMISING and (turn > 1 or is_long):
                return Timing(tuple(samples), min(ratios))
        if now() - started > min(TRIAL_SECONDS, seconds_left) and (turn > 1 or is_long):
            break
    return Timing(tuple(samples), statistics.median(ratios) if ratios else None)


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
        round_started = now()
        for index in running:
            samples[index].append(contenders[index].turn())
        running.reverse()  # so that a steady drift favours nobody
        times = standings(samples)
        best = min(times[index] for index in running)
        cutoff = RACE_BEHIND * best if rounds >= RACE_HEAT_ROUNDS else max(HOPELESS * best, LONG_CALL_SECONDS)
        running = [index for index in running if times[index] <= cutoff]
        next_round_ends = 2 * now() - round_started
        if rounds >= min_rounds and next_round_ends - started > seconds:
            break
        if len(running) < 2 and rounds >= 2 * RACE_HEAT_ROUNDS:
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
