import random
import statistics
from dataclasses import replace

from gemmtune.problem import Problem
from gemmtune.search import Result, Transfer, transfer
from gemmtune.target import Target
from tests.search.synthetic import Family, drive

HERE = Target(device="cpu", arch="x86_64", l1_bytes=2**15, l2_bytes=2**20, threads=4)
THERE = replace(HERE, threads=64)


def workload(m, k=64, **best):
    """A problem whose best `a` follows M. The start is three knobs off, or four."""
    best = {"a": 2 if m < 100 else 16, "b": 8, "c": 2, "d": 16, "e": 4, **best}
    return Problem(m=m, n=64, k=k), {"f": Family(best, starts=[dict.fromkeys(best, 4)], seconds=m * k * 1e-9)}


def teach(model, target, problem, families, count=200):
    family = families["f"]
    configs = [family.best, *random.Random(problem.m).sample(family.configs(), count)]
    model.learn(problem, target, families, [Result("f", x, family.time_of(x)) for x in configs])


def score(model, problem, families, trials):
    search, _ = drive(families, trials, forecast=model.forecast(problem))
    return families["f"].seconds / search.leaders(1)[0].seconds


def test_later_shapes_of_a_list_need_fewer_trials():
    model, early_scores = Transfer(HERE), []
    for m in (32, 256, 48, 512, 64, 384, 40, 300):
        problem, families = workload(m)
        search, _ = drive(families, 30, forecast=model.forecast(problem))
        model.learn(problem, HERE, families, search.results)
        early_scores.append(families["f"].seconds / min(x.seconds for x in search.results[:5]))
    assert early_scores[0] < 0.7
    assert statistics.mean(early_scores[-3:]) > 0.9


def test_what_is_best_depends_on_the_shape():
    model = Transfer(HERE)
    for m in (16, 64, 256, 1024):
        teach(model, HERE, *workload(m))
    assert score(model, *workload(32), trials=2) == score(model, *workload(512), trials=2) == 1


def test_another_targets_records_advise_but_yield_to_this_ones():
    model = Transfer(HERE)
    teach(model, THERE, *workload(64, b=32))
    problem, families = workload(64)
    search, proposals = drive(families, 2, forecast=model.forecast(problem))
    assert proposals[1].config["b"] == 32
    assert len(search.results) == 2
    teach(model, HERE, *workload(64, k=128))
    assert score(model, problem, families, trials=2) == 1


def test_learns_from_nothing_from_one_result_and_from_results_that_no_longer_fit():
    model, (problem, families) = Transfer(HERE), workload(64)
    best = families["f"].best
    unfit = [Result("gone", best, 1.0), Result("f", {"a": 2}, 1.0), Result("f", {**best, "b": 0}, 1.0)]
    for results in ([], [Result("f", best, None)], unfit):
        model.learn(problem, HERE, families, results)
        assert model.forecast(problem) is None
    model.learn(problem, HERE, families, [*unfit, Result("f", best, 2.0)])
    assert score(model, *workload(80), trials=5) == 1
    assert score(model, *workload(80, added=4), trials=30) == 1


def test_training_is_bounded_and_seldom(monkeypatch):
    sizes, train_trees = [], transfer.train_trees
    monkeypatch.setattr(Transfer, "MAX_WORKLOADS", 20)
    monkeypatch.setattr(
        transfer,
        "train_trees",
        lambda inputs, *rest, **_: sizes.append(len(inputs)) or train_trees(inputs, *rest, 1),
    )
    model, family = Transfer(HERE), Family({"a": 2, "b": 4, "c": 8})
    results = [Result("f", config, family.time_of(config)) for config in family.configs()]
    for m in range(1, 101):
        model.learn(Problem(m=m, n=8, k=8), HERE, {"f": family}, results)
        model.forecast(Problem(m=m + 1, n=8, k=8))
    assert max(sizes) == 20 * transfer.MAX_ROWS_A_WORKLOAD
    assert len(sizes) < 35
