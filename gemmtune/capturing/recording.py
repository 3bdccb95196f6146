"""Counts a program's products while a capture is open, saves them, and says what it saw."""

import contextlib
import multiprocessing
import multiprocessing.util
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from gemmtune.capturing import file
from gemmtune.capturing.ranges import with_ranges
from gemmtune.dispatch import api
from gemmtune.errors import GemmtuneError
from gemmtune.problem import Problem
from gemmtune.shapes import Shape, from_row, to_row, write_shapes

#: Past this many, problems are joined into ranges at once, so that memory stays bounded.
_MAX_PROBLEMS = 20_000
#: A pool ends its workers with a signal, so a worker saves at each of its first new problems.
_EAGER_PROBLEMS = 64

_open: tuple["Capture", ...] = ()
_opening = threading.Lock()
#: Held here: a forked worker drops its parent's exit actions, and collecting this would end the capture.
_until_exit = contextlib.ExitStack()


class Capture:
    """What one process saw. `shapes` and `seconds` are final once the block has ended."""

    def __init__(self, path: str | os.PathLike[str], sees_torch: bool) -> None:
        self.path = Path(path).expanduser().resolve()
        file.check(self.path)
        self._sees_torch = sees_torch
        self._begin()

    def _begin(self) -> None:
        self.calls = 0
        self.product_seconds = 0.0  # on the CPU
        self.seconds = 0.0
        self._untimed_calls = 0
        self._counts: Counter[Problem] = Counter()
        self._saved: Counter[Problem] = Counter()
        self._lock = threading.RLock()
        self._start = time.perf_counter()

    @property
    def shapes(self) -> list[Shape]:
        with self._lock:
            return _as_shapes(self._saved + self._counts)

    def __str__(self) -> str:
        if not self.calls:
            return f"captured no products, so {self.path} was not written. {self._why_empty()}"
        shapes = len(self.shapes)
        saw = (
            f"captured {self.calls:,} product{'s' * (self.calls > 1)} of {shapes:,} shape{'s' * (shapes > 1)}"
        )
        part, whole = self.product_seconds, self.seconds
        share = f"{part / whole:.1%} of the time ({part:.3g} s of {whole:.3g} s)"
        if not self._untimed_calls:
            return f"{saw} in {self.path}. They took {share}."
        on_cpu = f" The rest took {share}." * (self.calls > self._untimed_calls)
        return f"{saw} in {self.path}. {self._untimed_calls:,} ran on a GPU, and were not timed.{on_cpu}"

    def _why_empty(self) -> str:
        if self._sees_torch:
            return (
                "Fused attention and `linear` make no batched product: load a Hugging Face model with"
                ' attn_implementation="eager".'
            )
        return (
            "Nothing called gemmtune.matmul on a type that it has kernels for. NumPy's own products are not"
            " seen, and torch's only by `with gemmtune.capture(...)` after `import torch`. Fused attention"
            ' makes none: load a Hugging Face model with attn_implementation="eager".'
        )

    def _count(self, problem: Problem, seconds: float | None) -> None:
        with self._lock:
            self.calls += 1
            self.product_seconds += seconds or 0
            self._untimed_calls += seconds is None
            self._counts[problem] += 1
            if self._counts[problem] > 1 or problem in self._saved:
                return
            known = len(self._counts) + len(self._saved)
            is_due = known <= _EAGER_PROBLEMS or known % _EAGER_PROBLEMS == 0
            if len(self._counts) >= _MAX_PROBLEMS or (is_due and multiprocessing.parent_process()):
                with contextlib.suppress(GemmtuneError, OSError):  # the end of the capture tries again
                    self._save()

    def _save(self) -> None:
        with self._lock:
            if self._counts:
                file.merge(self.path, _as_shapes(self._counts))
                self._saved += self._counts
                self._counts.clear()
            if len(self._saved) >= _MAX_PROBLEMS:
                self._saved = Counter({shape.problem: shape.calls for shape in self.shapes})

    def _end(self) -> None:
        self.seconds = time.perf_counter() - self._start
        try:
            self._save()
        except (GemmtuneError, OSError) as error:
            with tempfile.NamedTemporaryFile("w", prefix="gemmtune-", suffix=".csv", delete=False) as spare:
                write_shapes(_as_shapes(self._counts), spare)  # type: ignore[arg-type]
            raise GemmtuneError(
                f"cannot capture into {self.path}: {error}. The shapes are in {spare.name}"
            ) from None
        if self.calls or not multiprocessing.parent_process():
            print(f"gemmtune: {self}", file=sys.stderr)


def _as_shapes(counts: Counter[Problem]) -> list[Shape]:
    shapes = with_ranges(Shape(problem, calls=calls) for problem, calls in counts.items())
    return [from_row(to_row(shape)) for shape in shapes]  # as they will read back


def _observe(problem: Problem, seconds: float | None) -> None:
    for each in {x.path: x for x in _open}.values():  # a file counts each call once, however captures nest
        each._count(problem, seconds)


@contextlib.contextmanager
def _recording(path: str | os.PathLike[str], sees_torch: bool) -> Iterator[Capture]:
    global _open
    this = Capture(path, sees_torch)
    with _opening:
        _open += (this,)
        api.watch(_observe)
    try:
        yield this
    finally:
        with _opening:
            _open = tuple(x for x in _open if x is not this)
            if not _open:
                api.watch(None)
        this._end()


@contextlib.contextmanager
def capture(path: str | os.PathLike[str]) -> Iterator[Capture]:
    """Adds the block's products to a shape list, and says on standard error what share of the time they took.

    In every thread it sees `gemmtune.matmul`, plans and, if torch is imported, torch's batched products.
    """
    sees_torch = sys.modules.get("torch") is not None
    with contextlib.ExitStack() as stack:
        if sees_torch:
            from gemmtune.torch.hooks import reporting

            stack.enter_context(reporting())
        yield stack.enter_context(_recording(path, sees_torch))


def capture_until_exit(path: str) -> None:
    """For GEMMTUNE_CAPTURE."""
    _until_exit.enter_context(_recording(path, sees_torch=False))
    _at_exit(_until_exit.close)


def _at_exit(action: Callable[[], object]) -> None:
    """Unlike `atexit`, this also runs as a process of `multiprocessing` ends."""
    multiprocessing.util.Finalize(None, action, exitpriority=0)


def _start_afresh() -> None:
    """A forked child must not count its parent's products again."""
    global _opening
    _opening = threading.Lock()
    for each in _open:
        each._begin()


def _save_at_exit(_: object) -> None:
    """A worker never leaves the block that its parent opened, and has dropped its parent's exit actions."""
    for each in _open:
        _at_exit(each._save)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
multiprocessing.util.register_after_fork(Capture, _save_at_exit)
