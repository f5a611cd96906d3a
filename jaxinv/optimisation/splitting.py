"""A self-tuning splitting method for convex energies with kinks or walls.

It is the over-relaxed primal–dual method of Chambolle and Pock, with a preconditioner that is
diagonal in Fourier space. For periodic operators that is ADMM with an exact FFT solve; for all
others it costs the same and still converges to the exact minimum.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.checks import Shape
from jaxinv.clock import Clock
from jaxinv.eigenvalues import eigenvalue_bound
from jaxinv.energy import Energy, Term, is_bound, total
from jaxinv.metrics import floored
from jaxinv.operators import Operator
from jaxinv.operators.convolution import from_fourier, to_fourier
from jaxinv.optimisation.common import Iterate, estimated_error, feasible, windows
from jaxinv.potentials import squared_modulus

_RELAXATION = 1.8


def splits(energy: Energy) -> bool:
    return all(term.convex and term.potential.provides("prox") for term in energy.terms)


class _Problem(NamedTuple):
    split: Energy
    """The terms that get a dual variable."""
    curvature: Array
    slope: Array
    """The other terms' gradient is `curvature` · x̂ + `slope` in Fourier space."""
    spectra: tuple[Array, ...]


class _Tuning(NamedTuple):
    penalties: tuple[Array, ...]
    inverse: Array
    """The preconditioner."""


class _State(NamedTuple):
    x: Array
    gradient: Array
    duals: tuple[Array, ...]


class _Point(NamedTuple):
    x: Array
    duals: tuple[Array, ...]


def _majorant(operator: Operator, grid: Shape) -> Array:
    """A Fourier multiplier that AᵀA does not exceed."""
    spectrum = operator.gram_spectrum(grid)
    if operator.under_spectrum:
        return spectrum
    # Edges leak into frequencies where the spectrum is tiny; a floor costs less than a factor.
    spectrum = floored(spectrum + 2 * spectrum.mean())
    shape = operator.input_shape
    return spectrum * eigenvalue_bound(
        operator.apply_gram,
        lambda x: from_fourier(to_fourier(x, grid) / spectrum, grid, shape),
        shape,
    )


def _tuned(problem: _Problem, penalties: tuple[Array, ...]) -> _Tuning:
    bound = total(p * s for p, s in zip(penalties, problem.spectra, strict=True))
    return _Tuning(penalties, 1 / floored(bound + problem.curvature))


def _exact_gradient(problem: _Problem, grid: Shape, x: Array) -> Array:
    if problem.slope.ndim == 0:
        return jnp.zeros(())
    return problem.curvature * to_fourier(x, grid) + problem.slope


@jax.jit
def _prepare(energy: Energy, x: Array) -> tuple[_Problem, _Tuning, _State, _Point]:
    grid = energy.grid
    curvature, slope, split = energy.split_fourier(grid)
    spectra = tuple(_majorant(term.operator, grid) for term in split.terms)
    problem = _Problem(split, curvature, slope, spectra)
    typical = jnp.exp(jnp.log(floored(energy.spectrum(x, grid))).mean())
    penalties = tuple(typical if is_bound(term) else term.curvature.mean() for term in split.terms)
    outputs = (jax.eval_shape(term.operator, x) for term in split.terms)
    state = _State(x, _exact_gradient(problem, grid, x), tuple(map(jnp.zeros_like, outputs)))
    return problem, _tuned(problem, penalties), state, _Point(x, state.duals)


def _dual_step(term: Term, dual: Array, penalty: Array, x: Array) -> tuple[Array, Array]:
    """A point in the term's output space, and a slope that the term has there."""
    shifted = term.operator(x) + dual * (1 / penalty)
    anchor = term.prox(shifted, 1 / penalty)
    return anchor, penalty * (shifted - anchor)


def _primal_step(problem: _Problem, grid: Shape, tuning: _Tuning, state: _State) -> Array:
    pairs = zip(problem.split.terms, state.duals, strict=True)
    pull = total((term.operator.adjoint(dual) for term, dual in pairs), jnp.zeros_like(state.x))
    return -tuning.inverse * (to_fourier(pull, grid) + state.gradient)


@jax.jit(static_argnums=1)
def _advance(problem: _Problem, grid: Shape, tuning: _Tuning, state: _State, steps: int) -> _State:
    def iterate(_: int, state: _State) -> _State:
        spectral_step = _primal_step(problem, grid, tuning, state)
        step = from_fourier(spectral_step, grid, state.x.shape)
        ahead = state.x + 2 * step
        duals = tuple(
            dual + _RELAXATION * (_dual_step(term, dual, penalty, ahead)[1] - dual)
            for term, dual, penalty in zip(
                problem.split.terms, state.duals, tuning.penalties, strict=True
            )
        )
        gradient = state.gradient
        if gradient.ndim:
            gradient += _RELAXATION * problem.curvature * spectral_step
        return _State(state.x + _RELAXATION * step, gradient, duals)

    return jax.lax.fori_loop(0, steps, iterate, state)


def _rebalanced(
    term: Term, penalty: Array, dual_move: Array, move: Array, step: Array, slack: Array
) -> Array:
    """A better penalty, from the window's dual and primal moves and the last primal step."""
    progress = dual_move / (penalty * move)
    if term.potential.smooth:
        ratio = 2 * progress
    else:
        # At a kink, a larger penalty trades the error that `slack` measures for a slower drift.
        ratio = jnp.minimum(3 * progress, jnp.sqrt(0.4 * slack / (penalty * move * step)))
    return penalty * jnp.sqrt(jnp.clip(jnp.nan_to_num(ratio, nan=1), 0.1, 10))


@jax.jit
def _review(
    energy: Energy,
    problem: _Problem,
    tuning: _Tuning,
    state: _State,
    before: _Point,
    interior: Array,
) -> tuple[_Tuning, _State, _Point, Array]:
    """Retune the penalties, and measure the duality slack and the gain since `before`."""
    grid = energy.grid
    state = state._replace(gradient=_exact_gradient(problem, grid, state.x))
    spectral_step = _primal_step(problem, grid, tuning, state)
    step = from_fourier(spectral_step, grid, state.x.shape)
    x = feasible(energy, state.x + step, interior)
    powers = [squared_modulus(v) for v in (to_fourier(x - before.x, grid), spectral_step)]
    slack, duals, penalties = jnp.zeros(()), [], []
    for term, dual, penalty, spectrum, earlier in zip(
        problem.split.terms,
        state.duals,
        tuning.penalties,
        problem.spectra,
        before.duals,
        strict=True,
    ):
        anchor, slope = _dual_step(term, dual, penalty, state.x + 2 * step)
        own = term.slack(term.operator(x), anchor, slope)
        slack += own
        if term.potential.walled:  # the slack of x hides how far x had to be moved
            own = jnp.abs(slope * (term.operator(state.x + step) - anchor)).sum()
        moves = (jnp.sqrt(jnp.mean(spectrum * power)) for power in powers)
        dual_move = jnp.sqrt(squared_modulus(slope - earlier).sum())
        penalties.append(_rebalanced(term, penalty, dual_move, *moves, slack=jnp.abs(own)))
        duals.append(slope)
    gain = energy.without(is_bound).change(x, before.x - x)
    return (
        _tuned(problem, tuple(penalties)),
        state,
        _Point(x, tuple(duals)),
        jnp.stack([slack, gain]),
    )


def split_iterates(energy: Energy, x: Array, interior: Array, clock: Clock) -> Iterator[Iterate]:
    problem, tuning, state, point = _prepare(energy, x)
    iterations = 0
    for window in windows(first=10):
        state = clock.loop(functools.partial(_advance, problem, energy.grid, tuning), state, window)
        iterations += window
        tuning, state, point, report = _review(energy, problem, tuning, state, point, interior)
        slack, gain = report.tolist()
        yield Iterate(point.x, iterations, estimated_error(gain, slack), point.duals)
