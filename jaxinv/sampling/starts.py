"""Where chains begin: near a mode, and apart from each other."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage
from jax import Array

from jaxinv.energy.evaluation import value
from jaxinv.energy.linearisation import BATCH
from jaxinv.energy.terms import Energy
from jaxinv.energy.widths import precisions
from jaxinv.optimisation.driver import rough_minimum
from jaxinv.optimisation.starts import natural_starts
from jaxinv.preconditioners.low_rank import has_exact_root, prior_draws
from jaxinv.preconditioners.preconditioner import pushed
from jaxinv.preconditioners.structural import structural
from jaxinv.support.clock import Clock

_OVERDISPERSION = 1.3
_NEGLIGIBLE = 20.0
"""A mode this far above the best holds no mass that a run could notice."""
_SEARCHED_WIDELY = 128
_REACHES = (1, 2, 4, 8)
_APART = 4.0
"""Elements this many widths from each other are in different modes."""
_CROSSINGS = 128
_CHEAP_CROSSING = 7.0
"""An element spends about a thousandth of its time in a mode this far above its best."""


def _allowed(energy: Energy, origin: np.ndarray, step: np.ndarray) -> np.ndarray:
    """origin + step, mirrored at the bounds, and shortened until U is finite there."""
    if not energy.black_box and not energy.extended_valued:
        return origin + step
    lower, upper = map(np.asarray, jax.jit(Energy.bounds)(energy))
    for halvings in range(20):
        x = origin + step * 0.5**halvings
        x = np.clip(2 * np.clip(x, lower, upper) - x, lower, upper)
        if np.isfinite(value(energy, x)):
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


def _scattered(energy: Energy, mode: Array, rng: np.random.Generator) -> list[np.ndarray]:
    """Starts far from the mode. In a large model, each gives every element a try of its own."""
    origin, small = np.asarray(mode), energy.size <= _SEARCHED_WIDELY
    if energy.linear and not small:  # its modes are by the data or by the priors
        return []
    reaches = _REACHES if small else _REACHES[1:2]
    if has_exact_root(energy):  # a smooth field's modes look like its prior's draws
        draws = prior_draws(energy, rng.standard_normal((energy.size, BATCH), origin.dtype))
        steps = list(np.reshape(draws, (BATCH, *origin.shape))[: len(reaches)])
    else:
        unit = np.abs(origin).max() / 4 if energy.linear else np.maximum(np.abs(origin), 1)
        steps = [reach * unit * rng.standard_normal(energy.shape) for reach in reaches]
    steps = [-2 * origin, *steps, *(-step for step in steps)]
    return [_allowed(energy, origin, step.astype(origin.dtype)) for step in steps]


@jax.jit
def _crossing_costs(energy: Energy, best: Array, other: Array, parts: Array, tried: Array) -> Array:
    """The rise in U if only one numbered part of x went over to the other mode."""
    return jax.lax.map(lambda n: energy.change(best, jnp.where(parts == n, other - best, 0)), tried)


def _is_rival(energy: Energy, best: Array, other: Array, rng: np.random.Generator) -> bool:
    """Whether the other mode may matter: as a whole, or for one element or patch that it moves."""
    if value(energy, other) <= value(energy, best) + _NEGLIGIBLE:
        return True
    distances = np.abs(np.asarray(other) - best) * np.sqrt(precisions(energy, best).whole)
    elements = np.arange(energy.size, dtype=np.int32).reshape(energy.shape)
    patches = scipy.ndimage.label(distances > 1, output=np.int32)[0]
    for parts, cheap in ((elements, _CHEAP_CROSSING), (patches, _NEGLIGIBLE)):
        moved = np.unique(parts[distances > _APART])
        tried = np.resize(rng.permutation(moved), _CROSSINGS)
        if moved.size and np.any(_crossing_costs(energy, best, other, parts, tried) < cheap):
            return True
    return False


def find_modes(
    energy: Energy, mode: Array, chains: int, rng: np.random.Generator, clock: Clock
) -> list[Array]:
    """Rough minima, the best first, of which `mode` is one. Only a convex energy has just one."""
    if all(term.potential.convex and term.operator.is_monotone for term in energy.terms):
        return [mode]
    starts = [*natural_starts(energy), *_scattered(energy, mode, rng)]
    modes = [mode, *(rough_minimum(energy, jnp.asarray(x), clock) for x in starts)]
    values = np.array([value(energy, x) for x in modes])
    best, *others = [modes[i] for i in np.argsort(values) if np.isfinite(values[i])] or [mode]
    return _farthest_apart([best, *(x for x in others if _is_rival(energy, best, x, rng))], chains)


def dispersed(
    energy: Energy, modes: list[Array], chains: int, rng: np.random.Generator
) -> np.ndarray:
    preconditioner = structural(energy, modes[0], walls=True)
    starts = []
    for mode in itertools.islice(itertools.cycle(map(np.asarray, modes)), chains):
        noise = rng.standard_normal(preconditioner.basis.latent_shape, mode.dtype)
        starts.append(
            _allowed(energy, mode, _OVERDISPERSION * np.asarray(pushed(preconditioner, noise)))
        )
    return np.stack(starts)
