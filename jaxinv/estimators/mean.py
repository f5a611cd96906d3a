"""The conditional mean."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxinv.estimators.common import positive, standardised, verdict
from jaxinv.gaussian.driver import METHOD as GAUSSIAN
from jaxinv.gaussian.driver import sample_gaussian
from jaxinv.gaussian.factorise import is_gaussian
from jaxinv.likelihoods import Measurement
from jaxinv.model import values
from jaxinv.model.posterior import Posterior
from jaxinv.optimisation.driver import (
    checked_starts,
)
from jaxinv.results.diagnostics import draws_needed, model_checks
from jaxinv.results.estimates import CMEstimate, MisfitWarning
from jaxinv.results.report import gradient_failure, misfit_words
from jaxinv.results.units import as_declared, in_users_units
from jaxinv.sampling.devices import default_chains
from jaxinv.sampling.driver import Outcome, Request, sample
from jaxinv.statistics.summaries import Summary, thinned
from jaxinv.statistics.tails import marginal_tails, without_missing_moments
from jaxinv.storage.checkpoints import Checkpoint
from jaxinv.support.checks import as_choice, as_key, as_whole
from jaxinv.support.clock import Clock

_KEPT_BYTES = 2**28
_MOST_KEPT = 4000
_KEPT_GAUSSIAN_ELEMENTS = 2**21
"""A closed form needs no draws, so by default it makes only as many as cost next to nothing."""


def default_keep(size: int, gaussian: bool) -> int:
    affordable = min(_KEPT_BYTES // (4 * size), _MOST_KEPT)
    return min(affordable, max(_KEPT_GAUSSIAN_ELEMENTS // size, 100)) if gaussian else affordable


def _shown_data(posterior: Posterior) -> np.ndarray | None:
    for likelihood in posterior.likelihoods:
        if isinstance(likelihood, Measurement):
            seen = True if likelihood.observed is None else np.asarray(likelihood.observed) > 0
            return np.where(seen, likelihood.data, np.nan)
    return None


def for_users(
    posterior: Posterior, outcome: Outcome, request: Request, keep: int
) -> tuple[dict[str, Summary], list[str | None]]:
    """The summaries as the variables were declared, and what is wrong with them."""
    fields, found = posterior.fields, outcome.summaries
    kept = found | {name: thinned(found[name], keep) for name in fields}
    if outcome.method == GAUSSIAN:  # independent draws need no thinning
        kept = {name: replace(s, chains=s.chains[:, :keep]) for name, s in found.items()}
    summaries, coarse = in_users_units(outcome.model, kept, request.region)
    energy, flaws = outcome.model.typical, []
    for name, tails in energy.layout.split(marginal_tails(energy)).items():
        summary, missing = without_missing_moments(summaries[name], tails, name)
        summaries[name] = as_declared(summary, not fields[name].shape, fields[name].complex)
        flaws.append(missing)
    return summaries, [*flaws, coarse]


def result_fields(
    posterior: Posterior,
    summaries: dict[str, Summary],
    parameters: tuple[str, ...],
    key: Array,
    settings: dict[str, Any],
) -> dict[str, Any]:
    """Those of a `CMEstimate` that do not depend on how it was found."""
    tracked = {name: summaries[name] for name in (*posterior.fields, *parameters)} | summaries
    first, x0 = tracked.pop(next(iter(posterior.fields))), settings["x0"]
    if x0 is not None:
        x0 = {n: np.array(v) for n, v in x0.items()} if isinstance(x0, Mapping) else np.array(x0)
    settings = settings | {
        "key": np.asarray(jax.random.key_data(key)).tolist(),
        "x0": x0,
        "chains": len(first.chains),
        "unknowns": list(parameters),
        "variables": list(posterior.fields),
    }
    rest = {"tracked": tracked, "data": _shown_data(posterior), "posterior": posterior}
    return vars(first) | rest | {"settings": settings}


def cm_estimate(
    posterior: Posterior,
    key: Array,
    *,
    method: str = "auto",
    x0: Any = None,
    target_ess: float = 100,
    max_seconds: float | None = None,
    region: Any = None,
    chains: int | None = None,
    keep: int | None = None,
    track: Mapping[str, Callable[[Any], Array]] | None = None,
    checkpoint: Any = None,
    progress: bool | None = None,
) -> CMEstimate:
    """The conditional mean with its uncertainty, from an exact sampler that tunes itself.

    Args:
        posterior: The model. Unknown parameters are sampled along with x.
        key: A JAX random key. The same key on the same device gives the same chains.
        method: `"auto"` takes the fastest exact method that the model admits: for a linear
            Gaussian one, no Markov chain at all. `"hmc"` works on every model. `"local"` tests
            each pixel on its own.
        x0: Where the search for the chains' starts begins: an array, or a dictionary by name.
        target_ess: Stop once 98% of the elements in `region`, every hyperparameter and all that
            is tracked have this many effective draws, no element has under 25, and the chains
            agree on every one.
        max_seconds: Stop at the first pause after this time, counted from the start of the call.
            Compilation cannot be interrupted, so a first call may run some seconds over.
        region: A mask of the elements on which convergence is judged, or masks by name; all
            by default.
        chains: How many to run; by default, what suits the device.
        keep: The most draws to keep; by default, what fits in 256 MB. Statistics use all draws.
        track: Named real functions, whose posteriors are streamed into `tracked`. They take x
            or, if the model has a `Variable`, a dictionary of all its unknowns.
        checkpoint: A file to which the run saves itself, and from which it resumes.
        progress: Whether to show a bar; by default, in terminals and notebooks.
    """
    with Clock(max_seconds, progress) as clock:
        key = as_key(key)
        model, start, rivals = standardised(posterior, x0, clock)
        energy, fields = model.energy, posterior.fields
        regions = values.regions(fields, region)
        chains = default_chains(energy.size) if chains is None else as_whole(chains, 1, "chains")
        gaussian = method == "auto" and is_gaussian(energy)
        keep = default_keep(energy.size, gaussian) if keep is None else as_whole(keep, 0, "keep")
        request = Request(
            method=as_choice(method, ("auto", "hmc", "local"), "method"),
            chains=chains,
            keep=max(keep, draws_needed(energy.size, chains)),
            target_ess=positive(target_ess, "target_ess"),
            region=np.broadcast_to(energy.layout.join(regions.values(), np), energy.shape),
            functions=values.tracked_functions(posterior, track or {}),
            rivals=rivals,
        )
        starts = checked_starts(model, start)
        store = (
            None
            if checkpoint is None
            else Checkpoint(checkpoint, model, key, starts, request, fields)
        )
        solve = sample_gaussian if gaussian else sample
        outcome = solve(model, key, starts, request, clock, store)
    checks = model_checks(outcome.model.energy, outcome.summaries)
    summaries, flaws = for_users(posterior, outcome, request, keep)
    flaws.insert(-1, outcome.failure or gradient_failure(checks))
    failure = "; and ".join(filter(None, flaws)) or None
    if misfit := misfit_words(checks):
        warnings.warn(misfit, MisfitWarning, stacklevel=2)
    settings = {"method": method, "x0": x0, "keep": keep, "target_ess": request.target_ess}
    return CMEstimate(
        **result_fields(posterior, summaries, model.parameters.names, key, settings),
        method=outcome.method,
        converged=failure is None,
        message=verdict(failure),
        region=next(iter(regions.values())),
        diagnostics=outcome.diagnostics | checks | {"seconds": clock.elapsed},
    )
