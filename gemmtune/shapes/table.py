"""The shape list as delimited text."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO

from gemmtune.shapes.columns import check_headings, column_named, ignoring
from gemmtune.shapes.findings import Findings, ShapeError, quoted, warn
from gemmtune.shapes.rows import COLUMNS, REQUIRED, Shape, to_row

MAX_COLUMNS = 200
MAX_TITLE_LINES = 100

_DELIMITERS = ",;\t"
#: The columns that a written list always has. The others appear where a shape uses them.
_USUAL_COLUMNS = COLUMNS[: COLUMNS.index("calls") + 1]
_TRAILING_COMMENT = re.compile(r"(^|\s)#\s")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
#: Text that a spreadsheet would run, or that would read back as a comment. An apostrophe keeps it text.
_NEEDS_GUARD = re.compile(r"'*[=+\-@#\t\r]")


def read_table(lines: Sequence[str], file: str, findings: Findings) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row, with its place."""
    start, delimiter = _find_header(lines, file)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    headings: list[str] = []
    columns: list[str | None] = []
    sum_of_m = 0
    while True:
        place = f"{file}, line {start + reader.line_num + 1}"
        try:
            row = [cell.strip() for cell in next(reader)]
            if not headings:
                headings, columns = row, [column_named(heading) for heading in row]
                _check_header(headings, file)
            elif any(row) and row != headings:  # lists joined end to end repeat their header
                cells = _name_cells(row, headings, columns)
                if _TOTAL.fullmatch(cells.get("name", "")) and cells.get("m") == str(sum_of_m):
                    raise ShapeError("this row adds up those above it, and is no shape; delete it")
                sum_of_m += int(cells["m"]) if re.fullmatch("[0-9]{1,18}", cells.get("m", "")) else 0
                yield place, cells
        except StopIteration:
            return
        except csv.Error as error:
            raise ShapeError(f"{place}: {error}; is a quotation mark left open?") from None
        except ShapeError as error:
            findings.add(place, error)
            if row is headings:
                return


def _find_header(lines: Sequence[str], file: str) -> tuple[int, str]:
    """The line that names most columns, m, n and k among them, and the delimiter that makes it do so."""
    best: tuple[set[str | None], int] = (set(), 0)
    filled = (index for index, line in enumerate(lines) if line.strip())
    for index, _ in zip(filled, range(MAX_TITLE_LINES), strict=False):
        for delimiter in _DELIMITERS:
            headings = lines[index].split(delimiter, MAX_COLUMNS)
            named = {column_named(heading.strip().strip('"')) for heading in headings} - {None}
            if named.issuperset(REQUIRED):
                return index, delimiter
            if len(named) > len(best[0]):
                best = named, index
    named, index = best
    if len(named) < 2:
        raise ShapeError(
            f"{file}: no header names the columns m, n and k, between commas, semicolons or tabs"
        )
    missing = [column for column in REQUIRED if column not in named]
    raise ShapeError(f"{file}, line {index + 1}: the header has no column {' or '.join(missing)}")


def _check_header(headings: list[str], file: str) -> None:
    if len(headings) > MAX_COLUMNS:
        raise ShapeError(f"more than the limit of {MAX_COLUMNS} columns")
    if unknown := check_headings(headings):
        warn(file, ignoring(unknown))


def _name_cells(row: list[str], headings: list[str], columns: list[str | None]) -> dict[str, str]:
    named = {}
    width = max(index for index, heading in enumerate(headings) if heading) + 1
    for index, cell in enumerate(row):
        column = columns[index] if index < width else None
        if re.search(r"[\r\n].*[,;\t].*[,;\t]", cell):
            raise ShapeError(f"column {column or index + 1}: an open quotation mark swallows the next rows")
        if column == "name":
            named[column] = cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell) else cell
        elif column or index >= width:
            cell, *comment = _TRAILING_COMMENT.split(cell, maxsplit=1)
            if column:
                named[column] = cell
            elif cell:
                raise ShapeError(f"column {index + 1}: {quoted(cell)} lies beyond the header's last column")
            if comment:
                break
    return named


def write_shapes(shapes: Iterable[Shape], stream: TextIO) -> None:
    """Writes a shape list to a stream opened with `newline=""`."""
    rows = [to_row(shape) for shape in shapes]
    used = [
        c for c in COLUMNS if c in _USUAL_COLUMNS or any(_cell(row[c]) not in ("", "false") for row in rows)
    ]
    write_rows(rows, used, stream)


def write_rows(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], stream: TextIO) -> None:
    """Writes CSV, a row at a time, in which no text is a formula to a spreadsheet."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _NEEDS_GUARD.match(value) else value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, dict | list | tuple):
        return json.dumps(value)
    return "" if value is None else value
