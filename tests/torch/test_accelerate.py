"""`accelerate()` changes who multiplies, and nothing else."""

import contextlib
import threading
import time

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import gemmtune
from gemmtune.torch import accelerate, contest
from tests.torch.samples import Tagged, assert_same, heads, whole


def outcome(program, operands):
    """All that a program can tell of its result and its operands afterwards, or its error."""
    operands = [x.detach().clone().requires_grad_(x.requires_grad) for x in operands]
    try:
        result = program(*operands)
    except (RuntimeError, TypeError) as error:
        return [], repr(error).partition("\\n")[0]
    aliases = [result is x for x in operands]
    versions = [x._version for x in (result, *operands) if not x.is_inference()]
    return [result, *operands], (
        result.stride(),
        result.requires_grad,
        result.is_inference(),
        aliases,
        versions,
    )


def under(context, program):
    def run(*operands):
        with context():
            return program(*operands)

    return run


def gradient(a, b, c):
    a.requires_grad_()
    return torch.autograd.grad(torch.baddbmm(c, a, b, beta=2).matmul(b).sum(), a)[0]


def tangent(a, b, c):
    with torch.autograd.forward_ad.dual_level():
        return torch.autograd.forward_ad.unpack_dual(torch.autograd.forward_ad.make_dual(a, c) @ b).tangent


def flops(a, b, c):
    with FlopCounterMode(display=False) as counter:
        result = a @ b
    return result + counter.get_total_flops()


def complex_of(x):
    return torch.complex(x, x.mT.contiguous())


#: Each takes three tensors of shape (3, 12, 12).
OURS = {
    "operator": lambda a, b, c: a @ b,
    "function": lambda a, b, c: torch.matmul(a[:, None], b),
    "method": lambda a, b, c: a.matmul(b[0, 0]),
    "matmul out": lambda a, b, c: torch.matmul(a, b, out=c),
    "bmm": lambda a, b, c: a.mT.bmm(b),
    "bmm out": lambda a, b, c: torch.bmm(a, b, out=c),
    "baddbmm": lambda a, b, c: torch.baddbmm(c[0, 0], a, b, beta=2, alpha=-1),
    "baddbmm out": lambda a, b, c: torch.baddbmm(b, a, b, out=c),
    "baddbmm in place": lambda a, b, c: c.baddbmm_(a.requires_grad_(), b),
    "baddbmm ignores": lambda a, b, c: torch.baddbmm(c * torch.nan, a, b, beta=0),
    "einsum": lambda a, b, c: torch.einsum("bij,bkj->bik", a, b),
    "gradient": gradient,
    "tangent": tangent,
    "autocast": under(lambda: torch.autocast("cpu"), lambda a, b, c: a @ b),
    "inference": under(torch.inference_mode, lambda a, b, c: a @ b),
    "mode": flops,
    "vmap": lambda a, b, c: torch.vmap(torch.matmul)(a[None], b[None]),
    "negated": lambda a, b, c: a._neg_view() @ b,
    "complex": lambda a, b, c: complex_of(a) @ complex_of(b),
}
ANYONES = {
    "conjugated": lambda a, b, c: complex_of(a).mH @ complex_of(b).conj(),
    "conjugated out": lambda a, b, c: torch.bmm(complex_of(a), complex_of(b), out=complex_of(c).conj()),
    "complex alpha": lambda a, b, c: torch.baddbmm(*map(complex_of, (a, b, c)), alpha=1j),
    "subclass": lambda a, b, c: a.as_subclass(Tagged) @ b,
    "column-major out": lambda a, b, c: torch.bmm(a, b, out=c.mT),
}
TORCHS = {
    "two matrices": lambda a, b, c: a[0] @ b[0],
    "linear": lambda a, b, c: torch.nn.functional.linear(a, b[0]),
    "int8 wraps": lambda a, b, c: (a * 40).char() @ (b * 40).char(),
    "empty": lambda a, b, c: a[..., :0] @ b[:, :0],
    "resized out": lambda a, b, c: torch.bmm(a, b, out=torch.empty(0)),
    "zero alpha": lambda a, b, c: torch.baddbmm(c, a * torch.nan, b, alpha=0),
    "sparse": lambda a, b, c: torch.bmm(a.to_sparse(), b),
    "wrong sizes": lambda a, b, c: a @ b[:, :5],
    "wrong batch": lambda a, b, c: torch.bmm(a, b[:1]),
    "wrong rank": lambda a, b, c: torch.bmm(a, b[0]),
    "wrong types": lambda a, b, c: a @ b.double(),
    "wrong out": lambda a, b, c: torch.bmm(a, b, out=c.double()),
    "wrong addend": lambda a, b, c: torch.baddbmm(c[:2], a, b, beta=0),
    "no tensor": lambda a, b, c: a @ 2,
}


@pytest.mark.parametrize("name", [*OURS, *ANYONES, *TORCHS])
def test_programs_cannot_tell(name, verdict, launched):
    program, operands = (OURS | ANYONES | TORCHS)[name], [whole(3, 12, 12) for _ in range(3)]
    expected_tensors, expected_facts = outcome(program, operands)
    for ours_wins in (True, False):
        verdict(ours_wins)
        with accelerate():
            OURS["operator"](*operands)  # a route that a lookalike must not take
            for _ in range(2):
                launched.clear()
                tensors, facts = outcome(program, operands)
                assert facts == expected_facts
                for pair in zip(tensors, expected_tensors, strict=True):
                    assert_same(*pair)
        assert name in ANYONES or bool(launched) == (ours_wins and name in OURS)


def test_heads_and_groups_are_not_copied(verdict, launched):
    q, k = heads(count=6).unflatten(1, (2, 3)), heads(count=2)[:, :, None]
    expected = q @ k.mT
    verdict(True)
    with accelerate():
        assert_same(q @ k.mT, expected)
    assert launched[-1].lda == 96
    assert launched[-1].levels[-1].b == 0


def test_the_faster_side_wins():
    assert contest._is_faster(lambda: None, lambda: time.sleep(0.002))
    assert not contest._is_faster(lambda: time.sleep(0.002), lambda: None)


def test_a_verdict_comes_before_the_first_result_and_stays(verdict, monkeypatch):
    verdict(True)
    contests = []
    monkeypatch.setattr(contest, "_is_faster", lambda *sides: contests.append(sides) or len(contests) == 1)
    a, b = torch.randn(3, 40, 700), torch.randn(3, 700, 40)
    for _ in range(2):
        with accelerate():
            assert_same(a @ b, gemmtune.matmul(a, b))
            a[:, :39] @ b
        gemmtune.reload()
    assert len(contests) == 1


def test_deterministic_programs_are_left_to_torch(verdict, launched):
    a = whole(3, 12, 12)
    verdict(True)
    with accelerate():
        a @ a
        launched.clear()
        torch._C._set_deterministic_algorithms(True)
        try:
            a @ a
        finally:
            torch._C._set_deterministic_algorithms(False)
    assert not launched


def test_blocks_nest_and_leave_nothing_behind(verdict, launched, recwarn):
    def tables():
        return [torch._C._dispatch_dump(f"aten::{name}") for name in ("bmm", "bmm.out", "baddbmm_", "matmul")]

    def is_ours():
        launched.clear()
        a @ a, a.matmul(a), torch.matmul(a, a), torch.bmm(a, a)
        return bool(launched)

    a, before, matmul = whole(3, 12, 12), tables(), torch.matmul
    verdict(True)
    with contextlib.suppress(KeyError), accelerate():
        with accelerate():
            assert is_ours()
        assert is_ours()
        assert torch.matmul is matmul
        raise KeyError
    assert not is_ours()
    assert tables() == before
    assert not recwarn.list


@pytest.mark.filterwarnings("error")
def test_other_threads_multiply_while_blocks_come_and_go(verdict):
    verdict(True)
    done, right, before = threading.Event(), [], torch._C._dispatch_dump("aten::bmm")

    def work(a, b, expected):
        while not done.is_set():
            right.append(torch.equal(a @ b, expected) and torch.equal(torch.bmm(a, b), expected))

    pairs = [(whole(3, 12, size), whole(3, size, 12)) for size in (12, 300, 301)]
    threads = [threading.Thread(target=work, args=(a, b, a @ b)) for a, b in pairs]
    for thread in threads:
        thread.start()
    try:
        for _ in range(50):
            with accelerate():
                time.sleep(0.001)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert right
    assert all(right)
    torch.bmm(*pairs[0])
    assert torch._C._dispatch_dump("aten::bmm") == before


def test_compiled_code_runs_inside_a_block(verdict):
    def broken(a):
        torch._dynamo.graph_break()
        return a @ a

    a = whole(3, 12, 12)
    expected = a @ a
    verdict(True)
    with accelerate():
        assert_same(torch.compile(lambda a: a @ a, fullgraph=True, backend="aot_eager")(a), expected)
        assert_same(torch.compile(broken, backend="eager")(a), expected)
