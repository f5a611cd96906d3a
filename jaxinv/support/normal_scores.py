"""The standard normal values that lie as far out as data do under their own noise."""

import numpy as np
import scipy.special


def of_tail(tail: np.ndarray, sign: np.ndarray) -> np.ndarray:
    """From the probability beyond each datum, and the side on which it lies."""
    return -sign * scipy.special.ndtri(np.maximum(tail, 1e-300))


def of_counts(counts: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """A count spans a step of its distribution function, in which a point is taken at random."""
    counts, rate = np.asarray(counts, float), np.maximum(rate, 1e-300)
    mass = np.exp(scipy.special.xlogy(counts, rate) - rate - scipy.special.gammaln(counts + 1))
    share = np.random.default_rng(0).random(rate.shape)
    below = np.where(counts > 0, scipy.special.gammaincc(counts, rate), 0) + share * mass
    above = scipy.special.gammainc(counts + 1, rate) + (1 - share) * mass
    return of_tail(np.minimum(below, above), np.where(above < below, 1, -1))
