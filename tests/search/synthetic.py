"""Made-up kernel families, whose times are a formula."""

import itertools
import math

from gemmtune.search import Search


class Family:
    """A product of knobs that is fastest at `best`, and slower with each doubling away from it."""

    def __init__(self, best, values=(1, 2, 4, 8, 16, 32), starts=(), rule=lambda config: True, seconds=1.0):
        self.best, self.values, self._starts, self.is_legal, self.seconds = (
            best,
            values,
            starts,
            rule,
            seconds,
        )

    def choices(self):
        return dict.fromkeys(self.best, self.values)

    def starts(self):
        return list(self._starts)

    def features(self, config):
        assert self.is_legal(config)
        return {"volume": math.prod(config.values())}

    def time_of(self, config):
        return self.seconds * (1 + 0.15 * sum(abs(math.log2(config[x] / self.best[x])) for x in self.best))

    def configs(self):
        every = itertools.product(self.values, repeat=len(self.best))
        return list(filter(self.is_legal, (dict(zip(self.best, values, strict=True)) for values in every)))


def drive(families, trials, search=None, **options):
    """Asks and tells until the budget or the spaces end. Returns the search and its proposals."""
    search, proposals = search or Search(families, **options), []
    while len(proposals) < trials and (proposal := search.ask()):
        proposals.append(proposal)
        search.tell(proposal.space, proposal.config, families[proposal.space].time_of(proposal.config))
    return search, proposals


def as_set(configs):
    return {frozenset(config.items()) for config in configs}
