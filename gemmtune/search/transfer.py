"""What other problems and other targets say about this one. Their times are advice, never results."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xgboost

from gemmtune import dtypes
from gemmtune.problem import PLAIN, Problem
from gemmtune.search.axes import Config
from gemmtune.search.model import telling, train_trees
from gemmtune.search.spaces import Knobs, Product, Result, Space, is_time
from gemmtune.target import Target

#: How many configs that did well elsewhere are put forward as guesses.
HINTS = 3
MAX_PRIOR_ROWS = 600
MAX_ROWS_A_WORKLOAD = 50
#: What a row from another target weighs beside one from this.
FOREIGN_WEIGHT = 0.3
#: The model is trained again when this share of its workloads is new, so a long list trains it seldom.
RETRAIN_SHARE = 0.2

Columns = Mapping[str, np.ndarray | float]


class Advice(NamedTuple):
    """For one space: configs to try first, and a speed from 0 to 1 for any of its rows."""

    configs: Sequence[Config]
    speeds: Callable[[Space, np.ndarray], np.ndarray]


#: Gives the advice, if there is any, for the space of this name.
Forecast = Callable[[str], Advice | None]


def _times(results: Iterable[float | None]) -> np.ndarray:
    return np.array([seconds if is_time(seconds) else math.inf for seconds in results], float)


def advice_from_prior(space: Space, prior: Sequence[tuple[Config, float | None]]) -> Advice | None:
    """From the times of like configs on one related problem. Only knobs count, as they need not be legal."""
    prior = [pair for pair in prior if not space.axes.keys().isdisjoint(pair[0])]
    times = _times(seconds for _, seconds in prior)
    if not np.isfinite(times).any():
        return None

    def inputs(points: np.ndarray) -> np.ndarray:
        return np.hstack([points, space.axes.coordinates(points), space.axes.pairs(points)])

    chosen = telling(times, MAX_PRIOR_ROWS)
    points = np.array([space.axes.locate(prior[i][0]) for i in chosen])
    speeds = (times.min() / times[chosen]) ** 3  # so that the trees spend their splits among the fast ones
    trees = train_trees(inputs(points), speeds, rounds=60, max_depth=4, eta=0.15, colsample_bylevel=0.3)
    hints = [prior[i][0] for i in chosen[:HINTS] if times[i] < math.inf]
    return Advice(hints, lambda space, rows: trees.inplace_predict(inputs(space.points[rows])))


def describe(problem: Problem, target: Target) -> dict[str, float]:
    """A workload as numbers, scaled so that a difference of 1 matters about as much as doubling a size."""
    sizes = dict(zip(("batch", "m", "n", "k"), problem.typical_sizes, strict=True))
    scales = {
        "flops": problem.flops,
        "intensity": problem.flops / problem.nbytes,
        "l2_fill": problem.nbytes / max(target.l2_bytes * target.threads, 1),
        "threads": target.threads,
        "vector_bytes": target.vector_bytes,
    }
    flags = {
        "transpose_a": problem.transpose_a,
        "transpose_b": problem.transpose_b,
        "shares_a": problem.broadcast == "a",
        "shares_b": problem.broadcast == "b",
        "dynamic": problem.is_dynamic,
        f"dtype {problem.dtype}": True,
    }
    return {
        **{name: math.log2(size) for name, size in sizes.items()},
        **{f"{name} alignment": math.log2(math.gcd(sizes[name], 64)) / 4 for name in "mnk"},
        **{name: math.log2(scale or 1) / 2 for name, scale in scales.items()},
        **{name: 2.0 * flag for name, flag in flags.items()},
        "item_bytes": math.log2(dtypes.ITEMSIZE[problem.dtype]),
        "epilogue": float(problem.epilogue != PLAIN),
    }


@dataclass(frozen=True)
class _Lesson:
    """What one space's trials on one workload teach."""

    space: str
    workload: Mapping[str, float]
    columns: Columns
    speeds: np.ndarray  # the workload's best time ÷ time; 0 for a failure
    best: Config


class Transfer:
    """One model of every workload tuned so far, for use on one target. Keep one for a whole run.

    At the start, `learn` from at most `MAX_WORKLOADS` stored workloads, of any target of the same device;
    then from each shape as it is tuned. Search with `Search(spaces, forecast=transfer.forecast(problem))`.
    """

    #: Past this many the oldest are forgotten, other targets' first. A caller need read no more.
    MAX_WORKLOADS = 100

    def __init__(self, target: Target) -> None:
        self.target = target
        self._lessons: dict[tuple[Problem, Target], list[_Lesson]] = {}
        self._model: _Model | None = None
        self._untrained: set[tuple[Problem, Target]] = set()

    def learn(
        self, problem: Problem, target: Target, spaces: Mapping[str, Knobs], results: Iterable[Result]
    ) -> None:
        """Takes all results of one lowered problem, in place of any given for it before."""
        results = [result for result in results if result.space in spaces]
        times = _times(result.seconds for result in results)
        if not np.isfinite(times).any():
            return
        chosen, workload, lessons = telling(times, MAX_ROWS_A_WORKLOAD), describe(problem, target), []
        for name in dict.fromkeys(results[i].space for i in chosen):
            space = Product(spaces[name], np.random.default_rng(0))
            rows = {
                i: row
                for i in chosen
                if results[i].space == name and (row := space.find(results[i].config)) is not None
            }
            if rows:
                columns = space.columns(np.array(list(rows.values())))
                best = results[next(iter(rows))].config
                lessons.append(_Lesson(name, workload, columns, times.min() / times[list(rows)], best))
        self._lessons.pop((problem, target), None)
        self._lessons[problem, target] = lessons
        self._untrained.add((problem, target))
        if len(self._lessons) > self.MAX_WORKLOADS:
            del self._lessons[min(self._lessons, key=lambda key: key[1] == self.target)]

    def forecast(self, problem: Problem) -> Forecast | None:
        """What the workloads so far suggest for this lowered problem; None if there are none."""
        weighted = [
            (lesson, 1.0 if target == self.target else FOREIGN_WEIGHT)
            for (_, target), lessons in self._lessons.items()
            for lesson in lessons
        ]
        if not weighted:
            return None
        if self._model is None or len(self._untrained) >= RETRAIN_SHARE * len(self._lessons):
            self._model = _Model(weighted)
            self._untrained.clear()
        model, workload = self._model, describe(problem, self.target)

        def remoteness(lesson: _Lesson) -> float:
            names = workload.keys() | lesson.workload.keys()
            return math.fsum(abs(workload.get(name, 0) - lesson.workload.get(name, 0)) for name in names)

        def advise(name: str) -> Advice | None:
            nearest = sorted((x for x, _ in weighted if x.space == name and x.speeds[0] > 0), key=remoteness)
            hints = [lesson.best for lesson in nearest[:HINTS]]
            return Advice(hints, functools.partial(model.speeds, name, workload)) if hints else None

        return advise


class _Model:
    """Best time ÷ time within a workload, from the workload, the space, and a config's knobs and features."""

    def __init__(self, weighted: Sequence[tuple[_Lesson, float]]) -> None:
        rows = [(_named(x.space, x.workload, x.columns), len(x.speeds)) for x, _ in weighted]
        self._index = {name: i for i, name in enumerate(sorted(set().union(*(named for named, _ in rows))))}
        self._trees: xgboost.Booster = train_trees(
            np.vstack([self._table(*row) for row in rows]),
            np.concatenate([lesson.speeds for lesson, _ in weighted]),
            weights=np.concatenate([np.full(len(lesson.speeds), weight) for lesson, weight in weighted]),
            rounds=60,
            max_depth=5,
            min_child_weight=10,
            reg_lambda=20,
            eta=0.15,
            max_bin=64,
            colsample_bylevel=0.5,
        )

    def speeds(self, name: str, workload: Columns, space: Space, rows: np.ndarray) -> np.ndarray:
        return self._trees.inplace_predict(
            self._table(_named(name, workload, space.columns(rows)), len(rows))
        )

    def _table(self, named: Columns, length: int) -> np.ndarray:
        table = np.full((length, len(self._index)), np.nan, np.float32)
        for name in named.keys() & self._index.keys():
            table[:, self._index[name]] = named[name]
        return table


def _named(space: str, workload: Columns, columns: Columns) -> Columns:
    return {f"space {space}": 1.0, **workload, **columns}
