"""The general family: cache blocks round a tile of vector registers."""

import functools
import itertools
from collections.abc import Iterator, Mapping

from gemmtune.codegen import Function, ceil_div
from gemmtune.problem import bounds, typical
from gemmtune.templates.contract import Config, Value
from gemmtune.templates.cpu.parts.arithmetic import VECTOR_ARITHMETICS, Arithmetic
from gemmtune.templates.cpu.parts.native import FLAG
from gemmtune.templates.cpu.parts.nested import NEST_KNOBS, NestedTemplate, ceiling, covering_block
from gemmtune.templates.cpu.parts.outer import OuterProduct, registers


class Blocked(NestedTemplate):
    name = "blocked"
    knobs = {
        "arithmetic": tuple(kind.name for kind in VECTOR_ARITHMETICS),
        "mr": (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16),
        "nr": (1, 2, 3, 4, 5, 6, 7, 8),
        "unroll": (1, 2, 4),
        "pack_a": FLAG,
        "pack_b": FLAG,
        **NEST_KNOBS,
    }

    def supports(self) -> bool:
        return True

    def micro_kernel(self, code: Function, arithmetic: Arithmetic, config: Config) -> OuterProduct:
        return OuterProduct(
            code, arithmetic, **{x: config[x] for x in ("mr", "nr", "unroll", "pack_a", "pack_b")}
        )

    def is_legal(self, config: Config) -> bool:
        if config["arithmetic"] not in self.usable:
            return False
        arithmetic, view = self.arithmetic(config), self.views[config["swap"]]
        return (
            registers(config["mr"], config["nr"], arithmetic) <= self.target.vector_registers
            and config["mr"] <= ceiling(view.m)
            and config["nr"] <= ceil_div(ceiling(view.n), arithmetic.lanes)
            and (config["pack_a"] or arithmetic.reads_words)
            and (config["pack_b"] or not view.b_along_k)
            and self.fits_scratch(config)
        )

    def choices(self) -> Mapping[str, tuple[Value, ...]]:
        return {
            **self.knobs,
            **self.nest_choices(least_nc=64, least_kc=128),
            "arithmetic": tuple(self.usable)[:2],
            "pack_a": FLAG if self._fastest.reads_words else (True,),
        }

    def guesses(self) -> Iterator[Config]:
        """The tiles that a count of cycles favours, and then the best of them with its other knobs turned."""
        tiles = [self._round(*tile) for tile in self._ranked_tiles]
        best = tiles[0]
        yield best
        yield {**best, "lookahead": 0 if best["lookahead"] else 2}
        yield from tiles[1:3]
        yield {**best, "pack_b": not best["pack_b"]}
        yield {**best, "pack_a": not best["pack_a"]}
        yield from (tile for tile in tiles[3:] if tile["swap"] != best["swap"])

    def features(self, config: Config) -> Mapping[str, float]:
        arithmetic, mr, nr = self.arithmetic(config), config["mr"], config["nr"]
        cycles = self._cycles(arithmetic, config["swap"], mr, nr)
        return {
            "register_fill": registers(mr, nr, arithmetic) / self.target.vector_registers,
            "products_a_load": mr * nr / (mr + nr),
            "modelled_efficiency": self._cycles(self._fastest, *self._ranked_tiles[0]) / cycles,
            **self.nest_features(config, mr, nr * arithmetic.lanes),
        }

    @property
    def _fastest(self) -> Arithmetic:
        return next(iter(self.usable.values()))

    @functools.cached_property
    def _ranked_tiles(self) -> list[tuple[bool, int, int]]:
        """(swap, mr, nr): the best three, and the best one each way round."""
        arithmetic, is_dynamic = self._fastest, self.problem.is_dynamic
        tiles = [
            (swap, mr, nr)
            for swap, mr, nr in itertools.product(FLAG, self.knobs["mr"], self.knobs["nr"])
            if registers(mr, nr, arithmetic) <= self.target.vector_registers
            and mr <= ceiling(self.views[swap].m)
            and nr <= ceil_div(ceiling(self.views[swap].n), arithmetic.lanes)
            # Run-time strides take a general register a row, and run-time edges a copy of the code a vector.
            and not (is_dynamic and (nr > 4 or mr != self._dynamic_height(swap, nr)))
        ]
        tiles.sort(key=lambda tile: self._cycles(arithmetic, *tile))
        return tiles[:3] + [next(tile for tile in tiles if tile[0] == swap) for swap in FLAG]

    def _dynamic_height(self, swap: bool, nr: int) -> int:
        """The tallest tile that fits, evened out if the rows are a constant."""
        fitting = (
            mr for mr in range(1, 9) if registers(mr, nr, self._fastest) <= self.target.vector_registers
        )
        rows = ceiling(self.views[swap].m)
        return ceil_div(rows, ceil_div(rows, max(fitting, default=1)))

    def _cycles(self, arithmetic: Arithmetic, swap: bool, mr: int, nr: int) -> float:
        """A rough count for one product, on a core with two multiply-adds and two loads a cycle."""
        view, (batch, _, _, k) = self.views[swap], self.problem.typical_sizes
        m, vectors = typical(view.m), ceil_div(typical(view.n), arithmetic.lanes)
        words, parts = ceil_div(k, arithmetic.depth), arithmetic.parts

        def tile(height: int, width: int) -> float:
            products, loads = height * width * parts, height * parts + 2 * width
            step = max(products / 2, loads / 2, 5) + loads / 16
            stores = width * (2 * arithmetic.lanes * ceil_div(height, 8) + 2 * height if swap else height)
            return words * step + stores + 20

        def cuts(size: int, step: int) -> list[tuple[int, int]]:
            return [(size // step, step), (size % step > 0, size % step)]

        tiles = sum(
            x * y * tile(height, width) for x, height in cuts(m, mr) for y, width in cuts(vectors, nr)
        )
        packing = words * vectors * (4 if view.b_along_k else 1.5) / (batch if view.shares_b else 1)
        return tiles + packing + (0 if view.a_along_k else words * ceil_div(m, mr))

    def _round(self, swap: bool, mr: int, nr: int) -> Config:
        """The other knobs, set to suit a tile."""
        problem, view, arithmetic = self.problem, self.views[swap], self._fastest
        word = self.word_bytes({})
        most_kc = min(2 * self.target.l1_bytes / 3 / (mr * word), 4096 / word)
        # A short K leaves room for wider blocks of B, and so fewer passes over A.
        kc = covering_block(problem.k, min(most_kc, 256) if bounds(problem.k).hi <= 256 else most_kc)
        # Packing B pays when many strips read it: the copy is aligned, and cannot collide in the cache.
        is_reread = typical(view.m) > 8 * mr or (view.shares_b and typical(problem.batch) > 1)
        return {
            "arithmetic": arithmetic.name,
            "mr": mr,
            "nr": nr,
            "unroll": 2,
            "pack_a": not arithmetic.reads_words,
            "pack_b": view.b_along_k or is_reread or (not arithmetic.reads_words and typical(view.m) > mr),
            **self.nest_guess(swap, kc, least_nc=nr * arithmetic.lanes, word_bytes=word),
        }
