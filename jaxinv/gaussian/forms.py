"""Gaussian distributions of a flattened unknown, each in a form that makes it cheap.

All work in float64 on the host. Arrays of several vectors have one vector in each row.
"""

import abc
import functools
import math
from collections.abc import Callable

import numpy as np
import scipy

from jaxinv.covariances import spectra
from jaxinv.covariances.factorisations import dense_cholesky
from jaxinv.operators.explicit import HostMatrix, as_dense
from jaxinv.support.checks import Shape

_NORMAL_EQUATIONS_RCOND = 1e-11
_PROBES = 32


class Form(abc.ABC):
    name: str
    mean: np.ndarray
    log_determinant: float
    """Of the precision."""
    doubt: str | None = None
    """Why rounding may decide the answer, if it may."""

    @functools.cached_property
    def variance(self) -> np.ndarray:
        return self._variance()

    @abc.abstractmethod
    def _variance(self) -> np.ndarray: ...

    @abc.abstractmethod
    def times_covariance(self, vectors: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def deviations(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Independent draws, less the mean."""


class Independent(Form):
    name = "diagonal"

    def __init__(self, precision: np.ndarray, pull: np.ndarray) -> None:
        self.precision, self.mean = precision, pull / precision
        self.log_determinant = float(np.log(precision).sum())

    def _variance(self) -> np.ndarray:
        return 1 / self.precision

    def times_covariance(self, vectors: np.ndarray) -> np.ndarray:
        return vectors / self.precision

    def deviations(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.standard_normal((count, len(self.mean))) / np.sqrt(self.precision)


class Stationary(Form):
    """The precision is a Fourier multiplier. The mean starts at 0."""

    name = "fourier"

    def __init__(self, spectrum: np.ndarray, shape: Shape) -> None:
        self.spectrum, self.shape, self.mean = spectrum, shape, np.zeros(math.prod(shape))
        self.log_determinant = spectra.log_determinant(spectrum, shape)

    def _filtered(self, vectors: np.ndarray, power: float) -> np.ndarray:
        axes = range(1, len(self.shape) + 1)
        waves = scipy.fft.rfftn(vectors.reshape(-1, *self.shape), axes=axes) * self.spectrum**power
        return scipy.fft.irfftn(waves, self.shape, axes).reshape(vectors.shape)

    def _variance(self) -> np.ndarray:
        return np.full(self.mean.shape, scipy.fft.irfftn(1 / self.spectrum, self.shape).flat[0])

    def times_covariance(self, vectors: np.ndarray) -> np.ndarray:
        return self._filtered(vectors, -1)

    def deviations(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self._filtered(rng.standard_normal((count, len(self.mean))), -0.5)


class RandomWalk(Form):
    """Independent steps of size `sd`, summed `order` times."""

    name = "random walk"

    def __init__(self, sd: float, order: int, size: int) -> None:
        self.sd, self.order, self.mean = sd, order, np.zeros(size)
        self.log_determinant = -2 * size * math.log(sd)

    def _summed(self, steps: np.ndarray) -> np.ndarray:
        for _ in range(self.order):
            steps = np.cumsum(steps, -1)
        return self.sd * steps

    def _variance(self) -> np.ndarray:
        return np.cumsum(self._summed(np.eye(1, len(self.mean))[0]) ** 2)

    def times_covariance(self, vectors: np.ndarray) -> np.ndarray:
        return self._summed(self._summed(vectors[..., ::-1])[..., ::-1])

    def deviations(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self._summed(rng.standard_normal((count, len(self.mean))))


class Triangular(Form):
    """exp(−½ ‖matrix x − target‖²), where each stage's rows need only the earlier stages' x."""

    name = "triangular"

    def __init__(
        self, matrix: HostMatrix, target: np.ndarray, stages: list[np.ndarray], colours: Callable
    ) -> None:
        self.matrix, self.diagonal, self.colours = matrix, matrix.diagonal(), colours
        self.forward = [(stage, matrix[stage]) for stage in stages]
        self.mean = self._solved(self.forward, target)
        self.log_determinant = 2 * float(np.log(self.diagonal).sum())

    @functools.cached_property
    def backward(self) -> list:
        transposed = self.matrix.T.tocsr()
        return [(stage, transposed[stage]) for stage, _ in self.forward[::-1]]

    def _solved(self, stages: list, vectors: np.ndarray) -> np.ndarray:
        found = np.zeros(vectors.T.shape)
        for stage, rows in stages:
            found[stage] = ((vectors.T[stage] - rows @ found).T / self.diagonal[stage]).T
        return found.T

    def _variance(self) -> np.ndarray:
        """Columns of the inverse that lie far apart hardly overlap, so one solve finds them all."""
        colours = self.colours()
        batches = np.array_split(np.arange(colours.max() + 1), colours.max() // _PROBES + 1)
        probes = ((colours[:, None] == batch).T for batch in batches)
        return sum(np.square(self._solved(self.forward, each)).sum(0) for each in probes)  # type: ignore[return-value]

    def times_covariance(self, vectors: np.ndarray) -> np.ndarray:
        return self._solved(self.forward, self._solved(self.backward, vectors))

    def deviations(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self._solved(self.forward, rng.standard_normal((len(self.mean), count)).T)


class Blocks(Form):
    """Independent parts, one after the other."""

    def __init__(self, parts: list[Form]) -> None:
        self.parts, self.name = parts, max(parts, key=lambda part: len(part.mean)).name
        self.mean = np.concatenate([part.mean for part in parts])
        self.log_determinant = sum(part.log_determinant for part in parts)

    def _variance(self) -> np.ndarray:
        return np.concatenate([part.variance for part in self.parts])

    def times_covariance(self, vectors: np.ndarray) -> np.ndarray:
        owns = np.split(vectors, np.cumsum([len(part.mean) for part in self.parts[:-1]]), -1)
        pairs = zip(self.parts, owns, strict=True)
        return np.concatenate([part.times_covariance(own) for part, own in pairs], -1)

    def deviations(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return np.concatenate([part.deviations(rng, count) for part in self.parts], -1)


class Dense(Form):
    """exp(−½ Σ ‖rows x − target‖²) over some blocks, by a triangular factor of the precision."""

    name = "dense"

    def __init__(self, blocks: list[tuple[HostMatrix, np.ndarray]], eps: float) -> None:
        precision = functools.reduce(np.add, (as_dense(rows.T @ rows) for rows, _ in blocks))
        lower = dense_cholesky(precision, _NORMAL_EQUATIONS_RCOND)
        if lower is not None:
            self.upper = lower.T
            self.mean = self.times_covariance(np.sum([r.T @ t for r, t in blocks], axis=0))
        else:
            self._factor_rows(blocks, eps)
        self.log_determinant = 2 * float(np.log(np.abs(self.upper.diagonal())).sum())

    def _factor_rows(self, blocks: list[tuple[HostMatrix, np.ndarray]], eps: float) -> None:
        """QR does not square the condition number, as forming the precision does."""
        stacked = np.concatenate([np.column_stack([as_dense(r), t]) for r, t in blocks])
        size = stacked.shape[1] - 1
        triangle = scipy.linalg.qr(stacked, overwrite_a=True, mode="r")[0][:size]
        self.upper = triangle[:, :-1]
        if len(triangle) < size or not self.upper.diagonal().all():
            raise ValueError("The posterior is improper: its precision is singular. Add a prior.")
        self.mean = scipy.linalg.solve_triangular(self.upper, triangle[:, -1])
        # Rounding a dense block changes its rows by this much, on a vector of typical entries.
        rounded = (np.square(rows).sum(0) for rows, _ in blocks if isinstance(rows, np.ndarray))
        if eps**2 * np.dot(sum(rounded, np.zeros(size)), self.variance) > 1:
            self.doubt = (
                "the model is so ill-conditioned that the rounding of its own numbers decides "
                "the answer. Use a stronger prior, or float64"
            )

    @functools.cached_property
    def _root(self) -> np.ndarray:
        return scipy.linalg.lapack.dtrtri(self.upper)[0]

    def _variance(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self._root, self._root)

    def times_covariance(self, vectors: np.ndarray) -> np.ndarray:
        return scipy.linalg.cho_solve((self.upper, False), vectors.T).T

    def deviations(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return scipy.linalg.blas.dtrmm(
            1, self._root, rng.standard_normal((count, len(self.mean))).T
        ).T


class Conditioned(Form):
    """`prior`, given a few observations `target` = `rows` x + standard noise."""

    name = "data space"

    def __init__(self, prior: Form, rows: np.ndarray, target: np.ndarray) -> None:
        self.prior, self.rows = prior, rows
        spread = prior.times_covariance(rows)
        self.lower = np.linalg.cholesky(np.eye(len(rows)) + rows @ spread.T)
        self.explained = self._whitened(spread)
        self.mean = prior.mean + self._whitened(target - rows @ prior.mean) @ self.explained
        self.log_determinant = prior.log_determinant + 2 * np.log(self.lower.diagonal()).sum()

    def _whitened(self, columns: np.ndarray) -> np.ndarray:
        return scipy.linalg.solve_triangular(self.lower, columns, lower=True)

    def _variance(self) -> np.ndarray:
        return self.prior.variance - np.einsum("ij,ij->j", self.explained, self.explained)

    def times_covariance(self, vectors: np.ndarray) -> np.ndarray:
        return self.prior.times_covariance(vectors) - vectors @ self.explained.T @ self.explained

    def deviations(self, rng: np.random.Generator, count: int) -> np.ndarray:
        draws = self.prior.deviations(rng, count)
        simulated = self.rows @ draws.T + rng.standard_normal((len(self.rows), count))
        return draws - self._whitened(simulated).T @ self.explained
