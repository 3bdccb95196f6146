"""Candidates and clocks that misbehave."""

from collections import Counter

import pytest

import gemmtune
from gemmtune.measure import rig
from gemmtune.tuning import events
from tests.tuning.conftest import SHAPE, of_kind, trial_rows
from tests.tuning.planted import MICROSECOND, plant


def statuses():
    return {row["config"]["cost"]: row["status"] for row in trial_rows(template="kernel")}


def test_an_earlier_result_does_not_hide_a_kernel_that_writes_too_little(monkeypatch):
    plant(monkeypatch, [30, 10, 20], faults={10: "writes nothing", 20: "skips a row"})
    [row] = gemmtune.tune(SHAPE, trials=10)
    assert statuses() == {30: "ok", 10: "wrong_result", 20: "wrong_result"}
    assert row["config"] == {"cost": 30}


def test_a_kernel_that_is_right_only_on_small_integers_does_not_win(monkeypatch):
    plant(monkeypatch, [10, 30], faults={10: "narrow sums"})
    [row] = gemmtune.tune(SHAPE, trials=10)
    assert row["config"] == {"cost": 30}
    assert statuses()[10] == "wrong_result"
    assert gemmtune.tune(SHAPE, trials=10) == [row]


def test_a_clock_that_gives_zero_leaves_a_status_and_no_winner(monkeypatch):
    plant(monkeypatch, [10, 20], faults=dict.fromkeys([10, 20, 500], "zero clock"))
    told = []
    assert gemmtune.tune(SHAPE, trials=10, progress=told.append) == []
    assert [(x["status"], x["seconds"], x["gflops"]) for x in trial_rows()] == [("bad_clock", None, None)] * 3
    assert gemmtune.best() == []
    assert [event.winner for event in of_kind(told, events.ShapeFinished)] == [None]


def test_a_crash_a_hang_and_a_compile_error_each_cost_one_trial(monkeypatch):
    monkeypatch.setattr(rig, "HANG_SECONDS", 1.5)
    plant(monkeypatch, range(19, 9, -1), faults={10: "crash", 11: "hang", 12: "does not compile"})
    [row] = gemmtune.tune(SHAPE, trials=50)
    assert statuses() == {10: "crash", 11: "timeout", 12: "compile_error"} | dict.fromkeys(
        range(13, 20), "ok"
    )
    assert "Segmentation fault" in trial_rows(status="crash")[0]["message"]
    assert row["config"] == {"cost": 13}


@pytest.mark.parametrize("slow_for", [0.004, 0.2])
def test_the_best_wins_though_the_clock_was_slow_when_it_was_measured(monkeypatch, slow_for):
    scale = round(slow_for / 0.004)
    costs = [scale * cost for cost in (100, *range(104, 125))]
    plant(monkeypatch, costs, baseline=150 * scale, slow_for=slow_for)
    [row] = gemmtune.tune(SHAPE, trials=50)
    assert row["config"] == {"cost": costs[0]}
    assert row["seconds"] == pytest.approx(costs[0] * MICROSECOND)
    assert row["gflops"] / row["baseline_gflops"] == pytest.approx(1.5)


def test_a_rivals_bad_spell_does_not_lose_it(monkeypatch):
    plant(monkeypatch, [100, *range(150, 170)], faults={100: "has a bad spell"})
    [row] = gemmtune.tune(SHAPE, trials=50)
    assert row["config"] == {"cost": 100}


def test_a_stalled_baseline_does_not_flatter_the_winner(monkeypatch):
    plant(monkeypatch, [100], baseline=150, faults={150: "stalls in the finals"})
    [row] = gemmtune.tune(SHAPE, trials=5)
    assert row["gflops"] / row["baseline_gflops"] == pytest.approx(1.5)


def test_a_slow_kernel_overruns_the_budget_by_about_one_run(monkeypatch, tmp_path):
    monkeypatch.setenv("PLANTED_LOG", str(log := tmp_path / "runs"))
    costs = range(300_000, 300_020)
    plant(monkeypatch, costs, baseline=costs[0], faults=dict.fromkeys(costs, "really slow"))
    assert len(gemmtune.tune(SHAPE, seconds=2)) == 1
    assert len(log.read_text().split()) * 0.3 <= 2 + 0.45


def test_a_slow_candidate_is_dropped_early(monkeypatch, tmp_path):
    monkeypatch.setenv("PLANTED_LOG", str(log := tmp_path / "runs"))
    plant(monkeypatch, [100, 101, 20_000])
    gemmtune.tune(SHAPE, trials=10)
    runs = Counter(log.read_text().split())
    assert runs["20000"] == 2  # checked, and timed once
    assert runs["101"] > 10


def test_a_kernel_for_a_range_is_checked_at_its_ends(monkeypatch):
    plant(monkeypatch, [30, 10], faults={10: "wrong at the top"})
    [row] = gemmtune.tune("2x5x7x1..40", trials=10)
    assert statuses() == {30: "ok", 10: "wrong_result"}
    assert row["k"] == "1..40"


def test_a_shape_too_large_for_memory_is_skipped_and_the_rest_are_tuned(monkeypatch):
    plant(monkeypatch, [10])
    told = []
    rows = gemmtune.tune(["1000x100000x100000x100000", SHAPE], trials=2, progress=told.append)
    [skipped] = of_kind(told, events.ShapeSkipped)
    assert f"{3 * 4 * 10**13:,} bytes" in skipped.reason
    assert [row["k"] for row in rows] == [9]
