"""Residuals on one scale: under the stated noise, of whatever kind, each is N(0, 1)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from jax import Array

from jaxinv import potentials
from jaxinv.energy.terms import Term

_BLOCK_SIZES = 6
_SLIGHT = 0.5
"""A block whose residuals average less than this many sds is not worth a word, however large."""


def _from_tail(tail: np.ndarray, sign: np.ndarray) -> np.ndarray:
    return -sign * scipy.special.ndtri(np.maximum(tail, 1e-300))


def _of_counts(counts: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """A count spans a step of its distribution function, in which a point is taken at random."""
    rate = np.maximum(rate, 1e-300)
    mass = np.exp(scipy.special.xlogy(counts, rate) - rate - scipy.special.gammaln(counts + 1))
    share = np.random.default_rng(0).random(rate.shape)
    below = np.where(counts > 0, scipy.special.gammaincc(counts, rate), 0) + share * mass
    above = scipy.special.gammainc(counts + 1, rate) + (1 - share) * mass
    return _from_tail(np.minimum(below, above), np.where(above < below, 1, -1))


_SCORES: dict[type, Callable[[Any, np.ndarray], np.ndarray]] = {
    potentials.Square: lambda _, z: -z,
    potentials.Absolute: lambda _, z: _from_tail(np.exp(-np.abs(z)) / 2, -np.sign(z)),
    potentials.Student: lambda p, z: _from_tail(
        scipy.special.stdtr(np.asarray(p.df), -np.abs(z)), -np.sign(z)
    ),
    potentials.Counts: lambda p, z: _of_counts(np.asarray(p.counts, float), z),
    potentials.AttenuatedCounts: lambda p, z: _of_counts(
        np.asarray(p.counts, float), np.asarray(p.blank) * np.exp(-z)
    ),
}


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
        scores = _SCORES[type(self.potential)](self.potential, z.astype(float))
        return scores if self.weight is None else np.where(np.asarray(self.weight), scores, np.nan)


def misfit(term: Term, output: Array) -> Misfit | None:
    """None unless the term is a likelihood's, of a known kind of noise."""
    if term.likelihood is None or type(term.potential) not in _SCORES:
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
