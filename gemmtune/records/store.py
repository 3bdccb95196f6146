"""The tuner's memory. Each call that writes has committed when it returns."""

import itertools
import json
import math
import random
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from gemmtune.records import codec, schema
from gemmtune.records.engine import Engine
from gemmtune.records.location import Database
from gemmtune.records.values import Trial, Winner, Workload

T = TypeVar("T")


class Store(Engine):
    """`with Store(path_or_url) as store:`. Any number of processes may write to one database."""

    def __init__(self, database: Database = None) -> None:
        super().__init__(database, "write")
        self._ids: dict[Workload, int] = {}

    def register(self, workload: Workload, name: str = "", calls: int = 1) -> None:
        """Adds a workload, or updates its label. An empty name keeps the stored one."""
        self.register_all([(workload, name, calls)])

    def register_all(self, labelled: Iterable[tuple[Workload, str, int]]) -> None:
        """`register` for a whole list, in one transaction."""
        ids = {}
        with self.writing() as connection:
            for workload, name, calls in labelled:
                if row := _find(connection, workload):
                    _relabel(connection, row, name or row.name, calls)
                ids[workload] = row.id if row else _add(connection, workload, name, calls)
        self._ids |= ids

    def add_trial(self, workload: Workload, trial: Trial) -> None:
        row = self._event(workload) | codec.encode_trial(trial)
        codec.decode_trial(row)  # what could not be read back is not written
        with self.writing() as connection:
            connection.execute(schema.trials.insert(), row)

    def trials(self, workload: Workload) -> list[Trial]:
        """Oldest first."""
        return self._decoded(codec.decode_trial, self.fetch(_TRIALS, workload=self._id(workload)))

    def set_winner(self, workload: Workload, winner: Winner) -> None:
        """Replaces any stored winner, which the caller has timed beside this one."""
        row = self._event(workload) | codec.encode_winner(winner)
        codec.decode_winner(row)
        with self.writing() as connection:
            old = winner_row(connection, row["workload_id"])
            replaces = []
            if old:
                with self.passing_over_malformed():
                    replaces = [*codec.decode_tokens(old["replaces"]), codec.decode_token(old["token"])]
            put_winner(connection, row | {"replaces": json.dumps(replaces)})

    def winner(self, workload: Workload) -> Winner | None:
        rows = self.fetch(_WINNER, workload=self._id(workload))
        return next(iter(self._decoded(codec.decode_winner, rows)), None)

    def is_settled(self, workload: Workload) -> bool:
        """Whether a winner was chosen after the last trial. If not, a run was killed before its finals."""
        return bool(self.fetch(_SETTLED, workload=self._id(workload)))

    def add_overhead(self, workload: Workload, seconds: float) -> None:
        """Records time that the workload took outside its trials, such as its finals."""
        row = self._event(workload) | {"spent_seconds": float(seconds)}
        codec.decode_spent(row)
        with self.writing() as connection:
            connection.execute(schema.overheads.insert(), row)

    def overhead_seconds(self, workload: Workload) -> float:
        with self.reading() as connection:
            return connection.scalar(_OVERHEAD, {"workload": self._id(workload)}) or 0.0

    def history(self, device: str, limit: int = 10_000, workloads: int = 200) -> dict[Workload, list[Trial]]:
        """A sample for the cost model, from every target of this device, that is the same each time.

        It has at most `limit` trials, of at most so many `workloads`. Each keeps its fastest trial.
        """
        tried = sa.exists().where(schema.trials.c.workload_id == schema.workloads.c.id)
        by_target = defaultdict(list)
        for row in self.fetch(schema.located_workloads.where(schema.targets.c.device == device, tried)):
            by_target[row["target_id"]].append(row)
        # Targets take turns, so that one with few records is not crowded out by another's long list.
        turns = itertools.zip_longest(*(_shuffled(rows) for rows in by_target.values()))
        chosen = list(itertools.islice(filter(None, itertools.chain(*turns)), min(workloads, limit)))
        history = {}
        for left, row in zip(range(len(chosen), 0, -1), chosen, strict=True):
            with self.passing_over_malformed():
                trials = self._decoded(codec.decode_trial, self.fetch(_TRIALS, workload=row["id"]))
                sample = history[codec.decode_workload(row)] = _sample(trials, limit // left)
                limit -= len(sample)
        return history

    def _decoded(self, decode: Callable[[codec.Columns], T], rows: Iterable[codec.Columns]) -> list[T]:
        values = []
        for row in rows:
            with self.passing_over_malformed():
                values.append(decode(row))
        return values

    def _event(self, workload: Workload) -> dict[str, Any]:
        if self._id(workload) is None:
            self.register(workload)
        return {"workload_id": self._ids[workload], "token": secrets.randbits(63), "recorded_at": time.time()}

    def _id(self, workload: Workload) -> int | None:
        if workload not in self._ids:
            with self.reading() as connection:
                if row := _find(connection, workload):
                    self._ids[workload] = row.id
        return self._ids.get(workload)


def adopt_workload(connection: sa.Connection, workload: Workload, name: str, calls: int) -> tuple[int, bool]:
    """The id here of another database's workload, and whether it is new. A stored name stands."""
    if (row := _find(connection, workload)) is None:
        return _add(connection, workload, name, calls), True
    if name and not row.name:
        _relabel(connection, row, name, calls)
    return row.id, False


def winner_row(connection: sa.Connection, workload_id: int) -> sa.RowMapping | None:
    return connection.execute(_WINNER, {"workload": workload_id}).mappings().first()


def put_winner(connection: sa.Connection, row: dict[str, Any]) -> None:
    connection.execute(_DELETE_WINNER, {"workload": row["workload_id"]})
    connection.execute(schema.winners.insert(), row)


def _find(connection: sa.Connection, workload: Workload) -> Any:
    return connection.execute(_WORKLOAD, _key(workload)).first()


def _add(connection: sa.Connection, workload: Workload, name: str, calls: int) -> int:
    key, target, problem = _key(workload), workload.target, workload.problem
    target_row = {
        "target": key["target"],
        "target_name": codec.encode_text(target.name),
        "device": target.device,
    }
    codec.decode_workload(key | target_row)
    target_id = connection.scalar(_TARGET_ID, {"target": key["target"]})
    row = {
        "target_id": target_id or _insert(connection, schema.targets, target_row),
        "problem": key["problem"],
        "cache": workload.cache,
        "dtype": problem.dtype,
        **_label(name, calls),
        **dict(zip(codec.BOUNDS, codec.problem_bounds(problem), strict=True)),
    }
    return _insert(connection, schema.workloads, row)


def _insert(connection: sa.Connection, table: sa.Table, row: dict[str, Any]) -> int:
    key: Any = connection.execute(table.insert(), row).inserted_primary_key
    return key.id


def _label(name: str, calls: int) -> dict[str, Any]:
    label = {"name": codec.encode_text(name), "calls": calls}
    codec.decode_label(label)
    return label


def _relabel(connection: sa.Connection, row: Any, name: str, calls: int) -> None:
    if (name, calls) != (row.name, row.calls):
        connection.execute(
            schema.workloads.update().where(schema.workloads.c.id == row.id), _label(name, calls)
        )


def _shuffled(items: Sequence[T]) -> list[T]:
    return random.Random(0).sample(items, len(items))


def _sample(trials: list[Trial], count: int) -> list[Trial]:
    """The fastest, which sets the scale of the others, and the rest at random; still oldest first."""
    indices = _shuffled(range(len(trials)))
    fastest = min(indices, key=lambda index: trials[index].seconds or math.inf, default=None)
    indices.sort(key=lambda index: index != fastest)
    return [trials[index] for index in sorted(indices[:count])]


def _key(workload: Workload) -> dict[str, str]:
    problem, target = codec.encode_problem(workload.problem), codec.encode_target(workload.target)
    return {"problem": problem, "target": target, "cache": workload.cache}


def _rows_of_workload(table: sa.Table) -> sa.Select:
    return table.select().where(table.c.workload_id == sa.bindparam("workload"))


_TRIALS = _rows_of_workload(schema.trials).order_by(schema.trials.c.id)
_WINNER = _rows_of_workload(schema.winners)
_SETTLED = _WINNER.where(~_TRIALS.where(schema.trials.c.recorded_at > schema.winners.c.recorded_at).exists())
_DELETE_WINNER = schema.winners.delete().where(schema.winners.c.workload_id == sa.bindparam("workload"))
_OVERHEAD = _rows_of_workload(schema.overheads).with_only_columns(
    sa.func.sum(schema.overheads.c.spent_seconds)
)
_TARGET_ID = sa.select(schema.targets.c.id).where(schema.targets.c.target == sa.bindparam("target"))
_WORKLOAD = sa.select(*schema.workloads.c["id", "name", "calls"]).where(
    schema.workloads.c.problem == sa.bindparam("problem"),
    schema.workloads.c.target_id == _TARGET_ID.scalar_subquery(),
    schema.workloads.c.cache == sa.bindparam("cache"),
)
