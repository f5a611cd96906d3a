"""The form in which solvers see every model: a sum of potentials of operators' outputs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.blocks import AsComplex, BlockRow, Restricted
from jaxinv.energy.layout import Layout
from jaxinv.expressions.algebra import Monomial, Values, given, is_symbolic
from jaxinv.linalg.cosines import cosine_spectrum
from jaxinv.linalg.fourier import fast_grid, to_fourier
from jaxinv.operators import Function
from jaxinv.operators.base import Wrapper, probed_spectrum
from jaxinv.potentials import Potential
from jaxinv.support.checks import Shape
from jaxinv.support.precision import working_dtype
from jaxinv.support.pytree import Pytree


def total(parts: Iterable[Any], start: Any = 0.0) -> Any:
    return functools.reduce(jnp.add, parts, start)


def _fits(length: int, wanted: int) -> bool:
    return length in (1, wanted)


class Term(eqx.Module):
    """Σ weight · φ(scale · (A x + offset)), for the potential φ and the operator A.

    `scale`, `offset` and `weight` are single numbers or shaped like A's output. An element of
    weight 0 is left out, whatever φ is there. Any of its arrays may be an expression, and so may
    the operator.
    """

    potential: Potential
    operator: Any
    scale: Any = 1.0
    offset: Any = None
    weight: Array | None = None
    box: bool = eqx.field(static=True, default=False)
    """Whether the potential's support is a box for x itself, with no operator or scale."""
    likelihood: int | None = eqx.field(static=True, default=None)
    """The place, among a posterior's likelihoods, of the one that gave this term."""
    variables: tuple[str, ...] = eqx.field(static=True, default=("x",))
    """The blocks that its operator reads. The posterior sets them."""

    def replace(self, **changes: Any) -> "Term":
        return dataclasses.replace(self, **changes)

    @property
    def _parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("potential", "scale", "offset", "weight")}

    def map_parameters(self, function: Callable[[Any], Any]) -> "Term":
        """With `function` applied to each array that may have one entry for each output."""

        def mapped(leaf: Any) -> Any:
            return leaf if callable(leaf) else function(leaf)

        return self.replace(**jax.tree.map(mapped, self._parameters, is_leaf=callable))

    @property
    def varies(self) -> bool:
        """Whether the outputs differ in more than their offsets."""
        leaves = jax.tree.leaves(self._parameters | {"offset": None}, is_leaf=callable)
        return any(not callable(leaf) and jnp.ndim(leaf) for leaf in leaves)

    @property
    def elementwise(self) -> bool:
        """Whether every parameter lines up with the outputs, as a table of knots would not."""
        leaves = jax.tree.leaves(self._parameters, is_leaf=callable)
        shapes = (jnp.shape(leaf) for leaf in leaves if not callable(leaf))
        whole = self.operator.output_shape
        return all(
            not shape or (len(shape) == len(whole) and all(map(_fits, shape, whole)))
            for shape in shapes
        )

    def given(self, values: Values) -> "Term":
        term = given(self, values)
        return term.replace(operator=term.operator.frozen()) if is_symbolic(self.operator) else term

    @property
    def rigid(self) -> bool:
        """Whether parameters change nothing but one factor of the scale."""
        factored = isinstance(self.scale, Monomial) and not self.scale.base.shape
        return not is_symbolic(self.replace(scale=1.0) if factored else self)

    def shifted_by(self, output: Any) -> "Term":
        return self.replace(offset=output if self.offset is None else self.offset + output)

    @property
    def convex(self) -> bool:
        return self.potential.convex and self.operator.linear

    @property
    def quadratic(self) -> bool:
        return self.potential.quadratic and self.operator.linear

    @property
    def uniform(self) -> bool:
        """Whether all elements count alike."""
        return self.weight is None and jnp.ndim(self.scale) == 0

    def argument(self, output: Array) -> Array:
        """What φ is applied to, when A gives `output`."""
        return self.scale * (output if self.offset is None else output + self.offset)

    def weighted(self, values: Any) -> Any:
        return (
            values if self.weight is None else jnp.where(self.weight > 0, self.weight * values, 0)
        )

    def values(self, output: Array) -> Array:
        return self.weighted(self.potential.value(self.argument(output)))

    def smoothed_gradient(self, output: Array, width: Array | float = 0.0) -> Array:
        """The gradient with respect to A's output."""
        return self.weighted(
            self.scale * self.potential.smoothed_gradient(self.argument(output), width)
        )

    def output_change(self, output: Array, step: Array) -> Array:
        """How much the term rises when A's output moves by `step`, summed after subtracting."""
        return self.weighted(self.potential.change(self.argument(output), self.scale * step)).sum()

    def change_to(self, other: "Term", output: Array, step: Array, symbolic: "Term") -> Array:
        """`output_change`, while parameters make `symbolic` the other term instead of this one."""
        if is_symbolic(symbolic.potential):
            return (other.values(output + step) - self.values(output)).sum()
        z = self.argument(output)
        move = (other.scale - self.scale) / self.scale * z + other.scale * step
        if is_symbolic(symbolic.offset):
            move += other.scale * (other.offset - self.offset)
        return self.weighted(self.potential.change(z, move)).sum()

    def prox_move(self, output: Array, step: Array) -> Array:
        """How far the proximal map moves A's output."""
        weight = 1 if self.weight is None else jnp.where(self.weight > 0, self.weight, 1)
        move = self.potential.prox_move(self.argument(output), step * weight * self.scale**2)
        move = move * (1 / self.scale)
        return move if self.weight is None else jnp.where(self.weight > 0, move, 0)

    @property
    def curvature(self) -> Array:
        """The typical second derivative with respect to A's output."""
        return jnp.asarray(self.weighted(self.scale**2 * self.potential.curvature))

    def curvature_near(self, output: Array) -> Array:
        """`curvature`, where A's output is known to lie about `output`."""
        own = self.potential.curvature_near(self.argument(output))
        return jnp.asarray(self.weighted(self.scale**2 * own))

    @property
    def target(self) -> Array:
        """About the output of A at which the term is least."""
        least = self.potential.mode / self.scale
        return least if self.offset is None else least - self.offset  # type: ignore[return-value]

    def value(self, x: Array) -> Array:
        return self.values(self.operator(x)).sum()

    def gradient(self, x: Array, width: Array | float = 0.0) -> Array:
        output, pullback = self.operator.linearised(x)
        return pullback(self.smoothed_gradient(output, width))

    def along(self, x: Array, step: Array) -> Callable[[Any], Array]:
        """The function that gives the term's change from x to x + length · step."""
        output = self.operator(x)
        if self.operator.linear:
            moved = self.operator(step)
            return lambda length: self.output_change(output, length * moved)
        return lambda length: self.output_change(output, self.operator(x + length * step) - output)

    def secant(self, x: Array, step: Array) -> Array:
        """A discrete gradient: any part of `step` that shares no output with the rest changes the
        term by its product with this."""
        z, move = self.argument(self.operator(x)), self.scale * self.operator(step)
        return self.operator.adjoint(self.weighted(self.scale * self.potential.secant(z, move)))

    @property
    def span(self) -> np.ndarray | None:
        """How far apart two elements that it couples may lie along each axis, if that is known."""
        own = self.operator.span if self.operator.linear else None
        return None if own is None else np.add(own, self.potential.span or 0)

    def bregman_distance(self, output: Array, anchor: Array, slope: Array) -> Array:
        """How far the term at `output` lies above its tangent at `anchor`, of the given slope."""
        step = output - anchor
        rise = 0 if is_constraint(self) else self.output_change(anchor, step)
        return rise - jnp.sum((slope.conj() * step).real)

    def gauss_newton_product(self, x: Array) -> Array:
        """Aᵀ diag(curvature) A x: the Hessian's product with x, if the term is quadratic."""
        if self.curvature.ndim == 0:
            return self.curvature * self.operator.apply_gram(x)
        return self.operator.adjoint(self.curvature * self.operator(x))

    def gram_spectrum(self, x: Array, grid: Shape) -> Array:
        if self.operator.is_monotone:
            return self.operator.gram_spectrum(grid)
        if self.potential.black_box:
            return jnp.sqrt(probed_spectrum(Function(self.gradient, x.shape), x, grid))
        return probed_spectrum(self.operator, x, grid)

    def centred(self, centre: Array) -> "Term":
        """The term as a function of x − centre, whose rounding errors shrink with it."""
        if not self.operator.linear:
            return self.replace(operator=Shifted(self.operator, centre))
        return self.shifted_by(self.operator(centre))


class Shifted(Wrapper):
    """A black box in other coordinates: `factor · operator(centre + unit · x)`."""

    centre: Any
    unit: Any = 1.0
    factor: Any = 1.0

    def apply(self, x: Array) -> Array:
        return self.factor * self.operator(self.centre + self.unit * x)

    def apply_adjoint(self, y: Array) -> Array:
        return self.factor * self.unit * self.operator.adjoint(y)

    @property
    def is_monotone(self) -> bool:
        return self.linear or (self.operator.is_monotone and not jnp.ndim(self.unit))

    def gram_spectrum(self, grid: Shape) -> Array:
        if self.linear:
            return super().gram_spectrum(grid)
        return (self.factor * self.unit) ** 2 * self.operator.gram_spectrum(grid)

    @property
    def complex_output(self) -> bool:
        return self.operator.complex_output


class Energy(Pytree):
    """A sum of terms over one real array, which may hold several blocks."""

    terms: tuple[Term, ...]
    layout: Layout = eqx.field(static=True, converter=Layout.of)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_terms(self, terms: Iterable[Term]) -> "Energy":
        return Energy(tuple(terms), self.layout)

    def only(self, keep: Callable[[Term], Any]) -> "Energy":
        return self.with_terms(filter(keep, self.terms))

    def without(self, drop: Callable[[Term], Any]) -> "Energy":
        return self.only(lambda term: not drop(term))

    def given(self, values: Values) -> "Energy":
        """With these values of its parameters."""
        return self.with_terms(term.given(values) for term in self.terms)

    def stand_in(self) -> "Energy":
        """For the search for a start; itself, unless some potential has a stand-in."""

        def replaced(term: Term) -> Term:
            found = term.potential.stand_in()
            return term.replace(potential=found[0], scale=found[1] * term.scale) if found else term

        return self.with_terms(map(replaced, self.terms)) if self.has_local_modes else self

    @property
    def has_local_modes(self) -> bool:
        return any(term.potential.provides("stand_in") for term in self.terms)

    def centred(self, centre: Array) -> "Energy":
        return self.with_terms(term.centred(centre) for term in self.terms)

    def touching(self, names: Sequence[str]) -> "Energy":
        return self.only(lambda term: set(names) & set(term.variables))

    def conditional(self, names: Sequence[str], x: Array | None = None) -> "Energy":
        """Of those blocks, with the others as they are in x, or else at 0."""
        if (names := tuple(names)) == self.layout.names:
            return self
        layout = self.layout.only(names)

        def restricted(term: Term) -> Term:
            row, own = term.operator, tuple(name for name in term.variables if name in names)
            if not isinstance(row, BlockRow):
                at = np.zeros(self.shape, working_dtype()) if x is None else x
                return term.replace(operator=Restricted(row, at, self.layout, names), variables=own)  # type: ignore[arg-type]
            if x is not None and (others := [n for n in term.variables if n not in names]):
                term = term.shifted_by(row.output_of(others, x))
            operator = BlockRow.of({name: row.parts[name] for name in own}, layout)
            if row.complex_output and not operator.complex_output:
                operator = AsComplex(operator)
            return term.replace(operator=operator, variables=own)

        return Energy(tuple(map(restricted, self.touching(names).terms)), layout)

    def blocks(self, x: Array) -> list[tuple["Energy", Array]]:
        """Each block's conditional energy, and its value."""
        return [(self.conditional([name], x), own) for name, own in self.layout.split(x).items()]

    @property
    def convex(self) -> bool:
        return all(term.convex for term in self.terms)

    @property
    def bounded(self) -> bool:
        return any(map(is_bound, self.terms))

    @property
    def linear(self) -> bool:
        return all(term.operator.linear for term in self.terms)

    @property
    def extended_valued(self) -> bool:
        return any(term.potential.extended_valued for term in self.terms)

    @property
    def black_box(self) -> bool:
        return any(term.potential.black_box for term in self.terms)

    def project(self, x: Array) -> Array:
        return jnp.clip(x, *self.bounds()) if self.bounded else x

    def bounds(self, xp: Any = jnp) -> tuple[Any, Any]:
        """The box that x must stay in; infinite where nothing confines it."""

        def ends(name: str) -> tuple[Any, Any]:
            lower, upper = xp.array(-np.inf), xp.array(np.inf)
            for term in self.touching([name]).only(is_bound).terms:
                least, most = term.potential.support  # type: ignore[misc]
                lower, upper = xp.maximum(lower, least), xp.minimum(upper, most)
            return lower, upper

        lowers, uppers = zip(*map(ends, self.layout.names), strict=True)
        return self.layout.join(lowers, xp), self.layout.join(uppers, xp)

    @property
    def grid(self) -> Shape:
        """Where a block's FFTs work: on its own grid if the model wraps, else on a fast one."""
        wraps = any(t.operator.circulant and not t.operator.dct_diagonal for t in self.terms)
        return self.shape if wraps else fast_grid(self.shape)

    def value(self, x: Array) -> Array:
        return total(term.value(x) for term in self.terms)

    def gradient(self, x: Array, width: Array | float = 0.0) -> Array:
        """∇U, with kinks rounded over `width` in the potentials' own units."""
        return total((term.gradient(x, width) for term in self.terms), jnp.zeros_like(x))

    def change(self, x: Array, step: Array) -> Array:
        """U(x + step) − U(x), accurate even where the two totals round to the same number."""
        return total(term.along(x, step)(1) for term in self.terms)

    def gauss_newton_product(self, x: Array) -> Array:
        """The product of x with the typical Hessian of the linear terms."""
        linear = self.only(lambda term: term.operator.linear)
        return total((term.gauss_newton_product(x) for term in linear.terms), jnp.zeros_like(x))

    def spectrum(self, x: Array, grid: Shape) -> Array:
        """The Fourier multiplier that best stands in for the typical Hessian near x."""
        zero = jnp.zeros(jax.eval_shape(lambda: to_fourier(x, grid)).shape)
        return total((t.curvature.mean() * t.gram_spectrum(x, grid) for t in self.terms), zero)

    def cosine_spectrum(self) -> Array:
        """The same in the cosine basis, for a block's linear terms. It broadcasts to `shape`."""
        parts = (cosine_spectrum(term.operator.gram_spectrum, self.shape) for term in self.terms)
        return total(t.curvature.mean() * part for t, part in zip(self.terms, parts, strict=True))

    def separates(self, term: Term, grid: Shape) -> bool:
        """Whether the term's Hessian is diagonal in the Fourier basis of `grid`."""
        return term.quadratic and term.uniform and term.operator.circulant and grid == self.shape

    def split_fourier(self, grid: Shape) -> tuple[Array, Array, "Energy"]:
        """(Q, g, rest), where the gradient's spectrum is Q x̂ + g plus that of `rest`."""
        zero = jnp.zeros(self.shape)
        separable = functools.partial(self.separates, grid=grid)
        diagonal = self.only(separable)
        slope = to_fourier(diagonal.gradient(zero), grid) if diagonal.terms else jnp.zeros(())
        return diagonal.spectrum(zero, grid), slope, self.without(separable)


def is_bound(term: Term) -> bool:
    """Whether the term is a box for x itself."""
    return term.box


def is_constraint(term: Term) -> bool:
    """Whether the term does nothing but confine its operator's output."""
    return term.potential.support is not None
