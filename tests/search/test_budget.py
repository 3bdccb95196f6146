import pytest

from gemmtune.search import Scheduler, should_stop
from gemmtune.search.budget import MAX_TRIALS, MIN_TURN_SECONDS, PATIENCE


def test_stops_after_a_long_run_without_a_real_gain():
    stalled = [2.0, 1.0] + [0.99, None, 1.5, 0.0] * PATIENCE
    assert not should_stop([])
    assert not should_stop(stalled[: PATIENCE + 1])
    assert should_stop(stalled[: PATIENCE + 2])
    assert not should_stop([*stalled[: PATIENCE + 1], 0.9])
    assert should_stop([None] * PATIENCE)


def test_small_gains_that_add_up_keep_it_going_but_not_for_ever():
    creeping = [0.995**i for i in range(MAX_TRIALS)]
    assert not should_stop(creeping[:-1])
    assert should_stop(creeping)


def test_stops_at_the_roofline():
    assert should_stop([3.0, 1.01], roofline_seconds=1.0)
    assert not should_stop([3.0, 1.1], roofline_seconds=1.0)
    assert not should_stop([None, 0.0], roofline_seconds=1.0)


def shares(total_seconds, shapes, done=()):
    """The seconds that each shape gets. A shape is (calls, seconds a call, roofline)."""
    calls, _, rooflines = zip(*shapes, strict=True)
    scheduler, spent = Scheduler(total_seconds, calls, rooflines), [0.0] * len(shapes)
    while turn := scheduler.next_turn():
        _, seconds, roofline = shapes[turn.index]
        spent[turn.index] += turn.seconds
        scheduler.report(turn.index, turn.seconds, [seconds], roofline, done=turn.index in done)
    return spent


def test_time_goes_where_calls_times_gain_is_largest():
    at_roofline, rare, close, far = spent = shares(
        120, [(1000, 1, 1), (1, 1, 0.6), (100, 1, 0.9), (100, 1, 0.6)]
    )
    assert sum(spent) == pytest.approx(120)
    assert far > 2 * close > 2 * rare == 2 * at_roofline > 0


def test_ends_early_when_no_shape_can_gain():
    assert sum(shares(90, [(1, 2, 1), (1, 1, 1), (1, None, 1)], done={0})) == pytest.approx(30)


def test_a_budget_too_short_for_the_list_goes_to_its_costliest_shapes():
    spent = shares(100 * MIN_TURN_SECONDS, [(calls, 2, 1) for calls in range(1, 1001)])
    assert spent == [0] * 900 + [MIN_TURN_SECONDS] * 100


def test_a_shape_that_is_still_gaining_comes_before_one_that_has_stalled():
    scheduler = Scheduler(60, [1, 1], [1, 1])
    for turn, times in [(scheduler.next_turn(), [2] * 50), (scheduler.next_turn(), [3] * 49 + [2])]:
        scheduler.report(turn.index, turn.seconds, times, 1)
    assert scheduler.next_turn().index == 1


def test_turns_that_are_out_at_once_stay_within_the_budget():
    scheduler = Scheduler(1.25, [1] * 8, [1] * 8)
    turns = list(iter(scheduler.next_turn, None))
    assert sum(turn.seconds for turn in turns) == 1.25
    assert len({turn.index for turn in turns}) == len(turns)
