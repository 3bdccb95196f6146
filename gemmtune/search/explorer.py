"""The search within one space: gather candidates, rank them, take the most promising."""

import math
from collections.abc import Sequence

import numpy as np

from gemmtune.search.axes import Config, Point
from gemmtune.search.model import CostModel, Estimate, Inputs, telling
from gemmtune.search.proposer import Proposer
from gemmtune.search.spaces import Space
from gemmtune.search.transfer import Advice

#: The most trials, finished and unfinished, that the models see. It bounds the cost of a step.
MAX_EVIDENCE, MAX_PENDING = 150, 64
#: With nothing to go by, this many trials are spread as far apart as they can be.
SURVEY_TRIALS = 10
#: The candidates of a step: Optuna's proposals so far, the neighbours of each leader, and random draws.
LEADERS, NEIGHBOURS, DRAWS = 10, 150, 600
#: One trial in so many goes to the best of Optuna's proposals, as a way out of the model's blind spots.
OPTUNA_TURN = 8
#: How many standard deviations of doubt count in a candidate's favour.
OPTIMISM = 2.5
#: Where guesses or advice lead straight to good configs, most others are far worse. So a guided search is
#: cautious: it follows fewer leaders, doubt counts for little, and each knob that differs from a leader's
#: costs some score. Caution has halved after so many trials, lest the guesses were in the wrong valley.
GUIDED_LEADERS, CAUTIOUS_OPTIMISM, STRAY_COST, CAUTIOUS_TRIALS = 3, 0.25, 0.3, 100


class Explorer:
    """Works on points and rows, and on times that are infinite for a failure."""

    def __init__(self, space: Space, advice: Sequence[Advice], rng: np.random.Generator) -> None:
        self.space = space
        self.best_seconds = math.inf
        self.taken = 0
        self._advice = advice
        seed = int(rng.integers(2**31))
        self._model = CostModel(seed)
        self._proposer = Proposer(space.axes, seed)
        self._times: dict[Point, float] = {}
        self._rows: dict[Point, int] = {}  # of the times that are truly this space's
        self._pending: dict[int, None] = {}  # rows asked for, and not yet told
        self._neighbours: dict[Point, np.ndarray] = {}
        self._proposals: list[int] = []

        starts = list(space.starts)
        hints = [row for source in advice for config in source.configs for row in self._likest(config)]
        self._guesses = np.array(starts + hints, int)
        # Advice can tell a good guess from a poor one, so then they need not all be measured.
        self._openings = starts[:1] + hints[:1] if advice else starts

    def ask(self) -> tuple[Config, float | None] | None:
        """The next config and its predicted time."""
        evidence = self._evidence()
        openings = [row for row in self._openings if self.space.is_free[row]]
        rows = np.array(openings[:1]) if openings else self._candidates(evidence)
        if not len(rows):
            return None
        choice, seconds = 0, math.nan
        if evidence:
            pending = list(self._pending)[-MAX_PENDING:]
            inputs = self._inputs(list(evidence), np.concatenate([np.array(pending, int), rows]))
            estimate = self._model.estimate(inputs, np.array(list(evidence.values())), len(pending))
            choice = int(self._promise(estimate, list(evidence), rows).argmax())
            seconds = float(estimate.seconds[choice])
        row = int(rows[choice])
        self._take(row)
        self._pending[row] = None
        return self.space.config(row), None if math.isnan(seconds) else seconds

    def tell(self, config: Config, seconds: float) -> bool:
        """Takes a time, infinite for a failure. Returns whether the config is one of this space's."""
        row, point = self.space.find(config), self.space.axes.locate(config)
        if row is None:
            # It dates from other knobs or values. Its time still says something of the likest config.
            if seconds < math.inf:
                self._times.setdefault(point, seconds)
            return False
        self._take(row)
        self._pending.pop(row, None)
        self._times[point] = min(seconds, self._times[point]) if point in self._rows else seconds
        self._rows[point] = row
        self.best_seconds = min(self.best_seconds, seconds)
        return True

    @property
    def _is_guided(self) -> bool:
        return len(self._guesses) > 0

    @property
    def _is_surveying(self) -> bool:
        return self.best_seconds == math.inf or (not self._is_guided and len(self._times) < SURVEY_TRIALS)

    def _likest(self, config: Config) -> Sequence[int]:
        """The row of the legal config that is most like this one, if any is near."""
        point = self.space.axes.locate(config)
        return self.space.rows_at(point)[:1] or self.space.near(point, 1).tolist()

    def _take(self, row: int) -> None:
        if self.space.is_free[row]:
            self.space.take(row)
            self.taken += 1

    def _evidence(self) -> dict[Point, float]:
        """The times to learn from, fastest first."""
        points = list(self._times)
        chosen = telling(np.array(list(self._times.values())), MAX_EVIDENCE)
        return {points[i]: self._times[points[i]] for i in chosen}

    def _candidates(self, evidence: dict[Point, float]) -> np.ndarray:
        """Free rows; none only if the space is exhausted."""
        guesses, draws = self._guesses[self.space.is_free[self._guesses]], self.space.draw(DRAWS)
        if self._is_surveying or not len(draws):
            return guesses if len(guesses) else draws
        self._proposals += self.space.near(self._proposer.propose(evidence), 1).tolist()
        proposals = np.array(self._proposals[-DRAWS:], int)
        if len(self._proposals) % OPTUNA_TURN == 0:
            return proposals[self.space.is_free[proposals]]
        leaders = list(evidence)[: GUIDED_LEADERS if self._is_guided else LEADERS]
        for point in leaders:
            if point not in self._neighbours:
                self._neighbours[point] = self.space.near(point, NEIGHBOURS)
        rows = np.unique(np.concatenate([guesses, proposals, draws, *(self._neighbours[x] for x in leaders)]))
        return rows[self.space.is_free[rows]]

    def _inputs(self, measured: list[Point], rows: np.ndarray) -> Inputs:
        space = self.space
        points = np.vstack([np.array(measured, np.intp), space.points[rows]])
        known = np.concatenate([[self._rows.get(point, -1) for point in measured], rows])
        features = space.features[known]
        forecasts = [source.speeds(space, known) for source in self._advice]
        forecast = np.mean(forecasts, axis=0) if forecasts else np.zeros(len(known), np.float32)
        # A time from outside the space has a point but no row.
        features[known < 0], forecast[known < 0] = np.nan, forecast[: len(measured)].mean()
        return Inputs(space.axes.coordinates(points), space.axes.pairs(points), features, forecast)

    def _promise(self, estimate: Estimate, measured: list[Point], rows: np.ndarray) -> np.ndarray:
        if self._is_surveying:
            return estimate.doubt
        if not self._is_guided:
            return estimate.score + OPTIMISM * estimate.doubt
        leaders = np.array(measured[:GUIDED_LEADERS], np.intp)
        strays = (self.space.points[rows, None] != leaders).sum(axis=2).min(axis=1)
        # A guess or a proposal is a considered leap, however far it goes.
        strays[np.isin(rows, self._proposals)] = 1
        strays[np.isin(rows, self._guesses)] = 0
        caution = 1 / (1 + (self.taken / CAUTIOUS_TRIALS) ** 2)
        optimism = caution * CAUTIOUS_OPTIMISM + (1 - caution) * OPTIMISM
        return estimate.score + optimism * estimate.doubt - caution * STRAY_COST * strays
