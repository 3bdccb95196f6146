"""The baseline: BLAS through NumPy. It also serves wherever kernels cannot be generated."""

import functools
from collections.abc import Iterator

import numpy as np

from gemmtune.backends.cpu.program import LibraryProgram
from gemmtune.dtypes import accumulator, is_integer
from gemmtune.epilogue import apply_epilogue
from gemmtune.problem import PLAIN, Problem
from gemmtune.templates.contract import Config, Template

#: Up to this K, every partial sum of 8-bit products is below 2^24, and so exact in float32.
_EXACT_IN_FLOAT32 = 2**24 // (255 * 128)


class Blas(Template):
    name = "blas"
    device = "cpu"
    is_baseline = True
    handles = frozenset({"dynamic", "epilogue", "padded"})

    def supports(self) -> bool:
        return True

    def guesses(self) -> Iterator[Config]:
        yield {}

    def emit(self, config: Config) -> LibraryProgram:
        return LibraryProgram(
            "numpy.matmul, on operands widened to a BLAS type", functools.partial(_launch, self.problem)
        )


def _launch(
    problem: Problem,
    a: np.ndarray,
    b: np.ndarray,
    out: np.ndarray,
    bias: np.ndarray | None,
    alpha: float,
    beta: float,
) -> None:
    with np.errstate(all="ignore"):  # as quiet as the kernels
        if problem.epilogue == PLAIN and problem.dtype == accumulator(problem.dtype):
            np.matmul(a, b, out=out)
            return
        if is_integer(problem.dtype):
            wide = np.float32 if a.shape[-1] <= _EXACT_IN_FLOAT32 else np.float64
            total = (_widened(a, wide) @ _widened(b, wide)).astype(np.int64).astype(np.int32)
        else:
            total = _widened(a, accumulator(problem.dtype)) @ _widened(b, accumulator(problem.dtype))
        total = total.astype(accumulator(problem.out_dtype), copy=False)
        out[...] = apply_epilogue(total, out, bias, alpha, beta, problem.epilogue.activation)


def _widened(operand: np.ndarray, dtype: type | str) -> np.ndarray:
    """Converts a matrix that the batch shares only once."""
    once = tuple(slice(None) if stride else slice(1) for stride in operand.strides[:-2])
    return np.broadcast_to(operand[once].astype(dtype, copy=False), operand.shape)
