"""What search, dispatch and the conformance tests ask of a kernel family."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from gemmtune.backends import Program
from gemmtune.problem import Problem
from gemmtune.target import Target

Value = int | str  # bool is an int
Config = Mapping[str, Any]  # knob name to Value

REGISTRY: dict[tuple[str, str], type["Template"]] = {}


class Template(ABC):
    """One kernel family, set to one lowered problem on one target."""

    name: ClassVar[str]
    device: ClassVar[str]
    #: The vendor library: it serves every problem, and is measured first.
    is_baseline: ClassVar[bool] = False
    #: The `Problem.traits` that its kernels honour. A problem with any other is never offered to it.
    handles: ClassVar[frozenset[str]] = frozenset()
    #: Every value that each knob can take on any problem. Nothing else ever reaches `emit`.
    knobs: ClassVar[Mapping[str, tuple[Any, ...]]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            REGISTRY[cls.device, cls.name] = cls

    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem = problem
        self.target = target

    @abstractmethod
    def supports(self) -> bool:
        """Whether the family suits these types and sizes on this target."""

    @abstractmethod
    def guesses(self) -> Iterable[Config]:
        """A few configs that an engineer would try first, best first. At least one must be legal."""

    @abstractmethod
    def emit(self, config: Config) -> Program:
        """The kernel for a legal config. It must compile, and be right."""

    def is_legal(self, config: Config) -> bool:
        """Whether these knob values work together here."""
        return True

    def choices(self) -> Mapping[str, tuple[Value, ...]]:
        """The part of `knobs` that is worth searching on this problem."""
        return self.knobs

    def features(self, config: Config) -> Mapping[str, float]:
        """What a kernel engineer would judge a config by. They should mean the same on every problem."""
        return {}

    def priority(self) -> int:
        """Among the families that serve an untuned problem, the highest gives the default."""
        return 0

    def serves(self) -> bool:
        return self.problem.traits <= self.handles and self.supports()

    def starts(self) -> list[Config]:
        """The legal guesses, without repeats. The first is the default."""
        legal = (config for config in self.guesses() if self.is_legal(config))
        return list({frozenset(config.items()): config for config in legal}.values())

    def default(self) -> Config:
        return next(config for config in self.guesses() if self.is_legal(config))

    @classmethod
    def knows(cls, config: object) -> bool:
        """Whether stored data holds only this family's knobs and their values, type for type."""
        return isinstance(config, Mapping) and all(
            any(type(value) is type(known) and value == known for known in cls.knobs.get(knob, ()))
            for knob, value in config.items()
        )

    def adopt(self, stored: object) -> Config | None:
        """A stored config, with defaults for knobs added since; None unless it is known and legal here."""
        if not (isinstance(stored, Mapping) and self.knows(stored)):
            return None
        config = dict(stored) if len(stored) == len(self.knobs) else {**self.default(), **stored}
        return config if self.is_legal(config) else None

    def sample(self, rng: random.Random) -> Config:
        """A random legal config; the default if they are too rare to hit."""
        choices = self.choices()
        draws = ({knob: rng.choice(values) for knob, values in choices.items()} for _ in range(2000))
        return next(filter(self.is_legal, draws), None) or self.default()
