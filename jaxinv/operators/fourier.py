"""Samples of k-space, as in MRI."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.operators.base import Operator
from jaxinv.operators.pointwise import Mask
from jaxinv.support.checks import Shape, as_finite


def centred(transform: Any, array: Array, rank: int) -> Array:
    """An orthonormal `fftn` or `ifftn` of the last `rank` axes, with both origins at n // 2."""
    axes = tuple(range(-rank, 0))
    return jnp.fft.fftshift(
        transform(jnp.fft.ifftshift(array, axes), axes=axes, norm="ortho"), axes
    )


class Fourier(Operator):
    """`k[..., mask]`, where k is the centred, orthonormal transform of a complex unknown.

    The unknown is shaped like `mask`, and the output is (m,). With sensitivity maps `coils`, of
    shape (coils, *mask.shape), k is the transform of `coils * x` and the output is (coils, m).
    """

    sampling: Mask
    coils: Array | None
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, mask: Any, *, coils: Any = None) -> None:
        self.sampling = Mask(mask)
        self.input_shape, self.output_shape = self.sampling.input_shape, self.sampling.output_shape
        self.coils = None if coils is None else as_finite(coils, "coils")
        if self.coils is not None:
            if self.coils.shape[1:] != self.input_shape or not self.coils.size:
                raise ValueError(
                    f"`coils` has shape {self.coils.shape}, but it needs one map of the mask's "
                    f"shape {self.input_shape} for each coil, stacked first."
                )
            self.output_shape = (len(self.coils), *self.output_shape)

    def _encode(self, image: Array) -> Array:
        return self.sampling.apply(centred(jnp.fft.fftn, image, image.ndim))

    def _decode(self, samples: Array) -> Array:
        return centred(jnp.fft.ifftn, self.sampling.apply_adjoint(samples), len(self.input_shape))

    @jax.jit
    def apply(self, x: Array) -> Array:
        if self.coils is None:
            return self._encode(x)
        return jax.vmap(self._encode)(self.coils * x[None])

    @jax.jit
    def apply_adjoint(self, y: Array) -> Array:
        if self.coils is None:
            return self._decode(y)
        return (self.coils.conj() * jax.vmap(self._decode)(y)).sum(axis=0)

    @property
    def complex_input(self) -> bool:
        return True

    @property
    def rank(self) -> int | None:
        return self.sampling.rank if self.coils is None else None
