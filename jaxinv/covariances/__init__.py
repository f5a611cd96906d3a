"""Square roots of covariances and precisions."""
