"""The search of one workload, from what the records hold to a winner."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from gemmtune.measure.failures import Unmeasurable
from gemmtune.measure.rig import Rig
from gemmtune.records.values import Trial, Winner
from gemmtune.search import Result, Search, Transfer, should_stop
from gemmtune.tuning import finals
from gemmtune.tuning.field import Field
from gemmtune.tuning.jobs import FINISHED_SHARE, Job, Outcome, Step
from gemmtune.tuning.past import Candidate, key, review, spaces_for
from gemmtune.tuning.roofline import roofline_seconds


class Session:
    def __init__(self, job: Job, rig: Rig, compiler: str, is_stopping: Callable[[], bool]) -> None:
        self._job, self._budget, self._rig = job, job.budget, rig
        self._is_stopping = is_stopping
        problem, target = job.workload.problem, job.workload.target
        self._templates = spaces_for(problem, target)
        self._past = review(job, self._templates, compiler)
        self._field = Field(rig, self._templates, compiler, self._past.fresh)
        self._roofline_seconds = roofline_seconds(problem, target)
        left = self._budget.seconds - self._past.spent_seconds if self._budget.seconds else None
        self._allowed_seconds = min(
            (x for x in (left, self._budget.turn_seconds) if x is not None), default=math.inf
        )
        self._charged_seconds = 0.0
        self._exhausted = False
        self._winner: Winner | None = None

    @property
    def is_needed(self) -> bool:
        """Whether earlier runs have left anything to do."""
        return self._may_search() or self._needs_finals()

    def idle_outcome(self) -> Outcome:
        return Outcome(trials=tuple(self._field.trials))

    def run(self, transfer: Transfer) -> Iterator[Step | Outcome]:
        self._started = time.perf_counter()
        try:
            self._rig.open(self._job.workload.problem, self._job.workload.cache)
            if self._may_search():
                yield from self._search(transfer)
            out_of_time = self._seconds_left() <= 0
            if self._needs_finals():
                yield from self._finals()
        except Unmeasurable as error:
            yield Outcome(trials=tuple(self._field.trials), skipped=str(error))
            return
        # What the finals left of their reserve is charged too, or a second run would set out to spend it.
        elapsed = self._elapsed_seconds()
        spent = max(elapsed, self._allowed_seconds) if out_of_time else elapsed
        yield Outcome(
            winner=self._winner,
            trials=tuple(self._field.trials),
            overhead_seconds=spent - self._charged_seconds if self._winner else 0.0,
            elapsed_seconds=elapsed,
            done=self._exhausted or self._has_enough_trials() or self._has_spent(spent),
        )

    def _search(self, transfer: Transfer) -> Iterator[Step]:
        field = self._field
        field.resume()
        yield from self._round(iter(self._openers()), None)
        if self._is_over():
            return
        spaces = {name: x for name, x in self._templates.items() if x.knobs or not x.is_baseline}
        engine = Search(
            spaces,
            seed=self._job.seed,
            prior=[result for result in results(self._past.stale) if result.space in spaces],
            forecast=transfer.forecast(self._job.workload.problem.lowered()[0]),
        )
        for result in results(field.trials):
            if result.space in spaces:
                engine.tell(*result)
        while not self._is_over():
            yield from self._round(itertools.islice(self._proposals(engine), self._round_size()), engine)

    def _openers(self) -> list[Candidate]:
        """The baseline, the default and the stored winner: measured first, however short the time."""
        likeliest = next(iter(self._templates.values()))
        openers = [self._field.baseline, Candidate(likeliest.name, likeliest.default())]
        if stored := self._past.winner:
            openers.append(Candidate(stored.template, stored.config))
        measured = set(map(key, self._field.trials))
        return list({key(opener): opener for opener in openers if key(opener) not in measured}.values())

    def _proposals(self, engine: Search) -> Iterator[Candidate]:
        while proposal := engine.ask():
            yield Candidate(*proposal)
        self._exhausted = True

    def _round(self, proposals: Iterator[Candidate], engine: Search | None) -> Iterator[Step]:
        """Compiles all at once, then measures one by one."""
        candidates, to_build = itertools.tee(proposals)
        builds = self._field.build_all(to_build)
        share_seconds = (self._elapsed_seconds() - self._charged_seconds) / max(len(builds), 1)
        for candidate, built in zip(candidates, builds, strict=True):
            if self._is_stopping() or self._has_enough_trials() or (engine and self._seconds_left() <= 0):
                self._exhausted = False
                return
            started = time.perf_counter()
            if not (trial := self._field.twin(built)):
                trial = self._field.measure(candidate, built, self._seconds_left())
                yield self._step(trial, share_seconds + time.perf_counter() - started)
            if engine:
                engine.tell(candidate.template, candidate.config, trial.seconds)

    def _round_size(self) -> int:
        """Enough to keep the compilers busy, but no more than the budget will have measured."""
        trials = self._field.trials
        size = 2 * self._rig.compilers if self._rig.compilers > 1 else 1
        recent = [trial.spent_seconds for trial in trials[-size:]]
        affordable = self._seconds_left() * len(recent) / sum(recent) if sum(recent) else size
        return math.ceil(max(1, min(size, affordable, (self._budget.trials or math.inf) - len(trials))))

    def _finals(self) -> Iterator[Step]:
        timed = self._allowed_seconds < math.inf
        searched = self._elapsed_seconds() + (0 if timed else self._past.spent_seconds)
        seconds = finals.race_seconds(0 if self._is_stopping() else searched)
        deadline = self._started + (0 if self._is_stopping() else self._allowed_seconds)
        held = finals.hold_finals(self._field, self._past.winner, seconds, deadline)
        try:
            while True:
                yield self._step(next(held), 0.0)
        except StopIteration as end:
            self._winner = end.value

    def _step(self, trial: Trial, spent_seconds: float) -> Step:
        trials, budget = self._field.trials, self._budget
        trials.append(replace(trial, spent_seconds=spent_seconds))
        self._charged_seconds += spent_seconds
        shares = [len(trials) / budget.trials] if budget.trials else []
        if budget.seconds:
            shares.append((self._past.spent_seconds + self._elapsed_seconds()) / budget.seconds)
        if budget.turn_seconds:
            shares.append(self._elapsed_seconds() / budget.turn_seconds)
        best = next((self._field.as_recorded(leader).seconds for leader in self._field.ranking()), None)
        return Step(
            self._field.as_recorded(trials[-1]), len(trials), best, min(max(shares), 1.0) if shares else None
        )

    def _may_search(self) -> bool:
        """Asked before the first trial of this run."""
        if self._budget.turn_seconds == 0 or self._has_enough_trials():
            return False
        return not self._has_spent(0.0) or not self._field.trials

    def _needs_finals(self) -> bool:
        unsettled = len(self._field.trials) > len(self._past.fresh) or not (
            self._job.settled and self._past.winner
        )
        return unsettled and bool(self._field.ranking())

    def _is_over(self) -> bool:
        return (
            self._exhausted or self._is_stopping() or self._has_enough_trials() or self._seconds_left() <= 0
        )

    def _has_enough_trials(self) -> bool:
        trials, budget = self._field.trials, self._budget
        if (budget.trials, budget.seconds, budget.turn_seconds) == (None, None, None):
            return should_stop([trial.seconds for trial in trials], self._roofline_seconds)
        return len(trials) >= (budget.trials or math.inf)

    def _has_spent(self, this_run_seconds: float) -> bool:
        spent = self._past.spent_seconds + this_run_seconds
        return spent >= FINISHED_SHARE * (self._budget.seconds or math.inf)

    def _seconds_left(self) -> float:
        """For the search. The finals get the rest, which is never reckoned at more than half."""
        if self._allowed_seconds == math.inf:
            return math.inf
        reserve = min(finals.reserve_seconds(self._field, self._allowed_seconds), self._allowed_seconds / 2)
        return self._allowed_seconds - reserve - self._elapsed_seconds()

    def _elapsed_seconds(self) -> float:
        return time.perf_counter() - self._started


def results(trials: list[Trial]) -> list[Result]:
    return [Result(trial.template, trial.config, trial.seconds) for trial in trials]
