"""The base of the classes that users hand to JAX transformations, and functions as pytrees."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax


class Pytree(eqx.Module):
    """Hashed by identity: `jax.jit(model.log_density)` needs a hash, and arrays have none."""

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def replaced[Module: eqx.Module](module: Module, **changes: Any) -> Module:
    """A copy with other fields, static ones too, that does not pass through `__init__`."""
    copy = object.__new__(type(module))
    for field, value in (vars(module) | changes).items():
        object.__setattr__(copy, field, value)
    return copy


class SplitFunction(eqx.Module):
    """A callable pytree whose arrays are arguments. The rest of it keys JAX's cache."""

    arrays: list[Any]
    others: tuple[Any, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)

    def joined(self) -> Callable:
        return jax.tree.unflatten(self.structure, eqx.combine(self.arrays, list(self.others)))

    def __call__(self, *arguments: Any) -> Any:
        return self.joined()(*arguments)


def _is_immutable(leaf: Any) -> bool:
    functions = jax.stages.Wrapped, jax.custom_jvp, jax.custom_vjp, jax.numpy.ufunc
    plain = leaf is None or isinstance(leaf, (int, float, complex, str, *functions))
    return plain or inspect.isfunction(leaf)


def as_pytree_function(f: Callable, name: str) -> Callable:
    """`f` in a form that a jitted function takes as an argument, and compiles only once."""
    if not callable(f):
        raise TypeError(f"`{name}` must be a function, not {type(f).__name__}.")
    if isinstance(f, SplitFunction):
        return f
    if type(f) is functools.partial:
        f = eqx.Partial(f.func, *f.args, **f.keywords)
    leaves, structure = jax.tree.flatten(f)
    arrays, others = eqx.partition(leaves, eqx.is_array)
    if all(map(_is_immutable, others)):
        return SplitFunction(arrays, tuple(others), structure)
    # Any other object may change between calls, so a new closure has it traced afresh.
    return jax.tree_util.Partial(lambda *arguments: f(*arguments))
