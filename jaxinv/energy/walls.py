"""A change of variables that keeps unconstrained moves inside a box."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

SOFTNESS = 0.7
"""In posterior sds."""
_TINY = 1e-12
"""In units of the softness: nearer to a wall than any draw is likely to be."""


class SoftWalls(eqx.Module):
    """Maps all real z into the box. A few times `softness` inside it, the map is the identity,

    so a mass matrix made for x stays apt. Bounds may be infinite, or equal.
    """

    lower: Any
    upper: Any
    softness: Any

    def _excesses(self, z: Array) -> tuple[Array, Array]:
        return (self.lower - z) / self.softness, (z - self.upper) / self.softness

    def inside(self, z: Array) -> Array:
        below, above = (jnp.log1p(jnp.exp(-jnp.abs(excess))) for excess in self._excesses(z))
        x = jnp.clip(z, self.lower, self.upper) + self.softness * (below - above)
        return jnp.clip(x, self.lower, self.upper)

    def outside(self, x: Array) -> Array:
        """The inverse of `inside`; finite even on a wall."""
        below, above = (
            jnp.log(jnp.maximum(-jnp.expm1(excess), _TINY)) for excess in self._excesses(x)
        )
        return x + self.softness * (below - above)

    def slope(self, z: Array) -> Array:
        below, above = map(jax.nn.sigmoid, self._excesses(z))
        return (1 - below) * (1 - above) * -jnp.expm1((self.lower - self.upper) / self.softness)

    def energies(self, z: Array) -> Array:
        """−log of the map's derivative, up to a constant."""
        below, above = self._excesses(z)
        return jax.nn.softplus(below) + jax.nn.softplus(above)

    def pull_back(self, z: Array, gradient: Array) -> Array:
        """The gradient in z of U(inside(z)) + `energies`, given U's gradient in x."""
        below, above = map(jax.nn.sigmoid, self._excesses(z))
        return self.slope(z) * gradient + (above - below) / self.softness
