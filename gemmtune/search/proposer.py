"""Optuna's part: its tree-structured Parzen estimator mixes the knob values of the better trials."""

from collections.abc import Mapping

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from gemmtune.search.axes import MAX_CATEGORIES, Axes, Point

#: A proposal's cost grows with the study, so a longer one is begun again from the trials that matter.
MAX_STUDY_TRIALS = 300


class Proposer:
    """A study in memory. It knows nothing of legality, so its points must be moved to legal ones."""

    def __init__(self, axes: Axes, seed: int) -> None:
        self._sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=2)
        # As categories, the leaders' values are mixed as they are; on a range, nearly every knob would drift.
        self._distributions: dict[str, BaseDistribution] = {
            str(i): IntDistribution(0, len(axis.values) - 1)
            if len(axis.values) > MAX_CATEGORIES
            else CategoricalDistribution(range(len(axis.values)))
            for i, axis in enumerate(axes.values())
        }
        self._told: set[Point] = set()
        self._trials = 0
        self._study = self._new_study()

    def propose(self, times: Mapping[Point, float]) -> Point:
        """A point that is likely to be good, given these times (infinite for a failure)."""
        if self._trials > MAX_STUDY_TRIALS:
            self._study, self._told = self._new_study(), set()
        for point, seconds in times.items():
            if point not in self._told:
                params = dict(zip(self._distributions, point, strict=True))
                self._study.add_trial(
                    optuna.create_trial(params=params, distributions=self._distributions, value=seconds)
                )
                self._told.add(point)
        trial = self._study.ask(self._distributions)
        # The point is moved, and may never be measured. TPE ignores a failed trial.
        self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        self._trials = trial.number + 1
        return tuple(trial.params[name] for name in self._distributions)

    def _new_study(self) -> optuna.Study:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces each study
        try:
            return optuna.create_study(sampler=self._sampler)
        finally:
            optuna.logging.set_verbosity(verbosity)
