"""The compiled loop: a group of chains takes steps and streams what it sees."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.terms import Energy
from jaxinv.sampling.hyperparameters import update_hyperparameters
from jaxinv.sampling.kernel import Kernel
from jaxinv.sampling.streaming import Frame, Stream

_GOLDEN = 2654435769  # 2³² over the golden ratio: its multiples spread evenly


class Sampler(NamedTuple):
    """What all groups share."""

    kernel: Kernel
    tunable: Energy
    """The terms that have an unknown parameter."""
    functions: dict[str, Callable[[Array], Array]]


class Group(NamedTuple):
    """Several chains; `keys`, `states` and `given` have a first axis that runs over them."""

    keys: Array
    states: Any
    given: dict[str, Array]
    streams: dict[str, Stream]
    tallies: Array
    """Sums of the acceptance probabilities and of the divergences."""


class Schedule(NamedTuple):
    time: Any
    """Transitions so far, warm-up included."""
    draws: Any
    steps: Any
    strides: dict[str, Any]
    """For each quantity, the draws between those that are kept."""


def jitter(time: Any) -> Any:
    return (time.astype(np.uint32) * np.uint32(_GOLDEN) >> 8) / 2.0**24


def quantities(sampler: Sampler, states: Any, given: dict[str, Array]) -> dict[str, Array]:
    """Everything that is streamed, by name, for each chain."""
    x = jax.vmap(sampler.kernel.position)(states)
    derived = {name: jax.vmap(f)(x).astype(x.dtype) for name, f in sampler.functions.items()}
    return {"x": x, **given, **derived}


def advance(shared: tuple[Sampler, dict[str, Frame], Schedule], group: Group) -> Group:
    sampler, frames, schedule = shared

    def transition(time: Array, key: Array, state: Any, given: dict[str, Array]) -> tuple:
        key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), time)
        if given:
            key, other = jax.random.split(key)
        state, info = sampler.kernel.step(key, state, given, jitter(time))
        if given:
            given = update_hyperparameters(
                other, sampler.tunable, sampler.kernel.position(state), given
            )
        return state, given, info

    def iterate(count: Array, group: Group) -> Group:
        states, given, info = over_chains(
            lambda *chain: transition(schedule.time + count, *chain),
            group.keys,
            group.states,
            group.given,
        )
        streams = {
            name: group.streams[name].added(
                values, frames[name], (schedule.draws + count) // schedule.strides[name]
            )
            for name, values in quantities(sampler, states, given).items()
        }
        tallies = group.tallies + jnp.stack([info.acceptance.sum(), info.diverged.sum()])
        return Group(group.keys, states, given, streams, tallies)

    return jax.lax.fori_loop(0, schedule.steps, iterate, group)


def over_chains(function: Callable, keys: Array, *trees: Any) -> Any:
    if len(keys) > 1:
        return jax.vmap(function)(keys, *trees)
    # XLA's CPU loops are slower with a leading axis of length 1 than without it.
    result = function(*jax.tree.map(lambda array: array[0], (keys, *trees)))
    return jax.tree.map(lambda array: array[None], result)


def observe(sampler: Sampler, group: Group) -> tuple[Array, ...]:
    return over_chains(
        lambda _, *chain: sampler.kernel.observe(*chain), group.keys, group.states, group.given
    )
