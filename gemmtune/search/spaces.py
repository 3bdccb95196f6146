"""What is searched."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

Config = Mapping[str, Any]


class Knobs(Protocol):
    """A product of knobs, too large to list. A `Template` is one."""

    def choices(self) -> Mapping[str, Sequence[Any]]: ...

    def is_legal(self, config: Config) -> bool: ...

    def features(self, config: Config) -> Mapping[str, float]: ...

    def starts(self) -> Sequence[Config]: ...


class Result(NamedTuple):
    """A config of the named space, and its time: None for a failure."""

    space: str
    config: Config
    seconds: float | None
