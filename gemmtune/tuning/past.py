"""Which of a workload's stored trials still count."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from gemmtune.problem import Problem
from gemmtune.records.values import Trial, Winner
from gemmtune.target import Target
from gemmtune.templates import Config, Template, templates_for
from gemmtune.tuning.jobs import Job


class Named(Protocol):
    """A trial, a winner or a candidate."""

    @property
    def template(self) -> str: ...

    @property
    def config(self) -> Mapping[str, Any]: ...


class Candidate(NamedTuple):
    template: str
    config: Config
    predicted_seconds: float | None = None


def key(candidate: Named) -> tuple[str, frozenset[tuple[str, Any]]]:
    return candidate.template, frozenset(candidate.config.items())


def spaces_for(problem: Problem, target: Target) -> dict[str, Template]:
    """By name, the likeliest winner first and the baseline last."""
    return {template.name: template for template in templates_for(problem.lowered()[0], target)}


def adopted(records: list[Any], templates: Mapping[str, Template]) -> list[Any]:
    """Those trials or winners whose configs are legal today, with defaults for any new knobs."""
    configs = (templates[x.template].adopt(x.config) if x.template in templates else None for x in records)
    return [
        replace(x, config=config) for x, config in zip(records, configs, strict=True) if config is not None
    ]


@dataclass(frozen=True)
class Past:
    fresh: list[Trial]
    stale: list[Trial]  # of another source or compiler: good to start from, but their times do not count
    winner: Winner | None
    spent_seconds: float


def review(job: Job, templates: Mapping[str, Template], compiler: str) -> Past:
    """Emitting every stored config again would take seconds a shape. So a few of each template's are
    emitted first, and the rest only if one of those has changed. Finalists are always built anew.
    """
    trials: list[Trial] = adopted(list(job.trials), templates)
    winner: Winner | None = next(iter(adopted([job.winner] if job.winner else [], templates)), None)
    digests: dict[object, str] = {}

    def is_fresh(trial: Trial) -> bool:
        if trial.compiler == compiler and key(trial) not in digests:
            digests[key(trial)] = _digest(templates[trial.template], trial.config)
        return trial.compiler == compiler and trial.digest == digests[key(trial)]

    by_template = defaultdict(list)
    for trial in trials:
        by_template[trial.template].append(trial)
    unchanged = set()
    for name, own in by_template.items():
        probes = [own[0], own[-1], min(own, key=lambda trial: trial.seconds or math.inf)]
        probes += [trial for trial in own if winner and key(trial) == key(winner)]
        if all(map(is_fresh, probes)):
            unchanged.add(name)
    fresh: list[Trial] = []
    stale: list[Trial] = []
    for trial in trials:
        counts = trial.compiler == compiler and (trial.template in unchanged or is_fresh(trial))
        (fresh if counts else stale).append(trial)

    in_fresh, in_all = (sum(trial.spent_seconds for trial in some) for some in (fresh, job.trials))
    spent = in_fresh + (job.overhead_seconds * in_fresh / in_all if in_all else 0.0)
    return Past(fresh, stale, winner, spent)


def _digest(template: Template, config: Config) -> str:
    try:
        return template.emit(config).digest
    except Exception:
        return ""  # as the trial of a config that cannot be emitted has it
