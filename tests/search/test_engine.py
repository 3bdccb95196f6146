import math
import random
import statistics
from collections import Counter

import pytest

from gemmtune.problem import Problem
from gemmtune.search import Result, Search, explorer
from gemmtune.search.proposer import Proposer
from gemmtune.target import Target
from gemmtune.templates import templates_for
from tests.search.synthetic import Family, as_set, drive

BEST = dict(zip("abcdefghij", (4, 8, 2, 16, 1, 8, 4, 32, 2, 4), strict=True))
STARTS = [{**BEST, "a": 8, "d": 8, "j": 2}, {**BEST, "a": 2, "b": 2, "c": 8}]


def vast(**options):
    """Sixty million points, of which about a fifth are legal."""
    return Family(BEST, rule=lambda x: x["a"] * x["b"] <= 64 and x["c"] <= x["d"] and x["e"] < 8, **options)


def test_begins_with_the_starts_and_refines_them_through_noise():
    family, noise = vast(starts=STARTS), random.Random(0)
    search, configs = Search({"f": family}), []
    for _ in range(40):
        configs.append(search.ask().config)
        search.tell("f", configs[-1], family.time_of(configs[-1]) * noise.gauss(1, 0.03))
    assert configs[:2] == STARTS
    assert all(map(family.is_legal, configs))
    assert len(as_set(configs)) == 40
    assert family.time_of(search.leaders(1)[0].config) <= 1.15  # the better start takes 1.45


@pytest.mark.parametrize(
    "family",
    [
        Family({"a": 2, "b": 4}, values=(1, 2, 4, 8), rule=lambda x: x["a"] != x["b"]),
        Family(dict.fromkeys("abcdef", 2), rule=lambda x: len(set(x.values())) == 1),
        Family({}, starts=[{}]),
        Family({"a": 1}, rule=lambda x: False),
    ],
    ids=["twelve", "six in 46,656", "no knobs", "nothing legal"],
)
def test_a_small_product_is_exhausted_exactly(family):
    search, proposals = drive({"f": family}, 50)
    assert len(proposals) == len(family.configs())
    assert as_set(proposal.config for proposal in proposals) == as_set(family.configs())
    assert search.ask() is None


def test_a_value_that_only_a_start_holds_is_searched_too():
    family = Family({"a": 3, "b": 2}, values=(1, 2), starts=[{"a": 3, "b": 1}])
    search, proposals = drive({"f": family}, 50)
    assert len(proposals) == 6
    assert search.leaders(1) == [Result("f", {"a": 3, "b": 2}, 1.0)]


def test_a_knob_without_choices_is_refused():
    with pytest.raises(ValueError, match="no choices are given for a"):
        Search({"f": Family({"a": 1}, values=())})


def test_every_space_gets_a_trial_and_the_fastest_gets_the_most():
    families = {
        name: vast(starts=STARTS, seconds=seconds)
        for name, seconds in [("slow", 3), ("fast", 1), ("near", 1.1)]
    }
    _, proposals = drive(families, 40)
    assert [proposal.space for proposal in proposals[:3]] == list(families)
    counts = Counter(proposal.space for proposal in proposals)
    assert counts["fast"] > counts["near"] > counts["slow"] == 1


def test_a_slow_space_goes_on_when_the_fast_one_is_exhausted():
    families = {"list": Family({"a": 1}), "product": Family({"a": 1}, seconds=50)}
    _, proposals = drive(families, 50, Search({**families, "list": families["list"].configs()}))
    assert Counter(proposal.space for proposal in proposals) == {"list": 6, "product": 6}


def test_a_batch_can_be_asked_for_before_any_of_it_is_told():
    families = {"f": vast(starts=STARTS)}
    search, earlier = drive(families, 5)
    configs = [proposal.config for proposal in earlier + [search.ask() for _ in range(16)]]
    assert len(as_set(configs)) == 21


def test_predictions_are_near_the_measured_times():
    family = vast(starts=STARTS, seconds=1e-5)
    _, proposals = drive({"f": family}, 40)
    assert proposals[0].predicted_seconds is None
    errors = [abs(math.log(x.predicted_seconds / family.time_of(x.config))) for x in proposals[1:]]
    assert statistics.median(errors) < 0.2


def test_optunas_proposal_is_moved_to_the_nearest_legal_config_and_measured(monkeypatch):
    family = Family(dict.fromkeys("abcd", 1), starts=[dict.fromkeys("abcd", 1)], rule=lambda x: x["a"] < 32)
    monkeypatch.setattr(Proposer, "propose", lambda self, times: (5, 5, 5, 5))
    monkeypatch.setattr(explorer, "OPTUNA_TURN", 1)
    _, proposals = drive({"f": family}, 2)
    assert proposals[1].config == {"a": 16, "b": 32, "c": 32, "d": 32}


@pytest.mark.parametrize("count", [0, 1, 8])
@pytest.mark.parametrize("as_prior", [False, True])
def test_results_from_before_a_knob_was_added_do_no_harm(count, as_prior):
    old = Family({"a": 2, "b": 4}, seconds=1e-3)
    results = [Result("f", config, old.time_of(config)) for config in old.configs()[:count]]
    families = {"f": Family({"a": 2, "b": 4, "new": 1}, values=(1, 2, 4))}
    search = Search(families, prior=results if as_prior else ())
    for result in () if as_prior else results:
        search.tell(*result)
    _, proposals = drive(families, 50, search)
    assert len(proposals) == 27
    assert search.leaders(1) == [Result("f", families["f"].best, 1.0)]


def test_old_times_are_reused_when_the_choices_grow():
    before, _ = drive({"f": Family({"a": 2, "b": 4}, values=(2, 4, 8))}, 50)
    families = {"f": Family({"a": 2, "b": 4}, values=(1, 2, 4, 8))}
    search = Search(families)
    for result in before.results:
        search.tell(*result)
    _, proposals = drive(families, 50, search)
    assert len(proposals) == 16 - 9
    assert all(1 in proposal.config.values() for proposal in proposals)
    assert search.leaders(1) == before.leaders(1)


def test_results_that_belong_to_no_space_never_lead():
    families = {
        "f": Family({"a": 2, "b": 4}, values=(1, 2, 4), rule=lambda x: 4 % x["a"] == 0 and x["b"] > 1)
    }
    search = Search(families)
    for config in [
        {"a": 0, "b": 2},
        {"a": "two", "b": [4]},
        {"a": 2, "b": 4, "gone": 1},
        {"a": 2, "b": 1},
        {},
    ]:
        search.tell("f", config, 1e-9)
    search.tell("removed", {"a": 2, "b": 4}, 1e-9)
    _, proposals = drive(families, 50, search)
    assert as_set(x.config for x in search.leaders(50)) == as_set(x.config for x in proposals)
    assert len(proposals) == 6


def test_features_may_be_missing_or_infinite():
    family = Family({"a": 2, "b": 4})
    family.features = lambda x: {f"only at {x['a']}": 1.0, "rate": math.inf if x["b"] > 8 else math.nan}
    assert len(drive({"f": family}, 50)[1]) == 36


def test_proposes_only_what_the_real_templates_accept():
    features = frozenset({"avx2", "fma"})
    target = Target(device="cpu", arch="x86_64", features=features, l1_bytes=2**15, l2_bytes=2**20, threads=4)
    templates = {x.name: x for x in templates_for(Problem(batch=6, m=7, n=100, k=300), target)}
    search, rng = Search(templates), random.Random(0)
    for _ in range(60):
        name, config, _ = search.ask()
        assert templates[name].adopt(config) == config
        search.tell(name, config, rng.choice([None, 1.0, 1.1, 1.2]))
    assert {result.space for result in search.results} == set(templates)
