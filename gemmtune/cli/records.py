"""The commands that read and copy records: `best`, `trials`, `report` and `merge`."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from gemmtune.cli.options import Database, Format, OutputFormat, markup_file, print_data, takes_filters
from gemmtune.cli.terminal import (
    Column,
    counted,
    duration,
    figure,
    knobs,
    note,
    print_table,
    printable,
    ratio,
)
from gemmtune.errors import GemmtuneError

Row = dict[str, Any]


@takes_filters
def best(filters: Row, form: OutputFormat = Format.TABLE, db: Database = None) -> None:
    """Print the winner for each shape. As CSV, the output is itself a shape list."""
    from gemmtune.records import queries

    def outcome(row: Row) -> tuple[str, ...]:
        baseline = row["baseline_gflops"]
        return figure(baseline), ratio(row["gflops"], baseline), knobs(row["config"])

    columns = [Column("baseline", is_number=True), Column("speed-up", is_number=True), Column("config")]
    _print(queries.best(db=db, **filters), filters, form, queries.BEST_COLUMNS, columns, outcome)


@takes_filters
def trials(filters: Row, form: OutputFormat = Format.TABLE, db: Database = None) -> None:
    """Print every measurement, failures too."""
    from gemmtune.records import queries

    def outcome(row: Row) -> tuple[str, ...]:
        cause = row["message"].partition("\n")[0]
        return row["status"], knobs(row["config"]) + (cause and f"  ({cause})")

    columns = [Column("status"), Column("config")]
    _print(queries.trials(db=db, **filters), filters, form, queries.TRIAL_COLUMNS, columns, outcome)


def _print(
    rows: Iterable[Row],
    filters: Row,
    form: Format,
    names: Sequence[str],
    outcome_columns: list[Column],
    outcome: Callable[[Row], tuple[str, ...]],
) -> None:
    rows = iter(rows)
    first = list(itertools.islice(rows, 1))  # a database that cannot be read fails before any output
    if not first:
        note(f"Nothing to show: {_why_nothing(filters)}")
    rows = itertools.chain(first, rows)
    if form is not Format.TABLE:
        return print_data(rows, names, form)
    columns = [Column("shape"), Column("on"), Column("template")]
    columns += [Column("time", is_number=True), Column("GFLOP/s", is_number=True), *outcome_columns]
    print_table(columns, (_measurement(row) + outcome(row) for row in rows))


def _measurement(row: Any) -> tuple[str, ...]:
    where = f"cpu x{row['threads']}" if row["device"] == "cpu" else row["target"]
    where += " cold" * (row["cache"] == "cold")
    return str(row.shape), where, row["template"], duration(row["seconds"]), figure(row["gflops"])


def _why_nothing(filters: Row) -> str:
    is_filtered = any(value is not None for value in filters.values())
    return (
        "no record matches the filters" if is_filtered else "there are no records; `gemmtune tune` makes them"
    )


@takes_filters
def report(
    filters: Row,
    output: Annotated[
        Path,
        typer.Option(
            "-o", "--output", metavar="FILE", callback=markup_file, dir_okay=False, help="The page."
        ),
    ] = Path("report.html"),
    db: Database = None,
) -> None:
    """Write one page of plots, which works offline."""
    from gemmtune.report import read_searches, render

    searches = read_searches(db, filters)
    if not searches:
        raise GemmtuneError(f"nothing to report: {_why_nothing(filters)}")
    output.write_text(render(searches), encoding="utf-8")
    note(f"Wrote {output}: {counted(len(searches), 'shape')}")


def merge(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A database's file or URL.")],
    best_only: Annotated[
        bool, typer.Option("--best", help="Copy only the winners, which is all a server needs.")
    ] = False,
    db: Database = None,
) -> None:
    """Copy the records of SOURCE into --db. It is safe to repeat."""
    from gemmtune.records import location
    from gemmtune.records.merge import merge as merge_records

    if not source.strip():
        raise GemmtuneError("SOURCE is empty; give a database's file or URL")
    added = merge_records(source, db, best_only=best_only)
    counts = (
        counted(added.workloads, "shape"),
        counted(added.trials, "trial"),
        counted(added.winners, "winner"),
    )
    print(printable(f"Added {counts[0]}, {counts[1]} and {counts[2]} to {location.locate(db)}"))
