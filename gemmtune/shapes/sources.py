"""From whatever the user names (files, inline shapes, dicts) to one list of shapes."""

import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gemmtune.problem import Problem
from gemmtune.shapes import foreign
from gemmtune.shapes.columns import check_headings, column_named, ignoring
from gemmtune.shapes.findings import Findings, ShapeError, quoted, warn
from gemmtune.shapes.inline import looks_inline, read_inline
from gemmtune.shapes.rows import Shape, from_row, merge_shapes
from gemmtune.shapes.table import read_table

MAX_FILE_BYTES = 128 * 2**20
MAX_ROWS = 200_000

#: A comment, which a spreadsheet may have quoted, or the fence round text pasted from Markdown.
#: A spreadsheet's error values, such as #N/A, are bad cells and not comments.
_COMMENT = re.compile(r'\s*("?#(?!N/A|[A-Z/0]+[!?])|```\w*\s*$)')

Source = str | os.PathLike[str] | Mapping[str, Any] | Shape | Problem


def read_shapes(
    sources: Source | Iterable[Source], defaults: Mapping[str, object] | None = None
) -> list[Shape]:
    """The distinct shapes of one source or several. `defaults` fill the cells that a row leaves empty.

    Raises `ShapeError` with every fault of every source.
    """
    one = isinstance(sources, str | bytes | Mapping) or not isinstance(sources, Iterable)
    listed: list[Any] = [sources] if one else list(itertools.islice(sources, MAX_ROWS + 1))  # type: ignore[arg-type]
    if len(listed) > MAX_ROWS:
        raise ShapeError(f"more than the limit of {MAX_ROWS:,} shapes")
    findings = Findings()
    _check_keys(source for source in listed if isinstance(source, Mapping))
    shapes = []
    for index, source in enumerate(listed):
        if isinstance(source, Shape | Problem):
            shapes.append(source if isinstance(source, Shape) else Shape(source))
            continue
        for place, row in _rows(source, f"shapes[{index}]", findings):
            filled = {column: value for column, value in row.items() if not _is_blank(value)}
            try:
                shapes.append(from_row({**(defaults or {}), **filled}))
            except ShapeError as error:
                findings.add(place, error)
    findings.raise_any()
    return merge_shapes(shapes)


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _check_keys(rows: Iterable[Mapping[str, Any]]) -> None:
    unknown: dict[str, None] = {}
    for keys in dict.fromkeys(tuple(map(str, row)) for row in rows):
        unknown |= dict.fromkeys(check_headings(keys))
    if unknown:
        warn("shapes", ignoring(unknown))


def _rows(source: object, place: str, findings: Findings) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if isinstance(source, Mapping):
        yield place, {column_named(str(key)) or "": value for key, value in source.items()}
    elif isinstance(source, str) and looks_inline(source) and not os.path.exists(source):
        try:
            yield quoted(source), read_inline(source)
        except ShapeError as error:
            findings.add(quoted(source), error)
    elif isinstance(source, str | os.PathLike):
        try:
            yield from _file_rows(os.fspath(source), findings)
        except ShapeError as error:
            findings.faults += error.faults
    else:
        raise TypeError(f"{place} must be a path, an inline shape or a dict, not {type(source).__name__}")


def _file_rows(file: str, findings: Findings) -> Iterator[tuple[str, Mapping[str, Any]]]:
    lines = ["" if _COMMENT.match(line) else line for line in _read_lines(file)]
    read = foreign.reader_for(lines)
    rows = foreign.read_lines(read, lines, file, findings) if read else read_table(lines, file, findings)
    faults_before, is_empty = len(findings.faults), True
    for row in rows:
        is_empty = False
        yield row
    if is_empty and len(findings.faults) == faults_before:
        raise ShapeError(f"{file}: it holds no shapes")


def _read_lines(file: str) -> list[str]:
    try:
        with open(file, "rb") as stream:
            # A pipe has no size to ask for, so the read is bounded too.
            too_large = os.fstat(stream.fileno()).st_size > MAX_FILE_BYTES
            content = b"" if too_large else stream.read(MAX_FILE_BYTES + 1)
    except (FileNotFoundError, ValueError):
        raise ShapeError(f"{file!r} is neither a file nor an inline shape such as 12x128x128x64") from None
    except OSError as error:
        raise ShapeError(f"{file}: {error.strerror}") from None
    if too_large or len(content) > MAX_FILE_BYTES:
        raise ShapeError(f"{file}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ShapeError(f"{file}, line {line}: not UTF-8 text; save it as CSV in UTF-8") from None
    lines = list(itertools.islice(io.StringIO(text, newline=""), MAX_ROWS + 2))
    if len(lines) > MAX_ROWS + 1:  # and a header
        raise ShapeError(f"{file}: more than the limit of {MAX_ROWS:,} rows")
    if not text.strip():
        raise ShapeError(f"{file}: it is empty")
    return lines
