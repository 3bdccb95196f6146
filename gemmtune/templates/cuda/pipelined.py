"""The shared memory and registers of a kernel built on include/pipeline.cuh and include/staging.cuh."""

from gemmtune.backends.cuda.program import Tile
from gemmtune.templates.cuda.grid import CHUNK_BYTES, Block, GridTemplate, ceil_div

_ADDRESS_REGISTERS = 28
_WINDOW_REGISTERS = 10
#: More loads than this, unrolled for one thread, mean that the block has too few threads.
_MAX_TURNS = 16


class PipelinedTemplate(GridTemplate):
    def pipelined(
        self, tile: Tile, depth: int, threads: int, stages: int, registers: int, swizzle: bool = True
    ) -> Block | None:
        """`registers` counts the sums and the operands that feed them."""
        constants, stage_bytes = {}, 0
        k_majors = not self.problem.transpose_a, self.problem.transpose_b
        for name, extent, k_major, alignment in zip(
            "AB", tile[:2], k_majors, self.alignment_bytes, strict=False
        ):
            rows, columns = (extent, depth) if k_major else (depth, extent)
            chunks, rest = divmod(columns * self.itemsize, CHUNK_BYTES)
            is_async = alignment >= 4
            turns = ceil_div(rows * chunks * (CHUNK_BYTES // alignment if is_async else 1), threads)
            if rest or turns > _MAX_TURNS:
                return None
            registers += turns * (1 if is_async else _WINDOW_REGISTERS)
            # A swizzle covers the banks only if a row is a power of two, or a multiple of eight, chunks long.
            swizzles = swizzle and (chunks % 8 == 0 or chunks.bit_count() == 1)
            constants[f"{name}_PITCH"] = pitch = CHUNK_BYTES * (chunks if swizzles else chunks | 1)
            stage_bytes += rows * pitch

        steps = ceil_div(self.max_k, depth * tile.splits)
        if stages > max(steps + 1, 2):  # the same kernel as with fewer
            return None
        constants["OUT_PITCH"] = pitch = self.staging_pitch_bytes(tile.columns, tile.splits)
        return Block(
            tile=tile,
            depth=depth,
            threads=threads,
            stages=stages,
            shared_bytes=max(min(stages, steps) * stage_bytes, tile.rows * pitch),
            registers=registers + _ADDRESS_REGISTERS,
            constants=constants,
        )
