"""The posterior density: the product of likelihoods and priors."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.likelihoods import Likelihood, Measurement
from jaxinv.model.energy import Energy, Term, is_bound, total
from jaxinv.model.factor import Factor
from jaxinv.model.unknown import Unknown
from jaxinv.operators.parts import OnParts, from_parts, to_parts
from jaxinv.support.checks import Shape, as_finite, as_inexact, as_positive, is_traced, shaped


def _is_unknown(node: Any) -> bool:
    return isinstance(node, Unknown)


def _unknowns(tree: Any) -> list[Unknown]:
    return list(filter(_is_unknown, jax.tree.leaves(tree, is_leaf=_is_unknown)))


class Posterior(Factor):
    """π(x | data) ∝ exp(−U(x)), for one or more likelihoods and any number of priors.

    `energy(x)` is U and `log_density(x)` is −U. Both are pure, and work under `jit`, `grad` and
    `vmap`. With unknown parameters they take a dictionary of their values too, and include the
    normalisers and the hyperpriors.
    """

    factors: tuple[Factor, ...]
    shape: Shape = eqx.field(static=True)
    is_complex: bool = eqx.field(static=True)

    def __init__(self, *likelihoods_and_priors: Factor) -> None:
        factors: list[Factor] = []
        for factor in likelihoods_and_priors:
            if not isinstance(factor, Factor):
                raise TypeError(f"A posterior takes likelihoods and priors, not {factor!r}.")
            factors += factor.factors if isinstance(factor, Posterior) else [factor]
        operators = [factor.operator for factor in factors if isinstance(factor, Likelihood)]
        shapes = {operator.input_shape for operator in operators}
        if not shapes:
            raise ValueError("A posterior needs a likelihood, which fixes the unknown's shape.")
        if len(shapes) > 1:
            raise ValueError(f"The likelihoods disagree on the unknown's shape: {sorted(shapes)}.")
        (self.shape,) = shapes
        self.is_complex = any(operator.complex_input for operator in operators)
        self.factors = tuple(factors)
        jax.eval_shape(Posterior.as_energy, self)  # each factor checks that it fits the shape
        self._check_bounds()
        if self.unknowns:
            self._check_unknowns()
            self.factors = tuple(map(self._with_typical_values, factors))

    @property
    def likelihoods(self) -> tuple[Likelihood, ...]:
        return tuple(factor for factor in self.factors if isinstance(factor, Likelihood))

    @property
    def priors(self) -> tuple[Factor, ...]:
        return tuple(factor for factor in self.factors if not isinstance(factor, Likelihood))

    @property
    def unknowns(self) -> list[Unknown]:
        return _unknowns(self.factors)

    def given(self, hyperparameters: Mapping[str, Any]) -> "Posterior":
        """The posterior of x alone, with these values in place of unknown parameters."""

        def fill(node: Any) -> Any:
            if _is_unknown(node) and node.label in hyperparameters:
                return as_positive(hyperparameters[node.label], node.label)
            return node

        return jax.tree.map(fill, self, is_leaf=_is_unknown)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        terms = [term for factor in self.likelihoods for term in factor.terms(shape)]
        for prior in self.priors:
            for term in prior.terms(shape):
                if term.unknown is not None and self.is_complex:
                    term = term.replace(unknown=term.unknown.replace(count=2 * term.unknown.count))
                terms.append(term)
        return tuple(terms)

    def energy(self, x: Any, hyperparameters: Mapping[str, Any] | None = None) -> Array:
        """U(x): −log posterior density, less what depends on neither x nor a parameter."""
        energy = super().energy(shaped(as_inexact(x, "x"), self.shape, "x"), hyperparameters)
        values = hyperparameters or {}
        hyperpriors = total(
            u.log_prior(as_inexact(values[u.label], u.label)) for u in self.unknowns
        )
        return jnp.where(energy < jnp.inf, energy - hyperpriors, energy)

    def as_energy(self) -> Energy:
        """The model as solvers see it: over a real array, laid out by `to_real`."""
        terms = self.terms(self.shape)
        if self.is_complex:
            terms = tuple(term.replace(operator=OnParts(term.operator)) for term in terms)
        return Energy(terms, (2, *self.shape) if self.is_complex else self.shape)

    def to_real(self, x: Any, name: str = "x") -> Array:
        x = shaped(as_finite(x, name), self.shape, name)
        if jnp.iscomplexobj(x) and not self.is_complex:
            raise TypeError(f"`{name}` is complex, but the unknown is real.")
        return to_parts(x) if self.is_complex else x

    def from_real(self, x: Any) -> Array:
        return from_parts(jnp.asarray(x)) if self.is_complex else jnp.asarray(x)

    def _supports(self) -> list[tuple[Any, Any]]:
        """The bounds that priors set. Only those priors' terms are computed."""
        bounding = [
            prior
            for prior in self.priors
            if any(map(is_bound, jax.eval_shape(lambda p: p.terms(self.shape), prior)))
        ]
        terms = [term for prior in bounding for term in prior.terms(self.shape)]
        return [term.potential.support for term in terms if term.potential.support is not None]

    def _check_bounds(self) -> None:
        supports = self._supports()
        if supports and self.is_complex:
            raise ValueError("Bounds need a real unknown, but a likelihood makes it complex.")
        if not any(map(is_traced, jax.tree.leaves(supports))) and any(
            np.any(np.asarray(lower) > np.asarray(upper))
            for lower, _ in supports
            for _, upper in supports
        ):
            raise ValueError("The priors' bounds leave no value possible: `lower` exceeds `upper`.")

    def _check_unknowns(self) -> None:
        names = [unknown.label for unknown in self.unknowns]
        if len(set(names)) < len(names):
            raise ValueError(f"Two unknowns share a name in {names}: use Unknown(name=...).")
        for unknown in jax.eval_shape(Posterior.as_energy, self).unknowns:
            if not unknown.count:
                raise ValueError(
                    f"`{unknown.label}` cannot be inferred: its normaliser is not known. "
                    "That needs a transform of known rank, or some observed data."
                )
        in_priors = _unknowns(self.priors)
        supports = self._supports()
        cone = all(
            is_traced(bound) or np.isin(bound, (0, np.inf, -np.inf)).all()
            for bound in jax.tree.leaves(supports)
        )
        if in_priors and not (cone and len(self.priors) - len(supports) == 1):
            raise ValueError(
                f"`{in_priors[0].label}` cannot be inferred: beside any prior other than "
                "Positive(), its normaliser is not known. Give it a value, or drop the other prior."
            )

    def _with_typical_values(self, factor: Factor) -> Factor:
        """Centre the default hyperpriors on the scale that the data suggest."""
        if not _unknowns(factor):
            return factor
        if isinstance(factor, Measurement):
            scale = 30 / _spread(factor)
        else:
            measured = [f for f in self.likelihoods if isinstance(f, Measurement)]
            scale = 4 / _unknown_spread(measured[0]) if measured else jnp.ones(())
        (term,) = (term for term in factor.terms(self.shape) if term.unknown is not None)
        typical = jnp.mean(scale / term.scale) ** (1 / term.power)
        return jax.tree.map(
            lambda node: node.replace(typical=typical) if _is_unknown(node) else node,
            factor,
            is_leaf=_is_unknown,
        )


def _spread(measurement: Measurement) -> Array:
    seen = None if measurement.observed is None else measurement.observed > 0
    spread = jnp.std(measurement.data, where=seen)
    return jnp.where(spread > 0, spread, jnp.maximum(jnp.abs(measurement.data).max(), 1e-30))


@jax.jit
def _unknown_spread(measurement: Measurement) -> Array:
    """Roughly how much x varies: the size of the multiple of Aᵀy that best fits the data."""
    operator = measurement.operator
    start = jnp.ones(operator.input_shape, complex if operator.complex_input else float)
    output, pullback = operator.linearised(start)
    direction = pullback(measurement.expected_output().astype(output.dtype))
    direction /= jnp.abs(direction).max()
    change = jax.jvp(operator, (start,), (direction,))[1]
    fit = jnp.vdot(change, measurement.expected_output()).real / jnp.vdot(change, change).real
    spread = jnp.abs(fit) * jnp.sqrt(jnp.mean(jnp.abs(direction) ** 2)) / 2
    return jnp.where(spread > 0, spread, 1)
