"""The extreme eigenvalues of a symmetric matrix known only by its products, by Lanczos's method."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.support.checks import Shape
from jaxinv.support.hashing import hashed_uniform

_MARGIN = 1.05


def lanczos_step(
    product: Callable, precondition: Callable, earlier: Any, residual: Any
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """The next (earlier, residual), and the tridiagonal's entries on and left of its diagonal.

    The arrays are JAX's, or NumPy's for float64 on the host. The first `earlier` is zero.
    """
    direction = precondition(residual)
    # Once the residual vanishes, a floor well clear of underflow keeps the steps finite.
    norm = (residual * direction).sum().clip(1e8 * np.finfo(residual.dtype).tiny) ** 0.5
    basis, direction = residual / norm, direction / norm
    image = product(direction) - norm * earlier
    diagonal = (image * direction).sum()
    return (basis, image - diagonal * basis), (diagonal, norm)


def eigenvalue_bound(
    product: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    shape: Shape,
    steps: int = 20,
) -> Array:
    """Just above the largest eigenvalue of `precondition` ∘ `product`.

    Both must be symmetric, and `precondition` positive definite.
    """
    start = hashed_uniform(jnp.array([1, 2], jnp.uint32), shape) - 0.5
    _, (diagonal, norms) = jax.lax.scan(
        lambda carry, _: lanczos_step(product, precondition, *carry),
        (jnp.zeros(shape), start),
        length=steps,
    )
    tridiagonal = jnp.diag(diagonal) + jnp.diag(norms[1:], -1)
    return _MARGIN * jnp.linalg.eigvalsh(tridiagonal, symmetrize_input=False)[-1]
