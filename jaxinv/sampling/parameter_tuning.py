"""Fits the parameters' transport and mass, from second differences of the energy at a few draws.

Differences feel the kinks that a second derivative would miss. By Stein's identity the mean
curvature along a field is the variance of its score, so the flattest combination of the candidate
fields is the one that frees the parameters most.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array

from jaxinv.energy.parameters import Parameters
from jaxinv.energy.terms import Energy
from jaxinv.sampling.kernel import retuned
from jaxinv.sampling.parameters import (
    LONGEST_REACH,
    LONGEST_STEP,
    ParameterKernel,
    carrier,
    energy_along,
    moving_terms,
)
from jaxinv.sampling.transport import (
    FEW,
    LARGE,
    LinearTransport,
    LowRankTransport,
    Transport,
    diagonal_transport,
    low_rank_transport,
)
from jaxinv.support.precision import placed

_FLATTEST = 1.0
"""The least curvature of a direction. Steps of more than 1 would outrun any fixed mass."""

Draw = tuple[Array, np.ndarray]
"""x and t."""


@jax.jit
def _gradient(
    symbolic: Energy,
    parameters: Parameters,
    transport: Transport | None,
    x: Array,
    place: Array,
) -> Array:
    """With respect to `place`: t, followed by the transport's own change from its anchor."""
    moving = moving_terms(symbolic, transport)
    anchor = place if transport is None else transport.anchor
    carried = carrier(moving, parameters, transport, x, anchor)

    def energy(place: Array) -> Array:
        t, change = place[: parameters.size], place[parameters.size :]
        return energy_along(moving, parameters, x, t, *carried(change))

    return jax.grad(energy)(place)


@jax.jit
def _wall_precision(parameters: Parameters, ts: Array) -> Array:
    return jax.vmap(parameters.wall_precision)(ts).mean(0)


def _widths(precisions: np.ndarray) -> np.ndarray:
    """For differences: between one sd, which crosses too few kinks, and 1, over which U bends."""
    return np.diagonal(precisions, 0, -2, -1) ** -0.25 / 2


def _absolute(matrix: np.ndarray, least: float = 0) -> np.ndarray:
    """Far from the posterior, curvatures may have either sign."""
    units = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
    values, vectors = np.linalg.eigh(matrix / units / units[:, None])
    sizes = np.maximum(np.abs(values), 1e-6)
    return (vectors * sizes @ vectors.T) * units * units[:, None] + least * np.eye(len(matrix))


def _curvatures(
    gradient: Callable, draws: Sequence[Draw], directions: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """The Hessian in the rows of `directions`, by central differences of these widths."""
    found = []
    for x, t in draws:
        here = np.pad(t, (0, directions.shape[1] - len(t)))
        steps = (widths[:, None] * directions).astype(t.dtype)
        ends = [[gradient(x, here + sign * step) for step in steps] for sign in (1, -1)]
        rises = np.subtract(*np.array(ends, float))
        found.append(
            np.nan_to_num(rises @ directions.T, posinf=0, neginf=0) / (2 * widths[:, None])
        )
    hessian = np.mean(found, 0)
    return (hessian + hessian.T) / 2


def _mass(
    gradient: Callable, draws: Sequence[Draw], directions: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """And the widths, which are adjusted until they suit it."""
    for _ in range(4):
        mass = _absolute(_curvatures(gradient, draws, directions, widths), _FLATTEST)
        tried, widths = widths, _widths(mass)
        if np.median(np.abs(np.log(widths / tried))) < np.log(3):
            break
    return mass, widths


def _gains(gradient: Callable, draws: Sequence[Draw], widths: np.ndarray) -> np.ndarray:
    """For each parameter, the weights of its three candidate fields."""
    count = len(widths)
    gains = np.zeros((count, 3 * count))
    for number, width in enumerate(widths):
        directions = np.eye(4 * count)[number::count]
        hessian = _curvatures(gradient, draws, directions, np.full(4, width))
        fields = _absolute(hessian[1:, 1:])
        # The ridge keeps fields that are nearly alike, or nearly 0, from getting huge gains.
        fields += np.diag(1e-4 * np.diag(fields) + 1e-4 * abs(hessian[0, 0]) + 1e-30)
        gains[number, number::count] = -np.linalg.solve(fields, hessian[0, 1:])
    return gains


def draws_needed(size: int, chains: int) -> int:
    """Of one from each chain. The other chains give the mean."""
    return min(-(-LARGE // size), max(chains // 2, 1))


def turns(kernel: ParameterKernel, size: int) -> int:
    return 2 if kernel.transport is not None and size < LARGE else 1


def untuned(
    parameters: Parameters, symbolic: Energy, mean: Array, make: Callable | None
) -> ParameterKernel:
    """A kernel of the right structure, which takes no turn until it is `tuned`."""
    count = parameters.size
    t, transport = np.zeros(count, mean.dtype), None
    if make is low_rank_transport:  # its shape depends on the values
        transport = make(symbolic, parameters, t, mean)
    elif make:

        def made() -> Transport:
            transport = make(symbolic, parameters, t, mean)
            linear = isinstance(transport, LinearTransport)
            return transport.mixed(np.eye(count, 3 * count)) if linear else transport

        transport = jax.tree.map(lambda a: np.ones(a.shape, a.dtype), jax.eval_shape(made))
    factors = np.stack([np.eye(count)] * 2) / symbolic.size**0.5
    settings = factors, np.full(2, LONGEST_STEP), np.int32(0), LONGEST_REACH / 2
    return jax.tree.map(placed, ParameterKernel(parameters, transport, *settings))  # type: ignore[arg-type]


def compile_ahead(
    parameters: Parameters, symbolic: Energy, x: Array, make: Callable | None
) -> None:
    """Calls what `tuned` will, so that another core can compile it during the search."""
    t = np.zeros(parameters.size, x.dtype)
    transport = make(symbolic, parameters, t, x) if make else None
    place = np.pad(t, (0, 0 if transport is None else len(transport.anchor)))
    _gradient(symbolic, parameters, transport, x, place)


def tuned(
    old: ParameterKernel, symbolic: Energy, xs: Sequence[Array], ts: np.ndarray, mean: Array
) -> ParameterKernel:
    """For some chains' x, all chains' t, and a rough mean that does not depend on those x."""
    draws = list(zip(xs, ts, strict=False))
    parameters, count = old.parameters, old.parameters.size
    anchor = np.mean([t for _, t in draws], 0)
    make = low_rank_transport if isinstance(old.transport, LowRankTransport) else diagonal_transport
    transport = old.transport and make(symbolic, parameters, anchor, mean)
    gradient = functools.partial(_gradient, symbolic, parameters, transport)
    fields = 0 if transport is None else len(transport.anchor)
    precisions = np.linalg.inv([f @ f.T for f in np.asarray(old.factors, float)])
    widths = _widths(precisions)
    centred, narrow = _mass(gradient, draws, np.eye(count, count + fields), widths[1])
    masses = [centred, centred]
    if isinstance(transport, LinearTransport):
        gains = _gains(gradient, draws, narrow)
        carried, _ = _mass(gradient, draws, np.hstack([np.eye(count), gains]), widths[0])
        helps = np.linalg.slogdet(carried)[1] < np.linalg.slogdet(centred)[1]
        masses[0] = carried if helps else centred
        transport = transport.mixed(placed(helps * gains))
    elif transport is not None:
        masses[0], _ = _mass(gradient, draws, np.hstack([np.eye(count)] * 2), widths[0])
    if count > FEW:
        masses = [mass + np.diag(_wall_precision(parameters, ts)) for mass in masses]
    factors = np.linalg.inv(np.linalg.cholesky(masses)).mT
    return retuned(old, transport=transport, factors=factors)
