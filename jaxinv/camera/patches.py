"""A large photograph in overlapping patches of one shape, so that one program serves them all."""

import itertools
from typing import NamedTuple

import numpy as np

from jaxinv.support.checks import Shape

_MARGIN = 1.5
"""In widths of the PSF. A cut's influence is under the noise beyond it."""
_LEAST_MARGIN, _LEAST_SIDE, _MARGINS_PER_SIDE = 8, 512, 12

Block = tuple[slice, ...]


class Patch(NamedTuple):
    window: Block
    """Of the photograph, that is solved."""
    core: Block
    """Of the photograph, that this patch answers for."""

    @property
    def own_core(self) -> Block:
        """The same, within the window."""
        pairs = zip(self.core, self.window, strict=True)
        return tuple(slice(c.start - w.start, c.stop - w.start) for c, w in pairs)


def _along(length: int, reach: int) -> list[tuple[slice, slice]]:
    margin = max(int(_MARGIN * reach), _LEAST_MARGIN)
    count = max(round(length / max(_LEAST_SIDE, _MARGINS_PER_SIDE * margin)), 1)
    side = -(-(length + 2 * margin * (count - 1)) // count)
    starts = np.linspace(0, length - side, count).astype(int)
    cuts = [0, *(starts[:-1] + side + starts[1:]) // 2, length]
    triples = zip(starts, cuts, cuts[1:], strict=False)
    return [(slice(start, start + side), slice(a, b)) for start, a, b in triples]


def patches(shape: Shape, psf_shape: Shape) -> list[Patch]:
    pairs = itertools.product(*map(_along, shape[:2], psf_shape[:2]))
    return [Patch(*zip(*pair, strict=True)) for pair in pairs]
