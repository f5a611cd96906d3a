"""What every prior offers, and priors that users write themselves."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxinv import potentials
from jaxinv.energy.terms import Term
from jaxinv.expressions.unknown import Unknown, as_parameter
from jaxinv.model.factor import Factor
from jaxinv.operators import Function, Operator
from jaxinv.support.checks import Shape, ShapeLike, as_shape
from jaxinv.support.pytree import as_pytree_function


class Prior(Factor):
    """A density of the unknown, whose shape it takes from the posterior.

    A subclass defines `terms(shape)`, and then works in every estimator.
    """

    def sample(self, key: Array, shape: ShapeLike) -> Array:
        """One draw: direct where a formula exists, and otherwise the end of a Markov chain."""
        from jaxinv.priors.draws import draw_from_prior

        return draw_from_prior(self, key, as_shape(shape))


def as_alpha(alpha: Any) -> Array | Unknown:
    alpha = as_parameter(alpha, "alpha")
    if not isinstance(alpha, Unknown) and alpha.ndim:
        raise ValueError(
            "`alpha` must be one number. To weight elements, use L1 or Cauchy with a transform "
            "such as Diagonal(weights) @ Differences(shape)."
        )
    return alpha


def penalty(
    potential: potentials.Potential, operator: Operator, alpha: Array | Unknown, power: float = 1
) -> Term:
    """The term Σ φ(alpha ** power · A x), with its normaliser if `alpha` is unknown."""
    if isinstance(alpha, Unknown) and alpha.count is None:
        alpha = alpha.counting(operator.rank)
    return Term(potential, operator).scaled_by(alpha, power)


class Custom(Prior):
    """Any differentiable JAX function `log_density` of x; it may return an array of summands."""

    function: Callable[[Array], Array]

    def __init__(self, log_density: Callable[[Array], Array]) -> None:
        self.function = as_pytree_function(log_density, "log_density")

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return (Term(potentials.Negative(), Function(self.function, shape)),)
