"""Chooses the winner: the leaders, the stored winner and the baseline are checked on reals, then raced."""

import math
import time
from collections.abc import Generator
from typing import NamedTuple

from gemmtune.backends import backend_for
from gemmtune.measure import timing
from gemmtune.measure.bench import COSTLY_CALL_SECONDS, Entrant
from gemmtune.measure.failures import Failure, Unmeasurable
from gemmtune.records.values import Trial, Winner
from gemmtune.tuning.field import Field, best_reading
from gemmtune.tuning.past import Candidate, Named, key

#: The race takes this share of a search's time, within these bounds.
RACE_SHARE = 0.06
MIN_RACE_SECONDS = 0.03
MAX_RACE_SECONDS = 2.0
MAX_LEADERS = 12
#: The stored winner stays unless a finalist takes less than this share of its time.
TO_UNSEAT = 0.99

# For the reserve: judging one output, as a share of what making the operands took; compiling the winner.
_JUDGING_SHARE = 0.1
_KEEPING_SECONDS = 0.05


class _Finalist(NamedTuple):
    candidate: Candidate
    entrant: Entrant
    rough_seconds: float


def race_seconds(search_seconds: float) -> float:
    return min(max(RACE_SHARE * search_seconds, MIN_RACE_SECONDS), MAX_RACE_SECONDS)


def reserve_seconds(field: Field, search_seconds: float) -> float:
    """About what the finals would take if they began now."""
    ranking = field.ranking()
    baseline = [trial for trial in ranking if field.templates[trial.template].is_baseline]
    judging_seconds = _JUDGING_SHARE * field.rig.open_seconds
    checks = sum(judging_seconds + (trial.seconds or 0) for trial in _leaders(ranking) + baseline[:1])
    return checks + race_seconds(search_seconds) + _KEEPING_SECONDS


def hold_finals(
    field: Field, stored: Winner | None, seconds: float, deadline: float
) -> Generator[Trial, None, Winner | None]:
    """Yields a failed trial for each finalist that proves wrong, which the caller adds to the field."""
    finalists: dict[object, _Finalist] = {}
    while unseen := {key(named): named for named in _invited(field, stored) if key(named) not in finalists}:
        for named, built in zip(unseen.values(), field.build_all(unseen.values()), strict=True):
            candidate = Candidate(named.template, named.config)
            try:
                if isinstance(built.result, Failure):
                    raise built.result
                finalists[key(named)] = _Finalist(candidate, built.result, field.rig.verify(built.result))
            except Failure as failure:
                yield field.failed(candidate, built, failure)
    if not finalists:
        return None

    holder = key(stored) if stored else None
    try:
        raced = _race(field, list(finalists.values()), seconds, deadline, holder)
    except Failure as failure:
        # Each passed alone, so nothing tells which is at fault. The next run holds the finals again.
        raise Unmeasurable(f"its finals ended in a {failure.status} ({failure.message})") from None
    samples = dict(zip(finalists, raced, strict=True))
    times = dict(zip(finalists, timing.standings(raced), strict=True))
    best = min(times, key=lambda name: times[name] * (TO_UNSEAT if name == holder else 1))
    candidate, entrant, _ = finalists[best]
    backend_for(field.rig.target.device).load(entrant.program, field.rig.target)  # into the user's cache
    return Winner(
        template=candidate.template,
        config=candidate.config,
        seconds=times[best],
        baseline_seconds=_baseline_seconds(field, times, best),
        samples=tuple(samples[best]),
        digest=entrant.digest,
        compiler=field.compiler,
    )


def _baseline_seconds(field: Field, times: dict[object, float], best: object) -> float | None:
    """Its time in the race; but a stall of the library's threads there must not flatter the winner."""
    baseline = key(field.baseline)
    tried: dict[object, float] = {key(trial): trial.seconds for trial in field.ranking() if trial.seconds}
    if baseline not in times or not tried.keys() >= {baseline, best}:
        return times.get(baseline)
    expected = times[best] * max(1, tried[baseline] / tried[best])
    return expected if times[baseline] > timing.HOPELESS * expected else times[baseline]


def _leaders(ranking: list[Trial]) -> list[Trial]:
    """The best by ratio and by reading. More trials hold more lucky ones, so they send more to the finals."""
    readings = sorted(ranking, key=best_reading)
    count, near = min(2 + math.isqrt(len(ranking)) // 2, MAX_LEADERS), timing.UNPROMISING
    leaders = [x for x in ranking[:count] if (x.seconds or 0) <= near * (ranking[0].seconds or 0)]
    leaders += [x for x in readings[: count // 2] if best_reading(x) <= near * best_reading(readings[0])]
    return list({key(trial): trial for trial in leaders}.values())


def _invited(field: Field, stored: Winner | None) -> list[Named]:
    failed = {key(trial) for trial in field.trials if trial.seconds is None}
    invited: list[Named | None] = [*_leaders(field.ranking()), stored, field.baseline]
    return [named for named in invited if named and key(named) not in failed]


def _race(
    field: Field, finalists: list[_Finalist], seconds: float, deadline: float, holder: object
) -> list[list[float]]:
    """Each finalist's samples. A costly call was timed fairly when it was checked, so it may sit out."""
    samples = [[finalist.rough_seconds] for finalist in finalists]
    fastest = min(finalist.rough_seconds for finalist in finalists)
    cutoff = max(timing.HOPELESS * fastest, COSTLY_CALL_SECONDS)
    outclassed = {key(trial) for trial in field.trials if (trial.seconds or 0) > cutoff} - {holder}
    racing = {
        index: finalist.entrant
        for index, finalist in enumerate(finalists)
        if finalist.rough_seconds <= cutoff or key(finalist.candidate) not in outclassed
    }
    one_will_do = fastest >= timing.LONG_CALL_SECONDS and holder is None  # one is too few to unseat a winner
    too_late = fastest >= COSTLY_CALL_SECONDS and time.perf_counter() + len(racing) * fastest > deadline
    if not (one_will_do and too_late):
        raced = field.rig.race(list(racing.values()), seconds, 1 if one_will_do else timing.RACE_HEAT_ROUNDS)
        for index, own in zip(racing, raced, strict=True):
            samples[index] = own
    return samples
