"""Moving numbers between the lanes of several vectors."""

from collections.abc import Sequence

from gemmtune.codegen.vector import Vec
from gemmtune.dtypes import ITEMSIZE


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def interleave(rows: Sequence[Vec]) -> Vec:
    """One vector holding lane 0 of every row, then lane 1, and so on. The rows are 1, 2 or 4."""
    count, lanes = len(rows), rows[0].lanes
    while len(rows) > 1:
        rows = [x.joined(y) for x, y in zip(rows[::2], rows[1::2], strict=True)]
    picks = [row * lanes + lane for lane in range(lanes) for row in range(count)]
    return rows[0].shuffle(picks) if count > 1 else rows[0]


def _exchanges(lanes: int, dtype: str) -> list[tuple[list[int], list[int]]]:
    """The pairs of two-vector shuffles that make up a transposition, one pair for each halving.

    Within 128 bits they zip and beyond that they unzip, which are the patterns that processors have
    single instructions for, with no index register.
    """
    near = min(lanes, max(1, 16 // ITEMSIZE[dtype]))
    stages = []
    for size in (1 << stage for stage in range(near.bit_length() - 1)):
        low = [
            side + segment + offset + i
            for segment in range(0, lanes, near)
            for offset in range(0, near // 2, size)
            for side in (0, lanes)
            for i in range(size)
        ]
        stages.append((low, [pick + near // 2 for pick in low]))
    even = [segment + i for segment in range(0, 2 * lanes, 2 * near) for i in range(near)]
    return stages + [(even, [pick + near for pick in even])] * ((lanes // near).bit_length() - 1)


def transpose(rows: Sequence[Vec]) -> list[Vec]:
    """The columns of up to `lanes` rows. Each has a power of two of lanes; those past the rows are zero."""
    lanes, height = rows[0].lanes, power_of_two(len(rows))
    vectors = [*rows, *[rows[0].like(0)] * (height - len(rows))]
    # `labels` follows each element through the shuffles, to say where each column ends up.
    labels = [[(row, lane) for lane in range(lanes)] for row in range(height)]
    for stage, picks in enumerate(_exchanges(lanes, rows[0].dtype)[: height.bit_length() - 1]):
        for i, j in ((i, i + (1 << stage)) for i in range(height) if not i >> stage & 1):
            vectors[i], vectors[j] = [vectors[i].shuffle(half, vectors[j]) for half in picks]
            labels[i], labels[j] = [[(labels[i] + labels[j])[pick] for pick in half] for half in picks]
    columns = []
    for lane in range(lanes):
        vector, held = next(pair for pair in zip(vectors, labels, strict=True) if (0, lane) in pair[1])
        order = [held.index((row, lane)) for row in range(height)]
        columns.append(vector if order == list(range(lanes)) else vector.shuffle(order))
    return columns


def sum_lanes(vectors: Sequence[Vec], group: int) -> list[Vec]:
    """Each vector's total, as vectors of `group` consecutive totals, a power of two up to `lanes`.

    Pairs of vectors are folded into one at each step, so a total costs about two shuffles and an addition.
    """
    lanes = vectors[0].lanes
    totals = []
    for first in range(0, len(vectors), lanes):
        level = list(vectors[first : first + lanes])
        count = len(level)
        labels = [[i] * lanes for i in range(count)]
        for low, high in _exchanges(lanes, level[0].dtype):
            pairs = [(i, min(i + 1, len(level) - 1)) for i in range(0, len(level), 2)]
            level = [level[i].shuffle(low, level[j]) + level[i].shuffle(high, level[j]) for i, j in pairs]
            labels = [[(labels[i] + labels[j])[pick] for pick in low] for i, j in pairs]
        for start in range(0, count, group):
            totals.append(level[0].shuffle([labels[0].index(start + i) for i in range(group)]))
    return totals
