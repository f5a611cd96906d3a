"""Which differences an element's conditional density reads."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import networkx
import numpy as np

from jaxinv.support.checks import Shape


class Edge(NamedTuple):
    """The forward difference along `axis` that starts at `offset` from the element."""

    channel: int
    axis: int
    offset: Shape

    @property
    def end(self) -> Shape:
        return tuple(o + (a == self.axis) for a, o in enumerate(self.offset))


def leaving(axes: int, channel: int) -> tuple[Edge, ...]:
    """From the element itself. Their mean is what its conditional predicts."""
    return tuple(Edge(channel, axis, (0,) * axes) for axis in range(axes))


def _spanning(axes: int, radius: float, channel: int) -> tuple[Edge, ...]:
    """A tree through the later elements within `radius`: all their values, but not their level."""
    span = range(-int(radius), int(radius) + 1)
    later = (o for o in itertools.product(span, repeat=axes) if o > (0,) * axes)
    window = sorted((o for o in later if np.linalg.norm(o) <= radius), key=np.linalg.norm)
    edges = (Edge(channel, axis, offset) for offset in window for axis in range(axes))
    graph = networkx.Graph((e.offset, e.end, {"edge": e}) for e in edges if e.end in window)
    return tuple(graph.edges[pair]["edge"] for pair in networkx.bfs_edges(graph, window[0]))


def context(axes: int, radius: float, channel: int) -> tuple[Edge, ...]:
    """A channel also sees the earlier channels, at the element itself too."""
    earlier = (leaving(axes, c) + _spanning(axes, radius, c) for c in range(channel))
    return sum(earlier, _spanning(axes, radius, channel))


def pixels_of(edges: Sequence[Edge]) -> list[Shape]:
    return sorted({offset for edge in edges for offset in (edge.offset, edge.end)})


def differences(edges: Sequence[Edge], pixels: list[Shape], values: Any) -> Any:
    """Along the edges, from values shaped (pixels, channels, ...)."""
    rows = [(pixels.index(e.end), pixels.index(e.offset), e.channel) for e in edges]
    ends, starts, channels = np.transpose(rows)
    return values[ends, channels] - values[starts, channels]
