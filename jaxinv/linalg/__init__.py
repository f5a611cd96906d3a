"""Fourier and cosine transforms, and Krylov methods."""
