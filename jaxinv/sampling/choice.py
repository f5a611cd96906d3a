"""Which blocks move together, and by which kernel."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.csgraph
from jax import Array

from jaxinv.energy.terms import Energy, is_bound, is_constraint
from jaxinv.energy.widths import signs
from jaxinv.expressions.algebra import is_symbolic
from jaxinv.preconditioners.low_rank import has_few_data, informed_at, may_have_low_rank
from jaxinv.preconditioners.preconditioner import Preconditioner
from jaxinv.preconditioners.structural import conditioning, dense_or_fourier, is_small
from jaxinv.sampling import local, rotated, spectral, tiles
from jaxinv.sampling.hmc import Hamiltonian
from jaxinv.sampling.jumps import has_jumps
from jaxinv.sampling.kernel import Kernel, Steadiness
from jaxinv.sampling.low_rank import LowRank

Names = tuple[str, ...]

_TIGHT = 0.85
"""Taking turns at this correlation costs six times the draws; a joint kernel, about as much."""
_ALTERNATIONS, _SOLVER_STEPS = 8, 12
_MILD = 10.0
"""Directions that the data hold only so much more firmly than the priors cost a few steps."""


def steadiness(symbolic: Energy, names: Sequence[str]) -> Steadiness:
    """Of the conditional energy of those blocks."""
    terms = symbolic.touching(names).terms
    return Steadiness(
        tuple(term.replace(offset=None).rigid for term in terms),
        tuple(not is_symbolic(term.offset) and set(term.variables) <= set(names) for term in terms),
        not is_symbolic(terms),
    )


def _is_well_conditioned(block: Energy) -> bool:
    """Compares steps per draw: the local sampler's grow with the conditioning, HMC's with size."""
    smooth = all(term.potential.smooth for term in block.terms)
    return conditioning(block) < 4 * block.size ** (1 / 4 if smooth else 1 / 3)


def _local_is_faster(energy: Energy) -> bool:
    # Only the local sampler jumps between modes, or loses no more than a pixel's move at a wall.
    if has_jumps(energy) or energy.without(is_bound).only(is_constraint).terms:
        return True
    blocks = (energy.conditional([name]) for name in energy.layout.names)
    return not is_small(energy) and all(is_small(b) or _is_well_conditioned(b) for b in blocks)


def choose_kernel(energy: Energy, steady: Steadiness, method: str) -> type[Kernel]:
    hamiltonian = tiles.Tiled if tiles.pays(energy) and not is_small(energy) else Hamiltonian
    if method == "hmc":
        return hamiltonian
    if method == "auto" and spectral.admits(energy, steady):
        return spectral.Spectral
    for module, kernel in ((local, local.Local), (rotated, rotated.Rotated)):
        if module.admits(energy, steady) and (method == "local" or _local_is_faster(energy)):
            return kernel
    if method == "local":
        raise ValueError(
            "method='local' needs Gaussian noise on linear operators, and other terms that "
            "touch a few pixels each. Use method='auto'."
        )
    return hamiltonian


@jax.jit
def _correlation(energy: Energy, blockwise: Preconditioner, masks: Array) -> Array:
    """A lower bound on the largest one between two masked blocks, by alternating solves."""

    def respond(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        other, mask = carry[0], masks[turn % 2]
        push = energy.gauss_newton_product(other)
        own, _ = jax.scipy.sparse.linalg.cg(
            lambda v: mask * energy.gauss_newton_product(v),
            mask * push,
            maxiter=_SOLVER_STEPS,
            M=lambda r: mask * blockwise.push(blockwise.pull(r)),
        )
        explained = jnp.sum(own * push)
        return own * jax.lax.rsqrt(explained), jnp.sqrt(explained / jnp.sum(other * push))

    start = blockwise.push(
        blockwise.basis.encode(signs(0, jnp.zeros(blockwise.basis.latent_shape)))
    )
    return jax.lax.fori_loop(0, _ALTERNATIONS, respond, (masks[1] * start, jnp.zeros(())))[1]


def _clusters(energy: Energy, centre: Array) -> list[Names]:
    names, blockwise = energy.layout.names, dense_or_fourier(energy, centre)
    tight = np.zeros((len(names),) * 2, bool)
    for pair in itertools.combinations(range(len(names)), 2):
        shared = energy.touching([names[pair[0]]]).touching([names[pair[1]]])
        masks = [energy.layout.join(np.eye(len(names), dtype=centre.dtype)[k], np) for k in pair]
        tight[pair] = bool(shared.terms) and (
            not shared.linear
            or shared.extended_valued
            or _correlation(energy, blockwise, np.stack(masks)) > _TIGHT
        )
    count, labels = scipy.sparse.csgraph.connected_components(tight, directed=False)
    return [tuple(itertools.compress(names, labels == label)) for label in range(count)]


def plan(
    symbolic: Energy, typical: Energy, centre: Array, method: str
) -> list[tuple[Names, type[Kernel]]]:
    """The local sampler takes all the blocks if it suits each. Otherwise loose ones take turns."""

    def kernel_of(names: Names) -> type[Kernel]:
        return choose_kernel(typical.conditional(names), steadiness(symbolic, names), method)

    names = typical.layout.names
    admitted = method != "local" and may_have_low_rank(typical)
    if admitted and (has_few_data(typical) or informed_at(typical, centre, _MILD)):
        return [(names, LowRank)]
    whole = kernel_of(names)
    if whole is not Hamiltonian or method != "auto" or len(names) == 1 or is_small(typical):
        return [(names, whole)]
    return [(cluster, kernel_of(cluster)) for cluster in _clusters(typical, centre)]
