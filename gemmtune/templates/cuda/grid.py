"""What the generated CUDA families share: a config becomes a `Block`, which decides all the rest."""

import functools
import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from gemmtune import dtypes
from gemmtune.backends.cuda.compiler import capability
from gemmtune.backends.cuda.program import MAX_BLOCKS, GridProgram, Tile, stored
from gemmtune.problem import Problem, Span, bounds
from gemmtune.target import Target
from gemmtune.templates.contract import Config, Template, Value
from gemmtune.templates.cuda.source import assemble

CHUNK_BYTES = 16
WARP = 32

# Of one multiprocessor.
REGISTERS = 65536
MAX_RESIDENT_THREADS = 2048
MAX_RESIDENT_BLOCKS = 32
RESERVED_SHARED_BYTES = 1024  # for each block
#: A thread can have 255, but estimates are rough.
MAX_THREAD_REGISTERS = 232

# Rough figures that only put guesses in order.
_BYTES_A_CYCLE = 32
_LATENCY_CYCLES = 800
_SECOND_PASS_CYCLES = 5000
_GUESSES = 6


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True, kw_only=True)
class Block:
    """What one block computes, and what it takes. The source asserts that the figures fit."""

    tile: Tile
    depth: int  # of one step along K
    threads: int
    shared_bytes: int
    registers: int  # an estimate, for a thread
    stages: int = 1  # steps that are loaded or on their way
    constants: Mapping[str, int] = field(default_factory=dict)  # what the source needs besides the knobs


class GridTemplate(Template):
    """A family whose kernel is `<name>.cu`, beside this file. It sees each knob as a constant in capitals."""

    device = "cuda"
    handles = frozenset({"dynamic", "epilogue", "padded"})
    #: Multiply-adds a cycle on one multiprocessor, roughly.
    rate: ClassVar[int] = 128

    def __init__(self, problem: Problem, target: Target) -> None:
        super().__init__(problem, target)
        self.capability = capability(target)
        self.itemsize = dtypes.ITEMSIZE[problem.dtype]
        self.sum_bytes = dtypes.ITEMSIZE[dtypes.accumulator(problem.dtype)]
        self.max_m, self.max_n, self.max_k = (bounds(size).hi for size in problem.sizes[1:])
        self.typical_sizes = problem.typical_sizes

    @abstractmethod
    def block(self, config: Config) -> Block | None:
        """None if the knobs do not work together."""

    @abstractmethod
    def shortlist(self) -> Iterable[Config]:
        """Sound configs for any problem. Those that suit this one best become the guesses."""

    def serves(self) -> bool:
        return bounds(self.problem.batch).lo <= MAX_BLOCKS and super().serves() and bool(self._ranked)

    def guesses(self) -> list[Config]:
        return self._ranked

    def is_legal(self, config: Config) -> bool:
        return self._fits(self.block(config))

    def emit(self, config: Config) -> GridProgram:
        block = self.block(config)
        assert block
        tile = block.tile
        a_bytes, b_bytes, c_bytes = self.alignment_bytes
        constants = {
            "BLOCK_M": tile.rows,
            "BLOCK_N": tile.columns,
            "BLOCK_K": block.depth,
            "SPLIT_K": tile.splits,
            "GROUP_M": 1,
            "THREADS": block.threads,
            "SHARED_BYTES": block.shared_bytes,
            "A_ALIGN": a_bytes,
            "B_ALIGN": b_bytes,
            "OUT_ALIGN": c_bytes if tile.splits == 1 else self._partial_alignment_bytes,
            **{knob.upper(): config[knob] for knob in self.knobs},
            **block.constants,
        }
        return GridProgram(
            source=assemble(f"{self.name}.cu", self.problem, constants, {"TWO_PASSES": tile.splits > 1}),
            problem=self.problem,
            tile=tile,
            threads=block.threads,
            shared_bytes=block.shared_bytes,
            alignment_bytes=self.alignment_bytes,
        )

    def features(self, config: Config) -> dict[str, float]:
        block = self.block(config)
        assert block
        batch, m, n, k = self.typical_sizes
        tile, residents = block.tile, self.residents(block)
        blocks, steps = tile.blocks(batch, m, n), ceil_div(k, block.depth * tile.splits)
        waves = blocks / (residents * self.target.threads)
        computed = blocks * tile.matrices * tile.rows * tile.columns * steps * block.depth
        return {
            "useful_share": batch * m * n * k / computed,
            "intensity": tile.rows * tile.columns / (tile.rows + tile.columns) / self.itemsize,
            "waves": waves,
            "wave_balance": waves / math.ceil(waves),
            "occupancy": residents * block.threads / MAX_RESIDENT_THREADS,
            "registers": block.registers,
            "shared_share": block.shared_bytes / self.target.l1_bytes,
            "steps": steps,
            "bytes_in_flight": residents * min(steps, max(block.stages - 1, 1)) * self._step_bytes(block),
            "log_cycles": math.log(self.cycles(block)),
        }

    @functools.cached_property
    def alignment_bytes(self) -> tuple[int, ...]:
        """What the strides of A, B and C keep of a chunk's alignment. A row of unknown length keeps none."""
        problem = self.problem
        widths = (
            problem.m if problem.transpose_a else problem.k,
            problem.k if problem.transpose_b else problem.n,
            problem.n,
        )
        return tuple(
            operand.itemsize
            if isinstance(width, Span)
            else math.gcd(CHUNK_BYTES, operand.itemsize * math.gcd(operand.ld, *operand.strides))
            for operand, width in zip(stored(problem, problem.geometry()), widths, strict=True)
        )

    def residents(self, block: Block) -> int:
        """How many such blocks a multiprocessor runs at once."""
        by_memory = (self.target.l1_bytes + RESERVED_SHARED_BYTES) // (
            block.shared_bytes + RESERVED_SHARED_BYTES
        )
        by_registers = REGISTERS // (block.threads * block.registers)
        return max(
            1, min(by_memory, by_registers, MAX_RESIDENT_THREADS // block.threads, MAX_RESIDENT_BLOCKS)
        )

    def staging_pitch_bytes(self, columns: int, splits: int = 1) -> int:
        """A staged row of results, with room to be skewed and to keep eight rows in different banks."""
        itemsize = self.sum_bytes if splits > 1 else dtypes.ITEMSIZE[self.problem.out_dtype]
        return columns * itemsize + min(8 * itemsize, 2 * CHUNK_BYTES)

    @property
    def _partial_alignment_bytes(self) -> int:
        n = self.problem.n
        return self.sum_bytes if isinstance(n, Span) else math.gcd(CHUNK_BYTES, n * self.sum_bytes)

    def _fits(self, block: Block | None) -> bool:
        if block is None:
            return False
        tile = block.tile
        batch, m, n, _ = self.typical_sizes
        return (
            block.shared_bytes <= self.target.l1_bytes
            and block.registers <= min(MAX_THREAD_REGISTERS, REGISTERS // block.threads)
            and tile.blocks(batch, m, n) <= MAX_BLOCKS
            # A split is only worth its second pass if it has work, and the device has room for it.
            and (tile.splits == 1 or (self.max_k >= 2 * tile.splits * block.depth and self._has_room(tile)))
        )

    def _has_room(self, tile: Tile) -> bool:
        batch, m, n, _ = self.typical_sizes
        return tile.blocks(batch, m, n) <= MAX_RESIDENT_BLOCKS * self.target.threads

    @functools.cached_property
    def _ranked(self) -> list[Config]:
        blocks = ((self.block(config), config) for config in self.shortlist())
        costs = [(self.cycles(block), config) for block, config in blocks if block and self._fits(block)]
        return [config for _, config in sorted(costs, key=lambda pair: pair[0])[:_GUESSES]]

    def _step_bytes(self, block: Block) -> int:
        return block.tile.matrices * (block.tile.rows + block.tile.columns) * block.depth * self.itemsize

    def cycles(self, block: Block) -> float:
        """Arithmetic and traffic on the busiest multiprocessor, and the latency that nothing hides."""
        batch, m, n, k = self.typical_sizes
        tile = block.tile
        turns = ceil_div(tile.blocks(batch, m, n), self.target.threads)
        steps, results = ceil_div(k, block.depth * tile.splits), tile.matrices * tile.rows * tile.columns
        work = steps * (results * block.depth / self.rate + self._step_bytes(block) / _BYTES_A_CYCLE)
        work += results * self.sum_bytes / _BYTES_A_CYCLE
        waiting = (
            _LATENCY_CYCLES * (1 + steps / max(block.stages - 1, 1)) * ceil_div(turns, self.residents(block))
        )
        return math.hypot(turns * work, waiting) + _SECOND_PASS_CYCLES * (tile.splits > 1)


def combinations(**values: Iterable[Value]) -> Iterator[dict[str, Value]]:
    """Every config that can be made of these values."""
    return (dict(zip(values, row, strict=True)) for row in itertools.product(*values.values()))
