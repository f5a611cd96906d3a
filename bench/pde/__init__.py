"""Conductivity from sparse sensors: −∇·(eᵐ∇u) = f on the unit square, with u = 0 round it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxinv as ji

SENSORS, NOISE = 11, 0.01
SCALARS = {"level": 0.5, "tilt": 0.3, "offset": 0.002}
"""The prior sds of m's level, of the source's slope, and of the sensors' common offset."""


def _solved(m, source):
    """By conjugate gradients, under the Laplacian's own inverse."""
    n, k = len(m), jnp.exp(jnp.pad(m, 1, "edge") / 2)
    waves = np.arange(1, n + 1) * np.pi / (n + 1)
    sines = np.sin(np.outer(np.arange(1, n + 1), waves)) * (2 / (n + 1)) ** 0.5
    eigenvalues = np.add.outer(*[4 * np.sin(waves / 2) ** 2] * 2)
    down, right = (k[1:] * k[:-1])[:, 1:-1], (k[:, 1:] * k[:, :-1])[1:-1]

    def stiffness(u):
        flows = (jnp.diff(u, axis=a, prepend=0, append=0) for a in (0, 1))
        return -jnp.diff(down * next(flows), axis=0) - jnp.diff(right * next(flows), axis=1)

    def preconditioned(r):
        inner = sines @ (sines @ (r / k[1:-1, 1:-1]) @ sines / eigenvalues) @ sines
        return inner / k[1:-1, 1:-1]

    return jax.scipy.sparse.linalg.cg(
        stiffness, source / (n + 1) ** 2, tol=1e-6, maxiter=200, M=preconditioned
    )[0]


def readings(m, level, tilt, offset):
    places = np.arange(1, len(m) + 1) / (len(m) + 1)
    u = _solved(m + level, jnp.ones_like(m) + tilt * (2 * places - 1))
    sensors = np.arange(1, SENSORS + 1) / (SENSORS + 1)
    between = np.maximum(1 - np.abs(sensors[:, None] - places) * (len(m) + 1), 0)
    return between @ u @ between.T + offset


def field_prior(n, **changes):
    return ji.priors.Matern(**{"sd": 0.7, "length": 0.3, "spacing": 1 / (n + 1)} | changes)


@functools.cache
def measured(seed=0):
    """The truth on a grid of its own, and data that are the same for every grid."""
    rng = np.random.default_rng(seed)
    truth = np.asarray(field_prior(96).sample(jax.random.key(seed), (96, 96)))
    clean = np.asarray(jax.jit(readings)(truth, *rng.normal(0, list(SCALARS.values()))))
    sd = NOISE * clean.max()
    return truth, clean + rng.normal(0, sd, clean.shape), sd


def posterior_of(n, seed=0, **changes):
    _, data, sd = measured(seed)
    m, scalars = ji.Variable("m", (n, n)), list(map(ji.Variable, SCALARS))
    return ji.Posterior(
        ji.likelihoods.Gaussian(ji.apply(readings, m, *scalars), data, sd=sd),
        field_prior(n, **changes).on(m),
        *(ji.priors.Gaussian(sd=SCALARS[each.name]).on(each) for each in scalars),
    )
