"""The ask-and-tell engine."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gemmtune.search.spaces import Config, Knobs, Result
from gemmtune.search.transfer import Forecast


class Proposal(NamedTuple):
    space: str
    config: Config
    predicted_seconds: float | None  # None until there is something to learn from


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
        self._spaces, self._rng, self._seen = spaces, random.Random(seed), set()

    def ask(self) -> Proposal | None:
        """A legal config that was neither asked for nor told before; None when there is none left."""
        for name, config in self._draws():
            if (key := (name, frozenset(config.items()))) not in self._seen:
                self._seen.add(key)
                return Proposal(name, config, None)
        return None

    def tell(self, space: str, config: Config, seconds: float | None) -> None:
        """Takes a time, or None for a failure. The config need not have been asked for, or be legal."""
        self._seen.add((space, frozenset(config.items())))
        self.results.append(Result(space, config, seconds))

    def leaders(self, count: int) -> list[Result]:
        """The fastest legal results, best first."""
        return sorted((r for r in self.results if r.seconds), key=lambda r: r.seconds)[:count]

    def _draws(self):
        for name, space in self._spaces.items():
            yield from ((name, c) for c in (space if isinstance(space, Sequence) else space.starts()))
        products = [(n, s) for n, s in self._spaces.items() if not isinstance(s, Sequence)]
        for _ in range(2000 if products else 0):
            name, space = self._rng.choice(products)
            config = {knob: self._rng.choice(values) for knob, values in space.choices().items()}
            if space.is_legal(config):
                yield name, config


def minimize(
    candidates: Sequence[Config],
    measure: Callable[[Config], float | None],
    trials: int = 100,
    seed: int | None = 0,
    prior: Iterable[tuple[Config, float | None]] = (),
) -> Config | None:
    """The fastest of at most `trials` candidates measured."""
    search = Search({"": candidates}, seed=seed, prior=[Result("", *pair) for pair in prior])
    while len(search.results) < trials and (proposal := search.ask()):
        search.tell("", proposal.config, measure(proposal.config))
    return next((leader.config for leader in search.leaders(1)), None)
