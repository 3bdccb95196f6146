"""Every CPU template, found by itself, in sampled configs on ragged shapes between guard pages.

Set GEMMTUNE_TEST_SEEDS for a longer search than the default.
"""

import os
import random
from dataclasses import replace

import pytest

from gemmtune.backends import cpu
from gemmtune.problem import ANY, Problem
from gemmtune.templates import template_classes, templates_for
from tests.cpu.cases import TYPES, fault_of, random_call, random_case, target_for
from tests.cpu.conftest import runnable_isas

SEEDS = range(int(os.environ.get("GEMMTUNE_TEST_SEEDS", 6)))
FAMILIES = template_classes("cpu")


def _is_new_on(isa, family):
    """Whether a family is worth running on an instruction set: AMX adds only the families that need it."""
    serves = {
        x: any(random_case(family, target_for(x), types, 0) for types in TYPES) for x in {isa, "avx512"}
    }
    return serves[isa] and not (isa == "amx" and serves["avx512"])


@pytest.mark.parametrize(
    ("target", "name"),
    [(isa, name) for isa in runnable_isas() for name, family in FAMILIES.items() if _is_new_on(isa, family)],
    indirect=["target"],
)
def test_sampled_configs_match_the_reference(target, name):
    cases = [(seed, random_case(FAMILIES[name], target, types, seed)) for seed in SEEDS for types in TYPES]
    for seed, (problem, geometry, template, config) in filter(lambda pair: pair[1], cases):
        launch = cpu.load(template.emit(config), target, cache=False).bind(geometry)
        assert fault_of(problem, launch, seed) is None, (template.problem, geometry, config)


@pytest.mark.parametrize("isa", ["neon", "avx2", "avx512", "amx"])
def test_every_template_keeps_the_contract(isa):
    rng = random.Random(isa)
    for types in TYPES * 8:
        templates = templates_for(random_call(rng, types).lowered()[0], target_for(isa))
        assert templates[-1].is_baseline and not templates[0].is_baseline
        for template in templates:
            assert template.starts()[0] == template.default()
            assert all(
                set(values) <= set(template.knobs[knob]) for knob, values in template.choices().items()
            )
            for config in [*template.starts(), template.sample(rng)]:
                assert config.keys() == template.knobs.keys()
                assert template.adopt(config) == config
                assert all(float(value) >= 0 for value in template.features(config).values())


@pytest.mark.parametrize("target", runnable_isas(), indirect=True)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_several_blocks_each_way_on_many_threads(target, dtype):
    problem = Problem(batch=2, m=150, n=110, k=290, dtype=dtype, transpose_b=True)
    template = templates_for(problem, replace(target, threads=5))[0]
    for swap in (False, True):
        config = {**template.default(), "mc": 128, "nc": 48, "kc": 128, "swap": swap}
        assert template.is_legal(config)
        launch = cpu.load(template.emit(config), template.target, cache=False).bind(problem.geometry())
        assert fault_of(problem, launch) is None


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if "kc" in family.knobs])
def test_scratch_is_bounded_by_the_blocks(name):
    def scratch_bytes(scale):
        m = 8 if name == "skinny" else 4096 * scale
        problem = Problem(batch=scale, m=m, n=4096 * scale, k=4096 * scale, dtype="bfloat16")
        template = FAMILIES[name](problem, target_for("amx"))
        return template.emit(template.default()).scratch_bytes

    assert max(scratch_bytes(1), scratch_bytes(64)) < 4 << 20


@pytest.mark.parametrize("target", runnable_isas(), indirect=True)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_a_ragged_edge_of_run_time_width_keeps_its_sums_between_blocks_of_k(target, dtype):
    for transpose_b in (False, True):
        problem = Problem(batch=2, m=3, n=39, k=700, dtype=dtype, transpose_b=transpose_b)
        lowered, geometry = replace(problem, n=ANY, k=ANY).lowered(problem.geometry())
        for template in templates_for(lowered, target)[:-1]:
            config = {**template.default(), "kc": 256}
            launch = cpu.load(template.emit(config), target, cache=False).bind(geometry)
            assert fault_of(problem, launch) is None, (template.name, config)
