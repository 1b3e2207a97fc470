"""Line charts as SVG text, for a file of their own or inside a page."""

import math
from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from numpy.typing import ArrayLike

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 36, 52, 44
_MOST_POINTS = 2000


def line_chart(
    lines: Mapping[str, tuple[ArrayLike, ArrayLike]],
    title: str,
    x_label: str,
    y_label: str,
    size: tuple[int, int] = (640, 360),
) -> str:
    """Each entry is a name, with x and y. A y of [lines, points] draws several lines in one colour.

    Points that are not finite are left out.
    """
    width, height = size
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", role="img")
    svg.attrib |= {"width": str(width), "font-family": "sans-serif", "font-size": "12"}

    def add(tag: str, text: str = "", **attributes: object) -> None:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        SubElement(svg, tag, named).text = "".join(filter(str.isprintable, text))

    curves = []
    for index, pair in enumerate(lines.values()):
        tables = [np.array(values, float, ndmin=2) for values in pair]
        xs, ys = np.broadcast_arrays(*tables)
        for points in np.stack([xs, ys], -1):
            finite = points[np.isfinite(points).all(1)]
            curves.append((index, finite[:: math.ceil(len(finite) / _MOST_POINTS) or 1], len(ys)))
    x_ticks, y_ticks = map(_ticks, np.concatenate([np.zeros((0, 2)), *(c[1] for c in curves)]).T)

    def placed(x: ArrayLike, y: ArrayLike) -> list[list[float]]:
        across = np.interp(np.asarray(x), [x_ticks[0], x_ticks[-1]], [_LEFT, width - _RIGHT])
        down = np.interp(np.asarray(y), [y_ticks[0], y_ticks[-1]], [height - _BOTTOM, _TOP])
        return [across.round(1).tolist(), down.round(1).tolist()]

    add("title", title)
    add("rect", width=width, height=height, fill="white")
    add("text", title, x=_LEFT, y=20, font_size=15, font_weight="bold")
    columns, rows = placed(x_ticks, y_ticks)
    for tick, x in zip(x_ticks, columns, strict=True):
        add("path", d=f"M{x} {_TOP}V{height - _BOTTOM}", stroke="#e4e4e4")
        add("text", f"{tick:,.10g}", x=x, y=height - _BOTTOM + 16, text_anchor="middle")
    for tick, y in zip(y_ticks, rows, strict=True):
        add("path", d=f"M{_LEFT} {y}H{width - _RIGHT}", stroke="#e4e4e4")
        add("text", f"{tick:,.10g}", x=_LEFT - 6, y=y + 4, text_anchor="end")
    add("text", x_label, x=(_LEFT + width - _RIGHT) / 2, y=height - 8, text_anchor="middle")
    add("text", y_label, transform=f"translate(14 {height / 2}) rotate(-90)", text_anchor="middle")
    for index, points, siblings in curves:
        text = " ".join(f"{x},{y}" for x, y in zip(*placed(*points.T), strict=True))
        colour, opacity = _COLOURS[index % len(_COLOURS)], 1 if siblings == 1 else 0.45
        add("polyline", points=text, fill="none", stroke=colour, stroke_width=1.6, opacity=opacity)
    left = _LEFT
    for index, name in enumerate(lines if len(lines) > 1 else ()):
        add("text", f"— {name}", x=left, y=40, fill=_COLOURS[index % len(_COLOURS)])
        left += 7 * len(name) + 28
    return tostring(svg, encoding="unicode")


def _ticks(values: ArrayLike) -> list[float]:
    """Round numbers that span the values."""
    numbers = np.asarray(values, float)
    low, high = (float(numbers.min()), float(numbers.max())) if numbers.size else (0.0, 1.0)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) / 2 or 1), high + (abs(high) / 2 or 1)
    unit = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 6)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
