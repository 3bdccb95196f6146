import contextlib

import pytest

import gemmtune
from gemmtune.dispatch.kernels import Kernels
from gemmtune.shapes import read_shapes

torch = pytest.importorskip("torch")


def attention_operands():
    """Strided heads, grouped queries, and both products of a decode loop over a preallocated cache."""
    q, k = (torch.randn(2, 24, heads, 16).transpose(1, 2) for heads in (4, 2))
    yield q, q.mT
    yield q.unflatten(1, (2, 2)), k[:, :, None].mT
    for length in range(9, 24):
        yield q[:, :, :1].unflatten(1, (2, 2)), k[:, :, None, :length].mT
        yield torch.randn(2, 2, 1, length), k[:, :, :length]


def test_what_is_captured_and_tuned_dispatches_as_its_own(tmp_path, db, monkeypatch):
    path = tmp_path / "shapes.csv"
    monkeypatch.setenv("GEMMTUNE_NUM_THREADS", "1")
    with gemmtune.capture(path):
        for a, b in attention_operands():
            a @ b
    assert [shape.calls for shape in read_shapes(path)] == [1, 1, 15, 15]
    gemmtune.tune(path, trials=3, seed=0)
    assert [gemmtune.plan(a, b).origin for a, b in attention_operands()] == ["exact"] * 2 + ["range"] * 30

    origins, find = [], Kernels.find
    monkeypatch.setattr(Kernels, "find", lambda *call: origins.append((x := find(*call))[0].origin) or x)
    for a, b in attention_operands():
        expected = a @ b
        origins.clear()
        with gemmtune.torch.accelerate():
            torch.testing.assert_close(a @ b, expected)
        assert origins[0] in ("exact", "range")
    gemmtune.reload()


@pytest.mark.parametrize("is_accelerated", [False, True])
def test_each_product_counts_once(tmp_path, is_accelerated):
    a, b = torch.ones(3, 10, 12), torch.ones(3, 12, 14)
    block = gemmtune.torch.accelerate() if is_accelerated else contextlib.nullcontext()
    with block, gemmtune.capture(tmp_path / "shapes.csv") as seen:
        for product in (a @ b, torch.bmm(a, b), torch.einsum("bij,bjk->bik", a, b), gemmtune.matmul(a, b)):
            assert product.eq(12).all()
        torch.baddbmm(product, a, b, alpha=2)
        (a.clone().requires_grad_() @ b).backward(product)
        a[0] @ b[0], a.long() @ b.long(), torch.nn.functional.linear(a, a[0])
    assert {str(shape): shape.calls for shape in seen.shapes} == {
        "3x10x14x12 float32": 5,
        "3x10x14x12 float32 alpha beta": 1,
        "3x10x12x14 float32 transpose_b": 1,
    }


def test_fused_attention_makes_an_empty_capture(tmp_path, capsys):
    q = torch.ones(1, 2, 8, 16)
    with gemmtune.capture(tmp_path / "shapes.csv"):
        torch.nn.functional.scaled_dot_product_attention(q, q, q)
    assert 'attn_implementation="eager"' in capsys.readouterr().err
