"""Chooses what to measure next and for how long. It runs no kernel and knows no knob by name."""

from gemmtune.search.budget import Scheduler, Turn, should_stop
from gemmtune.search.engine import Proposal, Search, minimize
from gemmtune.search.spaces import Knobs, Result
from gemmtune.search.transfer import Transfer

__all__ = [
    "Knobs",
    "Proposal",
    "Result",
    "Scheduler",
    "Search",
    "Transfer",
    "Turn",
    "minimize",
    "should_stop",
]
