"""The ask-and-tell engine, which shares the trials among several spaces."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from gemmtune.search.axes import Config
from gemmtune.search.explorer import Explorer
from gemmtune.search.spaces import Knobs, Result, is_time, open_space
from gemmtune.search.transfer import Forecast, advice_from_prior

#: A space's share of the trials is its speed against the leader's, to this power: 20% slower gets a third.
SHARE_EXPONENT = 6
#: The speed that is assumed for a space with no success yet.
UNPROVEN_SPEED = 0.7

_thread_pools = functools.cache(ThreadpoolController)


class Proposal(NamedTuple):
    space: str
    config: Config
    predicted_seconds: float | None  # None until a config of its space has a time


class Search:
    """Looks for the fastest config among several named spaces.

    `prior` holds results whose times do not count here: stale ones, or those of a related problem. Its
    best are tried first. `forecast` comes from `Transfer`. To resume, `tell` the earlier results.
    """

    def __init__(
        self,
        spaces: Mapping[str, Knobs | Sequence[Config]],
        *,
        seed: int | None = 0,
        prior: Iterable[Result] = (),
        forecast: Forecast | None = None,
    ) -> None:
        self.results: list[Result] = []
        self._successes: list[Result] = []
        self._explorers: dict[str, Explorer] = {}
        rng, prior = np.random.default_rng(None if seed is None else seed % 2**64), list(prior)
        for name, source in spaces.items():
            space = open_space(source, rng)
            related = [(config, seconds) for home, config, seconds in prior if home == name]
            advice = [advice_from_prior(space, related), forecast and forecast(name)]
            self._explorers[name] = Explorer(space, list(filter(None, advice)), rng)
        self._unfinished = list(spaces)

    def ask(self) -> Proposal | None:
        """A legal config that was neither asked for nor told before; None when there is none left."""
        # BLAS's threads would spin on after the model's small products, under the next timing.
        with _thread_pools().limit(limits=1):
            while self._unfinished:
                name = max(self._unfinished, key=self._claim)
                if answer := self._explorers[name].ask():
                    return Proposal(name, *answer)
                self._unfinished.remove(name)
        return None

    def tell(self, space: str, config: Config, seconds: float | None) -> None:
        """Takes a time, or None for a failure. The config need not have been asked for, or be legal."""
        result = Result(space, config, seconds if is_time(seconds) else None)
        self.results.append(result)
        explorer = self._explorers.get(space)
        if explorer and explorer.tell(config, result.seconds or math.inf) and result.seconds:
            self._successes.append(result)

    def leaders(self, count: int) -> list[Result]:
        """The fastest results whose configs belong to the spaces, best first."""
        return sorted(self._successes, key=lambda result: result.seconds or math.inf)[:count]

    def _claim(self, name: str) -> float:
        """How strongly a space deserves the next trial. Each gets one first, in the order given."""
        explorer = self._explorers[name]
        if not explorer.taken:
            return math.inf
        best_seconds = min(other.best_seconds for other in self._explorers.values())
        speed = best_seconds / explorer.best_seconds if explorer.best_seconds < math.inf else UNPROVEN_SPEED
        return speed**SHARE_EXPONENT / explorer.taken


def minimize(
    candidates: Sequence[Config],
    measure: Callable[[Config], float | None],
    trials: int = 100,
    seed: int | None = 0,
    prior: Iterable[tuple[Config, float | None]] = (),
) -> Config | None:
    """The fastest of at most `trials` candidates measured; None if none of them gave a time.

    `measure` returns a time, or None for a failure. `prior` holds times from a related problem, for
    configs that need not be among the candidates.
    """
    if trials < 1:
        raise ValueError(f"trials must be at least 1, not {trials}")
    search = Search({"": list(candidates)}, seed=seed, prior=[Result("", *pair) for pair in prior])
    while len(search.results) < trials and (proposal := search.ask()):
        search.tell("", proposal.config, measure(proposal.config))
    return next((leader.config for leader in search.leaders(1)), None)
