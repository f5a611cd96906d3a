"""A better preconditioner, from differences between draws and between their gradients.

It makes both equally large in every direction that it can resolve, which for a Gaussian gives the
covariance even from chains that have not mixed. Only small, dense ones are refitted on the host.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage
from jax import Array

from jaxinv.linalg.fourier import from_fourier, to_fourier
from jaxinv.preconditioners.bases import BlockBasis, DenseBasis
from jaxinv.preconditioners.preconditioner import Preconditioner, block_diagonal, from_factor
from jaxinv.support.checks import Shape

Observation = tuple[Array, Array]
"""States and gradients, one of each for every chain."""
Pair = tuple[Observation, Observation]

_MANY_ROWS = 100
"""From this many, an element's own mean square needs no help from its neighbours'."""
_NEIGHBOUR = 0.21
"""The weight of each in that help: a Gaussian window with an sd of 0.7 elements."""


def matrix_power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Of the absolute value of a symmetric matrix."""
    values, vectors = np.linalg.eigh(matrix)
    sizes = np.maximum(np.abs(values), 1e-14 * np.abs(values).max())
    return vectors * sizes**exponent @ vectors.T


def _balance(move_power: Any, pull_power: Any, xp: Any = jnp) -> Any:
    known = (move_power > 0) & (pull_power > 0)
    logs = (xp.log(xp.where(known, move_power, 1)) - xp.log(xp.where(known, pull_power, 1))) / 4
    return xp.exp(xp.where(known, logs, logs.sum() / xp.maximum(known.sum(), 1)))


def _differences(pair: Pair, xp: Any = jnp) -> tuple[Any, Any]:
    """Rows of moves and of pulls; both 0 for a chain that stood still or has no gradient."""
    moves, pulls = (xp.asarray(later) - earlier for later, earlier in zip(*pair, strict=True))
    axes = tuple(range(1, moves.ndim))
    usable = xp.isfinite(pulls).all(axes, keepdims=True) & moves.any(axes, keepdims=True)
    return xp.where(usable, moves, 0), xp.where(usable, pulls, 0)


def _dense(old: Preconditioner, pairs: Sequence[Pair]) -> Preconditioner:
    assert isinstance(old.basis, DenseBasis)
    size = len(old.basis.vectors)
    factor = np.asarray(old.basis.vectors, float) * size**0.5
    rows = zip(*(_differences(pair, np) for pair in jax.device_get(pairs)), strict=True)
    moves, pulls = (np.concatenate(each).reshape(-1, size) for each in rows)
    usable = moves.any(1)
    if (count := int(usable.sum())) < 2:
        return old
    moves, pulls = np.linalg.solve(factor, moves[usable].T), factor.T @ pulls[usable].T
    stretch = _balance((moves**2).sum(1), (pulls**2).sum(1), np)
    if count < 3 * size:  # too few to learn correlations from
        factor *= np.exp(scipy.ndimage.gaussian_filter1d(np.log(stretch), size / count))
    else:
        spread, hessian = (a @ a.T for a in (moves / stretch[:, None], pulls * stretch[:, None]))
        ridge = (np.trace(spread) / count**2 + 1e-300) * np.eye(size)
        root = matrix_power(hessian + ridge, 0.5)
        mean_root = np.linalg.solve(root, matrix_power(root @ (spread + ridge) @ root, 0.25))
        factor = factor @ (stretch[:, None] * mean_root)
    return from_factor(factor, old.basis.shape)


def _summed(add: Callable, old: Preconditioner, pairs: Sequence[Pair], shape: Shape) -> Array:
    """One pair at a time, so that the number of pairs compiles nothing."""
    zero: Any = np.zeros((2, *shape), old.gain.dtype)
    return functools.reduce(functools.partial(add, old), pairs, zero)


@jax.jit
def _add_squares(old: Preconditioner, sums: Array, pair: Pair) -> Array:
    moves, pulls = _differences(pair)
    return sums + (jnp.stack([moves / old.scales, pulls * old.scales]) ** 2).sum(1)


@jax.jit
def _rescaled(old: Preconditioner, squares: Array, rows: int) -> Preconditioner:
    """Only the correction is smoothed, so spikes stay sharp."""
    logs = jnp.log(_balance(*squares))
    weight = jnp.where(rows > _MANY_ROWS, 0, _NEIGHBOUR)
    for axis in range(logs.ndim if logs.ndim > 1 else 0):
        lines = jnp.moveaxis(logs, axis, 0)
        sides = jnp.concatenate([lines[:1], lines[:-1]]) + jnp.concatenate([lines[1:], lines[-1:]])
        logs += weight * jnp.moveaxis(sides - 2 * lines, 0, axis)
    logs += jnp.log(old.scales)  # type: ignore[arg-type]
    return Preconditioner(old.basis, old.gain, jnp.exp(logs - logs.mean()))


@jax.jit
def _add_powers(old: Preconditioner, sums: Array, pair: Pair) -> Array:
    moves, pulls = _differences(pair)
    if old.scales is not None:
        moves, pulls = moves / old.scales, pulls * old.scales
    # A taper keeps the jump between opposite edges from leaking into every frequency.
    windows = np.ix_(*(np.hanning(n + 2)[1:-1] for n in old.basis.shape))
    taper = math.prod(map(jnp.asarray, windows))
    waves = jax.vmap(jax.vmap(old.basis.coordinates))(taper * jnp.stack([moves, pulls]))
    powers = (waves.real**2 + waves.imag**2).sum(1)
    return sums + jnp.stack([powers[0] / old.gain**2, powers[1] * old.gain**2])


@jax.jit
def _refiltered(old: Preconditioner, powers: Array, rows: int) -> Preconditioner:
    """The periodograms are smoothed by a lag window, until 400 values stand behind each."""
    grid = old.basis.latent_shape
    reach = (400 / rows) ** (1 / len(grid)) / 3
    lags = sum(map(jnp.asarray, np.ix_(*(np.fft.fftfreq(n) ** 2 for n in grid))))

    def smoothed(power: Array) -> Array:
        window = jnp.exp(-2 * (math.pi * reach) ** 2 * lags)
        smooth = to_fourier(window * from_fourier(power, grid, grid), grid).real
        return jnp.maximum(smooth, 1e-6 * smooth.max())

    gain = old.gain * _balance(*jax.vmap(smoothed)(powers))
    # Equal at opposite frequencies, as a real filter's gain must be for L to be real.
    opposite = gain
    for axis in range(len(grid) - 1):
        opposite = jnp.roll(jnp.flip(opposite, axis), 1, axis)
    paired = 2 * np.arange(gain.shape[-1]) % grid[-1] == 0
    return Preconditioner(old.basis, jnp.where(paired, (gain + opposite) / 2, gain), old.scales)


def _fourier(old: Preconditioner, pairs: Sequence[Pair]) -> Preconditioner:
    rows = len(pairs) * len(pairs[0][0][0])
    if old.scales is not None:
        old = _rescaled(old, _summed(_add_squares, old, pairs, old.basis.shape), rows)
    return _refiltered(old, _summed(_add_powers, old, pairs, old.basis.coordinate_shape), rows)


_blocks = jax.jit(Preconditioner.blocks)


def refitted(old: Preconditioner, pairs: Sequence[Pair]) -> Preconditioner:
    if not isinstance(old.basis, BlockBasis):
        return (_dense if isinstance(old.basis, DenseBasis) else _fourier)(old, pairs)
    layout = old.basis.layout
    blocks = (
        refitted(block, jax.tree.map(lambda rows: layout.split(rows)[name], pairs))  # noqa: B023
        for name, block in zip(layout.names, _blocks(old), strict=True)
    )
    return block_diagonal(list(blocks), layout)
