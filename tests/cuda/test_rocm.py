"""The tiled family compiles for AMD's GPUs. It has never run on one."""

import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from gemmtune.problem import Epilogue, Problem
from tests.cuda.devices import A100, default_program


@pytest.mark.skipif(not shutil.which("hipcc"), reason="needs Debian's hipcc")
@pytest.mark.parametrize("dtype", ["complex64", "int8"])
def test_tiled_compiles_for_rocm(dtype, tmp_path):
    mi200 = replace(A100, arch="gfx90a", l1_bytes=65536)
    problem = Problem(batch=999, m=250, n=250, k=33, dtype=dtype, epilogue=Epilogue(alpha=True, beta=True))
    source = tmp_path / "gemm.hip"
    source.write_text("#include <hip/hip_runtime.h>\n" + default_program("tiled", problem, mi200).source)
    command = ["hipcc", "-std=c++17", "--offload-arch=gfx90a", "--cuda-device-only", "-S", source, "-o-"]
    done = subprocess.run(command, env={**os.environ, "HIP_PLATFORM": "amd"}, capture_output=True, text=True)
    assert "s_barrier" in done.stdout, done.stderr
