"""benchmarks/gpu.py from end to end, with the emulator for a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.emulated
@pytest.mark.usefixtures("emulated")
def test_the_run_goes_on_past_a_failure_and_prints_its_table(tmp_path):
    sanitizer, shapes = tmp_path / "compute-sanitizer", tmp_path / "shapes.csv"
    sanitizer.write_text('#!/bin/sh\ntest "$2" = memcheck\n')
    sanitizer.chmod(0o755)
    shapes.write_text("name,batch,m,n,k,dtype\nblocks,3,4,8,8,float16\n")
    slow = "test_conformance.py", "test_kernels.py::test_a_batch"
    environment = {
        **os.environ,
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT / 'tests/cuda/fake'}{os.pathsep}{ROOT}",
        "PYTEST_ADDOPTS": " ".join(f"--deselect tests/cuda/{test}" for test in slow),
    }
    command = [
        sys.executable,
        ROOT / "benchmarks/gpu.py",
        shapes,
        "--trials=2",
        "--test=tiny",
        "--out",
        tmp_path,
    ]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert re.search(
        r"test-tiny +ok\nmemcheck-tiny +ok\nracecheck-tiny +exit status 1.*\ntune +ok", done.stdout
    ), done
    assert " passed" in (tmp_path / "test-tiny.log").read_text()
    assert re.search(r"^blocks +\w+( +[\d.]+){2} +-( +[\d.]+){3}$", done.stdout, re.MULTILINE), done
    assert done.returncode == 1 and done.stdout.endswith("Failed or not run: racecheck-tiny\n")
