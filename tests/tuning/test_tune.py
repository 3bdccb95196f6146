"""`gemmtune.tune` with the real templates."""

import math
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmtune
from gemmtune.backends import cpu
from gemmtune.backends.cpu import compiler
from gemmtune.measure.operands import make_operands
from gemmtune.measure.reference import Reference
from gemmtune.problem import Problem
from gemmtune.tuning import events
from gemmtune.tuning.roofline import roofline_seconds
from tests.tuning.conftest import SHAPE, of_kind, trial_rows


@pytest.mark.filterwarnings("ignore:.*does not exist")
def test_dispatch_runs_the_winner_from_the_cache_at_once(monkeypatch, tmp_path, capfd):
    monkeypatch.setenv("GEMMTUNE_CACHE", str(tmp_path / "kernels"))
    a, b = np.ones((300, 4, 4), np.float32), np.ones((300, 4, 4), np.float32)
    assert gemmtune.plan(a, b).origin == "default"
    cached = len(list(tmp_path.glob("kernels/*")))
    told = []
    [row] = gemmtune.tune("300x4x4x4", trials=8, seed=0, progress=told.append)
    assert [row] == gemmtune.best()
    assert [type(event) for event in told] == [
        events.RunStarted,
        events.ShapeStarted,
        *[events.TrialEnded] * 8,
        events.ShapeFinished,
    ]
    assert of_kind(told, events.TrialEnded)[-1].fraction == 1
    assert capfd.readouterr() == ("", "")
    assert len(list(tmp_path.glob("kernels/*"))) <= cached + 1  # no loser is kept
    monkeypatch.setattr(compiler, "compile_object", lambda *_: pytest.fail("the winner was compiled again"))
    plan = gemmtune.plan(a, b)
    assert (plan.origin, plan.template, plan.config) == ("exact", row["template"], row["config"])
    assert (plan(a, b) == 4).all()


def test_awkward_shapes_tune_and_are_exact():
    sizes = ("batch", "m", "n", "k")
    awkward = [((1, 3, 100, 64), "f16"), ((5, 1, 1, 1), "f16"), ((3, 127, 131, 137), "f16")]
    awkward += [((2, 512, 512, 512), "f16"), ((2, 512, 512, 512), "int8"), ((3, 9, 5, 7), "complex64")]
    rows = gemmtune.tune([dict(zip(sizes, x, strict=True), dtype=dtype) for x, dtype in awkward], trials=3)
    assert [tuple(row[name] for name in sizes) for row in rows] == [x for x, _ in awkward]
    assert {row["status"] for row in trial_rows()} == {"ok"}
    for row in rows:
        operands = make_operands(Problem(**{name: row[name] for name in (*sizes, "dtype")}))
        reference = Reference(operands)
        assert gemmtune.plan(operands.a, operands.b).origin == "exact"
        gemmtune.matmul(operands.a, operands.b, out=operands.out)
        assert reference.fault(operands.buffers["out"]) is None
        assert row["seconds"] > roofline_seconds(operands.problem, cpu.probe())


def test_ranges_layouts_and_epilogues_tune_with_a_cold_cache():
    shapes = [
        {"batch": "?", "m": 1, "n": 16, "k": "1..100", "dtype": "bf16"},
        {"batch": 3, "m": 9, "n": 20, "k": 11, "lda": 13, "ldc": 32, "broadcast": "b"},
        {
            "batch": 3,
            "m": 9,
            "n": 20,
            "k": 11,
            "alpha": True,
            "beta": True,
            "bias": True,
            "activation": "gelu",
        },
    ]
    rows = gemmtune.tune(shapes, trials=3, cache="cold")
    assert [row["cache"] for row in rows] == ["cold"] * 3
    assert [row["message"] for row in trial_rows() if row["status"] != "ok"] == []
    assert (
        gemmtune.plan(
            *make_operands(Problem(batch=7, m=1, n=16, k=50, dtype="bfloat16")).arguments[:2]
        ).origin
        == "range"
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_after_tuning_on_another_thread_multiplies(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_NUM_THREADS", "2")
    with ThreadPoolExecutor(1) as thread:
        [row] = thread.submit(gemmtune.tune, "4x96x96x96", trials=3).result()
    assert row["threads"] == 2
    a = np.ones((4, 96, 96), np.float32)
    assert (gemmtune.matmul(a, a) == 96).all()
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(0 if (gemmtune.matmul(a, a) == 96).all() else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        ({"device": "tpu"}, ValueError),
        ({"trials": 0}, ValueError),
        ({"trials": 2.5}, TypeError),
        ({"trials": True}, TypeError),
        ({"seconds": -1}, ValueError),
        ({"seconds": "3"}, TypeError),
        ({"total_seconds": math.nan}, ValueError),
        ({"seed": -1}, ValueError),
        ({"threads": 0}, ValueError),
        ({"threads": 2, "device": "cuda"}, ValueError),
        ({"cache": "tepid"}, ValueError),
        ({"ray": True}, ValueError),
    ],
)
def test_a_mistaken_argument_is_named_before_anything_is_written(db, mistake, error):
    with pytest.raises(error, match=next(iter(mistake))):
        gemmtune.tune(SHAPE, **mistake)
    assert not db.exists()
