"""Inputs on which matrix libraries have gone wrong, through each family that takes them."""

from dataclasses import replace

import numpy as np
import pytest

from gemmtune import dtypes
from gemmtune.backends.cuda import Misfit
from gemmtune.geometry import Level
from gemmtune.problem import ANY, Epilogue, Problem, Span
from tests.cuda.devices import FAMILIES, GENERATED

#: For each family, sizes and a type that it serves.
HOMES = {
    "cublas": Problem(batch=2, m=8, n=8, k=16, dtype="float16"),
    "tiled": Problem(batch=2, m=8, n=8, k=16),
    "tensor_core": Problem(batch=2, m=8, n=8, k=16, dtype="float16"),
    "hopper": Problem(batch=2, m=24, n=24, k=16, dtype="float16"),
    "tiny": Problem(batch=2, m=8, n=8, k=16, dtype="float16"),
    "skinny": Problem(batch=2, m=8, n=8, k=16, dtype="float16"),
}


def filled(problem, a=1, b=1):
    batch, m, n, k = problem.sizes
    return np.full((batch, m, k), a, dtypes.to_numpy(problem.dtype)), np.full(
        (batch, k, n), b, dtypes.to_numpy(problem.b_dtype)
    )


@pytest.mark.parametrize("family", ["cublas", "tensor_core", "hopper", "skinny"])
def test_long_sums_are_not_kept_in_16_bits(gpu, family):
    problem = replace(HOMES[family], batch=1, k=4096, dtype="bfloat16", b_dtype="", out_dtype="")
    assert (gpu.multiply(gpu.template(family, problem), *filled(problem)) == 4096).all()


@pytest.mark.parametrize("family", ["tensor_core", "skinny"])
def test_split_sums_are_rounded_once_and_always_alike(gpu, family):
    template = gpu.template(
        family, Problem(m=3, n=13, k=4001, dtype="float16", epilogue=Epilogue(True, True, "float32", "silu"))
    )
    config = next(config for config in template.starts() if config["split_k"] > 1)
    gpu.check(template, config, reals=True)
    gpu.check(template, config)


@pytest.mark.parametrize("family", ["cublas", "tiled", "tiny", "skinny"])
def test_float32_keeps_all_its_bits(gpu, family):
    problem = HOMES["tiled"]
    a, b = filled(problem, 1 + 2**-12)
    a[1] = 2.0**-140  # subnormal
    out = gpu.multiply(gpu.template(family, problem), a, b)
    assert (out[0] == 16 + 2**-8).all() and (out[1] == 2.0**-136).all()


@pytest.mark.parametrize("family", ["cublas", "tiled", "tensor_core", "tiny", "skinny"])
@pytest.mark.parametrize(("dtype", "a", "b"), [("int8", -128, -128), ("uint8", 255, 127)])
def test_extreme_bytes_do_not_saturate(gpu, family, dtype, a, b):
    problem = Problem(batch=2, m=8, n=8, k=16, dtype=dtype)
    assert (gpu.multiply(gpu.template(family, problem), *filled(problem, a, b)) == 16 * a * b).all()


@pytest.mark.parametrize("family", ["cublas", "skinny"])
def test_integer_sums_wrap(gpu, family):
    problem = Problem(m=1, n=1, k=70_001, dtype="uint8")
    out = gpu.multiply(gpu.template(family, problem), *filled(problem, 255, 127))
    assert out.item() == 70_001 * 255 * 127 - 2**32


@pytest.mark.parametrize("family", FAMILIES)
def test_nan_and_infinity_stay_where_they_belong_through_relu(gpu, family):
    problem = replace(HOMES[family], epilogue=Epilogue(activation="relu"))
    a, b = filled(problem)
    a[0, 0, 0], a[0, 2], b[0, 0, 0] = 0, -1, np.inf
    with np.errstate(invalid="ignore"):
        expected = np.maximum(a.astype(float) @ b.astype(float), 0)
    assert np.isnan(expected[0, 0, 0]) and np.isinf(expected[0, 1, 0])
    np.testing.assert_array_equal(gpu.multiply(gpu.template(family, problem), a, b), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_offsets_past_2_to_the_31_elements(gpu, family):
    """The rows of A lie so far apart, and the matrices of B and C. One buffer holds all three."""
    home, far = HOMES[family], 2**31 + 2**12
    _, m, n, k = home.sizes
    lda = -(-far // (m - 1) // 64) * 64
    problem = replace(home, lda=lda, levels=(Level(2, 2 * k, far, far),))
    memory = gpu.cupy.empty(far + 2**14, problem.dtype)

    def view(start, shape, strides):
        return gpu.cupy.lib.stride_tricks.as_strided(
            memory[start:], shape, [x * memory.itemsize for x in strides]
        )

    a, b, out = (
        view(0, (2, m, k), (2 * k, lda, 1)),
        view(2048, (2, k, n), (far, n, 1)),
        view(4096, (2, m, n), (far, n, 1)),
    )
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-3, 4, operand.shape).astype(problem.dtype) for operand in (a, b))
    a[...], b[...] = gpu.cupy.array(x), gpu.cupy.array(y)
    template = gpu.template(family, problem)
    gpu.launcher(template, template.default(), problem.geometry())(a, b, out, None, 1, 0)
    np.testing.assert_array_equal(out.get(), x @ y)


def check_a_large_batch(gpu, family, side):
    template = gpu.template(family, replace(HOMES[family], batch=70_000, m=side, n=side, k=side))
    assert gpu.fault(template.emit(template.default()), template.problem) is None


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_past_65535(real, family):
    check_a_large_batch(real, family, HOMES[family].m)


@pytest.mark.emulated
def test_a_batch_past_65535_on_the_emulator(emulated):
    check_a_large_batch(emulated, "tiny", 1)


@pytest.mark.emulated
@pytest.mark.parametrize("family", GENERATED)
def test_a_kernel_never_runs_on_operands_that_it_cannot_take(emulated, family):
    problem = replace(HOMES[family], batch=ANY)
    template = emulated.template(family, problem)
    geometry = HOMES[family].geometry()
    (level,) = geometry.levels
    for wrong in (
        geometry._replace(k=geometry.k + 1),
        geometry._replace(b_row=geometry.b_row + 8),
        geometry._replace(b_row=1, b_col=geometry.k),
        geometry._replace(levels=(level._replace(b=level.b + 1),)),
        geometry._replace(levels=(level._replace(extent=2**32),)),
    ):
        with pytest.raises(Misfit):
            emulated.launcher(template, template.default(), wrong)
    aligned = emulated.cupy.empty(4096, problem.dtype)
    with pytest.raises(Misfit):
        emulated.launcher(template, template.default(), geometry)(aligned, aligned[1:], aligned, None, 1, 0)
    assert not emulated.launches


@pytest.mark.emulated
def test_tensor_maps_take_no_negative_stride(emulated):
    template = emulated.template("hopper", replace(HOMES["hopper"], m=Span(17, 64)))
    geometry = HOMES["hopper"].geometry()
    (level,) = geometry.levels
    for wrong in (
        geometry._replace(a_row=-16),
        geometry._replace(a_row=0),
        geometry._replace(levels=(level._replace(a=-level.a),)),
    ):
        with pytest.raises(Misfit):
            emulated.launcher(template, template.default(), wrong)


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("changes", "launches"),
    [
        ({"transpose_a": True, "broadcast": "b", "out_dtype": "float32"}, ["cublas"]),
        ({"epilogue": Epilogue(alpha=True, beta=True), "ldc": 9}, ["cublas"]),
        ({"batch": 6, "levels": (Level(2, 128, 0, 192), Level(3, 256, 128, 64))}, ["cublas"] * 2),
        ({"epilogue": Epilogue(bias="float16")}, ["cublas", "finish"]),
        ({"ldb": 0}, ["pack_b", "cublas"]),
        ({"dtype": "int8", "b_dtype": "", "out_dtype": ""}, ["cublas"]),
        (
            {"dtype": "int8", "b_dtype": "", "out_dtype": "", "lda": -16},
            ["pack_a", "pack_b", "cublas", "finish_widened"],
        ),
    ],
)
def test_cublas_copies_only_what_it_must(emulated, changes, launches):
    emulated.check(emulated.template("cublas", replace(HOMES["cublas"], **changes)), {})
    assert emulated.launches == launches * 4  # once for each schedule
