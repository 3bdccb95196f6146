"""The emulator is worth trusting: it agrees with CuTe, and it finds bugs that are planted for it."""

import re
from dataclasses import replace

import pytest

from gemmtune.problem import Problem
from gemmtune.templates import cuda as templates
from tests.cuda import emulator, packages

pytestmark = pytest.mark.emulated


def test_layouts_and_descriptors_agree_with_cute(tmp_path):
    includes = [
        packages.folder("cutlass_library") / "source" / "include",
        packages.toolkit() / "include",
        packages.folder("cupy") / "_core/include/cupy/_cccl/libcudacxx",
        f"{templates.__path__[0]}/include",
    ]
    source, binary = emulator.FOLDER / "cute_check.cpp", tmp_path / "check"
    emulator.run(["g++", "-std=c++17", "-w", *(f"-I{folder}" for folder in includes), source, "-o", binary])
    report = emulator.run([binary])
    assert re.search(r"^0 of \d{5,} differ$", report, re.MULTILINE), report


MMA = (
    "tensor_core",
    Problem(m=40, n=40, k=136, dtype="float16"),
    {
        "warp_m": 32,
        "warp_n": 32,
        "warps_m": 2,
        "warps_n": 2,
        "k_bytes": 64,
        "stages": 3,
        "split_k": 1,
        "squeeze": True,
        "group_m": 1,
    },
)
ODD_MMA = ("tensor_core", replace(MMA[1], n=41, k=135), MMA[2])
WGMMA = (
    "hopper",
    Problem(batch=3, m=64, n=128, k=256, dtype="bfloat16"),
    {
        "block_m": 64,
        "block_n": 128,
        "warpgroups": 1,
        "stages": 2,
        "residents": 1,
        "store_n": 64,
        "bulk_store": True,
        "group_m": 1,
    },
)

#: The kernel, a piece of its source, what takes its place, and the complaint.
BUGS = {
    "no barrier in the loop": (MMA, "__syncthreads();  // this step's", "//", "wrong"),
    "one wait too few": (MMA, "wait_copies<STAGES - 2>", "wait_copies<STAGES - 1>", "wrong"),
    "no barrier before the store": (MMA, "__syncthreads();\n  staging.flush", "staging.flush", "wrong"),
    "rows read past the edge": (MMA, "rows < ROWS && row >= rows", "false", "wrong|illegal access"),
    "a row stored past the edge": (MMA, "run < runs &&", "run <= runs &&", "outside"),
    "a misaligned chunk": (ODD_MMA, "u32(u64(from)) & (CHUNK - ALIGN)", "0", "misaligned"),
    "a stage released early": (WGMMA, "wait_products<1>();", "", "wrong"),
    "a stage never released": (
        WGMMA,
        "wait_products<0>();\n    release(previous);",
        "wait_products<0>();",
        "deadlock",
    ),
    "no wait for the copy engine": (
        WGMMA,
        "barrier_wait(&shared.full[cursor.stage], cursor.parity);",
        "",
        "wrong|deadlock|arrivals",
    ),
    "staging reused early": (WGMMA, "wait_bulk_stores();\n    __syncwarp();", ";\n__syncwarp();", "wrong"),
    "a wrong descriptor": (WGMMA, "K_MAJOR ? CHUNK : BOX_BYTES", "CHUNK", "wrong"),
}


@pytest.mark.parametrize("kernel", [MMA, ODD_MMA, WGMMA], ids=["mma", "odd", "wgmma"])
def test_the_kernels_pass_before_bugs_are_planted(emulated, kernel):
    family, problem, config = kernel
    template = emulated.template(family, problem)
    assert template.is_legal(config)
    emulated.check(template, config)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found(emulated, bug):
    (family, problem, config), right, wrong, complaint = BUGS[bug]
    program = emulated.template(family, problem).emit(config)
    assert program.source.count(right) == 1
    try:
        fault = emulated.fault(replace(program, source=program.source.replace(right, wrong)), problem)
    except emulator.KernelFault as error:
        fault = str(error)
    assert re.search(complaint, fault or "none")
