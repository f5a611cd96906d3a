"""Arrays that users give or get by name, and the one array that solvers hold."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.expressions.algebra import Variable, symbols
from jaxinv.model.lowering import Fields, field_value, layout_of
from jaxinv.model.posterior import Posterior
from jaxinv.support.checks import as_finite, as_positive, shaped
from jaxinv.support.pytree import as_pytree_function


def _by_name(given: Any, names: list[str], argument: str) -> dict[str, tuple[Any, str]]:
    """Each array, and what to call it in an error. A lone one is for the first name."""
    if not isinstance(given, Mapping):
        return {} if given is None else {names[0]: (given, argument)}
    if strangers := [name for name in given if name not in names]:
        raise ValueError(f"`{argument}` names {strangers}, but the model has only {names}.")
    return {name: (value, f"{argument}[{name!r}]") for name, value in given.items()}


def _as_block(variable: Variable, value: np.ndarray) -> np.ndarray:
    value = np.reshape(value, variable.shape or 1)
    return np.stack([value.real, value.imag]) if variable.complex else value


def starts(posterior: Posterior, x0: Any) -> tuple[np.ndarray | None, dict[str, np.ndarray]]:
    """Of the fields, with NaN for those that `x0` leaves out, and of the parameters."""
    fields = posterior.fields
    known = fields | {symbol.label: symbol for symbol in symbols(posterior.factors)}
    values = {}
    for name, (given, called) in _by_name(x0, list(known), "x0").items():
        check = as_positive if known[name].positive else as_finite
        values[name] = np.asarray(
            shaped(check(given, called, exact=True), known[name].shape, called)
        )
        if np.iscomplexobj(values[name]) and not known[name].is_complex:
            raise TypeError(f"`{called}` is complex, but the unknown is real.")
    if not values.keys() & fields.keys():
        return None, values
    blocks = [_as_block(v, values.pop(n)) if n in values else np.nan for n, v in fields.items()]
    return layout_of(fields).join(blocks, np), values


def regions(fields: Fields, region: Any) -> dict[str, np.ndarray]:
    """A mask for each field; all of one that `region` leaves out."""
    masks = {name: np.ones(variable.shape, bool) for name, variable in fields.items()}
    for name, (given, called) in _by_name(region, list(fields), "region").items():
        mask, shape = np.asarray(given), fields[name].shape
        masks[name] = mask.astype(bool)
        if (
            mask.shape != shape
            or not np.isin(mask, (0, 1)).all()
            or not any(map(np.any, masks.values()))
        ):
            raise ValueError(f"`{called}` must be a mask of shape {shape}, not all False.")
    return masks


def from_blocks(fields: Fields, x: np.ndarray) -> dict[str, np.ndarray]:
    blocks = layout_of(fields).split(x).values()
    return {
        name: np.reshape(block[0] + 1j * block[1] if variable.complex else block, variable.shape)
        for (name, variable), block in zip(fields.items(), blocks, strict=True)
    }


class _Tracked(eqx.Module):
    """A user's function, of the solvers' array and of the parameters' values."""

    function: Callable
    fields: tuple[Variable, ...]
    by_name: bool = eqx.field(static=True)

    def __call__(self, x: Array, parameters: dict[str, Array]) -> Array:
        blocks = layout_of({v.name: v for v in self.fields}).split(x)
        values = {v.name: field_value(v, blocks[v.name]) for v in self.fields}
        output = self.function(values | parameters if self.by_name else values[self.fields[0].name])
        return jnp.asarray(output)


def tracked_functions(posterior: Posterior, track: Mapping[str, Callable]) -> dict[str, Callable]:
    taken = [*posterior.variables, *(unknown.label for unknown in posterior.unknowns)]
    fields, functions = tuple(posterior.fields.values()), {}
    for name, given in track.items():
        if not isinstance(name, str) or not name or name in taken:
            raise ValueError(
                f"`track` needs string names other than the unknowns' {taken}: {name!r}."
            )
        function = as_pytree_function(given, f"track[{name!r}]")
        functions[name] = _Tracked(function, fields, posterior.names_variables)
    return functions  # type: ignore[return-value]
