"""What a run measures, given what earlier runs did."""

import pytest

import gemmtune
from gemmtune.backends import cpu
from gemmtune.measure.rig import Rig
from gemmtune.records.store import Store
from gemmtune.search.budget import MAX_TRIALS
from gemmtune.tuning import events, session
from tests.tuning.conftest import SHAPE, interrupt_after, of_kind, trial_rows
from tests.tuning.planted import MICROSECOND, plant

MANY = range(100, 2100)


def costs():
    return [row["config"]["cost"] for row in trial_rows()]


def assert_finished(monkeypatch, shapes, **budget):
    before = trial_rows(), gemmtune.best()
    with monkeypatch.context() as patch:
        patch.setattr(Rig, "start", lambda *_: pytest.fail("a finished run started its workers"))
        assert gemmtune.tune(shapes, **budget) == before[1]
    assert (trial_rows(), gemmtune.best()) == before


def test_trials_are_exact_and_count_earlier_runs(monkeypatch):
    monkeypatch.setenv("GEMMTUNE_NUM_THREADS", "2")  # so that rounds hold several candidates
    plant(monkeypatch, MANY)
    gemmtune.tune(SHAPE, trials=1)
    assert [row["template"] for row in trial_rows()] == ["library"]
    gemmtune.tune(SHAPE, trials=9)
    assert costs()[:2] == [500, 100]
    assert len({(row["template"], row["config"]["cost"]) for row in trial_rows()}) == len(costs()) == 9
    assert_finished(monkeypatch, SHAPE, trials=9)


def test_a_small_space_is_measured_once_and_then_the_search_stops(monkeypatch):
    plant(monkeypatch, range(21, 9, -1))
    [row] = gemmtune.tune(SHAPE, trials=50)
    assert sorted(costs()) == [*range(10, 22), 500]
    assert row["config"] == {"cost": 10}
    assert gemmtune.tune(SHAPE, trials=50) == [row]
    assert len(costs()) == 13


def test_configs_that_give_the_same_source_are_measured_once(monkeypatch):
    plant(monkeypatch, [10, 20, 30], knobs={"idle": (0, 1, 2)})
    gemmtune.tune(SHAPE, trials=50)
    assert sorted(costs()) == [10, 20, 30, 500]


def test_a_spent_time_budget_stays_spent(monkeypatch):
    plant(monkeypatch, MANY)
    gemmtune.tune(SHAPE, seconds=0.5)
    assert_finished(monkeypatch, SHAPE, seconds=0.5)


def test_with_no_budget_the_search_ends_when_it_stops_gaining(monkeypatch):
    plant(monkeypatch, MANY)
    gemmtune.tune(SHAPE)
    assert 10 < len(costs()) < MAX_TRIALS // 2
    assert_finished(monkeypatch, SHAPE)


def test_with_no_budget_the_search_ends_at_the_roofline(monkeypatch):
    plant(monkeypatch, MANY)
    monkeypatch.setattr(session, "roofline_seconds", lambda *_: 100 * MICROSECOND)
    gemmtune.tune(SHAPE)
    assert costs() == [500, 100]


def test_a_total_budget_is_shared_and_counts_earlier_runs(monkeypatch):
    plant(monkeypatch, MANY)
    shapes = [{"m": m, "n": 7, "k": 9, "calls": calls} for m, calls in ((5, 1), (6, 1000))]
    told = []
    assert len(gemmtune.tune(shapes, total_seconds=3, progress=told.append)) == 2
    assert sorted(event.shape.problem.m for event in of_kind(told, events.ShapeFinished)) == [5, 6]
    assert_finished(monkeypatch, shapes, total_seconds=1)


def test_a_longer_list_of_choices_reuses_the_old_times(monkeypatch):
    plant(monkeypatch, [30, 20])
    gemmtune.tune(SHAPE, trials=50)
    plant(monkeypatch, [30, 20, 10, 40])
    [row] = gemmtune.tune(SHAPE, trials=50)
    assert sorted(costs()) == [10, 20, 30, 40, 500]
    assert row["config"] == {"cost": 10}


@pytest.mark.parametrize("earlier", [1, 3])
def test_a_new_knob_takes_its_default_in_old_records(monkeypatch, earlier):
    plant(monkeypatch, [30, 20])
    gemmtune.tune(SHAPE, trials=earlier)
    plant(monkeypatch, [30, 20], knobs={"added": (0, 1)})
    gemmtune.tune(SHAPE, trials=50)
    assert sorted(costs()) == [20, 20, 30, 30, 500]


@pytest.mark.parametrize("changed", ["template", "compiler"])
def test_stale_trials_do_not_count_and_tuning_starts_from_their_winner(monkeypatch, changed):
    choices = [90, 80, 70, 60, 10]
    plant(monkeypatch, choices)
    gemmtune.tune(SHAPE, trials=6)
    if changed == "template":
        plant(monkeypatch, choices, revision="2")
    else:
        monkeypatch.setattr(cpu, "compiler_version", lambda: "a later compiler")
    [row] = gemmtune.tune(SHAPE, trials=3)
    assert costs()[6:] == [500, 90, 10]
    assert row["config"] == {"cost": 10}
    assert_finished(monkeypatch, SHAPE, trials=3)


def test_a_winner_is_not_replaced_by_one_that_was_lucky_in_the_search(monkeypatch):
    plant(monkeypatch, [10, 20])
    gemmtune.tune(SHAPE, trials=2)
    measure = Rig.measure
    monkeypatch.setattr(Rig, "measure", lambda *arguments: measure(*arguments)._replace(ratio=0.1))
    [row] = gemmtune.tune(SHAPE, trials=3)
    assert min(trial_rows(), key=lambda row: row["seconds"])["config"] == {"cost": 20}
    assert row["config"] == {"cost": 10}


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


def test_a_run_that_was_cut_short_measures_only_the_rest(monkeypatch):
    plant(monkeypatch, MANY)
    with pytest.raises(Killed):
        gemmtune.tune(SHAPE, trials=30, seed=1, progress=interrupt_after(10, kill))
    first = trial_rows()
    told = []
    gemmtune.tune(SHAPE, trials=30, seed=1, progress=told.append)
    assert (len(first), len(of_kind(told, events.TrialEnded))) == (10, 20)
    assert trial_rows()[:10] == first
    assert len({str(row["config"]) for row in trial_rows(template="kernel")}) == 29


def test_finals_that_were_cut_short_are_held_by_the_next_run(monkeypatch):
    plant(monkeypatch, [30, 10])
    gemmtune.tune(SHAPE, trials=2)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Store, "set_winner", kill)
        gemmtune.tune(SHAPE, trials=3)
    assert gemmtune.best()[0]["config"] == {"cost": 30}
    assert gemmtune.tune(SHAPE, trials=3)[0]["config"] == {"cost": 10}
    assert len(costs()) == 3
