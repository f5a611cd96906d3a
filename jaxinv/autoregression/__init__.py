"""A causal Markov random field: each element's density, given a window of those after it.

The product of these conditionals is a normalised density of an image's differences. So it is
learned by maximum likelihood and drawn from directly, neither of which needs a Markov chain.
"""
