"""16-bit floats and 8-bit integers on Intel's tile unit."""

from collections.abc import Iterator, Mapping

from gemmtune.codegen import Function, ceil_div, round_up
from gemmtune.problem import typical
from gemmtune.templates.contract import Config, Value
from gemmtune.templates.cpu.parts.arithmetic import Arithmetic
from gemmtune.templates.cpu.parts.native import FLAG
from gemmtune.templates.cpu.parts.nested import NEST_KNOBS, NestedTemplate, ceiling, covering_block
from gemmtune.templates.cpu.parts.tiles import (
    REGISTERS,
    SIDE,
    TileBfloat,
    TileBytes,
    TileProduct,
    TileSplitHalf,
)


class Amx(NestedTemplate):
    name = "amx"
    arithmetics = (TileBfloat, TileSplitHalf, TileBytes)
    knobs = {
        "mr": (SIDE, 2 * SIDE),
        "nr": (1, 2, 3),
        "pack_a": FLAG,
        "stream_b": FLAG,  # load B's tiles past L1
        "direct": FLAG,  # store whole tiles of 32-bit results straight to C
        **NEST_KNOBS,
    }

    def supports(self) -> bool:
        return bool(self.usable)

    def priority(self) -> int:
        return 1 if typical(self.problem.k) >= SIDE else -1

    def micro_kernel(self, code: Function, arithmetic: Arithmetic, config: Config) -> TileProduct:
        return TileProduct(
            code, arithmetic, **{x: config[x] for x in ("mr", "nr", "pack_a", "stream_b", "direct")}
        )

    def is_legal(self, config: Config) -> bool:
        view, rows, nr = self.views[config["swap"]], config["mr"] // SIDE, config["nr"]
        return (
            rows * nr + rows + nr <= REGISTERS
            and rows <= ceil_div(ceiling(view.m), SIDE)
            and nr <= ceil_div(ceiling(view.n), SIDE)
            and (config["pack_a"] or self._can_read_a_in_place(config["swap"]))
            and self.fits_scratch(config)
        )

    def _can_read_a_in_place(self, swap: bool) -> bool:
        depth, k = self.arithmetic({}).depth, self.problem.k
        return depth > 1 and self.views[swap].a_along_k and isinstance(k, int) and k % (SIDE * depth) == 0

    def choices(self) -> Mapping[str, tuple[Value, ...]]:
        return {**self.knobs, **self.nest_choices(least_nc=32, least_kc=128)}

    def guesses(self) -> Iterator[Config]:
        # B is repacked whole and A only strip by strip, so a much smaller A is better off as B.
        swap = 4 * typical(self.problem.m) <= typical(self.problem.n) and typical(self.problem.k) >= 512
        best = self._guess(swap)
        yield best
        yield from ({**best, knob: not best[knob]} for knob in ("pack_a", "stream_b", "direct"))
        yield {**best, "lookahead": 0 if best["lookahead"] else 2}
        yield self._guess(not swap)

    def _guess(self, swap: bool) -> Config:
        view, word = self.views[swap], self.word_bytes({})
        kc = covering_block(self.problem.k, 2048 / word)
        return {
            "mr": min(2 * SIDE, round_up(ceiling(view.m), SIDE)),
            "nr": min(2, ceil_div(ceiling(view.n), SIDE)),
            "pack_a": True,
            "stream_b": False,
            "direct": True,
            **self.nest_guess(swap, kc, least_nc=2 * SIDE, word_bytes=word),
        }

    def features(self, config: Config) -> Mapping[str, float]:
        rows, nr, k = config["mr"] // SIDE, config["nr"], typical(self.problem.k)
        return {
            "products_a_load": rows * nr / (rows + nr),
            "depth_fill": k / round_up(k, SIDE * self.arithmetic(config).depth),
            **self.nest_features(config, config["mr"], nr * SIDE),
        }
