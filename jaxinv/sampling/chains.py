"""The compiled loop: a group of chains takes steps and streams what it sees."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.sampling.gibbs import Chain, Gibbs
from jaxinv.sampling.streaming import Frame, Stream

_GOLDEN = 2654435769  # 2³² over the golden ratio: its multiples spread evenly


class Sampler(NamedTuple):
    """What all groups share."""

    gibbs: Gibbs
    functions: dict[str, Callable[[Array, dict[str, Array]], Array]]
    """Of x and the parameters' values."""


class Group(NamedTuple):
    """Several chains; `keys` and `chains` have a first axis that runs over them."""

    keys: Array
    chains: Chain
    streams: dict[str, Stream]
    tallies: Array
    """Sums of each acceptance probability, and last of the divergences."""


class Schedule(NamedTuple):
    time: Any
    """Transitions so far, warm-up included."""
    draws: Any
    steps: Any
    strides: dict[str, Any]
    """For each quantity, the draws between those that are kept."""


def jitter(time: Any) -> Any:
    return (time.astype(np.uint32) * np.uint32(_GOLDEN) >> 8) / 2.0**24


def quantities(sampler: Sampler, chains: Chain) -> dict[str, Array]:
    """Everything that is streamed, by name, for each chain."""

    def of_chain(chain: Chain) -> dict[str, Array]:
        x, values = sampler.gibbs.position(chain), sampler.gibbs.values(chain)
        derived = {name: f(x, values).astype(x.dtype) for name, f in sampler.functions.items()}
        return sampler.gibbs.energy.layout.split(x) | values | derived

    return jax.vmap(of_chain)(chains)


def advance(shared: tuple[Sampler, dict[str, Frame], Schedule], group: Group) -> Group:
    sampler, frames, schedule = shared

    def iterate(count: Array, group: Group) -> Group:
        time = schedule.time + count

        def transition(key: Array, chain: Chain) -> tuple:
            key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), time)
            return sampler.gibbs.step(key, chain, jitter(time))

        chains, info = over_chains(transition, group.keys, group.chains)
        streams = {
            name: group.streams[name].added(
                values, frames[name], jax.lax.div(schedule.draws + count, schedule.strides[name])
            )
            for name, values in quantities(sampler, chains).items()
        }
        tallies = group.tallies + jnp.append(info.acceptance.sum(0), info.diverged.sum())
        return Group(group.keys, chains, streams, tallies)

    return jax.lax.fori_loop(0, schedule.steps, iterate, group)


def over_chains(function: Callable, keys: Array, *trees: Any) -> Any:
    if len(keys) > 1:
        return jax.vmap(function)(keys, *trees)
    # XLA's CPU loops are slower with a leading axis of length 1 than without it.
    result = function(*jax.tree.map(lambda array: array[0], (keys, *trees)))
    return jax.tree.map(lambda array: array[None], result)


def observe(sampler: Sampler, group: Group) -> tuple:
    return over_chains(lambda _, chain: sampler.gibbs.observe(chain), group.keys, group.chains)
