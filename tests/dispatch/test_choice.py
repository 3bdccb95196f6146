"""Which record serves a call."""

import sqlite3
import warnings
from dataclasses import replace

import numpy as np
import pytest

import gemmtune
from gemmtune.backends import cpu
from gemmtune.problem import ANY, Problem, Span
from gemmtune.records.store import Store
from gemmtune.records.values import Winner, Workload
from gemmtune.templates import templates_for
from tests.dispatch.conftest import assert_product, integers

pytestmark = pytest.mark.filterwarnings("error::gemmtune.GemmtuneWarning")

PROBLEM = Problem(batch=4, m=64, n=64, k=48)


def record(db, problem=PROBLEM, target=None, knobs=(), **fields):
    """Stores a winner that no default would be, and returns its config."""
    target = target or cpu.probe()
    template = templates_for(problem.lowered()[0], cpu.probe())[0]
    config = {**template.default(), "unroll": 1}
    known = {
        "template": template.name,
        "digest": template.emit(config).digest,
        "compiler": cpu.compiler_version(),
    }
    winner = Winner(config=config | dict(knobs), seconds=1e-5, baseline_seconds=2e-5, **known | fields)
    with Store(db) as store:
        store.set_winner(Workload(problem=problem, target=target), winner)
    gemmtune.reload()
    return config


def planned(a, b, **keywords):
    plan = gemmtune.plan(a, b, **keywords)
    assert_product(plan(a, b), a, b.swapaxes(-1, -2) if keywords.get("transpose_b") else b)
    return plan


def test_exact_ignores_alignment_padding_and_batch_strides(db):
    config = record(db)
    a, b = integers((4, 64, 48)), integers((4, 48, 64))
    shifted = integers((a.size + 1,))[1:].reshape(a.shape)
    heads = integers((2, 64, 2, 48)).swapaxes(1, 2)
    for x, y in [
        (a, b),
        (shifted, b),
        (integers((8, 64, 49))[::2, :, :48], b),
        (heads, b.reshape(2, 2, 48, 64)),
    ]:
        assert (planned(x, y).origin, planned(x, y).config) == ("exact", config)


def test_a_flag_and_a_swapped_view_are_one_problem(db):
    record(db, replace(PROBLEM, transpose_b=True))
    a, stored = integers((4, 64, 48)), integers((4, 64, 48))
    assert planned(a, stored, transpose_b=True).origin == planned(a, stored.swapaxes(1, 2)).origin == "exact"
    assert planned(a, stored.swapaxes(1, 2).copy()).origin == "default"


@pytest.mark.parametrize("change", [{"threads": 16}, {"l2_bytes": 12345}])
def test_other_cores_and_caches_borrow(db, change):
    config = record(db, target=replace(cpu.probe(), **change))
    plan = planned(integers((4, 64, 48)), integers((4, 48, 64)))
    assert (plan.origin, plan.config) == ("nearest", config)


def test_other_sizes_borrow_while_they_are_near(db):
    config = record(db)
    for batch, m, k in [(9, 64, 48), (4, 70, 50)]:
        plan = planned(integers((batch, m, k)), integers((batch, k, 64)))
        assert (plan.origin, plan.config) == ("nearest", config)
    assert planned(integers((4, 64, 900)), integers((4, 900, 64))).origin == "default"


def test_a_range_serves_all_of_itself_and_an_exact_record_beats_it(db):
    record(db, Problem(batch=ANY, m=1, n=Span(1, 300), k=64))
    record(db, Problem(batch=3, m=1, n=200, k=64))
    origins = {
        n: planned(integers((3, 1, 64)), integers((3, 64, n))).origin for n in (1, 2, 199, 200, 201, 300, 301)
    }
    assert origins == dict.fromkeys(origins, "range") | {200: "exact", 301: "nearest"}


def test_a_shared_operand_is_exact_however_it_is_written(db):
    record(db, replace(PROBLEM, broadcast="b"))
    a, b = integers((4, 64, 48)), integers((48, 64))
    assert {planned(a, x).origin for x in (b, b[None], np.broadcast_to(b, (4, 48, 64)))} == {"exact"}


@pytest.mark.parametrize(
    "fault",
    [
        {"knobs": {"unknown": 1}},
        {"knobs": {"mr": 0}},
        {"knobs": {"mr": "6); drop"}},
        {"template": "gone"},
        {"target": replace(cpu.probe(), arch="riscv64", features=frozenset())},
    ],
)
def test_an_unusable_winner_costs_one_warning(db, fault):
    record(db, **fault)
    with pytest.warns(gemmtune.GemmtuneWarning) as caught:
        origins = {planned(integers((batch, 64, 48)), integers((batch, 48, 64))).origin for batch in (4, 5)}
    assert (origins, len(caught)) == ({"default"}, 1)


@pytest.mark.parametrize("upgrade", [{"compiler": "llvmlite 0.1"}, {"digest": "0" * 32}])
def test_an_upgrade_keeps_the_winner_in_use(db, upgrade):
    config = record(db, **upgrade)
    with pytest.warns(gemmtune.GemmtuneWarning, match="tune again"):
        plan = planned(integers((4, 64, 48)), integers((4, 48, 64)))
    assert (plan.origin, plan.config) == ("exact", config)


@pytest.mark.parametrize("state", ["missing", "damaged", "locked"])
def test_an_unreadable_database_costs_one_warning(db, state, request):
    if state == "damaged":
        db.write_bytes(b"not a database" * 100)
    elif state == "locked":
        record(db)
        holder = sqlite3.connect(db)
        request.addfinalizer(holder.close)
        holder.execute("BEGIN EXCLUSIVE")
    with pytest.warns(gemmtune.GemmtuneWarning) as caught:
        for dtype in ("float32", "float64"):
            assert planned(integers((4, 64, 48), dtype), integers((4, 48, 64), dtype)).origin == "default"
    assert len(caught) == 1
    assert db.exists() == (state != "missing")


def test_reload_sees_new_records(db):
    a, b = integers((4, 64, 48)), integers((4, 48, 64))
    with warnings.catch_warnings(action="ignore"):
        assert planned(a, b).origin == "default"
    record(db)
    assert planned(a, b).origin == "exact"
