"""The rows of `gemmtune best` and `gemmtune trials`. A query never creates a database."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from gemmtune import settings
from gemmtune.errors import GemmtuneError, warn_once
from gemmtune.problem import SIZES, Span
from gemmtune.records import codec, schema
from gemmtune.records.engine import Engine, batches
from gemmtune.records.location import Database, MissingDatabase
from gemmtune.records.values import Status, Trial, Winner
from gemmtune.shapes import COLUMNS, Shape, cells, to_row
from gemmtune.shapes.rows import READERS

Row = dict[str, Any]

_MAX_SQL_VALUES = 1000

_WORKLOAD_COLUMNS = (*COLUMNS, "device", "target", "threads", "cache")
_RESULT_COLUMNS = (*_WORKLOAD_COLUMNS, "template", "config", "status", "seconds", "gflops")
BEST_COLUMNS = (*_RESULT_COLUMNS, "baseline_gflops")
TRIAL_COLUMNS = (*_RESULT_COLUMNS, "predicted_seconds", "spent_seconds", "message", "recorded_at")


class LabelledRow(dict[str, Any]):
    """A row that keeps its shape, so that a table need not parse it back from the cells."""

    shape: Shape


class FilterError(GemmtuneError, ValueError):
    """A filter that could match nothing, whatever was stored."""


def best(*, db: Database = None, **filters: object) -> list[Row]:
    """The winner of each tuned shape, as dicts with the keys `BEST_COLUMNS`.

    A filter is a column of the shape list, or device, target, threads, cache, template or status. Its value
    is spelled as in a shape list, or is a list of such values of which any may match.
    """
    return list(_rows(db, _parse(filters), schema.winners, _best_row))


def trials(*, db: Database = None, **filters: object) -> Iterator[Row]:
    """Every measurement, shape by shape and oldest first, as dicts with the keys `TRIAL_COLUMNS`.

    The filters are those of `best`. Rows are read as they are asked for, and no lock is held in between.
    """
    return _rows(db, _parse(filters), schema.trials, _trial_row)


def _rows(
    db: Database, wanted: dict[str, list[Any]], table: sa.Table, describe: Callable[[Any, int], Row]
) -> Iterator[Row]:
    try:
        engine = Engine(db, "read")
    except MissingDatabase as missing:
        if db:
            raise
        if settings.database() != str(settings.default_database()):
            warn_once("missing database", str(missing))
        return
    with engine:
        if engine.is_empty:
            return
        columns = {"status": sa.literal(Status.OK.value), **dict(table.c.items())}  # every winner is OK
        in_sql = [columns[name].in_(wanted.pop(name)) for name in ("template", "status") if name in wanted]
        query = table.select().where(*in_sql, table.c.workload_id.in_(sa.bindparam("ids", expanding=True)))
        for batch in batches(_workloads(engine, wanted)):
            workloads = {number: (shape, row, shape.problem.flops) for number, shape, row in batch}
            for stored in engine.fetch(query.order_by(table.c.workload_id, table.c.id), ids=list(workloads)):
                shape, row, flops = workloads[stored["workload_id"]]
                with engine.passing_over_malformed():
                    labelled = LabelledRow(row, **describe(stored, flops))
                    labelled.shape = shape
                    yield labelled


def _workloads(engine: Engine, wanted: Mapping[str, list[Any]]) -> Iterator[tuple[int, Shape, Row]]:
    """The id, the shape and the columns of each workload that passes the filters."""
    query = schema.located_workloads
    for name in SIZES:  # narrowed in SQL first, since decoding takes most of a query's time
        if name in wanted and len(wanted[name]) <= _MAX_SQL_VALUES and {*map(type, wanted[name])} == {int}:
            query = query.where(schema.workloads.c[f"{name}_lo"].in_(wanted[name]))
    for stored in engine.fetch(query):
        with engine.passing_over_malformed():
            workload = codec.decode_workload(stored)
            target = workload.target
            row = to_row(shape := Shape(workload.problem, *codec.decode_label(stored)))
            row.update(device=target.device, target=target.name, threads=target.threads, cache=workload.cache)
            if all(_matches(row[name], values) for name, values in wanted.items()):
                yield stored["id"], shape, row


def _best_row(stored: codec.Columns, flops: int) -> Row:
    winner = codec.decode_winner(stored)
    return _result(winner, Status.OK, flops) | {"baseline_gflops": _gflops(flops, winner.baseline_seconds)}


def _trial_row(stored: codec.Columns, flops: int) -> Row:
    trial = codec.decode_trial(stored)
    return _result(trial, trial.status, flops) | {
        "predicted_seconds": trial.predicted_seconds,
        "spent_seconds": trial.spent_seconds,
        "message": trial.message,
        "recorded_at": codec.decode_moment(stored["recorded_at"]).isoformat(timespec="milliseconds"),
    }


def _result(result: Trial | Winner, status: Status, flops: int) -> Row:
    return {
        "template": result.template,
        "config": result.config,
        "status": status.value,
        "seconds": result.seconds,
        "gflops": _gflops(flops, result.seconds),
    }


def _gflops(flops: int, seconds: float | None) -> float | None:
    return None if seconds is None else flops / seconds / 1e9


def _matches(cell: object, values: list[Any]) -> bool:
    """A flag also asks whether a cell is filled, so that `bias=True` finds a bias of any type."""
    return any(bool(cell) == value if type(value) is bool else cell == value for value in values)


def _parse(filters: Mapping[str, object]) -> dict[str, list[Any]]:
    """For each filter, the values that a row's cell may have. A filter of None is not set."""
    for name in filters.keys() - FILTERS.keys():
        close = difflib.get_close_matches(name, FILTERS, n=1)
        hint = f"did you mean {close[0]}?" if close else f"the filters are {', '.join(FILTERS)}"
        raise FilterError(f"there is no filter called {name!r}; {hint}")
    return {
        name: [_cell(name, one) for one in _alternatives(value)]
        for name, value in filters.items()
        if value is not None
    }


def _alternatives(value: Any) -> Iterable[object]:
    return value if type(value) in (list, tuple, set, frozenset, range) else [value]  # a Span is one value


def _cell(name: str, value: object) -> object:
    text = value.__name__ if isinstance(value, type) else str(value).strip()  # a type is such as np.float32
    try:
        cell = FILTERS[name](text)
    except ValueError as error:
        raise FilterError(f"filter {name}: {text[:80]!r} {error}") from None
    return str(cell) if isinstance(cell, Span) else cell


def _one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}")
        return text.lower()

    return read


#: How each filter's value is read.
FILTERS: dict[str, Callable[[str], Any]] = {
    **READERS,
    "broadcast": lambda text: text and cells.broadcast(text),
    "activation": lambda text: text and cells.activation(text),
    "levels": lambda text: cells.spell_levels(cells.levels(text)),
    "device": _one_of("cpu", "cuda"),
    "target": str,
    "threads": cells.count,
    "cache": _one_of(*codec.CACHE_STATES),
    "template": codec.encode_text,
    "status": _one_of(*(status.value for status in Status)),
}
