"""What the families built on the loop nest have in common."""

import copy
import functools
from abc import abstractmethod
from typing import NamedTuple

from gemmtune.codegen import Function, ceil_div
from gemmtune.dtypes import ITEMSIZE
from gemmtune.problem import MAX_SIZE, Size, bounds, typical
from gemmtune.templates.contract import Config
from gemmtune.templates.cpu.parts.arithmetic import Arithmetic
from gemmtune.templates.cpu.parts.call import Call
from gemmtune.templates.cpu.parts.native import FLAG, NativeTemplate
from gemmtune.templates.cpu.parts.nest import Blocking, MicroKernel, Nest

BLOCKS = (8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096)

NEST_KNOBS: dict[str, tuple] = {
    "swap": FLAG,
    "mc": (128, 256, 512, 1024),
    "nc": BLOCKS,
    "kc": BLOCKS,
    "split": ("batch", "n", "m"),
    "lookahead": (0, 1, 2),
    "threaded": FLAG,
}


class View(NamedTuple):
    """The product as the nest has it, after any swap."""

    m: Size
    n: Size
    a_along_k: bool  # whether K is A's contiguous axis
    b_along_k: bool
    shares_b: bool


def ceiling(size: Size) -> int:
    """What a size limits a tile to. A run-time size sets no limit, so that few kernels serve all sizes."""
    return size if isinstance(size, int) else MAX_SIZE


def largest_block(at_most: float) -> int:
    return max((block for block in BLOCKS if block <= at_most), default=BLOCKS[0])


def blocks_for(size: Size, least: int) -> tuple[int, ...]:
    """The block sizes that cut an axis in different ways."""
    top = bounds(size).hi
    by_count = {ceil_div(top, block): block for block in reversed(BLOCKS) if block >= least}
    return tuple(sorted(by_count.values()))


def covering_block(size: Size, at_most: float) -> int:
    """The one among `blocks_for` that cuts an axis as the largest block allowed does."""
    largest = largest_block(at_most)
    if not isinstance(size, int):
        return largest
    return next(block for block in BLOCKS if ceil_div(size, block) == ceil_div(size, largest))


class NestedTemplate(NativeTemplate):
    @abstractmethod
    def micro_kernel(self, code: Function, arithmetic: Arithmetic, config: Config) -> MicroKernel: ...

    def blocking(self, config: Config) -> Blocking:
        return Blocking(**{knob: config[knob] for knob in ("mc", "nc", "kc", "split", "lookahead")})

    def write(self, call: Call, config: Config) -> int:
        arithmetic = copy.copy(self.arithmetic(config))
        arithmetic.swap = config["swap"]
        nest = Nest(call, self.micro_kernel(call.code, arithmetic, config), self.blocking(config))
        nest.emit()
        return nest.scratch.nbytes

    @functools.cached_property
    def views(self) -> dict[bool, View]:
        """By the knob `swap`."""
        problem = self.problem
        a_along_k, b_along_k = not problem.transpose_a, problem.transpose_b
        return {
            False: View(problem.m, problem.n, a_along_k, b_along_k, problem.broadcast == "b"),
            True: View(problem.n, problem.m, b_along_k, a_along_k, problem.broadcast == "a"),
        }

    def nest_choices(self, least_nc: int, least_kc: int) -> dict[str, tuple]:
        """Few values that would emit the same kernel, since each costs the search a proposal."""
        problem, view = self.problem, self.views[self.default()["swap"]]
        kcs = blocks_for(problem.k, least_kc)
        has_tall_blocks = len(kcs) > 1 and bounds(view.m).hi > 256  # MC only bounds the sums between K blocks
        splits_evenly = typical(problem.batch) >= 64 * self.target.threads or self.target.threads == 1
        return {
            "mc": NEST_KNOBS["mc"] if has_tall_blocks else (512,),
            "nc": blocks_for(view.n, least_nc),
            "kc": kcs,
            "split": ("m",) if splits_evenly else NEST_KNOBS["split"],
            "threaded": FLAG
            if self.target.threads > 1 and problem.flops + 16 * problem.nbytes < 2e7
            else (True,),
        }

    def nest_guess(self, swap: bool, kc: int, least_nc: int, word_bytes: float) -> Config:
        """Blocks of B that fill half of L2, and prefetching if the operands cannot stay there."""
        nbytes, (batch, _, _, _) = self.problem.nbytes, self.problem.typical_sizes
        is_cached, is_small = (
            nbytes <= self.target.l2_bytes * self.target.threads,
            nbytes / batch < self.target.l1_bytes / 3,
        )
        block_columns = self.target.l2_bytes / 2 / (min(kc, ceiling(self.problem.k)) * word_bytes)
        return {
            "swap": swap,
            "mc": 512,
            "nc": covering_block(self.views[swap].n, max(least_nc, block_columns)),
            "kc": kc,
            "split": "m",
            "lookahead": 0 if is_cached else 1 if is_small else 2,
            "threaded": True,
        }

    def nest_features(self, config: Config, mr: int, width: int) -> dict[str, float]:
        view, (batch, _, _, k) = self.views[config["swap"]], self.problem.typical_sizes
        m, n, word = typical(view.m), typical(view.n), self.word_bytes(config)
        column_blocks, k_blocks = ceil_div(n, max(width, config["nc"])), ceil_div(k, config["kc"])
        split = config.get("split", "m")
        tasks = batch * {"batch": 1, "n": column_blocks, "m": column_blocks * ceil_div(m, mr)}[split]
        threads = self.target.threads if config["threaded"] else 1
        return {
            "row_fill": m / (ceil_div(m, mr) * mr),
            "column_fill": n / (ceil_div(n, width) * width),
            "strip_in_l1": mr * k / k_blocks * word / self.target.l1_bytes,
            "block_in_l2": n / column_blocks * k / k_blocks * word / self.target.l2_bytes,
            "k_blocks": k_blocks,
            "column_blocks": column_blocks,
            "busy_threads": tasks / ceil_div(tasks, threads) / self.target.threads,
        }

    def word_bytes(self, config: Config) -> float:
        """What one element takes once it is packed."""
        arithmetic = self.arithmetic(config)
        return ITEMSIZE[arithmetic.word] / arithmetic.depth

    def fits_scratch(self, config: Config) -> bool:
        """Whether the packed block of B is within reach of L2. A larger one only loses."""
        n, k = ceiling(self.views[config["swap"]].n), ceiling(self.problem.k)
        return (
            min(n, config["nc"]) * min(k, config["kc"]) * self.word_bytes(config) <= 2 * self.target.l2_bytes
        )
