"""Checks of the draws against the model, and of the model against the data."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jaxinv.energy.fitting import is_measured
from jaxinv.energy.terms import Energy
from jaxinv.expressions.algebra import given, symbols
from jaxinv.model.posterior import Posterior
from jaxinv.operators.linearity import applied
from jaxinv.results.residuals import Misfit, misfit, worst_patch
from jaxinv.statistics.summaries import Summary, simultaneous_chains

_GROUPS = 8
"""Stretches of the chains, whose scatter gives an error that allows for autocorrelation."""
_MOST_PER_GROUP = 16
_MOST_RESIDUAL_DRAWS = 8
_ELEMENTS = 2**18
"""Draws are checked until they hold about this many numbers; large ones need few."""
_MOST_HELD = 2**24


def draws_needed(size: int, chains: int) -> int:
    """The kept draws that the checks can use; a run keeps these even if the user wants none."""
    wanted = min(max(2 * _ELEMENTS // size, 2 * _GROUPS), 2 * _GROUPS * _MOST_PER_GROUP)
    return max(min(wanted, _MOST_HELD // size), chains)


@jax.jit
def _evaluate(
    energy: Energy, x: Array, origin: Array, values: dict[str, Array]
) -> tuple[Array | None, dict[int, Misfit]]:
    energy = energy.given(values)
    # Integration by parts leaves a term of its own at a wall.
    virial = None if energy.extended_valued else jnp.mean((x - origin) * energy.gradient(x))
    misfits = {term.likelihood: misfit(term, term.operator(x)) for term in energy.terms}
    return virial, {index: found for index, found in misfits.items() if found}  # type: ignore[misc]


def _virial_check(virials: list[float]) -> dict[str, float]:
    if len(virials) < 4:
        return {}
    groups = np.reshape(virials, (min(_GROUPS, len(virials)), -1)).mean(1)
    mean, error = groups.mean(), groups.std(ddof=1) / len(groups) ** 0.5
    chance = 2 * scipy.special.stdtr(len(groups) - 1, -abs(mean - 1) / max(error, 1e-30))
    return {"virial": mean, "virial_error": error, "virial_p": chance}


def _residual_checks(draws: list[dict[int, Misfit]]) -> dict[str, float]:
    """For the likelihoods that fit worst. A posterior draw's residuals are as large as noise."""
    wholes, patches = [], []
    for index in draws[0]:
        scores = np.stack([misfits[index].standardised() for misfits in draws])
        if count := np.count_nonzero(~np.isnan(scores[0])):
            squares = np.nansum(scores**2) / len(draws)
            tails = scipy.special.chdtr(count, squares), scipy.special.chdtrc(count, squares)
            wholes.append((2 * min(tails), np.sqrt(squares / count), index))
            patches.append((worst_patch(scores.mean(0)), index))
    if not wholes:
        return {}
    chance, rms, index = min(wholes, key=lambda found: (max(found[0], 1e-3), -abs(found[1] - 1)))
    patch, patch_index = max(patches, key=lambda found: abs(found[0].score))
    return {
        "residual_rms": rms,
        "residual_p": chance,
        "residual_likelihood": index,
        "patch_score": patch.score,
        "patch_size": patch.size,
        "patch_p": patch.chance,
        "patch_likelihood": patch_index,
    } | {f"patch_index_{axis}": i for axis, i in enumerate(patch.place)}


def excess_at_mode(energy: Energy, mode: Array) -> dict[str, float]:
    """The residual checks, if they find too large residuals. A mode's may well be too small."""
    terms = energy.only(is_measured).terms
    misfits = {
        term.likelihood: misfit(*jax.device_get((term, applied(term.operator, mode))))
        for term in terms
    }
    checks = _residual_checks([{index: found for index, found in misfits.items() if found}])  # type: ignore[misc]
    if checks.get("residual_rms", 1) < 1:
        checks["residual_p"] = 1
    return {name: float(value) for name, value in checks.items()}


def model_checks(energy: Energy, summaries: Mapping[str, Summary]) -> dict[str, float]:
    """Those checks that apply, from a few kept draws in the energy's own coordinates.

    `virial` is E[(x − x₀)·∇U] / n, which is 1 for any fixed x₀, and `residual_rms` is the size
    of the standardised residuals. Each `_p` is the chance of a value so far from 1.
    """
    layout = energy.layout
    names = list(dict.fromkeys([*layout.names, *(symbol.label for symbol in symbols(energy))]))
    if not all(summaries[name].chains.size for name in names):
        return {}
    chains = simultaneous_chains({name: summaries[name] for name in names})
    x = layout.joined_draws([chains.pop(name) for name in layout.names])
    kept, size = x.shape[0] * x.shape[1], x[0, 0].size
    per_group = min(max(_ELEMENTS // (_GROUPS * size), 1), _MOST_PER_GROUP, kept // _GROUPS)
    count = _GROUPS * per_group or kept
    picks = [divmod(k * kept // count, x.shape[1]) for k in range(count)]
    # x₀ comes from the other half of the draws: their own mean would bias the check by 1 / ESS.
    halves = picks[: count // 2] or picks, picks[count // 2 :]
    centres = [sum(x[pick] for pick in half) / len(half) for half in halves]
    stride = -(-count // min(max(_ELEMENTS // size, 1), _MOST_RESIDUAL_DRAWS))
    virials, fits = [], []
    for k, pick in enumerate(picks):
        values = {name: draws[pick] for name, draws in chains.items()}
        virial, misfits = _evaluate(energy, x[pick], centres[k < count // 2], values)
        if virial is not None:
            virials.append(float(virial))
        if k % stride == 0:
            fits.append(misfits)
    checks = _virial_check(virials) | _residual_checks(fits)
    return {name: float(value) for name, value in checks.items()}


def require_likelihood(posterior: Posterior, index: int) -> None:
    if index not in range(len(posterior.likelihoods)):
        raise ValueError(f"`likelihood` must be from 0 to {len(posterior.likelihoods) - 1}.")


def residuals(posterior: Posterior, values: dict[str, Any], index: int) -> np.ndarray:
    """The standardised residuals under one likelihood, at these values of all the unknowns."""
    require_likelihood(posterior, index)
    term, *others = (term for term in posterior.terms() if term.likelihood == index)
    term = given(
        term,
        {name: np.asarray(value, np.result_type(value, float)) for name, value in values.items()},
    )
    found = None if others else misfit(term, term.operator)
    if found is None:
        raise ValueError(f"Likelihood {index} states no data and noise, so it has no residuals.")
    return found.standardised()
