"""`gemmtune.tune`."""

import os
from typing import Any

from gemmtune.tuning.events import Progress


def tune(
    shapes: Any,
    device: str = "cpu",
    trials: int | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    *,
    total_seconds: float | None = None,
    threads: int | None = None,
    cache: str = "warm",
    db: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
) -> list[dict[str, Any]]:
    """Tunes each shape, and returns its row of `gemmtune.best`.

    `shapes` is a path, an inline shape, or a list of those, of dicts or of `Shape`s. Ctrl-C settles the
    shape in hand, tells `progress`, and then raises `KeyboardInterrupt`.
    """
    raise NotImplementedError
