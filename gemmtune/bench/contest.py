"""Runs the libraries in turns, so that the machine's drift falls on all alike."""

import contextlib
import os
import signal
import statistics
from collections import defaultdict
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from gemmtune.bench.contestant import Contestant
from gemmtune.errors import GemmtuneError, warn_once
from gemmtune.measure import memory
from gemmtune.measure.failures import Failure, Unmeasurable
from gemmtune.measure.worker import Worker
from gemmtune.records.values import Status
from gemmtune.shapes import COLUMNS, Shape, to_row
from gemmtune.target import Target

OURS = "gemmtune"
PEERS = {"cpu": ("numpy", "torch"), "cuda": ("cublas", "torch")}
CALL_LIMIT_SECONDS = 600.0

_CAN_STOP = hasattr(os, "waitid")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _Process(Worker):
    """A contestant that is stopped between its turns, since an idle library's threads go on spinning."""

    def __init__(self, library: str, target: Target) -> None:
        threads = dict.fromkeys(_THREAD_VARIABLES, str(target.threads)) if target.device == "cpu" else {}
        super().__init__(Contestant, library, target, environment=threads)

    def ask(self, method: str, *arguments: object) -> Any:
        if self._process and _CAN_STOP:
            self._process.send_signal(signal.SIGCONT)
        try:
            return self.call(method, *arguments, limit_seconds=CALL_LIMIT_SECONDS)
        finally:
            if self._process and _CAN_STOP:
                self._process.send_signal(signal.SIGSTOP)
                with contextlib.suppress(ChildProcessError):  # it has died, as the next call will find
                    os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


class Contest(contextlib.AbstractContextManager["Contest"]):
    """Dispatch and each installed peer, every one in its own process and with the same number of threads."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._processes: dict[str, _Process] = {}

    def __enter__(self) -> "Contest":
        for library in (OURS, *PEERS[self._target.device]):
            if library != "torch" or find_spec(library):
                self._processes[library] = _Process(library, self._target)
                self._processes[library].spawn()
        for library, process in list(self._processes.items()):
            try:
                process.start()
            except GemmtuneError as error:
                if library != "torch":
                    self.__exit__()
                    raise
                warn_once("torch", f"torch is left out: {error}")  # a CPU build, say, beside a GPU
                self._processes.pop(library).close()
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            process.close()

    @property
    def peers(self) -> list[str]:
        return [library for library in self._processes if library != OURS]

    @property
    def columns(self) -> tuple[str, ...]:
        ours = ("device", "threads", "template", "config", "origin", "status", "message", "seconds", "gflops")
        return (*COLUMNS, *ours, *(f"{peer}_gflops" for peer in self.peers), "speedup")

    def run(self, shape: Shape, rounds: int) -> dict[str, Any]:
        """A row of `columns` for a shape without spans. The speed-up is over the fastest peer."""
        problem = shape.problem
        needed, free = len(self._processes) * memory.needed_bytes(problem), memory.free_bytes()
        if needed > free:
            raise Unmeasurable(f"it needs {needed:,} bytes of memory, and {free:,.0f} are free")
        row = dict.fromkeys(self.columns) | to_row(shape)
        row.update(
            device=self._target.device, threads=self._target.threads, status=Status.OK.value, message=""
        )
        running = dict(self._processes)

        @contextlib.contextmanager
        def dropping_on_failure(library: str) -> Iterator[None]:
            try:
                yield
            except Failure as failure:
                del running[library]
                if library == OURS:
                    row.update(status=failure.status.value, message=failure.message)
                else:
                    warn_once(f"{library} {problem}", f"{library} has no time on {shape}: {failure.message}")

        for library in list(running):
            with dropping_on_failure(library):
                running[library].ask("open", problem)
                row |= running[library].ask("choice") if library == OURS else {}
        samples: dict[str, dict[str, list[float]]] = {library: defaultdict(list) for library in running}
        for index in range(rounds):
            for library in list(running)[:: -1 if index % 2 else 1]:  # so that a steady drift favours nobody
                with dropping_on_failure(library):
                    for route, seconds in running[library].ask("turn").items():
                        samples[library][route].append(seconds)

        times = {library: min(map(statistics.median, samples[library].values())) for library in running}
        ours = times.pop(OURS, None)
        row |= {f"{peer}_gflops": problem.flops / seconds / 1e9 for peer, seconds in times.items()}
        if ours:
            speedup = min(times.values()) / ours if times else None
            row.update(seconds=ours, gflops=problem.flops / ours / 1e9, speedup=speedup)
        return row
