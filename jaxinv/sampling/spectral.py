"""Direct draws of a block whose conditional is Gaussian, and diagonal in a fast basis."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.energy.terms import Energy
from jaxinv.preconditioners.bases import Basis, CosineBasis, FourierBasis, PixelBasis
from jaxinv.sampling.kernel import Info, Kernel, Steadiness
from jaxinv.support.precision import placed


def _basis(energy: Energy) -> Basis | None:
    terms = energy.terms
    if not (energy.layout.single and all(term.quadratic for term in terms)):
        return None
    if all(term.operator.pointwise for term in terms):
        return PixelBasis(energy.shape)
    if all(term.uniform and term.operator.circulant for term in terms):
        return FourierBasis(energy.shape, energy.shape)
    if all(term.uniform and term.operator.dct_diagonal for term in terms):
        return CosineBasis(energy.shape)
    return None


def admits(energy: Energy, steady: Steadiness) -> bool:
    # A blur is diagonal in cosines only while its PSF is symmetric.
    basis = _basis(energy)
    return basis is not None and (all(steady.hessians) or not isinstance(basis, CosineBasis))


class Spectral(Kernel):
    name = "spectral"
    shortest = longest = 1

    basis: Basis

    @classmethod
    def build(cls, energy: Energy, centre: Array, steady: Steadiness) -> Self:
        return cls(placed(1.0), _basis(energy))  # type: ignore[arg-type]

    def _precisions(self, energy: Energy, x: Array) -> Array:
        if isinstance(self.basis, PixelBasis):
            return energy.gauss_newton_product(jnp.ones_like(x))
        if isinstance(self.basis, FourierBasis):
            return energy.spectrum(x, x.shape)
        return energy.cosine_spectrum()

    def step(self, key: Array, state: Array, energy: Energy, jitter: Array) -> tuple[Array, Info]:
        basis, precisions = self.basis, self._precisions(energy, state)
        noise = basis.encode(jax.random.normal(key, basis.latent_shape))
        newton = basis.of_gradient(energy.gradient(state)) * (1 / precisions)
        x = state + basis.point(noise * jax.lax.rsqrt(precisions) - newton)
        return x, Info(jnp.ones(()), jnp.array(False))
