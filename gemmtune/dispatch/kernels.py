"""The kernels that this process has loaded for one target, and the choices that led to them."""

from dataclasses import replace

from gemmtune.backends import Kernel, backend_for
from gemmtune.dispatch.choice import Choice, baseline, choose, size_class
from gemmtune.dispatch.shelf import Shelf
from gemmtune.dispatch.signature import Signature
from gemmtune.errors import CompileError, warn_once
from gemmtune.geometry import Geometry
from gemmtune.target import Target

MAX_KERNELS = 2048
MAX_CHOICES = 8192


class Kernels:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._shelves: dict[str, Shelf] = {}
        self._by_class: dict[tuple, tuple[Choice, Kernel]] = {}
        self._loaded: dict[tuple, Kernel] = {}

    @property
    def is_full(self) -> bool:
        """Whether to start afresh. A kernel is unloaded once no route or plan holds it."""
        return len(self._loaded) >= MAX_KERNELS

    def find(self, signature: Signature, geometry: Geometry) -> tuple[Choice, Kernel, Geometry]:
        """The choice for a call, its kernel, and the geometry to bind that to.

        A decode loop brings a new shape at every step, so a choice whose kernel takes its sizes at run
        time is remembered for their whole class, under a key that takes microseconds to make.
        """
        shelf = self._shelves.get(signature.dtype)
        if shelf is None:
            shelf = self._shelves[signature.dtype] = Shelf(self.target.device, signature.dtype)
        m, n, k, a_row, a_col, b_row, b_col, _, _ = geometry
        batch, regrouped, rows = geometry.batch, geometry.regrouped(), shelf.covering(m, n, k)
        key = (
            signature,
            (size_class(batch), size_class(m), size_class(n), size_class(k), geometry.broadcast),
            (a_row == 1, a_col == 1, b_row == 1, b_col == 1),
            regrouped is geometry or (size_class(regrouped.m), regrouped.a_row == 1, regrouped.broadcast),
            rows and (rows, shelf.holds_batch(rows, batch)),
        )
        found = self._by_class.get(key)
        if found is None:
            found = self.load(choose(signature.problem(geometry), geometry, self.target, shelf))
            if found[0].template.problem.is_dynamic:
                if len(self._by_class) >= MAX_CHOICES:
                    self._by_class.clear()
                self._by_class[key] = found
        choice, kernel = found
        return choice, kernel, regrouped if choice.regroups else geometry

    def load(self, choice: Choice) -> tuple[Choice, Kernel]:
        """The choice's kernel; or the baseline's, if that cannot be had."""
        template = choice.template
        key = template.name, template.problem, frozenset(choice.config.items())
        if key not in self._loaded:
            try:
                self._loaded[key] = self._load_program(choice)
            except CompileError as error:
                if template.is_baseline:
                    raise
                warn_once(
                    "compile", f"a {template.name} kernel did not compile, so the library runs: {error}"
                )
                fallback = baseline(template.problem, self.target, "its kernel did not compile")
                return self.load(replace(fallback, regroups=choice.regroups))
            if choice.stale:
                warn_once(
                    "records", "some kernels were tuned with another version; tune again to re-time them"
                )
        return choice, self._loaded[key]

    def _load_program(self, choice: Choice) -> Kernel:
        """Problems that differ only in their batch emit the same program, and share one copy of it."""
        if choice.template.is_baseline or self.target.device != "cpu":
            return backend_for(self.target.device).load(choice.program, self.target)
        key = (choice.program.digest,)
        if key not in self._loaded:
            self._loaded[key] = backend_for(self.target.device).load(choice.program, self.target)
        return self._loaded[key]
