"""The Laplace approximation."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxinv.energy.evaluation import value
from jaxinv.estimators.common import standardised
from jaxinv.estimators.mean import default_keep, for_users, result_fields
from jaxinv.estimators.mode import Mode, find_mode
from jaxinv.gaussian import laplace
from jaxinv.gaussian.closed_form import log_normalisers, log_volume
from jaxinv.gaussian.driver import sample_gaussian
from jaxinv.gaussian.factorise import is_gaussian
from jaxinv.model import values
from jaxinv.model.posterior import Posterior
from jaxinv.results.diagnostics import excess_at_mode
from jaxinv.results.estimates import CMEstimate, MisfitWarning
from jaxinv.results.report import misfit_words
from jaxinv.results.units import in_users_units, mapped
from jaxinv.sampling.driver import Request, generator, in_coordinates
from jaxinv.statistics.summaries import ConvergenceWarning, Summary
from jaxinv.support.checks import as_key, as_whole
from jaxinv.support.clock import Clock

_TOLERANCE = 1e-5
_TESTED_VALUES, _TESTED_DRAWS = 2**16, (16, 256)
_ESTIMATED_FROM = 100
"""The draws behind `std`, in a model that is too large to factorise."""


def _parameters(mode: Mode, draws: int) -> dict[str, Summary]:
    """With as many kept draws as x has, in one chain."""
    if mode.sampled is None:
        return {}
    model = mode.sampled.model
    found, _ = in_users_units(model, mode.sampled.summaries, np.zeros((), bool))
    return {
        name: replace(s, chains=s.draws[None, np.arange(draws) * len(s.draws) // max(draws, 1)])
        for name, s in found.items()
        if name in model.parameters.names
    }


def _evidence(posterior: Posterior, mode: Mode, diagnostics: dict[str, float]) -> dict[str, float]:
    if "log_determinant" not in diagnostics or mode.parameters:
        return {}
    try:
        normalisers = log_normalisers(posterior)
    except ValueError:
        return {}
    least = value(mode.model.typical, mode.minimum.x)
    volume = log_volume(mode.model, diagnostics["log_determinant"])
    return {"log_evidence": volume - least - normalisers}


def _message(mismatch: float, failure: str | None, mode: Mode) -> str:
    fixed = f" It holds {', '.join(mode.parameters)} fixed." if mode.parameters else ""
    if failure is None:
        return f"A Laplace approximation, and a good one: its mismatch is {mismatch:.2f}.{fixed}"
    message = f"A Laplace approximation, and a poor one: {failure}.{fixed} `cm_estimate` is exact."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return message


def laplace_estimate(
    posterior: Posterior,
    *,
    x0: Any = None,
    key: Array | None = None,
    keep: int | None = None,
    track: Mapping[str, Callable[[Any], Array]] | None = None,
    max_seconds: float | None = None,
    progress: bool | None = None,
) -> CMEstimate:
    """A Gaussian about the MAP estimate of a smooth model: quick, and only an approximation.

    `diagnostics["mismatch"]` is the sd, over its draws, of the log-ratio of its density to the
    posterior's. `converged` says that this is under 0.3, and that no other mode was found. The
    arguments are those of `cm_estimate`, and unknown parameters are fixed as in `map_estimate`.
    """
    with Clock(max_seconds, progress) as clock:
        key = jax.random.key(0) if key is None else as_key(key)
        prepared = standardised(posterior, x0, clock)
        laplace.require_smooth(prepared[0].typical)
        size, functions = prepared[0].exact.size, values.tracked_functions(posterior, track or {})
        keep = default_keep(size, True) if keep is None else as_whole(keep, 0, "keep")
        mode = find_mode(posterior, prepared, key, _TOLERANCE, clock)
        model, z, layout = mode.model, mode.minimum.x, mode.model.exact.layout
        energy, tested = model.typical, int(np.clip(_TESTED_VALUES // size, *_TESTED_DRAWS))
        fixed = jax.device_put(mode.parameters)
        functions = {n: jax.tree_util.Partial(_given, f, fixed) for n, f in functions.items()}
        everywhere = np.ones(layout.shape, bool)
        request = Request("auto", 1, max(keep, tested), _ESTIMATED_FROM, everywhere, functions)
        gaussian = laplace.approximation(model, z)
        outcome = sample_gaussian(gaussian, key, [z], in_coordinates(request, model), clock, None)
        origins = layout.split(outcome.model.origin)
        found = outcome.summaries | {
            n: mapped(outcome.summaries[n], origins[n], 1) for n in origins
        }
        draws = layout.joined_draws([found[name].chains[0, :tested] for name in layout.names])
        failure, mismatch = mode.failure or outcome.failure, 0.0
        if not is_gaussian(energy):
            mismatch = laplace.mismatch(energy, gaussian.exact, z, draws) if len(draws) else np.inf
        if not failure and not mismatch <= laplace.GOOD:
            failure = f"its mismatch is {mismatch:.3g}, above {laplace.GOOD}"
        if not failure and laplace.has_other_modes(
            energy, gaussian.exact, z, generator(key), clock
        ):
            failure = "the posterior has another mode"
        failure = failure or (None if energy.convex else clock.expired)
    checks = excess_at_mode(energy, z)
    if misfit := misfit_words(checks):
        warnings.warn(misfit, MisfitWarning, stacklevel=2)
    outcome = outcome._replace(model=model, summaries=found)
    summaries, flaws = for_users(posterior, outcome, request, keep)
    failure = "; and ".join(filter(None, (failure, *flaws))) or None
    summaries |= _parameters(mode, len(next(iter(summaries.values())).draws))
    settings = {"method": "laplace", "x0": x0, "keep": keep}
    own = {"mismatch": mismatch, "map_iterations": mode.minimum.iterations}
    own |= _evidence(posterior, mode, outcome.diagnostics) | {"seconds": clock.elapsed}
    return CMEstimate(
        **result_fields(posterior, summaries, tuple(mode.parameters), key, settings),
        method="laplace",
        converged=failure is None,
        message=_message(mismatch, failure, mode),
        region=np.ones(posterior.shape, bool),
        diagnostics=outcome.diagnostics | checks | own,
    )


def _given(function: Callable, parameters: dict[str, Array], x: Array, _: Any) -> Array:
    return function(x, parameters)
