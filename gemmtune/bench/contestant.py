"""One library, inside its own process: it checks its routes, and times them when its turn comes."""

import importlib
import time
from typing import Any

import ml_dtypes
import numpy as np
import threadpoolctl

import gemmtune
from gemmtune import dtypes
from gemmtune.backends import backend_for
from gemmtune.bench.routes import ROUTES, Route, matmul_keywords
from gemmtune.errors import GemmtuneError
from gemmtune.measure.failures import Failure
from gemmtune.measure.operands import Layout, make_operands
from gemmtune.measure.reference import Reference
from gemmtune.problem import Problem
from gemmtune.records.values import Status
from gemmtune.target import Target

#: A turn wakes the threads and refills the caches for the first of these, and is timed for the second.
WARM_SECONDS = 0.004
TIMED_SECONDS = 0.012
#: A route that takes this many times its library's best is not timed again.
FAR_BEHIND = 2.5


class Contestant:
    def __init__(self, library: str, target: Target) -> None:
        self._library = library
        self._target = target
        self._backend = backend_for(target.device)
        self._routes: dict[str, Route] = {}
        self._seconds: dict[str, float] = {}
        if library == "torch":
            torch = importlib.import_module("torch")
            torch.set_num_threads(target.threads) if target.device == "cpu" else torch.cuda.init()
        elif library == "gemmtune" and target.device == "cpu":
            gemmtune.set_num_threads(target.threads)

    def open(self, problem: Problem) -> None:
        """Keeps the routes that give the right result. Raises `Failure` if none does."""
        self._routes, self._seconds = {}, {}
        with threadpoolctl.threadpool_limits(1):  # or the reference leaves BLAS's threads spinning
            host = make_operands(problem, reals=True)
            reference = Reference(host)
        self._operands = operands = host.moved(self._backend.to_device)
        out = operands.buffers["out"]
        failure = Failure(Status.CRASH, "it cannot take operands that lie like this")
        for name, route in ROUTES[self._library](operands, self._target):
            out[...] = self._backend.to_device(reference.initial)
            try:
                seconds = self._clock(route, 1)
            except (RuntimeError, TypeError, ValueError, GemmtuneError) as error:  # no kernel for this route
                failure = Failure(Status.CRASH, f"{name}: {error}")
                continue
            if fault := self._fault(reference, operands.layouts["out"], self._backend.to_host(out)):
                failure = Failure(Status.WRONG_RESULT, f"{name}: {fault}")
            else:
                self._routes[name], self._seconds[name] = route, seconds
        if not self._routes:
            raise failure
        self._drop_slow_routes(allowance_seconds=1)  # a first call may compile

    def choice(self) -> dict[str, Any]:
        """What dispatch runs for the open problem."""
        plan = gemmtune.plan(self._operands.a, self._operands.b, **matmul_keywords(self._operands))
        return {"template": plan.template, "config": dict(plan.config), "origin": plan.origin}

    def turn(self) -> dict[str, float]:
        """Seconds a call, by route."""
        now = {name: self._time(route) for name, route in self._routes.items()}
        self._seconds = {name: min(seconds, self._seconds[name]) for name, seconds in now.items()}
        self._drop_slow_routes(allowance_seconds=TIMED_SECONDS)
        return now

    def _time(self, route: Route) -> float:
        calls, spent = 0, 0.0
        while spent < WARM_SECONDS:
            seconds = self._clock(route, calls + 1)
            spent, calls = spent + seconds * (calls + 1), 2 * calls + 1
        # Waking up is lost in a very long call, which is its own sample.
        return (
            seconds if seconds > 50 * WARM_SECONDS else self._clock(route, 1 + int(TIMED_SECONDS / seconds))
        )

    def _clock(self, route: Route, calls: int) -> float:
        """Wall time, with each call's own cost on the host, as a program feels it."""
        self._wait_for_device()
        started = time.perf_counter()
        for _ in range(calls):
            route()
        self._wait_for_device()
        return (time.perf_counter() - started) / calls

    def _wait_for_device(self) -> None:
        if self._target.device == "cuda":
            importlib.import_module("cupy").cuda.runtime.deviceSynchronize()

    def _drop_slow_routes(self, allowance_seconds: float) -> None:
        limit = FAR_BEHIND * min(self._seconds.values()) + allowance_seconds
        self._routes = {name: route for name, route in self._routes.items() if self._seconds[name] <= limit}

    def _fault(self, reference: Reference, layout: Layout, flat: np.ndarray) -> str | None:
        """gemmtune meets the tuner's bound. A peer may round at each step, as separate operations must."""
        fault = reference.fault(flat)
        if fault is None or self._library == "gemmtune" or dtypes.is_integer(layout.dtype):
            return fault
        allowance = 4 * float(ml_dtypes.finfo(flat.dtype).eps) * abs(reference.expected).max()
        allowance += 0 if reference.tolerance is None else reference.tolerance
        return None if (abs(layout.view(flat) - reference.expected) <= allowance).all() else fault
