"""Stations as Ray actors: one to a GPU, or to a machine's cores.

An actor searches as well as measures, so the driver's whole cost for a trial is one message and one row.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gemmtune.backends import backend_for
from gemmtune.errors import GemmtuneError, warn_once
from gemmtune.tuning.driver import Driver
from gemmtune.tuning.jobs import Job, Outcome, Step
from gemmtune.tuning.station import Lesson, Site, Station

try:
    import ray
    from ray.exceptions import RayError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from gemmtune.tuning import ray_session
except ImportError as error:
    raise GemmtuneError(f"tuning on Ray needs gemmtune's extra `ray` ({error})") from None

#: A machine that other work keeps busy for longer than this is done without.
START_LIMIT_SECONDS = 120.0
_POLL_SECONDS = 0.5


class Slot(NamedTuple):
    """What one station has to itself."""

    node: str
    cpus: int
    gpus: int = 0
    cores: tuple[int, ...] = ()  # to be pinned to, where stations share a machine's CPU


class RemoteStation:
    """The actor. The driver pulls one report at a time, so at most one trial is ever unrecorded."""

    def open(self, device: str, threads: int | None, cores: tuple[int, ...]) -> Site:
        if cores:
            os.sched_setaffinity(0, cores)  # the worker processes inherit it
            os.environ["GEMMTUNE_NUM_THREADS"] = str(len(cores))
        self._station = Station(device, threads)
        return self._station.site

    def begin(self, job: Job, lessons: list[Lesson]) -> Step | Outcome:
        self._reports = self._station.tune(job, lessons, lambda: self._is_stopping)
        return self.step(False)

    def step(self, is_stopping: bool) -> Step | Outcome:
        self._is_stopping = is_stopping
        return next(self._reports)

    def close(self) -> None:
        self._station.close()


@dataclass(eq=False)
class _Hand:
    """The driver's view of one actor."""

    slot: Slot
    actor: Any
    call: Any  # the reply that is awaited, if any
    site: Site | None = None
    job: Job | None = None
    learnt: int = 0


class Cluster:
    def __init__(self, address: str, device: str, threads: int | None) -> None:
        self._device, self._threads = device, threads
        self._trouble = ""
        with contextlib.ExitStack() as stack:
            if address == "local":
                backend_for(device).probe()  # says what is missing
                cores = backend_for("cpu").probe().threads
                self._threads = threads or (cores if device == "cpu" else None)
                stack.enter_context(ray_session.private(cores))
            else:
                stack.enter_context(ray_session.connected(address))
            slots = [slot for node in ray.nodes() if node["Alive"] for slot in _slots(node, device)]
            if address == "local" and threads:
                slots = divided(slots[0], threads)
            self._hands = [self._hire(slot) for slot in slots]
            stack.callback(self._dismiss_all)
            self._await_start()
            self._cleanup = stack.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def run(self, driver: Driver) -> None:
        driver.begin([hand.site for hand in self._hands if hand.site])
        while self._hands:
            for hand in self._hands:
                if hand.site and not hand.job and (job := driver.next_job(hand.site)):
                    hand.job, hand.call = job, hand.actor.begin.remote(job, driver.lessons[hand.learnt :])
                    hand.learnt = len(driver.lessons)
            if not (driver.has_waiting_jobs or any(hand.job for hand in self._hands)):
                return
            if not (calls := {hand.call: hand for hand in self._hands if hand.call}):
                return
            for call in ray.wait(list(calls), timeout=_POLL_SECONDS)[0]:
                self._hear(calls[call], driver)
        raise GemmtuneError(f"every Ray worker was lost; finished trials are kept ({self._trouble})")

    def _hear(self, hand: _Hand, driver: Driver | None) -> None:
        try:
            reply = ray.get(hand.call)
        except RayError as error:
            self._drop(hand, error)
            if hand.job and driver:
                driver.lose(hand.job)
                self._hands.append(self._hire(hand.slot))  # dropped in its turn, if the machine is gone
            return
        job, hand.call = hand.job, None
        if isinstance(reply, Site):
            hand.site = reply
        elif job and driver:
            if isinstance(reply, Step):
                hand.call = hand.actor.step.remote(driver.is_stopping)
            else:
                hand.job = None
            driver.record(job, reply)

    def _hire(self, slot: Slot) -> _Hand:
        on_node = NodeAffinitySchedulingStrategy(slot.node, soft=False)
        kind = ray.remote(num_cpus=slot.cpus, num_gpus=slot.gpus, scheduling_strategy=on_node)(RemoteStation)
        actor = kind.remote()
        return _Hand(slot, actor, actor.open.remote(self._device, self._threads, slot.cores))

    def _await_start(self) -> None:
        if not self._hands:
            raise GemmtuneError(
                f"the Ray cluster has no {'GPU' if self._device == 'cuda' else 'CPU'} to tune on"
            )
        calls = [hand.call for hand in self._hands]
        answered, _ = ray.wait(calls, num_returns=len(calls), timeout=START_LIMIT_SECONDS)
        for hand in list(self._hands):
            if hand.call in answered:
                self._hear(hand, None)
            else:
                self._drop(hand, TimeoutError(f"its machine was not free within {START_LIMIT_SECONDS:.0f} s"))
        if not self._hands:
            raise GemmtuneError(f"no Ray worker started: {self._trouble}")

    def _drop(self, hand: _Hand, error: Exception) -> None:
        cause = error.cause if isinstance(error, RayTaskError) else error
        self._trouble = str(cause).strip().partition("\n")[0] or type(cause).__name__
        warn_once(f"ray {self._trouble}", f"a Ray worker was lost: {self._trouble}")
        self._hands.remove(hand)
        ray.kill(hand.actor)

    def _dismiss_all(self) -> None:
        if closing := [hand.actor.close.remote() for hand in self._hands if not hand.call]:
            ray.wait(closing, num_returns=len(closing), timeout=10 * _POLL_SECONDS)
        for hand in self._hands:
            ray.kill(hand.actor)


def _slots(node: dict[str, Any], device: str) -> Iterator[Slot]:
    cpus, gpus = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
    if device == "cuda":
        yield from (Slot(node["NodeID"], cpus // gpus, 1) for _ in range(gpus))
    elif cpus:
        yield Slot(node["NodeID"], cpus)


def divided(machine: Slot, threads: int) -> list[Slot]:
    """This machine in groups of `threads` cores. Two hardware threads of one core would time each other."""
    if not hasattr(os, "sched_getaffinity"):
        return [machine]
    cores = list({_core_of(cpu): cpu for cpu in sorted(os.sched_getaffinity(0))}.values())[: machine.cpus]
    groups = [tuple(cores[start : start + threads]) for start in range(0, len(cores) - threads + 1, threads)]
    return [Slot(machine.node, threads, 0, group) for group in groups] or [machine]


def _core_of(cpu: int) -> str:
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return siblings.read_text() if siblings.exists() else str(cpu)
