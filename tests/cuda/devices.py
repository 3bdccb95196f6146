"""What tests need of a GPU, real or emulated."""

import importlib

import numpy as np
import pytest

from gemmtune import dtypes
from gemmtune.backends import cuda as backend
from gemmtune.measure.operands import make_operands
from gemmtune.measure.reference import Reference
from gemmtune.measure.samples import sample_problems
from gemmtune.target import Target
from gemmtune.templates import template_classes
from tests.cuda import emulator

H100 = Target(device="cuda", arch="sm_90", l1_bytes=232448, l2_bytes=50 * 2**20, threads=132)
A100 = Target(device="cuda", arch="sm_80", l1_bytes=166912, l2_bytes=40 * 2**20, threads=108)

FAMILIES = sorted(template_classes("cuda"))
GENERATED = [name for name in FAMILIES if not template_classes("cuda")[name].is_baseline]


def default_program(family, problem, target):
    template = template_classes("cuda")[family](problem, target)
    return template.emit(template.default())


class Real:
    def __init__(self):
        self.cupy = importlib.import_module("cupy")

    def schedules(self):
        yield None

    def template(self, family, problem):
        """Set to the problem as it is. The test is skipped if this device cannot run the family."""
        template = template_classes("cuda")[family](problem, backend.probe())
        if not template.serves():
            pytest.skip(f"{family} does not serve {problem} on {template.target.name}")
        return template

    def launcher(self, template, config, geometry):
        return backend.load(template.emit(config), template.target).bind(geometry)

    def fault(self, program, sample, reals=False):
        """What is wrong with a program's result on a problem without spans; None if nothing is."""
        launch = backend.load(program, backend.probe()).bind(sample.geometry())
        host = make_operands(sample, reals=reals)
        reference = Reference(host)
        for schedule in self.schedules():
            operands = host.moved(backend.to_device)
            operands.run(launch)
            if fault := reference.fault(backend.to_host(operands.buffers["out"])):
                return f"{fault}, under schedule {schedule!r}"
        return None

    def check(self, template, config, reals=False):
        program = template.emit(config)
        for sample in sample_problems(template.problem):
            fault = self.fault(program, sample, reals)
            assert fault is None, f"{template.name} {config} on {sample!r}: {fault}"

    def multiply(self, template, a, b, config=None):
        """Of dense host arrays, which are stored as the template's problem says."""
        problem = template.problem
        out = self.cupy.empty((problem.batch, problem.m, problem.n), dtypes.to_numpy(problem.out_dtype))
        launch = self.launcher(template, config or template.default(), problem.geometry())
        launch(
            self.cupy.array(np.ascontiguousarray(a)),
            self.cupy.array(np.ascontiguousarray(b)),
            out,
            None,
            1,
            0,
        )
        return out.get()


class Emulated(Real):
    def __init__(self, cupy, entered, monkeypatch):
        self.cupy, self._entered, self._monkeypatch = cupy, entered, monkeypatch
        #: The names of the kernels launched, and "cublas" for each call to it.
        self.launches = cupy.cuda._state.launches
        self.launches.clear()

    def use(self, arch):
        self._entered.enter_context(self.cupy.cuda.Device(("sm_90", "sm_80", "sm_75").index(arch)))

    def schedules(self):
        for schedule in emulator.SCHEDULES:
            self._monkeypatch.setattr(self.cupy.cuda._state, "schedule", schedule)
            yield schedule

    def template(self, family, problem):
        """Nothing is skipped here."""
        template = template_classes("cuda")[family](problem, backend.probe())
        assert template.serves(), f"{family} does not serve {problem}"
        return template
