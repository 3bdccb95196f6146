"""Shape lists, read from tables, other tools' files, inline shapes and dicts, and written as CSV."""

from gemmtune.shapes.findings import ShapeError
from gemmtune.shapes.rows import COLUMNS, Shape, from_row, merge_shapes, to_row
from gemmtune.shapes.sources import Source, read_shapes
from gemmtune.shapes.table import write_rows, write_shapes

__all__ = [
    "COLUMNS",
    "Shape",
    "ShapeError",
    "Source",
    "from_row",
    "merge_shapes",
    "read_shapes",
    "to_row",
    "write_rows",
    "write_shapes",
]
