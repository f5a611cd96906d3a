"""The posterior density: the product of likelihoods and priors."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.claims import require_true_claims
from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.fitting import data_spread, unexplained, unknown_spread
from jaxinv.energy.terms import Energy, Term, is_bound, total
from jaxinv.expressions.unknown import Unknown
from jaxinv.likelihoods import Likelihood, Measurement
from jaxinv.model.factor import Factor
from jaxinv.operators.general import parts_of
from jaxinv.operators.linearity import applied
from jaxinv.operators.parts import OnParts
from jaxinv.potentials import Square
from jaxinv.support.checks import (
    Shape,
    as_finite,
    as_inexact,
    as_positive,
    has_tracers,
    is_traced,
    shaped,
)

_UNEXPLAINED = 3.0
"""Residuals of so many times the noise are no accident of a roughly stated noise level."""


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
        energy = self.as_energy()  # each factor checks that it fits the shape
        require_true_claims(energy)
        supports: list[Any] = [term.potential.support for term in energy.only(is_bound).terms]
        self._check_bounds(supports)
        if self.unknowns:
            self._check_unknowns(energy, supports)
            self.factors = tuple(map(self._with_typical_values, factors))
            energy = self.as_energy()
        self._check_real_unknown(energy)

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
                return as_positive(hyperparameters[node.label], node.label, exact=True)
            return node

        return jax.tree.map(fill, self, is_leaf=_is_unknown)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        terms = [
            term.replace(likelihood=index)
            for index, factor in enumerate(self.likelihoods)
            for term in factor.terms(shape)
        ]
        for prior in self.priors:
            for term in prior.terms(shape):
                if term.unknown is not None and self.is_complex:
                    term = term.replace(unknown=term.unknown.counting(2 * term.unknown.count))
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

    def standardised(self) -> Standardised:
        """`as_energy` in the coordinates in which solvers work."""
        model = Standardised.of(self.as_energy())
        whitens = any(getattr(factor, "covariance", None) is not None for factor in self.factors)
        if whitens and (model.origin.any() or model.expects_far):
            with jax.enable_x64(True):  # whitening the data is the one step that rounds them
                model = dataclasses.replace(model, exact=Standardised.of(self.as_energy()).exact)
        return model

    def to_real(self, x: Any, name: str = "x") -> np.ndarray:
        x = shaped(as_finite(x, name, exact=True), self.shape, name)
        if np.iscomplexobj(x) and not self.is_complex:
            raise TypeError(f"`{name}` is complex, but the unknown is real.")
        return np.stack([x.real, x.imag]) if self.is_complex else np.asarray(x)

    def from_real(self, x: np.ndarray) -> np.ndarray:
        return x[0] + 1j * x[1] if self.is_complex else x

    def _check_bounds(self, supports: list[tuple[Any, Any]]) -> None:
        if supports and self.is_complex:
            raise ValueError("Bounds need a real unknown, but a likelihood makes it complex.")
        if not has_tracers(supports) and any(
            np.any(np.asarray(lower) > np.asarray(upper))
            for lower, _ in supports
            for _, upper in supports
        ):
            raise ValueError("The priors' bounds leave no value possible: `lower` exceeds `upper`.")

    def _check_unknowns(self, energy: Energy, supports: list[tuple[Any, Any]]) -> None:
        names = [unknown.label for unknown in self.unknowns]
        if len(set(names)) < len(names):
            raise ValueError(f"Two unknowns share a name in {names}: use Unknown(name=...).")
        for unknown in energy.unknowns:
            if not is_traced(unknown.count) and not unknown.count:
                raise ValueError(
                    f"`{unknown.label}` cannot be inferred: its normaliser is not known. "
                    "That needs a transform of known rank, or some observed data."
                )
        in_priors = _unknowns(self.priors)
        cone = all(
            is_traced(bound) or np.isin(bound, (0, np.inf, -np.inf)).all()
            for bound in jax.tree.leaves(supports)
        )
        if in_priors and not (cone and len(self.priors) - len(supports) == 1):
            raise ValueError(
                f"`{in_priors[0].label}` cannot be inferred: beside any prior other than "
                "Positive(), its normaliser is not known. Give it a value, or drop the other prior."
            )

    def _check_real_unknown(self, energy: Energy) -> None:
        """A Function does not show whether it is meant for a complex x, but its data may."""
        undeclared = energy.only(
            lambda term: (
                term.likelihood is not None
                and term.operator.linear
                and term.operator.complex_output
                and any(getattr(A, "takes_complex", True) is None for A in parts_of(term.operator))
            )
        )
        if self.is_complex or not undeclared.terms or has_tracers(energy):
            return
        with jax.ensure_compile_time_eval():
            if has_tracers([applied(t.operator, np.zeros(self.shape)) for t in undeclared.terms]):
                return
            size = float(unexplained(Standardised.of(undeclared).typical))
        if size > _UNEXPLAINED:
            raise ValueError(
                f"No real unknown explains these complex data: it leaves {size:.3g} times the "
                "noise. Say what the unknown is, with Function(..., complex=True) or complex=False."
            )

    def _with_typical_values(self, factor: Factor) -> Factor:
        """Centre the default hyperpriors on the scale that the data suggest."""
        if not _unknowns(factor):
            return factor
        if isinstance(factor, Measurement):
            scale = 30 / data_spread(factor.data, factor.observed)
        else:
            measured = [f for f in self.likelihoods if isinstance(f, Measurement)]
            scale = 4 / unknown_spread(_plain_term(measured[0])) if measured else 1.0
        (term,) = (term for term in factor.terms(self.shape) if term.unknown is not None)
        typical = (scale / np.ones(()) / term.scale).mean() ** (1 / term.power)
        return jax.tree.map(
            lambda node: node.replace(typical=typical) if _is_unknown(node) else node,
            factor,
            is_leaf=_is_unknown,
        )


def _plain_term(measurement: Measurement) -> Term:
    """A square about the output that would explain the data, whatever their noise."""
    target = measurement.expected_output()
    return Term(Square(), measurement.operator, offset=-target, weight=measurement.observed)
