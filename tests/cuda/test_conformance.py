"""Every CUDA template, found by itself, against NumPy. Here NVRTC also compiles each config that is run."""

import pytest

from gemmtune.backends import cuda as backend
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


@pytest.mark.emulated
@pytest.mark.parametrize("arch", ["sm_80", "sm_75"])
def test_older_devices_are_served_by_what_they_have(emulated, arch):
    emulated.use(arch)
    served = {family for family in FAMILIES if check_cases(emulated, family, count=1)}
    assert served == set(FAMILIES) - {"hopper", *["tensor_core"] * (arch == "sm_75")}
