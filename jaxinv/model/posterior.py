"""The posterior density: the product of likelihoods and priors."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.claims import require_true_claims
from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.layout import Layout
from jaxinv.energy.parameters import Parameters
from jaxinv.energy.terms import Energy, Term, total
from jaxinv.expressions.algebra import Applied, Variable, given, is_expression, symbols
from jaxinv.expressions.unknown import Unknown, map_unknowns
from jaxinv.model import checks, naming, typical
from jaxinv.model.factor import UNNAMED, Factor, by_name, energy_of
from jaxinv.model.likelihood import Likelihood
from jaxinv.model.lowering import find_fields, lowered, variables
from jaxinv.model.prior import Density, PriorOn
from jaxinv.potentials import Logarithm
from jaxinv.support.checks import Shape, as_finite, as_positive, shaped
from jaxinv.support.pytree import replaced


def _unnamed(likelihoods: list[Likelihood]) -> Variable | None:
    """The variable of the likelihoods that are given a plain operator."""
    operators = [each.operator for each in likelihoods if not is_expression(each.operator)]
    shapes = {operator.input_shape for operator in operators}
    if len(shapes) > 1:
        raise ValueError(f"The likelihoods disagree on the unknown's shape: {sorted(shapes)}.")
    is_complex = any(operator.complex_input for operator in operators)
    return Variable(UNNAMED, shapes.pop(), complex=is_complex) if shapes else None


class Posterior(Factor):
    """π(x | data) ∝ exp(−U(x)), for one or more likelihoods and any number of priors.

    `energy(x)` is U and `log_density(x)` is −U. Both are pure, and work under `jit`, `grad` and
    `vmap`. With several variables, x is a dictionary by name. Unknown parameters take their values
    from it or from a second one; U then includes the normalisers and the hyperpriors.
    """

    factors: tuple[Factor, ...]
    _normalisers: tuple[Term, ...]
    """Kept, since a rank may not be found under a transformation."""

    def __init__(self, *likelihoods_and_priors: Factor) -> None:
        factors: list[Factor] = []
        for factor in likelihoods_and_priors:
            if not isinstance(factor, Factor):
                raise TypeError(f"A posterior takes likelihoods and priors, not {factor!r}.")
            factors += factor.factors if isinstance(factor, Posterior) else [factor]
        self.factors = tuple(factors)
        if not self.likelihoods:
            raise ValueError("A posterior needs a likelihood, which fixes the unknown's shape.")
        self.factors = naming.named(self.factors, variables(self.terms()))
        self.factors = tuple(map(self._adapted, self.factors))
        self._normalisers = tuple(
            term for factor in (*self.likelihoods, *self._bound_priors)
            for term in factor.normalisers(())
        )  # fmt: skip
        checks.require_normalised(self._bound_priors)
        energy = self.as_energy()  # each factor checks that it fits the shape
        require_true_claims(energy)
        checks.require_room(self.terms())
        if self.unknowns:
            self._set_typical_values()
            energy = given(self.as_energy(), typical.first_guesses(self.terms(), self.fields))
        checks.require_explained(energy, self.names_variables or self.is_complex)

    def _adapted(self, factor: Factor) -> Factor:
        if not isinstance(prior := _plain(factor), Density):
            return factor

        def spread() -> Any:
            subject = self._bound_priors[self.priors.index(factor)].expression
            if not isinstance(subject, Variable):
                return None
            return typical.spread(subject.name, self.terms(), self.likelihoods, self.fields)

        adapted = prior.adapted(spread)
        return adapted if factor is prior else replaced(factor, prior=adapted)

    def _set_typical_values(self) -> None:
        for unknown in self.unknowns:
            if unknown.typical is None:
                value = typical.typical_value(unknown, self.terms(), self.likelihoods, self.fields)
                self.factors, self._normalisers = map_unknowns(
                    lambda u: u.replace(typical=value) if u.label == unknown.label else u,  # noqa: B023
                    (self.factors, self._normalisers),
                )

    @property
    def likelihoods(self) -> tuple[Likelihood, ...]:
        return tuple(factor for factor in self.factors if isinstance(factor, Likelihood))

    @property
    def priors(self) -> tuple[Factor, ...]:
        return tuple(factor for factor in self.factors if not isinstance(factor, Likelihood))

    @property
    def unknowns(self) -> list[Unknown]:
        return naming.unknowns(self.factors)

    @property
    def variables(self) -> dict[str, Variable]:
        """By name, those inside operators too."""
        return variables(self.terms())

    @property
    def fields(self) -> dict[str, Variable]:
        """The variables that are no parameters. The first is what a result's own `mean` is of."""
        found = find_fields(self.terms())
        if not found:
            raise ValueError("The model has no variable to infer: use a Variable or an operator.")
        return dict(sorted(found.items(), key=lambda item: item[0] != UNNAMED))

    @property
    def shape(self) -> Shape:
        """Of the first variable."""
        return next(iter(self.fields.values())).shape

    @property
    def is_complex(self) -> bool:
        return next(iter(self.fields.values())).complex

    @property
    def names_variables(self) -> bool:
        """Whether the user has named any, so that functions of them take a dictionary."""
        return bool(variables(self.factors))

    def _measured_terms(self) -> list[Term]:
        x = _unnamed(list(self.likelihoods))
        return [
            term.replace(
                operator=term.operator
                if is_expression(term.operator)
                else Applied(term.operator, x),
                likelihood=index,
            )
            for index, factor in enumerate(self.likelihoods)
            for term in factor.terms(x.shape if x else ())
        ]

    @property
    def _bound_priors(self) -> list[PriorOn]:
        fields = find_fields(self._measured_terms())
        subject = fields.get(UNNAMED) or (next(iter(fields.values())) if len(fields) == 1 else None)
        for prior in self.priors:
            if subject is None and not isinstance(prior, PriorOn):
                raise ValueError(
                    f"Say which of {list(fields)} {type(prior).__name__} is for, with `.on(...)`."
                )
        return [p if isinstance(p, PriorOn) else PriorOn(p, subject) for p in self.priors]

    def terms(self, shape: Shape = ()) -> tuple[Term, ...]:
        """Of all its factors, on expressions."""
        priors = (term for prior in self._bound_priors for term in prior.terms(shape))
        return (*self._measured_terms(), *priors)

    def normalisers(self, shape: Shape = ()) -> tuple[Term, ...]:
        return self._normalisers

    def given(self, values: Mapping[str, Any]) -> "Posterior":
        """The posterior of the rest, with these values in place of parameters or variables."""
        known = {}
        for symbol in symbols(self.factors):
            if (name := symbol.label) in values:
                check = as_positive if symbol.positive else as_finite
                value = check(values[name], name, exact=True)
                known[name] = value if symbol.positive else shaped(value, symbol.shape, name)
        factors = (f for f in given(self.factors, known) if not isinstance(_subject(f), _ARRAYS))
        return Posterior(*factors)

    def energy(self, x: Any, hyperparameters: Mapping[str, Any] | None = None) -> Array:
        """U(x): −log posterior density, less what depends on nothing unknown."""
        values = by_name(x, hyperparameters, next(iter(self.fields)))
        energy = energy_of((*self.terms(), *self._normalisers), values)
        hyperpriors = total(u.log_prior(values[u.label]) for u in self.unknowns)
        return jnp.where(energy < jnp.inf, energy - hyperpriors, energy)

    def as_energy(self) -> Energy:
        """The model as solvers see it: over one real array, with expressions for parameters."""
        return lowered(self.terms(), self.fields)

    def standardised(self, starts: Mapping[str, Any] | None = None) -> Standardised:
        """`as_energy` in the coordinates in which solvers work, about these values if any."""
        parameters, relative = self._parameters(starts or {})

        def standardise() -> Standardised:
            return Standardised.of(given(self.as_energy(), relative), parameters)

        model = standardise()
        whitens = any(_plain(factor).whitens for factor in self.factors)
        if whitens and (model.origin.any() or model.expects_far):
            with jax.enable_x64(True):  # whitening the data is the one step that rounds them
                precise = standardise()
            model = dataclasses.replace(model, exact=precise.exact, symbolic=precise.symbolic)
        return model

    def _parameters(self, starts: Mapping[str, Any]) -> tuple[Parameters, dict[str, Any]]:
        """And each Unknown as a multiple of itself, which puts it in units of its start."""
        terms, fields = self.terms(), self.fields
        own = [t for t in terms if not variables(t.operator).keys() & fields.keys()]
        coordinates: dict[str, Any] = {
            u.label: typical.positive_coordinate(u, starts.get(u.label)) for u in self.unknowns
        }
        relative = {
            u.label: coordinates[u.label].start * u.replace(prior=None, typical=None)
            for u in self.unknowns
        }
        size = sum(field.size for field in fields.values())
        for name, variable in variables(terms).items():
            if name not in fields:
                coordinates[name] = typical.confined_coordinate(
                    variable, own, starts.get(name), size
                )
        shapes = tuple(np.shape(coordinate.start) for coordinate in coordinates.values())

        def in_units(term: Term) -> Term:
            # The logarithm of a multiple differs by a constant, and the multiple may be extreme.
            plain = isinstance(term.potential, Logarithm) and _is_power(term.operator)
            return term if plain else given(term, relative)

        free = (t for t in own if not (t.box and isinstance(t.operator, Variable)))
        terms = tuple(map(in_units, (*free, *self._normalisers)))
        layout = Layout(tuple(coordinates), shapes)
        return Parameters(tuple(coordinates.values()), terms, layout), relative


_ARRAYS = (np.ndarray, np.generic, jax.Array)


def _is_power(expression: Any) -> bool:
    return isinstance(getattr(expression, "base", expression), Unknown)


def _plain(factor: Factor) -> Factor:
    return factor.prior if isinstance(factor, PriorOn) else factor


def _subject(factor: Any) -> Any:
    return getattr(factor, "expression", getattr(factor, "operator", None))
