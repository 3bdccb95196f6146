"""The cost model of one space: XGBoost's trees, beside a Gaussian process that knows where it is unsure."""

from typing import Any, NamedTuple

import numpy as np
import xgboost

#: The trees find cliffs, such as a spill, and the process finds slopes. Their scores are averaged.
TREE_WEIGHT = 0.35
TREES_REFIT_EVERY = 4
#: How far apart two configs' coordinates are when one says little of the other.
LENGTH_SCALE = 1.9
#: Pairs and features are scaled to a range of this, and seldom cross it: about as far as a knob moves.
DERIVED_WEIGHT = 1.5
#: The share of the scores' variance that is put down to noise and roughness.
NOISE = 0.15
#: A forecast is believed this much at first, and that belief weighs as much as so many trials.
FORECAST_TRUST, FORECAST_TRIALS = 0.8, 16
#: Smaller differences in a forecast speed mean little.
FORECAST_RESOLUTION = 0.03


def train_trees(
    inputs: np.ndarray, targets: np.ndarray, rounds: int, weights: np.ndarray | None = None, **options: Any
) -> xgboost.Booster:
    """On one thread: an idle OpenMP pool spins, and would slow the kernel that is timed next."""
    data = xgboost.DMatrix(inputs, targets, weight=weights, nthread=1)
    return xgboost.train({"nthread": 1, "verbosity": 0, "subsample": 0.8, **options}, data, rounds)


def telling(times: np.ndarray, count: int) -> np.ndarray:
    """The indices of at most `count` times worth learning from: the best, and an even spread of the rest."""
    order = np.argsort(times, kind="stable")
    if len(order) <= count:
        return order
    best = count // 2
    return np.concatenate([order[:best], order[np.linspace(best, len(order) - 1, count - best).astype(int)]])


class Inputs(NamedTuple):
    """What the model sees of some configs, a row each."""

    coordinates: np.ndarray
    pairs: np.ndarray
    features: np.ndarray
    forecast: np.ndarray  # a speed from 0 to 1, as related problems suggest; constant if there are none


class Estimate(NamedTuple):
    """Of each candidate. Scores are standardised ranks among the trials, and higher is faster."""

    score: np.ndarray
    doubt: np.ndarray  # the score's standard deviation
    seconds: np.ndarray  # NaN if no trial has succeeded


class CostModel:
    """Learns ranks, not times, so that neither a failure nor a config 50 times too slow drowns the rest."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._trees: xgboost.Booster | None = None
        self._age = 0

    def estimate(self, inputs: Inputs, times: np.ndarray, pending: int) -> Estimate:
        """The rows of `inputs` are the trials, with these times in rising order; those being measured; and
        then the candidates."""
        n, first = len(times), len(times) + pending
        ranks = -(np.searchsorted(times, times, "left") + np.searchsorted(times, times, "right"))
        scores = ((ranks - ranks.mean()) / (ranks.std() or 1)).astype(np.float32)
        trend = _trend(inputs.forecast, scores)
        table, residuals = np.column_stack(inputs), scores - trend[:n]
        boosted = self._fitted_trees(table[:n], residuals).inplace_predict(table[first:])
        smooth, doubt = _gaussian_process(_positions(inputs), residuals, first)
        score = trend[first:] + TREE_WEIGHT * boosted + (1 - TREE_WEIGHT) * smooth
        good = np.flatnonzero(np.isfinite(times))[::-1]
        seconds = np.interp(score, scores[good], times[good]) if len(good) else np.full(len(score), np.nan)
        return Estimate(score, doubt, seconds)

    def _fitted_trees(self, table: np.ndarray, scores: np.ndarray) -> xgboost.Booster:
        self._age += 1
        if (
            self._trees is None
            or self._age >= TREES_REFIT_EVERY
            or self._trees.num_features() != table.shape[1]
        ):
            self._seed += 1
            self._age = 0
            self._trees = train_trees(
                table,
                scores,
                rounds=12,
                tree_method="exact",
                max_depth=3,
                eta=0.3,
                colsample_bylevel=0.3,
                base_score=0,
                seed=self._seed,
            )
        return self._trees


def _trend(forecast: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The part of each score that the forecast explains. One that the trials contradict fades away."""
    n = len(scores)
    z = (forecast - forecast[:n].mean()) / max(forecast[:n].std(), FORECAST_RESOLUTION)
    slope = (z[:n] @ scores + FORECAST_TRUST * FORECAST_TRIALS) / (z[:n] @ z[:n] + FORECAST_TRIALS)
    return max(slope, 0) * z


def _positions(inputs: Inputs) -> np.ndarray:
    """Where configs lie for the process. Knobs, their pairs and features each have a like say."""
    features = np.arcsinh(inputs.features)
    blocks = [inputs.coordinates]
    for block in (inputs.pairs, features):
        low, high = np.fmin.reduce(block), np.fmax.reduce(block)
        varies = high > low
        if varies.any():
            weight = DERIVED_WEIGHT * (inputs.coordinates.shape[1] / varies.sum()) ** 0.5
            blocks.append(
                (block[:, varies] - low[varies]) * (weight / (high - low)[varies]).astype(np.float32)
            )
    positions = np.hstack(blocks)
    positions[np.isnan(positions)] = 0
    return positions / np.float32(LENGTH_SCALE * len(blocks) ** 0.5)


def _gaussian_process(positions: np.ndarray, scores: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and deviation of the rows from `first` on, under a Matérn 3/2 kernel.

    A config that is being measured lowers the doubt around it already, which spreads a batch out.
    """
    n = len(scores)
    norms = np.einsum("ij,ij->i", positions, positions)
    squares = norms[:, None] + norms[:first] - 2 * (positions @ positions[:first].T)
    distances = np.sqrt(3 * np.maximum(squares, 0))
    kernel = (1 + distances) * np.exp(-distances)
    known, cross = kernel[:first] + NOISE * np.eye(first), kernel[first:]
    weights = np.linalg.solve(known[:n, :n], scores).astype(np.float32)
    explained = np.einsum("ij,ij->i", cross @ np.linalg.inv(known).astype(np.float32), cross)
    amplitude = max(scores @ weights / n, 0.5)  # equal scores must not end all doubt
    return cross[:, :n] @ weights, np.sqrt(amplitude * np.maximum(1 - explained, 0))
