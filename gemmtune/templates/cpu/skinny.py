"""M or N up to 8: the large operand is read once, where it lies, so memory sets the pace.

The nest is turned so that B is the large one. If B is contiguous along K, each of its columns makes a dot
product with each row of A. If not, a few of its rows at a time are added to the sums, as outer products.
"""

from collections.abc import Iterator, Mapping

from gemmtune.codegen import Function, ceil_div
from gemmtune.dtypes import ITEMSIZE
from gemmtune.problem import bounds, typical
from gemmtune.templates.contract import Config, Value
from gemmtune.templates.cpu.parts.arithmetic import VECTOR_ARITHMETICS, Arithmetic
from gemmtune.templates.cpu.parts.dot import DotProduct
from gemmtune.templates.cpu.parts.nest import Blocking, MicroKernel
from gemmtune.templates.cpu.parts.nested import NEST_KNOBS, NestedTemplate, ceiling, covering_block
from gemmtune.templates.cpu.parts.outer import OuterProduct, registers

THIN = 8


class Skinny(NestedTemplate):
    name = "skinny"
    knobs = {
        "arithmetic": tuple(kind.name for kind in VECTOR_ARITHMETICS),
        "mr": tuple(range(1, THIN + 1)),
        "nr": (1, 2, 3, 4, 6, 8, 16),  # columns for dot products, else vectors
        "unroll": (1, 2, 4),
        "prefetch_bytes": (0, 1024, 2048, 4096, 8192),
        **{knob: NEST_KNOBS[knob] for knob in ("swap", "nc", "kc", "threaded")},
    }

    def supports(self) -> bool:
        return bool(self._swaps)

    def priority(self) -> int:
        """It loses where K is too short to pay for adding up lanes, or B too small to be a stream."""
        view, k = self.views[self._swaps[0]], typical(self.problem.k)
        m, b_bytes = typical(view.m), k * typical(view.n) * ITEMSIZE[self.problem.dtype]
        loses = k < 4 * m if view.b_along_k else m > 2 and b_bytes < self.target.l1_bytes / 4
        return -1 if loses else 2

    @property
    def _swaps(self) -> list[bool]:
        thin = [swap for swap, view in self.views.items() if bounds(view.m).hi <= THIN]
        return sorted(thin, key=lambda swap: bounds(self.views[swap].m).hi)

    def blocking(self, config: Config) -> Blocking:
        return Blocking(mc=THIN, nc=config["nc"], kc=config["kc"], split="n")

    def micro_kernel(self, code: Function, arithmetic: Arithmetic, config: Config) -> MicroKernel:
        view = self.views[config["swap"]]
        mr, nr, unroll, distance = (config[knob] for knob in ("mr", "nr", "unroll", "prefetch_bytes"))
        if view.b_along_k:
            return DotProduct(code, arithmetic, mr=mr, columns=nr, unroll=unroll, prefetch_bytes=distance)
        rows = ceil_div(distance, nr * arithmetic.lanes * ITEMSIZE[self.problem.dtype])
        pack_a = not arithmetic.reads_words
        return OuterProduct(
            code, arithmetic, mr=mr, nr=nr, unroll=unroll, pack_a=pack_a, pack_b=False, prefetch_rows=rows
        )

    def is_legal(self, config: Config) -> bool:
        if config["arithmetic"] not in self.usable:
            return False
        arithmetic, view, nr = self.arithmetic(config), self.views[config["swap"]], config["nr"]
        if view.b_along_k:
            fits = nr.bit_count() == 1 and nr <= arithmetic.lanes and nr < 2 * ceiling(view.n)
        else:
            fits = nr <= ceil_div(ceiling(view.n), arithmetic.lanes) and (isinstance(view.n, int) or nr <= 8)
        return (
            fits
            and config["mr"] <= bounds(view.m).hi <= THIN
            and registers(config["mr"], nr, arithmetic) <= self.target.vector_registers
        )

    def choices(self) -> Mapping[str, tuple[Value, ...]]:
        nest = self.nest_choices(least_nc=64, least_kc=256 if self.views[self._swaps[0]].b_along_k else 8)
        heights = {
            ceil_div(bounds(self.views[swap].m).hi, strips) for swap in self._swaps for strips in (1, 2, 4)
        }
        return {
            **self.knobs,
            **{knob: nest[knob] for knob in ("nc", "kc", "threaded")},
            "arithmetic": tuple(self.usable),
            "swap": tuple(self._swaps),
            "mr": tuple(sorted(heights)),
        }

    def guesses(self) -> Iterator[Config]:
        best = self._guess(next(iter(self.usable)))
        yield best
        yield {**best, "prefetch_bytes": 0 if best["prefetch_bytes"] else 2048}
        yield from map(self._guess, self.usable)

    def _guess(self, name: str) -> Config:
        problem, swap = self.problem, self._swaps[0]
        view, (batch, _, _, k) = self.views[swap], problem.typical_sizes
        m, n = bounds(view.m).hi, typical(view.n)
        # An even number of column blocks for each thread, where the batch alone is too short.
        columns = n * batch // self.target.threads if isinstance(view.n, int) else 4096
        config = {
            "arithmetic": name,
            "unroll": 2,
            "prefetch_bytes": 2048,
            "swap": swap,
            "nc": covering_block(view.n, max(64, min(columns, 4096 // m))),
            "kc": covering_block(
                problem.k, max(256, self.target.l1_bytes / 2 / (m * self.word_bytes({"arithmetic": name})))
            ),
            "threaded": True,
        }
        widest = 16 if view.b_along_k and k <= 128 else 4 if m > 2 and not view.b_along_k else 8
        tiles = (
            {"mr": ceil_div(m, strips), "nr": nr} for strips in (1, 2, 4) for nr in (16, 8, 6, 4, 3, 2, 1)
        )
        tile = next(tile for tile in tiles if tile["nr"] <= widest and self.is_legal(config | tile))
        if not view.b_along_k and n > 2 * tile["nr"] * self.usable[name].lanes:
            # Long rows: a few at a time, so that the prefetcher can follow each of them.
            config |= {
                "kc": covering_block(problem.k, 16 * min(2, self.usable[name].depth)),
                "prefetch_bytes": 0,
            }
        return config | tile

    def features(self, config: Config) -> Mapping[str, float]:
        arithmetic, view, mr, nr = (
            self.arithmetic(config),
            self.views[config["swap"]],
            config["mr"],
            config["nr"],
        )
        return {
            "register_fill": registers(mr, nr, arithmetic) / self.target.vector_registers,
            "independent_sums": mr * nr,
            "passes_over_b": ceil_div(typical(view.m), mr),
            "dot_products": view.b_along_k,
            **self.nest_features(config, mr, nr if view.b_along_k else nr * arithmetic.lanes),
        }
