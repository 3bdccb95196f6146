"""Every CUDA template, found by itself, against NumPy. Here NVRTC also compiles each config that is run."""

import pytest

from gemmtune.backends import cuda as backend
from gemmtune.problem import Problem
from tests.cuda.devices import FAMILIES
from tests.cuda.problems import cases


def check_cases(gpu, family, **count):
    checked = 0
    for template, config in cases(family, backend.probe(), **count):
        gpu.check(template, config, reals=checked % 3 == 2)
        checked += 1
    return checked


@pytest.mark.parametrize("family", FAMILIES)
def test_sampled_configs_are_right_on_awkward_problems(gpu, family):
    if not check_cases(gpu, family):
        assert backend.probe().arch != "sm_90", f"{family} serves nothing"
        pytest.skip(f"{family} needs another GPU")


@pytest.mark.parametrize(
    ("family", "dtype"), [("tiled", "float32"), ("tensor_core", "float16"), ("hopper", "float16")]
)
def test_the_default_for_large_matrices_is_right_across_many_tiles(gpu, family, dtype):
    config = gpu.template(family, Problem(batch=64, m=4096, n=4096, k=4096, dtype=dtype)).default()
    template = gpu.template(family, Problem(m=300, n=264, k=280 if family == "hopper" else 136, dtype=dtype))
    assert template.is_legal(config)
    gpu.check(template, config)


@pytest.mark.emulated
@pytest.mark.parametrize("arch", ["sm_80", "sm_75"])
def test_older_devices_are_served_by_what_they_have(emulated, arch):
    emulated.use(arch)
    served = {family for family in FAMILIES if check_cases(emulated, family, count=1)}
    assert served == set(FAMILIES) - {"hopper", *["tensor_core"] * (arch == "sm_75")}
