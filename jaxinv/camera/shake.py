"""A free-form kernel, from the photograph alone.

It is sketched from coarse to fine on a cartoon of the scene (Xu, Zheng and Jia), which escapes the
trivial answer that there is no blur. Variational Bayes then integrates the scene's gradients out
(Levin, Weiss, Durand and Freeman), which removes the cartoon's bias to a thick kernel.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage
from jax import Array

from jaxinv.linalg.fourier import fast_grid
from jaxinv.support.checks import Shape

_SMALLEST, _GROWTH = 5, 2**0.5
"""The coarsest kernel's side, and the factor to the next. At 2 its thin parts are lost."""
_SPREAD = 0.22
_EDGE_COSTS = 4e-3, 3e-4
"""In a picture with that sd, first and last. Strong edges mislead least, so they lead."""
_FAINTEST, _FAINT_ODDS = (0.03, 0.07), 0.025
"""The least entry, over the peak. The first keeps a faint trail, but also streaks along a scene's
long edges, so it must raise the evidence by this much per pixel."""
_ROUNDS = 8
"""At each scale, and twice as many at the finest."""
_OVERRELAXATION = 1.8
"""The scene takes up most of a kernel's error, so each round sees only part of it."""
_SPECK = 0.03
"""A detached part with less of the kernel than this is noise."""
_LEAST_NOISE = 0.06
"""Over the gradients' own size. It stands for all that their independence gets wrong."""
_IMAGE_STEPS, _KERNEL_STEPS = 10, 80
"""Each solve starts from the last round's answer."""


def _transfer(kernel: Array, grid: Shape) -> Array:
    padded = jnp.zeros(grid).at[: len(kernel), : len(kernel)].set(kernel)
    return jnp.fft.rfft2(jnp.roll(padded, (-(len(kernel) // 2),) * 2, (0, 1)))


def _circular(spectrum: Array, x: Array) -> Array:
    return jnp.fft.irfft2(spectrum * jnp.fft.rfft2(x), x.shape[-2:])


def _gradients(x: Array) -> Array:
    return jnp.stack([jnp.roll(x, -1, axis) - x for axis in (0, 1)])


def _between(seen: Array) -> Array:
    return seen & jnp.roll(seen, -1, 0) & jnp.roll(seen, -1, 1)


def _best_kernel(kernel: Array, scene: Array, misses: Array, ridge: Any) -> Array:
    """Non-negative least squares, given the scene's gradients and the misses under `kernel`."""
    size, waves = len(kernel), jnp.fft.rfft2(scene)

    def lags(spectrum: Array, reach: int) -> Array:
        whole = jnp.roll(jnp.fft.irfft2(spectrum.sum(0), scene.shape[1:]), (reach, reach), (0, 1))
        return whole[: 2 * reach + 1, : 2 * reach + 1]

    pull = lags(waves.conj() * jnp.fft.rfft2(misses), size // 2)
    grid = fast_grid((2 * size - 1,) * 2)
    gram = jnp.fft.rfft2(lags(jnp.abs(waves) ** 2, size - 1), grid)
    rate = 1 / (jnp.abs(gram).max() + ridge)

    def descend(pair: tuple[Array, Array], momentum: Array) -> tuple[tuple, None]:
        ahead = pair[0] + momentum * (pair[0] - pair[1])
        push = jnp.fft.irfft2(gram * jnp.fft.rfft2(ahead - kernel, grid), grid)
        push = push[size - 1 : 2 * size - 1, size - 1 : 2 * size - 1] + ridge * ahead
        return (jnp.maximum(ahead + rate * (pull - push), 0), pair[0]), None

    turns = jnp.arange(_KERNEL_STEPS)
    return jax.lax.scan(descend, (kernel, kernel), turns / (turns + 3))[0][0]


def _cartoon(data: Array, K: Array, cost: Array) -> Array:
    """The scene with the fewest edges, at this cost each, by half-quadratic splitting."""
    pull = K.conj() * jnp.fft.rfft2(data)
    roughness = jnp.sum(
        jnp.abs(jnp.fft.rfft2(_gradients(jnp.zeros_like(data).at[0, 0].set(1)))) ** 2, 0
    )

    def tighten(x: Array, tie: Array) -> tuple[Array, None]:
        steps, back = jax.vjp(_gradients, x)
        (edges,) = back(steps * (tie * (steps[0] ** 2 + steps[1] ** 2) > 1))
        X = (pull + cost * tie * jnp.fft.rfft2(edges)) / (jnp.abs(K) ** 2 + cost * tie * roughness)
        return jnp.fft.irfft2(X, x.shape), None

    return jax.lax.scan(tighten, data, 2.0 ** jnp.arange(2, 16))[0]


@jax.jit
def _sketched(data: Array, seen: Array, kernel: Array, costs: Array, faintest: float) -> Array:
    def one_round(state: tuple[Array, Array], cost: Array) -> tuple[tuple, None]:
        kernel, data = state
        scene = _cartoon(data, K := _transfer(kernel, seen.shape), cost)
        blurred = _circular(K, scene)
        misses = _between(seen) * _gradients(data - blurred)
        best = _best_kernel(kernel, seen * _gradients(scene), misses, 2.5e-5 * seen.size)
        best = _OVERRELAXATION * best + (1 - _OVERRELAXATION) * best.sum() * kernel
        best *= best > faintest * best.max()
        return (best / best.sum(), jnp.where(seen, data, blurred)), None

    return jax.lax.scan(one_round, (kernel, data), costs)[0][0]


@jax.jit
def _integrated(data: Array, seen: Array, kernel: Array, sd: float) -> tuple[Array, Array]:
    """The kernel, and a bound on −log of its evidence per pixel.

    Each gradient is Gaussian, with a variance of its own under Jeffreys's prior.
    """
    seen = _between(seen)
    gradients = seen * _gradients(data)
    size = jnp.sqrt(jnp.sum(gradients**2) / (2 * seen.sum()))
    gradients, noise = gradients / size, _LEAST_NOISE**2 + 2 * (sd / size) ** 2

    def one_round(state: tuple[Array, Array, Array], _: None) -> tuple[tuple, Array]:
        kernel, means, variances = state
        K = _transfer(kernel, seen.shape)
        precisions = noise / (means**2 + variances + 0.1 * noise)
        means, _ = jax.scipy.sparse.linalg.cg(
            lambda v: _circular(K.conj(), seen * _circular(K, v)) + precisions * v,
            _circular(K.conj(), gradients),
            means,
            maxiter=_IMAGE_STEPS,
            M=lambda r: r / (precisions + 0.3),
        )
        own = _circular(_transfer(kernel**2, seen.shape).conj(), 1.0 * seen).clip(0)
        variances = noise / (own + precisions)
        misses = gradients - seen * _circular(K, means)
        costs = (misses**2 + own * variances) / noise + jnp.log1p(
            (means**2 + 0.1 * noise) / variances
        )
        kernel = _best_kernel(kernel, means, misses, jnp.sum(seen * variances))
        return (kernel / kernel.sum(), means * kernel.sum(), variances), costs.sum() / (
            2 * seen.sum()
        )

    start = kernel, gradients, jnp.ones_like(gradients)
    (kernel, _, _), costs = jax.lax.scan(one_round, start, length=2 * _ROUNDS)
    return kernel, costs[-1]


def _cleaned(kernel: np.ndarray) -> np.ndarray:
    """Without specks, and centred: a shift of the blur is one of the scene, which nothing tells."""
    parts, count = scipy.ndimage.label(kernel, np.ones((3, 3)))
    masses = scipy.ndimage.sum_labels(kernel, parts, np.arange(count + 1))
    kernel = kernel * (masses >= min(_SPECK, masses.max()))[parts]
    offset = np.array(kernel.shape) // 2 - np.rint(scipy.ndimage.center_of_mass(kernel))
    return scipy.ndimage.shift(kernel, offset, order=0)


def _resampled(array: np.ndarray, factor: float, shape: Any, mode: Any = "nearest") -> np.ndarray:
    """About its middle."""
    offset = (np.array(array.shape) - 1) / 2 - (np.array(shape) - 1) / 2 / factor
    return scipy.ndimage.affine_transform(
        array, [1 / factor] * 2, offset, shape, order=1, mode=mode
    )


def shake(light: np.ndarray, usable: np.ndarray, size: int, sd: float) -> np.ndarray:
    """A kernel of this odd size, from the `usable` pixels, whose noise has this sd."""
    gain = _SPREAD / light[usable].std()
    light = gain * (light - light[usable].mean())

    def search(faintest: float) -> tuple[np.ndarray, float]:
        kernel = np.outer([0, 1, 0], [1, 2, 1]) + 0.1
        for level in reversed(range(max(int(math.log(size / _SMALLEST, _GROWTH)), 0) + 1)):
            scale = _GROWTH**-level
            side = 2 * math.ceil((size * scale - 1) / 2) + 1
            shape = (scale * np.array(light.shape)).astype(int)
            smooth = scipy.ndimage.gaussian_filter(light, 0.35 * (scale**-2 - 1) ** 0.5)
            padding = [(n // 2, (n + 1) // 2) for n in fast_grid(tuple(shape + side)) - shape]
            data = np.pad(_resampled(smooth, scale, shape), padding, "linear_ramp")
            seen = np.pad(_resampled(1.0 * usable, scale, shape) > 0.99, padding)
            kernel = _resampled(kernel, _GROWTH, (side, side), "grid-constant")
            costs = np.geomspace(*_EDGE_COSTS, _ROUNDS if level else 2 * _ROUNDS)
            kernel = np.asarray(_sketched(data, seen, kernel / kernel.sum(), costs, faintest))
            if not kernel.sum() > 0:  # it has no edge
                return np.ones((1, 1)), math.inf
            kernel = _cleaned(kernel)
        found, cost = _integrated(data, seen, kernel / kernel.sum(), gain * sd)
        kernel = scipy.ndimage.binary_dilation(kernel) * np.asarray(found, float)
        return kernel / kernel.sum(), float(cost)

    (faint, faint_cost), (bold, bold_cost) = map(search, _FAINTEST)
    return faint if faint_cost < bold_cost - _FAINT_ODDS else bold
