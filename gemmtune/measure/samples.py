"""The few sizes that stand for a problem with spans."""

import math
from dataclasses import replace

from gemmtune.problem import MAX_SIZE, SIZES, Problem, Span

#: A batch with no top is sampled up to about this many bytes of operands, within `OPEN_BATCH`.
OPEN_BATCH_BYTES = 4 * 2**20
OPEN_BATCH = Span(8, 4096)
#: Any other size with no top is sampled up to this.
OPEN_SIDE = 512


def sample_problems(problem: Problem) -> list[Problem]:
    """Problems without spans, the smallest first: both ends, and ragged sizes between them."""
    spans = {name: size for name in SIZES if isinstance(size := getattr(problem, name), Span)}
    ladders = {}
    for name, (lo, hi) in spans.items():
        if hi == MAX_SIZE:
            fitting = OPEN_BATCH_BYTES // replace(problem, batch=1).nbytes
            hi = max(lo, min(max(fitting, OPEN_BATCH.lo), OPEN_BATCH.hi) if name == "batch" else OPEN_SIDE)
        between = (math.isqrt(lo * hi), (lo + hi) // 2)
        ladders[name] = (lo, *(min(size | 1, hi) for size in between), hi)
    rungs = [[rung] * len(spans) for rung in range(4)]
    if len(spans) > 1:  # sizes that only ever grew together would hide a mix-up of two of them
        rungs.insert(2, [(3, 1, 2, 0)[place] for place in range(len(spans))])
    picks = ({name: ladders[name][rung] for name, rung in zip(spans, row, strict=True)} for row in rungs)
    return list(dict.fromkeys(replace(problem, **sizes) for sizes in picks))  # type: ignore[arg-type]
