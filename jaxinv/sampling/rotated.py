"""The local sampler on the coefficients of an orthonormal transform, such as a wavelet's.

A prior on those coefficients touches many pixels at once, but only one coefficient.
"""

from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax
from jax import Array

from jaxinv.energy.blocks import BlockRow, parts_by_block
from jaxinv.energy.conditionals import is_local
from jaxinv.energy.layout import Layout
from jaxinv.energy.terms import Energy, Term
from jaxinv.operators import Identity, Operator
from jaxinv.operators.base import Wrapper
from jaxinv.operators.parts import OnParts
from jaxinv.sampling import local
from jaxinv.sampling.kernel import Info, Kernel, Steadiness, retuned
from jaxinv.sampling.local import Local
from jaxinv.support.checks import Shape


class _OnEachPart(Wrapper):
    """A real operator on the real and on the imaginary part, stacked first."""

    @property
    def input_shape(self) -> Shape:
        return (2, *self.operator.input_shape)

    @property
    def output_shape(self) -> Shape:
        return (2, *self.operator.output_shape)

    def apply(self, x: Array) -> Array:
        return jax.vmap(self.operator)(x)

    def apply_adjoint(self, y: Array) -> Array:
        return jax.vmap(self.operator.adjoint)(y)


def _rotation(term: Term, energy: Energy) -> tuple[Operator, Operator] | None:
    """If the term's operator is orthonormal: that on its block, and what is left of it then."""
    if term.quadratic or len(term.variables) > 1 or not term.operator.linear:
        return None
    (W,) = parts_by_block(term.operator, energy.layout).values()
    if isinstance(W, OnParts) and W.operator.orthonormal and not W.operator.complex_output:
        return _OnEachPart(W.operator), OnParts(Identity(W.output_shape))
    return (W, Identity(W.output_shape)) if W.orthonormal and not W.complex_output else None


def _rotating_terms(energy: Energy) -> dict[str, int]:
    """For each block that gains by a rotation, the number of the term that gives it."""
    return {
        term.variables[0]: number
        for number, term in enumerate(energy.terms)
        if (found := _rotation(term, energy))
        and found[0].output_shape == found[0].input_shape
        and not is_local(energy.with_terms([term]))
    }


def _rotated(energy: Energy, numbers: dict[str, int]) -> Energy:
    found: dict[str, Any] = {n: _rotation(energy.terms[k], energy) for n, k in numbers.items()}

    def rotated(number: int, term: Term) -> Term:
        parts = {
            name: found[name][1] if numbers[name] == number else part @ found[name][0].T
            for name, part in parts_by_block(term.operator, energy.layout).items()
            if name in numbers
        }
        parts = parts_by_block(term.operator, energy.layout) | parts
        box = term.box and term.variables[0] not in numbers
        return term.replace(operator=BlockRow.of(parts, energy.layout), box=box)

    return energy.with_terms(map(rotated, range(len(energy.terms)), energy.terms))


def admits(energy: Energy, steady: Steadiness) -> bool:
    numbers = _rotating_terms(energy) if energy.linear else {}
    fixed = all(steady.hessians[number] for number in numbers.values())
    return bool(numbers) and fixed and local.admits(_rotated(energy, numbers), steady)


def _transformed(transforms: dict[str, Operator], layout: Layout, x: Array, back: bool) -> Array:
    blocks = layout.split(x)
    for name, W in transforms.items():
        blocks[name] = W.adjoint(blocks[name]) if back else W(blocks[name])
    return layout.join(blocks.values())


class Rotated(Kernel):
    name = Local.name
    shortest, longest, correlation = Local.shortest, Local.longest, Local.correlation

    inner: Local
    transforms: dict[str, Operator]
    numbers: tuple[tuple[str, int], ...] = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)

    @classmethod
    def build(cls, energy: Energy, centre: Array, steady: Steadiness) -> Self:
        numbers, layout = _rotating_terms(energy), energy.layout
        transforms = {n: _rotation(energy.terms[k], energy)[0] for n, k in numbers.items()}  # type: ignore[index]
        centre = jax.jit(_transformed, static_argnums=(1, 3))(transforms, layout, centre, False)
        inner = Local.build(_rotated(energy, numbers), centre, steady)
        return cls(inner.length, inner, transforms, tuple(numbers.items()), layout)

    def init(self, x: Array) -> Any:
        return self.inner.init(_transformed(self.transforms, self.layout, x, False))

    def position(self, state: Any) -> Array:
        return _transformed(self.transforms, self.layout, self.inner.position(state), True)

    def moved(self, state: Any, x: Array) -> Any:
        return self.inner.moved(state, _transformed(self.transforms, self.layout, x, False))

    def step(self, key: Array, state: Any, energy: Energy, jitter: Array) -> tuple[Any, Info]:
        inner = retuned(self.inner, length=self.length)
        return inner.step(key, state, _rotated(energy, dict(self.numbers)), jitter)

    def observe(self, state: Any, energy: Energy) -> tuple[Array, ...]:
        return self.inner.observe(state, energy)

    def refitted(self, observations: Sequence[tuple[Array, ...]]) -> Self:
        return retuned(self, inner=self.inner.refitted(observations))

    def on_target(self, acceptance: float) -> bool:
        return self.inner.on_target(acceptance)
