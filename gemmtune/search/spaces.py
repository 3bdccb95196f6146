"""What is searched: a list of configs, or a product of knobs whose legal configs are found as needed."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from gemmtune.search.axes import ABSENT, Axes, Axis, Config, Point, frozen

#: A product up to this size is exhausted exactly. A larger one ends when this many draws find nothing new.
MAX_SWEEP = 250_000
#: Legality and features are Python calls, so only so many points are tried at a time.
RANDOM_TRIES = 40
DOUBLE_STEP_TRIES = 40


@runtime_checkable
class Knobs(Protocol):
    """A product of knobs, too large to list. A `Template` is one."""

    def choices(self) -> Mapping[str, Sequence[Any]]: ...

    def is_legal(self, config: Config) -> bool: ...

    def features(self, config: Config) -> Mapping[str, float]: ...

    def starts(self) -> Sequence[Config]: ...


class Result(NamedTuple):
    """A config of the named space, and its time: None for a failure."""

    space: str
    config: Config
    seconds: float | None


def is_time(seconds: float | None) -> bool:
    """Whether a result is a success. A broken clock's zero or NaN is not."""
    return seconds is not None and 0 < seconds < math.inf


class Space(ABC):
    """A table of the legal configs known so far, a row each. A row is free until it is taken."""

    axes: Axes
    points: np.ndarray
    features: np.ndarray  # NaN where a config lacks one
    feature_names: Sequence[str] = ()
    is_free: np.ndarray
    starts: Sequence[int] = ()

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    @abstractmethod
    def config(self, row: int) -> Config: ...

    @abstractmethod
    def rows_at(self, point: Point) -> Sequence[int]:
        """No row if the point is illegal; several if a list repeats it."""

    def find(self, config: Config) -> int | None:
        """The row of a config, if it is one of this space's."""
        return next(iter(self.rows_at(self.axes.locate(config))), None) if self.axes.holds(config) else None

    def take(self, row: int) -> None:
        self.is_free[self.rows_at(tuple(self.points[row].tolist()))] = False

    def near(self, point: Point, count: int) -> np.ndarray:
        """The free rows nearest to a point, which need not be legal; the nearest first."""
        distances = np.where(self.is_free, np.float32(0), np.float32(np.inf))
        for axis, index, column in zip(self.axes.values(), point, self.points.T, strict=True):
            distances += axis.distances(index).take(column)
        count = min(count, int(self.is_free.sum()))
        if not count:
            return np.zeros(0, int)
        # Ties fall at random, so that the order of a list favours no knob.
        rows = self._rng.permutation(
            np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])
        )
        return rows[np.argsort(distances[rows], kind="stable")[:count]]

    def draw(self, count: int) -> np.ndarray:
        """Random free rows; none only if the space is exhausted."""
        free = np.flatnonzero(self.is_free)
        return self._rng.choice(free, min(count, len(free)), replace=False)

    def columns(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Knobs and features by name, in a form that means the same in another problem's space."""
        knobs = zip(self.axes.items(), self.points[rows].T, strict=True)
        features = zip(self.feature_names, self.features[rows].T, strict=True)
        return {f"knob {knob}": axis.labels[indices] for (knob, axis), indices in knobs} | {
            f"feature {name}": values for name, values in features
        }


class Listed(Space):
    def __init__(self, configs: Sequence[Config], rng: np.random.Generator) -> None:
        super().__init__(rng)
        self._configs = configs
        knobs = sorted(set().union(*configs), key=str)
        self.axes = Axes()
        self.points = np.empty((len(configs), len(knobs)), np.intp, order="F")
        for i, knob in enumerate(knobs):
            values = [config.get(knob, ABSENT) for config in configs]
            try:
                distinct = set(values)
            except TypeError:
                distinct = set(values := list(map(frozen, values)))
            axis = self.axes[knob] = Axis(distinct)
            self.points[:, i] = np.fromiter(map(axis.index.__getitem__, values), np.intp, len(values))
        self.features = np.zeros((len(configs), 0), np.float32)
        self.is_free = np.ones(len(configs), bool)

    def config(self, row: int) -> Config:
        return self._configs[row]

    def rows_at(self, point: Point) -> Sequence[int]:
        matches = np.ones(len(self.points), bool)
        for index, column in zip(point, self.points.T, strict=True):
            matches &= column == index
        return np.flatnonzero(matches).tolist()


class Product(Space):
    """Every legal combination of the choices, and of any other values that the starts hold."""

    def __init__(self, knobs: Knobs, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self._knobs = knobs
        starts = knobs.starts()
        values = {knob: list(choices) for knob, choices in knobs.choices().items()}
        for knob, value in itertools.chain.from_iterable(start.items() for start in starts):
            values.setdefault(knob, []).append(value)
        if empty := [knob for knob, choices in values.items() if not choices]:
            raise ValueError(f"no choices are given for {', '.join(empty)}")
        self.axes = Axes({knob: Axis(choices) for knob, choices in values.items()})
        self._lengths = [len(axis.values) for axis in self.axes.values()]
        self._rows: dict[Point, int | None] = {}  # of each point tried
        self._sweep = self._all_points()
        self.points = np.zeros((0, len(self.axes)), np.intp)
        self.features = np.zeros((0, 0), np.float32)
        self.is_free = np.zeros(0, bool)
        self.starts = [row for row in map(self.find, starts) if row is not None]

    def config(self, row: int) -> Config:
        return self._config_at(self.points[row].tolist())

    def rows_at(self, point: Point) -> Sequence[int]:
        self.admit([point])
        return [] if (row := self._rows[point]) is None else [row]

    def near(self, point: Point, count: int) -> np.ndarray:
        steps = [
            (distance, i, index)
            for i, axis in enumerate(self.axes.values())
            for index, distance in enumerate(axis.distances(point[i]).tolist())
            if distance
        ]
        moves = [[], *([step] for step in sorted(steps))]
        if count > 1 and steps:
            # Two knobs often have to move together, to keep a tile's area or to stay legal.
            moves += [
                [steps[i], steps[j]] for i, j in self._rng.integers(len(steps), size=(DOUBLE_STEP_TRIES, 2))
            ]
        self.admit((_moved(point, move) for move in moves), limit=count)
        return super().near(point, count)

    def draw(self, count: int) -> np.ndarray:
        self.admit(self._random_points(RANDOM_TRIES))
        if not self.is_free.any():
            self.admit(itertools.islice(self._sweep, MAX_SWEEP), limit=RANDOM_TRIES)
        return super().draw(count)

    def admit(self, points: Iterable[Point], limit: float = math.inf) -> None:
        """Gives a row to each new legal point, up to a limit."""
        found: list[Point] = []
        features = []
        for point in points:
            if point in self._rows:
                continue
            config = self._config_at(point)
            self._rows[point] = len(self.points) + len(found) if self._knobs.is_legal(config) else None
            if self._rows[point] is not None:
                found.append(point)
                features.append(self._knobs.features(config))
                if len(found) >= limit:
                    break
        if found:
            names = self.feature_names = list(dict.fromkeys(itertools.chain(self.feature_names, *features)))
            table = np.full((len(self.points) + len(found), len(names)), np.nan, np.float32)
            table[: len(self.points), : self.features.shape[1]] = self.features
            new = np.array([[row.get(name, np.nan) for name in names] for row in features], float)
            table[len(self.points) :] = new.clip(-1e30, 1e30)  # XGBoost refuses an infinity
            self.features = table
            self.points = np.vstack([self.points, np.array(found, np.intp)])
            self.is_free = np.append(self.is_free, np.ones(len(found), bool))

    def _config_at(self, point: Sequence[int]) -> Config:
        return {
            knob: axis.values[index] for (knob, axis), index in zip(self.axes.items(), point, strict=True)
        }

    def _random_points(self, count: int) -> Iterator[Point]:
        return map(
            tuple, self._rng.integers(np.array(self._lengths, int), size=(count, len(self._lengths))).tolist()
        )

    def _all_points(self) -> Iterator[Point]:
        if math.prod(self._lengths) <= MAX_SWEEP:
            yield from itertools.product(*map(range, self._lengths))
            return
        while True:
            yield from self._random_points(1000)


def _moved(point: Point, steps: Iterable[tuple[float, int, int]]) -> Point:
    moved = list(point)
    for _, axis, index in steps:
        moved[axis] = index
    return tuple(moved)


def open_space(source: Knobs | Sequence[Config], rng: np.random.Generator) -> Space:
    return Product(source, rng) if isinstance(source, Knobs) else Listed(source, rng)
