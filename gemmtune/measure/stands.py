"""One sample size on the device: its operands, their reference, and the copies that timing rotates."""

import functools
import itertools
import time
from collections.abc import Callable

import numpy as np

from gemmtune.backends import Array, Backend, Launch
from gemmtune.measure.failures import Failure
from gemmtune.measure.operands import Operands, make_operands
from gemmtune.measure.reference import Reference
from gemmtune.measure.timing import LONG_CALL_SECONDS, is_a_time
from gemmtune.problem import Problem
from gemmtune.records.values import Status

#: How long the clock runs for one reading, unless a single call takes longer.
READING_SECONDS = 0.0002
MAX_CALLS_A_READING = 500

#: Copies lie a multiple of this apart, so that all are aligned alike.
_COPY_ALIGNMENT_BYTES = 256


class Stand:
    def __init__(
        self, backend: Backend, sample: Problem, *, reals: bool = False, ring_bytes: int = 0
    ) -> None:
        self.sample = sample
        self._backend = backend
        host = make_operands(sample, reals=reals)
        operands = host.moved(backend.to_device)
        self._reference = Reference(host)
        self._arguments = operands.arguments
        self._out = operands.buffers["out"]
        self._initial = backend.to_device(self._reference.initial)
        copies = -(-ring_bytes // sum(_pitch(flat) * flat.itemsize for flat in host.buffers.values()))
        self._ring = _Ring(backend, host, copies) if copies > 1 else None
        # A GPU's clock runs the calls once before it times them, so they must go round the whole ring.
        self._replays = not isinstance(self._out, np.ndarray)

    def check(self, launch: Launch) -> float:
        """Runs once into a poisoned output, and returns roughly how long that took. Raises `Failure`."""
        self._out[...] = self._initial
        started = time.perf_counter()
        launch(*self._arguments)
        self._backend.to_host(self._out[:1])  # waits for the device
        seconds = time.perf_counter() - started
        if fault := self._reference.fault(self._backend.to_host(self._out)):
            raise Failure(Status.WRONG_RESULT, f"on {self.sample}, {fault}")
        return seconds

    def time(self, launch: Launch, about_seconds: float) -> float:
        """The best of a few readings, of which the first wakes the threads and fills each core's cache."""
        readings: list[float] = []
        while len(readings) < _readings(about_seconds):
            seconds = self._read_clock(launch, about_seconds)
            # A far better time than expected means that the reading was sized wrongly, and was too short.
            readings = [*readings, seconds] if seconds > about_seconds / 4 else []
            about_seconds = min(readings, default=seconds)
        return about_seconds

    def _read_clock(self, launch: Launch, about_seconds: float) -> float:
        count = max(1, min(int(READING_SECONDS / about_seconds), MAX_CALLS_A_READING))
        if self._ring is None:
            seconds = self._backend.clock([functools.partial(launch, *self._arguments)], count)
        else:
            if self._replays:
                affordable = int(LONG_CALL_SECONDS / about_seconds)
                count = max(count, min(self._ring.copies, affordable, MAX_CALLS_A_READING))
            seconds = self._backend.clock(self._ring.next_calls(launch, count), 1)
        if not is_a_time(seconds):
            raise Failure(Status.BAD_CLOCK, f"the clock gave {seconds} s for {count} calls")
        return seconds


def _readings(seconds_a_call: float) -> int:
    return 1 if seconds_a_call >= LONG_CALL_SECONDS else 2 if seconds_a_call > 5 * READING_SECONDS else 3


class _Ring:
    """Copies of the operands, handed out in a shuffled order that no prefetcher follows."""

    def __init__(self, backend: Backend, host: Operands, copies: int) -> None:
        self.copies = copies
        self._order = itertools.cycle(np.random.default_rng(0).permutation(copies).tolist())
        self._scalars = host.alpha, host.beta
        self._stacks: list[Array | None] = [None] * 4
        for place, name in enumerate(("a", "b", "out", "bias")):
            if (flat := host.buffers.get(name)) is not None:
                layout, pitch = host.layouts[name], _pitch(flat)
                tiled = np.zeros((copies, pitch), flat.dtype)
                tiled[:, : flat.size] = flat
                stacked = layout._replace(shape=(copies, *layout.shape), strides=(pitch, *layout.strides))
                self._stacks[place] = stacked.view(backend.to_device(tiled.reshape(-1)))

    def next_calls(self, launch: Launch, count: int) -> list[Callable[[], object]]:
        def call(copy: int) -> Callable[[], object]:
            a, b, out, bias = (stack if stack is None else stack[copy] for stack in self._stacks)
            return functools.partial(launch, a, b, out, bias, *self._scalars)

        return list(map(call, itertools.islice(self._order, count)))


def _pitch(flat: np.ndarray) -> int:
    return flat.size + -flat.size % (_COPY_ALIGNMENT_BYTES // flat.itemsize)
