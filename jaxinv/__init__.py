"""Bayesian inverse problems in JAX."""
