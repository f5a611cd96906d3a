"""A self-tuning splitting method for energies with convex kinks or walls.

It is the over-relaxed primal–dual method of Chambolle and Pock, with a preconditioner that is
diagonal in some basis. For operators that wrap or reflect, or few unknowns, that is ADMM with an
exact solve; otherwise it still converges to the exact minimum. Smooth terms without a prox enter
through their gradients, as in the method of Condat and Vũ.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.terms import Energy, Term, is_constraint, total
from jaxinv.energy.widths import precisions
from jaxinv.optimisation.common import Iterate, estimated_error, feasible, windows
from jaxinv.optimisation.problems import (
    Problem,
    in_dense_basis,
    in_fast_basis,
    in_pixel_basis,
    suits_dense_basis,
)
from jaxinv.potentials import squared_modulus
from jaxinv.preconditioners.bases import PixelBasis, floored
from jaxinv.preconditioners.structural import confining_curvature, fourier_spectrum
from jaxinv.support.clock import Clock

_EQUILIBRATED_PENALTY = 0.3
"""Where every output is about 1 wide, a few terms share each element's unit of curvature."""


class _Tuning(NamedTuple):
    penalties: tuple[Array, ...]
    stiffness: Array
    """The spectrum of the preconditioner, apart from the explicit terms' share."""
    explicit_spectrum: Array
    explicit_level: Array
    """Its mean."""

    def explicit(self, damping: Array | float) -> Array:
        """Much damping damps all frequencies alike, as in the Levenberg–Marquardt method."""
        return jnp.minimum(damping, 2) * self.explicit_spectrum + damping * self.explicit_level


class _State(NamedTuple):
    x: Array
    duals: tuple[Array, ...]
    exact_gradient: Array
    explicit_value: Array
    explicit_gradient: Array
    damping: Array
    """How much damping of the explicit terms has been enough to keep the steps stable."""


class _Point(NamedTuple):
    x: Array
    duals: tuple[Array, ...]


def _relaxation(problem: Problem) -> float:
    return 1.4 if problem.explicit.terms else 1.8


def _tuned(problem: Problem, penalties: tuple[Array, ...], x: Array) -> _Tuning:
    split = total(p * s for p, s in zip(penalties, problem.spectra, strict=True))
    explicit = jnp.zeros(())
    if problem.explicit.terms and not isinstance(problem.basis, PixelBasis):
        explicit = jnp.nan_to_num(fourier_spectrum(problem.explicit, x, problem.basis), posinf=0)
        explicit += 1e-3 * split.mean()
    stiffness = split + problem.curvature
    if not isinstance(problem.basis, PixelBasis):
        return _Tuning(penalties, floored(stiffness), explicit, explicit.mean())
    if problem.explicit.terms:
        explicit = total(precisions(problem.explicit, x).by_term) + 1e-3 * split
    return _Tuning(penalties, jnp.where(stiffness + explicit > 0, stiffness, 1), explicit, explicit)


def _state_at(problem: Problem, x: Array, duals: tuple, damping: Array) -> _State:
    exact = explicit = jnp.zeros(())
    if problem.exact.terms:  # from the residual: the iterations' updates of it gather rounding
        exact = problem.basis.of_gradient(problem.exact.gradient(x))
    if problem.explicit.terms:
        explicit = problem.explicit.gradient(x)
    return _State(
        x, duals, exact, jnp.asarray(problem.explicit.value(x), x.dtype), explicit, damping
    )


@jax.jit
def _prepare(
    energy: Energy, x: Array, problem: Problem | None
) -> tuple[Problem, _Tuning, _State, _Point]:
    problem = problem or in_fast_basis(energy)
    split = problem.split

    def first_penalty(term: Term) -> Array:
        if isinstance(problem.basis, PixelBasis):
            return jnp.full((), _EQUILIBRATED_PENALTY, x.dtype)
        if is_constraint(term):
            return confining_curvature(energy, term, x)
        return term.curvature.mean()

    penalties = tuple(map(first_penalty, split.terms))
    duals = tuple(jnp.zeros_like(jax.eval_shape(term.operator, x)) for term in split.terms)
    # A nonlinear map is far from its tangent at the start.
    damping = jnp.full((), 1 if all(t.operator.linear for t in energy.terms) else 256, x.dtype)
    state = _state_at(problem, x, duals, damping)
    return problem, _tuned(problem, penalties, x), state, _Point(x, duals)


def _dual_step(term: Term, dual: Array, penalty: Array, x: Array) -> tuple[Array, Array]:
    """A point in the term's output space, and a slope that the term has there."""
    shifted = term.operator(x) + dual * (1 / penalty)
    move = term.prox_move(shifted, 1 / penalty)
    return shifted + move, -penalty * move


def _primal_step(problem: Problem, tuning: _Tuning, state: _State) -> Array:
    pairs = zip(problem.split.terms, state.duals, strict=True)
    pull = total((term.operator.adjoint(dual) for term, dual in pairs), state.explicit_gradient)
    stiffness = tuning.stiffness
    if problem.explicit.terms:
        stiffness += tuning.explicit(state.damping)
    return (-1 / stiffness) * (problem.basis.of_gradient(pull) + state.exact_gradient)


def _guarded(
    problem: Problem, tuning: _Tuning, old: _State, new: _State, spectral: Array
) -> _State:
    """Take the step back, and be more cautious, if the explicit terms bent more than allowed."""
    value, gradient = problem.explicit.value(new.x), problem.explicit.gradient(new.x)
    stiffness = tuning.explicit(old.damping) + tuning.stiffness / 4
    allowed = _relaxation(problem) ** 2 * jnp.mean(stiffness * squared_modulus(spectral))
    move = new.x - old.x
    # Gradients show the bending of a short step, where values round away; values, of a long one.
    bent = jnp.abs(jnp.sum((gradient - old.explicit_gradient) * move))
    rise = value - old.explicit_value - jnp.sum(old.explicit_gradient * move)
    safe = (bent <= allowed) & (
        rise <= allowed / 2 + 1e-5 * (jnp.abs(old.explicit_value) + move.size)
    )
    return jax.tree.map(
        functools.partial(jnp.where, safe),
        new._replace(explicit_value=value, explicit_gradient=gradient),
        old._replace(damping=jnp.minimum(2 * old.damping, 1e12)),
    )


@jax.jit
def _advance(problem: Problem, tuning: _Tuning, state: _State, steps: int) -> _State:
    relaxation, terms = _relaxation(problem), problem.split.terms

    def iterate(_: int, state: _State) -> _State:
        spectral = _primal_step(problem, tuning, state)
        step = problem.basis.point(spectral)
        x = state.x + relaxation * step
        ahead = x + (2 - relaxation) * step  # from the new x, so that XLA updates it in place
        duals = tuple(
            dual + relaxation * (_dual_step(term, dual, penalty, ahead)[1] - dual)
            for term, dual, penalty in zip(terms, state.duals, tuning.penalties, strict=True)
        )
        new = state._replace(x=x, duals=duals)
        if problem.exact.terms:
            change = relaxation * problem.curvature * spectral
            new = new._replace(exact_gradient=state.exact_gradient + change)
        return _guarded(problem, tuning, state, new, spectral) if problem.explicit.terms else new

    return jax.lax.fori_loop(0, steps, iterate, state)


def _rebalanced(
    term: Term, penalty: Array, dual_move: Array, move: Array, step: Array, bregman: Array
) -> Array:
    """A better penalty, from the window's dual and primal moves and the last primal step."""
    progress = dual_move / (penalty * move)
    if term.potential.smooth:
        ratio = 2 * progress
    else:
        # At a kink, a larger penalty trades the error that `bregman` measures for a slower drift.
        ratio = jnp.minimum(3 * progress, jnp.sqrt(0.4 * bregman / (penalty * move * step)))
    return penalty * jnp.clip(jnp.nan_to_num(ratio, nan=1), 0.1, 10) ** 0.7


@jax.jit
def _review(
    energy: Energy,
    problem: Problem,
    tuning: _Tuning,
    state: _State,
    before: _Point,
    interior: Array,
) -> tuple[_Tuning, _State, _Point, Array]:
    """Retune the penalties, and measure the duality bregman and the gain since `before`."""
    terms = problem.split.terms
    spectral = _primal_step(problem, tuning, state)
    step = problem.basis.point(spectral)
    x = feasible(energy, state.x + step, interior)
    back = before.x - x
    powers = [squared_modulus(v) for v in (problem.basis.coordinates(back), spectral)]
    rounding = jnp.finfo(x.dtype).eps
    bregman, duals, penalties = jnp.zeros(()), [], []
    for term, dual, penalty, spectrum, earlier in zip(
        terms, state.duals, tuning.penalties, problem.spectra, before.duals, strict=True
    ):
        anchor, slope = _dual_step(term, dual, penalty, state.x + 2 * step)
        output = term.operator(x)
        own = term.bregman_distance(output, anchor, slope)
        bregman += own
        if term.potential.extended_valued:  # the bregman of x hides how far x had to be moved
            own = jnp.abs(slope * (term.operator(state.x + step) - anchor)).sum()
        move, last = (jnp.sqrt(jnp.mean(spectrum * power)) for power in powers)
        dual_move = jnp.sqrt(squared_modulus(slope - earlier).sum())
        wanted = _rebalanced(term, penalty, dual_move, move, last, jnp.abs(own))
        # Past this, the penalty would turn the rounding of x into noise in the dual variables.
        ceiling = jnp.linalg.norm(slope) / (1000 * rounding * jnp.linalg.norm(output))
        penalties.append(jnp.minimum(wanted, jnp.fmax(ceiling, penalty)))
        duals.append(slope)
    if problem.explicit.terms:  # steps that damping has cut short are no sign of convergence
        bregman += jnp.mean(tuning.explicit(state.damping) ** 2 / tuning.explicit(1) * powers[1])
    gain = energy.without(is_constraint).change(x, back)
    tuning = _tuned(problem, tuple(penalties), state.x)
    state = _state_at(problem, state.x, state.duals, jnp.maximum(state.damping / 4, 1e-3))
    return tuning, state, _Point(x, tuple(duals)), jnp.stack([bregman, gain])


def split_iterates(
    energy: Energy, x: Array, interior: Array, clock: Clock, widths: np.ndarray | None
) -> Iterator[Iterate]:
    """Given each element's width, it steps element by element."""
    problem = None if widths is None else in_pixel_basis(energy, widths)
    if problem is None and suits_dense_basis(energy):
        problem = in_dense_basis(energy, x)
    problem, tuning, state, point = _prepare(energy, x, problem)
    iterations, gain = 0, 0.0
    for window in windows(first=24):
        state = clock.loop(functools.partial(_advance, problem, tuning), state, window)
        iterations += window
        tuning, state, point, report = _review(energy, problem, tuning, state, point, interior)
        earlier, (bregman, gain) = gain, report.tolist()
        duals = problem.by_term(point.duals)
        # U does not fall steadily, and may pause for a window by chance.
        error = estimated_error(max(abs(gain), abs(earlier) / 5), bregman)
        yield Iterate(point.x, iterations, error, duals)
