"""Kernel families. A module under `cpu/` or `cuda/` that defines a named `Template` is found by itself."""

import functools
import importlib
import pkgutil

from gemmtune.problem import Problem
from gemmtune.target import Target
from gemmtune.templates.contract import REGISTRY, Config, Template, Value

__all__ = ["Config", "Template", "Value", "template_classes", "templates_for"]


def template_classes(device: str) -> dict[str, type[Template]]:
    """Every template of a device, by name."""
    _import_families(device)
    return {name: cls for (home, name), cls in REGISTRY.items() if home == device}


def templates_for(problem: Problem, target: Target) -> list[Template]:
    """The templates that serve a lowered problem, the likeliest winner first and the baseline last."""
    templates = [cls(problem, target) for cls in template_classes(target.device).values()]
    serving = [template for template in templates if template.serves()]
    return sorted(serving, key=lambda template: (template.is_baseline, -template.priority(), template.name))


@functools.cache
def _import_families(device: str) -> None:
    package = importlib.import_module(f"{__name__}.{device}")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
