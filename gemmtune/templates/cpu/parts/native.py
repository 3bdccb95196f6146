"""What all generated CPU families have in common."""

import functools
from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

from gemmtune.backends.cpu.program import NativeProgram
from gemmtune.codegen import Module
from gemmtune.dtypes import ITEMSIZE
from gemmtune.problem import ANY, Problem
from gemmtune.target import Target
from gemmtune.templates.contract import REGISTRY, Config, Template
from gemmtune.templates.cpu.parts.arithmetic import VECTOR_ARITHMETICS, Arithmetic
from gemmtune.templates.cpu.parts.call import Call

FLAG = (False, True)

# Round figures for a recent core. They only decide when threads pay.
_MULTIPLY_ADDS_A_NANOSECOND = 6  # whole vectors
_BYTES_A_NANOSECOND = 80


class NativeTemplate(Template):
    """A family whose kernels are LLVM IR. Each has the knob `threaded`."""

    device = "cpu"
    handles = frozenset({"dynamic", "epilogue", "padded"})
    arithmetics: ClassVar[tuple[type[Arithmetic], ...]] = VECTOR_ARITHMETICS

    @abstractmethod
    def write(self, call: Call, config: Config) -> int:
        """Writes the kernel's body, and returns the bytes of scratch that it uses."""

    def serves(self) -> bool:
        return self.target.vector_bytes > 0 and super().serves()

    @functools.cached_property
    def usable(self) -> dict[str, Arithmetic]:
        """The arithmetics that apply here, fastest first. A rescue cannot undo a write that beta has read."""
        built = (kind(self.problem, self.target) for kind in self.arithmetics)
        return {x.name: x for x in built if x.applies() and not (x.guard and self.problem.epilogue.beta)}

    def arithmetic(self, config: Config) -> Arithmetic:
        return (
            self.usable[config["arithmetic"]] if "arithmetic" in config else next(iter(self.usable.values()))
        )

    def emit(self, config: Config) -> NativeProgram:
        module, arithmetic = Module(self.target), self.arithmetic(config)
        scratch_bytes = self.write(Call(module.function("kernel", 4), self.problem), config)
        vector_products = arithmetic.lanes * arithmetic.depth / arithmetic.parts
        return NativeProgram(
            source=f"; {self.name}, threaded={config['threaded']}\n{module}",
            scratch_bytes=scratch_bytes,
            threaded=config["threaded"],
            product_nanoseconds=1 / (vector_products * _MULTIPLY_ADDS_A_NANOSECOND),
            element_nanoseconds=ITEMSIZE[self.problem.dtype] / _BYTES_A_NANOSECOND,
            rescue=functools.partial(_rescue, _any_size(self.problem), self.target)
            if arithmetic.guard
            else None,
        )


def _any_size(problem: Problem) -> Problem:
    return replace(
        problem, batch=ANY, m=ANY, n=ANY, k=ANY, broadcast="", lda=None, ldb=None, ldc=None, levels=()
    )


@functools.lru_cache(maxsize=16)
def _rescue(problem: Problem, target: Target) -> NativeProgram:
    """A modest kernel in plain FMA, for values that a faster arithmetic gets wrong."""
    template = REGISTRY["cpu", "blocked"](problem, target)
    program = template.emit({**template.default(), "arithmetic": "fma", "mr": 4, "nr": 2, "unroll": 1})
    assert isinstance(program, NativeProgram)
    return program
