import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmtune
from gemmtune.capturing.ranges import with_ranges
from gemmtune.problem import Epilogue, Problem, Span
from gemmtune.shapes import Shape, read_shapes

A, B = np.ones((3, 10, 12), np.float32), np.ones((3, 12, 14), np.float32)
PRODUCT = Problem(batch=3, m=10, n=14, k=12)

PROGRAM = """
import numpy as np, gemmtune
def multiply(_=None):
    gemmtune.matmul(np.ones((3, 10, 12), "f"), np.ones((3, 12, 14), "f"))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shapes.csv"


def calls_in(path):
    return {shape.problem: shape.calls for shape in read_shapes(path)}


def start(program, path):
    environment = {**os.environ, "GEMMTUNE_CAPTURE": str(path)}
    return subprocess.Popen(
        [sys.executable, "-c", program], env=environment, stderr=subprocess.PIPE, text=True
    )


def test_counts_warm_calls_plans_and_threads_only_inside_the_block(path, capsys):
    plan = gemmtune.plan(A, B)
    plan(A, B), gemmtune.matmul(A, B)
    with gemmtune.capture(path) as seen, ThreadPoolExecutor(2) as pool:
        assert (plan(A, B) == 12).all()
        list(pool.map(lambda _: gemmtune.matmul(A, B), range(9)))
        gemmtune.matmul(A, B, bias=B[0, 0], activation="relu")
        gemmtune.plan(A, A, transpose_b=True)
    plan(A, B), gemmtune.matmul(A, B)
    fused = Problem(batch=3, m=10, n=14, k=12, epilogue=Epilogue(bias="float32", activation="relu"))
    assert calls_in(path) == {PRODUCT: 10, fused: 1}
    assert seen.calls == 11
    assert 0 < seen.product_seconds < seen.seconds
    assert "% of the time" in capsys.readouterr().err


def test_odd_layouts_read_back(path):
    with gemmtune.capture(path) as seen:
        gemmtune.matmul(A[::-1, ::-1], B)
        gemmtune.matmul(np.broadcast_to(A[:, :1], A.shape), B[..., ::2], out=np.empty((3, 10, 7), "f")[::-1])
        gemmtune.matmul(A[0, 0], B[0, :, 0])
    assert read_shapes(path) == seen.shapes
    assert len(seen.shapes) == 3


def test_an_empty_capture_says_why_and_writes_nothing(path, capsys):
    with gemmtune.capture(path):
        A @ B
    assert 'attn_implementation="eager"' in capsys.readouterr().err
    assert not path.exists()


def test_blocks_nest_and_save_despite_an_exception(path, tmp_path):
    with pytest.raises(KeyError), gemmtune.capture(path):
        gemmtune.matmul(A, B)
        with gemmtune.capture(tmp_path / "inner.csv"), gemmtune.capture(path):
            gemmtune.matmul(A, B)
        gemmtune.matmul(A, B)
        raise KeyError
    assert (calls_in(path), calls_in(tmp_path / "inner.csv")) == ({PRODUCT: 3}, {PRODUCT: 1})


def test_a_list_keeps_its_names_comments_mode_and_links(path, tmp_path):
    path.write_text("# mine\nname;batch;m;n;k\nfirst;3;10;14;12\nsecond;1;2;3;4 # small\n")
    path.chmod(0o640)
    (link := tmp_path / "link.csv").symlink_to(path)
    with gemmtune.capture(link):
        gemmtune.matmul(A, B)
    assert [(x.name, x.calls) for x in read_shapes(link)] == [("first", 2), ("second", 1)]
    assert path.read_text().startswith("# mine\n# small\n")
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.filterwarnings("ignore::gemmtune.GemmtuneWarning")
@pytest.mark.parametrize(
    "content",
    [
        b"\x89PNG\xff",
        b"my notes\n",
        b"m,n,k\n1,2,x\n",
        b"m,n,k,owner\n1,2,3,me\n",
        b"GemmTunableOp_float_NN,nn_4_4_4\n",
    ],
)
def test_another_file_is_refused_before_the_block_and_left_alone(path, content):
    path.write_bytes(content)
    with pytest.raises(gemmtune.GemmtuneError, match="cannot capture into"), gemmtune.capture(path):
        pytest.fail("the block ran")
    assert path.read_bytes() == content


def test_a_missing_folder_is_refused_before_the_block(path):
    with pytest.raises(gemmtune.GemmtuneError, match="folder does not exist"), gemmtune.capture(path / "x"):
        pytest.fail("the block ran")


def test_a_file_spoilt_during_the_block_loses_nothing(path, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(gemmtune.GemmtuneError, match="The shapes are in") as caught, gemmtune.capture(path):
        gemmtune.matmul(A, B)
        path.write_text("my notes")
    assert path.read_text() == "my notes"
    assert calls_in(str(caught.value).split()[-1]) == {PRODUCT: 1}


def test_unchanged_programs_merge_from_several_processes(path):
    saves_often = f"""{PROGRAM}
for _ in range(10):
    with gemmtune.capture({str(path)!r}): multiply()
multiply()
"""
    for process in [start(saves_often, path) for _ in range(3)]:
        assert "captured 1 product of" in process.communicate()[1]
    assert calls_in(path) == {PRODUCT: 33}


@pytest.mark.parametrize("ending", ["close", "terminate"])
def test_forked_workers_add_only_their_own_calls(path, ending):
    program = f"""{PROGRAM}
import multiprocessing
gemmtune.matmul(np.eye(2), np.eye(2))
pool = multiprocessing.get_context("fork").Pool(2)
pool.map(multiply, range(8))
pool.{ending}(), pool.join()
"""
    start(program, path).communicate()
    calls = calls_in(path)
    assert calls.pop(Problem(m=2, n=2, k=2, dtype="float64")) == 1
    assert calls[PRODUCT] == 8 or ending == "terminate"


def shapes(*sizes, name=""):
    return [Shape(Problem(batch=batch, m=m, n=n, k=k), name) for batch, m, n, k in sizes]


def test_only_sizes_that_keep_changing_become_ranges():
    decode = shapes(*((8, 1, t, 64) for t in range(20, 60)), *((8, 1, 64, t) for t in range(20, 60)))
    prefill = shapes(*((4, t, t, 32) for t in range(10, 20)))
    fixed = shapes(*((100, n, n, n) for n in range(2, 9)), (7, 30, 30, 30), (9, 30, 30, 30))
    named = shapes((8, 1, 33, 64), name="mine")
    joined = {str(x): x.calls for x in with_ranges(decode + prefill + fixed + named)}
    ranges = {"8x1x20..59x64 float32": 40, "8x1x64x20..59 float32": 40, "4x10..19x10..19x32 float32": 10}
    assert joined.pop("mine (8x1x33x64 float32)") >= 1
    assert {name: calls for name, calls in joined.items() if ".." in name}.keys() == ranges.keys()
    assert joined.keys() - ranges.keys() == set(map(str, fixed))
    assert sum(x.calls for x in with_ranges(decode + prefill + fixed + named)) == 100


def test_a_later_run_widens_a_range(path):
    for lengths in (range(20, 30), [31]):
        with gemmtune.capture(path):
            for length in lengths:
                gemmtune.matmul(np.ones((2, 1, length)), np.ones((2, length, 16)))
    assert calls_in(path) == {Problem(batch=2, m=1, n=16, k=Span(20, 31), dtype="float64"): 11}
