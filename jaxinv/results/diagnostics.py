"""Checks of the draws against the model, and of the model against the data."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jaxinv.posterior import Posterior
from jaxinv.results.residuals import Misfit, misfit
from jaxinv.statistics.summaries import Summary, simultaneous_chains

_GROUPS = 8
"""Stretches of the chains, whose scatter gives an error that allows for autocorrelation."""
_MOST_PER_GROUP = 16
_MOST_RESIDUAL_DRAWS = 8
_ELEMENTS = 2**18
"""Draws are checked until they hold about this many numbers; large ones need few."""


@jax.jit
def _evaluate(
    posterior: Posterior, x: Array, origin: Array, given: dict[str, Array]
) -> tuple[Array | None, list[Misfit | None]]:
    energy = posterior.as_energy().given(given)
    # Integration by parts leaves a term of its own at a wall.
    walled = any(term.potential.walled for term in energy.terms)
    virial = None if walled else jnp.mean((x - origin) * energy.gradient(x))
    return virial, [misfit(each, posterior.from_real(x)) for each in posterior.likelihoods]


def _virial_check(virials: list[float]) -> dict[str, float]:
    if len(virials) < 4:
        return {}
    groups = np.reshape(virials, (min(_GROUPS, len(virials)), -1)).mean(1)
    mean, error = groups.mean(), groups.std(ddof=1) / len(groups) ** 0.5
    chance = 2 * scipy.special.stdtr(len(groups) - 1, -abs(mean - 1) / max(error, 1e-30))
    return {"virial": mean, "virial_error": error, "virial_p": chance}


def _sum_of_squares(found: Misfit | None) -> tuple[float, int]:
    scores = np.empty(0) if found is None else found.standardised()
    return np.nansum(scores**2), int(np.count_nonzero(~np.isnan(scores)))


def _residual_check(squares: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """For the likelihood that fits worst. A posterior draw's residuals are as large as noise."""
    stated = np.flatnonzero(counts)
    if not stated.size:
        return {}
    squares, counts = squares[stated], counts[stated]
    rms = np.sqrt(squares / counts)
    tails = scipy.special.chdtr(counts, squares), scipy.special.chdtrc(counts, squares)
    chance = 2 * np.minimum(*tails)
    worst = np.lexsort((-np.abs(rms - 1), np.maximum(chance, 1e-3)))[0]
    return {
        "residual_rms": rms[worst],
        "residual_p": chance[worst],
        "residual_likelihood": stated[worst],
    }


def model_checks(posterior: Posterior, summaries: Mapping[str, Summary]) -> dict[str, float]:
    """Those checks that apply, from a few kept draws in the layout of `posterior.as_energy()`.

    `virial` is E[(x − x₀)·∇U] / n, which is 1 for any fixed x₀, and `residual_rms` is the size
    of the standardised residuals. Each `_p` is the chance of a value so far from 1.
    """
    names = [unknown.label for unknown in posterior.unknowns]
    if not all(summaries[name].chains.size for name in ["x", *names]):
        return {}
    chains = simultaneous_chains({name: summaries[name] for name in ["x", *names]})
    x = chains.pop("x")
    kept, size = x.shape[0] * x.shape[1], x[0, 0].size
    per_group = min(max(_ELEMENTS // (_GROUPS * size), 1), _MOST_PER_GROUP, kept // _GROUPS)
    count = _GROUPS * per_group or kept
    picks = [divmod(k * kept // count, x.shape[1]) for k in range(count)]
    # x₀ comes from the other half of the draws: their own mean would bias the check by 1 / ESS.
    halves = picks[: count // 2] or picks, picks[count // 2 :]
    centres = [sum(x[pick] for pick in half) / len(half) for half in halves]
    stride = -(-count // min(max(_ELEMENTS // size, 1), _MOST_RESIDUAL_DRAWS))
    virials, sums = [], []
    for k, pick in enumerate(picks):
        given = {name: values[pick] for name, values in chains.items()}
        virial, misfits = _evaluate(posterior, x[pick], centres[k < count // 2], given)
        if virial is not None:
            virials.append(float(virial))
        if k % stride == 0:
            sums.append([_sum_of_squares(found) for found in misfits])
    checks = _virial_check(virials) | _residual_check(*np.mean(sums, axis=0).T)
    return {name: float(value) for name, value in checks.items()}


def residuals(posterior: Posterior, x: np.ndarray, index: int) -> np.ndarray:
    """The standardised residuals of x under one likelihood, whose parameters are all given."""
    if index not in range(len(posterior.likelihoods)):
        raise ValueError(f"`likelihood` must be from 0 to {len(posterior.likelihoods) - 1}.")
    found = jax.jit(misfit)(posterior.likelihoods[index], x)
    if found is None:
        raise ValueError(f"Likelihood {index} states no data and noise, so it has no residuals.")
    return found.standardised()
