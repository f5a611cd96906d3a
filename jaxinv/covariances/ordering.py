"""A grid's elements from coarse to fine, each with the earlier neighbours that predict it.

Each level halves a lattice's step. Its new points come in passes, within which they lie so far
apart that none needs another. Points whose neighbours lie alike are of one kind.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxinv.support.checks import Shape

_NEIGHBOURS = {1: 10, 2: 20, 3: 48}
"""For each number of axes. These keep correlations within about 0.02."""
_REACHES = {1: 15, 2: 5, 3: 3}
"""Of the search for them, in a level's steps."""
_PERIOD, _PERIOD_OF_FEW, _FEW = 4, 8, 256
"""The steps between two points of one pass. A coarse lattice, which matters most, affords more."""
_BATCH = 16, 4096
"""The least and the most points that are computed at once."""


class Ordering(NamedTuple):
    """Arrays of indices. Those of elements are flat."""

    kinds: np.ndarray
    """Of each element."""
    jumps: np.ndarray
    """For each kind, from an element to its neighbours; 0 for one that it lacks."""
    batches: np.ndarray
    """Rows of elements, in order, filled up with indices beyond the end."""


def _lattices(shape: Shape, spacing: tuple[float, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """From fine to coarse: the strides, and the axes along which the next ones are doubled."""
    strides = np.ones(len(shape), int)
    while (long := strides < shape).any():
        steps = strides * np.array(spacing)
        halved = long & (steps < 1.5 * steps[long].min())
        yield strides, halved
        strides = strides << halved


def _passes(halved: np.ndarray, period: int) -> np.ndarray:
    """For each place in a period, its pass; 0 on the coarser lattice. Cell centres come first."""
    places = np.indices((period,) * len(halved)).reshape(len(halved), -1)
    odd, far = places % 2, places // 2
    new = odd[halved].sum(0)
    order = np.lexsort((*far, far.sum(0) % 2, *odd, -new))
    return np.where(new > 0, 1 + np.argsort(order), 0).reshape((period,) * len(halved))


def _neighbours(sides: Shape, steps: np.ndarray, passes: np.ndarray) -> tuple[np.ndarray, ...]:
    """On a lattice: each kind's offsets to its nearest earlier points, and each point's kind."""
    axes, period, reach = len(sides), len(passes), _REACHES[len(sides)]
    box = np.array(list(itertools.product(range(-reach, reach + 1), repeat=axes)))
    box = box[np.argsort(np.linalg.norm(box * steps, axis=1), stable=True)]

    def classes(side: int) -> tuple[np.ndarray, ...]:
        i = np.arange(side)
        marks = i % period, np.minimum(i, reach), np.minimum(side - 1 - i, reach)
        code = np.ravel_multi_index(marks, (period, reach + 1, reach + 1))
        return np.unique(code, return_index=True, return_inverse=True)[1:]

    examples, members = zip(*map(classes, sides), strict=True)
    points = np.stack(np.meshgrid(*examples, indexing="ij"), -1)[..., None, :]
    near = points + box
    own, theirs = (passes[*np.moveaxis(each % period, -1, 0)] for each in (points, near))
    usable = ((near >= 0) & (near < sides)).all(-1) & (theirs < own)
    nearest = np.argsort(~usable, stable=True)[..., : _NEIGHBOURS[axes]]
    nearest *= np.take_along_axis(usable, nearest, -1)  # the first offset is 0
    distinct, kinds = np.unique(nearest.reshape(-1, _NEIGHBOURS[axes]), axis=0, return_inverse=True)
    return box[distinct], kinds.reshape(usable.shape[:-1])[np.ix_(*members)]


def far_apart(shape: Shape, spacing: tuple[float, ...], steps: int) -> np.ndarray:
    """Colours that two elements share only if they are of one level, and so many steps apart."""
    colours = np.zeros(shape, int)
    for level, (strides, _) in enumerate(_lattices(shape, spacing)):
        points = colours[*(slice(None, None, stride) for stride in strides)]
        places = np.ix_(*(np.arange(n) % steps for n in points.shape))
        points[...] = np.ravel_multi_index(places, (steps,) * len(shape)) + level * steps ** len(
            shape
        )
    colours.flat[0] = -1
    return np.unique(colours.ravel(), return_inverse=True)[1]


@functools.lru_cache(maxsize=4)
def coarse_to_fine(shape: Shape, spacing: tuple[float, ...]) -> tuple[Ordering, np.ndarray]:
    """And the jumps as offsets, shaped (kinds, neighbours, axes)."""
    size = math.prod(shape)
    width = int(np.clip(size // 64, *_BATCH))
    elements, kinds = np.arange(size).reshape(shape), np.zeros(shape, int)
    offsets = [np.zeros((1, _NEIGHBOURS[len(shape)], len(shape)), int)]
    passes = [np.zeros(1, int)]
    for strides, halved in reversed(list(_lattices(shape, spacing))):
        lattice = tuple(slice(None, None, stride) for stride in strides)
        points = elements[lattice]
        period = _PERIOD_OF_FEW if points.size <= _FEW or len(shape) == 1 else _PERIOD
        turns = _passes(halved, period)
        near, own = _neighbours(points.shape, strides * spacing, turns)
        turns = turns[np.ix_(*(np.arange(n) % period for n in points.shape))]
        kinds[lattice] = np.where(turns > 0, sum(map(len, offsets)) + own, kinds[lattice])
        passes += [points[turns == turn] for turn in np.unique(turns[turns > 0])]
        offsets.append(near * strides)
    batches = np.concatenate([np.append(p, size + np.arange(-len(p) % width)) for p in passes])
    jumps = np.concatenate(offsets) @ np.cumprod((1, *shape[:0:-1]))[::-1]
    arrays = kinds.ravel(), jumps, batches.reshape(-1, width)
    return Ordering(*(array.astype(np.int32) for array in arrays)), np.concatenate(offsets)
