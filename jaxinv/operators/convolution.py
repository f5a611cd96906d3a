"""Blur by a point-spread function, through the FFT."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.expressions.algebra import is_expression
from jaxinv.linalg.fourier import fast_grid, from_fourier, to_fourier
from jaxinv.operators.base import (
    Operator,
    as_entries,
    is_known,
    is_nonnegative,
    moduli,
)
from jaxinv.operators.linearity import adjoint_applied
from jaxinv.support.checks import Shape, ShapeLike, as_choice, as_shape, is_traced
from jaxinv.support.pytree import replaced


@functools.partial(jax.jit, static_argnums=(1, 2))
def _transfer(psf: Array, grid: Shape, origin: Shape) -> Array:
    """The spectrum of `psf` wrapped onto `grid`, with its entry `origin` at zero."""
    laps = [-(-k // n) for k, n in zip(psf.shape, grid, strict=True)]
    folds = list(zip(laps, grid, strict=True))
    padded = jnp.pad(psf, [(0, lap * n - k) for (lap, n), k in zip(folds, psf.shape, strict=True)])
    wrapped = padded.reshape(np.ravel(folds)).sum(range(0, 2 * len(grid), 2))
    return to_fourier(jnp.roll(wrapped, np.negative(origin), range(len(grid))), grid)


def _is_symmetric(psf: Array) -> bool:
    """Whether `psf` is known to be even about its origin along each axis."""
    if not is_known(psf):
        return False
    centred = np.pad(np.asarray(psf), [(0, 1 - k % 2) for k in psf.shape])
    return all(np.allclose(centred, np.flip(centred, a), 1e-6, 0) for a in range(psf.ndim))


class Convolution(Operator):
    """Convolution of an unknown of the given shape with `psf`, which is not normalised.

    `"periodic"`, `"reflect"` and `"zero"` equal `scipy.ndimage.convolve` with `wrap`, `reflect`
    and `constant`. `"valid"` equals `scipy.signal.convolve(mode="valid")`: the unknown is larger
    than the data, as the scene is larger than a photograph.

    `psf` may be an expression, such as a `Variable` or `psfs.Gaussian(Unknown(), shape=...)`.
    """

    proportional_to = "psf"

    psf: Array
    boundary: str = eqx.field(static=True)
    _transfer: Array | None
    _signed: bool | None = eqx.field(static=True)
    _symmetric: bool | None = eqx.field(static=True)
    grid: Shape = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, psf: Any, shape: ShapeLike, *, boundary: str) -> None:
        self.psf = as_entries(psf, "psf")
        self.boundary = as_choice(boundary, ("periodic", "reflect", "zero", "valid"), "boundary")
        self._transfer = self._signed = self._symmetric = None
        self.input_shape = self.output_shape = shape = as_shape(shape)
        if self.psf.ndim != len(shape) or not self.psf.size:
            raise ValueError(
                f"`psf` has shape {self.psf.shape}, but it needs one axis for each of {shape}."
            )
        lengths = list(zip(shape, self.psf.shape, strict=True))
        if boundary == "periodic":
            self.grid = shape
        elif boundary == "zero":
            self.grid = fast_grid(tuple(n + k // 2 for n, k in lengths))
        elif boundary == "reflect":
            self.grid = fast_grid(tuple(n + k - 1 for n, k in lengths))
        else:
            self.grid = fast_grid(shape)
            self.output_shape = tuple(n - k + 1 for n, k in lengths)
        if min(self.output_shape) < 1:
            raise ValueError(
                f"`psf` {self.psf.shape} is larger than `shape` {shape}. With boundary='valid', "
                "`shape` is the data's shape plus the PSF's, less one."
            )

    @property
    def transfer(self) -> Array:
        """The PSF's half spectrum on `grid`."""
        if self._transfer is not None:
            return self._transfer
        if is_traced(self.psf):
            return _transfer(self.psf, self.grid, self._origin)
        with jax.ensure_compile_time_eval():  # once, even where a loop closes over the operator
            return _transfer(self.psf, self.grid, self._origin)

    @property
    def _origin(self) -> Shape:
        centred = self.boundary in ("periodic", "zero")
        return tuple(k // 2 if centred else k - 1 for k in self.psf.shape)

    def absolute(self) -> Operator:
        return replaced(self, psf=moduli(self.psf), _transfer=None, _signed=False, _symmetric=None)

    def frozen(self) -> Operator:
        if is_expression(self.psf):
            return self
        transfer = _transfer(self.psf, self.grid, self._origin)
        return replaced(
            self, _transfer=transfer, _signed=not self.nonnegative, _symmetric=self.dct_diagonal
        )

    def _filter(self, x: Array, multiplier: Array, shape: Shape) -> Array:
        return from_fourier(multiplier * to_fourier(x, self.grid), self.grid, shape)

    def _mirrored(self, x: Array) -> Array:
        return jnp.pad(x, [((k - 1) // 2, k // 2) for k in self.psf.shape], mode="symmetric")

    def apply(self, x: Array) -> Array:
        if self.boundary == "reflect":
            x = self._mirrored(x)
        return self._filter(x, self.transfer, self.output_shape)

    def apply_adjoint(self, y: Array) -> Array:
        if self.boundary != "reflect":
            return self._filter(y, self.transfer.conj(), self.input_shape)
        mirrored, fold = jax.vjp(self._mirrored, y)
        return fold(self._filter(y, self.transfer.conj(), mirrored.shape))[0]

    def apply_gram(self, x: Array) -> Array:
        if self.circulant and not jnp.iscomplexobj(x):
            return self._filter(x, self.gram_spectrum(self.grid), self.input_shape)
        return super().apply_gram(x)

    @property
    def nonnegative(self) -> bool:
        return is_nonnegative(self.psf) if self._signed is None else not self._signed

    @property
    def circulant(self) -> bool:
        return self.boundary == "periodic"

    @property
    def dct_diagonal(self) -> bool:
        if self._symmetric is None:
            return self.boundary == "reflect" and _is_symmetric(self.psf)
        return self._symmetric

    @property
    def shift_invariant(self) -> bool:
        return self.circulant

    @property
    def has_fourier_majorant(self) -> bool:
        return self.boundary in ("periodic", "valid")

    @property
    def span(self) -> Shape:
        return tuple(k - 1 for k in self.psf.shape)

    def gram_spectrum(self, grid: Shape) -> Array:
        own = grid == self.grid
        transfer = self.transfer if own else _transfer(self.psf, grid, (0,) * len(grid))
        return transfer.real**2 + transfer.imag**2

    def reached(self, outputs: np.ndarray) -> np.ndarray:
        support = np.asarray(self.psf) != 0
        centred = support[tuple(k // 2 for k in support.shape)] and self.boundary != "valid"
        if centred and outputs.all():
            return np.ones(self.input_shape, bool)
        # Counting the paths tells a faint tail of the PSF from the FFT's rounding.
        paths = Convolution(support, self.input_shape, boundary=self.boundary)
        return np.asarray(adjoint_applied(paths, np.broadcast_to(outputs, self.output_shape))) > 0.5
