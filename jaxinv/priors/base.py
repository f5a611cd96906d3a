"""What every prior offers, and priors that users write themselves."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
from jax import Array

from jaxinv import potentials
from jaxinv.energy.terms import Term
from jaxinv.expressions.unknown import as_parameter
from jaxinv.model.prior import Density, PriorOn
from jaxinv.operators import Function
from jaxinv.priors.draws import draw_from_prior
from jaxinv.support.checks import Shape, ShapeLike, as_shape
from jaxinv.support.pytree import as_pytree_function
from jaxinv.support.summands import Summands


class Prior(Density):
    """A density of a variable, whose shape it takes from the posterior.

    A subclass defines `terms(shape)`, and then works in every estimator.
    """

    def on(self, expression: Any) -> PriorOn:
        """The prior of that variable or expression. A model of one variable needs no `on`."""
        return PriorOn(self, expression)

    def sample(self, key: Array, shape: ShapeLike) -> Array:
        """One draw: direct where a formula exists, and otherwise the end of a Markov chain."""
        return draw_from_prior(self, key, as_shape(shape))


def as_alpha(alpha: Any) -> Any:
    alpha = as_parameter(alpha, "alpha")
    if alpha.ndim:
        raise ValueError(
            "`alpha` must be one number. To weight elements, use L1 or Cauchy with a transform "
            "such as Diagonal(weights) @ Differences(shape)."
        )
    return alpha


class Custom(Prior):
    """Any differentiable JAX function `log_density` of x; it may return an array of summands."""

    function: Callable[[Array], Array]

    def __init__(self, log_density: Callable[[Array], Array]) -> None:
        self.function = as_pytree_function(log_density, "log_density")

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return (Term(potentials.Negative(), Function(Summands(self.function), shape)),)


class Network(Prior):
    """exp(−Σ `energy(x)`), for an Equinox module that gives an energy or an array of them.

    Its weights are arguments, so new ones compile nothing.
    """

    network: Callable[[Array], Array]

    def __init__(self, energy: Callable[[Array], Array]) -> None:
        self.network = as_pytree_function(eqx.nn.inference_mode(energy), "energy")

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return (Term(potentials.Negative(), Function(Summands(self.network, -1), shape)),)
