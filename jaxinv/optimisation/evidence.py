"""Scans the numbers inside operators, such as a blur's width, for where chains should start.

Their marginal posterior may have several modes, one for each zero of a disc's spectrum, and a
blur that is too wide traps a chain for long. The scan ranks values by the evidence of a Gaussian
that stands in for the model, with its other parameters fitted by MacKay's fixed point.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.fitting import as_squares, is_measured
from jaxinv.energy.parameters import Parameters
from jaxinv.energy.terms import Energy, total
from jaxinv.expressions.algebra import symbols
from jaxinv.preconditioners.bases import floored
from jaxinv.preconditioners.structural import fourier_basis, fourier_spectrum
from jaxinv.support.clock import Clock
from jaxinv.support.precision import placed

_POINTS = 80
"""Over a factor of 64, neighbours differ by 5%, which tells a disc's modes apart."""
_SOLVER_STEPS = 8
"""At each point, from the solution at the last."""
_SETTLING = 12
"""Updates at the first point, before there is a last."""
_NEGLIGIBLE = 20.0
"""A mode this far above the best holds no mass that a run could notice."""
_BARRIER = 5.0
"""Chains cross a lower one by themselves."""


def _log_determinant(squares: Energy, x: Array) -> Array:
    def of_block(block: Energy, own: Array) -> Array:
        def logs(part: Energy) -> Array:
            return own.size * jnp.log(floored(part.spectrum(own, block.grid))).mean()

        # The margin round a photograph's frame is held by the priors alone.
        framed = (
            t.operator for t in block.terms if is_measured(t) and t.operator.has_fourier_majorant
        )
        seen = min(max((math.prod(A.output_shape) for A in framed), default=own.size) / own.size, 1)
        return (
            logs(block)
            if seen == 1
            else seen * logs(block) + (1 - seen) * logs(block.without(is_measured))
        )

    return total(of_block(*block) for block in squares.blocks(x))


@jax.jit
def _fitted(
    symbolic: Energy, parameters: Parameters, free: Array, t: Array, x: Array
) -> tuple[Array, Array, Array]:
    """Better t and x, and −log evidence at the given t. Only the `free` scales change."""

    def squares_at(t: Array) -> Energy:
        return as_squares(symbolic.given(parameters.values(t)))

    squares = squares_at(t)
    basis = fourier_basis(squares)
    spectrum = floored(fourier_spectrum(squares, x, basis))
    step, _ = jax.scipy.sparse.linalg.cg(
        squares.gauss_newton_product,
        squares.gradient(x),
        tol=1e-2,
        maxiter=_SOLVER_STEPS,
        M=lambda r: basis.point(basis.of_gradient(r) / spectrum),
    )
    x -= jnp.nan_to_num(step)
    outputs = [term.operator(x) for term in squares.terms]

    def parts(t: Array) -> Array:
        """The misfit and the Occam factor, as the scales alone change them."""
        pairs = zip(squares.terms, squares_at(t).terms, strict=True)
        scaled = squares.with_terms(old.replace(scale=new.scale) for old, new in pairs)
        misfit = total(term.values(y).sum() for term, y in zip(scaled.terms, outputs, strict=True))
        return jnp.stack([misfit, _log_determinant(scaled, x) / 2 + parameters.energy(t)])

    misfit, occam = jax.jacfwd(parts)(t)
    # The misfit goes as the square of a scale; that of Smoothness, with half the step, as α.
    update = -jnp.sign(misfit) * jnp.log(jnp.maximum(-misfit / occam, 1e-2)) / 2
    update = jnp.where(misfit * occam < 0, update, -jnp.sign(misfit + occam))
    return t + jnp.where(free, jnp.clip(jnp.nan_to_num(update), -1, 1), 0), x, parts(t).sum()


def _modes(costs: np.ndarray) -> list[int]:
    """The best place, and any other that matters and that a barrier parts from those before."""
    found: list[int] = []
    for place in np.argsort(costs):
        ridges = (costs[min(place, other) : max(place, other) + 1].max() for other in found)
        if costs[place] < costs.min() + _NEGLIGIBLE and all(
            r > costs[place] + _BARRIER for r in ridges
        ):
            found.append(int(place))
    return found


def scanned(model: Standardised, fixed: set[str], clock: Clock) -> list[dict[str, np.ndarray]]:
    """Values for all the parameters at each mode, the best first; none if nothing is scanned."""
    parameters, symbolic = model.parameters, model.energy
    inside = symbols([term.operator for term in symbolic.only(is_measured).terms])
    # A gain only scales, so it has one mode.
    names = dict.fromkeys(
        s.label for s in inside if s.size == 1 and getattr(s, "role", "") != "gain"
    )
    names = [name for name in names if name not in fixed]  # type: ignore[assignment]
    if not names or not model.exact.linear:
        return []
    scales = {s.label for s in symbols([t.scale for t in symbolic.terms]) if s.positive}
    free = parameters.mask(scales - fixed - set(names))
    on_device = jax.tree.map(placed, parameters)
    best, x = np.zeros(parameters.size, np.float32), placed(np.zeros(symbolic.shape))
    modes = []
    for name in list(names) * (1 + (len(names) > 1)):
        place, grid = parameters.mask({name}), parameters.coordinate(name).grid(_POINTS)
        t, rows, costs = best, [], []
        for value in [*grid[:1].repeat(_SETTLING), *grid]:
            if clock.expired:
                return []
            rows.append(np.where(place, value, t).astype(x.dtype))
            t, x, cost = _fitted(symbolic, on_device, free, rows[-1], x)
            costs.append(float(cost))
        found = _modes(np.nan_to_num(costs[_SETTLING:], nan=np.inf, posinf=np.inf))
        modes = [rows[_SETTLING + k] for k in found]
        best = modes[0] if modes else best
    units = parameters.units
    values = (jax.device_get(jax.jit(Parameters.values)(on_device, t)) for t in modes)
    return [{n: units[n] * np.asarray(v, float) for n, v in each.items()} for each in values]
