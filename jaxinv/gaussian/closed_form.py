"""The covariance and the evidence of a linear Gaussian model."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.evaluation import value
from jaxinv.energy.fitting import is_measured
from jaxinv.energy.layout import Layout
from jaxinv.energy.propriety import require_proper, require_proper_prior
from jaxinv.gaussian.driver import centred_form
from jaxinv.gaussian.factorise import is_gaussian
from jaxinv.gaussian.forms import Form
from jaxinv.model.likelihood import Measurement
from jaxinv.model.posterior import Posterior
from jaxinv.support.precision import placed

_LARGEST_COVARIANCE = 16_384


def _factorised(model: Standardised) -> tuple[Standardised, Form]:
    model, form = centred_form(model)
    if form is None:
        raise ValueError(
            f"With {model.exact.size} unknowns, many data and no periodic structure, this model "
            "has no affordable closed form. `cm_estimate` still gives its mean, sd and draws."
        )
    if doubt := form.doubt or model.too_coarse():
        raise ValueError(f"No closed form can be trusted: {doubt}.")
    return model, form


def _log_integral(model: Standardised, form: Form) -> float:
    """log ∫ exp(−energy) dx."""
    least = value(model.typical, placed(form.mean.reshape(model.exact.shape)))
    return log_volume(model, form.log_determinant) - least


def log_volume(model: Standardised, log_determinant: float) -> float:
    """`_log_integral` of the Gaussian, if its energy's minimum were 0."""
    units = model.exact.size * (math.log(2 * math.pi) / 2 + np.log(model.unit).mean())
    return float(units - log_determinant / 2)


def log_normalisers(posterior: Posterior) -> float:
    """What the energy leaves out of −log p(data, x). The priors must be Gaussian and proper."""
    if not all(isinstance(each, Measurement) for each in posterior.likelihoods):
        raise ValueError("The evidence needs likelihoods with a stated noise, not Custom ones.")
    prior = Standardised.of(posterior.as_energy().without(is_measured))
    if not is_gaussian(prior.energy):
        raise ValueError("The evidence needs Gaussian priors. `compare` takes any.")
    require_proper_prior(prior.energy, "the model has no evidence")
    of_data = sum(each.total_log_normaliser() for each in posterior.likelihoods)  # type: ignore[attr-defined]
    return of_data + _log_integral(*_factorised(prior))


class Marginal(NamedTuple):
    mean: np.ndarray
    std: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ClosedForm:
    """A Gaussian posterior, in float64. A complex variable has its two parts stacked first.

    `form[name]` has the `mean` and `std` of each variable; its own are those of the first.
    """

    _posterior: Posterior
    _model: Standardised
    _form: Form

    @property
    def _layout(self) -> Layout:
        return self._model.exact.layout

    def _by_name(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        blocks, fields = (
            self._layout.split(flat.reshape(self._layout.shape)),
            self._posterior.fields,
        )
        return {name: b if fields[name].shape else b[..., 0] for name, b in blocks.items()}

    def __getitem__(self, name: str) -> Marginal:
        if name not in self._layout.names:
            raise KeyError(f"The model has no `{name}`, only {list(self._layout.names)}.")
        mean = self._model.to_x(self._form.mean.reshape(self._layout.shape))
        std = self._model.unit * np.sqrt(self._form.variance)
        return Marginal(self._by_name(mean)[name], self._by_name(std)[name])

    @property
    def method(self) -> str:
        """How it is solved: diagonal, fourier, data space or dense."""
        return self._form.name

    @property
    def mean(self) -> np.ndarray:
        return self[self._layout.names[0]].mean

    @property
    def std(self) -> np.ndarray:
        return self[self._layout.names[0]].std

    def _times_covariance(self, rows: np.ndarray) -> np.ndarray:
        return self._model.unit * self._form.times_covariance(self._model.unit * rows)

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        """The matrix over the flattened variables, in the order of `posterior.fields`."""
        if self._model.exact.size > _LARGEST_COVARIANCE:
            raise ValueError(
                f"`covariance` is limited to {_LARGEST_COVARIANCE} unknowns. Use `covariance_with`."
            )
        return self._times_covariance(np.eye(self._model.exact.size))

    def covariance_with(self, weights: Any) -> Any:
        """The covariance of each element with Σ weights · x; both are shaped like `mean`.

        Given weights by name, it answers by name.
        """
        first, blocks = self._layout.names[0], self._by_name(np.zeros(self._layout.shape))
        for name, own in (weights if isinstance(weights, Mapping) else {first: weights}).items():
            if np.shape(own) != (shape := self[name].mean.shape):
                raise ValueError(f"`weights` has shape {np.shape(own)}, not {shape}.")
            blocks[name] = np.asarray(own, float)
        flat = np.concatenate(list(blocks.values()), axis=None)
        products = self._by_name(self._times_covariance(flat))
        return products if isinstance(weights, Mapping) else products[first]

    @functools.cached_property
    def log_evidence(self) -> float:
        """The log-density of the data, with x integrated out. It needs a proper prior."""
        return _log_integral(self._model, self._form) - log_normalisers(self._posterior)


def closed_form(posterior: Posterior) -> ClosedForm:
    """The exact posterior for linear operators, Gaussian noise and Gaussian priors."""
    if not isinstance(posterior, Posterior):
        raise TypeError(f"`posterior` must be a Posterior, not {type(posterior).__name__}.")
    model = posterior.standardised()
    if not is_gaussian(model.energy):
        raise ValueError(
            "`posterior` is not Gaussian: that needs linear operators, Gaussian noise, Gaussian or "
            "Smoothness priors, and no Unknown. Use `cm_estimate`."
        )
    require_proper(model.energy)
    return ClosedForm(posterior, *_factorised(model))
