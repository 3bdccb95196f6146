"""`gemmtune bench`."""

import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from gemmtune.backends import backend_for
from gemmtune.bench.chart import speedup_chart
from gemmtune.cli.options import (
    Database,
    Device,
    Format,
    OutputFormat,
    Threads,
    dispatching_from,
    markup_file,
    print_data,
    takes_shapes,
)
from gemmtune.cli.terminal import (
    Column,
    StatusLine,
    Table,
    complain,
    counted,
    duration,
    figure,
    labels,
    machine,
    note,
    ratio,
    widest,
)
from gemmtune.errors import GemmtuneError
from gemmtune.shapes import Shape


@takes_shapes
def bench(
    shapes: list[Shape],
    device: Device = "cpu",
    threads: Threads = None,
    rounds: Annotated[
        int, typer.Option(min=1, help="Turns for each library on each shape. The median counts.")
    ] = 11,
    form: OutputFormat = Format.TABLE,
    chart: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.svg", callback=markup_file, dir_okay=False, help="Also draw the speed-ups."
        ),
    ] = None,
    db: Database = None,
) -> None:
    """Time matmul beside NumPy, torch and cuBLAS, in turns."""
    from gemmtune.bench.contest import Contest
    from gemmtune.measure.failures import Unmeasurable
    from gemmtune.measure.samples import sample_problems

    named = labels(
        [replace(shape, problem=problem) for shape in shapes for problem in sample_problems(shape.problem)]
    )
    rows: dict[Shape, dict[str, Any]] = {}
    with dispatching_from(db, threads):
        target = backend_for(device).probe()
        with Contest(target) as contest, StatusLine() as status:
            table = _table(named.values(), contest.peers)
            for index, (shape, label) in enumerate(named.items()):
                status.show(f"[{index + 1}/{len(named)}] {label}", index / len(named))
                try:
                    rows[shape] = contest.run(shape, rounds)
                except Unmeasurable as reason:
                    complain("warning", f"skipped {label}: {reason}")
                    continue
                if form is Format.TABLE:
                    status.clear()
                    table.print(label, *_cells(rows[shape], contest.peers))
                    sys.stdout.flush()
    if form is not Format.TABLE:
        print_data(rows.values(), contest.columns, form)

    if speedups := [(named[shape], row["speedup"]) for shape, row in rows.items() if row["speedup"]]:
        peers = (
            contest.peers[0] if len(contest.peers) == 1 else f"the faster of {' and '.join(contest.peers)}"
        )
        mean = statistics.geometric_mean(speedup for _, speedup in speedups)
        summary = f"Geometric mean {mean:.2f}x over {counted(len(speedups), 'shape')}, on {machine(target)}"
        note(f"{summary}, against {peers}")
        if chart:
            chart.write_text(speedup_chart(speedups, f"Speed-up over {peers}", summary), encoding="utf-8")
    if failures := [
        f"matmul failed on {shape}: {row['message']}" for shape, row in rows.items() if not row["seconds"]
    ]:
        raise GemmtuneError("\n".join(failures))
    if not rows:
        raise GemmtuneError("no shape was timed")


def _table(shape_labels: Iterable[str], peers: Sequence[str]) -> Table:
    numbers = (Column(heading, 7, True) for heading in ("time", "GFLOP/s", *peers, "speed-up"))
    return Table([Column("shape", widest(shape_labels)), Column("template"), Column("origin", 7), *numbers])


def _cells(row: dict[str, Any], peers: Sequence[str]) -> list[str]:
    rates = [figure(row[column]) for column in ("gflops", *(f"{peer}_gflops" for peer in peers))]
    return [
        row["template"] or "-",
        row["origin"] or "-",
        duration(row["seconds"]),
        *rates,
        ratio(row["speedup"], 1),
    ]
