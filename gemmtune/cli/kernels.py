"""The commands about what dispatch would run: `show` and `check`."""

import contextlib
import functools
import tempfile
import warnings
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import typer

import gemmtune
from gemmtune import settings
from gemmtune.backends import backend_for
from gemmtune.cli.options import Database, Device, Threads, dispatching_from, takes_shapes
from gemmtune.cli.terminal import Column, Table, counted, knobs, labels, machine, note, printable, widest
from gemmtune.dispatch.choice import Choice, choose, explain
from gemmtune.dispatch.shelf import Shelf
from gemmtune.errors import CompileError, GemmtuneError, GemmtuneWarning, forget_warnings
from gemmtune.problem import Problem
from gemmtune.shapes import Shape
from gemmtune.target import Target

_TUNED = ("exact", "range")


@takes_shapes
def show(
    shapes: list[Shape],
    source: Annotated[bool, typer.Option("--source", help="Print the kernel's LLVM IR or CUDA C++.")] = False,
    assembly: Annotated[bool, typer.Option("--assembly", "--asm", help="Print the compiled kernel.")] = False,
    device: Device = "cpu",
    threads: Threads = None,
    db: Database = None,
) -> None:
    """Say which kernel matmul would run, and why."""
    backend = backend_for(device)
    say = note if source or assembly else lambda line: print(printable(line))  # code alone goes down a pipe
    with dispatching_from(db, threads):
        for index, shape in enumerate(shapes):
            choice = explain(shape.problem, device)
            facts = {
                "shape": str(shape),
                "target": machine(choice.template.target),
                "template": choice.template.name,
                "config": knobs(choice.config) or "-",
                "origin": choice.origin + ", stale" * choice.stale,
                "why": choice.reason,
            }
            for line in [""] * bool(index) + [f"{label:10}{fact}" for label, fact in facts.items()]:
                say(line)
            if source:
                print(choice.program.source)
            if assembly:
                print(backend.assembly(choice.program, choice.template.target))


@takes_shapes
def check(shapes: list[Shape], device: Device = "cpu", threads: Threads = None, db: Database = None) -> None:
    """Compile each shape's kernel into the cache, and fail if one is untuned or stale."""
    named = labels(shapes)
    table = Table(
        [Column("shape", widest(named.values())), Column("verdict", 8), Column("origin", 7), Column("why")]
    )
    faults = []
    with dispatching_from(db, threads):
        target = backend_for(device).probe()
        shelf = functools.cache(lambda dtype: Shelf(device, dtype))
        for shape in shapes:
            verdict, origin, why = _judge(shape.problem, target, shelf(shape.problem.dtype))
            table.print(named[shape], verdict, origin, why)
            faults += [verdict] * (verdict != "ok")
    if faults:
        kinds = ", ".join(f"{faults.count(verdict):,} {verdict}" for verdict in dict.fromkeys(faults))
        raise GemmtuneError(f"not ready, of {counted(len(shapes), 'shape')}: {kinds}")
    note(f"Ready: {counted(len(shapes), 'shape')} on {machine(target)}; cache {settings.cache_folder()}")


def _judge(problem: Problem, target: Target, shelf: Shelf) -> tuple[str, str, str]:
    """The verdict, the origin and the reason."""
    with _hearing_warnings() as heard:
        choice = choose(problem, problem.geometry(), target, shelf)
    try:
        cache_fault = _compile(choice)
    except CompileError as error:
        return "broken", choice.origin, f"its kernel did not compile: {error}"
    # On other cores or caches a record is only "nearest". It is judged as on the machine that it came from.
    at_home = choice
    if choice.record and choice.origin not in _TUNED:
        at_home = choose(problem, problem.geometry(), choice.record.workload.target, shelf)
    if at_home.origin not in _TUNED:
        return "untuned", choice.origin, "; ".join([*heard, choice.reason])
    if at_home.stale:
        return (
            "stale",
            choice.origin,
            "its template or the compiler has changed since it was timed; tune it again",
        )
    if cache_fault:
        return "uncached", choice.origin, cache_fault
    if at_home is not choice:
        return "ok", choice.origin, f"it was tuned, on {machine(at_home.template.target)}"
    return "ok", choice.origin, choice.reason


def _compile(choice: Choice) -> str | None:
    """Why the kernel is not in the cache now, if it is not. A read-only cache that has it will do."""
    target = choice.template.target
    with _hearing_warnings() as heard:
        if target.device == "cpu":
            gemmtune.matmul(np.empty((0, 0)), np.empty((0, 0)))  # dispatch has compiled code of its own
        backend_for(target.device).load(choice.program, target)
    if heard:  # which may only be of a damaged file that has now been replaced
        try:
            with tempfile.TemporaryFile(dir=settings.cache_folder()) as probe:
                probe.write(bytes(2**20))
        except OSError:
            return heard[-1]
    return None


@contextlib.contextmanager
def _hearing_warnings() -> Iterator[list[str]]:
    """Gives the block's warnings when it ends. Dispatch works round a fault, and only warns of it."""
    heard: list[str] = []
    forget_warnings()
    with warnings.catch_warnings(record=True, action="always", category=GemmtuneWarning) as caught:
        yield heard
    heard += [str(warning.message).removeprefix("gemmtune: ") for warning in caught]
