"""A shape on the command line: `12x128x128x64`, or `?x1x128x1..4096:bf16,transpose_b,bias,relu`."""

import re

from gemmtune.problem import ACTIVATIONS, SIZES
from gemmtune.shapes.columns import column_named
from gemmtune.shapes.findings import ShapeError, quoted

_SHAPE = re.compile(r"([\d?.-]*[\d?](?:[x×][\d?.-]*)+)(?:[:,\s](.*))?", re.IGNORECASE | re.DOTALL)


def looks_inline(text: str) -> bool:
    return _SHAPE.fullmatch(text.strip()) is not None


def read_inline(text: str) -> dict[str, str]:
    """The row for text that `looks_inline`. It reads what `str(problem)` writes, too."""
    match = _SHAPE.fullmatch(text.strip())
    assert match is not None
    sizes = re.split("[xX×]", match[1])
    if len(sizes) not in (3, 4) or not all(sizes):
        raise ShapeError("an inline shape is BATCHxMxNxK or MxNxK, such as 12x128x128x64")
    row = dict(zip(SIZES[-len(sizes) :], sizes, strict=True))
    for word in filter(None, re.split(r"[:,\s]", match[2] or "")):
        heading, equals, value = word.partition("=")
        if column := column_named(heading):
            setting = {column: value if equals else "true"}
        elif equals:
            raise ShapeError(f"{quoted(heading)} is not a column of a shape list")
        elif word.lower() in ACTIVATIONS:
            setting = {"activation": word}
        else:
            setting = dict(zip(("dtype", "out_dtype"), word.split("->", 1), strict=False))
        if repeated := setting.keys() & row.keys():
            raise ShapeError(f"{quoted(word)} is no column's name, or gives {min(repeated)} a second time")
        row |= setting
    return row
