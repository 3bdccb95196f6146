"""Which column a heading names."""

import difflib
import re
from collections.abc import Iterable

from gemmtune.shapes.findings import ShapeError, quoted
from gemmtune.shapes.rows import COLUMNS

#: What `best`, `trials` and `bench` add to a shape's columns, so that their output reads back quietly.
_RESULT_COLUMN = re.compile(
    r"device|target|threads|cache|template|config|origin|status|message|speedup|recorded_at"
    r"|(\w+_)?(seconds|gflops)",
    re.IGNORECASE,
)

#: Other tools' words for our columns, which no measure of spelling would connect with them.
_LOOKALIKES = {
    "batch": ("b", "bs", "bsz", "nbatch", "batches", "batch_size", "batch_count", "batch_dim", "num_batches"),
    "dtype": ("type", "data_type", "precision", "a_dtype", "in_dtype", "input_dtype"),
    "out_dtype": ("c_dtype", "result_dtype"),
    "transpose_a": ("ta", "trans_a", "a_t", "op_a", "a_transposed", "trans", "layout"),
    "transpose_b": ("tb", "trans_b", "b_t", "op_b", "b_transposed"),
    "broadcast": ("bcast",),
    "calls": ("count", "num_calls"),
    "activation": ("act", "epilogue"),
    "allow_tf32": ("tf32",),
}


def _letters(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading.lower())


_KNOWN = {_letters(column): column for column in COLUMNS}
_MEANT = {_letters(word): column for column, words in _LOOKALIKES.items() for word in (column, *words)}
_SPELLINGS = [_letters(column) for column in COLUMNS]


def column_named(heading: str) -> str | None:
    """The known column, whatever the letter case and with spaces or hyphens for underscores."""
    return _KNOWN.get(_letters(heading))


def _near_miss(heading: str) -> str | None:
    letters = _letters(heading)
    if letters in _MEANT:
        return _MEANT[letters]
    close = difflib.get_close_matches(letters, _SPELLINGS, n=1, cutoff=0.8)
    anagrams = [known for known in _SPELLINGS if sorted(known) == sorted(letters) and known != "name"]
    return next((_KNOWN[known] for known in close + anagrams), None)


def check_headings(headings: Iterable[str]) -> list[str]:
    """The headings that can safely be ignored. Raises `ShapeError` for near misses and repeats."""
    seen, unknown, faults = set(), [], []
    for heading in filter(None, headings):
        if column := column_named(heading):
            if column in seen:
                faults.append(f"column {column} appears twice")
            seen.add(column)
        elif meant := _near_miss(heading):
            faults.append(f"column {quoted(heading)} is not known; did you mean {meant}?")
        else:
            unknown.append(heading)
    if faults:
        raise ShapeError(*faults)
    # In a list that someone wrote, `device` or `threads` is a wish that would silently go unmet.
    is_result = "template" in map(str.lower, unknown)
    return [heading for heading in unknown if not (is_result and _RESULT_COLUMN.fullmatch(heading))]


def ignoring(unknown: Iterable[str]) -> str:
    return f"ignoring unknown columns: {', '.join(map(quoted, unknown))}"
