"""Where chains begin: near a mode, and apart from each other."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.model.energy import Energy
from jaxinv.model.metrics import Metric, structural_metric
from jaxinv.optimisation.driver import minimise
from jaxinv.support.clock import Clock

_ROUGH_TOLERANCE = 0.05
"""A draw lies about 0.5 per unknown above the minimum, so a rough one will do."""
_ROUGH_ITERATIONS = 400
_OVERDISPERSION = 1.3
_NEGLIGIBLE = 20.0
_SEARCHED_WIDELY = 128
_REACHES = (1, 2, 4, 8)

_value = jax.jit(Energy.value)


def _allowed(energy: Energy, origin: np.ndarray, step: np.ndarray) -> np.ndarray:
    """origin + step, mirrored at the bounds, and shortened until U is finite there."""
    if not energy.opaque and not any(term.potential.walled for term in energy.terms):
        return origin + step
    lower, upper = map(np.asarray, jax.jit(Energy.bounds)(energy))
    for halvings in range(20):
        x = origin + step * 0.5**halvings
        x = np.clip(2 * np.clip(x, lower, upper) - x, lower, upper)
        if np.isfinite(_value(energy, x)):
            return x
    return origin


def _farthest_apart(modes: list[Array], count: int) -> list[Array]:
    """The first, then each time the one farthest from those taken, so that R-hat sees them all."""
    points = np.reshape(modes, (len(modes), -1))
    taken = [0]
    while len(taken) < min(count, len(modes)):
        distances = np.linalg.norm(points[:, None] - points[taken], axis=-1)
        taken.append(int(distances.min(1).argmax()))
    return [modes[i] for i in taken]


def find_modes(
    energy: Energy, start: Array, chains: int, rng: np.random.Generator, clock: Clock
) -> list[Array]:
    """Rough minima, the best first. A small model that may have several gets several searches."""
    origin = np.asarray(start)
    starts = [origin]
    if not energy.convex and energy.size <= _SEARCHED_WIDELY:
        unit = np.maximum(np.abs(origin), 1)
        if all(term.operator.linear for term in energy.terms):  # then the data set the units
            nearest = minimise(energy, start, _ROUGH_TOLERANCE, clock, _ROUGH_ITERATIONS).x
            unit = np.full(energy.shape, np.abs(nearest).max() / 4)
        steps = [reach * unit * rng.standard_normal(energy.shape) for reach in _REACHES]
        steps = [-2 * origin, *steps, *(-step for step in steps)]
        starts += [_allowed(energy, origin, step.astype(origin.dtype)) for step in steps]
    modes = [
        minimise(energy, jnp.asarray(x), _ROUGH_TOLERANCE, clock, _ROUGH_ITERATIONS).x
        for x in starts
    ]
    if len(modes) == 1:
        return modes
    values = np.array([_value(energy, mode) for mode in modes])
    worthwhile = [
        modes[i] for i in np.argsort(values) if values[i] <= np.nanmin(values) + _NEGLIGIBLE
    ]
    return _farthest_apart(worthwhile or [start], chains)


@jax.jit
def _shaped(metric: Metric, noise: Array) -> Array:
    return _OVERDISPERSION * metric.push(metric.encode(noise))


def dispersed(
    energy: Energy, modes: list[Array], chains: int, rng: np.random.Generator
) -> np.ndarray:
    metric = structural_metric(energy, modes[0])
    starts = []
    for mode in itertools.islice(itertools.cycle(map(np.asarray, modes)), chains):
        noise = rng.standard_normal(metric.latent_shape, mode.dtype)
        starts.append(_allowed(energy, mode, np.asarray(_shaped(metric, noise))))
    return np.stack(starts)
