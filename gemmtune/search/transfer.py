"""One model of every workload tuned so far."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from gemmtune.problem import Problem
from gemmtune.search.spaces import Knobs, Result
from gemmtune.target import Target

Forecast = Callable[..., np.ndarray]


class Transfer:
    """Learns across shapes for one target. Keep one for a whole run.

    At the start, `learn` from at most `MAX_WORKLOADS` stored workloads, of any target of the same device;
    then from each shape as it is tuned. Search with `Search(spaces, forecast=transfer.forecast(problem))`.
    """

    #: More workloads than this add nothing, so a caller need read no more from the records.
    MAX_WORKLOADS = 200

    def __init__(self, target: Target) -> None:
        self.target = target

    def learn(
        self, problem: Problem, target: Target, spaces: Mapping[str, Knobs], results: Iterable[Result]
    ) -> None:
        """Takes all results of one lowered problem, in place of any given for it before."""

    def forecast(self, problem: Problem) -> Forecast | None:
        """What the other workloads suggest for this lowered problem; None if there are none."""
        return None
