"""Hopper's wgmma and TMA, for 16-bit operands whose rows start on 16-byte boundaries."""

from collections.abc import Iterator
from dataclasses import replace

from gemmtune import dtypes
from gemmtune.backends.cuda.program import GridProgram, Tile, stored
from gemmtune.templates.contract import Config
from gemmtune.templates.cuda.grid import (
    CHUNK_BYTES,
    RESERVED_SHARED_BYTES,
    WARP,
    Block,
    GridTemplate,
    combinations,
)

BOX = 64
_BARRIER_BYTES = 8
_OTHER_REGISTERS = 40
_BETA_REGISTERS = 32  # for the loads of C that are in flight
#: A quarter of a multiprocessor has this many registers for each lane, to share among its warps.
_LANE_REGISTERS = 512


class Hopper(GridTemplate):
    name = "hopper"
    rate = 2048
    knobs = {
        "block_m": (64, 128, 256),
        "block_n": (64, 128, 192, 256),
        "warpgroups": (1, 2),
        "stages": (2, 3, 4, 5, 6),
        "residents": (1, 2, 3),  # blocks on a multiprocessor, of which one can store while another multiplies
        "store_n": (64, 128, 192, 256),  # columns staged at a time
        "bulk_store": (False, True),
        "group_m": (1, 4, 16),
    }

    def supports(self) -> bool:
        inputs = stored(self.problem, self.problem.geometry())[:2]
        return (
            self.capability == 90
            and self.itemsize == 2
            and self.alignment_bytes[:2] == (CHUNK_BYTES, CHUNK_BYTES)
            and all(x.ld >= x.columns and min(x.strides, default=0) >= 0 for x in inputs)
            and min(self.max_m, self.max_n) > 16
        )

    def priority(self) -> int:
        return 2 if min(self.typical_sizes[1:3]) >= 2 * BOX else 0

    def block(self, config: Config) -> Block | None:
        tile, warps = Tile(config["block_m"], config["block_n"]), 4 * config["warpgroups"]
        stages, residents, store_n = config["stages"], config["residents"], config["store_n"]
        if (
            tile.rows < 16 * warps
            or tile.columns % store_n
            or (config["bulk_store"] and not self._has_whole_chunks)
        ):
            return None
        if tile.rows >= 2 * max(self.max_m, BOX) or tile.columns - BOX >= self.max_n:
            return None
        if config["group_m"] > 1 and self.max_m <= tile.rows:
            return None
        pitch = self.staging_pitch_bytes(store_n)
        stage_bytes = (tile.rows + tile.columns) * BOX * self.itemsize + 2 * _BARRIER_BYTES
        shared_bytes = stages * stage_bytes + 16 * warps * pitch
        registers = tile.rows * tile.columns // (WARP * warps) + _OTHER_REGISTERS
        registers += _BETA_REGISTERS * self.problem.epilogue.beta
        fits_memory = (
            residents * (shared_bytes + RESERVED_SHARED_BYTES) <= self.target.l1_bytes + RESERVED_SHARED_BYTES
        )
        if not fits_memory or registers > _LANE_REGISTERS // -(-residents * (warps + 1) // 4):
            return None
        return Block(
            tile=tile,
            depth=BOX,
            threads=WARP * (warps + 1),
            stages=stages,
            shared_bytes=shared_bytes,
            registers=registers,
            constants={"OUT_PITCH": pitch, "RESIDENTS": residents},
        )

    def residents(self, block: Block) -> int:
        return block.constants["RESIDENTS"]

    def emit(self, config: Config) -> GridProgram:
        return replace(
            super().emit(config), box=BOX, persistent_blocks=config["residents"] * self.target.threads
        )

    def shortlist(self) -> Iterator[Config]:
        names = "block_m", "block_n", "warpgroups", "stages", "residents", "store_n"
        one_block = (
            (128, 256, 2, 4, 1, 128),
            (128, 256, 2, 3, 1, 256),
            (128, 256, 2, 3, 1, 128),
            (128, 192, 2, 4, 1, 192),
            (128, 128, 2, 5, 1, 128),
        )
        several = (
            (128, 128, 1, 3, 2, 64),
            (64, 256, 1, 2, 2, 256),
            (64, 128, 1, 3, 2, 128),
            (128, 64, 2, 3, 2, 64),
            (64, 64, 1, 3, 3, 64),
        )
        for row in (*one_block, *several):
            for rest in combinations(
                bulk_store=(self._has_whole_chunks,), group_m=(16 if self.max_m > 512 else 1,)
            ):
                yield {**dict(zip(names, row, strict=True)), **rest}

    @property
    def _has_whole_chunks(self) -> bool:
        """Whether every row of C starts and ends on a 16-byte boundary."""
        row_bytes = self.max_n * dtypes.ITEMSIZE[self.problem.out_dtype]
        return self.alignment_bytes[2] == CHUNK_BYTES and row_bytes % CHUNK_BYTES == 0
