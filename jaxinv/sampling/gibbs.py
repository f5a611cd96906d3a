"""One transition of a whole model: each group of blocks in turn, and then the parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.energy.terms import Energy
from jaxinv.sampling.choice import Names, steadiness
from jaxinv.sampling.kernel import Info, Kernel, retuned
from jaxinv.sampling.parameters import ParameterKernel, ParameterState


class Chain(NamedTuple):
    states: tuple[Any, ...]
    """Of each kernel."""
    parameters: ParameterState | None


@jax.jit(static_argnums=2)
def _conditional(energy: Energy, x: Array, names: Names) -> tuple[Energy, Array]:
    return energy.conditional(names, x), energy.layout.taken(x, names)


def built(
    kinds: Sequence[tuple[Names, type[Kernel]]], symbolic: Energy, typical: Energy, centre: Array
) -> tuple[Kernel, ...]:
    """Untuned kernels, for draws near `centre` and parameters near those of `typical`."""

    def one(names: Names, kind: type[Kernel]) -> Kernel:
        energy, own = _conditional(typical, centre, names) if len(kinds) > 1 else (typical, centre)
        return kind.build(energy, own, steadiness(symbolic, names))

    return tuple(one(*pair) for pair in kinds)


class Gibbs(eqx.Module):
    energy: Energy
    """With expressions for the parameters. Each kernel is handed its conditional at every step."""
    kernels: tuple[Kernel, ...]
    blocks: tuple[Names, ...] = eqx.field(static=True)
    """Of each kernel."""
    parameter_kernel: ParameterKernel | None

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(kernel.name for kernel in self.kernels))

    def with_kernels(self, kernels: Any) -> Self:
        return retuned(self, kernels=tuple(kernels))

    def _parts(self, x: Array) -> list[Array]:
        return [self.energy.layout.taken(x, names) for names in self.blocks]

    def init(self, x: Any, t: Any) -> Chain:
        states = tuple(k.init(part) for k, part in zip(self.kernels, self._parts(x), strict=True))
        return Chain(states, ParameterState(t, jnp.zeros((2, len(t)))) if len(t) else None)

    def position(self, chain: Chain) -> Array:
        layout = self.energy.layout
        blocks: dict[str, Array] = {}
        for kernel, names, state in zip(self.kernels, self.blocks, chain.states, strict=True):
            blocks |= layout.only(names).split(kernel.position(state))
        return layout.join(blocks[name] for name in layout.names)

    def moved(self, chain: Chain, x: Array) -> Chain:
        triples = zip(self.kernels, chain.states, self._parts(x), strict=True)
        return chain._replace(states=tuple(k.moved(state, part) for k, state, part in triples))

    def values(self, chain: Chain) -> dict[str, Array]:
        """Of the parameters."""
        if self.parameter_kernel is None or chain.parameters is None:
            return {}
        return self.parameter_kernel.parameters.values(chain.parameters.t)

    def step(self, key: Array, chain: Chain, jitter: Array) -> tuple[Chain, Info]:
        """`Info` has an entry for each kernel, and two more acceptances for any parameters."""
        energy, x = self.energy.given(self.values(chain)), self.position(chain)
        # Kernels encrypt their key, so its own bits are free to seed the parameters' hash.
        seeds, count = jax.random.key_data(key), len(self.kernels)
        keys = [key] if count == 1 else jax.random.split(key, count)
        states, infos = [], []
        for key, kernel, names, state in zip(
            keys, self.kernels, self.blocks, chain.states, strict=True
        ):
            state, info = kernel.step(key, state, energy.conditional(names, x), jitter)
            x = energy.layout.updated(x, names, kernel.position(state))
            states.append(state)
            infos.append(info)
        acceptance, diverged = (jnp.stack(each) for each in zip(*infos, strict=True))
        chain = chain._replace(states=tuple(states))
        if self.parameter_kernel is None or chain.parameters is None:
            return chain, Info(acceptance, diverged)
        parameters, carried, own = self.parameter_kernel.step(
            seeds, chain.parameters, self.energy, x
        )
        if self.parameter_kernel.transport is not None:
            chain = self.moved(chain, carried)
        return chain._replace(parameters=parameters), Info(jnp.append(acceptance, own), diverged)

    def observe(self, chain: Chain) -> tuple[tuple[Array, ...], ...]:
        energy, x = self.energy.given(self.values(chain)), self.position(chain)
        triples = zip(self.kernels, self.blocks, chain.states, strict=True)
        return tuple(k.observe(state, energy.conditional(names, x)) for k, names, state in triples)

    @property
    def acceptances(self) -> int:
        return len(self.kernels) + 2 * (self.parameter_kernel is not None)
