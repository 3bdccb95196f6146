"""A time that no kernel can beat, from the target's description alone.

Every figure errs on the fast side, so a search is never stopped short; and none is measured, so a
finished run is still finished when it is repeated.
"""

import functools
from pathlib import Path

from gemmtune import dtypes
from gemmtune.problem import Problem
from gemmtune.target import Target

#: Where the system does not give the top clock, as in most virtual machines.
TOP_CPU_HERTZ = 5e9
TOP_GPU_HERTZ = 2.6e9

# FLOPs a cycle for one core's tile unit, and for one multiprocessor, by the operands' size in bytes.
_AMX_FLOPS = {1: 2048, 2: 1024}
_GPU_FLOPS = {1: 16384, 2: 8192, 4: 256, 8: 256}
_GPU_TF32_FLOPS = 4096
_GPU_BYTES_A_CYCLE = 24  # a multiprocessor's share of the memory's bandwidth
_GPU_LAUNCH_SECONDS = 1e-6


def roofline_seconds(problem: Problem, target: Target) -> float:
    size = dtypes.ITEMSIZE[problem.dtype] // (2 if dtypes.is_complex(problem.dtype) else 1)
    if target.device == "cuda":
        flops = _GPU_TF32_FLOPS if problem.allow_tf32 and size == 4 else _GPU_FLOPS[size]
        cycles = max(problem.flops / flops, problem.nbytes / _GPU_BYTES_A_CYCLE) / target.threads
        return max(cycles / TOP_GPU_HERTZ, _GPU_LAUNCH_SECONDS)
    vector_bytes = target.vector_bytes or 64
    fma_units = 4 if vector_bytes == 16 else 2
    flops = 2 * fma_units * vector_bytes // size
    if "amx-tile" in target.features:
        flops = _AMX_FLOPS.get(size, flops)
    bytes_a_cycle = 128 if problem.nbytes <= target.threads * target.l1_bytes else 64
    return max(problem.flops / flops, problem.nbytes / bytes_a_cycle) / target.threads / _cpu_hertz()


@functools.cache
def _cpu_hertz() -> float:
    tops = Path("/sys/devices/system/cpu/cpufreq").glob("policy*/cpuinfo_max_freq")
    return max((1e3 * int(top.read_text()) for top in tops), default=TOP_CPU_HERTZ)
