"""The two calls that turn a posterior into an estimate."""

import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.evaluation import value
from jaxinv.energy.memory import require_memory, working_values
from jaxinv.energy.propriety import require_proper
from jaxinv.gaussian.driver import sample_gaussian, solve_for_minimum
from jaxinv.gaussian.factorise import is_gaussian
from jaxinv.likelihoods import Measurement
from jaxinv.model import values
from jaxinv.model.posterior import Posterior
from jaxinv.optimisation.driver import (
    checked_starts,
    find_minimum,
    minimise_with,
    minimum_dtype,
    rough_minimum,
)
from jaxinv.optimisation.evidence import scanned
from jaxinv.optimisation.gap import duality_gap
from jaxinv.results.diagnostics import draws_needed, model_checks
from jaxinv.results.estimates import CMEstimate, MAPEstimate, MisfitWarning
from jaxinv.results.report import gradient_failure, misfit_words
from jaxinv.results.units import as_declared, in_users_units
from jaxinv.sampling.devices import default_chains
from jaxinv.sampling.driver import Request, sample
from jaxinv.statistics.summaries import ConvergenceWarning, thinned
from jaxinv.statistics.tails import marginal_tails, without_missing_moments
from jaxinv.storage.checkpoints import Checkpoint
from jaxinv.support.checks import as_choice, as_key, as_whole
from jaxinv.support.clock import Clock
from jaxinv.support.precision import working_dtype

_KEPT_BYTES = 2**28
_MOST_KEPT = 4000
_KEPT_GAUSSIAN_ELEMENTS = 2**21
"""A closed form needs no draws, so by default it makes only as many as cost next to nothing."""


def _standardised(
    posterior: Any, x0: Any, clock: Clock
) -> tuple[Standardised, np.ndarray | None, tuple[np.ndarray, ...]]:
    """With the user's start, and the coordinates of the parameters' other modes."""
    if not isinstance(posterior, Posterior):
        raise TypeError(f"`posterior` must be a Posterior, not {type(posterior).__name__}.")
    start, chosen = values.starts(posterior, x0)
    model = posterior.standardised(chosen)
    require_proper(model.typical)
    require_memory(working_values(model.exact), "Use a coarser grid, or solve it in parts.")
    modes = scanned(model, set(chosen), clock)
    model = posterior.standardised(modes[0]) if modes else model
    return model, start, tuple(map(model.parameters.of_values, modes[1:]))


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
        posterior: The model. Parameters, that is each `Unknown` and any variable inside an
            operator, are set from their marginal posterior: the joint maximum is degenerate.
        x0: Where to start, if U has several minima: an array, or a dictionary by name.
        optimizer: Any optax transformation, in place of the solver chosen from the model.
        tol: Stop once U(x) − min U ≤ tol × the number of elements.
        max_seconds: Return what has been reached at the first pause after this time, marked as
            not converged. Compilation cannot be interrupted.
        key: Seeds the sampler that estimates unknown parameters; it has a fixed default.
        progress: Whether to show a bar; by default, in terminals and notebooks.
    """
    tol = _positive(tol, "tol")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError("`optimizer` must be an optax transformation, such as optax.adam(1e-2).")
    with Clock(max_seconds, progress) as clock:
        model, start, rivals = _standardised(posterior, x0, clock)
        parameters: dict[str, Any] = {}
        unsettled = None
        if model.parameters.size:
            with clock.share(0.8):
                key = jax.random.key(0) if key is None else as_key(key)
                parameters, mean, unsettled = _estimated_parameters(
                    model, key, start, rivals, clock
                )
            model = posterior.given(parameters).standardised()
            start = mean if start is None and (model.exact.convex or clock.expired) else start
        starts = checked_starts(model, start)
        if start is None and (rough := model.typical.stand_in()) is not model.typical:
            starts = [rough_minimum(rough, starts[0], clock)]
        if optimizer is None:
            exact = solve_for_minimum(model) if is_gaussian(model.energy) else None
            model, minimum = exact or find_minimum(model, starts, tol, clock)
        else:
            model, minimum = minimise_with(optimizer, model, starts[0], tol, clock)
    failure, x = minimum.failure or unsettled, model.to_x(minimum.x)
    dtype = minimum_dtype(model, minimum.x, tol)
    fields: Any = values.from_blocks(posterior.fields, x.astype(dtype))
    if dtype == working_dtype():
        fields = {name: jax.device_put(array) for name, array in fields.items()}
    return MAPEstimate(
        x=next(iter(fields.values())),
        _fields=fields,
        objective=float(value(model.energy, minimum.x)),
        converged=failure is None,
        iterations=minimum.iterations,
        method=minimum.method,
        hyperparameters=parameters,
        message=_verdict(failure),
        _bound_gap=functools.partial(duality_gap, model.energy, minimum.x, minimum.duals),
    )


def _estimated_parameters(
    model: Standardised, key: Array, x0: np.ndarray | None, rivals: tuple, clock: Clock
) -> tuple[dict[str, Any], np.ndarray, str | None]:
    """Marginal medians of single numbers and means of arrays, the mean of x, and any failure."""
    size, layout = model.exact.size, model.exact.layout
    request = Request("auto", default_chains(size), 0, 20, np.zeros(layout.shape, bool), {}, rivals)
    outcome = sample(model, key, checked_starts(model, x0), request, clock)
    found = outcome.summaries
    centres = {
        name: found[name].mean
        if found[name].mean.ndim
        else unit * float(found[name].marginals.quantile(0.5))
        for name, unit in model.parameters.units.items()
    }
    mean = layout.join((found[name].mean for name in layout.names), np)
    return centres, outcome.model.to_x(mean), outcome.failure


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
        model, start, rivals = _standardised(posterior, x0, clock)
        energy, fields = model.energy, posterior.fields
        regions = values.regions(fields, region)
        chains = default_chains(energy.size) if chains is None else as_whole(chains, 1, "chains")
        gaussian = method == "auto" and is_gaussian(energy)
        keep = _default_keep(energy.size, gaussian) if keep is None else as_whole(keep, 0, "keep")
        request = Request(
            method=as_choice(method, ("auto", "hmc", "local"), "method"),
            chains=chains,
            keep=max(keep, draws_needed(energy.size, chains)),
            target_ess=_positive(target_ess, "target_ess"),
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
    kept = outcome.summaries | {name: thinned(outcome.summaries[name], keep) for name in fields}
    if gaussian:  # independent draws need no thinning
        kept = {
            name: replace(s, chains=s.chains[:, :keep]) for name, s in outcome.summaries.items()
        }
    tracked, coarse = in_users_units(outcome.model, kept, request.region)
    failures = []
    for name, tails in energy.layout.split(marginal_tails(model.typical)).items():
        summary, missing = without_missing_moments(tracked[name], tails, name)
        tracked[name] = as_declared(summary, not fields[name].shape, fields[name].complex)
        failures.append(missing)
    failures += [outcome.failure or gradient_failure(checks), coarse]
    tracked = {name: tracked[name] for name in (*fields, *model.parameters.names)} | tracked
    summary = tracked.pop(first := next(iter(fields)))
    failure = "; and ".join(filter(None, failures)) or None
    if misfit := misfit_words(checks):
        warnings.warn(misfit, MisfitWarning, stacklevel=2)
    return CMEstimate(
        **vars(summary),
        method=outcome.method,
        converged=failure is None,
        message=_verdict(failure),
        tracked=tracked,
        region=regions[first],
        data=_shown_data(posterior),
        diagnostics=outcome.diagnostics | checks | {"seconds": clock.elapsed},
        settings={
            "key": np.asarray(jax.random.key_data(key)).tolist(),
            "method": method,
            "x0": {n: np.array(v) for n, v in x0.items()}
            if isinstance(x0, Mapping)
            else x0
            if x0 is None
            else np.array(x0),
            "chains": len(summary.chains),
            "keep": keep,
            "target_ess": request.target_ess,
            "unknowns": list(model.parameters.names),
            "variables": list(fields),
        },
        posterior=posterior,
    )
