"""A small typed builder of LLVM IR: loops as `with` blocks, vectors with operators, masked memory.

An index is a Python `int` or a run-time `Int`, and the same code serves both: arithmetic on constants
is simply Python's. Each operation appends one line of text for llvmlite to parse, which is several
times quicker than building `llvmlite.ir` objects, and tuning is bound by how fast kernels are built.
"""

from gemmtune.codegen.function import Function, Module, Variable, Walk
from gemmtune.codegen.memory import Matrix, Pointer
from gemmtune.codegen.scalar import Bool, Index, Int, ceil_div, maximum, minimum, round_up, select
from gemmtune.codegen.vector import Vec

__all__ = [
    "Bool",
    "Function",
    "Index",
    "Int",
    "Matrix",
    "Module",
    "Pointer",
    "Variable",
    "Vec",
    "Walk",
    "ceil_div",
    "maximum",
    "minimum",
    "round_up",
    "select",
]
