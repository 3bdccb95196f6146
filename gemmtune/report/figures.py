"""The plots. Each takes the searches and gives a figure, or None if the records hold nothing for it."""

import html
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import plotly.graph_objects as go

from gemmtune import dtypes
from gemmtune.problem import Problem
from gemmtune.report.searches import Search
from gemmtune.target import Target
from gemmtune.tuning.roofline import roofline_seconds

#: Okabe and Ito's, which stay apart for colour-blind readers.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a7a7a", "#222222")
GUIDE = {"color": "#667085", "width": 1, "dash": "dash"}
MAX_LABELLED_SHAPES = 30
MAX_POINTS = 4000

_DTYPE_COLOURS = {a: colour for (a, _), colour in zip(dtypes.RESULT_TYPES, itertools.cycle(PALETTE))}
_ONE_TWO_FIVE = {"tickvals": [step * 10.0**power for power in range(-3, 8) for step in (1, 2, 5)]}


def text(label: object, limit: int = 120) -> str:
    """Plotly reads labels as HTML."""
    whole = str(label)
    return html.escape(whole if len(whole) <= limit else f"{whole[: limit - 1]}…", quote=False)


def frame(x_title: str, y_title: str, height: int = 380, **layout: object) -> go.Figure:
    axis = {"gridcolor": "#eaecf0", "zeroline": False, "automargin": True, "title_standoff": 8}
    figure = go.Figure()
    figure.update_layout(
        template="none",
        height=height,
        colorway=PALETTE,
        font={"family": "system-ui, sans-serif", "size": 12, "color": "#344054"},
        margin={"l": 10, "r": 20, "t": 30, "b": 10},
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        hovermode="closest",
        xaxis={**axis, "title_text": x_title},
        yaxis={**axis, "title_text": y_title},
    )
    return figure.update_layout(**layout)


def _grouped(searches: Iterable[Search], key: Callable[[Search], str]) -> dict[str, list[Search]]:
    groups = defaultdict(list)
    for search in searches:
        groups[key(search)].append(search)
    return groups


def _dtype(search: Search) -> str:
    return search.shape.problem.dtype


def _doublings(values: Iterable[float]) -> dict[str, object]:
    """A logarithmic axis of ratios, with ticks at powers of two."""
    logs = [0.0, *map(math.log2, values)]
    lo, hi = math.floor(min(logs)), math.ceil(max(logs))
    ticks = [2.0**power for power in range(lo, hi + 1, 1 + (hi - lo) // 10)]
    return {"type": "log", "tickvals": ticks, "ticktext": [f"{tick:g}×" for tick in ticks]}


def speedups(searches: Sequence[Search]) -> go.Figure | None:
    """Labelled bars for a short list; for a long one, dots in rank order."""
    gains = [(gain, search) for search in searches if (gain := search.speedup)]
    gains.sort(key=lambda pair: -pair[0])
    if not gains:
        return None
    title, is_short = "speed-up over the baseline", len(gains) <= MAX_LABELLED_SHAPES
    if is_short:
        figure = frame(title, "", 110 + 26 * len(gains), showlegend=True, barmode="overlay")
        labels = [text(search.shape.name or search.shape, 40) for _, search in gains]
        figure.update_yaxes(tickvals=list(range(1, len(gains) + 1)), ticktext=labels, showgrid=False)
        figure.update_yaxes(range=[len(gains) + 0.6, 0.4], ticklabelstandoff=6)
        figure.update_xaxes(ticksuffix="×", range=[0, max(gains[0][0], 1) * 1.1])
        figure.add_vline(1, line=GUIDE)
    else:
        figure = frame("shapes, by rank", title, showlegend=True)
        figure.update_yaxes(_doublings(gain for gain, _ in gains))
        figure.add_hline(1, line=GUIDE)
    for dtype in dict.fromkeys(_dtype(search) for _, search in gains):
        own = [
            (rank, gain, search) for rank, (gain, search) in enumerate(gains, 1) if _dtype(search) == dtype
        ]
        ranks, values = [rank for rank, _, _ in own], [gain for _, gain, _ in own]
        shared = {
            "name": dtype,
            "marker_color": _DTYPE_COLOURS[dtype],
            "hoverinfo": "text",
            "hovertext": [
                f"{text(search.shape)}<br>{text(search.machine)}<br>{gain:.2f}×" for _, gain, search in own
            ],
        }
        if is_short:
            labelled = {"texttemplate": "%{x:.2f}", "textposition": "outside"}
            figure.add_bar(x=values, y=ranks, orientation="h", width=0.7, **labelled, **shared)
        else:
            figure.add_scatter(x=ranks, y=values, mode="markers", marker_size=6, **shared)
    return figure


def rooflines(searches: Sequence[Search]) -> dict[str, go.Figure]:
    """One for each machine."""
    machines = _grouped((search for search in searches if search.winner), lambda search: search.machine)
    return {machine: _roofline(own) for machine, own in machines.items()}


def _roofline(searches: Sequence[Search]) -> go.Figure:
    def points(group: Sequence[Search], column: str = "gflops") -> tuple[np.ndarray, np.ndarray]:
        intensities = [search.shape.problem.flops / search.shape.problem.nbytes for search in group]
        return np.array(intensities), np.array([(search.winner or {})[column] for search in group], float)

    figure = frame("FLOPs for each byte of A, B and C", "GFLOP/s", 440, xaxis_type="log", yaxis_type="log")
    figure.update_xaxes(_ONE_TWO_FIVE).update_yaxes(_ONE_TWO_FIVE)
    intensities, _ = points(searches)
    left, right = intensities.min() / 1.5, intensities.max() * 1.5
    size = 9 if len(searches) <= MAX_LABELLED_SHAPES else 5
    figure.add_scatter(
        x=intensities.tolist(),
        y=points(searches, "baseline_gflops")[1].tolist(),
        name="baseline",
        mode="markers",
        marker={"color": "#b5bcc8", "symbol": "circle-open", "size": size},
        hoverinfo="text+y",
        hovertext=[text(search.shape) for search in searches],
    )
    for dtype, group in _grouped(searches, _dtype).items():
        x, y = points(group)
        bandwidth, peak = _ceilings(dtype, group[0].target)
        corners = np.array([left, np.clip(peak / bandwidth, left, right), right])
        shared = {"name": dtype, "legendgroup": dtype, "hoverinfo": "text"}
        figure.add_scatter(
            x=corners.tolist(),
            y=np.minimum(corners * bandwidth, peak).tolist(),
            mode="lines",
            line={"color": _DTYPE_COLOURS[dtype], "width": 1},
            showlegend=False,
            hovertext=f"{bandwidth:,.0f} GB/s, {peak:,.0f} GFLOP/s",
            **shared,
        )
        figure.add_scatter(
            x=x.tolist(),
            y=y.tolist(),
            mode="markers",
            marker={"color": _DTYPE_COLOURS[dtype], "size": size},
            hovertext=[f"{text(s.shape)}<br>{rate:,.1f} GFLOP/s" for s, rate in zip(group, y, strict=True)],
            **shared,
        )
    return figure


def _ceilings(dtype: str, target: Target) -> tuple[float, float]:
    """GB/s and GFLOP/s: the tuner's bound on a product that only streams, and on one that only computes."""
    streaming, computing = (Problem(m=m, n=2**20, k=2**20, dtype=dtype) for m in (1, 2**20))
    return (
        streaming.nbytes / roofline_seconds(streaming, target) / 1e9,
        computing.flops / roofline_seconds(computing, target) / 1e9,
    )


def progress(searches: Sequence[Search]) -> go.Figure | None:
    """How near each search was to its end result after each trial. One that has ended stays at 100%."""
    curves = [search.best_so_far for search in searches if np.isfinite(search.seconds).any()]
    if not curves:
        return None
    steps = np.unique(np.geomspace(1, max(map(len, curves)), 200).round().astype(int))
    shares = [np.nan_to_num(curve[-1] / curve[np.minimum(steps, len(curve)) - 1]) for curve in curves]
    low, median, high = np.quantile(shares, (0.1, 0.5, 0.9), axis=0).tolist()
    figure = frame("trials", "share of the final speed", yaxis={"tickformat": ".0%", "range": [0, 1.04]})
    band = {"x": steps.tolist(), "mode": "lines", "line": {"width": 0, "shape": "hv"}, "hoverinfo": "skip"}
    figure.add_scatter(y=high, showlegend=False, **band)
    figure.add_scatter(y=low, name="8 in 10 shapes", fill="tonexty", fillcolor="rgba(0,114,178,0.15)", **band)
    figure.add_scatter(
        x=steps.tolist(), y=median, name="median", mode="lines", line={"color": PALETTE[0], "shape": "hv"}
    )
    return figure


def knob_shares(searches: Sequence[Search]) -> dict[str, dict[str, float]]:
    """For each template and knob, the share of the variance of log time within shapes that it explains."""
    sums: dict[str, dict[str, np.ndarray]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
    for search in searches:
        for (template, knob), variance in search.knobs.items():
            sums[template][knob] += variance
    shares = {
        template: {
            knob: max(float(explained / total), 0.0) for knob, (explained, total) in knobs.items() if total
        }
        for template, knobs in sorted(sums.items())
    }
    return {template: knobs for template, knobs in shares.items() if knobs}


def knobs(searches: Sequence[Search]) -> dict[str, go.Figure]:
    """One for each template."""
    figures, by_template = {}, knob_shares(searches)
    top = max((share for shares in by_template.values() for share in shares.values()), default=0)
    for template, shares in by_template.items():
        names = sorted(shares, key=shares.__getitem__)
        figure = frame(
            "", "", 50 + 22 * len(names), margin_t=6, yaxis={"type": "category", "showgrid": False}
        )
        figure.update_xaxes(tickformat=".0%", range=[0, max(top, 0.1)]).update_yaxes(
            ticklabelstandoff=6, dtick=1
        )
        figures[template] = figure.add_bar(
            x=[shares[name] for name in names],
            y=[text(name, 30) for name in names],
            orientation="h",
            texttemplate="%{x:.0%}",
            hoverinfo="skip",
        )
    return figures


def predictions(searches: Sequence[Search]) -> go.Figure | None:
    """Times are relative to each shape's best, or telling large shapes from small would look like skill."""
    points = [np.empty((2, 0))]
    for search in searches:
        pairs = np.stack([search.seconds, search.predicted_seconds])
        if (known := (pairs > 0).all(axis=0)).any():
            points.append(pairs[:, known] / np.nanmin(search.seconds))
    every = np.concatenate(points, axis=1)
    if not every.size:
        return None
    shown = every[:, np.random.default_rng(0).permutation(every.shape[1])[:MAX_POINTS]].round(4).clip(1e-4)
    ends = [float(shown.min()), float(shown.max())]
    figure = frame("measured time ÷ the shape's best", "predicted time ÷ the shape's best", showlegend=False)
    figure.update_xaxes(_doublings(ends)).update_yaxes(_doublings(ends))
    marker = {"size": 4, "opacity": 0.6 if shown.shape[1] < 500 else 0.25}
    figure.add_scatter(
        x=shown[0].tolist(), y=shown[1].tolist(), mode="markers", marker=marker, hoverinfo="x+y"
    )
    return figure.add_scatter(x=ends, y=ends, mode="lines", line=GUIDE, hoverinfo="skip")


def failure_counts(searches: Sequence[Search]) -> Counter[tuple[str, str]]:
    return Counter(itertools.chain.from_iterable(search.failures.elements() for search in searches))


def failures(searches: Sequence[Search]) -> go.Figure | None:
    counts = failure_counts(searches)
    if not counts:
        return None
    kinds = sorted({status for status, _ in counts})
    figure = frame("failed trials", "", 120 + 30 * len(kinds), barmode="stack", showlegend=True)
    figure.update_yaxes(categoryorder="total ascending", showgrid=False, ticklabelstandoff=6)
    figure.update_xaxes(dtick=1 if counts.total() < 10 else None)
    for template in sorted({template for _, template in counts}):
        figure.add_bar(
            x=[counts[kind, template] for kind in kinds], y=kinds, orientation="h", name=text(template)
        )
    return figure
