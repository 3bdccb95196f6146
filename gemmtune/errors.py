"""What gemmtune raises and warns of, besides `ValueError` and `TypeError` for a mistaken call."""

import warnings

_warned: set[str] = set()


class GemmtuneError(Exception):
    """Something that the user can put right. Commands print the message and no traceback."""


class CompileError(GemmtuneError):
    """The compiler refused a program."""


class GemmtuneWarning(UserWarning):
    """Something was passed over, at a cost in speed but not in correctness."""


def warn_once(topic: str, message: str) -> None:
    """Warns unless this process already has on this topic."""
    if topic not in _warned:
        _warned.add(topic)
        warnings.warn(f"gemmtune: {message}", GemmtuneWarning, stacklevel=2)


def forget_warnings() -> None:
    _warned.clear()
