"""The maximum a posteriori estimate."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.evaluation import value
from jaxinv.estimators.common import positive, standardised, verdict
from jaxinv.gaussian.driver import solve_for_minimum
from jaxinv.gaussian.factorise import is_gaussian
from jaxinv.model import values
from jaxinv.model.posterior import Posterior
from jaxinv.optimisation.driver import (
    Minimum,
    checked_starts,
    find_minimum,
    minimise_with,
    minimum_dtype,
    rough_minimum,
)
from jaxinv.optimisation.gap import duality_gap
from jaxinv.results.estimates import MAPEstimate
from jaxinv.sampling.devices import default_chains
from jaxinv.sampling.driver import Outcome, Request, sample
from jaxinv.support.checks import as_key
from jaxinv.support.clock import Clock
from jaxinv.support.precision import working_dtype


class Mode(NamedTuple):
    model: Standardised
    """Given the `parameters`."""
    minimum: Minimum
    parameters: dict[str, Any]
    sampled: Outcome | None
    """The run that estimated them."""

    @property
    def failure(self) -> str | None:
        return self.minimum.failure or (self.sampled.failure if self.sampled else None)


def find_mode(
    posterior: Posterior,
    prepared: tuple[Standardised, np.ndarray | None, tuple],
    key: Array | None,
    tol: float,
    clock: Clock,
    optimizer: optax.GradientTransformation | None = None,
) -> Mode:
    model, start, rivals = prepared
    parameters: dict[str, Any] = {}
    sampled = None
    if model.parameters.size:
        key = jax.random.key(0) if key is None else as_key(key)
        with clock.share(0.8):
            parameters, mean, sampled = _estimated_parameters(model, key, start, rivals, clock)
        model = posterior.given(parameters).standardised()
        start = mean if start is None and (model.exact.convex or clock.expired) else start
    starts = checked_starts(model, start)
    if start is None and model.typical.has_local_modes:
        starts = [rough_minimum(model.typical.stand_in(), starts[0], clock)]
    if optimizer is None:
        exact = solve_for_minimum(model) if is_gaussian(model.energy) else None
        model, minimum = exact or find_minimum(model, starts, tol, clock)
    else:
        model, minimum = minimise_with(optimizer, model, starts[0], tol, clock)
    return Mode(model, minimum, parameters, sampled)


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
    tol = positive(tol, "tol")
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError("`optimizer` must be an optax transformation, such as optax.adam(1e-2).")
    with Clock(max_seconds, progress) as clock:
        mode = find_mode(posterior, standardised(posterior, x0, clock), key, tol, clock, optimizer)
    model, minimum, parameters, _ = mode
    failure, x = mode.failure, model.to_x(minimum.x)
    dtype = minimum_dtype(model, minimum.x, tol)
    fields: Any = values.from_blocks(posterior.fields, x.astype(dtype))
    if dtype == working_dtype():
        fields = {name: jax.device_put(array) for name, array in fields.items()}
    return MAPEstimate(
        x=next(iter(fields.values())),
        _fields=fields,
        objective=value(model.energy, minimum.x),
        converged=failure is None,
        iterations=minimum.iterations,
        method=minimum.method,
        hyperparameters=parameters,
        message=verdict(failure),
        _bound_gap=functools.partial(duality_gap, model.energy, minimum.x, minimum.duals),
    )


def _estimated_parameters(
    model: Standardised, key: Array, x0: np.ndarray | None, rivals: tuple, clock: Clock
) -> tuple[dict[str, Any], np.ndarray, Outcome]:
    """Marginal medians of single numbers and means of arrays, the mean of x, and the run."""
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
    return centres, outcome.model.to_x(mean), outcome
