"""The search within one space: gather candidates, rank them, take the most promising."""

import math
from collections.abc import Sequence

import numpy as np

from gemmtune.search.axes import Config, Point
from gemmtune.search.model import CostModel, Estimate, Inputs, telling
from gemmtune.search.proposer import Proposer
from gemmtune.search.spaces import Space
from gemmtune.search.transfer import Advice

#: The most trials that the models learn from. It bounds the cost of a step.
MAX_EVIDENCE = 150
#: With nothing to go by, this many trials are spread as far apart as they can be.
SURVEY_TRIALS = 10
#: The candidates of a step: neighbours of each leader and of Optuna's proposal, and random draws.
LEADERS, NEIGHBOURS, DRAWS = 10, 150, 600
PROPOSE_EVERY = 2
#: How many standard deviations of doubt count in a candidate's favour.
OPTIMISM = 2.5
#: Where guesses or advice lead straight to good configs, most others are far worse. There each knob that
#: differs from a leader's costs this much score at first, and half as much after so many trials.
STRAY_COST, STRAY_HALVED_AFTER = 0.5, 50
GUIDED_LEADERS, GUIDED_OPTIMISM = 3, 1.5


class Explorer:
    def __init__(self, space: Space, advice: Sequence[Advice], rng: np.random.Generator) -> None:
        self.space = space
        self.best_seconds = math.inf
        self.taken = 0
        self._advice = advice
        seed = int(rng.integers(2**31))
        self._model = CostModel(seed)
        self._proposer = Proposer(space.axes, seed)
        hints = [space.axes.locate(config) for source in advice for config in source.configs]
        starts = [self._point(row) for row in space.starts]
        self._openings = list(dict.fromkeys(starts[:1] + hints + starts[1:]))
        self._is_guided = bool(self._openings)
        self._times: dict[Point, float] = {}  # infinite for a failure
        self._rows: dict[Point, int] = {}  # of the times that are truly this space's
        self._neighbours: dict[Point, np.ndarray] = {}
        self._proposals: list[int] = []

    def ask(self) -> tuple[Config, float | None] | None:
        """The next config and its predicted time."""
        evidence = self._evidence()
        opening = self._next_opening()
        rows = opening if len(opening) else self._candidates(evidence)
        if not len(rows):
            return None
        choice, seconds = 0, math.nan
        if evidence:
            estimate = self._model.estimate(
                self._inputs(list(evidence), rows), np.array(list(evidence.values()))
            )
            choice = int(self._promise(estimate, list(evidence), rows).argmax())
            seconds = float(estimate.seconds[choice])
        self._take(rows[choice])
        return self.space.config(rows[choice]), None if math.isnan(seconds) else seconds

    def tell(self, config: Config, seconds: float) -> bool:
        """Takes a time, infinite for a failure. Returns whether the config is one of this space's."""
        row, point = self.space.find(config), self.space.axes.locate(config)
        if row is None:
            # It dates from other knobs or values. Its time still says something of the likest config.
            if seconds < math.inf:
                self._times.setdefault(point, seconds)
            return False
        self._take(row)
        self._times[point] = min(seconds, self._times[point]) if point in self._rows else seconds
        self._rows[point] = row
        self.best_seconds = min(self.best_seconds, seconds)
        return True

    def _take(self, row: int) -> None:
        if self.space.is_free[row]:
            self.space.take(row)
            self.taken += 1

    def _point(self, row: int) -> Point:
        return tuple(self.space.points[row].tolist())

    def _evidence(self) -> dict[Point, float]:
        """The times to learn from, fastest first."""
        points = list(self._times)
        chosen = telling(np.array(list(self._times.values())), MAX_EVIDENCE)
        return {points[i]: self._times[points[i]] for i in chosen}

    def _next_opening(self) -> np.ndarray:
        """The next guess or hint that is not yet measured, moved to a legal config; or no row."""
        while self._openings:
            point = self._openings.pop(0)
            rows = np.array(self.space.rows_at(point) or self.space.near(point, 1), int)[:1]
            if self.space.is_free[rows].any():
                return rows
        return np.zeros(0, int)

    def _is_surveying(self) -> bool:
        return self.best_seconds == math.inf or (not self._is_guided and len(self._times) < SURVEY_TRIALS)

    def _candidates(self, evidence: dict[Point, float]) -> np.ndarray:
        draws = self.space.draw(DRAWS)
        if self._is_surveying() or not len(draws):
            return draws
        centres = list(evidence)[: GUIDED_LEADERS if self._is_guided else LEADERS]
        for point in centres:
            if point not in self._neighbours:
                self._neighbours[point] = self.space.near(point, NEIGHBOURS)
        if self.taken % PROPOSE_EVERY == 0:
            self._proposals += self.space.near(self._proposer.propose(evidence), 1).tolist()
        rows = np.unique(
            np.concatenate(
                [draws, np.array(self._proposals[-DRAWS:], int), *map(self._neighbours.__getitem__, centres)]
            )
        )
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
        if self._is_surveying():
            return estimate.doubt
        if not self._is_guided:
            return estimate.score + OPTIMISM * estimate.doubt
        leaders = np.array(measured[:GUIDED_LEADERS], np.intp)
        strays = (self.space.points[rows, None] != leaders).sum(axis=2).min(axis=1)
        cost = STRAY_COST / (1 + self.taken / STRAY_HALVED_AFTER)
        return estimate.score + GUIDED_OPTIMISM * estimate.doubt - cost * strays
