"""What NVRTC makes of the templates, for real GPUs' limits."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from gemmtune.backends import cuda as backend
from gemmtune.backends.cuda.compiler import compile_source
from gemmtune.errors import CompileError
from gemmtune.problem import ANY, Epilogue, Problem
from gemmtune.shapes import read_shapes
from gemmtune.templates import templates_for
from tests.cuda import emulator, packages
from tests.cuda.devices import A100, GENERATED, H100, default_program
from tests.cuda.problems import cases

pytestmark = pytest.mark.emulated

SHAPES = read_shapes(Path(__file__).parents[2] / "configs" / "gpu.csv")
TARGETS = pytest.mark.parametrize("target", [A100, H100], ids=lambda target: target.arch)


def sass(program, target, folder):
    cubin = folder / "gemm.cubin"
    cubin.write_bytes(compile_source(program.source, target).cubin)
    return emulator.run([packages.toolkit() / "bin" / "nvdisasm", "--print-code", cubin])


def matrix_instruction(family, problem):
    if family == "hopper":
        return "HGMMA"
    if family == "tensor_core":
        return {
            "float32": "HMMA.1688.F32.TF32",
            "bfloat16": "HMMA.16816.F32.BF16",
            "float16": "HMMA.16816.F32 ",
            "int8": "IMMA.16832.S8.S8",
            "uint8": "IMMA.16832.U8.S8",
        }[problem.dtype]
    if "int8" in problem.dtype:
        return "IDP.4A" if family == "tiled" else "IMAD"
    return "DFMA" if problem.dtype in ("float64", "complex128") else "FFMA"


@TARGETS
@pytest.mark.parametrize("family", GENERATED)
def test_sampled_configs_hold_the_intended_instruction(family, target, tmp_path):
    sampled = list(cases(family, target, count=3))
    assert sampled or (family, target) == ("hopper", A100)
    for template, config in sampled:
        code = sass(template.emit(config), target, tmp_path)
        assert matrix_instruction(family, template.problem) in code, (template.problem, config)


@pytest.mark.parametrize(
    ("family", "problem", "instructions"),
    [
        ("tiled", Problem(m=512, n=512, k=512), ["LDGSTS.E.BYPASS.LTC128B.128", "LDS.128", "STG.E.128"]),
        ("tiled", Problem(m=512, n=512, k=512, dtype="uint8"), ["IDP.4A.U8.S8"]),
        (
            "tensor_core",
            Problem(m=197, n=197, k=197, dtype="float16"),
            ["LDG.E.128", "LDSM.16.MT88", "STG.E.128"],
        ),
        ("tensor_core", Problem(m=512, n=512, k=512, dtype="uint8"), ["IMMA.16832.U8.S8", "LDSM.16.MT88"]),
        ("tensor_core", Problem(m=512, n=512, k=512, allow_tf32=True), ["HMMA.1688.F32.TF32"]),
        (
            "hopper",
            Problem(batch=8, m=2048, n=2048, k=2048, dtype="bfloat16"),
            ["HGMMA.64x256x16.F32.BF16", "UTMALDG.5D", "UBLKCP"],
        ),
        ("tiny", Problem(batch=999, m=3, n=3, k=3), ["LDGSTS.E.BYPASS.LTC128B.128", "STG.E.128"]),
        ("skinny", Problem(m=2, n=1001, k=1001, dtype="bfloat16"), ["LDG.E.128"]),
    ],
)
def test_memory_moves_in_whole_chunks_even_at_odd_sizes(family, problem, instructions, tmp_path):
    code = sass(default_program(family, problem, H100), H100, tmp_path)
    assert [name for name in instructions if name not in code] == []
    assert not re.search(r"(FFMA|FADD|FMUL)\S*\.FTZ", code)


def local_bytes(template):
    log = compile_source(template.emit(template.default()).source, template.target).log
    return {int(count) for count in re.findall(r"(\d+) bytes (?:stack frame|spill)", log)}


@TARGETS
def test_defaults_do_not_spill(target):
    for shape in SHAPES:
        templates = templates_for(shape.problem.lowered()[0], target)[:-1]
        for template in templates[: 2 if target is H100 else 1]:
            assert local_bytes(template) == {0}, (shape.name, template.name, template.default())


@pytest.mark.parametrize("name", ["large/experts", "odd/dino-pv", "large/float32", "decode/gqa-pv"])
def test_defaults_do_not_spill_with_an_epilogue_or_an_unknown_size(name):
    problem = next(shape.problem for shape in SHAPES if shape.name == name)
    fused = replace(problem, epilogue=Epilogue(True, True, problem.out_dtype, "gelu"))
    for variant in (fused, replace(problem, **{"m" if problem.m > 8 else "k": ANY})):
        assert local_bytes(templates_for(variant, H100)[0]) == {0}, variant


def test_later_gpus_get_every_family_but_hopper():
    blackwell = replace(H100, arch="sm_120", l1_bytes=101376)
    templates = templates_for(Problem(batch=64, m=8, n=16, k=16, dtype="float16"), blackwell)
    assert [template.name for template in templates] == ["tiny", "skinny", "tensor_core", "cublas"]
    for template in templates:
        assert ".target sm_120" in backend.assembly(template.emit(template.default()), blackwell)


def test_the_source_asserts_the_shared_memory_that_it_is_given():
    for family in GENERATED:
        template, config = next(cases(family, H100))
        program = template.emit(config)
        source = re.sub(r"SHARED_BYTES = (\d+)", r"SHARED_BYTES = \1 - 1", program.source)
        with pytest.raises(CompileError, match="static assertion"):
            compile_source(source, H100)


def test_tf32_needs_leave():
    problem = Problem(m=256, n=256, k=256)
    assert [template.name for template in templates_for(problem, H100)] == ["tiled", "cublas"]
