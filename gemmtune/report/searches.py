"""Each shape's records, boiled down as they are read, so that a million trials take little memory."""

import functools
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gemmtune.records import codec, queries, schema
from gemmtune.records.engine import Engine
from gemmtune.records.location import Database
from gemmtune.records.values import Status
from gemmtune.shapes import COLUMNS, Shape, from_row
from gemmtune.target import Target

Row = Mapping[str, Any]

_workload = operator.itemgetter(*COLUMNS, "device", "target", "threads", "cache")
_machine = operator.itemgetter("device", "target", "threads")


class Variance(NamedTuple):
    """Sums of squares of log time, which can be added over shapes."""

    explained: float
    total: float


@dataclass(frozen=True)
class Search:
    """One shape on one machine. The arrays have an element for each trial, in order, with NaN for none."""

    shape: Shape
    target: Target
    cache: str
    winner: Row | None
    templates: tuple[str, ...]
    seconds: np.ndarray
    predicted_seconds: np.ndarray
    failures: Counter[tuple[str, str]]  # by status and template
    causes: dict[tuple[str, str], str]  # the first message of each
    knobs: dict[tuple[str, str], Variance]  # by template and knob

    @property
    def machine(self) -> str:
        target = self.target
        threads = f", {target.threads} thread{'s' * (target.threads > 1)}" if target.device == "cpu" else ""
        return f"{target.name or target.device}{threads}{', cold cache' * (self.cache == 'cold')}"

    @property
    def speedup(self) -> float | None:
        if self.winner is None or not self.winner["baseline_gflops"]:
            return None
        return self.winner["gflops"] / self.winner["baseline_gflops"]

    @property
    def best_so_far(self) -> np.ndarray:
        return np.fmin.accumulate(self.seconds)


def read_searches(db: Database, filters: Mapping[str, object]) -> list[Search]:
    winners = defaultdict(list)
    for row in queries.best(db=db, **filters):
        winners[_workload(row)].append(row)
    targets = functools.cache(lambda: _targets(db))  # not asked of a database that does not exist
    searches = [
        _search(list(trials), winners[key].pop(0) if winners[key] else None, targets())
        for key, trials in itertools.groupby(queries.trials(db=db, **filters), _workload)
    ]
    without_trials = itertools.chain.from_iterable(winners.values())  # as `merge --best` leaves them
    return searches + [_search([], winner, targets()) for winner in without_trials]


def _targets(db: Database) -> dict[tuple[str, str, int], Target]:
    """By what a row says of them. Of those that differ only by a cap on instructions, the uncapped one."""
    targets = []
    with Engine(db, "read") as engine:
        for row in engine.fetch(schema.targets.select()):
            with engine.passing_over_malformed():
                targets.append(codec.decode_target(row["target"], row["target_name"]))
    targets.sort(key=lambda target: len(target.features))
    return {(target.device, target.name, target.threads): target for target in targets}


def _search(trials: Sequence[Row], winner: Row | None, targets: Mapping[Any, Target]) -> Search:
    row = winner or trials[0]
    failed = [trial for trial in trials if trial["status"] != Status.OK]
    return Search(
        shape=from_row(row),
        target=targets[_machine(row)],
        cache=row["cache"],
        winner=winner,
        templates=tuple(trial["template"] for trial in trials),
        seconds=np.array([trial["seconds"] for trial in trials], float),
        predicted_seconds=np.array([trial["predicted_seconds"] for trial in trials], float),
        failures=Counter((trial["status"], trial["template"]) for trial in failed),
        causes={(trial["status"], trial["template"]): trial["message"] for trial in reversed(failed)},
        knobs=_knob_effects(trial for trial in trials if trial["seconds"]),
    )


def _knob_effects(trials: Iterable[Row]) -> dict[tuple[str, str], Variance]:
    times: dict[tuple[str, str], dict[object, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        for knob, value in trial["config"].items():
            times[trial["template"], knob][value].append(trial["seconds"])
    effects = {key: _analyse(list(groups.values())) for key, groups in times.items()}
    return {key: effect for key, effect in effects.items() if effect is not None}


def _analyse(groups: list[list[float]]) -> Variance | None:
    """One-way analysis of variance, less what chance gives a knob with that many values (epsilon squared)."""
    sizes = np.array([len(group) for group in groups])
    spare = sizes.sum() - len(groups)
    if spare < 1:
        return None
    logs = np.log(list(itertools.chain.from_iterable(groups)))
    logs -= logs.mean()
    total = float(logs @ logs)
    between = float((np.add.reduceat(logs, sizes.cumsum() - sizes) ** 2 / sizes).sum())
    return Variance(between - (len(groups) - 1) * (total - between) / spare, total)
