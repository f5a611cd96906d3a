"""The base of the classes that users hand to JAX transformations."""

import equinox as eqx


class Pytree(eqx.Module):
    """Hashed by identity: `jax.jit(model.log_density)` needs a hash, and arrays have none."""

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other
