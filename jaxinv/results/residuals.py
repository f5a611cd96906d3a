"""Residuals on one scale: under the stated noise, of whatever kind, each is N(0, 1)."""

from typing import NamedTuple

import numpy as np
import scipy.special
from jax import Array

from jaxinv import potentials
from jaxinv.energy.terms import Term

_BLOCK_SIZES = 6
_SLIGHT = 0.5
"""A block whose residuals average less than this many sds is not worth a word, however large."""


class Misfit(NamedTuple):
    """The part of the residuals' computation that runs on the device."""

    potential: potentials.Potential
    argument: Array
    weight: Array | None

    def standardised(self) -> np.ndarray:
        """Positive where the data exceed the model, and NaN where they are missing.

        The real and imaginary parts of complex data are stacked first.
        """
        z = np.asarray(self.argument)
        z = np.stack([z.real, z.imag]) if np.iscomplexobj(z) else z
        scores = self.potential.normal_scores(z.astype(float))
        return scores if self.weight is None else np.where(np.asarray(self.weight), scores, np.nan)


def misfit(term: Term, output: Array) -> Misfit | None:
    """None unless the term is a likelihood's, of a known kind of noise."""
    if term.likelihood is None or not term.potential.provides("normal_scores"):
        return None
    return Misfit(term.potential, term.argument(output), term.weight)


class Patch(NamedTuple):
    """A block of data that all lie to one side of the model."""

    score: float
    """The sum of its standardised residuals, over the sd that this sum should have."""
    size: int
    """How many data it holds."""
    place: tuple[int, ...]
    """The index of its worst datum."""
    chance: float
    """Of such a score in any block."""


def _halved(array: np.ndarray) -> np.ndarray:
    """Sums over blocks of two along each axis."""
    for axis, n in enumerate(array.shape):
        array = np.add.reduceat(array, np.arange(0, n, 2), axis)
    return array


def worst_patch(scores: np.ndarray) -> Patch:
    """Among single data, and blocks whose sides double."""
    values = np.nan_to_num(scores)
    sums, counts, blocks = values, (~np.isnan(scores)).astype(values.dtype), 0
    best, side, corner, size = 0.0, 1, (0,) * scores.ndim, 1
    for doublings in range(_BLOCK_SIZES):
        blocks += int(np.count_nonzero(counts))
        found = np.where(np.abs(sums) >= _SLIGHT * counts, sums, 0) / np.sqrt(np.maximum(counts, 1))
        index = np.unravel_index(np.abs(found).argmax(), found.shape)
        if abs(found[index]) > abs(best):
            best, side, corner, size = float(found[index]), 2**doublings, index, int(counts[index])
        sums, counts = _halved(sums), _halved(counts)
    block = np.sign(best) * values[tuple(slice(i * side, (i + 1) * side) for i in corner)]
    inside = np.unravel_index(block.argmax(), block.shape)
    place = tuple(int(i * side + j) for i, j in zip(corner, inside, strict=True))
    return Patch(best, size, place, min(2 * blocks * scipy.special.ndtr(-abs(best)), 1))
