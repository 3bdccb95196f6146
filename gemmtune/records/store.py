"""The tuner's memory. Each call that writes has committed when it returns."""

import json
import secrets
import time
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from gemmtune.records import codec, schema
from gemmtune.records.engine import Engine
from gemmtune.records.location import Database
from gemmtune.records.values import Trial, Winner, Workload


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
        table = schema.workloads
        ids = {}
        with self.writing() as connection:
            for workload, name, calls in labelled:
                row = self._find(connection, workload) or self._add(connection, workload, name, calls)
                label = {"name": codec.encode_text(name) or row.name, "calls": calls}
                if label != {"name": row.name, "calls": row.calls}:
                    connection.execute(table.update().where(table.c.id == row.id), label)
                ids[workload] = row.id
        self._ids |= ids

    def add_trial(self, workload: Workload, trial: Trial) -> None:
        row = self._event(workload) | codec.encode_trial(trial)
        codec.decode_trial(row)  # what could not be read back is not written
        with self.writing() as connection:
            connection.execute(schema.trials.insert(), row)

    def trials(self, workload: Workload) -> list[Trial]:
        """Oldest first."""
        with self.reading() as connection:
            rows = connection.execute(_TRIALS, {"workload": self._id(workload)}).mappings().all()
            return [codec.decode_trial(row) for row in rows]

    def set_winner(self, workload: Workload, winner: Winner) -> None:
        """Replaces any stored winner, which the caller has timed beside this one."""
        row = self._event(workload) | codec.encode_winner(winner)
        codec.decode_winner(row)
        with self.writing() as connection:
            old = lock_winner(connection, row["workload_id"])
            replaces = [*codec.decode_tokens(old["replaces"]), old["token"]] if old else []
            put_winner(connection, row | {"replaces": json.dumps(replaces)})

    def winner(self, workload: Workload) -> Winner | None:
        with self.reading() as connection:
            row = connection.execute(_WINNER, {"workload": self._id(workload)}).mappings().first()
            return codec.decode_winner(row) if row else None

    def add_overhead(self, workload: Workload, seconds: float) -> None:
        """Records time that the workload took outside its trials, such as its finals."""
        row = self._event(workload) | {"spent_seconds": float(seconds)}
        with self.writing() as connection:
            connection.execute(schema.overheads.insert(), row)

    def overhead_seconds(self, workload: Workload) -> float:
        with self.reading() as connection:
            return connection.scalar(_OVERHEAD, {"workload": self._id(workload)}) or 0.0

    def history(self, device: str, limit: int = 5000) -> dict[Workload, list[Trial]]:
        """At most `limit` trials of this device, on any target, for the cost model to learn from."""
        query = schema.located_workloads.where(schema.targets.c.device == device)
        history = {}
        with self.reading() as connection:
            for row in connection.execute(query.order_by(schema.workloads.c.id.desc())).mappings().all():
                if limit <= 0:
                    break
                workload = codec.decode_workload(row)
                if trials := self.trials(workload)[:limit]:
                    history[workload] = trials
                    limit -= len(trials)
        return history

    def _event(self, workload: Workload) -> dict[str, Any]:
        if self._id(workload) is None:
            self.register(workload)
        return {"workload_id": self._ids[workload], "token": secrets.randbits(63), "recorded_at": time.time()}

    def _id(self, workload: Workload) -> int | None:
        if workload not in self._ids:
            with self.reading() as connection:
                if row := self._find(connection, workload):
                    self._ids[workload] = row.id
        return self._ids.get(workload)

    def _find(self, connection: sa.Connection, workload: Workload) -> Any:
        return connection.execute(_WORKLOAD, _key(workload)).first()

    def _add(self, connection: sa.Connection, workload: Workload, name: str, calls: int) -> Any:
        key, target, problem = _key(workload), workload.target, workload.problem
        target_row = {
            "target": key["target"],
            "target_name": codec.encode_text(target.name),
            "device": target.device,
        }
        codec.decode_workload(key | target_row)
        connection.execute(self.insert_new(schema.targets), target_row)
        row = {
            "target_id": connection.scalar(_TARGET_ID, {"target": key["target"]}),
            "problem": key["problem"],
            "cache": workload.cache,
            "name": codec.encode_text(name),
            "calls": calls,
            "dtype": problem.dtype,
            **dict(zip(codec.BOUNDS, codec.problem_bounds(problem), strict=True)),
        }
        connection.execute(self.insert_new(schema.workloads), row)
        return self._find(connection, workload)


def lock_winner(connection: sa.Connection, workload_id: int) -> sa.RowMapping | None:
    """A workload's winner, which no other process can change until the transaction ends."""
    table = schema.workloads
    connection.execute(sa.select(table.c.id).where(table.c.id == workload_id).with_for_update(key_share=True))
    return connection.execute(_WINNER, {"workload": workload_id}).mappings().first()


def put_winner(connection: sa.Connection, row: dict[str, Any]) -> None:
    connection.execute(schema.winners.delete().where(schema.winners.c.workload_id == row["workload_id"]))
    connection.execute(schema.winners.insert(), row)


def _key(workload: Workload) -> dict[str, str]:
    problem, target = codec.encode_problem(workload.problem), codec.encode_target(workload.target)
    return {"problem": problem, "target": target, "cache": workload.cache}


def _rows_of_workload(table: sa.Table) -> sa.Select:
    return table.select().where(table.c.workload_id == sa.bindparam("workload"))


_TRIALS = _rows_of_workload(schema.trials).order_by(schema.trials.c.id)
_WINNER = _rows_of_workload(schema.winners)
_OVERHEAD = _rows_of_workload(schema.overheads).with_only_columns(
    sa.func.sum(schema.overheads.c.spent_seconds)
)
_TARGET_ID = sa.select(schema.targets.c.id).where(schema.targets.c.target == sa.bindparam("target"))
_WORKLOAD = sa.select(schema.workloads.c["id", "name", "calls"]).where(
    schema.workloads.c.problem == sa.bindparam("problem"),
    schema.workloads.c.target_id == _TARGET_ID.scalar_subquery(),
    schema.workloads.c.cache == sa.bindparam("cache"),
)
