"""The two calls that turn a posterior into an estimate."""

import functools
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxinv.files.checkpoints import Checkpoint
from jaxinv.gaussian.driver import sample_gaussian, solve_for_minimum
from jaxinv.gaussian.factorise import is_gaussian
from jaxinv.likelihoods import Measurement
from jaxinv.model.energy import Energy
from jaxinv.model.propriety import require_proper
from jaxinv.operators.general import as_pytree_function
from jaxinv.operators.parts import from_parts
from jaxinv.optimisation.driver import checked_start, minimise, minimise_with
from jaxinv.optimisation.gap import duality_gap
from jaxinv.posterior import Posterior
from jaxinv.results.diagnostics import model_checks
from jaxinv.results.estimates import CMEstimate, ConvergenceWarning, MAPEstimate
from jaxinv.sampling.driver import Request, sample
from jaxinv.sampling.fleet import default_chains
from jaxinv.statistics.moments import marginal_tails, without_missing_moments
from jaxinv.support.checks import as_choice
from jaxinv.support.clock import Clock

_KEPT_BYTES = 2**28
_MOST_KEPT = 4000
_KEPT_GAUSSIAN_ELEMENTS = 2**21
"""A closed form needs no draws, so by default it makes only as many as cost next to nothing."""

_as_energy = jax.jit(Posterior.as_energy)


def _checked_posterior(posterior: Any) -> Energy:
    if not isinstance(posterior, Posterior):
        raise TypeError(f"`posterior` must be a Posterior, not {type(posterior).__name__}.")
    energy = _as_energy(posterior)
    require_proper(energy)
    return energy


def _start(posterior: Posterior, energy: Energy, x0: Any) -> Array:
    typical = {unknown.label: unknown.typical for unknown in energy.unknowns}
    return checked_start(energy.given(typical), None if x0 is None else posterior.to_real(x0, "x0"))  # type: ignore[arg-type]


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
        max_seconds: Return what has been reached by then, marked as not converged.
        key: Seeds the sampler that estimates unknown parameters; it has a fixed default.
        progress: Whether to show a bar; by default, in terminals and notebooks.
    """
    tol = _positive(tol, "tol")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError("`optimizer` must be an optax transformation, such as optax.adam(1e-2).")
    with Clock(max_seconds, progress) as clock:
        energy = _checked_posterior(posterior)
        start = _start(posterior, energy, x0)
        values: dict[str, float] = {}
        unsettled = None
        if energy.unknowns:
            with clock.share(0.8):
                key = jax.random.key(0) if key is None else _checked_key(key)
                values, unsettled = _estimated_parameters(energy, key, start, clock)
            energy = _as_energy(posterior.given(values))
        if optimizer is None:
            exact = solve_for_minimum(energy) if is_gaussian(energy) else None
            minimum = exact or minimise(energy, start, tol, clock)
        else:
            minimum = minimise_with(optimizer, energy, start, tol, clock)
    failure = minimum.failure or unsettled
    return MAPEstimate(
        x=posterior.from_real(minimum.x),
        objective=float(jax.jit(Energy.value)(energy, minimum.x)),
        converged=failure is None,
        iterations=minimum.iterations,
        method=minimum.method,
        hyperparameters=values,
        message=_verdict(failure),
        _bound_gap=functools.partial(duality_gap, energy, minimum.x, minimum.duals),
    )


def _estimated_parameters(
    energy: Energy, key: Array, start: Array, clock: Clock
) -> tuple[dict[str, float], str | None]:
    """Medians of the parameters' marginal posterior. The joint maximum with x is degenerate."""
    request = Request("auto", default_chains(energy.size), 0, 20, np.zeros(energy.shape, bool), {})
    outcome = sample(energy, key, start, request, clock)
    names = [unknown.label for unknown in energy.unknowns]
    return {name: float(outcome.summaries[name].quantile(0.5)) for name in names}, outcome.failure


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
        target_ess: Stop once 98% of the unknowns in `region`, and every hyperparameter, have
            this many effective draws, and the chains agree.
        max_seconds: Stop by then in any case. It covers the whole call, compilation included.
        region: A mask of the unknowns on which convergence is judged; all by default.
        chains: How many to run; by default, what suits the device.
        keep: The most draws to keep; by default, what fits in 256 MB. Statistics use all draws.
        track: Named real functions of x, whose posteriors are streamed into `tracked`.
        checkpoint: A file to which the run saves itself, and from which it resumes.
        progress: Whether to show a bar; by default, in terminals and notebooks.
    """
    with Clock(max_seconds, progress) as clock:
        energy, key = _checked_posterior(posterior), _checked_key(key)
        region = _region(region, posterior)
        chains = default_chains(energy.size) if chains is None else _whole(chains, 1, "chains")
        gaussian = method == "auto" and is_gaussian(energy)
        request = Request(
            method=as_choice(method, ("auto", "hmc", "local"), "method"),
            chains=chains,
            keep=_default_keep(energy.size, gaussian) if keep is None else _whole(keep, 0, "keep"),
            target_ess=_positive(target_ess, "target_ess"),
            region=np.broadcast_to(region, energy.shape),
            functions=_tracked_functions(track or {}, posterior),
        )
        start = _start(posterior, energy, x0)
        store = None if checkpoint is None else Checkpoint(checkpoint, energy, key, start, request)
        solve = sample_gaussian if gaussian else sample
        outcome = solve(energy, key, start, request, clock, store)
    tracked = dict(outcome.summaries)
    summary, missing = without_missing_moments(tracked.pop("x"), marginal_tails(energy))
    failure = "; and ".join(filter(None, (missing, outcome.failure))) or None
    return CMEstimate(
        **vars(summary.as_complex() if posterior.is_complex else summary),
        method=outcome.method,
        converged=failure is None,
        message=_verdict(failure),
        tracked=tracked,
        region=region,
        data=_shown_data(posterior),
        diagnostics=outcome.diagnostics
        | model_checks(posterior, outcome.summaries)
        | {"seconds": clock.elapsed},
        settings={
            "key": np.asarray(jax.random.key_data(key)).tolist(),
            "method": method,
            "x0": None if x0 is None else np.array(x0),
            "chains": len(summary.chains),
            "keep": request.keep,
            "target_ess": request.target_ess,
            "unknowns": [unknown.label for unknown in energy.unknowns],
        },
        posterior=posterior,
    )
