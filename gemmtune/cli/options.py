"""Arguments and options that several commands share."""

import contextlib
import functools
import inspect
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import gemmtune
from gemmtune.shapes import COLUMNS, Shape, cells, read_shapes, write_rows
from gemmtune.shapes.rows import READERS

Command = Callable[..., None]


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter(f"{value} is not a positive number.")
    return value


Database = Annotated[
    str | None,
    typer.Option(
        "--db", metavar="FILE|URL", help="The records. Default: GEMMTUNE_DB, or the user's data folder."
    ),
]
Device = Annotated[Literal["cpu", "cuda"], typer.Option(case_sensitive=False, help="Where kernels run.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="CPU threads. Default: as many as matmul would use.")
]
OutputFormat = Annotated[Format, typer.Option("--format", case_sensitive=False, help="What to print.")]


def print_data(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], form: Format) -> None:
    """Prints CSV, or one JSON array with an object a line, without holding the rows."""
    if form is Format.CSV:
        return write_rows(rows, columns, sys.stdout)
    opening = "["
    for row in rows:
        sys.stdout.write(f"{opening}\n{json.dumps(row)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def markup_file(path: Path | None) -> Path | None:
    """Refuses, before any work is done, a path that cannot take a page or a chart, or holds other data."""
    if path is None:
        return None
    if not path.absolute().parent.is_dir():
        raise typer.BadParameter(f"the folder {path.parent} does not exist.")
    if path.is_file():
        with path.open("rb") as existing:
            if existing.read(64).lstrip()[:1] not in (b"", b"<"):
                raise typer.BadParameter(f"{path} is not a page or a chart, so it is not overwritten.")
    return path


@contextlib.contextmanager
def dispatching_from(db: str | None, threads: int | None) -> Iterator[None]:
    """Sets the variables that dispatch reads, in this process and in those that it starts."""
    chosen = {"GEMMTUNE_DB": db, "GEMMTUNE_NUM_THREADS": threads}
    before = {name: os.environ.get(name) for name, value in chosen.items() if value}
    os.environ.update({name: str(chosen[name]) for name in before})
    gemmtune.reload()
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
        gemmtune.reload()


def takes_shapes(command: Command) -> Command:
    """Gives a command the argument SHAPES, and options for its defaults, in place of its first parameter."""

    def read(shapes: list[str], **defaults: object) -> list[Shape]:
        return read_shapes(shapes, defaults)

    def default(name: str, kind: Any, what: str, **settings: Any) -> inspect.Parameter:
        panel = "For shapes that do not say"
        option = typer.Option(_flag(name), help=what, rich_help_panel=panel, **settings)
        return _parameter(name, kind, option, default=None)

    about = (
        "Shape lists, TunableOp files, AutoTVM logs, or inline shapes such as 12x128x128x64 (batch, M, N, K)."
    )
    parameters = [
        _parameter("shapes", list[str], typer.Argument(metavar="SHAPES", help=about)),
        default("dtype", str | None, "The type of A, such as bf16.", callback=_dtype, metavar="TYPE"),
        default("transpose_a", bool | None, "A is stored K by M."),
        default("transpose_b", bool | None, "B is stored N by K."),
    ]
    return _expand_first_parameter(command, parameters, read)


def _dtype(text: str | None) -> str | None:
    try:
        return text and cells.dtype(text)
    except ValueError as error:
        raise typer.BadParameter(f"{text!r} {error}.") from None


#: The filters beyond a shape's columns.
_RECORD_FILTERS = {
    "device": "cpu or cuda.",
    "target": "The processor's name.",
    "threads": "The threads that it was tuned on.",
    "cache": "warm or cold.",
    "template": "The kernel family.",
    "status": "ok, or a failure such as timeout.",
}


def takes_filters(command: Command) -> Command:
    """Gives a command an option for each filter, in place of its first parameter."""

    def parameter(name: str) -> inspect.Parameter:
        panel = "Filters, spelled as in a shape list; repeat one to match any of its values"
        if READERS.get(name) in (cells.flag, cells.alpha, cells.beta, cells.bias):
            flags = f"{_flag(name)}/{_flag(f'no_{name}')}"
            return _parameter(name, bool | None, typer.Option(flags, rich_help_panel=panel), default=None)
        option = typer.Option(
            _flag(name), metavar="VALUE", help=_RECORD_FILTERS.get(name), rich_help_panel=panel
        )
        return _parameter(name, list[str] | None, option, default=None)

    return _expand_first_parameter(command, list(map(parameter, (*COLUMNS, *_RECORD_FILTERS))), dict)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _parameter(name: str, kind: Any, info: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info]
    )


def _expand_first_parameter(
    command: Command, added: list[inspect.Parameter], build: Callable[..., Any]
) -> Command:
    """Typer reads options from a signature, and has no way of its own to share a group of them."""

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        first = build(**{parameter.name: given.pop(parameter.name) for parameter in added})
        command(first, **given)

    _, *own = inspect.signature(command).parameters.values()
    expanded.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *added]}
    return expanded
