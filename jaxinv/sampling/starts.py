"""Where chains begin: near a mode, and apart from each other."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.clock import Clock
from jaxinv.energy import Energy
from jaxinv.metrics import Metric, is_small, structural_metric
from jaxinv.optimisation.driver import minimise

_ROUGH_TOLERANCE = 0.05
"""A draw lies about 0.5 per unknown above the minimum, so a rough one will do."""
_ROUGH_ITERATIONS = 400
_OVERDISPERSION = 1.3
_NEGLIGIBLE = 20.0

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


def find_modes(
    energy: Energy, start: Array, chains: int, rng: np.random.Generator, clock: Clock
) -> list[Array]:
    """Rough minima, the best first. A small model that may have several gets a search per chain."""
    starts = [np.asarray(start)]
    if not energy.convex and is_small(energy):
        reach = 2 * np.maximum(np.abs(start), 1) if energy.opaque else np.abs(start) + 1e-30
        steps = (reach * rng.standard_normal((min(chains, 8) // 2, *energy.shape))).astype(
            start.dtype
        )
        starts += [_allowed(energy, starts[0], sign * step) for step in steps for sign in (1, -1)]
    modes = [
        minimise(energy, jnp.asarray(x), _ROUGH_TOLERANCE, clock, _ROUGH_ITERATIONS).x
        for x in starts
    ]
    if len(modes) == 1:
        return modes
    values = np.array([_value(energy, mode) for mode in modes])
    return [
        modes[i] for i in np.argsort(values) if values[i] <= np.nanmin(values) + _NEGLIGIBLE
    ] or [start]


@jax.jit
def _shaped(metric: Metric, noise: Array) -> Array:
    return _OVERDISPERSION * metric.push(metric.encode(noise))


def dispersed(
    energy: Energy, modes: list[Array], chains: int, rng: np.random.Generator
) -> np.ndarray:
    metric = structural_metric(energy, modes[0])
    # The best and the worst mode always get a chain, so that R-hat can see them disagree.
    picks = np.linspace(0, len(modes) - 1, chains).round().astype(int)
    noises = (rng.standard_normal(metric.latent_shape, np.float32) for _ in picks)
    steps = (np.asarray(_shaped(metric, noise.astype(modes[0].dtype))) for noise in noises)
    return np.stack(
        [_allowed(energy, np.asarray(modes[i]), s) for i, s in zip(picks, steps, strict=True)]
    )
