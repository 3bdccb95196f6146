"""Puts the figures, a table of shapes and plotly.js into one HTML file."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import resources
from string import Template
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from gemmtune.report import figures
from gemmtune.report.searches import Search

#: The page holds about this many single trials, however many the records do. Every new best is among them.
MAX_TRIALS_SHOWN = 100_000


def render(searches: Sequence[Search]) -> str:
    plots: list[go.Figure] = []

    def plot(figure: go.Figure | None, otherwise: str = "") -> str:
        if figure is None:
            return f'<p class="empty">{otherwise}</p>'
        plots.append(figure)
        return f'<div class="plot" id="plot-{len(plots) - 1}"></div>'

    def titled(several: Mapping[str, go.Figure], otherwise: str) -> str:
        panels = (f"<div><h3>{escape(title)}</h3>{plot(figure)}</div>" for title, figure in several.items())
        return "".join(panels) or plot(None, otherwise)

    no_trials = "These records hold no timed trials."
    sections = {
        "summary": _summary(searches),
        "speedups": plot(figures.speedups(searches), "No shape has both a winner and a baseline."),
        "rooflines": titled(figures.rooflines(searches), "No shape has a winner."),
        "progress": plot(figures.progress(searches), no_trials),
        "knobs": titled(figures.knobs(searches), "No template has enough trials to tell."),
        "predictions": plot(figures.predictions(searches), "No timed trial has a prediction."),
        "failures": plot(figures.failures(searches), "No trial failed.") + _causes(searches),
    }
    search_frame = figures.frame("trial", "GFLOP/s", 320, showlegend=True, yaxis_rangemode="tozero")
    data = {
        "plots": [figure.to_plotly_json() for figure in plots],
        "searchLayout": search_frame.layout.to_plotly_json(),
        "shapes": [_shape(search, MAX_TRIALS_SHOWN // len(searches)) for search in searches],
    }
    return Template(_asset("page.html")).substitute(
        sections,
        style=_asset("page.css"),
        script=_asset("page.js"),
        plotly=get_plotlyjs(),
        data=to_json_plotly(data),  # it escapes <, > and /, so no text can end the script element
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _summary(searches: Sequence[Search]) -> str:
    gains = [search.speedup for search in searches if search.speedup]
    tiles = {
        "shapes tuned": f"{sum(search.winner is not None for search in searches):,}",
        "speed-up, geometric mean": f"{statistics.geometric_mean(gains):.2f}×" if gains else "–",
        "least and greatest": f"{min(gains):.2f}× – {max(gains):.2f}×" if gains else "–",
        "trials": f"{sum(len(search.seconds) for search in searches):,}",
        "failed": f"{sum(search.failures.total() for search in searches):,}",
    }
    return "".join(f"<div><b>{value}</b>{label}</div>" for label, value in tiles.items())


def _causes(searches: Sequence[Search]) -> str:
    examples = {kind: (search.shape, cause) for search in searches for kind, cause in search.causes.items()}
    rows = [
        _row("td", (*kind, f"{count:,}", f"{examples[kind][0]}: {examples[kind][1][:300]}"))
        for kind, count in figures.failure_counts(searches).most_common()
    ]
    heading = _row("th", ("kind", "template", "trials", "an example"))
    return f"<table>{heading}{''.join(rows)}</table>" if rows else ""


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _shape(search: Search, max_trials: int) -> dict[str, Any]:
    """A row of the table, with the trials that the script plots when it is chosen."""
    winner = search.winner or {}
    timed = np.flatnonzero(np.isfinite(search.seconds))
    is_record = search.seconds[timed] == search.best_so_far[timed]
    is_sampled = np.arange(len(timed)) % (1 + len(timed) // max(max_trials, 1)) == 0
    shown = timed[is_record | is_sampled]
    rates = search.shape.problem.flops / search.seconds[shown] / 1e9
    return {
        "name": search.shape.name,
        "problem": search.shape.description,
        "machine": search.machine,
        "template": winner.get("template"),
        "config": " ".join(f"{knob}={value}" for knob, value in winner.get("config", {}).items()),
        "gflops": winner.get("gflops"),
        "baseline": winner.get("baseline_gflops"),
        "speedup": search.speedup,
        "trials": len(search.seconds),
        "points": [
            [int(index) + 1, float(f"{rate:.4g}"), figures.text(search.templates[index])]
            for index, rate in zip(shown, rates, strict=True)
        ],
    }
