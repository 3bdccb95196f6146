import html
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

pytest.importorskip("plotly")

from gemmtune.problem import Problem
from gemmtune.records.merge import merge
from gemmtune.records.store import Store
from gemmtune.records.values import Status, Trial, Workload
from gemmtune.report import figures, read_searches, render
from tests.report.records import TARGET, add_many, add_search

PROBLEM = Problem(batch=4, m=32, n=32, k=32)
NAMES = ["</script><script>document.title='ran'</script>", "<b>bold</b> &amp; %{x} $x$", "=1+1"]
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture
def browse(tmp_path):
    """Gives a page's elements after its scripts, and then `script`, have run."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not installed")

    def browse(page, script=""):
        path = tmp_path / "report.html"
        path.write_text(f"{page}<script>{script}</script>", encoding="utf-8")
        flags = [
            *CHROMIUM_FLAGS.split(),
            f"--user-data-dir={tmp_path / 'profile'}",
            "--enable-logging=stderr",
        ]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        run = subprocess.run(
            [chromium, *flags, "--dump-dom", path.as_uri()], capture_output=True, timeout=120, check=True
        )
        assert b"Uncaught" not in run.stderr
        return re.sub(
            r"<(script|style)[ >].*?</\1>",
            "",
            re.sub(r'="[^"]*[<>][^"]*"', "", run.stdout.decode()),
            flags=re.DOTALL,
        )

    return browse


def texts(dom, tag):
    return [html.unescape(text) for text in re.findall(rf"<{tag}\b[^>]*>([^<]*)</{tag}>", dom)]


def test_the_plots_show_what_was_planted(db):
    with Store(db) as store:
        add_search(store, PROBLEM, "slow", trials=40, speedup=0.5)
        add_search(store, replace(PROBLEM, m=512), "fast", trials=40, speedup=3)
    searches = read_searches(db, {})

    speedups = figures.speedups(searches)
    assert speedups.layout.yaxis.ticktext == ("fast", "slow")
    assert speedups.data[0].x == pytest.approx((3, 0.5))
    shares = figures.knob_shares(searches)["tiled"]
    assert shares["tile"] > 0.9 > 0.1 > shares["unroll"]
    assert figures.failure_counts(searches) == {("crash", "tiled"): 4, ("timeout", "tiled"): 4}
    median = figures.progress(searches).data[-1].y
    assert list(median) == sorted(median) and median[0] < median[-1] == 1
    points = figures.predictions(searches).data[0]
    assert len(points.x) == 72 and all(1 <= x / y <= 1.301 for x, y in zip(points.x, points.y, strict=True))
    [roofline] = figures.rooflines(searches).values()
    assert roofline.data[-1].x[0] == pytest.approx(2 * 32**3 / (3 * 4 * 32**2))


def test_each_machine_has_its_own_roofline_and_filters_apply(db):
    with Store(db) as store:
        add_search(store, PROBLEM, trials=2)
        add_search(store, PROBLEM, trials=2, target=replace(TARGET, threads=1))
    assert list(figures.rooflines(read_searches(db, {}))) == [
        "Test processor, 4 threads",
        "Test processor, 1 thread",
    ]
    assert len(read_searches(db, {"threads": 1})) == 1


def test_winners_without_trials_and_trials_without_winners(db, tmp_path, browse):
    with Store(tmp_path / "full.db") as store:
        add_search(store, PROBLEM, "won", trials=2)
    merge(tmp_path / "full.db", db, best_only=True)
    assert "no timed trials" in render(read_searches(db, {}))
    with Store(db) as store:
        lost = Workload(problem=replace(PROBLEM, k=1), target=TARGET)
        store.add_trial(lost, Trial(template="tiled", config={}, status=Status.CRASH))
    assert "No shape has a winner" in render(read_searches(db, {"k": 1}))
    assert {"won", "2.00×", "crash", "–"} <= set(texts(browse(render(read_searches(db, {}))), "td"))


def test_names_stay_text_and_nothing_is_fetched(db, browse):
    with Store(db) as store:
        for index, name in enumerate(NAMES):
            add_search(store, replace(PROBLEM, batch=index + 1), name, 10, replace(TARGET, name="<i>cpu</i>"))
    dom = browse(render(read_searches(db, {})))
    assert texts(dom, "title")[0] == "gemmtune report"
    assert set(NAMES) <= set(texts(dom, "td"))
    assert {NAMES[0][:39] + "…", *NAMES[1:]} <= set(texts(dom, "text"))  # plotly's labels
    assert "<i>" not in dom and "<b>bold" not in dom
    assert not re.search(r"\b(src|href)=\"[^#\"]", dom)
    assert dom.count("js-plotly-plot") == 7


def test_500_shapes_can_be_filtered_and_chosen(db, browse):
    add_many(db, 500, trials=2)
    use = "filter.value = 'layer-499'; filter.oninput(); table.querySelector('tbody>:not([hidden])').click()"
    dom = browse(render(read_searches(db, {})), use)
    assert len(re.findall(r"<tr [^>]*hidden", dom)) == 499
    assert any(heading.startswith("layer-499 500x") for heading in texts(dom, "h3"))
    assert len(texts(dom, "text")) < 150  # no plot has a label for each shape
