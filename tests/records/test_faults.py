"""Crowds, kills, locks, and disks that are full or read-only."""

import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest

from gemmtune.errors import GemmtuneError
from gemmtune.records import engine, queries
from gemmtune.records.merge import merge
from gemmtune.records.store import Store
from gemmtune.records.winners import read_winners
from tests.records import samples
from tests.records.conftest import connect
from tests.records.samples import LABELS, PLAIN, trial, winner, workload

resource = pytest.importorskip("resource")

# Children start with everything imported, and without the threads that other tests left running.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([__name__, "gemmtune.records.migrations"])

NOBODY = 65534


def start(function, *arguments):
    process = processes.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def exit_code(process):
    process.join(120)
    return process.exitcode


def write_beside_others(database, barrier, writer):
    shapes = [workload(m) for m in random.Random(writer).sample(range(1, 6), 5)]
    barrier.wait()
    with Store(database) as store:
        store.register_all((one, "", 1) for one in shapes)
        for one in shapes:
            store.add_trial(one, trial(writer=writer))
            store.set_winner(one, winner(writer=writer))


@pytest.mark.filterwarnings("ignore:.*does not exist")
def test_eight_processes_create_and_write_while_another_reads(database):
    barrier = processes.Barrier(9)
    writers = [start(write_beside_others, database, barrier, writer) for writer in range(8)]
    barrier.wait(120)
    counts = []
    while any(writer.is_alive() for writer in writers):
        counts.append(len(list(queries.trials(db=database if "://" in database else None))))
    assert [exit_code(writer) for writer in writers] == [0] * 8
    assert counts == sorted(counts)
    written = [(row["m"], row["config"]["writer"]) for row in queries.trials(db=database)]
    assert sorted(written) == [(m, writer) for m in range(1, 6) for writer in range(8)]
    assert len(queries.best(db=database)) == 5


def write_for_ever(database, finished):
    with Store(database) as store:
        for number in range(len(store.trials(PLAIN)), 10**6):
            store.add_trial(PLAIN, trial(number=number))
            finished.value = number + 1


def test_a_kill_at_any_moment_loses_no_finished_trial(db):
    finished, rng = processes.RawValue("i"), random.Random(0)
    for _ in range(15):
        before, writer = finished.value, start(write_for_ever, db, finished)
        while finished.value == before and writer.is_alive():
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.01))
        writer.kill()
        assert exit_code(writer) == -signal.SIGKILL
        numbers = [row["config"]["number"] for row in queries.trials()]
        assert numbers in (list(range(finished.value)), list(range(finished.value + 1)))


def die_in_a_commit(database):
    with connect(database) as connection:
        connection.execute("PRAGMA cache_size = 1")  # so that the changes reach the file before the commit
        connection.execute("BEGIN")
        connection.execute("UPDATE winners SET config = zeroblob(100000)")
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_half_made_commit_is_never_read(filled):
    assert exit_code(start(die_in_a_commit, filled)) == -signal.SIGKILL
    torn = filled.read_bytes()
    with pytest.raises(GemmtuneError, match=r"writer was killed.*`gemmtune best`"):
        read_winners(filled, "cpu", "float32")
    assert filled.read_bytes() == torn
    assert len(queries.best()) == len(LABELS)
    assert read_winners(filled, "cpu", "float32")[0].decode()[0] == PLAIN
    samples.assert_filled(filled)


def die_creating(database):
    from gemmtune.records import migrations

    migrations.version = lambda _: os.kill(os.getpid(), signal.SIGKILL)  # the tables are made by then
    Store(database)


def test_a_kill_while_creating_leaves_an_empty_database(database):
    assert exit_code(start(die_creating, database)) == -signal.SIGKILL
    assert queries.best(db=database) == read_winners(database, "cpu", "float32") == []
    samples.fill(database)
    samples.assert_filled(database)


def fill_the_disk(database, how):
    with Store(database) as store:
        if how == "quota":
            resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(database),) * 2)
        else:
            with store.reading() as connection:  # makes SQLite report what it does for ENOSPC
                connection.exec_driver_sql("PRAGMA max_page_count = 1")
        with pytest.raises(GemmtuneError, match="the disk is full"):
            store.add_trial(PLAIN, trial(knob="x" * 100_000))


@pytest.mark.parametrize("how", ["quota", "no space"])
def test_a_full_disk_loses_nothing_committed(filled, how):
    assert exit_code(start(fill_the_disk, filled, how)) == 0
    samples.assert_filled(filled)


def test_a_lock_is_named_and_loses_nothing(database, monkeypatch):
    monkeypatch.setattr("gemmtune.records.engine.WAIT_SECONDS", 0.5)
    samples.fill(database)
    with Store(database) as store:
        with connect(database) as other:
            other.execute("BEGIN; LOCK TABLE trials, winners" if "://" in database else "BEGIN EXCLUSIVE")
            with pytest.raises(GemmtuneError, match="is locked"):
                store.add_trial(PLAIN, trial())
            with pytest.raises(GemmtuneError, match="is locked"):
                read_winners(database, "cpu", "float32")
        store.add_trial(PLAIN, trial(2))
        assert store.trials(PLAIN) == [*samples.TRIALS, trial(2)]


def test_a_commit_that_a_reader_holds_up_is_undone(filled, monkeypatch):
    monkeypatch.setattr("gemmtune.records.engine.WAIT_SECONDS", 0.01)
    with Store() as store:
        with connect(filled) as other:
            other.executescript("BEGIN; SELECT * FROM trials")
            with pytest.raises(GemmtuneError, match="is locked"):
                store.add_trial(PLAIN, trial())
        samples.assert_filled(filled)
        store.add_trial(PLAIN, trial(2))
        assert store.trials(PLAIN) == [*samples.TRIALS, trial(2)]


def write_through_interrupts(database, count):
    engine.WAIT_SECONDS = 2
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    rng = random.Random(0)
    with Store(database) as store:
        for number in range(count):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.0005, 0.005))
                for _ in range(200):
                    store.set_winner(PLAIN, winner())
                    store.trials(PLAIN)
            except KeyboardInterrupt:
                store.add_trial(PLAIN, trial(number=number))


def test_a_store_still_writes_after_ctrl_c(database):
    assert exit_code(start(write_through_interrupts, database, 200)) == 0
    assert len(list(queries.trials(db=database))) > 190  # Python drops one that lands in a finalizer


def use_without_the_right_to_write(database, writable):
    Store(writable).close()  # while Python's own files can still be read
    os.chmod(writable, 0o666)
    if os.geteuid() == 0:
        os.setuid(NOBODY)
    assert len(read_winners(database, "cpu", "float32")) == 3
    assert len(queries.best(db=database)) == merge(database, writable).winners == len(LABELS)
    with pytest.raises(GemmtuneError, match="cannot be written"), Store(database) as store:
        store.add_trial(PLAIN, trial())


def test_a_read_only_folder(sample_file):
    with tempfile.TemporaryDirectory() as top:
        folder = Path(top, "shipped")
        folder.mkdir()
        database = shutil.copy(sample_file, folder / "records.db")
        for path, mode in [(database, 0o444), (folder, 0o555), (top, 0o777)]:
            os.chmod(path, mode)
        assert exit_code(start(use_without_the_right_to_write, database, Path(top, "mine"))) == 0
        assert list(folder.iterdir()) == [database]
