"""Each element's energy given all the others, for terms that touch a few elements each."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.terms import Energy, Term, is_constraint, total
from jaxinv.operators.base import Tap
from jaxinv.potentials import squared_modulus

_MOST_COLOURS = 32


def _stencil(term: Term, x: Array) -> list[Tap] | None:
    return term.operator.stencil(x, term.potential.grouped) if term.operator.linear else None


def _usable_taps(alone: bool, term: Term) -> list[tuple[Array, ...]]:
    taps = _stencil(term, jnp.zeros(term.operator.input_shape)) or []
    if term.varies and (term.potential.grouped or not term.elementwise):
        return []
    uniform = alone and not term.varies and (term.offset is None or not jnp.ndim(term.offset))
    return [tap.values for tap in taps if uniform or tap.pick is not None]


def colouring(energy: Energy) -> np.ndarray:
    """Colours that differ between any two elements that share a piece of any term."""
    if not energy.layout.single:  # blocks take turns, so each has colours of its own
        blocks = (energy.conditional([name]) for name in energy.layout.names)
        return energy.layout.join(map(colouring, blocks), np)
    colours = np.zeros(energy.shape, np.int32)
    for term in energy.terms:
        own = term.operator.colours(term.potential.grouped)
        if own.any():
            combined = colours * (int(own.max()) + 1) + own
            colours = (np.cumsum(np.bincount(combined.ravel()) > 0, dtype=np.int32) - 1)[combined]
    return colours


def is_local(energy: Energy, alone: bool = True) -> bool:
    """Whether the energy is a sum of pieces that each touch a few elements."""
    if not energy.layout.single:  # the other blocks then add an offset to each output
        return all(is_local(energy.conditional([name]), False) for name in energy.layout.names)
    has_stencils = all(
        jax.eval_shape(functools.partial(_usable_taps, alone), term) for term in energy.terms
    )
    return has_stencils and bool(colouring(energy).max() < _MOST_COLOURS)


class Piece(NamedTuple):
    """One tap of one term, with the term's parameters lined up with the elements."""

    term: Term
    tap: Tap

    def argument(self, move: Array | float) -> Any:
        pairs = zip(self.tap.values, self.tap.slopes, strict=True)
        parts = tuple(self.term.scale * (value + move * slope) for value, slope in pairs)
        return parts if self.term.potential.grouped else parts[0]

    @property
    def reach(self) -> Array:
        """The square of how fast the argument moves with the element."""
        return self.term.scale**2 * total(squared_modulus(jnp.asarray(s)) for s in self.tap.slopes)

    def _pulled(self, parts: Any) -> Array:
        pairs = zip(jax.tree.leaves(parts), self.tap.slopes, strict=True)
        return self.term.scale * total((jnp.conj(slope) * part).real for part, slope in pairs)

    def smoothed_gradient(self, move: Array, distance: Array) -> Array:
        gradient = self.term.potential.smoothed_gradient(
            self.argument(move), self.term.scale * distance
        )
        return self.term.weighted(self._pulled(gradient))

    @property
    def best_move(self) -> Array:
        """The move that this piece alone would make; 0 where there is no such piece."""
        misses = jax.tree.map(lambda part: self.term.potential.mode - part, self.argument(0.0))
        return jnp.where(self.reach > 0, self._pulled(misses) / self.reach, 0)

    def change(self, move: Array) -> Array:
        steps = tuple(self.term.scale * move * slope for slope in self.tap.slopes)
        step: Any = steps if self.term.potential.grouped else steps[0]
        return self.term.weighted(self.term.potential.change(self.argument(0.0), step))


def _piece(term: Term, tap: Tap) -> Piece:
    pick: Callable[[Array], Array] = tap.pick  # type: ignore[assignment]
    term = term.map_parameters(lambda p: pick(p) if jnp.ndim(p) else p)
    if term.offset is None:
        return Piece(term, tap)
    stacked = term.potential.grouped and term.offset.ndim
    offsets = tuple(term.offset) if stacked else (term.offset,) * len(tap.values)
    values = tuple(value + offset for value, offset in zip(tap.values, offsets, strict=True))
    return Piece(term, tap._replace(values=values))


def pieces(energy: Energy, x: Array) -> list[Piece]:
    return [_piece(term, tap) for term in energy.terms for tap in _stencil(term, x) or ()]


def block_by_block(update: Callable[..., Array], energy: Energy, x: Array, *arrays: Any) -> Array:
    """x after `update(number, conditional energy, block, *parts of arrays)` of each in turn."""
    layout = energy.layout
    for number, name in enumerate(layout.names):
        parts = (layout.split(array)[name] for array in (x, *arrays))
        x = layout.updated(x, [name], update(number, energy.conditional([name], x), *parts))
    return x


def conditional_change(found: list[Piece], move: Array) -> Array:
    """How much U would rise if each element alone made its move."""
    return total(piece.change(move) for piece in found)


def likely_moves(found: list[Piece]) -> tuple[list[Array], list[Array]]:
    """The move that each piece would choose alone, and one over its width there.

    An element's modes lie near these. A piece that is absent, as in a hole, has a rate of 0.
    """
    soft = [piece for piece in found if not is_constraint(piece.term)]
    centres = [piece.best_move for piece in soft]
    rates = (jnp.sqrt(p.term.weighted(p.term.potential.curvature * p.reach)) for p in soft)
    return centres, [jnp.broadcast_to(rate, centres[0].shape) for rate in rates]
