"""The two calls that turn a posterior into an estimate."""

import functools
import operator
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.propriety import require_proper
from jaxinv.gaussian.driver import sample_gaussian, solve_for_minimum
from jaxinv.gaussian.factorise import is_gaussian
from jaxinv.likelihoods import Measurement
from jaxinv.model.posterior import Posterior
from jaxinv.operators.parts import from_parts
from jaxinv.optimisation.driver import checked_starts, find_minimum, minimise_with, minimum_dtype
from jaxinv.optimisation.gap import duality_gap
from jaxinv.optimisation.starts import value
from jaxinv.results.diagnostics import draws_needed, model_checks
from jaxinv.results.estimates import CMEstimate, MAPEstimate, MisfitWarning
from jaxinv.results.report import gradient_failure, misfit_words
from jaxinv.results.units import in_users_units
from jaxinv.sampling.devices import default_chains
from jaxinv.sampling.driver import Request, sample
from jaxinv.statistics.summaries import ConvergenceWarning, thinned
from jaxinv.statistics.tails import marginal_tails, without_missing_moments
from jaxinv.storage.checkpoints import Checkpoint
from jaxinv.support.checks import as_choice
from jaxinv.support.clock import Clock
from jaxinv.support.precision import working_dtype
from jaxinv.support.pytree import as_pytree_function

_KEPT_BYTES = 2**28
_MOST_KEPT = 4000
_KEPT_GAUSSIAN_ELEMENTS = 2**21
"""A closed form needs no draws, so by default it makes only as many as cost next to nothing."""


def _standardised(posterior: Any) -> Standardised:
    if not isinstance(posterior, Posterior):
        raise TypeError(f"`posterior` must be a Posterior, not {type(posterior).__name__}.")
    model = posterior.standardised()
    require_proper(model.energy)
    return model


def _real(posterior: Posterior, x0: Any) -> np.ndarray | None:
    return None if x0 is None else posterior.to_real(x0, "x0")


def _verdict(failure: str | None) -> str:
    if failure is None:
        return "Converged."
    message = f"Not converged: {failure}."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return message


def _positive(value: Any, name: str) -> float:
    if not value > 0:
        raise ValueError(f"`{name}` must be greater than 0, not {value!r}.")
    return float(value)


def _whole(value: Any, least: int, name: str) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise ValueError(f"`{name}` must be a whole number, at least {least}, not {value!r}.")
    return operator.index(value)


def _checked_key(key: Any) -> Array:
    try:
        if jax.random.key_data(key).ndim == 1:
            return key
    except TypeError:
        pass
    raise TypeError("`key` must be one JAX random key, such as jax.random.key(0).")


def map_estimate(
    posterior: Posterior,
    *,
    x0: Any = None,
    optimizer: optax.GradientTransformation | None = None,
    tol: float = 1e-4,
    max_seconds: float | None = None,
    key: Array | None = None,
    progress: bool | None = None,
) -> MAPEstimate:
    """The most probable x: the minimum of the posterior's energy U, with nothing smoothed.

    Args:
        posterior: The model. Unknown parameters are set to their marginal-likelihood estimates.
        x0: Where to start. It matters only if U has several minima.
        optimizer: Any optax transformation, in place of the solver chosen from the model.
        tol: Stop once U(x) − min U ≤ tol × the number of unknowns.
        max_seconds: Return what has been reached at the first pause after this time, marked as
            not converged. Compilation cannot be interrupted.
        key: Seeds the sampler that estimates unknown parameters; it has a fixed default.
        progress: Whether to show a bar; by default, in terminals and notebooks.
    """
    tol = _positive(tol, "tol")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError("`optimizer` must be an optax transformation, such as optax.adam(1e-2).")
    with Clock(max_seconds, progress) as clock:
        model, start = _standardised(posterior), _real(posterior, x0)
        values: dict[str, float] = {}
        unsettled = None
        if posterior.unknowns:
            with clock.share(0.8):
                key = jax.random.key(0) if key is None else _checked_key(key)
                values, mean, unsettled = _estimated_parameters(model, key, start, clock)
            model = posterior.given(values).standardised()
            start = mean if start is None and (model.exact.convex or clock.expired) else start
        starts = checked_starts(model, start)
        if optimizer is None:
            exact = solve_for_minimum(model) if is_gaussian(model.energy) else None
            model, minimum = exact or find_minimum(model, starts, tol, clock)
        else:
            model, minimum = minimise_with(optimizer, model, starts[0], tol, clock)
    failure, x = minimum.failure or unsettled, model.to_x(minimum.x)
    dtype = minimum_dtype(model, minimum.x, tol)
    x = posterior.from_real(x.astype(dtype))
    return MAPEstimate(
        x=jax.device_put(x) if dtype == working_dtype() else x,  # type: ignore[arg-type]
        objective=float(value(model.energy, minimum.x)),
        converged=failure is None,
        iterations=minimum.iterations,
        method=minimum.method,
        hyperparameters=values,
        message=_verdict(failure),
        _bound_gap=functools.partial(duality_gap, model.energy, minimum.x, minimum.duals),
    )


def _estimated_parameters(
    model: Standardised, key: Array, x0: np.ndarray | None, clock: Clock
) -> tuple[dict[str, float], np.ndarray, str | None]:
    """Medians of the parameters' marginal posterior, the mean of x, and any failure.

    The joint maximum of the parameters and x is degenerate.
    """
    size, shape = model.exact.size, model.exact.shape
    request = Request("auto", default_chains(size), 0, 20, np.zeros(shape, bool), {})
    outcome = sample(model, key, checked_starts(model, x0), request, clock)
    medians = {
        name: unit * float(outcome.summaries[name].marginals.quantile(0.5))
        for name, unit in model.parameter_units.items()
    }
    return medians, outcome.model.to_x(outcome.summaries["x"].mean), outcome.failure


def _region(region: Any, posterior: Posterior) -> np.ndarray:
    if region is None:
        return np.ones(posterior.shape, bool)
    region = np.asarray(region)
    if region.shape != posterior.shape or not np.isin(region, (0, 1)).all() or not region.any():
        raise ValueError(f"`region` must be a mask of shape {posterior.shape}, not all False.")
    return region.astype(bool)


def _of_parts(function: Callable, parts: Array) -> Array:
    return function(from_parts(parts))


def _tracked_functions(track: Mapping[str, Callable], posterior: Posterior) -> dict[str, Callable]:
    functions = {}
    for name, given in track.items():
        if not isinstance(name, str) or name in ("x", *(u.label for u in posterior.unknowns)):
            raise ValueError(
                f"`track` needs string names other than 'x' and the unknowns': {name!r}."
            )
        function = as_pytree_function(given, f"track[{name!r}]")
        functions[name] = (
            jax.tree_util.Partial(_of_parts, function) if posterior.is_complex else function
        )
    return functions


def _default_keep(size: int, gaussian: bool) -> int:
    affordable = min(_KEPT_BYTES // (4 * size), _MOST_KEPT)
    return min(affordable, max(_KEPT_GAUSSIAN_ELEMENTS // size, 100)) if gaussian else affordable


def _shown_data(posterior: Posterior) -> np.ndarray | None:
    for likelihood in posterior.likelihoods:
        if isinstance(likelihood, Measurement):
            seen = True if likelihood.observed is None else np.asarray(likelihood.observed) > 0
            return np.where(seen, likelihood.data, np.nan)
    return None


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
    track: Mapping[str, Callable[[Array], Array]] | None = None,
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
        x0: Where the search for the chains' starts begins.
        target_ess: Stop once 98% of the unknowns in `region`, every hyperparameter and all that
            is tracked have this many effective draws, no unknown has under 25, and the chains
            agree on every one.
        max_seconds: Stop at the first pause after this time, counted from the start of the call.
            Compilation cannot be interrupted, so a first call may run some seconds over.
        region: A mask of the unknowns on which convergence is judged; all by default.
        chains: How many to run; by default, what suits the device.
        keep: The most draws to keep; by default, what fits in 256 MB. Statistics use all draws.
        track: Named real functions of x, whose posteriors are streamed into `tracked`.
        checkpoint: A file to which the run saves itself, and from which it resumes.
        progress: Whether to show a bar; by default, in terminals and notebooks.
    """
    with Clock(max_seconds, progress) as clock:
        model, key = _standardised(posterior), _checked_key(key)
        energy, region = model.energy, _region(region, posterior)
        chains = default_chains(energy.size) if chains is None else _whole(chains, 1, "chains")
        gaussian = method == "auto" and is_gaussian(energy)
        keep = _default_keep(energy.size, gaussian) if keep is None else _whole(keep, 0, "keep")
        request = Request(
            method=as_choice(method, ("auto", "hmc", "local"), "method"),
            chains=chains,
            keep=max(keep, draws_needed(energy.size, chains)),
            target_ess=_positive(target_ess, "target_ess"),
            region=np.broadcast_to(region, energy.shape),
            functions=_tracked_functions(track or {}, posterior),
        )
        starts = checked_starts(model, _real(posterior, x0))
        store = None if checkpoint is None else Checkpoint(checkpoint, model, key, starts, request)
        solve = sample_gaussian if gaussian else sample
        outcome = solve(model, key, starts, request, clock, store)
    checks = model_checks(outcome.model.energy, outcome.summaries)
    kept = outcome.summaries | {"x": thinned(outcome.summaries["x"], keep)}
    if gaussian:  # independent draws need no thinning
        kept = {
            name: replace(s, chains=s.chains[:, :keep]) for name, s in outcome.summaries.items()
        }
    tracked, coarse = in_users_units(outcome.model, kept, request.region)
    summary, missing = without_missing_moments(tracked.pop("x"), marginal_tails(energy))
    failures = missing, outcome.failure or gradient_failure(checks), coarse
    failure = "; and ".join(filter(None, failures)) or None
    if misfit := misfit_words(checks):
        warnings.warn(misfit, MisfitWarning, stacklevel=2)
    return CMEstimate(
        **vars(summary.as_complex() if posterior.is_complex else summary),
        method=outcome.method,
        converged=failure is None,
        message=_verdict(failure),
        tracked=tracked,
        region=region,
        data=_shown_data(posterior),
        diagnostics=outcome.diagnostics | checks | {"seconds": clock.elapsed},
        settings={
            "key": np.asarray(jax.random.key_data(key)).tolist(),
            "method": method,
            "x0": None if x0 is None else np.array(x0),
            "chains": len(summary.chains),
            "keep": keep,
            "target_ess": request.target_ess,
            "unknowns": [unknown.label for unknown in energy.unknowns],
        },
        posterior=posterior,
    )
