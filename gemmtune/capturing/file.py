"""The captured list on disk. Writers take turns, and replace the file whole, so that none can lose rows."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from gemmtune.capturing.ranges import with_ranges
from gemmtune.errors import GemmtuneError
from gemmtune.shapes import Shape, read_shapes, write_shapes
from gemmtune.shapes.columns import column_named

_LOCK_SECONDS = 120


def check(path: Path) -> None:
    """Raises now what `merge` would raise only after the program's work."""
    try:
        _read(path)
        if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise GemmtuneError("it is read-only" if path.parent.is_dir() else "its folder does not exist")
    except (GemmtuneError, OSError) as error:
        raise GemmtuneError(f"cannot capture into {path}: {error}") from None


def merge(path: Path, shapes: Sequence[Shape]) -> None:
    with FileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_SECONDS):
        comments, earlier = _read(path)
        draft = path.with_name(f".{path.name}.draft")
        try:
            with draft.open("w", encoding="utf-8", newline="") as stream:
                stream.writelines(f"{comment}\n" for comment in comments)
                write_shapes(with_ranges([*earlier, *shapes]), stream)
                stream.flush()
                os.fsync(stream.fileno())
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _read(path: Path) -> tuple[list[str], list[Shape]]:
    """A list's comments and shapes. A file with anything more is refused: rewriting would lose that."""
    if not path.exists():
        return [], []
    if not path.is_file():
        raise GemmtuneError("it is not an ordinary file")
    shapes = read_shapes(path) if path.stat().st_size else []
    lines = [line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    comments = [found[0].strip() for line in lines if (found := re.search(r"^\s*#.*|(?<=[\s,;])#\s.*", line))]
    header = next((line for line in lines if not line.lstrip().startswith("#")), "m")
    if not all(column_named(heading.strip('" ')) for heading in re.split("[,;\t]", header)):
        raise GemmtuneError(
            "it holds more than a shape list's own columns, and a capture would lose the rest"
        )
    return comments, shapes
