import math
import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmtune.search import minimize
from tests.search.synthetic import Family, as_set

BOWL = Family({"a": 8, "b": 2, "c": 16, "d": 4, "e": 1}, rule=lambda x: x["a"] * x["b"] <= 64)


def logged(time_of):
    def measure(config):
        measure.configs.append(config)
        return time_of(config)

    measure.configs = []
    return measure


def test_finds_the_best_of_thousands_in_sixty_trials():
    measure = logged(BOWL.time_of)
    assert minimize(BOWL.configs(), measure, trials=60) == BOWL.best
    assert len(as_set(measure.configs)) == len(measure.configs) == 60


def test_a_space_smaller_than_the_budget_is_measured_once_and_stops():
    candidates = [{"x": x, "y": y} for x in range(4) for y in "abc"]
    measure = logged(lambda config: 1 + config["x"] + (config["y"] != "b"))
    assert minimize(candidates * 2, measure, trials=50) == {"x": 0, "y": "b"}
    assert len(measure.configs) == 12
    assert as_set(measure.configs) == as_set(candidates)


def test_the_seed_alone_decides_the_order():
    orders = [logged(BOWL.time_of) for _ in range(3)]
    for measure, seed in zip(orders, (1, 1, -2), strict=True):
        minimize(BOWL.configs(), measure, trials=20, seed=seed)
    assert orders[0].configs == orders[1].configs != orders[2].configs


VALUES = st.one_of(
    st.integers(-4, 2**70),
    st.floats(allow_nan=False),
    st.sampled_from([True, False, None, "", "rows", "columns", (), (2, 4), (4, "k"), ((1, 2), 3), [8, 8]]),
)
CONFIGS = st.dictionaries(st.sampled_from("abcd"), VALUES)


@settings(max_examples=40)
@given(
    st.lists(CONFIGS, min_size=1, max_size=24),
    st.lists(st.tuples(CONFIGS, st.none() | st.floats()), max_size=4),
)
def test_any_values_and_keys_with_any_prior(candidates, prior):
    distinct = [config for i, config in enumerate(candidates) if config not in candidates[:i]]
    measure = logged(lambda config: 1 + distinct.index(config))
    assert minimize(candidates, measure, prior=prior) == distinct[0]
    assert sorted(map(distinct.index, measure.configs)) == list(range(len(distinct)))


def test_the_sides_of_a_tuple_are_learnt_apart():
    sides = Family({"m": 4, "n": 16, "k": 2, "w": 8})
    candidates = [{"tile": tuple(config.values())} for config in sides.configs()]
    found = minimize(
        candidates, lambda x: sides.time_of(dict(zip("mnkw", x["tile"], strict=True))), trials=50
    )
    assert found == {"tile": (4, 16, 2, 8)}


@pytest.mark.parametrize("failure", [None, 0.0, -1.0, math.nan, math.inf])
def test_a_failure_never_wins(failure):
    candidates = [{"x": x} for x in range(15)]
    assert minimize(candidates, lambda config: 2.0 if config["x"] == 7 else failure) == {"x": 7}
    assert minimize(candidates, lambda config: failure) is None


def test_learns_to_avoid_what_fails():
    measure = logged(lambda config: None if config["e"] > 2 else BOWL.time_of(config))
    minimize(BOWL.configs(), measure, trials=50)
    assert sum(config["e"] > 2 for config in measure.configs[10:]) < 40 / 4  # two thirds of the space


def test_no_candidates_and_no_budget():
    assert minimize([], BOWL.time_of, prior=[({"a": 1}, 1.0)]) is None
    with pytest.raises(ValueError, match="at least 1"):
        minimize([{}], BOWL.time_of, trials=0)


def prior_from(family):
    return [(config, family.time_of(config)) for config in random.Random(0).sample(family.configs(), 300)]


def test_a_prior_shortens_the_search_and_its_times_do_not_count():
    related = Family({**BOWL.best, "d": 8}, seconds=1e-3)  # much of it is illegal here
    measure = logged(BOWL.time_of)
    assert minimize(BOWL.configs(), measure, trials=20, prior=prior_from(related)) == BOWL.best
    assert all(map(BOWL.is_legal, measure.configs))


def test_a_misleading_prior_is_overcome():
    opposite = Family({"a": 1, "b": 32, "c": 1, "d": 32, "e": 32})
    assert minimize(BOWL.configs(), BOWL.time_of, trials=100, prior=prior_from(opposite)) == BOWL.best


def test_prints_nothing_and_leaves_the_logging_of_optuna_as_it_was():
    script = """
import optuna
from gemmtune.search import minimize
minimize([{"x": x, "y": y} for x in range(9) for y in "abc"], lambda config: config["x"] or None)
assert optuna.logging.get_verbosity() == optuna.logging.INFO
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
