"""An exact sampler whose accept test is per pixel, so that its step is the same at any size.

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
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.conditionals import colouring, conditional_change, is_local, pieces
from jaxinv.energy.terms import Energy, Term, total
from jaxinv.energy.widths import signs, wall_precision
from jaxinv.linalg.eigenvalues import eigenvalue_bound
from jaxinv.operators import Identity
from jaxinv.potentials import Square
from jaxinv.sampling.jumps import has_jumps, jumped
from jaxinv.sampling.kernel import Hyperparameters, Info, Kernel, jittered_steps
from jaxinv.support.hashing import hashed_normal, hashed_uniform, nth_seeds

_HEADROOM = 1.2
"""C over Q. Nearer 1, the step is longer, but v is slow to forget its stiffest directions."""
_LOCAL_STIFFNESS = 2.0
"""The least C − Q, over the local terms' curvature. It keeps reflections short enough to pass."""
_ROUNDING = 4.0
_MOST_DRIFT = 2.0
"""In conditional sds. A longer step from far out in a tail would never be accepted."""
_WALL_STIFFNESS = 8.0
"""C over the square of the force that presses an element on a bound."""
_STIFF = 0.05
"""Where Q's diagonal is less of C, as under a wide blur, refreshing v alone renews the energy."""
_SWEEPS_PER_JUMP = 6
"""A round of jumps costs about three sweeps."""


def admits(energy: Energy) -> bool:
    return is_local(energy.without(lambda term: term.quadratic))


class _State(NamedTuple):
    x: Array
    kicks: tuple[Array, ...]
    """√C (v − x) for each quadratic term, whose law does not depend on the hyperparameters."""
    moved: Array


class Local(Kernel):
    name = "local"
    shortest = 5  # shorter ones gain little on the usual pixel, and lose much on the slowest
    longest = 200
    correlation = 0.1
    shortest_window = 8

    quadratic: Energy
    local: Energy
    bounds: tuple[Array, ...]
    """C for each quadratic term, over the square of its scale."""
    centre: Array
    slopes: tuple[Array, ...]
    """Each one's gradient at `centre`, likewise. From 0, its rounding could rival the prior."""
    redraws: Array
    """Whether a trajectory begins by drawing the pixels afresh."""
    colours: Array
    colour_count: int = eqx.field(static=True)
    jumps: bool = eqx.field(static=True)
    """Whether elements also jump between their modes."""

    @classmethod
    def build(cls, energy: Energy, given: Hyperparameters, centre: Array) -> Self:
        quadratic = energy.only(lambda term: term.quadratic)
        local = energy.without(lambda term: term.quadratic)
        if not quadratic.terms:
            nothing = Term(Square(), Identity(energy.shape), jnp.ones(()), weight=jnp.zeros(()))
            quadratic = Energy((nothing,), energy.shape)
        # With no square to draw from, only jumps renew an element's energy, and so its sd.
        jumps = has_jumps(energy) or len(local.terms) == len(energy.terms)
        colours = colouring(energy if jumps else local)
        bounds, slopes, redraws = _prepared(quadratic.given(given), local.given(given), centre)
        return cls(
            jnp.asarray(np.asarray(cls.shortest, centre.dtype)),
            quadratic,
            local,
            bounds,
            centre,
            slopes,
            redraws,
            jnp.asarray(colours.astype(np.int32)),
            int(colours.max()) + 1,
            jumps,
        )

    def init(self, key: Array, x: Array) -> _State:
        return _State(x, (jnp.zeros_like(x),) * len(self.bounds), jnp.ones(x.shape, bool))

    def position(self, state: _State) -> Array:
        return state.x

    def step(
        self, key: Array, state: _State, given: Hyperparameters, jitter: Array
    ) -> tuple[_State, Info]:
        terms, local = self.quadratic.given(given).terms, self.local.given(given)
        bounds = [_unit(term) * bound for term, bound in zip(terms, self.bounds, strict=True)]
        seeds, *keys = jax.random.bits(key, (2 * len(terms) + 2, 2), jnp.uint32)
        leads = tuple(
            _refreshed(keys[2 * k : 2 * k + 2], *arguments)
            for k, arguments in enumerate(zip(terms, bounds, state.kicks, strict=True))
        )
        variance = 1 / functools.reduce(jnp.add, bounds)
        noise = jax.lax.cond(
            self.redraws,
            lambda: jnp.sqrt(variance) * hashed_normal(keys[-1], state.x),
            lambda: jnp.zeros_like(state.x),
        )
        sweeps = 1 + jittered_steps(self.length, jitter)
        if self.jumps:  # v − x is independent of x, so v may simply be carried along
            whole = Energy((*terms, *local.terms), local.shape)
            rounds = -(-sweeps // _SWEEPS_PER_JUMP)
            x = jumped(~seeds, whole, state.x, self.colours, self.colour_count, rounds)
            state = state._replace(x=x)

        def sweep(count: Array, carry: tuple) -> tuple:
            x, partners, _ = carry
            gradients = (
                _unit(term) * slope + term.gauss_newton_product(v - self.centre)
                for term, slope, v in zip(terms, self.slopes, partners, strict=True)
            )
            pull = -functools.reduce(jnp.add, gradients)
            springs = (bound * (v - x) for bound, v in zip(bounds, partners, strict=True))
            mean = x + variance * functools.reduce(jnp.add, springs, pull)

            def update(colour: Array, x: Array) -> Array:
                move, cost = _proposal(local, x, mean, pull, variance, noise, count)
                uniform = hashed_uniform(nth_seeds(seeds, count), x.shape)
                return jnp.where((self.colours == colour) & (uniform < jnp.exp(-cost)), x + move, x)

            # As a loop, each colour is computed once; unrolled, XLA repeats it for every reader.
            moved = jax.lax.fori_loop(0, self.colour_count, update, x)
            return moved, tuple(2 * moved - v for v in partners), x

        start = state.x, tuple(state.x + lead for lead in leads), state.x
        x, partners, before = jax.lax.fori_loop(jnp.where(self.redraws, 0, 1), sweeps, sweep, start)
        kicks = tuple(jnp.sqrt(bound) * (v - x) for bound, v in zip(bounds, partners, strict=True))
        return _State(x, kicks, x != before), Info(jnp.mean(x != before), jnp.array(False))

    def observe(self, state: _State, given: Hyperparameters) -> tuple[Array, ...]:
        return (state.moved,)

    def refitted(self, observations: tuple[np.ndarray, ...]) -> Self:
        """Shorten the reflections of pixels that seldom move, such as those pressed on a wall."""
        (moved,) = observations
        rate = (moved.sum((0, 1)) + 2) / (moved.shape[0] * moved.shape[1] + 2)
        if rate.min() >= 0.35:
            return self
        factor = np.where(rate < 0.35, np.minimum(0.6 / rate, 8), 1).astype(self.length.dtype)
        return self.replace(bounds=tuple(jnp.asarray(np.asarray(b) * factor) for b in self.bounds))

    def on_target(self, acceptance: float) -> bool:
        return acceptance > 0.5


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
    force = total(
        piece.smoothed_gradient(mean - x, _ROUNDING * jnp.sqrt(variance)) for piece in found
    )
    if any(term.potential.smooth or term.potential.domain for term in local.terms):
        # A kink's force is bounded, but these may be steep. Any may cancel the quadratic pull.
        limit = _MOST_DRIFT * jax.lax.rsqrt(variance)
        force = jnp.clip(force, jnp.minimum(pull, 0) - limit, jnp.maximum(pull, 0) + limit)
    if local.bounded:  # nor would any draw about a centre that lies far beyond a wall
        force = (mean - local.project(mean - variance * force)) / variance
    move = jnp.where(count, 2, 1) * (mean - x - variance * force) + jnp.where(count, 0, noise)
    return move, conditional_change(found, move) - move * force


def _refreshed(keys: list[Array], term: Term, bound: Array, kick: Array) -> Array:
    """v − x after a Gibbs step that keeps N(0, (C − Q)⁻¹), and needs no square root of it."""
    sd = jax.lax.rsqrt(bound)
    output = term.operator(sd * kick)
    noisy = term.curvature * output + jnp.sqrt(term.curvature) * hashed_normal(keys[0], output)
    return sd * (sd * term.operator.adjoint(noisy) + hashed_normal(keys[1], kick))


def diagonal_bound(term: Term) -> Array:
    """A diagonal that the Hessian of a quadratic term does not exceed."""
    shape = term.operator.input_shape
    if term.operator.nonnegative or term.operator.pointwise:
        return jnp.maximum(term.gauss_newton_product(jnp.ones(shape)), 0)
    if term.operator.has_fourier_majorant:
        return (
            term.curvature.max()
            * term.operator.gram_spectrum(
                tuple(2 * n for n in shape) if not term.operator.circulant else shape
            ).max()
        )
    return eigenvalue_bound(term.gauss_newton_product, lambda x: x, shape, steps=40)


def _local_curvature(local: Energy, x: Array) -> Array:
    parts = (
        piece.term.weighted(piece.term.potential.curvature_near(piece.argument(0.0)) * piece.reach)
        for piece in pieces(local, x)
    )
    return total(parts, jnp.zeros(x.shape))


@jax.jit
def _prepared(quadratic: Energy, local: Energy, x: Array) -> tuple[tuple, tuple, Array]:
    """The kernel's `bounds`, `slopes` and `redraws`."""
    terms = quadratic.terms
    tops = [diagonal_bound(term) for term in terms]
    walls = wall_precision(Energy((*terms, *local.terms), local.shape), x)
    wanted = _LOCAL_STIFFNESS * _local_curvature(local, x) + _WALL_STIFFNESS * walls
    # The floors cover an FFT's rounding in `tops`, and elements that a term does not see.
    bounds = [
        _HEADROOM * top
        + (0 if term.operator.pointwise else 1e-6 * jnp.max(top))
        + jnp.zeros_like(x)
        for term, top in zip(terms, tops, strict=True)
    ]
    bounds[0] += jnp.maximum(wanted - (_HEADROOM - 1) * total(tops), 0)
    whole = total(bounds)
    usual = jnp.exp(jnp.log(whole).mean(where=whole > 0))
    least = jnp.where(whole > 0, 1e-3 * whole, jnp.nan_to_num(usual, nan=1))
    redraws = jnp.array(True)
    if not local.extended_valued and not any(term.operator.pointwise for term in terms):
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
