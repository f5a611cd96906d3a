"""Tests whether an operator is as linear as it says."""

import jax
import numpy as np

from jaxinv.operators.base import Operator
from jaxinv.support.checks import Shape, is_traced

_SCALES = 2.0 ** np.array([-10, 10, 20, 40, 80])
"""A map may saturate, or bend, only at values far from 1."""
_TOLERANCE = 1e-2
"""Loose enough for an iterative solver inside the map."""

applied, adjoint_applied = jax.jit(Operator.__call__), jax.jit(Operator.adjoint)


def probe(rng: np.random.Generator, shape: Shape, is_complex: bool = False) -> np.ndarray:
    """White noise, of the working precision."""
    noise: np.ndarray = rng.standard_normal(shape)
    noise = noise + 1j * rng.standard_normal(shape) if is_complex else noise
    return noise.astype(jax.dtypes.canonicalize_dtype(noise.dtype))


def agree(found: object, expected: object, tolerance: float = _TOLERANCE) -> bool:
    found, expected = np.asarray(found, complex), np.asarray(expected, complex)
    return bool(np.abs(found - expected).max() <= tolerance * np.abs(expected).max())


def acts_linearly(operator: Operator) -> bool:
    """Whether sums and multiples pass through it. Under a transformation it is taken on trust."""
    rng = np.random.default_rng(0)
    a, b = (probe(rng, operator.input_shape, operator.complex_input) for _ in range(2))
    of_a = applied(operator, a)
    if is_traced(of_a):
        return True

    def response(x: np.ndarray) -> np.ndarray:
        return np.asarray(applied(operator, x.astype(a.dtype)), complex)

    of_a = np.asarray(of_a, complex)
    scaled = [response(scale * a) / scale for scale in _SCALES]
    return (
        not response(0 * a).any()
        and agree(response(a - 2 * b), of_a - 2 * response(b))
        and all(agree(output, of_a) for output in scaled if np.isfinite(output).all())
    )
