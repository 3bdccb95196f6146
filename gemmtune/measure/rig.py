"""The worker processes of one device, as the tuner sees them."""

import contextlib
import math
import queue
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from gemmtune.errors import GemmtuneError
from gemmtune.measure import memory
from gemmtune.measure.bench import Bench, Compiler, Entrant, Measurement
from gemmtune.measure.failures import Failure, Unmeasurable
from gemmtune.measure.samples import sample_problems
from gemmtune.measure.worker import Worker
from gemmtune.problem import Problem
from gemmtune.records.values import Status
from gemmtune.target import Target
from gemmtune.templates import Config, Template

COMPILE_LIMIT_SECONDS = 60.0
#: A candidate has hung if it takes this long beyond `HANG_RUNS` runs of the fastest kernel so far.
HANG_SECONDS = 3.0
HANG_RUNS = 20
#: For what has nothing to be compared with: a minute, and the time that a slow scalar loop would take.
PATIENT_SECONDS = 60.0
SLOWEST_FLOPS = 1e8

#: Compilers and loaders keep a little of all they see, so workers are replaced between shapes now and then.
BUILDS_A_LIFETIME = 3000

# A library's threads spin for up to 200 ms after a call, which would slow whatever is timed next.
# These settings cut that to a fraction of a millisecond: still enough to bridge back-to-back calls.
BRIEF_SPINNING = {"OPENBLAS_THREAD_TIMEOUT": "19", "KMP_BLOCKTIME": "200us", "GOMP_SPINCOUNT": "10000"}
_THREAD_COUNTS = ("OPENBLAS", "MKL", "BLIS", "OMP")


class Built(NamedTuple):
    digest: str  # empty if there was no source
    result: Entrant | Failure


class Rig:
    """Several processes compile at once; then one checks and times, while the rest sleep.

    The caller sees to it that every `build` has ended before it measures. Candidates are compiled into a
    temporary folder, never into the user's cache. No process starts until one is needed.
    """

    def __init__(self, target: Target, compilers: int) -> None:
        self.target = target
        self.compilers = compilers
        self.open_seconds = 0.0  # what the operands and their references took to make
        try:
            self._scratch = tempfile.TemporaryDirectory(prefix="gemmtune-", ignore_cleanup_errors=True)
        except OSError as error:
            raise GemmtuneError(f"tuning needs a temporary folder: {error}") from None
        library_threads = target.threads if target.device == "cpu" else compilers
        self._bench = Worker(Bench, target, environment=self._environment(library_threads))
        self._compilers = [
            Worker(Compiler, target, environment=self._environment(1)) for _ in range(compilers)
        ]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for compiler in self._compilers:
            self._idle.put(compiler)
        self._threads = ThreadPoolExecutor(compilers, "gemmtune-build")
        self._builds = 0

    def start(self, problem: Problem) -> None:
        """Has the processes ready for such a problem, so that no budget pays for that."""
        workers = [self._bench, *self._compilers]
        if self._builds > BUILDS_A_LIFETIME:
            self._builds = 0
            for worker in workers:
                worker.close()
        for worker in workers:
            worker.spawn()
        for worker in workers:
            worker.start()
        with contextlib.suppress(Failure):  # `open` will meet the same trouble, and report it
            self._bench.call("warm_up", problem, limit_seconds=PATIENT_SECONDS)

    def close(self) -> None:
        for compiler in self._compilers:
            compiler.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in [self._bench, *self._compilers]:
            worker.close()
        self._scratch.cleanup()

    def open(self, problem: Problem, cache: str) -> None:
        """Makes a problem's operands, in place of the last one's. Raises `Unmeasurable`."""
        self._shape = problem, memory.ring_bytes(self.target, cache)
        self._patient_seconds = (
            PATIENT_SECONDS + sum(x.flops for x in sample_problems(problem)) / SLOWEST_FLOPS
        )
        self._fastest_run_seconds = math.inf
        for binary in Path(self._scratch.name).iterdir():
            binary.unlink()
        self._open()

    def build(self, template: Template, config: Config) -> Future[Built]:
        self._builds += 1
        return self._threads.submit(self._build, template, config)

    def measure(self, entrant: Entrant, rival: Entrant | None, seconds_left: float) -> Measurement:
        """Raises `Failure`, as do `verify` and `race`."""
        if rival and not self._bench.is_ready:
            self._call("measure", rival, None, 0.0)  # so that its start-up is not held against the candidate
        limit = HANG_SECONDS + 2 * self.open_seconds + HANG_RUNS * self._fastest_run_seconds
        if entrant.is_library:
            limit = math.inf  # it may load hundreds of megabytes on its first call
        measurement: Measurement = self._call("measure", entrant, rival, seconds_left, limit_seconds=limit)
        self._fastest_run_seconds = min(self._fastest_run_seconds, measurement.run_seconds)
        return measurement

    def verify(self, entrant: Entrant) -> float:
        return self._call("verify", entrant)

    def race(self, entrants: Sequence[Entrant], seconds: float, min_rounds: int) -> list[list[float]]:
        return self._call("race", entrants, seconds, min_rounds)

    def _build(self, template: Template, config: Config) -> Built:
        compiler, digest = self._idle.get(), ""
        try:
            program = compiler.call("emit", template, config, limit_seconds=COMPILE_LIMIT_SECONDS)
            digest = program.digest
            compiler.call("compile", program, limit_seconds=COMPILE_LIMIT_SECONDS)
            return Built(digest, Entrant(program, digest, template.is_baseline))
        except Failure as failure:
            return Built(digest, Failure(Status.COMPILE_ERROR, failure.message))
        finally:
            self._idle.put(compiler)

    def _open(self) -> None:
        self._bench.start()
        started = time.perf_counter()
        try:
            self._bench.call("open", *self._shape, limit_seconds=self._patient_seconds)
        except Failure as failure:
            self._bench.close()
            raise Unmeasurable(f"its operands could not be made ({failure.message})") from None
        self.open_seconds = time.perf_counter() - started

    def _call(self, method: str, *arguments: object, limit_seconds: float = math.inf) -> Any:
        if not self._bench.is_ready:
            self._open()
        try:
            return self._bench.call(
                method, *arguments, limit_seconds=min(limit_seconds, self._patient_seconds)
            )
        except Failure as failure:
            # A kernel that went astray may have written anywhere, and a GPU's context does not recover.
            if failure.status != Status.BAD_CLOCK:
                self._bench.close()
            raise

    def _environment(self, threads: int) -> dict[str, str]:
        counts = {f"{library}_NUM_THREADS": str(threads) for library in _THREAD_COUNTS}
        return {**counts, **BRIEF_SPINNING, "GEMMTUNE_CACHE": self._scratch.name}
