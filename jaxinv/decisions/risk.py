"""Which estimate to report under a loss, and what it is expected to cost."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxinv.decisions import losses
from jaxinv.decisions.losses import Absolute, Loss, Squared
from jaxinv.energy.terms import Term
from jaxinv.likelihoods import Measurement
from jaxinv.model.factor import Factor
from jaxinv.model.posterior import Posterior
from jaxinv.priors.base import Prior
from jaxinv.statistics.summaries import Summary
from jaxinv.support.checks import Shape, as_finite, shaped
from jaxinv.support.clock import Clock

LossLike = Loss | str | Callable[[Array, Array], Any]
_NAMED = {"squared": Squared(), "absolute": Absolute()}


def _as_loss(loss: LossLike) -> Loss:
    if isinstance(loss, str) and loss in _NAMED:
        return _NAMED[loss]
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(
            "`loss` must be 'squared', 'absolute', a loss such as Quantile(0.9), or a function "
            f"of (x, z), not {loss!r}."
        )
    return loss if isinstance(loss, Loss) else losses.Function(loss)


def _as_summary(result: Any) -> Summary:
    if not isinstance(result, Summary):
        raise TypeError(
            "`result` must be what `cm_estimate` returned, or an entry of its `tracked`, "
            f"not {type(result).__name__}."
        )
    return result


def _as_unknown(value: Any, shape: Shape, name: str) -> np.ndarray:
    return np.asarray(shaped(as_finite(value, name), shape, name))


def bayes_estimate(result: Summary, loss: LossLike = "squared") -> np.ndarray:
    """argmin over z of E[L(x, z) | data], for a `cm_estimate` or an entry of its `tracked`."""
    return _as_loss(loss).minimiser(_as_summary(result))


def expected_loss(result: Summary, estimate: Any, loss: LossLike = "squared") -> float:
    """E[L(x, estimate) | data]: from the whole run if L is squared, else from the kept draws."""
    estimate = _as_unknown(estimate, _as_summary(result).mean.shape, "estimate")
    return _as_loss(loss).expected(result, estimate)


@dataclasses.dataclass(frozen=True, eq=False)
class Risk:
    """A mean loss over simulated trials. Subtract two of the same key to compare them in pairs."""

    losses: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.losses.mean())

    @property
    def error(self) -> float:
        """The Monte Carlo standard error of `mean`."""
        return float(self.losses.std(ddof=1) / np.sqrt(self.losses.size))

    def __sub__(self, other: "Risk") -> "Risk":
        if self.losses.shape != other.losses.shape:
            raise ValueError("Risks are compared in pairs: give both the same `trials` and `key`.")
        return Risk(self.losses - other.losses)

    def __repr__(self) -> str:
        return f"Risk({self.mean:.4g} ± {self.error:.2g}, {self.losses.size} trials)"


class _Product(Prior):
    factors: tuple[Factor, ...]

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return tuple(term for factor in self.factors for term in factor.terms(shape))


def _prior_sampler(posterior: Posterior) -> Callable[[Array], Array]:
    if not posterior.priors or posterior.is_complex:
        raise ValueError("Without a proper prior on a real x, give `truth`, a function of a key.")
    first, *others = posterior.priors
    prior = first if isinstance(first, Prior) and not others else _Product(posterior.priors)
    return lambda key: prior.sample(key, posterior.shape)


@jax.jit
def _with_simulated_data(posterior: Posterior, key: Array, x: Array) -> Posterior:
    def renewed(index: int, factor: Factor) -> Factor:
        if not isinstance(factor, Measurement):
            return factor
        data = factor.simulate(jax.random.fold_in(key, index), x)
        return factor.with_data(data if factor.observed is None else data * factor.observed)

    return Posterior(*(renewed(index, factor) for index, factor in enumerate(posterior.factors)))


def bayes_risk(
    estimator: Callable[[Posterior, Array], Any],
    posterior: Posterior,
    key: Array,
    loss: LossLike = "squared",
    *,
    trials: int = 100,
    truth: Callable[[Array], Any] | None = None,
) -> Risk:
    """E[L(x, estimate)] over the prior and the noise, by simulation.

    Args:
        estimator: A function of (posterior, key) that returns an estimate of x.
        posterior: The model. Each trial replaces its data with simulated ones.
        key: A JAX random key. The same key gives every estimator the same trials.
        loss: `"squared"`, `"absolute"`, a `Loss`, or a JAX function of (x, z).
        trials: How many times x and the data are drawn.
        truth: A function of a key that draws x, in place of the prior, which must be proper.
    """
    loss = _as_loss(loss)
    if not callable(estimator):
        raise TypeError("`estimator` must be a function of (posterior, key).")
    if not isinstance(posterior, Posterior):
        raise TypeError(f"`posterior` must be a Posterior, not {type(posterior).__name__}.")
    if not isinstance(trials, int | np.integer) or trials < 2:
        raise ValueError(f"`trials` must be a whole number, at least 2, not {trials!r}.")
    if posterior.unknowns:
        raise ValueError("`posterior` has unknown parameters: fix them with `posterior.given`.")
    if posterior.names_variables:
        raise ValueError("`bayes_risk` is for a model of one array, written with operators.")
    if not all(isinstance(likelihood, Measurement) for likelihood in posterior.likelihoods):
        raise ValueError("`posterior` has a Custom likelihood, which cannot simulate data.")
    draw = truth or _prior_sampler(posterior)

    def trial(index: int) -> float:
        truth_key, noise_key, own_key = jax.random.split(jax.random.fold_in(key, index), 3)
        x = _as_unknown(draw(truth_key), posterior.shape, "truth(key)")
        estimate = estimator(_with_simulated_data(posterior, noise_key, x), own_key)
        return loss(x, _as_unknown(estimate, posterior.shape, "estimator(posterior, key)"))

    found = []
    with Clock() as clock:  # an estimator takes Ctrl-C in good order, and would hide it
        for index in range(trials):
            found.append(trial(index))
            if clock.interrupted:
                raise KeyboardInterrupt
    return Risk(np.array(found))
