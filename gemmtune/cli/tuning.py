"""`gemmtune tune`."""

from typing import Annotated, Literal

import typer

from gemmtune.cli.options import Database, Device, Threads, positive, takes_shapes
from gemmtune.errors import GemmtuneError
from gemmtune.shapes import Shape

_BUDGETS = "Budgets; with none, a shape stops when more trials are unlikely to pay"


@takes_shapes
def tune(
    shapes: list[Shape],
    device: Device = "cpu",
    trials: Annotated[
        int | None,
        typer.Option(min=1, help="For each shape, earlier runs included.", rich_help_panel=_BUDGETS),
    ] = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            callback=positive, help="For each shape, earlier runs included.", rich_help_panel=_BUDGETS
        ),
    ] = None,
    total_seconds: Annotated[
        float | None,
        typer.Option(
            callback=positive, help="Shared by calls x time still to gain.", rich_help_panel=_BUDGETS
        ),
    ] = None,
    threads: Threads = None,
    cache: Annotated[
        Literal["warm", "cold"],
        typer.Option(case_sensitive=False, help="With cold, operands come from memory, as weights do."),
    ] = "warm",
    seed: Annotated[int | None, typer.Option(help="Seeds the search.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Measure on a Ray cluster; 'local' starts one here.")
    ] = None,
    db: Database = None,
) -> None:
    """Search for each shape's fastest kernel, and record it."""
    from gemmtune import tuning
    from gemmtune.cli.progress import TuningProgress

    with TuningProgress(shapes) as progress:
        try:
            tuning.tune(
                shapes,
                device,
                trials,
                seconds,
                seed,
                total_seconds=total_seconds,
                threads=threads,
                cache=cache,
                db=db,
                ray=ray,
                progress=progress.tell,
            )
        except ValueError as error:
            if progress.has_begun:
                raise
            raise GemmtuneError(str(error)) from None  # it checks its arguments first
    if progress.failed:
        raise GemmtuneError(
            f"no kernel worked for {', '.join(map(str, progress.failed))}; `gemmtune trials` says why"
        )
    if not progress.winners:
        raise GemmtuneError("no shape was tuned")
