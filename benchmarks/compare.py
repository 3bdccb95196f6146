"""What several sets of records are worth: each one's kernels, timed in turns through dispatch.

    python benchmarks/compare.py SHAPES none short.db long.db

`none` stands for no records. Speeds are relative to the last set.
"""

import argparse
import functools
import os
import statistics
import tempfile
from unittest import mock

from dispatch import interleaved

import gemmtune
from gemmtune.backends import cpu
from gemmtune.measure.operands import make_operands
from gemmtune.shapes import read_shapes


def planned(db: str, a: object, b: object, out: object) -> functools.partial:
    with tempfile.TemporaryDirectory() as empty:
        places = {"GEMMTUNE_DB": "", "XDG_DATA_HOME": empty} if db == "none" else {"GEMMTUNE_DB": db}
        with mock.patch.dict(os.environ, places):
            gemmtune.reload()
            call = functools.partial(gemmtune.plan(a, b, out=out), a, b, out)
            call()  # from now on the plan keeps this kernel
    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes")
    parser.add_argument("records", nargs="+")
    options = parser.parse_args()

    def row(name: str, cells: list[str]) -> None:
        print(f"{name:28}", *(f"{cell:>12}" for cell in cells), flush=True)

    row("", [os.path.basename(db) for db in options.records])
    speeds = []
    for shape in read_shapes(options.shapes):
        a, b, out, *_ = make_operands(shape.problem, reals=True).moved(cpu.to_device).arguments
        seconds = interleaved([planned(db, a, b, out) for db in options.records], rounds=41)
        speeds.append([seconds[-1] / each for each in seconds])
        row(shape.name or str(shape.problem), [f"{speed:.3f}" for speed in speeds[-1]])
    row(
        "geometric mean", [f"{statistics.geometric_mean(column):.3f}" for column in zip(*speeds, strict=True)]
    )


if __name__ == "__main__":
    main()
