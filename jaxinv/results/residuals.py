"""Residuals on one scale: under the stated noise, of whatever kind, each is N(0, 1)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from jax import Array

from jaxinv import potentials
from jaxinv.likelihoods import Likelihood, Measurement
from jaxinv.model.energy import Term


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


def _noise_term(likelihood: Likelihood) -> Term | None:
    if not isinstance(likelihood, Measurement):
        return None
    term, *others = likelihood.terms(likelihood.operator.input_shape)
    return None if others or term.unknown or type(term.potential) not in _SCORES else term


def misfit(likelihood: Likelihood, x: Array) -> Misfit | None:
    """None if the likelihood states no noise: it is `Custom`, or its noise level is unknown."""
    term = _noise_term(likelihood)
    if term is None:
        return None
    return Misfit(term.potential, term.argument(term.operator(x)), term.weight)
