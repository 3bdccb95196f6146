import math
import shutil
from dataclasses import fields, replace
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from gemmtune.errors import GemmtuneError
from gemmtune.problem import Problem
from gemmtune.records import codec, migrations, queries, schema
from gemmtune.records.location import FORMATS
from gemmtune.records.store import Store
from gemmtune.records.values import Status, Trial
from gemmtune.records.winners import read_winners
from tests.records import samples
from tests.records.conftest import execute
from tests.records.samples import CPU, GPU, LABELS, PLAIN, trial, winner, workload


def test_everything_written_is_read_back(database):
    samples.fill(database)
    samples.assert_filled(database)


def test_the_samples_set_every_field_of_a_problem():
    keys = "".join(codec.encode_problem(one.problem) for one in LABELS)
    assert [field.name for field in fields(Problem) if f'"{field.name}"' not in keys] == []


def test_the_migrations_make_the_schema(database):
    with Store(database) as store, store.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_the_formats_are_the_revisions():
    revisions = ScriptDirectory(str(Path(migrations.__file__).parent)).walk_revisions()
    assert [revision.revision for revision in revisions] == list(reversed(FORMATS))


@pytest.mark.parametrize("stored", FORMATS)
def test_a_database_of_each_format_opens_whole(db, stored):
    shutil.copy(Path(__file__).parent / "formats" / f"{stored}.sqlite", db)
    assert [(row["name"], row["calls"]) for row in queries.best()] == list(LABELS.values())
    samples.assert_filled(db)
    assert read_winners(db, "cpu", "float32")[0].decode() == (PLAIN, replace(samples.WINNER, samples=()))


def test_at_rest_it_is_one_file(tmp_path):
    samples.fill(tmp_path / "new" / "folder" / "records")
    assert [path.name for path in (tmp_path / "new" / "folder").iterdir()] == ["records"]


def test_asking_after_a_workload_does_not_add_it(db):
    with Store() as store:
        before = db.read_bytes()
        assert (store.trials(PLAIN), store.winner(PLAIN), store.overhead_seconds(PLAIN)) == ([], None, 0)
    assert db.read_bytes() == before


def test_a_target_is_not_known_by_its_name(filled):
    with Store() as store:
        assert store.winner(workload(target=replace(CPU, name="Another"))) == samples.WINNER
        assert store.winner(workload(target=replace(CPU, l2_bytes=1))) is None


def test_registering_again_updates_the_label(db):
    with Store() as store:
        store.set_winner(PLAIN, winner())
        for given, kept in [(("a", 2), ("a", 2)), (("", 3), ("a", 3)), (("b", 1), ("b", 1))]:
            store.register(PLAIN, *given)
            assert [(row["name"], row["calls"]) for row in queries.best()] == [kept]


def test_a_workload_is_settled_from_its_winner_to_its_next_trial(database):
    with Store(database) as store:
        store.add_trial(PLAIN, trial())
        assert not store.is_settled(PLAIN)
        store.set_winner(PLAIN, winner())
        store.add_trial(workload(99), trial())
        assert store.is_settled(PLAIN)
        store.add_trial(PLAIN, trial())
        assert not store.is_settled(PLAIN)


def test_a_crash_may_say_anything(database):
    crash = Trial(
        template="t", config={}, status=Status.CRASH, message="a\0b\udcff", predicted_seconds=math.nan
    )
    with Store(database) as store:
        store.add_trial(PLAIN, crash)
        assert store.trials(PLAIN) == [replace(crash, message="ab?", predicted_seconds=None)]


@pytest.mark.parametrize("seconds", [0.0, -1.0, math.inf, math.nan])
def test_a_time_that_is_none_is_not_written(db, seconds):
    with Store() as store:
        with pytest.raises(GemmtuneError):
            store.add_trial(PLAIN, trial(seconds))
        with pytest.raises(GemmtuneError):
            store.set_winner(PLAIN, winner(seconds))
        assert (store.trials(PLAIN), store.winner(PLAIN)) == ([], None)


def test_history_is_bounded_and_has_every_target_and_each_fastest_trial(db):
    rare = workload(target=replace(CPU, threads=1))
    with Store() as store:
        store.register(workload(100))
        store.add_trial(workload(target=GPU), trial())
        for one in [rare, *map(workload, range(1, 7))]:
            for seconds in (3, 4, 5, 1, 2):
                store.add_trial(one, trial(seconds))
        everything = store.history("cpu")
        assert [len(trials) for trials in everything.values()] == [5] * 7
        sample = store.history("cpu", limit=6, workloads=3)
        assert sample == store.history("cpu", limit=6, workloads=3)
    assert rare in sample
    assert [(len(trials), trial(1) in trials) for trials in sample.values()] == [(2, True)] * 3


def test_a_schema_of_its_own_in_a_shared_database(postgres):
    url = postgres()
    execute(url, "CREATE TABLE trials (patient TEXT); CREATE SCHEMA tuning")
    samples.fill(f"{url}?options=-csearch_path%3Dtuning")
    samples.assert_filled(f"{url}?options=-csearch_path%3Dtuning")


def test_a_dropped_connection_is_made_again(postgres):
    url = postgres()
    with Store(url) as store:
        store.add_trial(PLAIN, trial(1))
        execute(
            url,
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid != pg_backend_pid()",
        )
        store.add_trial(PLAIN, trial(2))
        assert store.trials(PLAIN) == [trial(1), trial(2)]
