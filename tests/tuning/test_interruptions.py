import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gemmtune
from gemmtune.tuning import events
from tests.tuning.conftest import SHAPE, interrupt_after, of_kind, trial_rows
from tests.tuning.planted import plant

ROOT = Path(__file__).parents[2]


def test_kill_9_at_fifty_random_moments_loses_no_trial_and_leaves_no_worker(tmp_path):
    command = [sys.executable, "-m", "tests.tuning.killer", "50"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 50


def test_ctrl_c_settles_and_reports_the_best_so_far(monkeypatch):
    plant(monkeypatch, range(300, 100, -1))
    told = []
    progress = interrupt_after(5, lambda: signal.raise_signal(signal.SIGINT), told)
    with pytest.raises(KeyboardInterrupt):
        gemmtune.tune([SHAPE, "3x3x3x3"], trials=100, progress=progress)
    best_so_far = min(trial_rows(), key=lambda row: row["seconds"])["config"]
    assert len(trial_rows()) == 5
    assert [row["config"] for row in gemmtune.best()] == [best_so_far]
    assert [event.winner.config for event in of_kind(told, events.ShapeFinished)] == [best_so_far]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_ctrl_c_stops_at_once(monkeypatch):
    plant(monkeypatch, range(300, 100, -1))
    progress = interrupt_after(3, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with pytest.raises(KeyboardInterrupt):
        gemmtune.tune(SHAPE, trials=100, progress=progress)
    assert (len(trial_rows()), gemmtune.best()) == (3, [])


def test_a_terminals_ctrl_c_fails_no_candidate(tmp_path):
    """It goes to the whole process group. The script has no guard round its call, as users' often lack."""
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import os, signal, gemmtune\n"
        "def tell(event):\n"
        "    if getattr(event, 'trial', None) and event.trials == 3:\n"
        "        os.killpg(0, signal.SIGINT)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "print('started')\n"
        f"gemmtune.tune('{SHAPE}', trials=100, progress=tell)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True, start_new_session=True
    )
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("started\n", "KeyboardInterrupt")
    assert [row["status"] for row in trial_rows()] == ["ok"] * 3
    assert len(gemmtune.best()) == 1


def test_a_full_disk_is_one_clear_error_and_loses_nothing(monkeypatch, db):
    plant(monkeypatch, range(10, 20))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = interrupt_after(3, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1])))
    try:
        with pytest.raises(gemmtune.GemmtuneError, match=db.name):
            gemmtune.tune(SHAPE, trials=6, progress=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(trial_rows()) == 3
    assert len(gemmtune.tune(SHAPE, trials=6)) == 1
    assert len(trial_rows()) == 6
