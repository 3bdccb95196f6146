"""Matrices too small for a tile, several to a warp."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from gemmtune import dtypes
from gemmtune.backends.cuda.program import GridProgram, Tile, stored
from gemmtune.templates.contract import Config
from gemmtune.templates.cuda.grid import WARP, Block, GridTemplate, ceil_div

MAX_SIDE = 16
_OTHER_REGISTERS = 24
#: A thread's work is unrolled in full, so this bounds the kernel's length.
_MAX_THREAD_PRODUCTS = 512


class Tiny(GridTemplate):
    name = "tiny"
    knobs = {
        "matrices": (16, 32, 64, 128, 256),  # to a block
        "thread_m": (1, 2, 3, 4, 8),
        "stage_a": (False, True),  # through shared memory, or straight between registers and memory
        "stage_b": (False, True),
        "stage_c": (False, True),
    }

    def supports(self) -> bool:
        return max(self.max_m, self.max_n, self.max_k) <= MAX_SIDE

    def priority(self) -> int:
        return 4

    def block(self, config: Config) -> Block | None:
        m, n, k, matrices, thread_m = (
            self.max_m,
            self.max_n,
            self.max_k,
            config["matrices"],
            config["thread_m"],
        )
        threads = matrices * ceil_div(m, thread_m)
        if not WARP <= threads <= 512 or thread_m > m or thread_m * n * k > _MAX_THREAD_PRODUCTS:
            return None
        staged = self._staged(config)
        if any(wanted and not dense for wanted, dense in zip(staged, self._dense, strict=True)):
            return None
        sizes = m * k * self.itemsize, k * n * self.itemsize, m * n * dtypes.ITEMSIZE[self.problem.out_dtype]
        return Block(
            tile=Tile(m, n, matrices),
            depth=k,
            threads=threads,
            shared_bytes=matrices * sum(size for size, wanted in zip(sizes, staged, strict=True) if wanted),
            registers=(thread_m * (k + n) + 2 * max(n, k)) * self.sum_bytes // 4 + _OTHER_REGISTERS,
        )

    def emit(self, config: Config) -> GridProgram:
        return replace(super().emit(config), dense=self._staged(config))

    def shortlist(self) -> Iterator[Config]:
        for thread_m in (1, 2):
            team = ceil_div(self.max_m, thread_m)
            matrices = max(count for count in (16, 32, 64, 128, 256) if count * team <= 256)
            for a, b, c in (self._dense, (False, False, False)):
                yield {"matrices": matrices, "thread_m": thread_m, "stage_a": a, "stage_b": b, "stage_c": c}

    def cycles(self, block: Block) -> float:
        """All move the same bytes, so the shortlist keeps its order."""
        return self.problem.nbytes / self.target.threads / 16

    @staticmethod
    def _staged(config: Config) -> tuple[bool, ...]:
        return config["stage_a"], config["stage_b"], config["stage_c"]

    @functools.cached_property
    def _dense(self) -> tuple[bool, ...]:
        problem = self.problem
        if problem.is_dynamic:
            return False, False, False
        operands = zip("abc", stored(problem, problem.geometry()), strict=True)
        return tuple(operand.is_dense and problem.broadcast != name for name, operand in operands)
