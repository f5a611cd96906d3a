"""Solvers for the minimum of an energy."""
