"""General samplers, given every advantage: a start in the posterior, and both cores."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Moments(NamedTuple):
    mean: np.ndarray
    std: np.ndarray
    seconds: float


def _pooled(advance, states, position, seconds):
    """Runs each state's chain on a thread of its own for that long."""

    def chain(state):
        total, squares, count = 0.0, 0.0, 0
        while time.perf_counter() < started + seconds:
            state = advance(state)
            draws = np.asarray(position(state), float)
            total, squares = total + draws.sum(0), squares + (draws**2).sum(0)
            count += len(draws)
        return total, squares, count

    started = time.perf_counter()
    with ThreadPoolExecutor(len(states)) as threads:
        total, squares, count = map(sum, zip(*threads.map(chain, states), strict=True))
    variance = np.maximum(squares - total**2 / count, 0) / (count - 1)
    return Moments(total / count, np.sqrt(variance), time.perf_counter() - started)


def _groups(draws):
    """Starts for one chain on each of two CPU threads, or for several that share a GPU."""
    return [draws[:1], draws[-1:]] if jax.default_backend() == "cpu" else [draws[:4]]


def nuts(posterior, draws, seconds, warmup, judged=lambda x: x):
    """The sampling phase of NumPyro's NUTS, with its default diagonal mass and tree depth."""
    from numpyro.infer.hmc import hmc

    init, sample = hmc(posterior.energy, algo="NUTS")
    advance = jax.jit(jax.vmap(sample))
    variance = jnp.asarray(draws.var(0).ravel() / 2 + draws.var(0).mean() / 2)

    def start(x, key):
        options = {"inverse_mass_matrix": variance, "adapt_mass_matrix": False}
        return init(x, warmup, step_size=1e-3, rng_key=key, **options)

    def warmed(state):
        for _ in range(warmup):
            state = jax.block_until_ready(advance(state))
        return state

    states = [
        jax.vmap(start)(jnp.asarray(x), jax.random.split(jax.random.key(seed), len(x)))
        for seed, x in enumerate(_groups(draws))
    ]
    with ThreadPoolExecutor(len(states)) as threads:
        states = list(threads.map(warmed, states))
    return _pooled(advance, states, lambda state: judged(state.z), seconds)


def blackjax_hmc(posterior, draws, seconds):
    """BlackJAX's HMC under jaxinv's Fourier mass matrix, with its step tuned to 65% acceptance."""
    import blackjax

    from jaxinv.preconditioners.structural import structural

    preconditioner = structural(posterior.as_energy(), jnp.asarray(draws[0]))

    def position(latent):
        return draws[0] + preconditioner.push(
            preconditioner.basis.encode(latent.reshape(preconditioner.basis.latent_shape))
        )

    def log_density(latent):
        return posterior.log_density(position(latent))

    kernel = blackjax.hmc.build_kernel()

    @jax.jit
    def transition(state, key, step_size):
        key, first, second = jax.random.split(key, 3)
        steps = jax.random.uniform(first, minval=0.75, maxval=2.25) / step_size
        mass = jnp.ones(state.position.size)
        state, info = kernel(second, state, log_density, step_size, mass, steps.astype(int) + 1)
        return state, key, info.acceptance_rate

    def start(x):
        latent = preconditioner.basis.decode(
            preconditioner.basis.encode(x - draws[0]) / preconditioner.gain
        )
        return blackjax.hmc.init(latent.ravel(), log_density)

    state, key, step_size = start(draws[0]), jax.random.key(0), 0.005
    for turn in range(30):
        state, key, acceptance = transition(state, key, step_size)
        step_size *= np.exp((float(acceptance) - 0.65) / (1 + turn / 5))
    states = [(start(x[0]), jax.random.key(k + 1)) for k, x in enumerate(_groups(draws))]
    to_x = jax.jit(position)
    return _pooled(
        lambda carry: transition(*carry, step_size)[:2],
        states,
        lambda carry: to_x(carry[0].position)[None],
        seconds,
    )
