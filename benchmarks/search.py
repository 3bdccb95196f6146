"""The search engine beside random search and Optuna alone, on spaces in which every time is known.

    python benchmarks/search.py tests/search/spaces/*.csv.gz [--seeds 20] [--prior OTHER.csv]

A space is a CSV file, gzipped or not: a column for each knob, then the time, which is empty for a failure.
A score is best time ÷ best time found, averaged over seeds. No kernel runs, so scores do not depend on
the machine. `benchmarks/search_space.py` makes such files.
"""

import argparse
import csv
import gzip
import json
import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna

from gemmtune.search import minimize

BUDGETS = (25, 50, 100)
PRIOR_ROWS = 500

Config = Mapping[str, Any]


class Recording:
    """A space, and the time of each of its configs."""

    def __init__(self, path: Path) -> None:
        self.name = path.name.split(".")[0]
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
            header, *rows = csv.reader(file)
        values = {cell: _value(cell) for cell in {cell for row in rows for cell in row[:-1]}}
        self.knobs = header[:-1]
        self.times = {tuple(map(values.get, row[:-1])): float(row[-1]) if row[-1] else None for row in rows}
        self.configs = [dict(zip(self.knobs, key, strict=True)) for key in self.times]
        self.best = min(filter(None, self.times.values()))

    def time_of(self, config: Config) -> float | None:
        """None for a failure, and for a config that is not in the space."""
        return self.times.get(tuple(config[knob] for knob in self.knobs))

    def score(self, tried: Sequence[Config]) -> float:
        return self.best / min(filter(None, map(self.time_of, tried)), default=math.inf)


def _value(cell: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:
        return cell


def random_search(space: Recording, trials: int, seed: int) -> list[Config]:
    """Like the two below, it returns the configs that it tried, in order."""
    return random.Random(seed).sample(space.configs, min(trials, len(space.configs)))


def optuna_alone(space: Recording, trials: int, seed: int) -> list[Config]:
    """TPE with its defaults. An illegal or repeated config is free, up to three proposals a trial in all."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    choices = {knob: list(dict.fromkeys(config[knob] for config in space.configs)) for knob in space.knobs}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    tried: dict[tuple, Config] = {}
    for _ in range(3 * trials):
        trial = study.ask()
        config = {knob: trial.suggest_categorical(knob, values) for knob, values in choices.items()}
        study.tell(trial, space.time_of(config) or math.inf)
        if (key := tuple(config.values())) in space.times:
            tried[key] = config
        if len(tried) == trials:
            break
    return list(tried.values())


def engine(space: Recording, trials: int, seed: int, prior: Recording | None = None) -> list[Config]:
    tried: list[Config] = []

    def measure(config: Config) -> float | None:
        tried.append(config)
        return space.time_of(config)

    given = [(x, prior.time_of(x)) for x in random_search(prior, PRIOR_ROWS, seed)] if prior else []
    minimize(space.configs, measure, trials, seed, given)
    return tried


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spaces", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument(
        "--prior", type=Path, help=f"a related space; the engine gets {PRIOR_ROWS} of its rows"
    )
    options = parser.parse_args()
    methods: dict[str, Callable[[Recording, int, int], list[Config]]] = {
        "random": random_search,
        "Optuna alone": optuna_alone,
        "gemmtune": engine,
    }
    if options.prior:
        prior = Recording(options.prior)
        methods["gemmtune with the prior"] = lambda *arguments: engine(*arguments, prior)
    print("| Space | Configs | Method |", *(f"{n} trials |" for n in BUDGETS), "CPU ms a trial |")
    print("|---" * (4 + len(BUDGETS)) + "|")
    for space in map(Recording, options.spaces):
        for name, method in methods.items():
            started = time.process_time()
            # No method is told how long it has, so one run gives the score at every budget.
            runs = [method(space, max(BUDGETS), seed) for seed in range(options.seeds)]
            cost_ms = (time.process_time() - started) / max(sum(map(len, runs)), 1) * 1e3
            scores = (statistics.mean(space.score(tried[:n]) for tried in runs) for n in BUDGETS)
            cells = [
                space.name,
                f"{len(space.configs):,}",
                name,
                *(f"{x:.3f}" for x in scores),
                f"{cost_ms:.1f}",
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
