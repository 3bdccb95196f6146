"""The registered operator: gradients, transforms and `torch.compile`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import gemmtune
from tests.torch.samples import assert_same, whole


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize(
    ("shapes", "keywords"),
    [
        ([(2, 3, 4), (2, 4, 3)], {}),
        ([(2, 1, 4, 3), (3, 3, 4)], {"transpose_a": True, "transpose_b": True, "alpha": 0.5}),
        ([(2, 3, 4), (4, 3)], {}),
        ([(4,), (2, 4, 3)], {"transpose_a": True}),
        ([(2, 3, 4), (4,)], {"transpose_b": True}),
        ([(4,), (4,)], {}),
    ],
)
def test_gradients_of_every_form(shapes, keywords):
    assert gradcheck(lambda a, b: gemmtune.matmul(a, b, **keywords), leaves(*shapes), check_forward_ad=True)


@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu"])
def test_gradients_of_the_epilogue(activation):
    def product(a, b, old, bias):
        return gemmtune.matmul(a, b, out=old.clone(), alpha=0.5, beta=2, bias=bias, activation=activation)

    operands = leaves((2, 3, 4), (4, 3), (2, 3, 3), (2, 1, 3))
    assert gradcheck(product, operands, check_forward_ad=True)
    assert gradgradcheck(product, operands, fast_mode=True)


def test_gradients_of_complex_and_mixed_types():
    a, b = leaves((2, 3, 4), (2, 4, 3), dtype=torch.complex128)
    assert gradcheck(lambda a, b: gemmtune.matmul(a.conj(), b, alpha=1 + 2j), (a, b))
    assert gradcheck(gemmtune.matmul, (*leaves((2, 3, 4)), b))


def test_each_gradient_has_its_operands_type():
    a, b = (whole(2, 4, 4, dtype=torch.bfloat16).requires_grad_() for _ in range(2))
    bias = whole(4).requires_grad_()
    ours = gemmtune.matmul(a, b, bias=bias, activation="relu", out_dtype=torch.float32)
    theirs = torch.relu(a.float() @ b.float() + bias)
    for pair in zip(*(torch.autograd.grad(x.sum(), (a, b, bias)) for x in (ours, theirs)), strict=True):
        assert_same(*pair)


def test_writing_to_a_saved_tensor_is_noticed():
    a, saved = whole(2, 4, 4), whole(2, 4, 4)
    loss = (whole(2, 4, 4).requires_grad_() * saved).sum()
    gemmtune.matmul(a, a, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_function_transforms():
    a, b = whole(3, 2, 4, 4), whole(2, 4, 4)
    gemmtune.matmul(a[0], b)
    ours, theirs = (
        torch.func.vmap(torch.func.grad(lambda x, f=f: f(x, b).square().sum()))(a)
        for f in (gemmtune.matmul, torch.matmul)
    )
    assert_same(ours, theirs)


def test_the_operator_meets_torchs_own_checks():
    a, b, old, bias = leaves((2, 3, 4), (4, 3), (2, 3, 3), (3,))
    torch.library.opcheck(torch.ops.gemmtune.matmul, (a, b))
    torch.library.opcheck(torch.ops.gemmtune.matmul, (a, b, old, bias, 0.5, 2), {"activation": "gelu"})


def test_compiles_whole_with_changing_sizes():
    graphs = []

    def backend(graph, examples):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    def layer(a, b, bias):
        return gemmtune.matmul(a, b, transpose_b=True, alpha=2, bias=bias, activation="relu") + 1

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for rows in (9, 10):
        operands = [x.requires_grad_() for x in (whole(2, rows, 12), whole(2, 11, 12), whole(11))]
        a, b, bias = operands
        ours, theirs = compiled(*operands), torch.relu(2 * a @ b.mT + bias) + 1
        assert_same(ours, theirs)
        for pair in zip(*(torch.autograd.grad(x.sum(), operands) for x in (ours, theirs)), strict=True):
            assert_same(*pair)
    assert len(graphs) == 1
    assert "gemmtune.matmul" in graphs[0].code


def test_a_plan_and_out_compile_whole():
    a, b, out = whole(2, 4, 4), whole(2, 4, 4), torch.full((2, 4, 4), torch.nan)
    plan = gemmtune.plan(a, b)
    torch.compile(lambda: plan(a, b, out=out), fullgraph=True, backend="aot_eager")()
    assert_same(out, a @ b)


def test_matmul_and_a_plan_can_themselves_be_compiled():
    a, b = whole(2, 4, 4), whole(2, 4, 4)
    for function in (gemmtune.matmul, gemmtune.plan(a, b)):
        assert_same(torch.compile(function, fullgraph=True, backend="aot_eager")(a, b), a @ b)


def test_numpy_arrays_are_multiplied_outside_the_graph():
    a = whole(2, 4, 4).numpy()
    np.testing.assert_array_equal(torch.compile(lambda x: gemmtune.matmul(x, x), backend="eager")(a), a @ a)


def test_the_first_call_of_all_may_be_under_inductor():
    program = """
import torch, gemmtune
a = torch.ones(2, 3, 4)
assert torch.compile(lambda a: gemmtune.matmul(a, a.mT), fullgraph=True)(a).eq(4).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
