"""The largest eigenvalue of a matrix known only by its products."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.support.checks import Shape
from jaxinv.support.hashing import hashed_uniform

_MARGIN = 1.05


def eigenvalue_bound(
    product: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    shape: Shape,
    steps: int = 20,
) -> Array:
    """Just above the largest eigenvalue of `precondition` ∘ `product`, by Lanczos's method.

    Both must be symmetric, and `precondition` positive definite.
    """

    def normalised(residual: Array) -> tuple[Array, Array, Array]:
        direction = precondition(residual)
        norm = jnp.sqrt(jnp.maximum(jnp.sum(residual * direction), 1e-30))
        return residual / norm, direction / norm, norm

    def step(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        earlier, residual = carry
        basis, direction, norm = normalised(residual)
        image = product(direction) - norm * earlier
        diagonal = jnp.sum(image * direction)
        return (basis, image - diagonal * basis), jnp.stack([diagonal, norm])

    start = hashed_uniform(jnp.array([1, 2], jnp.uint32), shape) - 0.5
    _, entries = jax.lax.scan(step, (jnp.zeros(shape), start), length=steps)
    tridiagonal = jnp.diag(entries[:, 0]) + jnp.diag(entries[1:, 1], -1)
    return _MARGIN * jnp.linalg.eigvalsh(tridiagonal, symmetrize_input=False)[-1]
