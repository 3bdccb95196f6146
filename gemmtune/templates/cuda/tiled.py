"""Shared-memory and register tiling: float32, float64, complex types, and 8-bit integers by dp4a."""

from collections.abc import Iterator

from gemmtune.backends.cuda.program import Tile
from gemmtune.templates.contract import Config
from gemmtune.templates.cuda.grid import WARP, Block, combinations
from gemmtune.templates.cuda.pipelined import PipelinedTemplate


class Tiled(PipelinedTemplate):
    name = "tiled"
    knobs = {
        "thread_m": (1, 2, 3, 4, 6, 8),
        "thread_n": (1, 2, 3, 4, 6, 8, 16),
        "threads_m": (4, 8, 16, 32),
        "threads_n": (4, 8, 16, 32),
        "k_bytes": (32, 64, 128),
        "vector_bytes": (4, 8, 16),  # a thread's loads from shared memory
        "stages": (2, 3, 4),
        "swizzle": (False, True),  # or else padding
        "group_m": (1, 8),
    }

    def supports(self) -> bool:
        """16-bit types only where there are no tensor cores for them."""
        return self.itemsize != 2 or self.capability < 80

    def block(self, config: Config) -> Block | None:
        thread_m, thread_n, vector_bytes = config["thread_m"], config["thread_n"], config["vector_bytes"]
        tile = Tile(thread_m * config["threads_m"], thread_n * config["threads_n"])
        threads = config["threads_m"] * config["threads_n"]
        if not WARP <= threads <= 256 or tile.columns % 8 or vector_bytes < self.itemsize:
            return None
        if tile.rows > max(2 * self.max_m, 16) or tile.columns > max(2 * self.max_n, 16):
            return None
        if config["group_m"] > 1 and self.max_m <= tile.rows:
            return None
        slices = (thread_m + thread_n) * vector_bytes * (2 if self.itemsize == 2 else 1)
        registers = (thread_m * thread_n * self.sum_bytes + slices) // 4
        depth = config["k_bytes"] // self.itemsize
        return self.pipelined(tile, depth, threads, config["stages"], registers, config["swizzle"])

    def shortlist(self) -> Iterator[Config]:
        # A thread's rows and columns, then the threads down and across.
        shapes = (8, 8, 16, 16), (8, 8, 16, 8), (8, 4, 16, 16), (4, 4, 16, 16), (4, 4, 8, 8), (3, 3, 8, 8)
        narrow = (4, 2, 16, 8), (2, 4, 8, 16), (2, 2, 8, 8), (1, 2, 4, 32), (2, 2, 32, 4), (1, 2, 8, 8)
        for shape in (*shapes, *narrow):
            for rest in combinations(k_bytes=(64,), stages=(3, 2), group_m=(8 if self.max_m > 1024 else 1,)):
                sides = dict(zip(("thread_m", "thread_n", "threads_m", "threads_n"), shape, strict=True))
                yield {**sides, **rest, "vector_bytes": 4 if self.itemsize == 1 else 16, "swizzle": False}
