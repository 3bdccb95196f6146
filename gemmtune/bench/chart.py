"""Speed-ups as a static SVG. Bars leave 1× on a logarithmic scale, so a loss is as plain as a gain."""

import math
from collections.abc import Sequence
from xml.etree import ElementTree

WIDTH = 720
ROW_HEIGHT = 16
MAX_LABEL_LENGTH = 44

_TOP = 52
_CHARACTER_WIDTH = 6.3
_VALUE_WIDTH = 46
_INK, _FAINT, _GAIN, _LOSS = "#344054", "#e4e7ec", "#0072b2", "#d55e00"


def speedup_chart(speedups: Sequence[tuple[str, float]], title: str, subtitle: str) -> str:
    labels = [
        name if len(name) <= MAX_LABEL_LENGTH else f"{name[: MAX_LABEL_LENGTH - 1]}…" for name, _ in speedups
    ]
    logs = [math.log2(speedup) for _, speedup in speedups]
    lo, hi = min(0, *logs), max(1, *logs)
    label_edge = 12 + _CHARACTER_WIDTH * max(map(len, labels))
    left, right = label_edge + (_VALUE_WIDTH + 4 if lo < 0 else 8), WIDTH - _VALUE_WIDTH - 8
    bottom = _TOP + ROW_HEIGHT * len(speedups)
    size = {"width": str(WIDTH), "height": str(bottom + 26), "viewBox": f"0 0 {WIDTH} {bottom + 26}"}
    style = {"font-family": "system-ui, sans-serif", "font-size": "11", "fill": _INK, "role": "img"}
    svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", attrib=size | style)

    def add(tag: str, text: str | None = None, **attributes: float | str) -> None:
        spelled = {
            k.replace("_", "-"): v if isinstance(v, str) else f"{round(v, 1):g}"
            for k, v in attributes.items()
        }
        ElementTree.SubElement(svg, tag, spelled).text = text

    def x(log: float) -> float:
        return left + (right - left) * (log - lo) / (hi - lo)

    add("title", title)
    add("rect", width="100%", height="100%", fill="white")  # legible on a dark page too
    add("text", title, x=12, y=22, font_size=14, font_weight="bold")
    add("text", subtitle, x=12, y=39)
    for power in range(math.ceil(lo), math.floor(hi) + 1):
        add("line", x1=x(power), x2=x(power), y1=_TOP, y2=bottom + 3, stroke=_FAINT if power else _INK)
        add("text", f"{2.0**power:.3g}×", x=x(power), y=bottom + 16, text_anchor="middle")
    for index, (label, log) in enumerate(zip(labels, logs, strict=True)):
        top, is_loss = _TOP + ROW_HEIGHT * index, log < 0
        add("text", label, x=label_edge, y=top + 12, text_anchor="end")
        add(
            "rect",
            x=x(min(log, 0)),
            y=top + 2,
            width=abs(x(log) - x(0)),
            height=12,
            fill=_LOSS if is_loss else _GAIN,
        )
        anchor, gap = ("end", -4) if is_loss else ("start", 4)
        add("text", f"{2**log:.2f}×", x=x(log) + gap, y=top + 12, text_anchor=anchor)
    ElementTree.indent(svg, "")
    return ElementTree.tostring(svg, encoding="unicode") + "\n"
