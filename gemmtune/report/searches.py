"""Each shape's records, boiled down as they are read, so that a million trials take little memory."""

import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gemmtune.records import queries
from gemmtune.records.location import Database
from gemmtune.records.values import Status
from gemmtune.shapes import COLUMNS, Shape, from_row

Row = Mapping[str, Any]

_workload = operator.itemgetter(*COLUMNS, "device", "target", "threads", "cache")


class Variance(NamedTuple):
    """Sums of squares of log time, which can be added over shapes."""

    explained: float
    total: float


@dataclass(frozen=True)
class Search:
    """One shape on one machine. The arrays have an element for each trial, in order, with NaN for none."""

    shape: Shape
    machine: str
    winner: Row | None
    templates: tuple[str, ...]
    seconds: np.ndarray
    predicted_seconds: np.ndarray
    failures: Counter[tuple[str, str]]  # by status and template
    causes: dict[tuple[str, str], str]  # the first message of each
    knobs: dict[tuple[str, str], Variance]  # by template and knob

    @property
    def speedup(self) -> float | None:
        if self.winner is None or not self.winner["baseline_gflops"]:
            return None
        return self.winner["gflops"] / self.winner["baseline_gflops"]

    @property
    def best_so_far(self) -> np.ndarray:
        return np.fmin.accumulate(self.seconds)


def read_searches(db: Database, filters: Mapping[str, object]) -> list[Search]:
    winners = defaultdict(list)  # machines of one name may differ in their instruction sets
    for row in queries.best(db=db, **filters):
        winners[_workload(row)].append(row)
    searches = []
    for key, group in itertools.groupby(queries.trials(db=db, **filters), _workload):
        searches.append(_search(list(group), winners[key].pop(0) if winners[key] else None))
    # `merge --best` copies winners without their trials.
    return searches + [_search([], winner) for winner in itertools.chain.from_iterable(winners.values())]


def _search(trials: Sequence[Row], winner: Row | None) -> Search:
    row = winner or trials[0]
    failed = [trial for trial in trials if trial["status"] != Status.OK]
    threads = f", {row['threads']} thread{'s' * (row['threads'] > 1)}" if row["device"] == "cpu" else ""
    return Search(
        shape=from_row(row),
        machine=f"{row['target'] or row['device']}{threads}{', cold cache' * (row['cache'] == 'cold')}",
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
