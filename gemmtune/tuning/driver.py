"""Deals out jobs, and is the only writer of records."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gemmtune.records.store import Store
from gemmtune.records.values import Winner, Workload
from gemmtune.search import Scheduler, Transfer
from gemmtune.shapes import Shape
from gemmtune.tuning import events
from gemmtune.tuning.jobs import FINISHED_SHARE, Budget, Job, Outcome, Step
from gemmtune.tuning.past import review, spaces_for
from gemmtune.tuning.roofline import roofline_seconds
from gemmtune.tuning.station import Lesson, Site

#: A shape that has been in the hands of this many lost workers is taken to be the cause.
MAX_LOSSES = 3


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for."""

    shapes: tuple[Shape, ...]
    device: str
    threads: int | None
    cache: str
    budget: Budget
    total_seconds: float | None
    seed: int | None


@dataclass
class _Entry:
    """One shape on one target, in the course of a run."""

    shape: Shape
    workload: Workload
    index: int
    trials: int = 0
    new_trials: int = 0
    losses: int = 0
    closed: bool = False


class _Agenda(NamedTuple):
    entries: list[_Entry]
    waiting: deque[tuple[_Entry, Budget]]
    scheduler: Scheduler | None


class Driver:
    """Every shape is tuned once for each kind of target among the stations."""

    def __init__(self, request: Request, store: Store, progress: events.Progress) -> None:
        self.request = request
        self.lessons: list[Lesson] = []
        self.is_stopping = False
        self._store = store
        self._progress = progress
        self._agendas: dict[object, _Agenda] = {}
        self._entries: dict[Workload, _Entry] = {}

    @property
    def has_waiting_jobs(self) -> bool:
        return not self.is_stopping and any(agenda.waiting for agenda in self._agendas.values())

    def begin(self, sites: Sequence[Site]) -> None:
        """Takes one site for each station."""
        request = self.request
        self._progress(events.RunStarted(request.shapes, tuple(site.target for site in sites)))
        self.lessons += self._store.history(request.device, workloads=Transfer.MAX_WORKLOADS).items()
        stations = Counter(site.target for site in sites)
        for target, site in {site.target: site for site in sites}.items():
            entries = [
                _Entry(shape, Workload(problem=shape.problem, target=target, cache=request.cache), index)
                for index, shape in enumerate(request.shapes)
            ]
            self._entries |= {entry.workload: entry for entry in entries}
            self._store.register_all((x.workload, x.shape.name, x.shape.calls) for x in entries)
            if request.total_seconds is None:
                self._agendas[target] = _Agenda(entries, deque((x, request.budget) for x in entries), None)
            else:
                self._agendas[target] = self._shared(entries, site, request.total_seconds * stations[target])

    def next_job(self, site: Site) -> Job | None:
        """None if there is nothing for this site now. A job that is out may still come back."""
        entries, waiting, scheduler = self._agendas[site.target]
        if self.is_stopping:
            return None
        if waiting:
            entry, budget = waiting.popleft()
        elif scheduler and (turn := scheduler.next_turn()):
            entry, budget = entries[turn.index], replace(self.request.budget, turn_seconds=turn.seconds)
        else:
            return None
        self._progress(events.ShapeStarted(entry.shape))
        return self._job(entry, budget)

    def record(self, job: Job, report: Step | Outcome) -> None:
        entry = self._entries[job.workload]
        if isinstance(report, Outcome):
            self._conclude(entry, job, report)
            return
        self._store.add_trial(job.workload, report.trial)
        entry.trials, entry.new_trials = report.trials, entry.new_trials + 1
        self._progress(
            events.TrialEnded(entry.shape, report.trial, report.trials, report.best_seconds, report.fraction)
        )

    def lose(self, job: Job) -> None:
        """The job goes to the next free station, which resumes it from the records."""
        entry = self._entries[job.workload]
        entry.losses += 1
        if entry.losses < MAX_LOSSES:
            self._agendas[job.workload.target].waiting.appendleft((entry, job.budget))
        else:
            self._conclude(entry, job, Outcome(skipped=f"{MAX_LOSSES} workers were lost while tuning it"))

    def end(self) -> list[tuple[Shape, Winner]]:
        """Reports the shapes that were waiting for another turn, and returns every winner."""
        for agenda in self._agendas.values():
            for entry, _ in () if self.is_stopping else agenda.waiting:
                self._skip(entry, "every worker of its kind was lost")
        winners = []
        for entry in self._entries.values():
            if winner := self._store.winner(entry.workload):
                winners.append((entry.shape, winner))
            if entry.closed or (self.is_stopping and not entry.new_trials):
                continue
            if winner or entry.trials:
                self._finish(entry)
            else:
                self._skip(entry, "the total budget ran out before its turn")
        return winners

    def _shared(self, entries: list[_Entry], site: Site, total_seconds: float) -> _Agenda:
        """Shares out what earlier runs have left of a total budget."""
        left_seconds = total_seconds
        cut_short: deque[tuple[_Entry, Budget]] = deque()
        for entry in entries:
            if (job := self._job(entry, Budget(turn_seconds=0))).trials:
                past = review(job, spaces_for(entry.shape.problem, site.target), site.compiler)
                entry.trials = len(past.fresh)
                left_seconds -= past.spent_seconds
                if not job.settled:
                    cut_short.append((entry, job.budget))
        if left_seconds < (1 - FINISHED_SHARE) * total_seconds:
            return _Agenda(entries, cut_short, None)
        estimates = [roofline_seconds(entry.shape.problem, site.target) for entry in entries]
        return _Agenda(
            entries, cut_short, Scheduler(left_seconds, [x.shape.calls for x in entries], estimates)
        )

    def _job(self, entry: _Entry, budget: Budget) -> Job:
        store, workload = self._store, entry.workload
        trials = tuple(store.trials(workload))
        return Job(
            workload=workload,
            budget=budget,
            seed=self.request.seed,
            trials=trials,
            overhead_seconds=store.overhead_seconds(workload) if trials else 0.0,
            winner=store.winner(workload),
            settled=not trials or store.is_settled(workload),
        )

    def _conclude(self, entry: _Entry, job: Job, outcome: Outcome) -> None:
        workload = job.workload
        if outcome.winner:
            self._store.set_winner(workload, outcome.winner)
            self._store.add_overhead(workload, outcome.overhead_seconds)
            self.lessons.append((workload, outcome.trials))
        entry.trials = len(outcome.trials)
        scheduler = self._agendas[workload.target].scheduler
        if scheduler and job.budget.turn_seconds:
            times = [trial.seconds for trial in outcome.trials]
            roofline = roofline_seconds(workload.problem, workload.target)
            scheduler.report(entry.index, outcome.elapsed_seconds, times, roofline, done=outcome.done)
        if outcome.skipped:
            self._skip(entry, outcome.skipped)
        elif not entry.closed and (not scheduler or (outcome.done and job.budget.turn_seconds)):
            self._finish(entry)

    def _skip(self, entry: _Entry, reason: str) -> None:
        if not entry.closed:
            entry.closed = True
            self._progress(events.ShapeSkipped(entry.shape, reason))

    def _finish(self, entry: _Entry) -> None:
        entry.closed = True
        winner = self._store.winner(entry.workload)
        if winner or entry.trials:
            self._progress(events.ShapeFinished(entry.shape, winner, entry.trials, entry.new_trials))
