import functools
import json
import subprocess
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from gemmtune.backends.cpu import probe
from gemmtune.bench import routes
from gemmtune.bench.chart import speedup_chart
from gemmtune.bench.contest import Contest
from gemmtune.bench.contestant import Contestant
from gemmtune.measure.failures import Failure
from gemmtune.records.values import Status
from gemmtune.shapes import read_shapes

SVG = "{http://www.w3.org/2000/svg}"

#: Shapes, with the routes that torch has for each. NumPy has one, and one more where torch's are reshaped.
TORCH_ROUTES = {
    "3x5x7x9": {"matmul", "bmm"},
    "5x7x9:complex128,transpose_a,alpha,bias": {"matmul", "addmm"},
    "3x5x7x9:bf16,transpose_b,lda=16": {"matmul", "bmm", "widened"},
    "3x5x7x9:f16->f32,broadcast=b,silu": {"widened", "widened reshaped"},
    "3x5x7x9:int8,alpha,bias,relu": {"_int_mm", "widened"},
    "3x5x7x600:uint8,beta": {"widened"},
    "3x5x7x9:bf16,broadcast=a,alpha,beta,bias,gelu": {"matmul", "bmm", "widened", "baddbmm"},
}


def opened(library, shape):
    contestant = Contestant(library, probe())
    contestant.open(read_shapes(shape)[0].problem)
    return contestant


@pytest.mark.parametrize("shape", TORCH_ROUTES)
def test_each_of_numpys_routes_is_right(shape):
    assert len(opened("numpy", shape).turn()) == 1 + ("broadcast=b" in shape)


@pytest.mark.parametrize("shape", TORCH_ROUTES)
def test_each_of_torchs_routes_is_right(shape):
    pytest.importorskip("torch")
    assert opened("torch", shape).turn().keys() == TORCH_ROUTES[shape]


@pytest.mark.parametrize("library", ["gemmtune", "numpy"])
def test_a_wrong_result_gets_no_time(monkeypatch, library):
    def short_of_one_term(operands, target):
        yield (
            "short",
            functools.partial(np.matmul, operands.a[..., 1:], operands.b[..., 1:, :], out=operands.out),
        )

    monkeypatch.setitem(routes.ROUTES, library, short_of_one_term)
    monkeypatch.setattr("gemmtune.set_num_threads", lambda count: None)
    with pytest.raises(Failure) as caught:
        opened(library, "3x5x7x9")
    assert caught.value.status is Status.WRONG_RESULT


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="needs /proc to see a process's state")
def test_contestants_are_stopped_between_turns_and_gone_afterwards(db, monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    monkeypatch.setattr("gemmtune.bench.contest.find_spec", lambda name: None)  # torch is not installed
    with Contest(probe()) as contest:
        row = contest.run(read_shapes("2x8x8x8")[0], rounds=2)
        states = [Path(f"/proc/{process.pid}/stat").read_text().split()[2] for process in started]
    assert states == ["T", "T"]
    assert all(process.poll() is not None for process in started)
    assert row["speedup"] == pytest.approx(row["gflops"] / row["numpy_gflops"]) and "torch_gflops" not in row


def test_bench_samples_ranges_skips_what_does_not_fit_and_draws(run):
    shapes = "2x8x8x8:name=<dense>", "2x1x8x3..4:bf16,bias", "1000000x99999x99999x9"
    status, out, err = run(
        "bench", *shapes, "--rounds", 1, "--threads", 1, "--format", "json", "--chart", "c.svg"
    )
    rows = json.loads(out)
    assert status == 0 and "bytes of memory" in err
    assert [(row["k"], row["origin"], row["threads"]) for row in rows] == [
        (k, "default", 1) for k in (8, 3, 4)
    ]
    peers = ["numpy_gflops"] + ["torch_gflops"] * bool(find_spec("torch"))
    assert all(row["speedup"] == pytest.approx(row["gflops"] / max(map(row.get, peers))) for row in rows)
    labels = {text.text for text in ElementTree.parse("c.svg").iter(f"{SVG}text")}
    assert {"<dense>", "2x1x8x3 bfloat16 bias"} <= labels


def test_the_chart_draws_a_loss_as_long_as_the_same_gain():
    chart = ElementTree.fromstring(speedup_chart([("gain", 4.0), ("loss", 0.25)], "title", "subtitle"))
    _, gain, loss = (bar.attrib for bar in chart.iter(f"{SVG}rect"))
    assert gain["width"] == loss["width"] and gain["fill"] != loss["fill"]
    assert float(loss["x"]) + float(loss["width"]) == pytest.approx(float(gain["x"]), abs=0.2)
