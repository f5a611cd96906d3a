"""A picture of a network, with a bar chart of each marginal."""

import heapq
from collections.abc import Collection, Mapping
from typing import Any

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path

from .layout import Point, arrange

MAX_VARIABLES = 300
_MOST_STATES = 12
_LONGEST_NAME = 32
_LINE, _LETTER, _MARGIN = 0.19, 0.08, 0.07  # inches
_LONGEST_SIDE_PIXELS = 8000
_INFERRED, _OBSERVED = ("#1f5a8c", "#b5d3ec"), ("#a8500a", "#f8cf9f")  # frame and bar colours


def draw(
    graph: nx.DiGraph, marginals: Mapping[str, Mapping[str, float]], observed: Collection[str]
) -> Figure:
    """A figure sized to fit the network."""
    bars = {name: _bars(marginal) for name, marginal in marginals.items()}
    letters = max(
        max(len(_shorten(name)), *(len(label) + len(" 100.0%") for label, _ in rows))
        for name, rows in bars.items()
    )
    width = max(1.3, letters * _LETTER + 2 * _MARGIN)
    heights = {name: (len(rows) + 1) * _LINE for name, rows in bars.items()}
    tops, routes = arrange(graph, width, heights)
    corners = [(x + side * width / 2, y) for x, y in tops.values() for side in (-1, 1)]
    corners += [(x, y + heights[name]) for name, (x, y) in tops.items()]
    points = np.concatenate([corners, *routes])
    low, high = points.min(axis=0) - _LINE, points.max(axis=0) + _LINE

    dpi = min(plt.rcParams["figure.dpi"], _LONGEST_SIDE_PIXELS / max(high - low))
    figure = plt.figure(figsize=tuple(high - low), dpi=dpi)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    axes.set_axis_off()
    for route in routes:
        arrow = FancyArrowPatch(path=Path(route), arrowstyle="-|>", mutation_scale=11, color="0.4")
        arrow.set_linewidth(0.9)
        axes.add_artist(arrow)
    for name, top in tops.items():
        _draw_box(axes, top, width, name, bars[name], _OBSERVED if name in observed else _INFERRED)
    return figure


def _bars(marginal: Mapping[str, float]) -> list[tuple[str, float]]:
    """A bar for each state or, of too many, for the most probable and one for the others."""
    if len(marginal) <= _MOST_STATES:
        return [(_shorten(state), p) for state, p in marginal.items()]
    shown = set(heapq.nlargest(_MOST_STATES - 1, marginal, key=marginal.__getitem__))
    others = [p for state, p in marginal.items() if state not in shown]
    bars = _bars({state: p for state, p in marginal.items() if state in shown})
    return [*bars, (f"({len(others)} others)", sum(others))]


def _shorten(name: str) -> str:
    name, half = " ".join(name.split()), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def _draw_box(
    axes: Axes,
    top: Point,
    width: float,
    name: str,
    bars: list[tuple[str, float]],
    colours: tuple[str, str],
) -> None:
    (middle, y), (frame, fill) = top, colours
    left = middle - width / 2

    def write(x: float, line: int, text: str, **style: Any) -> None:
        style |= {"va": "center", "size": 8, "parse_math": False, "usetex": False}
        axes.text(x, y + (line + 0.53) * _LINE, text, **style)

    axes.add_artist(Rectangle((left, y), width, _LINE, facecolor=frame))
    write(middle, 0, _shorten(name), ha="center", color="white", weight="bold")
    for line, (label, p) in enumerate(bars, start=1):
        corner = (left, y + (line + 0.1) * _LINE)
        axes.add_artist(Rectangle(corner, p * width, 0.8 * _LINE, facecolor=fill))
        write(left + _MARGIN, line, label)
        write(left + width - _MARGIN, line, _percentage(p), ha="right")
    axes.add_artist(Rectangle((left, y), width, (len(bars) + 1) * _LINE, fill=False, ec=frame))


def _percentage(p: float) -> str:
    """Rounded, but never so that the unlikely reads as impossible or the likely as certain."""
    return "<0.1%" if 0 < p < 5e-4 else ">99.9%" if 1e-12 < 1 - p <= 5e-4 else f"{p:.1%}"
