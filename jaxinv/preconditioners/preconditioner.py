"""A linear change of variables, x = L w, under which a posterior is nearly round.

(L Lᵀ)⁻¹ is the mass matrix of Hamiltonian Monte Carlo, and preconditions L-BFGS and conjugate
gradients.
"""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.layout import Layout
from jaxinv.preconditioners.bases import Basis, BlockBasis, DenseBasis, joined_spectrum
from jaxinv.support.checks import Shape
from jaxinv.support.precision import placed


class Preconditioner(eqx.Module):
    """L multiplies coordinates by `gain`, and then each element by its scale, if it has one."""

    basis: Basis
    gain: Array
    scales: Array | None = None

    def _scaled(self, x: Array) -> Array:
        return x if self.scales is None else self.scales * x

    def push(self, coordinates: Array) -> Array:
        """L w, given `basis.encode(w)`; trajectories stay in that form."""
        return self._scaled(self.basis.point(self.gain * coordinates))

    def pull(self, gradient: Array) -> Array:
        """Lᵀ g, encoded."""
        return self.gain * self.basis.of_gradient(self._scaled(gradient))

    def spread(self) -> Array:
        """The sd of each element when w is white noise."""
        if isinstance(basis := self.basis, BlockBasis):
            return basis.layout.join(block.spread() for block in self.blocks())
        if (own := basis.spread()) is not None:
            return self._scaled(own)
        return self._scaled(jnp.sqrt(jnp.mean(self.gain**2)))

    def blocks(self) -> list["Preconditioner"]:
        if not isinstance(basis := self.basis, BlockBasis):
            return [self]
        gains = basis.spectra.split(self.gain).values()
        scales = basis.layout.split(self.scales).values()
        return list(map(Preconditioner, basis.parts, gains, scales))


@jax.jit
def pushed(preconditioner: Preconditioner, white: Array) -> Array:
    return preconditioner.push(preconditioner.basis.encode(white))


@jax.jit(static_argnums=1)
def _joined(blocks: Sequence[Preconditioner], layout: Layout) -> Preconditioner:
    basis = BlockBasis.of((block.basis for block in blocks), layout)
    scales = layout.join(1.0 if block.scales is None else block.scales for block in blocks)
    return Preconditioner(basis, joined_spectrum(basis, (b.gain for b in blocks)), scales)


def block_diagonal(blocks: Sequence[Preconditioner], layout: Layout) -> Preconditioner:
    return blocks[0] if layout.single else _joined(blocks, layout)


def from_factor(factor: np.ndarray, shape: Shape) -> Preconditioner:
    """With L as a dense matrix."""
    return Preconditioner(DenseBasis(shape, placed(factor / len(factor) ** 0.5)), placed(1.0))
