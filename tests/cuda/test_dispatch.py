"""`matmul`, `plan` and `tune` on CuPy arrays."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import gemmtune
from gemmtune.backends import cuda as backend
from gemmtune.problem import ANY, Epilogue, Problem, Span
from gemmtune.records import queries
from gemmtune.records.store import Store
from gemmtune.records.values import Winner, Workload

pytestmark = pytest.mark.usefixtures("db")

SQUARE = Problem(batch=2, m=32, n=32, k=32)


@pytest.fixture
def record(gpu, db):
    """Stores a family's default as the winner, as the tuner would have."""
    Store(db).close()

    def store(family, problem, target=None, config=None, **changes):
        template = gpu.template(family, problem.lowered()[0])
        config = config(template) if config else template.default()
        digest, compiler = template.emit(config).digest, backend.compiler_version()
        winner = Winner(
            template=family,
            config=config,
            seconds=1e-6,
            baseline_seconds=2e-6,
            digest=digest,
            compiler=compiler,
        )
        with Store(db) as records:
            records.set_winner(
                Workload(problem=problem, target=target or template.target), replace(winner, **changes)
            )
        gemmtune.reload()

    return store


def integers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def both(gpu, *shape, dtype="float32"):
    host = integers(*shape, dtype=dtype)
    return host, gpu.cupy.array(host)


def described(plan):
    return plan.template, plan.origin


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 4, 5), (5,)),
        ((2, 1, 4, 5), (3, 5, 2)),
        ((2, 1, 2, 1, 3, 4), (2, 1, 2, 4, 3)),
        ((2, 4, 0), (2, 0, 5)),
        ((0, 4, 3), (3, 5)),
    ],
)
def test_shapes_mean_what_they_do_in_numpy(gpu, record, a_shape, b_shape):
    (x, a), (y, b) = both(gpu, *a_shape), both(gpu, *b_shape)
    result = gemmtune.matmul(a, b)
    assert isinstance(result, gpu.cupy.ndarray)
    np.testing.assert_array_equal(result.get(), x @ y, strict=True)


def test_views_and_outputs_that_no_kernel_walks(gpu, record):
    record("tiled", SQUARE)
    (x, a), (y, b) = both(gpu, 2, 32, 64), both(gpu, 2, 32, 32)
    for view in (np.s_[..., ::2], np.s_[::-1, ::-1, :32], np.s_[..., 1:33]):
        np.testing.assert_array_equal(gemmtune.matmul(a[view], b).get(), x[view] @ y)
    for out in (
        gpu.cupy.empty((32, 32, 2), "float32").transpose(),
        gpu.cupy.empty((2, 32, 32), "float32")[:, ::-1, ::-1],
    ):
        assert gemmtune.matmul(b, b, out=out) is out
        np.testing.assert_array_equal(out.get(), y @ y)


def test_out_may_overlap_an_input(gpu, record):
    record("tiled", SQUARE)
    x, a = both(gpu, 3, 32, 32)
    gemmtune.matmul(a[:2], a[:2], out=gpu.cupy.empty((2, 32, 32), "float32"))  # the same route, apart
    gemmtune.matmul(a[:2], a[:2], out=a[1:])
    np.testing.assert_array_equal(a.get()[1:], x[:2] @ x[:2])


def test_alpha_zero_still_spreads_nan_and_beta_zero_reads_nothing(gpu, record):
    x = np.ones((2, 2), "float32")
    x[0, 0] = np.nan
    a, out = gpu.cupy.array(x), gpu.cupy.array(np.full_like(x, np.nan))
    np.testing.assert_array_equal(gemmtune.matmul(a, a, alpha=0, out=out).get(), 0 * (x @ x))


def test_integer_scalars_wrap(gpu, record):
    x, a = both(gpu, 4, 4, dtype="int8")
    expected = (x.astype(np.int64) @ x * (2**31 + 3)).astype(np.int32)
    np.testing.assert_array_equal(gemmtune.matmul(a, a, alpha=2**31 + 3).get(), expected)


def test_a_generated_kernel_runs_only_where_it_was_checked(gpu, record):
    record("tiled", SQUARE)
    (_, a), (_, more), (_, wide) = both(gpu, 2, 32, 32), both(gpu, 3, 32, 32), both(gpu, 2, 32, 36)
    assert described(gemmtune.plan(a, a)) == ("tiled", "exact")
    for x, y, keywords in (
        (more, more, {}),
        (a, wide, {}),
        (a, wide[..., :32], {}),
        (a, a, {"transpose_b": True}),
        (a, a, {"alpha": 2}),
    ):
        assert described(gemmtune.plan(x, y, **keywords)) == ("cublas", "default")


@pytest.mark.filterwarnings("ignore::gemmtune.GemmtuneWarning")
@pytest.mark.parametrize("change", ["source", "gpu"])
def test_a_record_of_another_kernel_or_gpu_is_not_run(gpu, record, change):
    changes = (
        {"digest": "0" * 32} if change == "source" else {"target": replace(backend.probe(), arch="sm_61")}
    )
    record("tiled", SQUARE, **changes)
    _, a = both(gpu, 2, 32, 32)
    assert gemmtune.plan(a, a).template == "cublas"


def test_a_view_one_element_in_is_right_after_an_aligned_call(gpu, record):
    record("tiled", SQUARE)
    host, flat = both(gpu, 2 * 32 * 32 + 1)
    for part in (np.s_[:-1], np.s_[1:], np.s_[:-1]):
        x, a = host[part].reshape(2, 32, 32), flat[part].reshape(2, 32, 32)
        np.testing.assert_array_equal(gemmtune.matmul(a, a).get(), x @ x)


def test_one_range_record_serves_a_growing_cache(gpu, record):
    record("skinny", Problem(batch=ANY, m=1, n=16, k=Span(1, 300), dtype="float16"))
    (y, cache), (z, odd) = both(gpu, 3, 301, 16, dtype="float16"), both(gpu, 3, 40, 17, dtype="float16")
    for length in (1, 2, 37, 300, 301):
        x, a = both(gpu, 3, 1, length, dtype="float16")
        plan = gemmtune.plan(a, cache[:, :length])
        assert described(plan) == (("skinny", "range") if length <= 300 else ("cublas", "default"))
        np.testing.assert_array_equal(plan(a, cache[:, :length]).get(), x @ y[:, :length])
    x, a = both(gpu, 3, 1, 40, dtype="float16")
    assert gemmtune.plan(a, odd[..., :16]).template == "cublas"
    np.testing.assert_array_equal(gemmtune.matmul(a, odd[..., :16]).get(), x @ z[..., :16])


@pytest.mark.parametrize("route", ["library", "split", "detour"])
def test_a_call_can_be_captured_and_replayed_after_a_reload(gpu, record, route):
    problem = Problem(m=2, n=16, k=2048, epilogue=Epilogue(bias="float32", activation="relu"))
    if route == "split":
        record(
            "skinny", problem, config=lambda template: next(x for x in template.starts() if x["split_k"] > 1)
        )
    step = 2 if route == "detour" else 1
    (x, wide), (y, b), (z, bias) = both(gpu, 2, 2048 * step), both(gpu, 2048, 16), both(gpu, 16)
    a, out, stream = wide[:, ::step], gpu.cupy.empty((2, 16), "float32"), gpu.cupy.cuda.Stream()
    with stream:
        gemmtune.matmul(a, b, out=out, bias=bias, activation="relu")
        stream.begin_capture()
        gemmtune.matmul(a, b, out=out, bias=bias, activation="relu")
        graph = stream.end_capture()
        gemmtune.reload()
        gc.collect()
        b[...] = gpu.cupy.array(-y)
        graph.launch()
        np.testing.assert_array_equal(out.get(), np.maximum(x[:, ::step] @ -y + z, 0))


def test_threads_get_their_own_results(gpu, record):
    record("tiled", SQUARE)

    def is_right(scale):
        x = scale * integers(2, 32, 32)
        a = gpu.cupy.array(x)
        return all((gemmtune.matmul(a, a, alpha=alpha).get() == alpha * x @ x).all() for alpha in (1, 2, 1))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(1, 5)))


def test_mistakes_are_named(gpu, record):
    (x, a), (_, b) = both(gpu, 4, 2, 3), both(gpu, 2, 3, 2)
    with pytest.raises(ValueError, match=r"\(4, 2, 3\) and \(2, 3, 2\)"):
        gemmtune.matmul(a, b)
    with pytest.raises(TypeError, match="numpy"):
        gemmtune.matmul(a, x)
    with pytest.raises(TypeError, match="out must be a CuPy array"):
        gemmtune.matmul(a, b[0], out=np.empty((4, 2, 2), "float32"))


@pytest.mark.emulated
@pytest.mark.parametrize("gpu", ["emulated"], indirect=True)
def test_each_device_has_its_own_kernels(gpu, record):
    with gpu.cupy.cuda.Device(1):
        record("tiled", SQUARE)
        x, second = both(gpu, 2, 32, 32)
    result = gemmtune.matmul(second, second)
    assert (result.device.id, gpu.launches) == (1, ["gemm"])
    np.testing.assert_array_equal(result.get(), x @ x)
    with pytest.raises(ValueError, match="device 1, but b is on device 0"):
        gemmtune.matmul(second, gpu.cupy.array(x))


def test_tune_then_multiply(gpu, record):
    shape = {"batch": 3, "m": 4, "n": 8, "k": 8, "dtype": "float16"}
    (row,) = gemmtune.tune([shape], device="cuda", trials=4, seed=0)
    trials = list(queries.trials())
    assert {trial["status"] for trial in trials} == {"ok"}
    assert "cublas" in {trial["template"] for trial in trials} != {"cublas"}
    (x, a), (y, b) = both(gpu, 3, 4, 8, dtype="float16"), both(gpu, 3, 8, 8, dtype="float16")
    assert described(gemmtune.plan(a, b)) == (row["template"], "exact")
    np.testing.assert_array_equal(gemmtune.matmul(a, b).get(), x @ y)
