import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gemmtune.cli.progress import TuningProgress
from gemmtune.records import queries
from gemmtune.records.values import Status, Trial
from gemmtune.shapes import read_shapes
from gemmtune.tuning import events

TUNE_PY = Path(__file__).parents[2] / "tune.py"


def test_tune_prints_winners_skips_what_does_not_fit_and_resumes(run):
    command = "tune", "2x12x12x12", "9999999x99999x99999x9", "--dtype", "f64", "--transpose-b", "--trials", 3
    status, out, err = run(*command)
    heading, line = out.splitlines()
    [best] = json.loads(run("best", "--format", "json").out)
    assert status == 0 and "baseline" in heading
    assert line.startswith("2x12x12x12 float64 transpose_b") and best["template"] in line
    assert f"{best['gflops'] / best['baseline_gflops']:.2f}x" in line
    assert "bytes of memory" in err and "1 of 2 shapes tuned, with 3 new trials" in err
    assert run("check", "2x12x12x12:f64,transpose_b").status == 0
    again = run(*command)
    assert again.out == out and "0 new trials" in again.err


def test_a_shape_with_no_working_kernel_fails_the_command(run, monkeypatch):
    def fail_all(shapes, *_, progress, **__):
        progress(events.ShapeFinished(shapes[0], None, 5, 5))

    monkeypatch.setattr("gemmtune.tuning.tune", fail_all)
    status, _, err = run("tune", "2x2x2")
    assert status == 1 and "no kernel worked for 1x2x2x2" in err


def test_finals_that_are_cut_off_still_show_the_best_time(capsys):
    shapes = read_shapes("2x2x2")
    trial = Trial(template="tiny", config={}, status=Status.OK, seconds=3e-6)
    with pytest.raises(KeyboardInterrupt), TuningProgress(shapes) as progress:
        progress.tell(events.TrialEnded(shapes[0], trial, 1, 3e-6, None))
        raise KeyboardInterrupt
    assert "best so far 3.00 us" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_prints_the_best_so_far(db):
    command = [sys.executable, TUNE_PY, "2x40x40x40", "--seconds", "120"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    ) as tuner:
        tuner.stderr.readline()  # the database exists once tuning has begun
        while tuner.poll() is None and not list(queries.trials(db=db)):
            time.sleep(0.1)
        tuner.send_signal(signal.SIGINT)
        out, err = tuner.communicate(timeout=100)
    [best] = queries.best(db=db)
    assert tuner.returncode == 130 and "Interrupted" in err and "Traceback" not in err
    assert out.splitlines()[1].split()[:3] == ["2x40x40x40", "float32", best["template"]]


def test_a_long_run_of_skips_is_counted(capsys):
    shapes = read_shapes([f"{m}x2x2" for m in range(1, 26)])
    with TuningProgress(shapes) as progress:
        for shape in shapes:
            progress.tell(events.ShapeSkipped(shape=shape, reason="no time"))
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 11 and lines[-1].endswith("skipped 15 more shapes: no time")
