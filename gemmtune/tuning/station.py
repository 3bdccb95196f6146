"""One device and all that tunes on it: in the driver's own process, or in a Ray actor."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gemmtune.backends import backend_for
from gemmtune.measure.rig import Rig
from gemmtune.records.values import Trial, Workload
from gemmtune.search import Transfer
from gemmtune.target import Target
from gemmtune.tuning.jobs import Job, Outcome, Step
from gemmtune.tuning.past import adopted, spaces_for
from gemmtune.tuning.session import Session, results

#: A larger round would be proposed with too little knowledge of the one before.
#: On a GPU, each compiler also holds a context, of some hundreds of megabytes.
MAX_COMPILERS = {"cpu": 6, "cuda": 4}

Lesson = tuple[Workload, Sequence[Trial]]


class Site(NamedTuple):
    """What a station's trials are recorded under."""

    target: Target
    compiler: str


class Station:
    def __init__(self, device: str, threads: int | None) -> None:
        backend = backend_for(device)
        target = backend.probe()
        self.site = Site(replace(target, threads=threads or target.threads), backend.compiler_version())
        self._transfer = Transfer(self.site.target)
        self._unlearnt: list[Lesson] = []
        self._rig = Rig(self.site.target, min(backend_for("cpu").probe().threads, MAX_COMPILERS[device]))

    def close(self) -> None:
        self._rig.close()

    def tune(
        self, job: Job, lessons: Iterable[Lesson], is_stopping: Callable[[], bool]
    ) -> Iterator[Step | Outcome]:
        """`lessons` are the trials of other workloads that this station has not been given before."""
        self._unlearnt += lessons
        session = Session(job, self._rig, self.site.compiler, is_stopping)
        if not session.is_needed:
            yield session.idle_outcome()
            return
        self._rig.start(job.workload.problem)
        self._learn()
        yield from session.run(self._transfer)

    def _learn(self) -> None:
        for workload, trials in self._unlearnt:
            spaces = spaces_for(workload.problem, workload.target)
            lowered, _ = workload.problem.lowered()
            self._transfer.learn(lowered, workload.target, spaces, results(adopted(list(trials), spaces)))
        self._unlearnt = []
