"""The winners recorded for one device and type, indexed by size. A row is decoded only when it is wanted."""

import itertools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gemmtune import settings
from gemmtune.errors import GemmtuneError, warn_once
from gemmtune.records.location import MissingDatabase
from gemmtune.records.values import Winner, Workload
from gemmtune.records.winners import StoredWinner, read_winners

#: A neighbour's M, N and K are each within this many doublings. Sizes past `_LARGE` all behave alike.
_REACH = 2
_LARGE = 512
_MAX_NEIGHBOURS = 32


class Record(NamedTuple):
    workload: Workload
    winner: Winner


class Shelf:
    def __init__(self, device: str, dtype: str) -> None:
        self._rows: list[StoredWinner] = []
        database = settings.database()
        try:
            self._rows = read_winners(database, device, dtype)
        except GemmtuneError as error:
            if not (isinstance(error, MissingDatabase) and database == str(settings.default_database())):
                warn_once("records", f"{error}; going on without tuned kernels")
        bounds = itertools.chain.from_iterable(map(operator.itemgetter(slice(8)), self._rows))
        self._bounds = np.fromiter(bounds, np.int64, 8 * len(self._rows)).reshape(-1, 8)
        self._lo, self._hi = self._bounds[:, 2::2], self._bounds[:, 3::2]
        is_range = (self._lo != self._hi).any(axis=1)
        self._ranges = [(index, *self._rows[index][2:8]) for index in np.flatnonzero(is_range).tolist()]
        self._fixed_sizes = set(zip(*self._lo[~is_range].T.tolist(), strict=True))

    def covering(self, m: int, n: int, k: int) -> tuple[int, ...]:
        """The rows whose M, N and K are these or ranges that hold them."""
        if (m, n, k) in self._fixed_sizes:
            return tuple(
                np.flatnonzero(((self._lo <= (m, n, k)) & (self._hi >= (m, n, k))).all(axis=1)).tolist()
            )
        if not self._ranges:
            return ()
        return tuple(
            x[0] for x in self._ranges if x[1] <= m <= x[2] and x[3] <= n <= x[4] and x[5] <= k <= x[6]
        )

    def holds_batch(self, rows: tuple[int, ...], batch: int) -> tuple[bool, ...]:
        return tuple(self._rows[row].batch_lo <= batch <= self._rows[row].batch_hi for row in rows)

    def neighbours(self, batch: int, m: int, n: int, k: int) -> list[int]:
        """The rows of similar sizes, nearest first."""
        if not self._rows:
            return []
        sizes = np.array([batch, m, n, k])
        closest = np.clip(sizes, self._bounds[:, ::2], self._bounds[:, 1::2])
        apart = abs(np.log2(np.minimum(closest, _LARGE) / np.minimum(sizes, _LARGE)))
        distance = (apart + abs(np.log2(closest / sizes)) / 4) @ (0.1, 1, 1, 1)
        near = np.flatnonzero((apart[:, 1:] <= _REACH).all(axis=1))
        return near[np.argsort(distance[near], kind="stable")[:_MAX_NEIGHBOURS]].tolist()

    def records(self, rows: tuple[int, ...] | list[int]) -> Iterator[Record]:
        for row in rows:
            try:
                yield Record(*self._rows[row].decode())
            except GemmtuneError as error:
                warn_once("records", f"a record is passed over: {error}")
