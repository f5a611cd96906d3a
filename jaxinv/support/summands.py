"""Undoes the last sum of a function, so that its changes are summed after subtracting.

In float32, the totals of two nearby images agree in all the digits that an accept test needs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal

_KEEPS_THE_SUM = "reduce_sum", "reshape", "squeeze", "transpose"


def _summands(closed: ClosedJaxpr, arguments: Sequence[Any], output: int) -> list[Array]:
    jaxpr = closed.jaxpr
    makers = {var: equation for equation in jaxpr.eqns for var in equation.outvars}
    names = [*jaxpr.constvars, *jaxpr.invars, *makers]
    found = jax.core.eval_jaxpr(jaxpr.replace(outvars=names), closed.consts, *arguments)
    values = dict(zip(names, found, strict=True))

    def value(atom: Any) -> Array:
        return jnp.asarray(atom.val if isinstance(atom, Literal) else values[atom])

    def parts(atom: Any) -> list[Array]:
        if isinstance(atom, Literal) or atom not in makers:
            return [value(atom)]
        equation = makers[atom]
        name, inputs = equation.primitive.name, equation.invars
        if name in _KEEPS_THE_SUM:
            return parts(inputs[0])
        if name == "neg":
            return [-part for part in parts(inputs[0])]
        if name == "jit":
            inner = equation.params["jaxpr"]
            return _summands(inner, list(map(value, inputs)), equation.outvars.index(atom))
        if name == "dot_general" and all(value(each).ndim == 1 for each in inputs):
            return [value(atom) if value(atom).ndim else jnp.multiply(*map(value, inputs))]
        if name not in ("add", "sub", "mul", "div") or any(value(a).ndim for a in inputs):
            return [value(atom)]
        left, right = map(parts, inputs)
        if name in ("add", "sub"):
            return left + (right if name == "add" else [-part for part in right])
        if name == "mul" and sum(p.size for p in right) > sum(p.size for p in left):
            return [value(inputs[0]) * part for part in right]
        return [(jnp.multiply if name == "mul" else jnp.divide)(p, value(inputs[1])) for p in left]

    return parts(jaxpr.outvars[output])


class Summands(eqx.Module):
    """Gives an array whose sum is `sign` times that of the function's."""

    function: Callable[[Array], Array]
    sign: int = eqx.field(static=True, default=1)

    def __call__(self, x: Array) -> Array:
        closed = jax.make_jaxpr(lambda x: jnp.asarray(self.function(x)))(x)
        return self.sign * jnp.concatenate([part.ravel() for part in _summands(closed, [x], 0)])
