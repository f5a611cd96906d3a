"""Exact Markov chains, their warm-up, and the statistics streamed from them."""
