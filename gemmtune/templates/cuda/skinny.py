"""Up to eight rows, as in decoding: B is read once, and memory sets the speed."""

from collections.abc import Iterator

from gemmtune.backends.cuda.program import Tile
from gemmtune.templates.contract import Config
from gemmtune.templates.cuda.grid import CHUNK_BYTES, WARP, Block, GridTemplate, ceil_div, combinations

MAX_ROWS = 8
_PANEL_K = 512
_OTHER_REGISTERS = 40
_MAX_SUM_REGISTERS = 128


class Skinny(GridTemplate):
    name = "skinny"
    knobs = {
        "threads": (64, 128, 256),
        "lanes": (2, 4, 8, 16, 32, 64, 128),  # threads along a stored row of B
        "chunks": (1, 2, 4, 8),  # 16-byte loads in flight for a thread
        "split_k": (1, 2, 4, 8, 16),
    }

    def supports(self) -> bool:
        return self.capability > 0 and self.max_m <= MAX_ROWS  # its shuffles assume 32 lanes

    def priority(self) -> int:
        return 3

    def block(self, config: Config) -> Block | None:
        threads, lanes, chunks = config["threads"], config["lanes"], config["chunks"]
        width, k_major = CHUNK_BYTES // self.itemsize, self.problem.transpose_b
        along, across = lanes * width, threads // lanes * chunks
        if lanes > threads or (lanes > 2 and along >= 2 * (self.max_k if k_major else self.max_n)):
            return None
        depth, columns = (along, across) if k_major else (across, along)
        parts = ceil_div(lanes, WARP) if k_major else threads // max(lanes, WARP)
        panel_k = depth * min(ceil_div(_PANEL_K, depth), ceil_div(self.max_k, depth * config["split_k"]))
        sums = self.max_m * (chunks if k_major else width) * self.sum_bytes // 4
        if sums > _MAX_SUM_REGISTERS:
            return None
        loads = chunks * (4 if self.alignment_bytes[1] == CHUNK_BYTES else 10)
        return Block(
            tile=Tile(self.max_m, columns, splits=config["split_k"]),
            depth=depth,
            threads=threads,
            shared_bytes=self.max_m * max(panel_k, parts * columns) * self.sum_bytes,
            registers=sums + loads + chunks * width * self.sum_bytes // 4 + _OTHER_REGISTERS,
            constants={"PANEL_K": panel_k},
        )

    def shortlist(self) -> Iterator[Config]:
        # Eight lanes read a whole line of cache. Fewer are only for rows that are shorter than one.
        row_bytes = (self.max_k if self.problem.transpose_b else self.max_n) * self.itemsize
        lanes = (8, 16, 32, 128) if row_bytes > 4 * CHUNK_BYTES else (4, 2)
        return combinations(threads=(128, 256), lanes=lanes, chunks=(4, 2), split_k=(1, 4, 16))
