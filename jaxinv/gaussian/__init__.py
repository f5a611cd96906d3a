"""The linear Gaussian case: every term is a square, so the posterior is itself Gaussian."""

from jaxinv.gaussian.closed_form import ClosedForm, closed_form

__all__ = ["ClosedForm", "closed_form"]
