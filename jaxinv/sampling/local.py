"""An exact sampler whose accept test is per pixel, so that its step is the same at any size.

It serves energies that are quadratic terms, with any operator, plus terms on a few pixels each.
For a quadratic term with Hessian Q, take a diagonal C > Q and add a variable
v ~ N(x, (C − Q)⁻¹). Given v, the term is Σ Cᵢ (xᵢ − mᵢ)² / 2 with m = v − C⁻¹ ∇U(v), so pixels
that share no local term are independent.

A sweep reflects each pixel about its conditional centre, colour by colour and under its own
Metropolis test, and then reflects v about x. Reflections carry on in one direction, as a
trajectory does, where Gibbs draws would diffuse. Only v is refreshed, once per trajectory.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.linalg.eigenvalues import eigenvalue_bound
from jaxinv.model.energy import Energy, Term, total
from jaxinv.operators import Identity
from jaxinv.operators.base import Link, white_noise
from jaxinv.potentials import Square, squared_modulus
from jaxinv.sampling.kernel import Hyperparameters, Info, Kernel, jittered_steps
from jaxinv.support.hashing import hashed_uniform

_HEADROOM = 1.2
"""C over Q. Nearer 1, the step is longer, but v is slow to forget its stiffest directions."""
_LOCAL_STIFFNESS = 2.0
"""The least C − Q, over the local terms' curvature. It keeps reflections short enough to pass."""
_ROUNDING = 4.0
_MOST_COLOURS = 32
_SEED_STRIDES = np.array([0x9E3779B9, 0x85EBCA6B], np.uint32)


def _links(term: Term, x: Array) -> list[Link] | None:
    return term.operator.links(x, term.potential.grouped) if term.operator.linear else None


def _usable_links(term: Term) -> list[tuple[Array, ...]]:
    links = _links(term, jnp.zeros(term.operator.input_shape)) or []
    parameters = jax.tree.leaves((term.scale, term.offset, term.weight, term.potential))
    uniform = not any(map(jnp.ndim, parameters))
    return [link.values for link in links if uniform or link.pick is not None]


def is_local(term: Term) -> bool:
    """Whether the term is a sum of pieces that each touch a few unknowns."""
    return bool(jax.eval_shape(_usable_links, term))


def admits(energy: Energy) -> bool:
    local = energy.without(lambda term: term.quadratic)
    return all(map(is_local, local.terms)) and _colours(local).max() < _MOST_COLOURS


def _colours(local: Energy) -> np.ndarray:
    """A colouring that is right for every term at once."""
    colours = np.zeros(local.shape, np.int32)
    for term in local.terms:
        own = term.operator.colours(term.potential.grouped)
        if own.any():
            combined = colours * (int(own.max()) + 1) + own
            colours = (np.cumsum(np.bincount(combined.ravel()) > 0, dtype=np.int32) - 1)[combined]
    return colours


class _Piece(NamedTuple):
    """One link of one term, with the term's parameters lined up with the unknowns."""

    term: Term
    link: Link

    def _argument(self, move: Array | float) -> Any:
        pairs = zip(self.link.values, self.link.slopes, strict=True)
        parts = tuple(self.term.argument(value + move * slope) for value, slope in pairs)
        return parts if self.term.potential.grouped else parts[0]

    @property
    def reach(self) -> Array:
        """The square of how fast the argument moves with the unknown."""
        return self.term.scale**2 * total(squared_modulus(jnp.asarray(s)) for s in self.link.slopes)

    def force(self, move: Array, distance: Array) -> Array:
        force = self.term.potential.force(self._argument(move), self.term.scale * distance)
        pairs = zip(jax.tree.leaves(force), self.link.slopes, strict=True)
        return self.term.weighted(self.term.scale * total((jnp.conj(s) * f).real for f, s in pairs))

    def change(self, move: Array) -> Array:
        potential, before = self.term.potential, self._argument(0.0)
        if potential.grouped:
            return self.term.weighted(
                potential.value(self._argument(move)) - potential.value(before)
            )
        return self.term.weighted(
            potential.change(before, self.term.scale * move * self.link.slopes[0])
        )


def _pieces(local: Energy, x: Array) -> list[_Piece]:
    def lined_up(term: Term, pick: Callable[[Array], Array] | None) -> Term:
        fields = {name: getattr(term, name) for name in ("potential", "scale", "offset", "weight")}
        return term.replace(**jax.tree.map(lambda p: pick(p) if jnp.ndim(p) else p, fields))  # type: ignore[misc]

    return [
        _Piece(lined_up(t, link.pick), link) for t in local.terms for link in _links(t, x) or ()
    ]


class _State(NamedTuple):
    x: Array
    kicks: tuple[Array, ...]
    """√C (v − x) for each quadratic term, whose law does not depend on the hyperparameters."""
    moved: Array


class Local(Kernel):
    name = "local"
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
    colours: Array
    colour_count: int = eqx.field(static=True)

    @classmethod
    def build(cls, energy: Energy, given: Hyperparameters, centre: Array) -> Self:
        quadratic = energy.only(lambda term: term.quadratic)
        local = energy.without(lambda term: term.quadratic)
        if not quadratic.terms:
            nothing = Term(Square(), Identity(energy.shape), weight=jnp.zeros(()))
            quadratic = Energy((nothing,), energy.shape)
        colours = _colours(local)
        bounds, slopes = _bounds_and_slopes(quadratic.given(given), local.given(given), centre)
        return cls(
            jnp.asarray(np.asarray(5, centre.dtype)),
            quadratic,
            local,
            bounds,
            centre,
            slopes,
            jnp.asarray(colours.astype(np.int32)),
            int(colours.max()) + 1,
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
        keys = jax.random.split(key, 2 * len(terms) + 1)
        seeds = jax.random.bits(keys[-1], (2,), jnp.uint32)
        leads = tuple(
            _refreshed(keys[2 * k : 2 * k + 2], *arguments)
            for k, arguments in enumerate(zip(terms, bounds, state.kicks, strict=True))
        )
        variance = 1 / functools.reduce(jnp.add, bounds)

        def sweep(count: Array, carry: tuple) -> tuple:
            x, partners, _ = carry
            pulls = (
                bound * (v - x) - _unit(term) * slope - term.stiffness(v - self.centre)
                for term, bound, slope, v in zip(terms, bounds, self.slopes, partners, strict=True)
            )
            mean = x + variance * functools.reduce(jnp.add, pulls)

            def update(colour: Array, x: Array) -> Array:
                move, cost = _reflection(local, x, mean, variance)
                uniform = hashed_uniform(seeds + count.astype(jnp.uint32) * _SEED_STRIDES, x.shape)
                return jnp.where((self.colours == colour) & (uniform < jnp.exp(-cost)), x + move, x)

            # As a loop, each colour is computed once; unrolled, XLA repeats it for every reader.
            moved = jax.lax.fori_loop(0, self.colour_count, update, x)
            return moved, tuple(2 * moved - v for v in partners), x

        start = state.x, tuple(state.x + lead for lead in leads), state.x
        x, partners, before = jax.lax.fori_loop(
            0, jittered_steps(self.length, jitter), sweep, start
        )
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


def _reflection(local: Energy, x: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """Each pixel's move across its conditional centre, and the energy that it would cost."""
    pieces = _pieces(local, x)
    # The centre may depend on anything but the pixel itself.
    force = total(piece.force(mean - x, _ROUNDING * jnp.sqrt(variance)) for piece in pieces)
    move = 2 * (mean - x - variance * force)
    return move, total(piece.change(move) for piece in pieces) - move * force


def _refreshed(keys: Array, term: Term, bound: Array, kick: Array) -> Array:
    """v − x after a Gibbs step that keeps N(0, (C − Q)⁻¹), and needs no square root of it."""
    sd = jax.lax.rsqrt(bound)
    output = term.operator(sd * kick)
    noisy = term.curvature * output + jnp.sqrt(term.curvature) * white_noise(keys[0], output)
    return sd * (sd * term.operator.adjoint(noisy) + white_noise(keys[1], kick))


def diagonal_bound(term: Term) -> Array:
    """A diagonal that the Hessian of a quadratic term does not exceed."""
    shape = term.operator.input_shape
    if term.operator.nonnegative or term.operator.pointwise:
        return jnp.maximum(term.stiffness(jnp.ones(shape)), 0)
    if term.operator.under_spectrum:
        return (
            term.curvature.max()
            * term.operator.gram_spectrum(
                tuple(2 * n for n in shape) if not term.operator.circulant else shape
            ).max()
        )
    return eigenvalue_bound(term.stiffness, lambda x: x, shape, steps=40)


def local_curvature(local: Energy, x: Array) -> Array:
    pieces = _pieces(local, x)
    parts = (p.term.weighted(p.term.potential.curvature * p.reach) for p in pieces)
    return total(parts, jnp.zeros(x.shape))


@jax.jit
def _bounds_and_slopes(quadratic: Energy, local: Energy, x: Array) -> tuple[tuple, tuple]:
    tops = [diagonal_bound(term) for term in quadratic.terms]
    spare = (_HEADROOM - 1) * total(tops)
    extra = jnp.maximum(_LOCAL_STIFFNESS * local_curvature(local, x) - spare, 0)
    # The floors cover the rounding in `tops`, and pixels that a term does not see.
    bounds = [_HEADROOM * top + 1e-5 * jnp.max(top) + jnp.zeros(x.shape) for top in tops]
    bounds[0] += extra
    least, terms = 1e-9 * total(bounds).max(), quadratic.terms
    return (
        tuple(jnp.maximum(b, least) / _unit(term) for term, b in zip(terms, bounds, strict=True)),
        tuple(term.gradient(x) / _unit(term) for term in terms),
    )
