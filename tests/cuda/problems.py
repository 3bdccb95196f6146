"""Seeded, awkward problems, of which each template takes those that it serves."""

import itertools
import math
import os
import random
from dataclasses import replace

from gemmtune import dtypes
from gemmtune.geometry import Level
from gemmtune.problem import PLAIN, Epilogue, Problem, Span, activations_for
from gemmtune.templates import template_classes

#: Raise it for a longer search for faults: each round has other problems and configs.
ROUNDS = int(os.environ.get("GEMMTUNE_TEST_ROUNDS", "1"))

TRANSPOSES = list(itertools.product((False, True), repeat=2))
TYPES = [(*pair, out) for pair, results in dtypes.RESULT_TYPES.items() for out in results]

_SIDES = (1, 2, 3, 4, 5, 7, 8, 13, 16), (1, 3, 7, 17, 24, 32, 33, 40, 64, 65, 72, 77, 136, 197)
_DEPTHS = (1, 2, 3, 4, 8, 11), (1, 5, 16, 24, 31, 64, 72, 129, 200, 384, 531)


def draw(rng, types, transposes):
    dtype, b_dtype, out_dtype = types
    few_rows, small = rng.choice(((False, False), (False, False), (True, False), (True, True)))
    problem = Problem(
        batch=rng.choice((1, 37, 150) if small else (1, 2, 3)),
        m=rng.choice(_SIDES[not few_rows]),
        n=rng.choice(_SIDES[not small]),
        k=rng.choice(_DEPTHS[not small]),
        dtype=dtype,
        b_dtype=b_dtype,
        out_dtype=out_dtype,
        transpose_a=transposes[0],
        transpose_b=transposes[1],
        broadcast=rng.choice(("", "", "a", "b")),
        allow_tf32=dtype == "float32" and rng.random() < 0.3,
        epilogue=rng.choice((PLAIN, _epilogue(rng, out_dtype))),
    )
    return rng.choice((_dense, _dense, _padded, _strided, _with_spans))(rng, problem)


def cases(family, target, count=12):
    """Templates of one family with legal configs, through each of its types and all four transposes."""
    rng, made = random.Random(family), 0
    for _ in range(100 * ROUNDS):
        for types in TYPES:
            pair = TRANSPOSES[(made + made // 4) % 4]
            templates = (template_classes("cuda")[family](draw(rng, types, pair), target) for _ in range(80))
            if template := next((x for x in templates if x.serves()), None):
                yield template, template.sample(rng)
                if (made := made + 1) == count * ROUNDS:
                    return
        if not made:
            return


def _epilogue(rng, out_dtype):
    bias = rng.choice(("", out_dtype, dtypes.accumulator(out_dtype)))
    return Epilogue(
        rng.random() < 0.5, rng.random() < 0.5, bias, rng.choice(("", *activations_for(out_dtype)))
    )


def _dense(rng, problem):
    return problem


def _padded(rng, problem):
    """Rows reach to the next multiple of 16 or to an odd length, and may run backwards."""
    m, n, k = problem.m, problem.n, problem.k
    widths = m if problem.transpose_a else k, k if problem.transpose_b else n, n
    lda, ldb, ldc = (rng.choice((-(-w // 16) * 16, -(-w // 16) * 16, w + 1 | 1, w + 2, -w)) for w in widths)
    return replace(problem, lda=lda, ldb=ldb, ldc=ldc)


def _strided(rng, problem):
    """Three batch levels, each operand's in an order of its own. Some are broadcast and some reversed."""
    m, n, k, extents = problem.m, problem.n, problem.k, (2, rng.choice((2, 3)), 2)

    def strides(area, choices):
        order = rng.sample(range(3), 3)
        return [
            rng.choice(choices) * area * math.prod(extents[j] for j in order[: order.index(i)])
            for i in range(3)
        ]

    inputs = (1, 1, 1, 1, 0, 0, -1)
    columns = (
        strides(m * k, inputs),
        strides(k * n, inputs),
        strides(m * n, (1, 1, 1, -1)),
        strides(n, (0, 1)),
    )
    return replace(
        problem, batch=math.prod(extents), broadcast="", levels=tuple(map(Level, extents, *columns))
    )


def _with_spans(rng, problem):
    names = rng.sample(("batch", "m", "n", "k"), rng.choice((1, 1, 2, 4)))
    return replace(problem, **{name: Span(1, getattr(problem, name) + 1) for name in names})
