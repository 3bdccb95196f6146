"""The engine on spaces in which every time is known: a made-up one, and each file in `spaces/`."""

import csv
import itertools
import runpy
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from gemmtune.backends import cpu

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
benchmark = runpy.run_path(str(BENCHMARKS / "search.py"))
MEASURED = sorted((Path(__file__).parent / "spaces").glob("*.csv*"))


def write_tiles(path):
    """Larger tiles gain until they spill, and one corner fails."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["rows", "columns", "unroll", "order", "packs", "time"])
        for config in itertools.product(
            range(1, 13), range(1, 9), (1, 2, 4), ("mn", "nm"), ("false", "true")
        ):
            rows, columns, unroll, order, packs = config
            time = (1 + 2 / rows + 1 / columns + 0.1 / unroll) * (3 if rows * columns > 28 else 1)
            time *= (1.1 if order == "nm" else 1) * (1.15 if (packs == "true") != (columns > 2) else 1)
            writer.writerow([*config, "" if rows * unroll > 40 else time])
    return path


@pytest.mark.parametrize("path", [None, *MEASURED], ids=lambda path: path.name if path else "made up")
def test_beats_random_search(path, tmp_path):
    space = benchmark["Recording"](path or write_tiles(tmp_path / "tiles.csv"))

    def mean_score(method, seeds):
        return statistics.mean(space.score(benchmark[method](space, 50, seed)) for seed in range(seeds))

    assert mean_score("engine", 8) >= max(mean_score("random_search", 200), 0.95)


def test_the_benchmark_prints_a_row_for_each_method(tmp_path, monkeypatch, capsys):
    path = tmp_path / "small.csv"
    path.write_text("a,b,time\n1,x,4\n1,y,\n2,x,2\n4,y,3\n")
    monkeypatch.setattr(sys, "argv", ["search.py", str(path), "--seeds", "1", "--prior", str(path)])
    monkeypatch.setitem(benchmark["main"].__globals__, "BUDGETS", (4,))
    benchmark["main"]()
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[2] for row in rows] == ["random", "Optuna alone", "gemmtune", "gemmtune with the prior"]
    assert {row[3] for row in rows} == {"1.000"}


def test_a_measured_space_can_be_replayed(tmp_path):
    if not cpu.probe().vector_bytes:
        pytest.skip("kernels cannot be generated for this processor")
    path = tmp_path / "space.csv.gz"
    arguments = ["2x32x32x32", "blocked", "mr=1,2", "pack_a", "nr=1", "--seconds", "0.001", "-o", path]
    subprocess.run([sys.executable, BENCHMARKS / "search_space.py", *arguments], check=True)
    space = benchmark["Recording"](path)
    assert set(space.times) == set(itertools.product((1, 2), (False, True), (1,)))
    assert all(seconds > 0 for seconds in space.times.values())
