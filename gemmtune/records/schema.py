"""The tables. A change here needs a revision in `migrations/versions` and an entry in `location.FORMATS`."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

from gemmtune.records.codec import BOUNDS

# Constraints have names, so that a migration can refer to them.
metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)

_ID = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers rows only in an INTEGER, of 64 bits


def _required(kind: Any, *names: str) -> list[Column]:
    return [Column(name, kind, nullable=False) for name in names]


def _event() -> list[Column]:
    """What a workload's rows share. The random token stays with a row when a merge gives it another id."""
    return [
        Column("workload_id", ForeignKey("workloads.id"), nullable=False),
        Column("token", BigInteger, nullable=False),
        Column("recorded_at", Double, nullable=False),  # seconds since 1970
    ]


def _kernel() -> list[Column]:
    return _required(Text, "template", "config", "digest", "compiler", "samples")


#: Marks the database as ours. Its one row names the release that last changed the format.
mark = Table("gemmtune", metadata, *_required(Text, "release"))

targets = Table(
    "targets",
    metadata,
    Column("id", _ID, primary_key=True),
    *_required(Text, "target", "target_name", "device"),
    UniqueConstraint("target"),
)

workloads = Table(
    "workloads",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("target_id", ForeignKey("targets.id"), nullable=False),
    *_required(Text, "problem", "cache", "name", "dtype"),
    *_required(BigInteger, "calls", *BOUNDS),
    UniqueConstraint("problem", "target_id", "cache"),
)

trials = Table(
    "trials",
    metadata,
    Column("id", _ID, primary_key=True),
    *_event(),
    *_required(Text, "status", "message"),
    Column("seconds", Double),
    Column("predicted_seconds", Double),
    Column("spent_seconds", Double, nullable=False),
    *_kernel(),
    UniqueConstraint("workload_id", "token"),
)

#: Time that a workload took outside its trials, such as its finals.
overheads = Table(
    "overheads",
    metadata,
    Column("id", _ID, primary_key=True),
    *_event(),
    Column("spent_seconds", Double, nullable=False),
    UniqueConstraint("workload_id", "token"),
)

winners = Table(
    "winners",
    metadata,
    Column("id", _ID, primary_key=True),
    *_event(),
    Column("seconds", Double, nullable=False),
    Column("baseline_seconds", Double),
    *_kernel(),
    Column("replaces", Text, nullable=False),  # the tokens of the winners before it
    UniqueConstraint("workload_id"),
)

#: Each workload's row, with the columns of its target.
located_workloads = (
    workloads.join(targets)
    .select()
    .with_only_columns(workloads, targets.c.target, targets.c.target_name, targets.c.device)
    .order_by(workloads.c.id)
)
