"""What runs in the worker processes: a `Compiler` in several, and the `Bench` in one."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from gemmtune.backends import Program, backend_for
from gemmtune.geometry import Geometry
from gemmtune.measure import memory, timing
from gemmtune.measure.samples import sample_problems
from gemmtune.measure.stands import Stand
from gemmtune.problem import Problem
from gemmtune.target import Target
from gemmtune.templates import Config, Template, template_classes

#: Long enough for the library's threads, or the kernels', to stop spinning and leave the cores to the other.
HANDOVER_SECONDS = 0.0005
#: A kernel that took this long to be checked, and is hopeless or out of time, is not run again.
COSTLY_CALL_SECONDS = 0.04
#: A smaller reference is quick on one thread, and BLAS's threads stall each other on a busy machine.
THREADED_REFERENCE_FLOPS = 1e10


@dataclass(frozen=True)
class Entrant:
    """A compiled candidate."""

    program: Program = field(compare=False)
    digest: str
    is_library: bool


class Measurement(NamedTuple):
    samples: tuple[float, ...]
    ratio: float | None  # to the rival's time
    run_seconds: float  # one call on every sample size


class Compiler:
    """Compiles into the rig's own cache folder, from which the bench loads."""

    def __init__(self, target: Target) -> None:
        self._backend = backend_for(target.device)
        self._target = target
        template_classes(target.device)  # imported now, and not within the first shape's budget

    def emit(self, template: Template, config: Config) -> Program:
        return template.emit(config)

    def compile(self, program: Program) -> None:
        self._backend.load(program, self._target)


class Bench:
    """Holds one problem's operands, and checks and times kernels on them."""

    def __init__(self, target: Target) -> None:
        self.backend = backend_for(target.device)
        self.backend.probe()  # each process must ask for AMX by itself
        template_classes(target.device)  # a program may emit a second kernel as it is loaded
        self.target = target
        self._blas = ThreadpoolController()
        self.library_ran_last = False
        self.stands: list[Stand] = []
        self._real_stands: list[Stand] = []
        self._runners: dict[Entrant, _Runner] = {}

    def warm_up(self, problem: Problem) -> None:
        """Pays for what is done once a process: the imports that these types need, and a GPU's context."""
        Stand(self.backend, problem.with_geometry(Geometry(1, 1, 1, 1, 1, 1, 1, 1)))

    def open(self, problem: Problem, ring_bytes: int) -> None:
        self.problem = problem
        self.stands, self._real_stands, self._runners = [], [], {}
        needed, free = memory.needed_bytes(problem, ring_bytes), memory.free_bytes()
        if needed > free:
            raise memory.shortage(problem, needed, f"{free:,.0f} are free")
        self.library_ran_last = True  # for the references
        try:
            for sample in sample_problems(problem):
                with self._blas.limit(limits=None if sample.flops > THREADED_REFERENCE_FLOPS else 1):
                    self.stands.append(Stand(self.backend, sample, ring_bytes=ring_bytes))
                    self._real_stands.append(Stand(self.backend, sample, reals=True))
        except MemoryError as error:  # CuPy's is one too
            raise memory.shortage(problem, needed, f"they could not be had ({error})") from None

    def measure(self, entrant: Entrant, rival: Entrant | None, seconds_left: float) -> Measurement:
        """Checks on small integers, then times beside the rival."""
        started = time.perf_counter()
        self._runners = {known: runner for known, runner in self._runners.items() if known == rival}
        beside = self._runner(rival) if rival else None
        runner = self._runner(entrant)
        seconds, seconds_left = runner.latest_seconds, seconds_left - (time.perf_counter() - started)
        ratio = seconds / beside.latest_seconds if beside else None
        if seconds >= COSTLY_CALL_SECONDS and (seconds_left <= 0 or (ratio or 0) > timing.HOPELESS):
            return Measurement((seconds,), ratio, runner.run_seconds)
        return Measurement(*timing.time_beside(runner, beside, seconds_left), runner.run_seconds)

    def verify(self, entrant: Entrant) -> float:
        """Checks on random reals. Returns the rough time of that run."""
        self._runners[entrant] = runner = _Runner(self, entrant, self._real_stands)
        return runner.latest_seconds

    def race(self, entrants: Sequence[Entrant], seconds: float, min_rounds: int) -> list[list[float]]:
        return timing.race([self._runner(entrant) for entrant in entrants], seconds, min_rounds)

    def _runner(self, entrant: Entrant) -> "_Runner":
        if entrant not in self._runners:
            self._runners[entrant] = _Runner(self, entrant, self.stands)
        return self._runners[entrant]


class _Runner:
    """A kernel bound to every sample size. There is no way to make one without passing a check."""

    def __init__(self, bench: Bench, entrant: Entrant, checked_on: Sequence[Stand]) -> None:
        self._bench = bench
        self._is_library = entrant.is_library
        kernel = bench.backend.load(entrant.program, bench.target)
        self._launches = [kernel.bind(bench.problem.lowered(s.sample.geometry())[1]) for s in bench.stands]
        self._take_cores()
        self._seconds = [
            stand.check(launch) for stand, launch in zip(checked_on, self._launches, strict=True)
        ]
        self.latest_seconds = self.best_seconds = self._score()

    @property
    def run_seconds(self) -> float:
        return sum(self._seconds)

    def turn(self) -> float:
        self._take_cores()
        each = zip(self._bench.stands, self._launches, self._seconds, strict=True)
        self._seconds = [stand.time(launch, seconds) for stand, launch, seconds in each]
        self.latest_seconds = self._score()
        self.best_seconds = min(self.best_seconds, self.latest_seconds)
        return self.latest_seconds

    def _score(self) -> float:
        """A call of the typical size, at the geometric mean of the samples' rates: each counts the same."""
        flops = self._bench.problem.flops
        pairs = zip(self._seconds, self._bench.stands, strict=True)
        return statistics.geometric_mean(seconds * flops / stand.sample.flops for seconds, stand in pairs)

    def _take_cores(self) -> None:
        if self._bench.library_ran_last != self._is_library:
            self._bench.library_ran_last = self._is_library
            time.sleep(HANDOVER_SECONDS)
