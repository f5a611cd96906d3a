"""Eigenvalues and powers of a symmetric operator that is known only by its products."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxinv.covariances.roots import Chebyshev
from jaxinv.linalg.eigenvalues import lanczos_step
from jaxinv.operators import Operator
from jaxinv.support.checks import Shape

ROUNDING = 1e-4
"""Relative differences below this, between an operator's products, are put down to rounding."""
WORST_CONDITION = 1e5
_LANCZOS_STEPS = (64, 128, 256, 512, 1024, 2048)

_apply = jax.jit(lambda operator, x: operator(x))


def _product(operator: Operator, x: np.ndarray) -> np.ndarray:
    with jax.ensure_compile_time_eval():
        return np.asarray(_apply(operator, x), float)


def _eps() -> float:
    return float(np.finfo(jax.dtypes.canonicalize_dtype(float)).eps)


def _probes(shape: Shape) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((2, *shape))


def require_symmetric(operator: Operator, name: str) -> None:
    u, v = _probes(operator.input_shape)
    of_u, of_v = _product(operator, u), _product(operator, v)
    if not abs(np.vdot(v, of_u) - np.vdot(u, of_v)) <= ROUNDING * np.linalg.norm(of_u):
        raise ValueError(
            f"`{name}` must be symmetric and finite. A convolution needs a kernel that is "
            "symmetric about its entry n // 2."
        )


def circulant_spectrum(operator: Operator) -> np.ndarray | None:
    """The eigenvalues, laid out as by `rfftn`, if the operator is a periodic convolution."""
    shape = operator.input_shape
    impulse = np.zeros(shape)
    impulse.flat[0] = 1
    spectrum = scipy.fft.rfftn(_product(operator, impulse)).real
    probe = _probes(shape)[0]
    expected = scipy.fft.irfftn(spectrum * scipy.fft.rfftn(probe), shape)
    error = np.abs(_product(operator, probe) - expected).max()
    return spectrum if error <= 64 * _eps() * np.abs(expected).max() else None


def resolution(spectrum: np.ndarray) -> float:
    """The size below which an entry of `circulant_spectrum` may be all rounding."""
    return 2 * _eps() * math.sqrt(np.mean(spectrum**2))


def log_determinant(spectrum: np.ndarray, shape: Shape) -> float:
    """From a half spectrum, whose inner columns stand for two."""
    logs = np.broadcast_to(np.log(spectrum), (*shape[:-1], shape[-1] // 2 + 1))
    return float(logs.sum() + logs[..., 1 : (shape[-1] + 1) // 2].sum())


def extremes(operator: Operator) -> tuple[float, float]:
    """Just below the least and just above the largest eigenvalue, by Lanczos's method."""
    earlier, residual = 0 * (start := _probes(operator.input_shape)[0]), start
    step = functools.partial(lanczos_step, functools.partial(_product, operator), lambda x: x)
    entries: list[tuple[float, float]] = []
    least = math.inf
    for steps in _LANCZOS_STEPS:
        while len(entries) < steps and residual.any():
            (earlier, residual), row = step(earlier, residual)
            entries.append(row)
        diagonal, norms = np.transpose(entries)
        found = scipy.linalg.eigvalsh_tridiagonal(diagonal, norms[1:])
        settled, least = found[0] > 0.95 * least, found[0]
        if settled or least < found[-1] / WORST_CONDITION:
            break
    return 0.8 * least, 1.02 * found[-1]


def power(operator: Operator, exponent: float, least: float, most: float) -> Operator:
    """The power, to working precision, of an operator with eigenvalues in the given range."""
    centre, radius = (most + least) / 2, 0.501 * (most - least) + 1e-3 * least
    radius = min(radius, centre - 0.9 * least)
    degree = math.ceil(-math.log(_eps()) / math.acosh(centre / radius)) + 1
    nodes = centre + radius * np.cos(np.pi * (np.arange(degree) + 0.5) / degree)
    coefficients = scipy.fft.dct(nodes**exponent) / degree
    coefficients[0] /= 2
    return Chebyshev(
        operator.input_shape, operator, *map(jnp.asarray, (coefficients, centre, radius))
    )
