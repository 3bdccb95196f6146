"""Text for people: messages, tables and a line of progress. Users' text is never markup or a control code."""

import itertools
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid
from rich.text import Text

from gemmtune.shapes import Shape
from gemmtune.target import Target

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
#: What follows the user in a URL, up to the last @ or, if a message cut that off, the word's end; but not a
#: port, nor the placeholder in an example.
_PASSWORD = re.compile(r"(\w:/+[^:/\s]*:)(?!PASSWORD@)(?:.*(?=@)|(?!\d+\b)\S+)|(password=)[^\s&]+")
_ROWS_MEASURED = 2000


def printable(text: str) -> str:
    return text if text.isprintable() else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def complain(kind: str, message: str) -> None:
    """A message may quote an argument, and a database's URL may have been given in the wrong place."""
    for line in message.splitlines():
        note(f"gemmtune: {kind}: " + _PASSWORD.sub(r"\1\2***", line))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = next(
        (step for step in ((1, "s"), (1e3, "ms"), (1e6, "us")) if seconds * step[0] >= 1), (1e9, "ns")
    )
    return f"{figure(seconds * scale)} {unit}"


def figure(value: float | None) -> str:
    """Three significant digits, or all of the whole part."""
    return "-" if value is None else f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def ratio(value: float | None, base: float | None) -> str:
    return f"{value / base:.2f}x" if value and base else "-"


def knobs(config: Mapping[str, Any]) -> str:
    return " ".join(f"{knob}={value}" for knob, value in config.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def labels(shapes: Sequence[Shape]) -> dict[Shape, str]:
    """A name alone where that tells the shapes apart, which keeps tables narrow."""
    uses = Counter(shape.name for shape in shapes)
    return {shape: shape.name if shape.name and uses[shape.name] == 1 else str(shape) for shape in shapes}


def machine(target: Target) -> str:
    return f"{target.name} ({counted(target.threads, 'thread')})" if target.device == "cpu" else target.name


class Column(NamedTuple):
    heading: str
    width: int = 0
    is_number: bool = False


class Table:
    """Prints a row at a time, so that results show as they come and a long listing takes no memory."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = [column._replace(width=max(column.width, len(column.heading))) for column in columns]
        self._is_started = False

    def print(self, *cells: str) -> None:
        if not self._is_started:
            self._is_started = True
            self.print(*(column.heading for column in self._columns))
        padded = []
        for text, (_, width, is_number) in zip(map(printable, cells), self._columns, strict=True):
            width += 0 if text.isascii() else len(text) - cell_len(text)
            padded.append(text.rjust(width) if is_number else text.ljust(width))
        print("  ".join(padded).rstrip())


def widest(texts: Iterable[str]) -> int:
    return max((cell_len(printable(text)) for text in texts), default=0)


def print_table(columns: Sequence[Column], rows: Iterable[Sequence[str]]) -> None:
    """The first rows set the widths."""
    rows = iter(rows)
    first = list(itertools.islice(rows, _ROWS_MEASURED))
    table = Table(
        [column._replace(width=widest(row[i] for row in first)) for i, column in enumerate(columns)]
    )
    for row in itertools.chain(first, rows):
        table.print(*row)


class StatusLine:
    """Progress on standard error: one line redrawn on a terminal, or a line now and then in a log.

    It has no thread of its own, which would draw while a kernel is being timed.
    """

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._is_terminal = console.is_interactive and sys.stderr.isatty()
        self._due = 0.0

    def show(self, text: str, fraction: float | None = None) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (0.1 if self._is_terminal else 10)
        if not self._is_terminal:
            return note(text)
        line = Grid.grid(padding=(0, 1))
        line.add_row(
            ProgressBar(total=None if fraction is None else 1, completed=fraction or 0, width=12),
            Text(printable(text), no_wrap=True, overflow="ellipsis"),
        )
        self._live.start()
        self._live.update(line, refresh=True)

    def clear(self) -> None:
        """Makes way for a line of results."""
        self._live.stop()

    def __enter__(self) -> "StatusLine":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.clear()
