"""An invertible square root L of the priors' covariance: exact where they have one, else rough."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.covariances.vecchia import Vecchia
from jaxinv.energy.fitting import is_measured
from jaxinv.energy.layout import Layout
from jaxinv.energy.terms import Energy
from jaxinv.linalg.cosines import from_cosines, to_cosines


def triangular_root(block: Energy) -> Vecchia | None:
    """The whitening of a block that has nothing but one such term."""
    alone = len(block.terms) == 1 and block.terms[0].quadratic and block.terms[0].uniform
    operator = block.terms[0].operator if alone else None
    return operator if isinstance(operator, Vecchia) else None


def prior_blocks(energy: Energy) -> list[Energy]:
    believed = energy.without(is_measured)
    return [believed.conditional([name]) for name in energy.layout.names]


def rooted_terms(energy: Energy) -> Energy:
    """Those priors' terms whose root is exact."""
    pairs = zip(energy.layout.names, prior_blocks(energy), strict=True)
    names = [name for name, block in pairs if triangular_root(block)]
    return energy.without(is_measured).touching(names)


def is_exact(energy: Energy) -> bool:
    """Whether L Lᵀ is the priors' covariance itself."""
    apart = all(len(term.variables) == 1 for term in energy.without(is_measured).terms)
    return apart and all(
        triangular_root(block)
        or (block.terms and all(t.operator.pointwise and t.weight is None for t in block.terms))
        for block in prior_blocks(energy)
    )


def _sds(block: Energy, vague: Array) -> Array:
    if W := triangular_root(block):
        return jnp.exp(W.log_sds) / block.terms[0].scale
    if all(term.operator.pointwise for term in block.terms):
        precisions = block.gauss_newton_product(jnp.ones(block.shape))
        return jnp.where(precisions > 0, jnp.where(precisions > 0, precisions, 1) ** -0.5, vague)
    precisions = jnp.broadcast_to(block.cosine_spectrum(), block.shape)
    # What an improper prior leaves open is taken to be as wide as the widest that it sees.
    least = jnp.min(precisions, where=precisions > 1e-12 * precisions.max(), initial=jnp.inf)
    return jax.lax.rsqrt(jnp.maximum(precisions, least))


class PriorRoot(eqx.Module):
    """L = T diag(sds), where T keeps volumes. Its arrays are flat, and may have columns."""

    sds: Array
    whitenings: tuple[Vecchia | None, ...]
    cosines: tuple[bool, ...] = eqx.field(static=True)
    """For each block without a whitening, whether T is the cosine transform or the identity."""
    layout: Layout = eqx.field(static=True)

    @classmethod
    def of(cls, energy: Energy, vague: Array) -> Self:
        """`vague` has the sd of any element that no prior holds."""
        blocks, layout = prior_blocks(energy), energy.layout
        sds = layout.join(map(_sds, blocks, layout.split(vague).values())).ravel()
        cosines = (not all(term.operator.pointwise for term in b.terms) for b in blocks)
        return cls(sds, tuple(map(triangular_root, blocks)), tuple(cosines), layout)

    def _transformed(self, array: Array, *, transposed: bool = False, undo: bool = False) -> Array:
        found, columns = [], array.shape[1:]
        parts = jnp.split(array, self.layout.ends[:-1])
        for part, shape, W, cosines in zip(
            parts, self.layout.shapes, self.whitenings, self.cosines, strict=True
        ):
            part = part.reshape(*shape, *columns)
            if W is not None:
                part = W.swept(part, transposed=transposed, inverse=not undo)
            elif cosines:
                transform, power = (to_cosines, -0.5) if transposed or undo else (from_cosines, 0.5)
                part = (jax.vmap(transform, -1, -1) if columns else transform)(part)
                part *= (part.size // max(sum(columns), 1)) ** power
            found.append(part.reshape(-1, *columns))
        return jnp.concatenate(found)

    @property
    def exact(self) -> Array:
        """For each element, whether its block has a whitening."""
        return jnp.asarray(np.repeat([W is not None for W in self.whitenings], self.layout.sizes))

    def colour(self, white: Array) -> Array:
        return self._transformed((self.sds * white.T).T)

    def adjoint(self, gradient: Array) -> Array:
        return (self.sds * self._transformed(gradient, transposed=True).T).T

    def whiten(self, x: Array) -> Array:
        return self._transformed(x, undo=True) / self.sds
