"""Matrices of a few elements: each vector is filled with results, of one matrix or of several.

For every k, the elements of A and of B that a vector of results needs are shuffled into the same lanes.
All offsets are constants, so transposes and padding cost nothing more than different shuffles.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from gemmtune.codegen import Index, Pointer, Vec, ceil_div
from gemmtune.codegen.function import LINE_BYTES
from gemmtune.codegen.lanes import power_of_two
from gemmtune.dtypes import ITEMSIZE
from gemmtune.geometry import TINY_SIDE
from gemmtune.templates.contract import Config, Value
from gemmtune.templates.cpu.parts.arithmetic import Arithmetic
from gemmtune.templates.cpu.parts.call import OPERANDS, Call, Operands
from gemmtune.templates.cpu.parts.epilogue import Epilogue, Piece
from gemmtune.templates.cpu.parts.native import FLAG, NativeTemplate

_MAX_MULTIPLY_ADDS = 400  # vectors, in the unrolled body

#: A result: its matrix within the group, its row and its column.
Position = tuple[int, int, int]


class Window:
    """Gathers elements at constant offsets from a pointer, with as few loads and shuffles as it can."""

    def __init__(self, start: Pointer, arithmetic: Arithmetic, dtype: str, readable: int) -> None:
        """The first `readable` elements may be read even if they are not needed."""
        self._start, self._dtype, self._readable = start, dtype, readable
        self._arithmetic = arithmetic
        self._load = functools.cache(self._load_uncached)
        self._gathered: dict[tuple[int, ...], Vec] = {}

    def _load_uncached(self, first: int, count: int) -> Vec:
        return (self._start + first).load(self._arithmetic.lanes, count).to(self._dtype)

    def gather(self, wanted: Sequence[tuple[int, ...]], lanes: int) -> list[Vec]:
        """A vector for each tuple of offsets."""
        missing = [offsets for offsets in wanted if offsets not in self._gathered]
        is_raw = self._dtype == self._start.dtype
        loads = cover([x for offsets in missing for x in offsets], self._arithmetic.lanes, self._readable)
        for offsets in missing:
            if is_raw and len(set(offsets)) == 1:
                vector = (self._start + offsets[0]).load(1).splat(lanes)
            elif is_raw and offsets == tuple(range(offsets[0], offsets[0] + len(offsets))):
                whole = offsets[0] + lanes <= self._readable
                vector = (self._start + offsets[0]).load(lanes, lanes if whole else len(offsets))
            else:
                vector = self._shuffle(offsets, loads).resized(lanes)
            self._gathered[offsets] = vector
        return [self._gathered[offsets] for offsets in wanted]

    def _shuffle(self, offsets: tuple[int, ...], loads: list[tuple[int, int]]) -> Vec:
        width = self._arithmetic.lanes
        picks: list[int | None] = [None] * width
        vector = None
        for first, count in loads:
            lanes = [
                lane for lane, x in enumerate(offsets) if first <= x < first + count and picks[lane] is None
            ]
            if not lanes:
                continue
            for lane in lanes:
                picks[lane] = offsets[lane] - first + (0 if vector is None else width)
            if vector is None:
                vector = self._load(first, count)
            else:
                vector = vector.shuffle(picks, self._load(first, count))
                picks = [None if pick is None else lane for lane, pick in enumerate(picks)]
        assert vector is not None
        return vector.shuffle(picks)


def cover(offsets: Sequence[int], lanes: int, readable: int) -> list[tuple[int, int]]:
    """(first, count) of the loads that hold these offsets: whole vectors, where those can be read."""
    loads, rest = [], sorted(set(offsets))
    while rest:
        first = max(0, min(rest[0], readable - lanes)) if 0 <= rest[0] < readable else rest[0]
        last = max(x for x in rest if x < first + lanes)
        loads.append((first, lanes if 0 <= first <= readable - lanes else last - first + 1))
        rest = [x for x in rest if x > last]
    return loads


@dataclass(frozen=True)
class Group:
    """Consecutive matrices that are computed as one."""

    size: int
    vectors: list[list[Position]]  # the results in each, which are consecutive in C


class Tiny(NativeTemplate):
    name = "tiny"
    handles = frozenset({"epilogue", "padded"})
    arithmetics = (Arithmetic,)
    knobs: ClassVar[Mapping[str, tuple]] = {
        "group": (1, 2, 4, 8, 16),  # matrices
        "fill": ("lanes", "rows", "row"),  # a vector takes all the results that fit, whole rows, or one row
        "prefetch_bytes": (0, 512, 1024, 2048, 4096),
        "threaded": FLAG,
    }

    def supports(self) -> bool:
        _, m, n, k = self.problem.typical_sizes
        return max(m, n, k) <= 4 * TINY_SIDE and self._is_short(self._group(1, "lanes"))

    def priority(self) -> int:
        _, m, n, k = self.problem.typical_sizes
        return 3 if max(m, n, k) <= TINY_SIDE or (m * n * k <= TINY_SIDE**3 // 2 and k <= TINY_SIDE) else -2

    def is_legal(self, config: Config) -> bool:
        if config["group"] > 1 and "padded" in self.problem.traits:
            return False
        return self._is_short(self._group(config["group"], config["fill"]))

    def choices(self) -> Mapping[str, tuple[Value, ...]]:
        return {**self.knobs, "threaded": FLAG if self.target.threads > 1 else (True,)}

    def guesses(self) -> Iterator[Config]:
        is_far = self.problem.nbytes > self.target.l2_bytes * self.target.threads
        ranked = [
            {"group": group, "fill": fill, "prefetch_bytes": 2048 if is_far else 0, "threaded": True}
            for group, fill in sorted(self._costs, key=lambda key: self._costs[key]["cycles"])
        ]
        yield ranked[0]
        yield {**ranked[0], "prefetch_bytes": 0 if is_far else 2048}
        yield from ranked[1:4]

    def features(self, config: Config) -> Mapping[str, float]:
        own = self._costs[config["group"], config["fill"]]
        return {**own, "modelled_efficiency": min(x["cycles"] for x in self._costs.values()) / own["cycles"]}

    @functools.cached_property
    def _costs(self) -> dict[tuple[int, str], dict[str, float]]:
        """Of each legal group and fill."""
        sizes = (1,) if "padded" in self.problem.traits else self.knobs["group"]
        groups = {(size, fill): self._group(size, fill) for size in sizes for fill in self.knobs["fill"]}
        return {key: self._cost(group) for key, group in groups.items() if self._is_short(group)}

    @functools.cached_property
    def _steps(self) -> dict[str, int]:
        """Elements between neighbours in a group. A batch that lies otherwise goes a matrix at a time."""
        _, m, n, k = self.problem.typical_sizes
        levels = self.problem.geometry().levels
        shares_a, shares_b = (bool(levels) and levels[-1][i] == 0 for i in (1, 2))
        return {"a": 0 if shares_a else m * k, "b": 0 if shares_b else k * n, "c": m * n, "bias": 0}

    def _group(self, size: int, fill: str) -> Group:
        _, m, n, _ = self.problem.typical_sizes
        lanes = self.arithmetic({}).lanes
        if self.problem.ldc is not None or fill == "row" or (fill == "rows" and n > lanes):
            run = n
        else:
            run = size * m * n if fill == "lanes" else lanes // n * n
        results = [(g, i, j) for g in range(size) for i in range(m) for j in range(n)]
        runs = [results[start : start + run] for start in range(0, len(results), run)]
        return Group(
            size, [run[start : start + lanes] for run in runs for start in range(0, len(run), lanes)]
        )

    def _is_short(self, group: Group) -> bool:
        return len(group.vectors) * self.problem.typical_sizes[3] <= _MAX_MULTIPLY_ADDS

    def _offsets(self, results: list[Position]) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
        """For each k, where each result's factor lies in A; and in B."""
        _, _, depth, a_row, a_col, b_row, b_col, _, _ = self.problem.geometry()
        a_step, b_step = self._steps["a"], self._steps["b"]
        return (
            [tuple(g * a_step + i * a_row + k * a_col for g, i, _ in results) for k in range(depth)],
            [tuple(g * b_step + k * b_row + j * b_col for g, _, j in results) for k in range(depth)],
        )

    def _cost(self, group: Group) -> dict[str, float]:
        size, arithmetic = group.size, self.arithmetic({})
        lanes, k = arithmetic.lanes, self.problem.typical_sizes[3]
        shuffles = 0
        for side, name in enumerate("ab"):
            if self._steps[name]:
                gathers = {offsets for results in group.vectors for offsets in self._offsets(results)[side]}
                shuffles += sum(len(cover(x, lanes, 0)) ** 1.5 for x in gathers if len(set(x)) > 1)
        products = len(group.vectors) * k * arithmetic.parts
        shuffles += products * (arithmetic.parts - 1)  # to spread a complex factor
        partial_stores = sum(len(results) < lanes for results in group.vectors)
        return {
            "lane_fill": sum(map(len, group.vectors)) / (lanes * len(group.vectors)),
            "shuffles": shuffles / size,
            "cycles": (shuffles + products / 2 + len(group.vectors) + partial_stores + 1) / size
            + products / 50,
        }

    def write(self, call: Call, config: Config) -> int:
        code, size = call.code, config["group"]
        names = [name for name in OPERANDS if name != "bias" or self.problem.epilogue.bias]
        for operands, count in call.runs(*call.share(call.batch, grain=16, part_grain=16)):
            done = code.counter()
            if "padded" not in self.problem.traits:
                lies_as_expected = code.integer(0).equals(0)
                for name in names:
                    lies_as_expected &= code.integer(call.step(name)).equals(self._steps[name])
                with code.when(lies_as_expected):
                    done.set(count - count % size)
                    self._sweep(call, operands, self._steps, 0, done.get(), config)
            steps = {name: call.step(name) for name in OPERANDS}
            self._sweep(call, operands, steps, done.get(), count, {**config, "group": 1, "prefetch_bytes": 0})
        return 0

    def _sweep(
        self,
        call: Call,
        operands: Operands,
        steps: Mapping[str, Index],
        start: Index,
        stop: Index,
        config: Config,
    ) -> None:
        """Multiplies matrices `start` to `stop` of a run."""
        code, problem, arithmetic, epilogue = call.code, self.problem, self.arithmetic({}), Epilogue(call)
        group, (_, m, n, k) = self._group(config["group"], config["fill"]), problem.typical_sizes
        dense = {"a": m * k * (problem.lda is None), "b": k * n * (problem.ldb is None), "bias": n}

        def window(name: str, index: Index) -> Window:
            corner = getattr(operands, name).corner + index * steps[name]
            dtype = corner.dtype if name == "bias" else arithmetic.total
            return Window(corner, arithmetic, dtype, dense[name] * (group.size if steps[name] != 0 else 1))

        def factors(windows: Mapping[str, Window], results: list[Position]) -> dict[str, list[Vec]]:
            wanted = dict(zip("ab", self._offsets(results), strict=True))
            lanes = min(arithmetic.lanes, max(power_of_two(len(results)), 16 // ITEMSIZE[arithmetic.total]))
            return {name: source.gather(wanted[name], lanes) for name, source in windows.items()}

        # An operand that the batch shares is shuffled once, before the loop.
        shared = {name: window(name, 0) for name in "ab" if steps[name] == 0}
        for results in group.vectors:
            factors(shared, results)

        with code.loop(stop, start, step=group.size) as index:
            for name in "abc" if config["prefetch_bytes"] else "":
                corner = getattr(operands, name).corner + index * steps[name]
                for line in range(
                    ceil_div(group.size * self._steps[name] * ITEMSIZE[corner.dtype], LINE_BYTES)
                ):
                    (corner.view("int8") + config["prefetch_bytes"] + line * LINE_BYTES).prefetch()
            windows = {name: shared.get(name) or window(name, index) for name in "ab"}
            biases = window("bias", index)
            for results in group.vectors:
                columns = factors(windows, results)
                parts = [columns["a"][0].like(0)] * arithmetic.parts
                for a, b in zip(columns["a"], columns["b"], strict=True):
                    parts = [
                        arithmetic.multiply_add(x, y, b)
                        for x, y in zip(parts, arithmetic.spread(a), strict=True)
                    ]
                total, (g, i, j) = arithmetic.combine(parts), results[0]
                bias = (
                    biases.gather([tuple(j for _, _, j in results)], total.lanes)[0]
                    if epilogue.has_bias
                    else None
                )
                epilogue.store(Piece(operands.c[i, j] + (index + g) * steps["c"], total, len(results), bias))
