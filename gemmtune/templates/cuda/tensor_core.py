"""Tensor cores from sm_80 on: 16-bit floats, 8-bit integers, and float32 as TF32 where that is allowed."""

from collections.abc import Iterator

from gemmtune.backends.cuda.program import Tile
from gemmtune.templates.contract import Config
from gemmtune.templates.cuda.grid import WARP, Block, combinations
from gemmtune.templates.cuda.pipelined import PipelinedTemplate


class TensorCore(PipelinedTemplate):
    name = "tensor_core"
    rate = 1280
    knobs = {
        "warp_m": (16, 32, 48, 64),
        "warp_n": (16, 32, 48, 64, 112),
        "warps_m": (1, 2, 4, 8),
        "warps_n": (1, 2, 4, 8),
        "k_bytes": (32, 64, 128, 256),
        "stages": (2, 3, 4, 6),
        "split_k": (1, 2, 4, 8, 16),
        "group_m": (1, 4, 16),
        "squeeze": (False, True),  # whether ptxas may give up registers, and even spill, to fit another block
    }

    def supports(self) -> bool:
        as_tf32 = self.problem.dtype == "float32" and self.problem.allow_tf32
        return self.capability >= 80 and (self.itemsize <= 2 or as_tf32)

    def priority(self) -> int:
        return 1

    def block(self, config: Config) -> Block | None:
        warp_m, warp_n, warps = config["warp_m"], config["warp_n"], config["warps_m"] * config["warps_n"]
        tile = Tile(warp_m * config["warps_m"], warp_n * config["warps_n"], splits=config["split_k"])
        depth = config["k_bytes"] // self.itemsize
        has_idle_warps = tile.rows - warp_m >= self.max_m or tile.columns - warp_n >= self.max_n
        if warps > 8 or has_idle_warps or (config["k_bytes"] > 32 and depth >= 2 * self.max_k):
            return None
        if config["group_m"] > 1 and self.max_m <= tile.rows:
            return None
        registers = warp_m * warp_n // WARP + (warp_m + warp_n) // 4
        return self.pipelined(tile, depth, WARP * warps, config["stages"], registers)

    def shortlist(self) -> Iterator[Config]:
        # A warp's rows and columns, then the warps down and across.
        large = (
            (64, 64, 2, 2),
            (64, 32, 2, 4),
            (32, 64, 4, 2),
            (32, 64, 4, 1),
            (32, 48, 4, 1),
            (32, 112, 2, 2),
        )
        small = (32, 32, 2, 2), (16, 16, 2, 2), (16, 32, 1, 4), (16, 16, 1, 4), (32, 16, 4, 1), (16, 16, 1, 1)
        k_bytes = (128, 64) if self.max_k * self.itemsize > 32 else (32,)  # short pieces waste bandwidth
        for shape in (*large, *small):
            sides = dict(zip(("warp_m", "warp_n", "warps_m", "warps_n"), shape, strict=True))
            for rest in combinations(k_bytes=k_bytes, stages=(3, 2), split_k=(1, 4, 16)):
                yield {**sides, **rest, "group_m": 4 if self.max_m > 1024 else 1, "squeeze": shape in small}
