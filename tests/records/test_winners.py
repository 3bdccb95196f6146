import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmtune.errors import GemmtuneError, GemmtuneWarning
from gemmtune.records import codec, queries
from gemmtune.records.location import MissingDatabase
from gemmtune.records.merge import merge
from gemmtune.records.store import Store
from gemmtune.records.winners import read_winners
from tests.records import samples
from tests.records.conftest import execute
from tests.records.samples import LABELS, PLAIN, WINNER, winner


def test_the_winners_of_a_device_and_type(database):
    samples.fill(database)
    for device, dtype in [("cpu", "float32"), ("cpu", "bfloat16"), ("cuda", "float16"), ("cuda", "int8")]:
        wanted = [one for one in LABELS if (one.target.device, one.problem.dtype) == (device, dtype)]
        found = [stored.decode() for stored in read_winners(database, device, dtype)]
        assert found == [(one, replace(WINNER, samples=())) for one in wanted]
    [ranged] = read_winners(database, "cpu", "uint8")
    assert ranged[:8] == (1, 2**48, 8, 8, 16, 16, 1, 4096)


def test_it_imports_nothing_heavy(filled):
    script = (
        "import sys; from gemmtune.records.winners import read_winners\n"
        "read_winners(None, 'cpu', 'float32')[0].decode()\n"
        "print({'sqlalchemy', 'alembic', 'psycopg', 'ml_dtypes'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_it_leaves_nothing_open(filled):
    assert read_winners(filled, "cpu", "float32")
    assert str(filled) not in [os.path.realpath(fd) for fd in os.scandir("/proc/self/fd")]


@pytest.mark.parametrize("name", ["a b?mode=rwc#c%20.db", "größe'\".db", ":memory:", "file:x", "\udcff"])
def test_a_path_is_only_a_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(MissingDatabase):
        read_winners(name, "cpu", "float32")
    assert os.listdir() == []
    with Store(name) as store:
        store.set_winner(PLAIN, winner())
    assert len(read_winners(f"sqlite:///{name}", "cpu", "float32")) == 1
    assert os.listdir() == [name]


@pytest.mark.parametrize("size", ["eight", 8.5, 0, b"8"])
def test_sizes_are_positive_integers(filled, size):
    execute(filled, "UPDATE workloads SET k_hi = ? WHERE id = 2", size)
    with pytest.raises(GemmtuneError, match="is damaged"):
        read_winners(filled, "cpu", "float32")


def problem(**fields):
    return json.dumps({"m": 8, "n": 16, "k": 32} | fields)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("problem", problem(m=8.0)),
        ("problem", problem(m=9)),
        ("problem", problem(batch=True)),
        ("problem", problem(lda="32); abort(")),
        ("problem", problem(ldc=2**64)),
        ("problem", problem(levels=[[1, 0, 0, "x"]])),
        ("problem", problem(dtype="float32 *p")),
        ("problem", problem(transpose_a=1)),
        ("problem", problem(epilogue=[False, False, "", "exit"])),
        ("problem", problem(colour="red")),
        pytest.param("problem", "[" * 100_000, id="deep"),
        ("target", '{"device": "cpu"}'),
        ("cache", "tepid"),
        ("config", "{'mr': 4}"),
        ("config", '{"mr": [4]}'),
        ("template", b"tiled"),
        ("seconds", 0.0),
        ("seconds", "fast"),
        ("baseline_seconds", float("inf")),
    ],
)
def test_a_malformed_row_does_not_decode(sample_file, column, value):
    stored = read_winners(sample_file, "cpu", "float32")[0]
    assert stored._replace(problem=problem()).decode()[0] == PLAIN
    with pytest.raises(GemmtuneError):
        stored._replace(**{column: value}).decode()


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
KEYS = sorted({key for one in LABELS for key in json.loads(codec.encode_problem(one.problem))})


@given(key=st.sampled_from(KEYS), value=st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=5)))
def test_whatever_decodes_has_a_geometry_of_integers(sample_file, key, value):
    stored = read_winners(sample_file, "cpu", "float32")[0]._replace(problem=problem(**{key: value}))
    try:
        *numbers, levels = stored.decode()[0].problem.geometry()
    except GemmtuneError as error:
        assert "record" in str(error)
    else:
        assert {type(number) for group in (numbers, *levels) for number in group} == {int}


def test_a_malformed_row_costs_only_itself_and_tuning_mends_it(filled, tmp_path):
    execute(filled, "UPDATE winners SET config = 'junk', replaces = 'junk' WHERE workload_id = 1")
    execute(filled, "INSERT INTO overheads VALUES (99, 1, 1, 'never', 'long')")
    with pytest.warns(GemmtuneWarning, match="passing over part of the database") as warned, Store() as store:
        assert len(queries.best()) == merge(filled, tmp_path / "copy").winners == len(LABELS) - 1
        assert store.winner(PLAIN) is None
        store.set_winner(PLAIN, WINNER)
    assert len(warned) == 1
    samples.assert_filled(filled)
