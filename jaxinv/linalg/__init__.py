"""Factorisations, square roots and eigenvalues of operators."""
