"""An open database in today's format, and its transactions."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeVar

import sqlalchemy as sa

from gemmtune.errors import warn_once
from gemmtune.records.codec import MalformedRecord
from gemmtune.records.location import FORMATS, Access, Database, locate

WAIT_SECONDS = 30.0  # for a lock; a commit holds one for milliseconds
BATCH_WORKLOADS = 100

T = TypeVar("T")


def batches(workloads: Iterable[T]) -> Iterator[list[T]]:
    """A few at a time, so that reading or writing all their trials holds a lock only briefly."""
    remaining = iter(workloads)
    while batch := list(itertools.islice(remaining, BATCH_WORKLOADS)):
        yield batch


@contextlib.contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Delivers a first Ctrl-C when the block ends, and a second at once.

    A traceback keeps an interrupted cursor alive, and with it SQLite's lock, just when the tuner
    has its last winner to write.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def defer(*_: object) -> None:
        signal.signal(signal.SIGINT, handler)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        if signal.signal(signal.SIGINT, handler) is not defer:
            signal.raise_signal(signal.SIGINT)


class Engine:
    """Opening to "write" creates the database if need be. Opening to "read" never does."""

    def __init__(self, database: Database, access: Access) -> None:
        self.location = locate(database)
        self._database = database
        self._access: Access = access
        self._engine = sa.create_engine(
            f"{self.location.dialect}://",
            creator=lambda: self.location.connect(access, WAIT_SECONDS),
            poolclass=sa.QueuePool,
            pool_pre_ping=True,  # a server may drop a connection during a long trial
        )
        try:
            with self.reading() as connection:
                stored = self.location.stored_format(connection.connection.driver_connection)
            self.is_empty = stored is None and access != "write"
            if stored != FORMATS[-1] and not self.is_empty:
                self._upgrade()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with _ctrl_c_deferred(), self.location.explaining(self._access), self._engine.connect() as connection:
            yield connection

    def fetch(self, query: sa.Select, **parameters: object) -> list[dict[str, Any]]:
        """All rows at once, since SQLite keeps writers out for as long as a statement has rows left."""
        with self.reading() as connection:
            result = connection.execute(query, parameters)
            names = tuple(result.keys())
            return [dict(zip(names, row, strict=True)) for row in result.all()]

    @contextlib.contextmanager
    def passing_over_malformed(self) -> Iterator[None]:
        """One bad row must not make the rest useless."""
        try:
            yield
        except MalformedRecord as error:
            warn_once("malformed record", f"passing over part of the database {self.location}: {error}")

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction, which is on the disk when the block ends.

        Writers take turns, so what one has read stays true while it writes, and none can deadlock.
        """
        with _ctrl_c_deferred(), self.location.explaining("write"), self._engine.begin() as connection:
            connection.exec_driver_sql(self.location.take_turn)
            yield connection

    def _upgrade(self) -> None:
        if self._access != "write":
            Engine(self._database, "write").close()
            return
        from gemmtune.records import migrations  # Alembic is slow to import, and seldom needed

        with self.writing() as connection:
            # Another process may have got here first.
            if self.location.stored_format(connection.connection.driver_connection) != FORMATS[-1]:
                migrations.upgrade(connection)
