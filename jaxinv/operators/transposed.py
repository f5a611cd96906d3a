"""Make autodiff use a hand-written adjoint."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.support.checks import Shape

LinearMap = Callable[[Array], Array]


def with_transpose(forward: LinearMap, transpose: LinearMap, x: Array, shape: Shape) -> Array:
    """`forward(x)`, of the given shape, for a linear map that autodiff must not look into.

    `custom_linear_solve` is JAX's one public way to declare a transpose that survives `jvp`,
    `grad`, `vmap` and `linear_transpose` alike. It takes square maps, hence the padding, and it
    needs the matrix that is being inverted only for derivatives in that matrix's entries.
    """
    size = max(x.size, math.prod(shape))

    def padded(array: Array) -> Array:
        return jnp.pad(array.ravel(), (0, size - array.size))

    def cut(vector: Array, to: Shape) -> Array:
        return vector[: math.prod(to)].reshape(to)

    result = jax.lax.custom_linear_solve(
        lambda vector: vector,
        padded(x),
        solve=lambda _, vector: padded(forward(cut(vector, x.shape))),
        transpose_solve=lambda _, vector: padded(transpose(cut(vector, shape))),
    )
    return cut(result, shape)
