import json

import numpy as np
import pytest

from gemmtune.errors import GemmtuneError, GemmtuneWarning
from gemmtune.problem import Span
from gemmtune.records import queries
from gemmtune.records.store import Store
from gemmtune.shapes import Shape, from_row, read_shapes, write_rows
from tests.records import samples
from tests.records.samples import LABELS, PLAIN, TRIALS, trial, winner, workload


def test_a_row_is_json_and_a_shape(database):
    samples.fill(database)
    rows = json.loads(json.dumps(queries.best(db=database), allow_nan=False))
    assert [from_row(row) for row in rows] == [Shape(one.problem, *label) for one, label in LABELS.items()]
    assert {tuple(row) for row in rows} == {queries.BEST_COLUMNS}
    assert rows[0]["config"] == samples.WINNER.config
    assert len(queries.best(db=database, status="ok", template="tiled", device="cuda")) == 2

    rows = list(queries.trials(db=database, name="plain"))
    assert {tuple(row) for row in rows} == {queries.TRIAL_COLUMNS}
    assert [(row["status"], row["seconds"], row["message"]) for row in rows] == [
        (one.status, one.seconds, one.message) for one in TRIALS
    ]
    assert [row["gflops"] for row in queries.trials(db=database, status="crash")] == [None] * len(LABELS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("query", "columns"), [(queries.best, queries.BEST_COLUMNS), (queries.trials, queries.TRIAL_COLUMNS)]
)
def test_rows_as_csv_are_a_shape_list(filled, tmp_path, query, columns):
    with open(tmp_path / "rows.csv", "w", encoding="utf-8") as stream:
        write_rows(query(), columns, stream)
    assert {shape.problem for shape in read_shapes([stream.name])} == {one.problem for one in LABELS}


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 2), ("complex64", 8)])
def test_rates(db, dtype, factor):
    with Store() as store:
        store.set_winner(workload(batch=10, m=10, n=10, k=10, dtype=dtype), winner(1e-5, 4e-5))
    [row] = queries.best()
    assert (row["gflops"], row["baseline_gflops"]) == pytest.approx((factor, factor / 4))


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({"dtype": "bf16"}, ["heads"]),
        ({"dtype": np.uint8, "m": "8"}, ["decode"]),
        ({"dtype": np.dtype("float16"), "m": np.int64(8)}, ["größe"]),
        ({"dtype": ["uint8", "bfloat16"], "n": None}, ["decode", "heads"]),
        ({"batch": "?", "k": Span(1, 4096)}, ["decode"]),
        ({"k": 100}, []),
        ({"transpose_b": "yes"}, ["heads"]),
        ({"bias": True, "activation": "gelu", "lda": 768}, ["heads"]),
        ({"levels": "2:98304/0/1000/16 3:64/64/160"}, ["heads"]),
        ({"device": "cuda", "allow_tf32": False, "bias": False, "broadcast": ""}, ["größe"]),
        ({"target": "A GPU", "calls": 1}, ["tf32"]),
        ({"threads": 16}, ["=1+1'; --"]),
        ({"name": "=1+1'; --"}, ["=1+1'; --"]),
        ({"cache": "cold"}, [""]),
        ({"template": "' OR 1=1 --"}, []),
        ({"status": "crash"}, []),
    ],
)
def test_filters(sample_file, filters, names):
    assert [row["name"] for row in queries.best(db=sample_file, **filters)] == names


@pytest.mark.parametrize("query", [queries.best, queries.trials])
@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"dtyp": "float32"}, "did you mean dtype"),
        ({"colour": None}, "the filters are name, batch"),
        ({"m": "big"}, "filter m: 'big' is not a number"),
        ({"dtype": "float33"}, "is not a type"),
        ({"status": "failed"}, "must be one of ok, compile_error"),
    ],
)
def test_a_bad_filter_is_refused_at_once(db, query, filters, message):
    with pytest.raises(ValueError, match=message) as caught:
        query(**filters)
    assert isinstance(caught.value, GemmtuneError)


@pytest.mark.filterwarnings("error")
def test_a_query_creates_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert queries.best() == list(queries.trials()) == []
    with pytest.raises(GemmtuneError, match="does not exist"):
        queries.best(db=tmp_path / "typo" / "records.db")
    monkeypatch.setenv("GEMMTUNE_DB", str(tmp_path / "records.db"))
    with pytest.warns(GemmtuneWarning, match="does not exist"):
        assert queries.best() == []
    assert list(tmp_path.iterdir()) == []


def test_an_empty_file_stays_empty(db):
    db.touch()
    assert (queries.best(), db.read_bytes()) == ([], b"")


def test_a_slow_reader_keeps_no_writer_waiting(filled, monkeypatch):
    monkeypatch.setattr("gemmtune.records.engine.WAIT_SECONDS", 0.01)
    rows = queries.trials()
    next(rows)
    with Store() as store:
        store.add_trial(PLAIN, trial())
    assert len(list(rows)) == len(LABELS) * len(TRIALS) - 1
