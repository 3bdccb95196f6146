"""The candidates of one workload: each built, checked and timed on one scale."""

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace

from gemmtune.measure.bench import Entrant
from gemmtune.measure.failures import Failure
from gemmtune.measure.rig import Built, Rig
from gemmtune.measure.timing import UNPROMISING
from gemmtune.records.values import Status, Trial
from gemmtune.templates import Template
from gemmtune.tuning.past import Candidate, Named, key

#: A candidate becomes the rival only when it is this much faster. Were every new best to become it,
#: each lucky reading would lower the scale of all later times.
RIVAL_RATIO = 0.9


def best_reading(trial: Trial) -> float:
    """What the clock said. A rival's bad spell can flatter a ratio, but not this."""
    return min(trial.samples, default=math.inf)


class Field:
    """A trial's `seconds` is its ratio to a rival timed beside it, times the rival's own `seconds`.

    So trials can be compared although the machine's speed drifts. Its `samples` are what the clock said.
    """

    def __init__(
        self, rig: Rig, templates: Mapping[str, Template], compiler: str, earlier: list[Trial]
    ) -> None:
        self.rig = rig
        self.templates = templates
        self.compiler = compiler
        self.trials = list(earlier)
        self._builds: dict[object, Future[Built]] = {}
        self._rival: tuple[Entrant, float] | None = None
        self._pace = 1.0

    @property
    def baseline(self) -> Candidate:
        template = next(template for template in self.templates.values() if template.is_baseline)
        return Candidate(template.name, template.default())

    def ranking(self) -> list[Trial]:
        """The trials of configs that have never failed, fastest first."""
        failed = {key(trial) for trial in self.trials if trial.seconds is None}
        sound = (trial for trial in self.trials if not failed or key(trial) not in failed)
        return sorted(sound, key=lambda trial: trial.seconds or 0)

    def build_all(self, candidates: Iterable[Named]) -> list[Built]:
        """Each starts to compile while the next is being thought of."""
        futures = []
        for candidate in candidates:
            if key(candidate) not in self._builds:
                self._builds[key(candidate)] = self.rig.build(
                    self.templates[candidate.template], candidate.config
                )
            futures.append(self._builds[key(candidate)])
        return [future.result() for future in futures]

    def resume(self) -> None:
        """Makes the best earlier trial the rival, so that new times are on the scale of the old."""
        for trial in sorted(self.ranking(), key=best_reading)[:1]:
            if isinstance(entrant := self.build_all([trial])[0].result, Entrant) and trial.seconds:
                try:
                    self.rig.measure(entrant, None, 0.0)
                except Failure:
                    return  # the finals will record it
                self._rival = entrant, trial.seconds

    def twin(self, built: Built) -> Trial | None:
        """An earlier trial of the very same kernel, from another config."""
        return next((trial for trial in self.trials if built.digest and trial.digest == built.digest), None)

    def measure(self, candidate: Candidate, built: Built, seconds_left: float) -> Trial:
        if isinstance(entrant := built.result, Failure):
            return self.failed(candidate, built, entrant)
        rival, rival_seconds = self._rival or (None, 0.0)
        try:
            samples, ratio, _ = self.rig.measure(entrant, rival, seconds_left)
        except Failure as failure:
            return self.failed(candidate, built, failure)
        seconds = ratio * rival_seconds if ratio else min(samples)
        if min(samples) * UNPROMISING < seconds * self._pace:
            self._pace = min(samples) / seconds
        # A slower kernel that became the rival in the old one's bad spell would flatter all that follow.
        record = min(map(best_reading, self.trials), default=math.inf)
        if ratio is None or (ratio < RIVAL_RATIO and RIVAL_RATIO * min(samples) < record):
            self._rival = entrant, seconds
        elif ratio > UNPROMISING:
            del self._builds[key(candidate)]  # sources are large, and this one will reach no final
        return replace(self._trial(candidate, built, Status.OK), seconds=seconds, samples=samples)

    def as_recorded(self, trial: Trial) -> Trial:
        """If the scale was set at a busy moment, the records get what the machine has shown since."""
        seconds, predicted = (x and x * self._pace for x in (trial.seconds, trial.predicted_seconds))
        return replace(trial, seconds=seconds, predicted_seconds=predicted)

    def failed(self, candidate: Candidate, built: Built, failure: Failure) -> Trial:
        return replace(self._trial(candidate, built, failure.status), message=failure.message)

    def _trial(self, candidate: Candidate, built: Built, status: Status) -> Trial:
        return Trial(**candidate._asdict(), status=status, digest=built.digest, compiler=self.compiler)
