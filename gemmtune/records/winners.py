"""The light reader that dispatch uses: no SQLAlchemy, no writes, and no connection left open."""

import contextlib
import operator
from itertools import chain, repeat
from typing import Any, NamedTuple

from gemmtune.errors import GemmtuneError
from gemmtune.records import codec
from gemmtune.records.location import FORMATS, Database, locate
from gemmtune.records.values import Winner, Workload

WAIT_SECONDS = 0.5  # outlasts a tuner's commit, and is all that a stuck lock costs a program


class StoredWinner(NamedTuple):
    """A row as it was read. The eight bounds are integers; the rest is unchecked until `decode`."""

    batch_lo: int
    batch_hi: int
    m_lo: int
    m_hi: int
    n_lo: int
    n_hi: int
    k_lo: int
    k_hi: int
    problem: Any
    cache: Any
    template: Any
    config: Any
    seconds: Any
    baseline_seconds: Any
    digest: Any
    compiler: Any
    target: Any
    target_name: Any

    def decode(self) -> tuple[Workload, Winner]:
        """The record without its samples, or `GemmtuneError` if it is malformed."""
        row = self._asdict()
        workload = codec.decode_workload(row)
        if codec.problem_bounds(workload.problem) != self[: len(codec.BOUNDS)]:
            raise codec.MalformedRecord(f"the record of {workload.problem} is filed under other sizes")
        return workload, codec.decode_winner(row | {"samples": "[]"})


_TARGETS = "SELECT id, target, target_name FROM targets WHERE device = {0} ORDER BY id"
_WINNERS = f"""
    SELECT {", ".join(StoredWinner._fields[:-2])}
    FROM workloads JOIN winners ON winners.workload_id = workloads.id
    WHERE target_id = {{0}} AND dtype = {{0}}
    ORDER BY workloads.id
"""


def read_winners(database: Database, device: str, dtype: str) -> list[StoredWinner]:
    """Every winner on any target of this device whose A has this type.

    Raises `GemmtuneError`, with the cause, if the database is missing (`MissingDatabase`), locked,
    damaged, another program's or of another format.
    """
    location = locate(database)
    with (
        location.explaining("peek"),
        contextlib.closing(location.connect("peek", WAIT_SECONDS)) as connection,
    ):
        stored = location.stored_format(connection)
        if stored is None:
            return []
        if stored != FORMATS[-1]:
            raise GemmtuneError(f"the database {location} has an older format; `gemmtune best` upgrades it")
        winners: list[StoredWinner] = []
        # There may be tens of thousands of rows. No Python code runs for each, and they share their target.
        for target in connection.execute(_TARGETS.format(location.placeholder), [device]).fetchall():
            rows = connection.execute(_WINNERS.format(location.placeholder), [target[0], dtype])
            winners += map(tuple.__new__, repeat(StoredWinner), map(operator.add, rows, repeat(target[1:])))
        sizes = set(chain.from_iterable(map(operator.itemgetter(slice(len(codec.BOUNDS))), winners)))
        if not all(type(size) is int and size > 0 for size in sizes):
            raise codec.MalformedRecord("a winner's sizes are not positive integers")
        return winners
