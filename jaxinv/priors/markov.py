"""Markov random fields whose cliques are pairs of neighbours."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv import potentials
from jaxinv.energy.terms import Term
from jaxinv.expressions.algebra import is_symbolic, symbols
from jaxinv.operators.differences import Differences, differences_at
from jaxinv.operators.graph import EdgeDifferences
from jaxinv.priors.base import Prior, as_alpha
from jaxinv.priors.neighbourhoods import grid_offsets, weighted_edges
from jaxinv.support.checks import Shape, as_choice, as_inexact
from jaxinv.support.pytree import as_pytree_function


def _as_potential(potential: Any) -> potentials.Potential:
    if isinstance(potential, type):
        raise TypeError(f"`potential` must be an instance: write {potential.__name__}().")
    if potential is abs or potential is jnp.abs:  # its kink needs the prox that this class has
        return potentials.Absolute()
    if not isinstance(potential, potentials.Potential):
        potential = potentials.Elementwise(as_pytree_function(potential, "potential"))
    if potential.support is not None or potential.grouped:
        raise ValueError("`potential` must be a function of one difference, and not a bound.")
    if is_symbolic(potential):  # the posterior says what is wrong with that
        return potential
    if jax.eval_shape(potential.value, jax.ShapeDtypeStruct((2, 3), jnp.float32)).shape != (2, 3):
        raise ValueError("`potential` must give one value for each difference; do not sum them.")
    return potential


class MarkovField(Prior):
    """exp(−Σ wᵢⱼ φ(α (xⱼ − xᵢ))) over the pairs of neighbours i < j, each pair once.

    Args:
        neighbours: How many each pixel has (4 or 8; in 1-D 2, in 3-D 6 or 26). Or any graph on
            the flattened unknown: each site's list of neighbours, or its {neighbour: weight};
            an adjacency matrix of weights, dense or sparse; or a networkx graph, whose nodes in
            sorted order are the sites.
        potential: φ, a `potentials.Potential` or a JAX function applied to each element.
        alpha: One number, or `Unknown()`.
        boundary: `"free"` or `"periodic"`, for a count of neighbours.
    """

    alpha: Any
    potential: potentials.Potential
    graph: EdgeDifferences | None
    weights: Array | None
    count: int | None = eqx.field(static=True)
    boundary: str = eqx.field(static=True)

    def __init__(
        self, neighbours: Any, potential: Any, *, alpha: Any = 1.0, boundary: str = "free"
    ) -> None:
        self.alpha = as_alpha(alpha)
        self.potential = _as_potential(potential)
        self.count = int(neighbours) if isinstance(neighbours, Integral) else None
        boundaries = ("free",) if self.count is None else ("free", "periodic")
        self.boundary = as_choice(boundary, boundaries, "boundary")
        self.graph = self.weights = None
        if self.count is None:
            edges, weights, size = weighted_edges(neighbours)
            self.graph = EdgeDifferences(edges, (size,))
            self.weights = None if np.all(weights == 1) else as_inexact(weights, "neighbours")

    def _differences(self, shape: Shape) -> EdgeDifferences | Differences:
        if self.graph is None:
            offsets = grid_offsets(self.count or 0, shape)
            if self.boundary == "periodic" and min(shape) < 3:
                raise ValueError(f"boundary='periodic' needs 3 pixels along each axis of {shape}.")
            return differences_at(offsets, shape, self.boundary)
        if self.graph.input_shape != (math.prod(shape),):
            sites = self.graph.input_shape[0]
            raise ValueError(f"`neighbours` has {sites} sites, but x has shape {shape}.")
        return self.graph.reshaped(shape)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return (Term(self.potential, self._differences(shape), self.alpha, weight=self.weights),)

    def conditional(self, x: Any, site: int | tuple[int, ...]) -> Callable[[Any], Array]:
        """The log-density of one site given all the others, up to a constant.

        `site` is an index into x, or into x flattened. The function takes an array of values
        for that site, and reads only its neighbours in x.
        """
        for symbol in symbols(self):
            raise ValueError(f"A conditional needs a value for `{symbol.label}`.")
        x = as_inexact(x, "x")
        layout = (x.size,) if isinstance(site, Integral) else x.shape
        try:
            index = np.ravel_multi_index(tuple(np.atleast_1d(site)), layout)
        except (TypeError, ValueError):
            raise ValueError(f"`site` {site!r} is not an index into the shape {x.shape}.") from None
        near, far = np.asarray(self._differences(x.shape).edges)
        pairs = np.flatnonzero((near == index) != (far == index))
        signs = np.where(far[pairs] == index, 1, -1)
        others = x.ravel()[near[pairs] + far[pairs] - index]
        weights = 1 if self.weights is None else self.weights[pairs]

        def log_density(values: Any) -> Array:
            differences = signs * (as_inexact(values, "values")[..., None] - others)
            return -(weights * self.potential.value(self.alpha * differences)).sum(-1)

        return log_density
