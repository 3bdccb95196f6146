import subprocess
import sys
from dataclasses import replace

import pytest

from gemmtune.backends import cpu
from gemmtune.records.store import Store
from gemmtune.records.values import Winner, Workload
from gemmtune.shapes import read_shapes
from gemmtune.templates import templates_for

pytestmark = pytest.mark.skipif(
    not cpu.probe().vector_bytes, reason="no kernels are generated for this processor"
)

SHAPE = "4x24x24x24"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def record(db):
    """Records a generated kernel as a shape's winner on four threads, and returns its template."""

    def record(shape=SHAPE, **changes):
        problem, target = read_shapes(shape)[0].problem, replace(cpu.probe(), threads=4)
        template = templates_for(problem.lowered()[0], target)[0]
        config = template.default()
        origin = {"digest": template.emit(config).digest, "compiler": cpu.compiler_version()} | changes
        with Store(db) as store:
            winner = Winner(
                template=template.name, config=config, seconds=1e-6, baseline_seconds=2e-6, **origin
            )
            store.set_winner(Workload(problem=problem, target=target), winner)
        return template

    return record


def verdicts(outcome):
    return [line.split()[2:4] for line in outcome.out.splitlines()[1:]]


def test_show_says_what_would_run_and_why(run, record):
    assert "origin    default" in run("show", SHAPE).out
    template = record()
    out = run("show", SHAPE, "--threads", 4).out
    assert f"template  {template.name}" in out and "origin    exact" in out and "it was tuned" in out


def test_show_prints_code_alone_on_standard_output(run, record):
    template = record()
    assert (
        run("show", SHAPE, "--threads", 4, "--source").out == template.emit(template.default()).source + "\n"
    )
    assert "kernel:" in run("show", SHAPE, "--assembly").out


def test_check_passes_a_tuned_shape_and_a_size_in_a_tuned_range(run, record):
    record()
    record("?x1x16x1..99")
    outcome = run("check", SHAPE, "?x1x16x1..99", "3x1x16x50", "--threads", 4)
    assert (outcome.status, verdicts(outcome)) == (0, [["ok", "exact"], ["ok", "range"], ["ok", "range"]])


def test_check_passes_on_fewer_cores_and_says_so(run, record):
    record()
    outcome = run("check", SHAPE, "--threads", 1)
    assert (outcome.status, verdicts(outcome)) == (0, [["ok", "nearest"]]) and "4 threads" in outcome.out


def test_check_fails_a_shape_that_only_borrows(run, record):
    record()
    outcome = run("check", SHAPE, "5x24x24x24", "4x24x24x25", "4x2x2x2:f64", "--threads", 4)
    assert [verdict for verdict, _ in verdicts(outcome)] == ["ok", "untuned", "untuned", "untuned"]
    assert outcome.status == 1 and "3 untuned" in outcome.err


@pytest.mark.parametrize("threads", [4, 1])
@pytest.mark.parametrize("changed", ["digest", "compiler"])
def test_check_fails_a_stale_record(run, record, changed, threads):
    record(**{changed: "older"})
    outcome = run("check", SHAPE, "--threads", threads)
    assert (outcome.status, verdicts(outcome)[0][0]) == (1, "stale")


def test_check_names_a_database_that_cannot_be_read(run, db):
    db.write_text("not records")
    status, _, err = run("check", SHAPE)
    assert status == 1 and "not a database" in err


def test_check_fails_if_the_cache_cannot_keep_a_kernel(run, record, cache):
    record()
    cache.write_text("a file, where a folder should be")
    outcome = run("check", SHAPE)
    assert (outcome.status, verdicts(outcome)[0][0]) == (1, "uncached") and "GEMMTUNE_CACHE" in outcome.out


def test_check_replaces_a_damaged_kernel(run, record, cache):
    record()
    run("check", SHAPE)
    for path in cache.iterdir():
        path.write_bytes(b"cut off")
    assert run("check", SHAPE).status == 0
    assert any(path.stat().st_size > 100 for path in cache.iterdir())


def test_after_check_a_program_compiles_nothing(record, cache):
    record()
    subprocess.run([sys.executable, "-m", "gemmtune", "check", SHAPE], check=True)
    before = set(cache.iterdir())
    program = (
        "import gemmtune, numpy; a = numpy.ones((4, 24, 24), 'f'); assert (gemmtune.matmul(a, a) == 24).all()"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)
    assert set(cache.iterdir()) == before
