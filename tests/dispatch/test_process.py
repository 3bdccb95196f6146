"""Threads, forks, memory and the kernel cache: what a process that calls `matmul` can count on."""

import mmap
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmtune
from gemmtune.backends.cpu import compiler, host
from gemmtune.dispatch import kernels
from gemmtune.dispatch import numpy as numpy_adapter
from gemmtune.errors import CompileError
from tests.cpu.cases import target_for
from tests.dispatch.conftest import assert_product, integers


def run(program, **environment):
    head = "import os, sys, numpy as np, gemmtune\na = np.ones((8, 100, 100), 'f')\n"
    command = [sys.executable, "-c", head + textwrap.dedent(program)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done


def test_dispatch_is_light_and_silent():
    done = run("gemmtune.matmul(a, a); print(*sys.modules)")
    assert not {"optuna", "xgboost", "sqlalchemy", "torch", "ml_dtypes", "scipy"} & set(done.stdout.split())
    assert not done.stderr


def test_python_threads_from_a_cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_CACHE", str(tmp_path))
    gemmtune.set_num_threads(3)

    def multiply(seed):
        a, b = integers((5, 60, 50 + seed), seed=seed), integers((5, 50 + seed, 70), seed=seed)
        for _ in range(150):
            assert_product(gemmtune.matmul(a, b), a, b)

    with ThreadPoolExecutor(4) as threads:
        assert len(list(threads.map(multiply, range(4)))) == 4


@pytest.mark.parametrize("first", ["", "import torch; torch.ones(999, 999).exp()"])
def test_a_forked_child_multiplies(first):
    done = run(
        f"""
        {first}
        gemmtune.matmul(a, a)
        if os.fork() == 0:
            os._exit(int(any((gemmtune.matmul(x, x) != 100).any() for x in (a, a[1:]))))
        print(os.wait()[1])
        """,
        GEMMTUNE_NUM_THREADS="2",
    )
    assert done.stdout == "0\n"


def test_the_same_bits_on_every_call():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((3, 300, 1500), "f"), rng.standard_normal((3, 1500, 200), "f")
    gemmtune.set_num_threads(7)
    assert len({gemmtune.matmul(a, b).tobytes() for _ in range(10)}) == 1


def test_offsets_past_32_bits():
    memory = np.frombuffer(mmap.mmap(-1, 9 << 30, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), np.int8)
    for shape, strides in [
        ((3, 20, 20), (2**32 + 64, 20, 1)),
        ((1, 20, 20), (0, 2**28, 1)),
        ((3, 4, 4), (2**32, 4, 1)),
    ]:
        a = np.lib.stride_tricks.as_strided(memory, shape, strides)
        a[...] = integers(shape, "int8")
        assert_product(gemmtune.matmul(a, a), a, a)


def test_results_are_aligned_ordinary_arrays():
    a = integers((4, 200, 200))
    kept = [gemmtune.matmul(a, a) for _ in range(6)]
    del kept[::2]
    kept += [gemmtune.matmul(a, -a) for _ in range(6)]
    assert all(x.ctypes.data % 64 == 0 and x.flags.owndata for x in kept)
    assert len({x.ctypes.data for x in kept}) == len(kept)
    kept[0].resize(8, 200, 200, refcheck=False)
    assert_product(kept[0][:4], a, a)
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_calls_leak_no_references():
    a = integers((4, 70, 70))
    out = gemmtune.matmul(a, a, out=np.empty_like(a))
    gemmtune.matmul(a, a)
    before = [sys.getrefcount(x) for x in (a, out, a.dtype)]
    for _ in range(50):
        gemmtune.matmul(a, a, out=out), gemmtune.matmul(a, a)
    assert [sys.getrefcount(x) for x in (a, out, a.dtype)] == before


def test_a_decode_loop_compiles_a_handful_of_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_CACHE", str(tmp_path))
    query, keys = integers((12, 1, 64)), integers((12, 64, 2048))
    for t in [*range(1, 70), *range(70, 2049, 61)]:
        scores = gemmtune.matmul(query, keys[:, :, :t])
        values = keys[:, :, :t].swapaxes(1, 2).copy()
        assert_product(scores, query, keys[:, :, :t])
        assert_product(gemmtune.matmul(scores, values), scores, values)
    assert len(list(tmp_path.iterdir())) <= 6


def test_memos_are_bounded_and_plans_outlive_them(monkeypatch):
    monkeypatch.setattr(numpy_adapter, "MAX_ROUTES", 5)
    monkeypatch.setattr(kernels, "MAX_KERNELS", 6)
    first = integers((2, 2))
    planned = gemmtune.plan(first, first)
    planned(first, first)
    for size in range(1, 30):
        a = integers((size, size))
        assert_product(gemmtune.matmul(a, a), a, a)
        assert len(numpy_adapter.adapter.routes) <= 5
        assert len(numpy_adapter.adapter.kernels(a)._loaded) <= 6
    assert_product(planned(first, first), first, first)


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[::-1]]
)
def test_a_damaged_kernel_file_costs_one_warning(damage, tmp_path):
    program = "assert (gemmtune.matmul(a, a) == 100).all()"
    run(program, GEMMTUNE_CACHE=str(tmp_path))
    for path in tmp_path.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert run(program, GEMMTUNE_CACHE=str(tmp_path)).stderr.count("GemmtuneWarning") == 1
    assert not run(program, GEMMTUNE_CACHE=str(tmp_path)).stderr


def test_an_unusable_cache_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()
    done = run("assert (gemmtune.matmul(a, a) == 100).all()", GEMMTUNE_CACHE=str(tmp_path / "file" / "cache"))
    assert done.stderr.count("GemmtuneWarning") == 1


def test_a_cache_from_another_processor_misses(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_CACHE", str(tmp_path))
    for isa in ("avx512", "avx2", "neon"):
        compiler.cached_object("define void @kernel() { ret void }", target_for(isa))
    assert len(list(tmp_path.iterdir())) == 3


def test_a_failed_compile_falls_to_the_library(monkeypatch):
    def refuse(source, target):
        raise CompileError("refused")

    a = integers((5, 20, 20), "bfloat16")
    gemmtune.matmul(a[:1, :1, :1], a[:1, :1, :1])
    monkeypatch.setattr(compiler, "cached_object", refuse)
    with pytest.warns(gemmtune.GemmtuneWarning, match="refused") as caught:
        assert_product(gemmtune.matmul(a, a[0]), a, a[0])
        assert_product(gemmtune.matmul(a[:, :2], a), a[:, :2], a)
    assert len(caught) == 1


def test_other_systems_get_the_library():
    done = run(
        """
        import platform
        platform.machine = lambda: "riscv64"
        print(gemmtune.plan(a, a).template, gemmtune.matmul(a, a, alpha=2).max())
        """
    )
    assert done.stdout == "blas 200.0\n"


@pytest.mark.parametrize(
    ("environment", "threads"),
    [
        ({"GEMMTUNE_NUM_THREADS": "5", "OMP_NUM_THREADS": "3"}, 5),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"OMP_NUM_THREADS": "", "OMPI_COMM_WORLD_LOCAL_SIZE": "4096"}, 1),
    ],
)
def test_where_the_thread_count_comes_from(environment, threads, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert host.probe().threads == threads


def test_the_tightest_cgroup_quota_counts(tmp_path):
    files = {"proc/self/cgroup": "0::/pod/box", "sys/fs/cgroup/pod/cpu.max": "250000 100000",
             "sys/fs/cgroup/pod/box/cpu.max": "max 100000"}  # fmt: skip
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host._quotas(tmp_path) == [3]


def test_late_workers_keep_their_affinity():
    run(
        """
        for _ in range(2000):
            gemmtune.matmul(a, a)
        masks = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
        assert len(masks) >= 2 and all(mask == masks[0] for mask in masks), masks
        """,
        GEMMTUNE_NUM_THREADS=str(min(4 * os.cpu_count(), 256)),  # so many that some are always late
    )
