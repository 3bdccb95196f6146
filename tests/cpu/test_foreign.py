"""Kernels and the thread pool for other processors, under qemu-user."""

import ctypes
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gemmtune.backends.cpu import compiler, frame, pool
from gemmtune.codegen import Module
from gemmtune.problem import Problem
from gemmtune.templates import template_classes, templates_for
from tests.cpu.cases import TYPES, fault_of, random_case, target_for


def build(programs, target, folder):
    """A static executable that holds the programs and the pool."""
    linker = f"{target.arch}-linux-gnu-gcc"
    for tool in (linker, f"qemu-{target.arch}"):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    module = Module(target)
    pool.add_pool(module)
    names = [f"kernel{i}" for i in range(len(programs))]
    sources = [
        program.source.replace("@kernel(", f"@{name}(") for program, name in zip(programs, names, strict=True)
    ]
    for i, source in enumerate([*sources, str(module)]):
        (folder / f"{i}.o").write_bytes(compiler.compile_object(source, target))
    table = folder / "table.c"
    table.write_text(f"void {'(), '.join(names)}(); void *const kernels[] = {{{', '.join(names)}}};")
    defines = f"-DFRAME_WORDS={frame.WORDS}", f"-DKERNEL_WORD={len(frame.OPERANDS)}"
    inputs = Path(__file__).with_name("foreign_main.c"), table, *folder.glob("*.o")
    subprocess.run([linker, "-static", "-pthread", *defines, *inputs, "-o", folder / "main"], check=True)
    return folder / "main"


def launcher(command, number, program, geometry):
    def launch(a, b, out, bias, alpha, beta):
        words = bytearray(frame.pack((0, 0, program.scratch_bytes, 3, 2, 0), geometry.batch, geometry))
        struct.pack_into("2d", words, 8 * frame.OPERANDS.index("alpha"), alpha, beta)
        request = struct.pack("q", number) + words
        for array in (a, b, out, a if bias is None else bias):
            low, high = np.lib.array_utils.byte_bounds(array)
            request += struct.pack("2q", array.ctypes.data - low, high - low) + ctypes.string_at(
                low, high - low
            )
        result = subprocess.run(command, input=request, capture_output=True, check=True).stdout
        ctypes.memmove(np.lib.array_utils.byte_bounds(out)[0], result, len(result))

    return launch


@pytest.mark.parametrize(("isa", "processor"), [("avx2", "Haswell"), ("neon", "cortex-a53")])
def test_kernels_are_right_on_the_oldest_processor_of_their_kind(isa, processor, tmp_path):
    target = target_for(isa)
    families = [family for family in template_classes("cpu").values() if not family.is_baseline]
    cases = [
        random_case(family, target, types, seed)
        for family in families
        for types in TYPES
        for seed in (90, 91)
    ]
    cases = [case for case in cases if case]
    programs = [template.emit(config) for _, _, template, config in cases]
    command = [f"qemu-{target.arch}", "-cpu", processor, build(programs, target, tmp_path)]
    for number, (problem, geometry, template, config) in enumerate(cases):
        launch = launcher(command, number, programs[number], geometry)
        assert fault_of(problem, launch) is None, (template.problem, geometry, config)


def test_qemu_would_catch_a_later_instruction(tmp_path):
    problem, target = Problem(m=32, n=32, k=32), target_for("avx512")
    template = templates_for(problem, target)[0]
    program = template.emit(template.default())
    command = ["qemu-x86_64", "-cpu", "Haswell", build([program], target, tmp_path)]
    with pytest.raises(subprocess.CalledProcessError, match="SIGILL"):
        fault_of(problem, launcher(command, 0, program, problem.geometry()))
