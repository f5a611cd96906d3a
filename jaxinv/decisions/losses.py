"""What it costs to report z when the truth is x. Complex numbers count as two real ones."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.spatial
from jax import Array

from jaxinv.statistics.summaries import Summary, as_probability
from jaxinv.support.checks import as_positive
from jaxinv.support.pytree import as_pytree_function

_CANDIDATES = 64
_MOST_WITHOUT_GRADIENT = 16
_LEAST_IN_BALL = 10
_MOST_CENTRES = 4096
_MOST_SHIFTS = 200


def _real(x: np.ndarray) -> np.ndarray:
    """Shaped (..., 1), or (..., 2) for the parts of complex numbers."""
    return np.stack([x.real, x.imag] if np.iscomplexobj(x) else [x], axis=-1).astype(float)


def _like(values: np.ndarray, model: np.ndarray) -> np.ndarray:
    """Undoes `_real`, and any flattening."""
    values = values[::2] + 1j * values[1::2] if np.iscomplexobj(model) else values
    return values.reshape(model.shape).astype(model.dtype)


def _draws(summary: Summary) -> np.ndarray:
    if not summary.chains.size:
        raise ValueError("This loss needs kept draws: run `cm_estimate` with a larger `keep`.")
    return summary.draws


class Loss(abc.ABC):
    """L(x, z). A subclass defines `__call__` and `minimiser`."""

    @abc.abstractmethod
    def __call__(self, x: np.ndarray, z: np.ndarray) -> float: ...

    @abc.abstractmethod
    def minimiser(self, summary: Summary) -> np.ndarray:
        """The z with the least expected loss."""

    def expected(self, summary: Summary, z: np.ndarray) -> float:
        return float(np.mean([self(x, z) for x in _draws(summary)]))


class Squared(Loss):
    """Σ |x − z|². Its Bayes estimate is the conditional mean."""

    def __call__(self, x: np.ndarray, z: np.ndarray) -> float:
        return float(np.sum(_real(x - z) ** 2))

    def minimiser(self, summary: Summary) -> np.ndarray:
        if np.isnan(summary.mean).any():
            raise ValueError("The posterior has no mean: choose another `loss`, like 'absolute'.")
        return summary.mean

    def expected(self, summary: Summary, z: np.ndarray) -> float:
        if np.isnan(summary.std).any():  # NaN stands for a variance that does not exist
            return np.inf
        return float(np.sum(_real(summary.std) ** 2)) + self(summary.mean, z)


class Quantile(Loss):
    """Σ q (x − z)₊ + (1 − q) (z − x)₊. Its Bayes estimate is each element's q-quantile."""

    def __init__(self, q: float) -> None:
        self.q = as_probability(q, "q")

    def __call__(self, x: np.ndarray, z: np.ndarray) -> float:
        error = _real(x - z)
        return float(np.sum(error * (self.q - (error < 0))))

    def minimiser(self, summary: Summary) -> np.ndarray:
        return summary.quantile(self.q)


class Absolute(Loss):
    """Σ |x − z|. Its Bayes estimate is each element's median."""

    def __call__(self, x: np.ndarray, z: np.ndarray) -> float:
        return float(np.sum(np.abs(_real(x - z))))

    def minimiser(self, summary: Summary) -> np.ndarray:
        return summary.quantile(0.5)


class SmallBall(Loss):
    """0 if ‖x − z‖ ≤ radius, and 1 otherwise. As the ball shrinks, its estimate tends to MAP."""

    def __init__(self, radius: float) -> None:
        self.radius = float(as_positive(radius, "radius"))

    def __call__(self, x: np.ndarray, z: np.ndarray) -> float:
        return float(np.linalg.norm(_real(x - z).ravel()) > self.radius)

    def minimiser(self, summary: Summary) -> np.ndarray:
        draws = _draws(summary)
        points = _real(draws).reshape(len(draws), -1)
        most = min(_MOST_CENTRES, max(2**28 // points.size, 1))
        centres = np.vstack([points.mean(0), points[:: -(-len(points) // most)]])

        def inside(centres: np.ndarray) -> np.ndarray:
            return scipy.spatial.distance.cdist(centres, points) <= self.radius

        best = centres[inside(centres).sum(1).argmax()]
        (members,) = inside(best[None])
        for _ in range(_MOST_SHIFTS if members.any() else 0):
            (shifted,) = inside((centre := points[members].mean(0))[None])
            if shifted.sum() <= members.sum():
                break
            best, members = centre, shifted
        if members.sum() < _LEAST_IN_BALL:
            raise ValueError(
                f"No ball of `radius` {self.radius:g} holds {_LEAST_IN_BALL} of the {len(points)} "
                "kept draws. Widen it or keep more; its limit at radius 0 is `map_estimate`."
            )
        return _like(best, summary.mean)


@jax.jit
def _each(function: Callable, draws: Array, z: Array) -> Array:
    return jax.lax.map(lambda x: jnp.sum(function((x, z)), dtype=float), draws)


@jax.jit
@jax.value_and_grad
def _excess(z: Array, function: Callable, draws: Array, baseline: Array) -> Array:
    """The mean loss over a baseline, which is subtracted first to spare float32."""
    losses = jax.lax.map(jax.checkpoint(lambda x: jnp.sum(function((x, z)), dtype=float)), draws)
    return jnp.mean(losses - baseline)


class Function(Loss):
    """Any JAX function of (x, z), summed if it gives an array, and minimised over kept draws."""

    def __init__(self, function: Callable[[Array, Array], Any]) -> None:
        self.function = as_pytree_function(lambda pair: function(*pair), "loss")

    def _over(self, draws: Any, z: Any) -> np.ndarray:
        losses = np.asarray(_each(self.function, draws, z), float)
        if np.isnan(losses).any():
            raise ValueError("`loss` gave NaN.")
        return losses

    def __call__(self, x: np.ndarray, z: np.ndarray) -> float:
        return float(self._over(x[None], z)[0])

    def expected(self, summary: Summary, z: np.ndarray) -> float:
        return float(self._over(_draws(summary), z).mean())

    def minimiser(self, summary: Summary) -> np.ndarray:
        kept = _draws(summary)
        draws = jnp.asarray(kept)
        lower, median, upper = summary.quantile([0.16, 0.5, 0.84])
        candidates = [kept.mean(0), median, *kept[:: -(-len(kept) // _CANDIDATES)]]
        expected = np.array([self._over(draws, z).mean() for z in candidates])
        if not np.isfinite(expected.min()):
            raise ValueError("The expected `loss` is infinite at every estimate that was tried.")
        start = candidates[expected.argmin()]
        baseline = jnp.asarray(self._over(draws, start))
        # In the posterior's width and in the loss's own spread, tolerances hold in any units.
        origin, scale = _real(start).ravel(), _real(upper - lower).ravel() / 2
        unit = np.ptp(expected[np.isfinite(expected)]) or 1.0

        def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
            z = _like(origin + scale * step, summary.mean)
            value, gradient = _excess(z, self.function, draws, baseline)
            slope = np.nan_to_num(_real(np.conj(np.asarray(gradient))).ravel())
            return float(value) / unit, slope * scale / unit

        step = _descend(objective, origin.size)
        return _like(origin + scale * step, summary.mean)


def _descend(objective: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int) -> np.ndarray:
    step = np.zeros(size)
    if size > _MOST_WITHOUT_GRADIENT and not objective(step + 0.1)[1].any():
        raise ValueError(
            "`loss` has no gradient in z, and without one it can be minimised over at most "
            f"{_MOST_WITHOUT_GRADIENT} unknowns. Smooth its steps, or use `track` for a few."
        )
    options = {"ftol": 1e-12, "gtol": 1e-9, "maxiter": 500}
    found = scipy.optimize.minimize(objective, step, jac=True, method="L-BFGS-B", options=options)
    step = found.x if found.fun < 0 else step
    if size > _MOST_WITHOUT_GRADIENT:
        return step
    # A gradient does not see the jumps of a loss.
    simplex = np.vstack([step, step + np.eye(size) / 2])
    return scipy.optimize.minimize(
        lambda step: objective(step)[0],
        step,
        method="Nelder-Mead",
        options={"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-6, "adaptive": size > 2},
    ).x
