"""The template in the manual works as it stands."""

import re
from pathlib import Path

from gemmtune.backends import cpu
from gemmtune.templates.contract import REGISTRY
from tests.cpu.cases import TYPES, fault_of, random_case


def test_the_toy_template_conforms():
    manual = (Path(__file__).parents[2] / "docs/templates.md").read_text()
    before = dict(REGISTRY)
    try:
        exec(re.search(r"```py\n(.*?)```", manual, re.DOTALL)[1], {})
        for seed in range(12):
            problem, geometry, template, config = random_case(
                REGISTRY["cpu", "rowwise"], cpu.probe(), TYPES[0], seed
            )
            assert fault_of(problem, cpu.load(template.emit(config), template.target).bind(geometry)) is None
    finally:
        REGISTRY.clear()
        REGISTRY.update(before)
