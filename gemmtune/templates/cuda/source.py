"""Joins a `.cu` file, its headers and a template's constants into one source that includes nothing."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from gemmtune import dtypes
from gemmtune.backends.cuda.program import stored
from gemmtune.problem import Problem, Span, bounds

_FOLDER = Path(__file__).parent
_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)

_C_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
    "int8": "i8",
    "uint8": "u8",
    "int32": "i32",
}


def assemble(
    file_name: str, problem: Problem, constants: Mapping[str, int], switches: Mapping[str, bool]
) -> str:
    """`constants` become C++ constants, and `switches` macros that keep or drop whole kernels."""
    lines = _problem_lines(problem)
    lines += [
        f"constexpr {'bool' if isinstance(value, bool) else 'int'} {name} = {str(value).lower()};"
        for name, value in constants.items()
    ]
    lines += [f"#define {name} {int(value)}" for name, value in switches.items()]
    seen: set[str] = set()

    def expand(match: re.Match[str]) -> str:
        name = match[1]
        if name in seen:
            return ""
        seen.add(name)
        text = "\n".join(lines) + "\n" if name == "constants.cuh" else _read(f"include/{name}")
        return _INCLUDE.sub(expand, text) + "\n"

    return _INCLUDE.sub(expand, _read(file_name))


@functools.cache
def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8").replace("#pragma once\n", "")


def _problem_lines(problem: Problem) -> list[str]:
    """The batch is absent, so that a kernel's digest does not depend on it."""
    epilogue = problem.epilogue
    types = {
        "A": problem.dtype,
        "B": problem.b_dtype,
        "C": problem.out_dtype,
        "Bias": epilogue.bias or problem.out_dtype,
        "Acc": dtypes.accumulator(problem.dtype),
        "Wide": dtypes.accumulator(problem.out_dtype),
    }
    sizes: dict[str, object] = {}
    for name, size in zip("MNK", problem.sizes[1:], strict=True):
        sizes |= {name: "RUNTIME" if isinstance(size, Span) else size, f"MAX_{name}": bounds(size).hi}
    for name, operand in zip("ABC", stored(problem, problem.geometry()), strict=True):
        sizes[f"LD{name}"] = "RUNTIME" if problem.is_dynamic else operand.ld
    flags = {
        "A_K_MAJOR": not problem.transpose_a,
        "B_K_MAJOR": problem.transpose_b,
        "HAS_ALPHA": epilogue.alpha,
        "HAS_BETA": epilogue.beta,
        "HAS_BIAS": bool(epilogue.bias),
    }
    return [
        *(f"using {name} = {_C_TYPES[dtype]};" for name, dtype in types.items()),
        *(f"constexpr i64 {name} = {value};" for name, value in sizes.items()),
        *(f"constexpr bool {name} = {str(value).lower()};" for name, value in flags.items()),
        f"constexpr Activation ACTIVATION = Activation::{epilogue.activation or 'none'};",
    ]
