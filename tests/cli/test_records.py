import csv
import io
import json
import os
import subprocess
import sys
import warnings

import pytest

from gemmtune.geometry import Level
from gemmtune.problem import ANY, Epilogue, Problem, Span
from gemmtune.records.store import Store
from gemmtune.shapes import Shape, read_shapes
from tests.report.records import add_search

SHAPES = [
    Shape(Problem(batch=3, m=16, n=24, k=8), "=1+1"),
    Shape(Problem(batch=ANY, m=1, n=Span(1, 99), k=8, dtype="bfloat16", transpose_b=True), "[bold]é[/]"),
    Shape(
        Problem(
            batch=2, m=16, n=4, k=8, lda=16, levels=(Level(2, 8, 32, 64),), epilogue=Epilogue(bias="float32")
        )
    ),
]


@pytest.fixture
def recorded(db):
    with Store(db) as store:
        for shape in SHAPES:
            add_search(store, shape.problem, shape.name, trials=10)


def test_best_as_a_table_keeps_names_as_text(run, recorded):
    heading, *rows = run("best").out.splitlines()
    assert heading.split() == ["shape", "on", "template", "time", "GFLOP/s", "baseline", "speed-up", "config"]
    assert rows[1].startswith("[bold]é[/] (?x1x1..99x8 bfloat16 transpose_b) ")
    assert "bias lda=16 strided" in rows[2]
    assert all(row.endswith("2.00x  tile=1 unroll=2") for row in rows)


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ("", 3),
        ("--m 16", 2),
        ("--m 16 --n 24", 1),
        ("--n 24 --n 1..99", 2),
        ("--dtype bf16 --batch ?", 1),
        ("--no-transpose-b", 2),
        ("--bias", 1),
        ("--device cuda", 0),
    ],
)
def test_filters(run, recorded, filters, count):
    rows = json.loads(run("best", "--format", "json", *filters.split()).out)
    assert len(rows) == count
    assert all(row["gflops"] == pytest.approx(2 * row["baseline_gflops"]) for row in rows)


def test_trials_include_failures(run, recorded):
    assert len(json.loads(run("trials", "--format", "json").out)) == 30
    failed = run("trials", "--status", "timeout").out.splitlines()[1:]
    assert len(failed) == 3 and all("died" in line for line in failed)


@pytest.mark.parametrize("command", ["best", "trials"])
def test_csv_is_a_shape_list_and_holds_no_formula(run, recorded, tmp_path, command):
    text = run(command, "--format", "csv").out
    assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(text)) for cell in row)
    (tmp_path / "out.csv").write_text(text, encoding="utf-8")
    with warnings.catch_warnings(action="error"):
        shapes = read_shapes("out.csv")
    assert [(s.problem, s.name) for s in shapes] == [(s.problem, s.name) for s in SHAPES]


def test_no_records_is_an_empty_result(run, db):
    status, out, err = run("best", "--format", "json")
    assert (status, json.loads(out)) == (0, []) and "no records" in err
    assert not db.exists()


def test_merge_can_be_repeated_and_best_leaves_the_trials(run, recorded, db):
    assert "3 shapes, 0 trials and 3 winners" in run("merge", db, "--best", "--db", "server.db").out
    assert run("best", "--db", "server.db").out == run("best").out
    assert "0 shapes, 30 trials and 0 winners" in run("merge", db, "--db", "server.db").out
    assert "0 shapes, 0 trials and 0 winners" in run("merge", db, "--db", "server.db").out


def test_report_writes_a_page_but_not_over_the_records(run, recorded, db, tmp_path):
    pytest.importorskip("plotly")
    assert run("report", "-o", "page.html").status == run("report", "-o", "page.html", "--m", 1).status == 0
    assert "=1+1" not in (page := (tmp_path / "page.html").read_text(encoding="utf-8")) and "[bold]" in page
    before = db.read_bytes()
    assert "not overwritten" in run("report", "-o", db).err
    assert db.read_bytes() == before


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], stderr=subprocess.PIPE, text=True, timeout=60, **options
    )


@pytest.mark.parametrize("command", ["best", "trials"])  # less than a buffer of output, and more
def test_a_closed_pipe_is_quiet(recorded, command):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed:
        assert python("-m", "gemmtune", command, "--format", "json", stdout=closed).stderr == ""


def test_output_is_utf8_in_any_locale(recorded):
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert (
        "é"
        in python("-m", "gemmtune", "best", stdout=subprocess.PIPE, env=ascii_only, encoding="utf-8").stdout
    )


def test_help_imports_nothing_heavy():
    heavy = {"sqlalchemy", "optuna", "xgboost", "torch", "plotly", "ray"}
    code = (
        f"import sys, gemmtune.cli as c; c.main(['tune', '-h']); sys.exit(str(sys.modules.keys() & {heavy}))"
    )
    assert python("-c", code, stdout=subprocess.DEVNULL).stderr == "set()\n"
