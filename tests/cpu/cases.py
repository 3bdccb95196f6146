"""Seeded random problems and configs, and the check that every way of running a kernel shares."""

import math
import random
from dataclasses import replace

from gemmtune import dtypes
from gemmtune.backends.cpu.host import ISA_CAPS
from gemmtune.geometry import Level
from gemmtune.measure.operands import make_operands
from gemmtune.measure.reference import Reference
from gemmtune.problem import ANY, PLAIN, Epilogue, Problem, Span, activations_for
from gemmtune.target import Target
from tests.cpu.guarded import guarded

TYPES = [(a, b, out) for (a, b), results in dtypes.RESULT_TYPES.items() for out in results]
RAGGED = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 49, 64, 65, 100, 129)


def target_for(isa, within=None):
    arch, features = ("aarch64", frozenset({"neon"})) if isa == "neon" else ("x86_64", ISA_CAPS[isa])
    return Target(
        device="cpu",
        arch=arch,
        features=features & (within or features),
        l1_bytes=32 << 10,
        l2_bytes=1 << 20,
        threads=2,
    )


def random_call(rng, types):
    """A problem with constant sizes."""
    dtype, b_dtype, out_dtype = types
    sizes = rng.choice([RAGGED[:7], RAGGED, RAGGED])
    m, n, k = (rng.choice(sizes) for _ in range(3))
    k = rng.choice([k, k, k, 300, 531])
    transpose_a, transpose_b = rng.random() < 0.4, rng.random() < 0.5
    epilogue = PLAIN
    if rng.random() < 0.35:
        bias = rng.choice(["", out_dtype, dtypes.accumulator(out_dtype)])
        activation = rng.choice(["", *activations_for(out_dtype)])
        epilogue = Epilogue(rng.random() < 0.5, rng.random() < 0.4, bias, activation)
    pads = [rng.choice([1, 3, 16]) if rng.random() < 0.2 else None for _ in range(3)]
    widths = m if transpose_a else k, k if transpose_b else n, n
    lda, ldb, ldc = (pad and width + pad for width, pad in zip(widths, pads, strict=True))
    problem = Problem(
        batch=rng.choice([1, 2, 3, 5, 37]), m=m, n=n, k=k, dtype=dtype, b_dtype=b_dtype, out_dtype=out_dtype,
        transpose_a=transpose_a, transpose_b=transpose_b, broadcast=rng.choice(["", "", "", "a", "b"]),
        epilogue=epilogue, lda=lda, ldb=ldb, ldc=ldc,
    )  # fmt: skip
    return with_random_levels(rng, problem) if rng.random() < 0.25 else problem


def with_random_levels(rng, problem):
    """Up to three batch axes, with gaps, some reversed and some broadcast."""
    steps = [*replace(problem, batch=2, broadcast="").geometry().levels[0][1:4], problem.n]
    levels = []
    for _ in range(rng.randint(1, 3)):
        extent, steps = rng.randint(2, 4), [step + rng.choice([0, 5]) for step in steps]
        factors = rng.choice([1, 1, -1, 0]), rng.choice([1, 1, 0]), rng.choice([1, 1, -1]), rng.choice([0, 1])
        levels.insert(0, Level(extent, *(step * factor for step, factor in zip(steps, factors, strict=True))))
        steps = [step * extent for step in steps]
    batch = math.prod(level.extent for level in levels)
    return replace(problem, batch=batch, broadcast="", levels=tuple(levels))


def random_case(family, target, types, seed):
    """(problem, geometry, template, config) that the family serves; None if it serves none of these types."""
    rng = random.Random(f"{family.name} {types} {seed}")
    for _ in range(300):
        problem = random_call(rng, types)
        spans = {}
        if rng.random() < 0.35:
            for name in rng.sample("mnk", rng.randint(1, 3)):
                spans[name] = rng.choice([ANY, Span(1, getattr(problem, name) + rng.choice([0, 3]))])
        lowered, geometry = replace(problem, **spans).lowered(problem.geometry())
        template = family(lowered, target)
        if template.serves():
            return problem, geometry, template, rng.choice([template.default(), *[template.sample(rng)] * 3])
    return None


def fault_of(problem, launch, seed=0):
    """What is wrong with a launch on operands between guard pages, in integers and then in reals."""
    for reals in (False, True):
        operands = make_operands(problem, reals=reals, seed=seed, margin_bytes=0)
        reference = Reference(operands)
        placed = operands.moved(lambda flat, reals=reals: guarded(flat, at_end=not reals))
        placed.run(launch)
        if fault := reference.fault(placed.buffers["out"]):
            return fault
    return None
