"""Over-relaxed auxiliary-variable Metropolis-within-Gibbs, whose step is the same at any size.

It serves energies that are quadratic terms, with any operator, plus terms on a few pixels each.
For a quadratic term with Hessian Q, take a diagonal C > Q and add a variable
v ~ N(x, (C − Q)⁻¹). Given v, the term is Σ Cᵢ (xᵢ − mᵢ)² / 2 with m = v − C⁻¹ ∇U(v), so pixels
that share no local term are independent.

A sweep reflects each pixel about its conditional centre, colour by colour and under its own
Metropolis test, and then reflects v about x. Reflections carry on in one direction, as a
trajectory does, where Gibbs draws would diffuse (Adler's over-relaxation). They keep the energy,
so each trajectory begins by refreshing v and, if need be, by drawing each pixel afresh.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.blocks import BlockRow
from jaxinv.energy.conditionals import (
    block_by_block,
    colouring,
    conditional_change,
    is_local,
    pieces,
)
from jaxinv.energy.terms import Energy, Term, total
from jaxinv.energy.widths import signs, wall_precision
from jaxinv.operators import Identity
from jaxinv.potentials import Square
from jaxinv.preconditioners.structural import conditioning
from jaxinv.sampling import auxiliary
from jaxinv.sampling.auxiliary import HEADROOM
from jaxinv.sampling.jumps import has_jumps, jumped
from jaxinv.sampling.kernel import Info, Kernel, Steadiness, jittered_steps, retuned
from jaxinv.support.hashing import hashed_normal, hashed_uniform, nth_seeds
from jaxinv.support.precision import placed

_LOCAL_STIFFNESS = 2.0
"""The least C − Q, over the local terms' curvature. It keeps reflections short enough to pass."""
_ROUNDING = 4.0
_MOST_DRIFT = 2.0
"""In conditional sds. A longer step from far out in a tail would never be accepted."""
_WALL_STIFFNESS = 8.0
"""C over the square of the gradient that presses an element on a bound."""
_STIFF = 0.05
"""Where Q's diagonal is less of C, as under a wide blur, refreshing v alone renews the energy."""
_SWEEPS_PER_JUMP = 6
"""A round of jumps costs about three sweeps."""
_SWEEPS_PER_WIDTH, _LONGEST_AT_FIRST = 0.7, 40
"""A first guess of the length. If x lags far behind, it can drag parameters away with it."""
_STUCK = 0.35
"""An element that moves less often than this gets shorter reflections."""


def _is_quadratic(term: Term) -> bool:
    return term.quadratic


def admits(energy: Energy, steady: Steadiness) -> bool:
    pairs = zip(energy.terms, steady.hessians, strict=True)
    changing = (term for term, same in pairs if term.quadratic and not same)
    return is_local(energy.without(_is_quadratic), all(steady.offsets)) and all(
        map(auxiliary.has_cheap_bound, changing)
    )


def _sorted(energy: Energy) -> tuple[Energy, Energy]:
    """The quadratic terms, of which there is at least one, and the local ones."""
    quadratic = energy.only(_is_quadratic)
    if not quadratic.terms:
        name, shape = energy.layout.names[0], energy.layout.shapes[0]
        operator = BlockRow.of({name: Identity(shape)}, energy.layout)
        nothing = Term(Square(), operator, jnp.ones(()), weight=jnp.zeros(()), variables=(name,))
        quadratic = energy.with_terms([nothing])
    return quadratic, energy.without(_is_quadratic)


class _State(NamedTuple):
    x: Array
    auxiliaries: tuple[Array, ...]
    """√C (v − x) for each quadratic term, whose law does not depend on the term's scale."""
    moved: Array


class Local(Kernel):
    name = "local"
    shortest = 5  # shorter ones gain little on the usual pixel, and lose much on the slowest
    longest = 200
    correlation = 0.1

    bounds: tuple[Array, ...]
    """C for each quadratic term, over the square of its scale; if Q changes, the least C."""
    centre: Array
    gradients: tuple[Array | None, ...]
    """Each one's at `centre`, likewise, if it stays. From 0, its rounding could rival the prior."""
    redraws: Array
    """Whether a trajectory begins by drawing the pixels afresh."""
    colours: Array
    colour_counts: tuple[int, ...] = eqx.field(static=True)
    """For each block."""
    steady: tuple[bool, ...] = eqx.field(static=True)
    """Whether each Q only changes its scale."""
    jumps: bool = eqx.field(static=True)
    """Whether elements also jump between their modes."""

    @classmethod
    def build(cls, energy: Energy, centre: Array, steady: Steadiness) -> Self:
        # With no square to draw from, only jumps renew an element's energy, and so its sd.
        jumps = has_jumps(energy) or not energy.only(_is_quadratic).terms
        colours = colouring(energy if jumps else energy.without(_is_quadratic))
        counts = tuple(int(own.max()) + 1 for own in energy.layout.split(colours).values())
        hessians, offsets = (
            tuple(flag for flag, t in zip(flags, energy.terms, strict=True) if t.quadratic)
            or (True,)
            for flags in (steady.hessians, steady.offsets)
        )
        bounds, gradients, redraws = _prepared(energy, centre)
        gradients = tuple(
            gradient if all(same) else None
            for gradient, *same in zip(gradients, hessians, offsets, strict=True)
        )
        worst = max(conditioning(energy.conditional([name])) for name in energy.layout.names)
        length = placed(float(np.clip(_SWEEPS_PER_WIDTH * worst, cls.shortest, _LONGEST_AT_FIRST)))
        labels = placed(colours.astype(np.int32))
        return cls(length, bounds, centre, gradients, redraws, labels, counts, hessians, jumps)

    def init(self, x: Array) -> _State:
        return _State(x, (jnp.zeros_like(x),) * len(self.bounds), jnp.ones(x.shape, bool))

    def position(self, state: _State) -> Array:
        return state.x

    def moved(self, state: _State, x: Array) -> _State:
        return state._replace(x=x)  # v − x is independent of x, so v is simply carried along

    def _renewed(self, seeds: Array, k: int, term: Term, state: _State) -> tuple[Array, ...]:
        """One quadratic term's C, v − x and gradient at the centre."""
        bound, known = _unit(term) * self.bounds[k], self.gradients[k]
        gradient = term.gradient(self.centre) if known is None else _unit(term) * known
        if self.steady[k]:
            return bound, auxiliary.refreshed(seeds, term, bound, state.auxiliaries[k]), gradient
        # The law of v has changed with Q, so nothing of the old v may be kept.
        top = auxiliary.diagonal_bound(term, changing=True)
        bound = jnp.maximum(bound, HEADROOM * top + auxiliary.rounding_floor(term, top))
        return bound, auxiliary.drawn(seeds[0], term, bound), gradient

    def step(self, key: Array, state: _State, energy: Energy, jitter: Array) -> tuple[_State, Info]:
        quadratic, local = _sorted(energy)
        terms = quadratic.terms
        keys = jax.random.bits(key, (2 * len(terms) + 2, 2), jnp.uint32)
        renewed = (self._renewed(keys[2 * k + 1 :], k, t, state) for k, t in enumerate(terms))
        seeds, (bounds, offsets, at_centre) = keys[0], zip(*renewed, strict=True)
        variance = 1 / functools.reduce(jnp.add, bounds)
        noise = jax.lax.cond(
            self.redraws,
            lambda: jnp.sqrt(variance) * hashed_normal(keys[-1], state.x),
            lambda: jnp.zeros_like(state.x),
        )
        sweeps = 1 + jittered_steps(self.length, jitter)
        if self.jumps:
            rounds = -(-sweeps // _SWEEPS_PER_JUMP)
            x = jumped(~seeds, energy, state.x, self.colours, self.colour_counts, rounds)
            state = self.moved(state, x)

        def sweep(count: Array, carry: tuple) -> tuple:
            x, auxiliaries, _ = carry
            gradients = (
                gradient + term.gauss_newton_product(v - self.centre)
                for term, gradient, v in zip(terms, at_centre, auxiliaries, strict=True)
            )
            pull = -functools.reduce(jnp.add, gradients)
            springs = (bound * (v - x) for bound, v in zip(bounds, auxiliaries, strict=True))
            mean = x + variance * functools.reduce(jnp.add, springs, pull)

            def swept(number: int, own: Energy, x: Array, colours: Array, *given: Array) -> Array:
                own_seeds = nth_seeds(seeds, count * len(self.colour_counts) + number)

                def update(colour: Array, x: Array) -> Array:
                    move, cost = _proposal(own, x, *given, count)  # type: ignore[call-arg, arg-type]
                    accepted = hashed_uniform(own_seeds, x.shape) < jnp.exp(-cost)
                    return jnp.where((colours == colour) & accepted, x + move, x)

                # As a loop, each colour is computed once; unrolled, once for every reader.
                return jax.lax.fori_loop(0, self.colour_counts[number], update, x)

            moved = block_by_block(swept, local, x, self.colours, mean, pull, variance, noise)
            return moved, tuple(2 * moved - v for v in auxiliaries), x

        start = state.x, tuple(state.x + offset for offset in offsets), state.x
        x, ends, before = jax.lax.fori_loop(jnp.where(self.redraws, 0, 1), sweeps, sweep, start)
        kept = tuple(jnp.sqrt(bound) * (v - x) for bound, v in zip(bounds, ends, strict=True))
        return _State(x, kept, x != before), Info(jnp.mean(x != before), jnp.array(False))

    def observe(self, state: _State, energy: Energy) -> tuple[Array, ...]:
        return (state.moved,)

    def refitted(self, observations: Sequence[tuple[Array, ...]]) -> Self:
        """Shorten the reflections of pixels that seldom move, such as those pressed on a wall."""
        moves = np.zeros(self.centre.shape, self.centre.dtype)
        for (moved,) in observations:
            moves = _counted(moves, moved)
        return retuned(self, bounds=_stiffened(self.bounds, moves, len(observations) * len(moved)))

    def on_target(self, acceptance: float) -> bool:
        return acceptance > 0.5


@jax.jit
def _counted(moves: Array, moved: Array) -> Array:
    return moves + functools.reduce(jnp.add, moved.astype(moves.dtype))


@jax.jit
def _stiffened(bounds: tuple[Array, ...], moves: Array, trials: int) -> tuple[Array, ...]:
    rate = (moves + 2) / (trials + 2)
    factor = jnp.where(rate < _STUCK, jnp.minimum(0.6 / rate, 8), 1)
    return tuple(factor * bound for bound in bounds)


def _unit(term: Term) -> Array:
    return jnp.ravel(term.scale)[0] ** 2


def _proposal(
    local: Energy, x: Array, mean: Array, pull: Array, variance: Array, noise: Array, count: Array
) -> tuple[Array, Array]:
    """Each pixel's move, and the energy that it would cost.

    The first sweep draws about the conditional centre, and the others reflect across it.
    """
    found = pieces(local, x)
    # The centre may depend on anything but the pixel itself.
    gradient = total(
        piece.smoothed_gradient(mean - x, _ROUNDING * jnp.sqrt(variance)) for piece in found
    )
    if any(term.potential.smooth or term.potential.domain for term in local.terms):
        # A kink's gradient is bounded, but these may be steep. Any may cancel the quadratic pull.
        limit = _MOST_DRIFT * jax.lax.rsqrt(variance)
        gradient = jnp.clip(gradient, jnp.minimum(pull, 0) - limit, jnp.maximum(pull, 0) + limit)
    if local.bounded:  # nor would any draw about a centre that lies far beyond a wall
        gradient = (mean - local.project(mean - variance * gradient)) / variance
    move = jnp.where(count, 2, 1) * (mean - x - variance * gradient) + jnp.where(count, 0, noise)
    return move, conditional_change(found, move) - move * gradient


def _local_curvature(local: Energy, x: Array) -> Array:
    def of_block(block: Energy, own: Array) -> Array:
        parts = (
            p.term.weighted(p.term.potential.curvature_near(p.argument(0.0)) * p.reach)
            for p in pieces(block, own)
        )
        return total(parts, jnp.zeros(own.shape))

    return local.layout.join(of_block(*block) for block in local.blocks(x))


@jax.jit
def _prepared(energy: Energy, x: Array) -> tuple[tuple, tuple, Array]:
    """The kernel's `bounds`, `gradients` and `redraws`."""
    quadratic, local = _sorted(energy)
    terms = quadratic.terms
    tops = [auxiliary.diagonal_bound(term) for term in terms]
    walls = wall_precision(energy, x)
    wanted = _LOCAL_STIFFNESS * _local_curvature(local, x) + _WALL_STIFFNESS * walls
    bounds = [
        HEADROOM * top + auxiliary.rounding_floor(term, top) + jnp.zeros_like(x)
        for term, top in zip(terms, tops, strict=True)
    ]
    bounds[0] += jnp.maximum(wanted - (HEADROOM - 1) * total(tops), 0)
    whole = total(bounds)
    usual = jnp.exp(jnp.log(whole).mean(where=whole > 0))
    least = jnp.where(whole > 0, 1e-3 * whole, jnp.nan_to_num(usual, nan=1))
    redraws = jnp.array(True)
    if (
        energy.layout.single
        and not local.extended_valued
        and not any(term.operator.pointwise for term in terms)
    ):
        probe = signs(0, x)
        redraws = (
            jnp.mean(probe * quadratic.gauss_newton_product(probe) / jnp.maximum(whole, least))
            > _STIFF
        )
    return (
        tuple(jnp.maximum(b, least) / _unit(term) for term, b in zip(terms, bounds, strict=True)),
        tuple(term.gradient(x) / _unit(term) for term in terms),
        redraws,
    )
