"""What a file remembers of a model: a readable record, or a digest that tells it from others."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxinv.support.pytree import SplitFunction
from jaxinv.support.summands import Summands


def record(node: Any) -> Any:
    """The model as nested plain values and arrays. Of a function, only the name is data."""
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, jax.Array) and jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(node))
    if isinstance(node, jax.Array | np.ndarray | np.number | np.bool_ | complex):
        return np.asarray(node)
    if isinstance(node, tuple | list):
        return [record(item) for item in node]
    if isinstance(node, Mapping):
        return {str(name): record(item) for name, item in node.items()}
    if isinstance(node, Summands):
        return record(node.function)
    if isinstance(node, SplitFunction):
        return record(node.joined())
    if callable(node) and hasattr(node, "__name__") and not dataclasses.is_dataclass(node):
        return {"function": node.__name__}
    if isinstance(node, functools.partial):
        name = getattr(node.func, "__name__", type(node.func).__name__)
        return {"function": name, "args": record(node.args), "keywords": record(node.keywords)}
    description = {"class": f"{type(node).__module__}.{type(node).__qualname__}"}
    if dataclasses.is_dataclass(node):
        names = (field.name for field in dataclasses.fields(node) if field.name[0] != "_")
        description |= {name: record(getattr(node, name)) for name in names}
    return description


def _constants(node: Any) -> Iterator[Any]:
    """Every number that a traced program holds, in the programs nested in it too."""
    if isinstance(node, tuple | list):
        for item in node:
            yield from _constants(item)
    elif isinstance(node, core.Literal):
        yield node.val
    elif isinstance(node, core.ClosedJaxpr | core.Jaxpr):
        yield from getattr(node, "consts", ())
        program = getattr(node, "jaxpr", node)
        yield from _constants(program.outvars)
        for equation in program.eqns:
            yield from _constants([*equation.invars, *equation.params.values()])


def digest(*arrays: Any) -> str:
    hashed = hashlib.sha256()
    for value in arrays:
        array = np.asarray(record(value if isinstance(value, jax.Array) else np.asarray(value)))
        hashed.update(f"{array.dtype.str}{array.shape}".encode())
        hashed.update(array.tobytes())
    return hashed.hexdigest()


def traced_digest(function: Callable, *arguments: Any) -> str:
    """Of the operations in `function`, and of all the data that it closes over."""
    program = jax.make_jaxpr(function)(*arguments)
    # Addresses and source positions differ between two runs of the same model.
    text = re.sub(r" at (0x[0-9a-f]+|\S+:\d+)", "", str(program))
    return digest(np.frombuffer(text.encode(), np.uint8), *_constants(program))
