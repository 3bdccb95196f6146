import shutil

import pytest

from gemmtune.errors import GemmtuneError
from gemmtune.records import merge as merging
from gemmtune.records import queries
from gemmtune.records.merge import Merged, merge
from gemmtune.records.store import Store
from tests.records import samples
from tests.records.samples import LABELS, PLAIN, TRIALS, trial, winner, workload

ALL = Merged(workloads=len(LABELS), trials=len(LABELS) * len(TRIALS), winners=len(LABELS))


def crown(database, *winners):
    with Store(database) as store:
        for one in winners:
            store.set_winner(PLAIN, one)
    return database


def crowned(database):
    with Store(database) as store:
        return store.winner(PLAIN)


def test_there_and_back_and_again(sample_file, database, tmp_path):
    back = tmp_path / "back.db"
    assert merge(sample_file, database) == merge(database, back) == ALL
    assert merge(sample_file, database) == merge(back, database) == merge(database, database) == Merged()
    samples.assert_filled(database)
    samples.assert_filled(back)
    assert list(queries.trials(db=back)) == list(queries.trials(db=sample_file))


def test_equal_measurements_from_two_machines_are_both_kept(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    with Store(here) as a, Store(there) as b:
        b.register(workload(99))  # so that the ids differ
        b.register(PLAIN, "theirs", 7)
        for store in a, b:
            store.add_trial(PLAIN, trial())
            store.add_overhead(PLAIN, 1)
        assert merge(there, here) == Merged(workloads=1, trials=1)
        assert (a.trials(PLAIN), a.overhead_seconds(PLAIN)) == ([trial()] * 2, 2)
    assert {(row["name"], row["calls"]) for row in queries.trials(db=here)} == {("theirs", 7)}


def test_best_only(filled, tmp_path):
    small = tmp_path / "small"
    with Store(filled) as store:
        store.add_trial(workload(99), trial())
    assert merge(filled, small, best_only=True) == Merged(workloads=len(LABELS), winners=len(LABELS))
    assert queries.best(db=small) == queries.best(db=filled)
    assert list(queries.trials(db=small)) == []
    assert merge(filled, small) == Merged(workloads=1, trials=ALL.trials + 1)


def test_of_two_strangers_the_greater_gain_wins_either_way(tmp_path):
    on_a_busy_machine, on_a_quiet_one = winner(2, 8, mr=1), winner(1, 2, mr=2)
    a, b = crown(tmp_path / "a", on_a_busy_machine), crown(tmp_path / "b", on_a_quiet_one)
    assert merge(b, a).winners == 0
    assert merge(a, b).winners == 1
    assert crowned(a) == crowned(b) == on_a_busy_machine


def test_a_successor_wins_whatever_its_time(tmp_path):
    tuner, server = crown(tmp_path / "tuner", winner(1, 9)), tmp_path / "server"
    backup = shutil.copy(tuner, tmp_path / "backup")
    merge(tuner, server, best_only=True)
    crown(tuner, winner(2, 9), winner(3, 9))
    merge(tuner, server, best_only=True)
    merge(backup, server)
    assert crowned(server) == winner(3, 9)


def test_an_interrupted_merge_is_finished_by_another(sample_file, db, monkeypatch):
    add_new = merging._add_new

    def add_until_interrupted(connection, table, rows):
        if rows[0]["workload_id"] > 2:
            raise KeyboardInterrupt
        return add_new(connection, table, rows)

    with monkeypatch.context() as patch:
        patch.setattr("gemmtune.records.engine.BATCH_WORKLOADS", 2)
        patch.setattr(merging, "_add_new", add_until_interrupted)
        with pytest.raises(KeyboardInterrupt):
            merge(sample_file)
    assert merge(sample_file).workloads == len(LABELS) - 2
    samples.assert_filled(db)


def test_a_missing_source_creates_nothing(db, tmp_path):
    with pytest.raises(GemmtuneError, match="does not exist"):
        merge(tmp_path / "typo.db")
    assert list(tmp_path.iterdir()) == []
