"""Templates with planted faults, timed by a planted clock so that no test depends on the machine's speed."""

import functools
import os
import signal
import time
from typing import ClassVar

import numpy as np

from gemmtune.backends import cpu
from gemmtune.backends.cpu.program import LibraryProgram, NativeProgram
from gemmtune.templates import Template

MICROSECOND = 1e-6

_clock = {"reads": 0.0, "elapsed": 0.0, "slow_for": 0.0}


def _planted_clock(calls, repeats):
    calls[0]()
    seconds = _clock["reads"] * (1.3 if _clock["elapsed"] < _clock["slow_for"] else 1)
    _clock["elapsed"] += seconds * repeats * len(calls)
    return seconds


def _launch(fault, microseconds, slow_for, a, b, out, bias, alpha, beta):
    cpu.clock = _planted_clock  # this runs only in the measuring worker
    _clock.update(reads=0.0 if fault == "zero clock" else microseconds * MICROSECOND, slow_for=slow_for)
    if fault == "stalls in the finals" and (_clock.get("in finals") or (a % 1).any()):
        _clock.update({"in finals": True, "reads": 10 * _clock["reads"]})
    _clock["launched"] = _clock.get("launched", set()) | {microseconds}
    if fault == "has a bad spell" and 3 <= len(_clock["launched"]) <= 5 and not (a % 1).any():
        _clock["reads"] *= 4
    if log := os.environ.get("PLANTED_LOG"):
        with open(log, "a") as file:
            print(microseconds, file=file)
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    elif fault == "hang":
        signal.pause()
    elif fault == "skips a row":
        out[..., :-1, :] = (a @ b)[..., :-1, :]
    elif fault == "narrow sums":
        out[...] = a.astype(np.float16) @ b.astype(np.float16)
    elif fault != "writes nothing":
        np.matmul(a, b, out=out)
    if fault == "really slow":
        time.sleep(microseconds * MICROSECOND)
    if fault == "wrong at the top" and a.shape[-1] == 40:
        out[..., 0, 0] += 1


class Planted(Template):
    """Its one knob is the microseconds that the clock will give. `plant` makes the subclasses."""

    device = "planted"
    handles = frozenset({"dynamic", "padded"})
    faults: ClassVar[dict] = {}
    revision = ""
    slow_for = 0.0

    def __reduce__(self):
        settings = {name: getattr(self, name) for name in ("name", "faults", "revision", "slow_for")}
        return Planted, (self.problem, self.target), settings

    def supports(self):
        return True

    def guesses(self):
        yield {knob: values[0] for knob, values in self.knobs.items()}

    def emit(self, config):
        cost = config["cost"]
        fault = self.faults.get(cost, "")
        if fault == "does not compile":
            return NativeProgram("this is not LLVM IR", 0, False, 1.0, 1.0)
        source = f"{self.name} {cost} {self.revision} {config.get('added') or ''}"
        return LibraryProgram(source, functools.partial(_launch, fault, cost, self.slow_for))


def plant(patch, costs, *, baseline=500, knobs=(), **settings):
    """Has the tuner see only these candidates, of which the first is the default, and a baseline."""
    kinds = [
        type(
            "Kernel",
            (Planted,),
            {"name": "kernel", "knobs": {"cost": tuple(costs), **dict(knobs)}, **settings},
        ),
        type(
            "Library",
            (Planted,),
            {"name": "library", "is_baseline": True, "knobs": {"cost": (baseline,)}, **settings},
        ),
    ]
    patch.setattr("gemmtune.tuning.past.templates_for", lambda *on: [kind(*on) for kind in kinds])
