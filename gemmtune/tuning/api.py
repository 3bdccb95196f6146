"""`gemmtune.tune`."""

import contextlib
import math
import numbers
import os
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gemmtune import dispatch
from gemmtune.backends import DEVICES
from gemmtune.records import queries
from gemmtune.records.store import Store
from gemmtune.records.values import Winner
from gemmtune.shapes import COLUMNS, Shape, Source, read_shapes, to_row
from gemmtune.tuning.driver import Driver, Request
from gemmtune.tuning.events import Progress
from gemmtune.tuning.jobs import Budget
from gemmtune.tuning.station import Station

CACHES = ("warm", "cold")
MAX_THREADS = 256
MAX_SEED = 2**32 - 1


def tune(
    shapes: Source | Iterable[Source],
    device: str = "cpu",
    trials: int | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    *,
    total_seconds: float | None = None,
    threads: int | None = None,
    cache: str = "warm",
    db: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
) -> list[dict[str, Any]]:
    """Tunes each shape, and returns the rows of `gemmtune.best` for those that have a winner.

    `shapes` is a path, an inline shape, or a list of those, of dicts or of `Shape`s. `trials` and `seconds`
    are for each shape and `total_seconds` for the list; all count what earlier runs spent. With none, a
    shape is tuned until more trials are unlikely to pay. `ray` is "local" or a cluster's address.

    Ctrl-C settles the shape in hand, tells `progress`, and then raises `KeyboardInterrupt`.
    """
    if threads is not None and device != "cpu":
        raise ValueError(f"threads is for the CPU, not for the device {device!r}")
    if ray is not None and not (isinstance(ray, str) and ray):
        raise ValueError(f'ray must be "local" or the address of a cluster, not {ray!r}')
    request = Request(
        device=_choice("device", device, DEVICES),
        cache=_choice("cache", cache, CACHES),
        threads=_whole("threads", threads, 1, MAX_THREADS),
        budget=Budget(trials=_whole("trials", trials, 1, 10**9), seconds=_duration("seconds", seconds)),
        total_seconds=_duration("total_seconds", total_seconds),
        seed=_whole("seed", seed, 0, MAX_SEED),
        shapes=tuple(read_shapes(shapes)),
    )
    if not request.shapes:
        return []
    with contextlib.ExitStack() as stack:
        # The device comes first, so that a missing one leaves no empty database behind.
        crew = stack.enter_context(contextlib.closing(_crew(request, ray)))
        driver = Driver(request, stack.enter_context(Store(db)), progress or (lambda event: None))
        stack.callback(dispatch.reload)
        with _stopping_on_interrupt(driver):
            crew.run(driver)
            winners = driver.end()
    if driver.is_stopping:
        raise KeyboardInterrupt
    return _rows(winners, db, device)


class _OneStation:
    """This process's own device."""

    def __init__(self, request: Request) -> None:
        self._station = Station(request.device, request.threads)

    def run(self, driver: Driver) -> None:
        station, learnt = self._station, 0
        driver.begin([station.site])
        while job := driver.next_job(station.site):
            lessons, learnt = driver.lessons[learnt:], len(driver.lessons)
            for report in station.tune(job, lessons, lambda: driver.is_stopping):
                driver.record(job, report)

    def close(self) -> None:
        self._station.close()


def _crew(request: Request, ray: str | None) -> Any:
    if ray is None:
        return _OneStation(request)
    from gemmtune.tuning.cluster import Cluster

    return Cluster(ray, request.device, request.threads)


@contextlib.contextmanager
def _stopping_on_interrupt(driver: Driver) -> Iterator[None]:
    """The first Ctrl-C lets the trial in hand end and a winner be chosen. The second stops at once."""

    def stop(*_: object) -> None:
        driver.is_stopping = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    on_main_thread = threading.current_thread() is threading.main_thread()
    ours = on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if ours:
        signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _rows(winners: list[tuple[Shape, Winner]], db: Any, device: str) -> list[dict[str, Any]]:
    """These winners' rows, in this order. Two targets may share a name, but not a time to the last bit."""

    def identity(row: Mapping[str, Any], seconds: float) -> tuple[object, ...]:
        return seconds, *(row[column] for column in COLUMNS if column not in ("name", "calls"))

    tuned = [(to_row(shape), winner.seconds) for shape, winner in winners]
    sizes = {name: {row[name] for row, _ in tuned} for name in "mnk"}
    rows = {identity(row, row["seconds"]): row for row in queries.best(db=db, device=device, **sizes)}
    wanted = (identity(row, seconds) for row, seconds in tuned)
    return [rows[name] for name in wanted if name in rows]


def _choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(choices)}, not {value!r}")
    return value


def _whole(name: str, value: Any, least: int, most: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must lie between {least} and {most:,}, not {value}")
    return int(value)


def _duration(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value}")
    return float(value)
