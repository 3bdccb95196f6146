"""The seam through which a capture sees each product. With no observer, none of this is on a call's path."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from gemmtune.backends import Launch
from gemmtune.problem import Problem

#: Takes a product's problem and its seconds, which are None where a device works on after the call returns.
Observer = Callable[[Problem, float | None], None]

#: Set by `api.watch`.
observer: Observer | None = None


class _Thread(threading.local):
    is_unobserved = False


_thread = _Thread()


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """For products that are not the program's own, or that are part of one already being observed."""
    was_unobserved, _thread.is_unobserved = _thread.is_unobserved, True
    try:
        yield
    finally:
        _thread.is_unobserved = was_unobserved


def observed(problem: Problem, device: str, multiply: Callable[[], Any]) -> Any:
    report = observer
    if report is None or _thread.is_unobserved:
        return multiply()
    with unobserved():
        start = time.perf_counter()
        result = multiply()
        seconds = time.perf_counter() - start
    report(problem, seconds if device == "cpu" else None)
    return result


def watched(launch: Launch, problem: Problem, device: str) -> Any:
    return lambda *arguments: observed(problem, device, lambda: launch(*arguments))
