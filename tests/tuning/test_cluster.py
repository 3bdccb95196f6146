"""Real Ray processes, on loopback. Each scenario has a process of its own, to keep Ray out of pytest's."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

import gemmtune
from gemmtune.tuning import events
from tests.tuning.conftest import interrupt_after, of_kind, trial_rows
from tests.tuning.killer import PR_SET_CHILD_SUBREAPER, reap_orphans

SHAPES = ["4x16x16x16", "100x4x4x4", "2x1x32x32"]
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}


@pytest.fixture
def python(tmp_path):
    """Starts one of this module's functions in a new interpreter."""
    from gemmtune.tuning.ray_session import LOOPBACK_ONLY

    with tempfile.TemporaryDirectory() as short_path:  # for Ray's sockets
        private = {"HOME": str(tmp_path), "RAY_TMPDIR": short_path, "TMPDIR": short_path}

        def start(call, **environment):
            return subprocess.Popen(
                [sys.executable, "-c", f"from {__name__} import *; {call}"],
                cwd=Path(__file__).parents[2],
                env=os.environ | LOOPBACK_ONLY | private | environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )

        yield start


def descendants(pid):
    found = [
        int(x) for task in Path(f"/proc/{pid}/task").glob("*/children") for x in task.read_text().split()
    ]
    return found + [grandchild for child in found for grandchild in descendants(child)]


def ours(word):
    return [pid for pid in descendants(os.getpid()) if word in Path(f"/proc/{pid}/cmdline").read_text()]


def addresses(pids):
    """The local address of each of these processes' network sockets."""
    held = {str(fd.resolve().name) for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [path for name in ("tcp", "udp") for path in Path("/proc/net").glob(f"{name}*")]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if f"socket:[{row[9]}]" in held}


def lose_a_worker(db):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    told = []

    def kill_one():
        if len(of_kind(told, events.ShapeStarted)) == 2 and not of_kind(told, int):
            actors = ours("ray::RemoteStation")
            first, second = map(os.sched_getaffinity, actors)
            assert len(first) == len(second) == 1 and first != second
            assert {*map(frozenset, map(os.sched_getaffinity, ours("import serve")))} <= {
                *map(frozenset, (first, second))
            }
            assert not ours("dashboard.py")
            assert set() < addresses(ours("raylet") + ours("gcs_server") + actors) <= LOOPBACK
            os.kill(actors[0], signal.SIGKILL)
            told.append(actors[0])

    with pytest.warns(gemmtune.GemmtuneWarning, match="Ray worker was lost"):
        progress = interrupt_after(3, kill_one, told)
        rows = gemmtune.tune(SHAPES, trials=8, threads=1, ray="local", db=db, progress=progress)
    assert [row["threads"] for row in rows] == [1] * 3
    assert (len(of_kind(told, events.ShapeStarted)), len(of_kind(told, events.ShapeFinished))) == (4, 3)
    reap_orphans()


def test_a_lost_workers_shape_is_taken_up_by_another(python, db, tmp_path):
    from gemmtune.tuning.cluster import Slot, divided

    if len(divided(Slot("", 2), 1)) < 2:
        pytest.skip("two workers need two cores")
    chosen = tmp_path / "chosen.db"
    with python(f"lose_a_worker('{chosen}')", GEMMTUNE_NUM_THREADS="2") as driver:
        assert driver.wait() == 0
    rows = trial_rows(db=chosen)
    assert Counter(row["batch"] for row in rows) == {4: 8, 100: 8, 2: 8}
    assert len({(row["batch"], row["template"], str(row["config"])) for row in rows}) == 24
    assert not db.exists()  # which the workers' environment names


def hold_a_cluster():
    from gemmtune.tuning import ray_session

    with ray_session.private(cores=1) as address:
        print(address, flush=True)
        sys.stdin.read()


def tune_on(address):
    assert len(gemmtune.tune(SHAPES[:2], total_seconds=60, trials=3, ray=address)) == 2
    with pytest.raises(KeyboardInterrupt):
        progress = interrupt_after(3, lambda: signal.raise_signal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gemmtune.tune(SHAPES[2], trials=500, ray=address, progress=progress)
    assert len(trial_rows(batch=2)) <= 4


def test_records_are_kept_under_the_target_that_measured_them(python):
    with python("hold_a_cluster()", GEMMTUNE_NUM_THREADS="1") as cluster:
        address = cluster.stdout.readline().strip()
        with python(f"tune_on('{address}')", GEMMTUNE_NUM_THREADS="5") as driver:
            assert driver.wait() == 0
    assert {row["threads"] for row in trial_rows()} == {1}
    assert {2} < {row["batch"] for row in gemmtune.best()}


def tune_on_nothing():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(gemmtune.GemmtuneError, match="cannot connect to Ray"):
            gemmtune.tune(SHAPES, ray=f"127.0.0.1:{unanswered.getsockname()[1]}")


def test_an_address_with_no_cluster_is_one_clear_error(python, db):
    with python("tune_on_nothing()") as driver:
        assert driver.wait() == 0
    assert not db.exists()
