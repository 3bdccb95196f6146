"""The commands about what dispatch would run: `show` and `check`."""

from typing import Annotated

import typer

from gemmtune.backends import backend_for
from gemmtune.cli.options import Database, Device, Threads, dispatching_from, takes_shapes
from gemmtune.cli.terminal import knobs, machine, note, printable
from gemmtune.shapes import Shape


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
    from gemmtune.dispatch import explain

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
