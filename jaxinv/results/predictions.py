"""What draws of the unknowns predict of the data."""

from typing import Any

import jax
import numpy as np
import scipy.special
from jax import Array

from jaxinv.energy.terms import Term
from jaxinv.expressions.algebra import given, is_expression, symbols
from jaxinv.model.factor import UNNAMED
from jaxinv.model.likelihood import Measurement
from jaxinv.model.posterior import Posterior
from jaxinv.operators import Identity
from jaxinv.results.diagnostics import require_likelihood
from jaxinv.support.pytree import replaced

_ENOUGH_DRAWS = 10
"""Effective ones behind a datum's density. With fewer, their mean is far too low as a rule."""
_NODES = np.linspace(-6, 6, 49)


def measurement(posterior: Posterior, index: int) -> Measurement:
    require_likelihood(posterior, index)
    if not isinstance(found := posterior.likelihoods[index], Measurement):
        raise ValueError(f"Likelihood {index} states no data and noise, so it predicts nothing.")
    return found


@jax.jit
def _simulated(likelihood: Measurement, key: Array, draws: dict[str, Array]) -> Array:
    keys = jax.random.split(key, len(next(iter(draws.values()))))
    return jax.lax.map(lambda pair: likelihood.simulate(*pair), (keys, draws))


def simulated(posterior: Posterior, index: int, key: Array, draws: dict) -> np.ndarray:
    return np.asarray(_simulated(measurement(posterior, index), key, draws))


@jax.jit
def _outputs(operator: Any, draws: dict[str, Array]) -> Array:
    def output(values: dict[str, Array]) -> Array:
        known = given(operator, values)
        return known if is_expression(operator) else known(values[UNNAMED])

    return jax.lax.map(output, draws)


def _noise_of(likelihood: Measurement) -> Measurement:
    return replaced(likelihood, operator=Identity(likelihood.data.shape))


@jax.jit
def _energies(term: Term, outputs: Array, draws: dict[str, Array]) -> Array:
    return jax.vmap(lambda output, values: given(term, values).values(output))(outputs, draws)


def _log_densities(likelihood: Measurement, outputs: np.ndarray, draws: dict) -> np.ndarray:
    """Of each datum, for each row of the outputs and of the parameters."""
    bare = _noise_of(likelihood)
    draws = {symbol.label: draws[symbol.label] for symbol in symbols(bare)}
    (term,) = likelihood.terms(())
    energies = np.asarray(
        _energies(term.replace(operator=None, weight=None), outputs, draws), float
    )
    rows = [dict(zip(draws, row, strict=True)) for row in zip(*draws.values(), strict=True)]
    known = (replaced(given(bare, row), operator=likelihood.operator) for row in rows or [{}])
    return -energies - [np.broadcast_to(each.log_normaliser(), outputs.shape[1:]) for each in known]


def _under_gaussian(likelihood: Measurement, outputs: np.ndarray, draws: dict) -> np.ndarray:
    """With a Gaussian in place of each output's draws, by quadrature where the product lies."""
    noise = _noise_of(likelihood)
    typical = {symbol.label: np.median(draws[symbol.label], 0) for symbol in symbols(noise)}
    (term,) = given(noise, typical).terms(())
    mean, precision = outputs.mean(0), 1 / np.maximum(outputs.var(0, float, ddof=1), 1e-200)
    curvature = np.asarray(term.scale**2 * term.potential.curvature, float)
    width = (precision + curvature) ** -0.5
    centre = mean + curvature * width**2 * (np.asarray(term.target) - mean)
    nodes = centre + np.multiply.outer(_NODES, width)
    fixed = {name: np.broadcast_to(v, (len(nodes), *np.shape(v))) for name, v in typical.items()}
    logs = _log_densities(likelihood, nodes, fixed) - precision * (nodes - mean) ** 2 / 2
    step = (_NODES[1] - _NODES[0]) * width * np.sqrt(precision / (2 * np.pi))
    return scipy.special.logsumexp(logs, 0) + np.log(step)


def log_predictive_densities(
    likelihood: Measurement, draws: dict[str, np.ndarray], *, normal: bool = False
) -> np.ndarray:
    """Of each datum: its mean density over the draws, which should not depend on it.

    Where the noise is so narrow that few draws explain a datum, a Gaussian stands in for them.
    So it does everywhere, if the draws are known to be `normal`.
    """
    outputs = np.asarray(_outputs(likelihood.operator, draws))
    logs = _log_densities(likelihood, outputs, draws)
    sums = scipy.special.logsumexp(logs, 0)
    direct = sums - np.log(len(logs))
    effective = np.exp(2 * sums - scipy.special.logsumexp(2 * logs, 0))
    trust = np.minimum(np.nan_to_num(effective) / _ENOUGH_DRAWS, 1) ** 2 * (not normal)
    if np.iscomplexobj(outputs):
        noise = _noise_of(likelihood)
        parts = ((noise.with_data(part(noise.data)), part(outputs)) for part in (np.real, np.imag))
        gaussian = np.add(*(_under_gaussian(*pair, draws) for pair in parts))
    else:
        gaussian = _under_gaussian(likelihood, outputs, draws)
    return scipy.special.logsumexp([direct, gaussian], 0, [trust, 1 - trust])
