"""`gemmtune.matmul` and `plan` on tensors. Each call is made twice, as the second takes the native path."""

import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import gemmtune
from gemmtune.torch import devices, native, routes
from tests.torch.samples import Tagged, assert_same, heads, whole

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64, torch.complex128]


def check(expected, *operands, **keywords):
    for _ in range(2):
        assert_same(gemmtune.matmul(*operands, **keywords), expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_float_type_on_strided_heads(dtype):
    q, k = heads(dtype=dtype), heads(dtype=dtype)
    check(q @ k.mT, q, k, transpose_b=True)


def test_narrow_types_widen_as_for_arrays():
    a, b = whole(2, 9, 40, dtype=torch.int8) * 40, whole(2, 40, 11, dtype=torch.int8) * 40
    check(a.int() @ b.int(), a, b)
    check(3 * (a.int() @ b.int()), a, b, alpha=3)
    check(a.long() @ b.long(), a.long(), b.long())
    for out_dtype in (torch.float32, "float32", np.float32):
        check(a.float() @ b.float(), a.bfloat16(), b.bfloat16(), out_dtype=out_dtype)


@settings(max_examples=40)
@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3), st.booleans())
def test_shapes_mean_what_they_do_to_torch(shapes, is_strided):
    a, b = (whole(*shape, 1 + is_strided)[..., 0] for shape in shapes.input_shapes)
    check(a @ b, a, b)


def test_epilogue_writes_to_out_and_counts_as_a_write():
    a, b, bias = whole(3, 9, 12), whole(3, 12, 17), whole(17)
    for _ in range(2):
        out = whole(3, 9, 17)
        expected, version = torch.relu(2 * a @ b - out + bias), out._version
        assert gemmtune.matmul(a, b, out=out, alpha=2, beta=-1, bias=bias, activation="relu") is out
        assert_same(out, expected)
        assert out._version == version + 1


def test_out_may_be_an_operand():
    gemmtune.matmul(whole(2, 30, 30), whole(2, 30, 30), out=torch.empty(2, 30, 30))
    a = whole(2, 30, 30)
    expected = a @ a
    assert_same(gemmtune.matmul(a, a, out=a), expected)


def test_torch_refuses_what_it_would_not_write_to():
    a = whole(2, 4, 4)
    with torch.inference_mode():
        frozen = torch.empty(2, 4, 4)
        gemmtune.matmul(a, a, out=frozen)
    for out in (frozen, torch.empty(4, 4).expand(2, 4, 4), torch.empty(2, 4, 4, requires_grad=True)):
        with pytest.raises(RuntimeError):
            gemmtune.matmul(a, a, out=out)


def test_a_remembered_route_does_not_serve_lookalikes():
    a, b = whole(2, 4, 4, dtype=torch.complex64), whole(2, 4, 4, dtype=torch.complex64)
    check(a @ b, a, b)
    check(a.conj() @ b, a.conj(), b)
    check(-a @ b, a._neg_view(), b)
    check((a @ b).as_subclass(Tagged), a.as_subclass(Tagged), b)
    assert gemmtune.matmul(a.to("meta"), b.to("meta")).shape == (2, 4, 4)
    assert gemmtune.matmul(a.clone().requires_grad_(), b).requires_grad


def test_autocast_and_modes_see_a_warm_call():
    seen = []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    class Operators(TorchDispatchMode):
        __torch_dispatch__ = Functions.__torch_function__

    a, b = whole(2, 4, 4), whole(2, 4, 4)
    check(a @ b, a, b)
    with torch.autocast("cpu"):
        check(a @ b, a, b)
    for mode in (Functions, Operators):
        seen.clear()
        with mode():
            result = gemmtune.matmul(a, b)
        assert torch.ops.gemmtune.matmul.default in seen
        assert_same(result, a @ b)


def test_mistakes_are_named():
    a = whole(2, 3, 4)
    for operand in (a, a.clone().requires_grad_()):
        with pytest.raises(ValueError, match=r"\(2, 3, 4\) and \(2, 3, 4\)"):
            gemmtune.matmul(operand, a)
    with pytest.raises(TypeError, match="ndarray"):
        gemmtune.matmul(a, a.mT.numpy())
    with pytest.raises(TypeError, match="bias must be a tensor"):
        gemmtune.matmul(a, a.mT, bias=np.ones(3))
    with pytest.raises(ValueError, match="meta"):
        gemmtune.matmul(a, a.mT.to("meta"))
    with pytest.raises(TypeError, match="sparse"):
        gemmtune.matmul(a.to_sparse(), a.mT)
    with pytest.raises(TypeError, match="float8"):
        gemmtune.matmul(a.to(torch.float8_e5m2), a.mT.to(torch.float8_e5m2))


def test_a_plan_runs_and_checks_its_operands():
    q, k = heads(), heads()
    plan = gemmtune.plan(q, k, transpose_b=True, alpha=0.5)
    assert plan.origin == "default"
    for _ in range(2):
        assert_same(plan(q, k), 0.5 * q @ k.mT)
    assert plan(q.clone().requires_grad_(), k).requires_grad
    with pytest.raises(ValueError, match="plan is for shapes"):
        plan(q[:1], k)
    with pytest.raises(TypeError, match="plan is for types"):
        plan(q.double(), k.double())


def test_no_tensor_is_kept_or_changed():
    a, b = whole(2, 4, 4), whole(2, 4, 4)
    tensors = [weakref.ref(x) for x in (a, gemmtune.matmul(a, b), gemmtune.matmul(a, b))]
    del a
    assert not any(x() is not None for x in tensors)
    assert b.untyped_storage().resizable()


def test_large_results_are_recycled_only_once_nothing_has_them():
    a, b = whole(8192, 4, 4), whole(8192, 4, 4)
    address = gemmtune.matmul(a, b).data_ptr()
    corner = gemmtune.matmul(a, b)[5]
    assert corner.data_ptr() - 5 * 64 == address
    assert address % 64 == 0
    storage = gemmtune.matmul(b, a).untyped_storage()
    for _ in range(6):
        gemmtune.matmul(a, a)
    assert_same(corner, a[5] @ b[5])
    assert_same(torch.empty(0).set_(storage).view(-1, 4, 4), b @ a)
    with torch.inference_mode():
        assert gemmtune.matmul(a, b).is_inference()
    assert not gemmtune.matmul(a, b).resize_(9000, 4, 4).is_inference()


def test_threads_have_their_own_results_and_modes():
    def work(index):
        a, b = whole(8192, 4, 4), whole(8192, 4, 4)
        with torch.autocast("cpu", enabled=index % 2 == 0):
            expected = a @ b
            return all(torch.equal(gemmtune.matmul(a, b), expected) for _ in range(10)), expected.dtype

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [(True, torch.bfloat16), (True, torch.float32)] * 2


def test_python_serves_where_the_native_entry_cannot(monkeypatch):
    monkeypatch.setattr(routes, "native", lambda: None)
    monkeypatch.setattr(devices, "_on_cpu", routes.remembering(devices.cpu_route))
    a, b = whole(2, 4, 4).requires_grad_(), whole(2, 4, 4)
    check(a @ b, a, b)


@pytest.mark.skipif(sys.platform != "linux", reason="code is generated on Linux only")
def test_the_native_entry_loads_with_this_torch():
    assert native.native() is not None


def test_torch_stays_optional():
    program = (
        "import sys, gemmtune, numpy; gemmtune.matmul(numpy.eye(2), numpy.eye(2)); gemmtune.capture;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device and a CUDA build of torch")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_cuda_tensors_on_the_current_stream(dtype):
    q, k = heads(dtype=dtype).cuda(), heads(dtype=dtype).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # on any other stream, the product would come before the doubling
        q.mul_(2)
        check(q @ k.mT, q, k.mT)
