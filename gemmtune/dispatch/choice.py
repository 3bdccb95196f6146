"""Which template and config serve a call: its own record's, else a neighbour's, else a default."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gemmtune.backends import Program, backend_for
from gemmtune.dispatch.shelf import Record, Shelf
from gemmtune.errors import warn_once
from gemmtune.geometry import TINY_SIDE, Geometry
from gemmtune.problem import ANY, Problem, Size, Span, bounds
from gemmtune.target import Target
from gemmtune.templates import Config, Template, template_classes, templates_for

#: A neighbour's config is not borrowed if its template expects less than this share of the default's speed.
_LEAST_EFFICIENCY = 0.8


@dataclass(frozen=True)
class Choice:
    template: Template  # set to the problem that the kernel is built for
    config: Config
    origin: str  # "exact", "range", "nearest" or "default"
    reason: str
    regroups: bool = False  # whether the kernel takes `Geometry.regrouped()`
    record: Record | None = None

    @functools.cached_property
    def program(self) -> Program:
        return self.template.emit(self.config)

    @property
    def stale(self) -> bool:
        """Whether the record was timed with another compiler, or another version of its template."""
        if self.record is None:
            return False
        (workload, winner), target = self.record, self.template.target
        is_same_kernel = workload.target == target and workload.problem.lowered()[0] == self.template.problem
        compiler = backend_for(target.device).compiler_version()
        return winner.compiler != compiler or (is_same_kernel and winner.digest != self.program.digest)


@functools.lru_cache(maxsize=1 << 14)
def size_class(size: int) -> int:
    """The top of a size's class: 1 to 8, then 16, 24, 32, 48, 64, 96 and so on."""
    if size <= 2 * TINY_SIDE:
        return size if size <= TINY_SIDE else 2 * TINY_SIDE
    shift = (size - 1).bit_length() - 2
    return ((size - 1 >> shift) + 1) << shift


def choose(problem: Problem, geometry: Geometry, target: Target, shelf: Shelf) -> Choice:
    """`problem` is the call's own. It has spans only when a command asks about a row of a shape list."""
    covering = [x for x in shelf.records(shelf.covering(*geometry[:3])) if _covers(x, problem, geometry)]
    for record in sorted(covering, key=lambda record: _remoteness(record, problem, target)):
        if choice := _from_own_record(record, problem, geometry, target):
            return choice
    if target.device != "cpu":  # a generated GPU kernel runs only where it has passed the check
        return baseline(problem, target, "no kernel has been checked on this shape and this kind of GPU")
    return next(_untuned(problem, geometry, target, shelf))


def baseline(problem: Problem, target: Target, reason: str) -> Choice:
    template = templates_for(problem, target)[-1]
    return Choice(template, template.default(), "default", reason)


def explain(problem: Problem, device: str = "cpu") -> Choice:
    """What dispatch would run on operands that lie as the problem says."""
    return choose(problem, problem.geometry(), backend_for(device).probe(), Shelf(device, problem.dtype))


def _holds(outer: Size, inner: Size) -> bool:
    return bounds(outer).lo <= bounds(inner).lo and bounds(inner).hi <= bounds(outer).hi


def _is_alike(record: Record, problem: Problem, geometry: Geometry) -> bool:
    """Whether a record has the call's types and transposes."""
    tuned = record.workload.problem
    same_types = (tuned.b_dtype, tuned.out_dtype) == (problem.b_dtype, problem.out_dtype)
    return same_types and geometry.fits(tuned.transpose_a, tuned.transpose_b)


def _covers(record: Record, problem: Problem, geometry: Geometry) -> bool:
    sizes = zip(record.workload.problem.sizes[1:], problem.sizes[1:], strict=True)
    return _is_alike(record, problem, geometry) and all(_holds(outer, inner) for outer, inner in sizes)


def _is_own(record: Record, problem: Problem, target: Target) -> bool:
    """Whether a covering record was also tuned for this batch and this target."""
    tuned = record.workload.problem
    same_sharing = tuned.broadcast == problem.broadcast or problem.batch == 1
    return record.workload.target == target and _holds(tuned.batch, problem.batch) and same_sharing


def _remoteness(record: Record, problem: Problem, target: Target) -> tuple:
    tuned, measured_on = record.workload.problem, record.workload.target
    return (
        not _is_own(record, problem, target),
        measured_on.features != target.features,
        (tuned.epilogue, tuned.allow_tf32) != (problem.epilogue, problem.allow_tf32),
        tuned.broadcast != problem.broadcast,
        math.prod(bounds(size).hi - bounds(size).lo + 1 for size in tuned.sizes),
        abs(math.log(tuned.typical_sizes[0] / problem.typical_sizes[0])),
        abs(measured_on.threads - target.threads),
        (tuned.lda, tuned.ldb, tuned.ldc) != (problem.lda, problem.ldb, problem.ldc),
        tuned.levels != problem.levels,
        record.workload.cache != "cold",  # whoever tuned for cold operands knows that they are
    )


def _from_own_record(record: Record, problem: Problem, geometry: Geometry, target: Target) -> Choice | None:
    tuned, measured_on = record.workload.problem, record.workload.target
    if (measured_on.arch, measured_on.features) != (target.arch, target.features):
        warn_once("records", f"{tuned} was tuned on another kind of processor; tune it on this one too")
        return None
    # The record's own problem says which sizes are constants; the call gives the rest.
    lowered, _ = replace(tuned, epilogue=problem.epilogue, allow_tf32=problem.allow_tf32).lowered(geometry)
    adopted = _adopt(record, lowered, target)
    if adopted is None:
        return None
    if _is_own(record, problem, target):
        origin, reason = (
            ("range", f"it lies within {tuned}") if tuned.has_spans else ("exact", "it was tuned")
        )
    else:
        origin, reason = "nearest", f"it borrows from {tuned}, tuned on {measured_on.threads} threads"
    choice = Choice(*adopted, origin, reason, regroups=not tuned.has_spans, record=record)
    if target.device == "cpu" or choice.template.is_baseline:
        return choice
    return choice if origin != "nearest" and choice.program.digest == record.winner.digest else None


def _adopt(record: Record, lowered: Problem, target: Target) -> tuple[Template, Config] | None:
    """A record's template and config, if they can serve this problem."""
    tuned, winner = record.workload.problem, record.winner
    family = template_classes(target.device).get(winner.template)
    if family is None or not family.knows(winner.config):
        warn_once("records", f"the winner for {tuned} is no config that this version knows; tune it again")
        return None
    template = family(lowered, target)
    config = template.adopt(winner.config) if template.serves() else None
    if config is None:
        return None
    # One thread won on a small call. That says nothing of a larger one, and the launch weighs it anyway.
    if config.get("threaded") is False and (
        lowered.has_spans != tuned.has_spans or lowered.flops > 2 * tuned.flops
    ):
        config = {**config, "threaded": True}
    return template, config


def _untuned(problem: Problem, geometry: Geometry, target: Target, shelf: Shelf) -> Iterator[Choice]:
    """Choices that depend only on the sizes' classes, best first. Their kernels serve every such size."""
    regroups = not problem.has_spans
    lowered, regrouped = problem.lowered(geometry)
    classed, generic = (lowered, lowered) if _gets_constants(lowered) else _generalised(lowered, regrouped)
    guide = templates_for(classed, target)[0]
    for record in shelf.records(shelf.neighbours(*map(size_class, problem.typical_sizes))):
        tuned, measured_on = record.workload.problem, record.workload.target
        if measured_on.features != target.features or not _is_alike(record, problem, geometry):
            continue
        adopted = _adopt(record, generic, target)
        if adopted and (adopted[0].is_baseline or _suits(guide, *adopted)):
            yield Choice(*adopted, "nearest", f"it borrows from {tuned}", regroups)
    reason = "no record is near, so the config follows from the registers and caches"
    yield Choice(type(guide)(generic, target), guide.default(), "default", reason, regroups)


def _gets_constants(problem: Problem) -> bool:
    """Whether a kernel of its own is worth a compile, even untuned.

    It is where a size-generic kernel would spend as long on edges as on sums: for the tiniest matrices,
    and for long batches of small ones. A thin side suggests a decode loop, whose sizes will not recur.
    """
    batch, m, n, k = problem.typical_sizes
    longest, is_thin = max(m, n, k), min(m, n) < TINY_SIDE
    is_small = longest <= 2 * TINY_SIDE if is_thin else longest <= 64 and m * n * k <= 32**3
    return not problem.is_dynamic and (longest <= TINY_SIDE or (is_small and batch >= 256))


def _generalised(problem: Problem, geometry: Geometry) -> tuple[Problem, Problem]:
    """The problem with each size as its class, and with each as any size. A thin side stays a constant."""
    sizes = {"batch": geometry.batch, "m": geometry.m, "n": geometry.n, "k": geometry.k}
    thinner = min("mn", key=sizes.__getitem__)
    if sizes[thinner] <= TINY_SIDE and isinstance(getattr(problem, thinner), int):
        del sizes[thinner]
    tops = {
        name: size_class(size if name == "batch" else max(size, TINY_SIDE + 1))
        for name, size in sizes.items()
    }
    dense = replace(problem, lda=None, ldb=None, ldc=None, levels=())
    classed = replace(dense, **{name: Span(top - top // 4, top) for name, top in tops.items()})  # type: ignore[arg-type]
    return classed, replace(dense, **dict.fromkeys(sizes, ANY))  # type: ignore[arg-type]


def _suits(guide: Template, template: Template, config: Config) -> bool:
    if template.name != guide.name or not guide.is_legal(config):
        return False
    return guide.features(config).get("modelled_efficiency", 1) >= _LEAST_EFFICIENCY
