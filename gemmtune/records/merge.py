"""Copies records from one database into another."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from gemmtune.records import codec, schema
from gemmtune.records.engine import Engine, batches
from gemmtune.records.location import Database
from gemmtune.records.store import adopt_workload, put_winner, winner_row
from gemmtune.records.values import Workload

_DECODERS: dict[sa.Table, Callable[[codec.Columns], object]] = {
    schema.winners: codec.decode_winner,
    schema.trials: codec.decode_trial,
    schema.overheads: codec.decode_spent,
}


@dataclass(frozen=True)
class Merged:
    """How many rows a merge added. A winner that replaced another counts."""

    workloads: int = 0
    trials: int = 0
    winners: int = 0


def merge(source: Database, destination: Database = None, *, best_only: bool = False) -> Merged:
    """Adds what the destination lacks, creating it if need be. With `best_only`, just the winners.

    Each transaction copies a few workloads whole, so a tuner never waits long on either database,
    and a merge that was interrupted is finished by running it again.
    """
    added: Counter[str] = Counter()
    with Engine(source, "read") as origin, Engine(destination, "write") as home:
        for batch in batches(_workloads(origin, best_only)):
            ids = [source_id for source_id, *_ in batch]
            # Winners are read first, so that the trial behind each is there to be read too.
            tables = [schema.winners] if best_only else [schema.winners, schema.trials, schema.overheads]
            rows = {table: list(_sound_rows(origin, table, ids)) for table in tables}
            with home.writing() as connection:
                new_ids = {}
                for source_id, workload, label in batch:
                    new_ids[source_id], is_new = adopt_workload(connection, workload, *label)
                    added["workloads"] += is_new
                for table in tables:
                    moved = [_moved(row, new_ids) for row in rows[table]]
                    if table is schema.winners:
                        added["winners"] += sum(_offer_winner(connection, row) for row in moved)
                    else:
                        added[table.name] += _add_new(connection, table, moved)
    return Merged(added["workloads"], added["trials"], added["winners"])


def _workloads(origin: Engine, best_only: bool) -> Iterator[tuple[int, Workload, tuple[str, int]]]:
    query = schema.located_workloads
    if best_only:
        query = query.where(schema.workloads.c.id.in_(sa.select(schema.winners.c.workload_id)))
    for row in [] if origin.is_empty else origin.fetch(query):
        with origin.passing_over_malformed():
            yield row["id"], codec.decode_workload(row), codec.decode_label(row)


def _sound_rows(origin: Engine, table: sa.Table, workload_ids: list[int]) -> Iterator[codec.Columns]:
    """Damage is not spread."""
    for row in origin.fetch(_rows_of(table, workload_ids)):
        with origin.passing_over_malformed():
            codec.decode_token(row["token"])
            codec.decode_moment(row["recorded_at"])
            codec.decode_tokens(row.get("replaces", "[]"))
            _DECODERS[table](row)
            yield row


def _rows_of(table: sa.Table, workload_ids: Any) -> sa.Select:
    return table.select().where(table.c.workload_id.in_(workload_ids)).order_by(table.c.id)


def _moved(row: codec.Columns, new_ids: dict[int, int]) -> dict[str, Any]:
    moved = {**row, "workload_id": new_ids[row["workload_id"]]}
    del moved["id"]
    return moved


def _add_new(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> int:
    held = _rows_of(table, {row["workload_id"] for row in rows})
    keys = set(map(tuple, connection.execute(held.with_only_columns(*table.c["workload_id", "token"]))))
    new = [row for row in rows if (row["workload_id"], row["token"]) not in keys]
    if new:
        connection.execute(table.insert(), new)
    return len(new)


def _offer_winner(connection: sa.Connection, offered: dict[str, Any]) -> bool:
    if is_taken := _prevails(offered, winner_row(connection, offered["workload_id"])):
        put_winner(connection, offered)
    return is_taken


def _prevails(offered: codec.Columns, held: codec.Columns | None) -> bool:
    """A winner beats those that it replaced, since it was timed beside them. Otherwise `_rank` decides."""
    if held is None:
        return True
    try:
        held_rank, replaced_by_held = _rank(held), codec.decode_tokens(held["replaces"])
    except codec.MalformedRecord:
        return True
    if held["token"] in codec.decode_tokens(offered["replaces"]):
        return True
    return offered["token"] not in replaced_by_held and _rank(offered) > held_rank


def _rank(row: codec.Columns) -> tuple[float, float, int]:
    """The gain over the baseline comes first: unlike a time, it does not move with the machine's load."""
    winner = codec.decode_winner(row)
    gain = (winner.baseline_seconds or winner.seconds) / winner.seconds
    return gain, -winner.seconds, codec.decode_token(row["token"])
