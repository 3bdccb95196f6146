"""Turns knob values of any kind into numbers. A config becomes a point: an index along each knob's axis."""

import itertools
import math
import zlib
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

Config = Mapping[str, Any]
Point = tuple[int, ...]

#: The value of a knob in a config that lacks it.
ABSENT = "<absent>"
#: How far apart neighbouring numbers lie, and the bounds on a whole axis. Two names lie 1 apart.
STEP, MIN_SPAN, MAX_SPAN = 1 / 3, 1.0, 2.5
#: Past this many names on one axis, some share a coordinate.
MAX_CATEGORIES = 32
#: The sizes whose products and ratios the models see. The pairs grow as its square.
MAX_PAIRED = 14


def frozen(value: Any) -> Hashable:
    """A stand-in that can key a dictionary. A tuple that was stored as JSON comes back as a list."""
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    return value if isinstance(value, Hashable) else repr(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


class Axis:
    """One knob's distinct values: the numbers in order, then the rest."""

    def __init__(self, values: Iterable[Hashable]) -> None:
        distinct: list[Any] = list(dict.fromkeys(values))
        numbers = sorted(filter(_is_number, distinct))
        self.values = numbers + sorted(itertools.filterfalse(_is_number, distinct), key=repr)
        self.index = {value: i for i, value in enumerate(self.values)}
        self._numbers = np.array(numbers, float)
        #: A number for each value, which is the same on any axis that holds the value.
        self.labels = np.array(
            numbers + [zlib.crc32(repr(x).encode()) % 997 for x in self.values[len(numbers) :]], float
        )
        #: A row for each value, and the logarithms of any sizes in it.
        self.coordinates, self.log_sizes = self._embed()

    def locate(self, value: Hashable) -> int:
        """The index of a value, or of the likest one."""
        if value in self.index:
            return self.index[value]
        if _is_number(value) and len(self._numbers):
            return int(np.abs(self._numbers - value).argmin())
        return (len(self.values) - 1) // 2

    def distances(self, index: int) -> np.ndarray:
        """From one value to each: 1 for changing the knob at all, and more for changing it far."""
        distances = 1 + np.linalg.norm(self.coordinates - self.coordinates[index], axis=1)
        distances[index] = 0
        return distances

    def _embed(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Numbers go by rank, and names get a column each. A tuple, such as a tile, is taken apart."""
        parts = (value if isinstance(value, tuple) else (value,) for value in self.values)
        columns, log_sizes = [np.zeros((len(self.values), 0))], []
        for part in itertools.zip_longest(*parts):
            numbers = np.array([x if _is_number(x) else np.nan for x in part], float)
            is_name = np.isnan(numbers)
            levels = np.unique(numbers[~is_name])
            if len(levels) > 1:
                ranks = np.where(is_name, (len(levels) - 1) / 2, np.searchsorted(levels, numbers))
                span = np.clip(STEP * (len(levels) - 1), MIN_SPAN, MAX_SPAN)
                columns.append(ranks[:, None] * span / (len(levels) - 1))
                if levels[0] > 0:
                    log_sizes.append(np.log2(np.where(is_name, levels[0], numbers)).astype(np.float32))
            names: dict[Any, int] = {}
            slots = np.array(
                [
                    names.setdefault(x, len(names)) if name else -1
                    for x, name in zip(part, is_name, strict=True)
                ]
            )
            if names and len(names) + len(levels) > 1:
                slots[is_name] %= MAX_CATEGORIES
                columns.append((slots[:, None] == np.arange(slots.max() + 1)) * math.sqrt(0.5))
        return np.hstack(columns, dtype=np.float32), log_sizes


class Axes(dict[str, Axis]):
    """The axis of each knob of a space."""

    def locate(self, config: Config) -> Point:
        """The point of a config, or the likest one if its knobs or values are not these."""
        return tuple(axis.locate(frozen(config.get(knob, ABSENT))) for knob, axis in self.items())

    def holds(self, config: Config) -> bool:
        """Whether `locate` is exact."""
        return config.keys() <= self.keys() and all(
            frozen(config.get(knob, ABSENT)) in axis.index for knob, axis in self.items()
        )

    def coordinates(self, points: np.ndarray) -> np.ndarray:
        columns = [axis.coordinates[points[:, i]] for i, axis in enumerate(self.values())]
        return np.hstack([np.zeros((len(points), 0), np.float32), *columns])

    def pairs(self, points: np.ndarray) -> np.ndarray:
        """Each product and ratio of two sizes, as logarithms: tile areas, work for a thread and the like."""
        sizes = [logs[points[:, i]] for i, axis in enumerate(self.values()) for logs in axis.log_sizes]
        logs = np.array(sizes[:MAX_PAIRED], np.float32).reshape(-1, len(points))
        first, second = (logs[side] for side in np.triu_indices(len(logs), 1))
        return np.vstack([first + second, first - second]).T
