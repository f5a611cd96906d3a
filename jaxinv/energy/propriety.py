"""Whether a density can be normalised: no direction may be left open by every term.

The checks read the operators' structure on the host, and refuse only what they can prove.
"""

import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxinv.energy.terms import Energy, Term, is_bound
from jaxinv.operators import Convolution, Operator
from jaxinv.operators.explicit import HostMatrix, as_dense, host_matrix, stored_matrix

SMALL = 256
"""Up to this many unknowns, every direction is examined."""
_MOST_ELEMENTS = 2**24

_CURE = (
    "Add data or a prior that sees it: boundary='zero', a wide priors.Gaussian(sd=...), or a "
    "finite priors.Box."
)


def counted(term: Term) -> np.ndarray:
    """Which outputs enter the term; one truth value if all do."""
    if term.weight is None:
        return np.array(True)
    return np.broadcast_to(np.asarray(term.weight) > 0, term.operator.output_shape)


def counted_outputs(term: Term) -> np.ndarray:
    """`counted`, for each element of the flattened output."""
    return np.broadcast_to(counted(term), term.operator.output_shape).ravel()


def host_bounds(energy: Energy) -> tuple[np.ndarray, np.ndarray]:
    """Where x is bounded below, and where above."""
    lower, upper = (np.broadcast_to(np.isfinite(end), energy.shape) for end in energy.bounds(np))
    return lower, upper


def unseen(terms: Iterable[Term], candidates: np.ndarray) -> np.ndarray:
    """Those of the candidate unknowns that enter none of the terms."""
    for term in terms:
        if candidates.any():
            candidates = candidates & ~term.operator.reached(counted(term))
    return candidates


def counted_rows(term: Term) -> np.ndarray:
    """The dense, real rows of the outputs that enter the term."""
    kept = counted_outputs(term)
    rows = as_dense(host_matrix(term.operator))[kept]
    return np.concatenate([rows.real, rows.imag]) if np.iscomplexobj(rows) else rows


def is_small(energy: Energy) -> bool:
    outputs = sum(math.prod(term.operator.output_shape) for term in energy.terms)
    return energy.size <= SMALL and outputs * energy.size <= _MOST_ELEMENTS


def null_space(rows: np.ndarray, tolerance: float) -> np.ndarray:
    """Orthonormal columns that span the directions in which `rows` gain at most `tolerance`."""
    padded = np.concatenate([rows, np.zeros((rows.shape[1],) * 2)])
    _, gains, directions = np.linalg.svd(padded, full_matrices=False)
    return directions[gains <= tolerance].T


def exact_null_space(rows: np.ndarray) -> np.ndarray:
    """The directions that `rows` miss outright, whatever the units of rows and columns."""
    rows = rows / np.abs(rows).max(1, keepdims=True, initial=1e-300)
    sizes = np.abs(rows).max(0, initial=0)
    sizes[sizes == 0] = 1
    return null_space(rows / sizes, 1e-15 * math.sqrt(rows.size)) / sizes[:, None]


def _flat(size: int) -> HostMatrix:
    return np.ones((size, 1))


@jax.jit
def _responses(operator: Operator, inputs: Array) -> Array:
    outputs = jax.lax.map(lambda x: operator(x.reshape(operator.input_shape)).ravel(), inputs.T).T
    return jnp.stack([outputs.real, outputs.imag]) if jnp.iscomplexobj(outputs) else outputs[None]


def _sight(term: Term, basis: np.ndarray) -> np.ndarray:
    """The term's response to each column, in units of its rounding error."""
    kept = counted_outputs(term)
    eps = 4 * np.finfo(jax.dtypes.canonicalize_dtype(float)).eps
    if (matrix := stored_matrix(term.operator)) is not None:
        rounding = eps * (abs(matrix) @ np.abs(basis)).max(1, keepdims=True)
        return (matrix @ basis / np.maximum(rounding, 1e-300))[kept] / math.sqrt(max(kept.sum(), 1))
    # Rough and smooth noise show the operator's largest gain, to which rounding is proportional.
    noise = np.random.default_rng(0).standard_normal((len(basis), 2))
    smooth = np.cumsum(noise[:, 1] - noise[:, 1].mean())
    noise[:, 1] = smooth / (np.abs(smooth).max() or 1)
    probes = np.hstack([basis, noise * np.abs(basis).max()])
    outputs = np.asarray(_responses(term.operator, probes), float)
    rounding = eps * np.linalg.norm(outputs.reshape(-1, probes.shape[1]), axis=0).max()
    return outputs[:, kept, :-2].reshape(-1, basis.shape[1]) / max(rounding, 1e-300)


def _sees_level(term: Term) -> bool:
    """Whether the term plainly sees a constant added to x."""
    arrays = map(np.asarray, jax.tree.leaves((counted(term), term.operator)))
    return term.operator.nonnegative and all(array.any() for array in arrays)


def _escapes(directions: np.ndarray, below: np.ndarray, above: np.ndarray) -> bool:
    """Whether some combination of these columns can be followed for ever within the bounds."""
    if not directions.shape[1]:
        return False
    directions = np.linalg.qr(directions)[0]
    inward = np.concatenate([directions[below.ravel()], -directions[above.ravel()]])
    if null_space(inward, 1e-6).size:
        return True
    if directions.shape[1] == 1:
        return bool(inward.min() > -1e-9 or inward.max() < 1e-9)
    found = scipy.optimize.linprog(
        -inward.sum(0), A_ub=-inward, b_ub=np.zeros(len(inward)), bounds=(-1, 1)
    )
    return bool(found.success and found.fun < -1e-4)


def _has_blind_frequency(terms: tuple[Term, ...]) -> bool:
    """Whether periodic blurs, and nothing else, all have one exact zero in their spectra."""
    blind = np.array(True)
    for term in terms:
        blur = term.operator
        if not (isinstance(blur, Convolution) and blur.circulant):
            return False
        psf, kernel = np.asarray(blur.psf, float), np.zeros(blur.grid)
        places = (np.arange(k) % n for k, n in zip(psf.shape, blur.grid, strict=True))
        np.add.at(kernel, np.ix_(*places), psf)
        blind = blind & (np.abs(scipy.fft.rfftn(kernel)) <= 1e-16 * np.abs(psf).sum())
    return bool(blind.any())


def _open_direction(energy: Energy) -> str | None:
    """Words for a change of x that no term notices, if one is found."""
    layout = energy.layout
    for name in layout.names:
        if direction := _open_in_block(energy.conditional([name]), name):
            return direction
    if layout.single or not energy.linear:
        return None
    terms, (below, above) = energy.without(is_bound).terms, host_bounds(energy)
    levels = np.stack([layout.join(unit, np) for unit in np.eye(len(layout.names))], 1)
    names = " and ".join(layout.names)
    if _is_open(terms, levels, below, above):
        return f"a constant that is moved between {names}"
    return _open_pattern(energy, names)


def _open_pattern(energy: Energy, name: str) -> str | None:
    terms, (below, above) = energy.without(is_bound).terms, host_bounds(energy)
    pattern = f"some patterns in {name} (there are too few independent data)"
    if not (below | above).any():
        rows = (counted_outputs(t).sum() * (1 + t.operator.complex_output) for t in terms)
        if sum(rows) < energy.size or _has_blind_frequency(terms):
            return pattern
    if is_small(energy):
        missed = exact_null_space(np.concatenate([counted_rows(term) for term in terms]))
        return pattern if _escapes(missed, below, above) else None
    return None


def _open_in_block(energy: Energy, name: str) -> str | None:
    terms = energy.without(is_bound).terms
    if not all(term.operator.linear for term in terms):
        return None
    below, above = host_bounds(energy)
    if (below & above).all():
        return None
    kernels = [(t.operator.null_space(), t) for t in terms if counted(t).all()]
    known = [(basis, t) for basis, t in kernels if basis is not None]
    basis, source = min(known, key=lambda pair: pair[0].shape[1], default=(None, None))
    if basis is not None and not basis.shape[1]:
        return None
    others = [term for term in terms if term is not source]
    level = f"a constant added to {name}"
    if basis is not None and basis.shape[1] == 1 and any(map(_sees_level, others)):
        return None
    if basis is not None and basis.shape[1] <= SMALL and math.prod(basis.shape) <= _MOST_ELEMENTS:
        what = level if basis.shape[1] == 1 else f"some constant or straight line added to {name}"
        return what if _is_open(others, as_dense(basis), below, above) else None
    hidden = unseen(terms, ~(below & above))
    if hidden.any():
        first = tuple(np.argwhere(hidden)[0].tolist())
        return f"{hidden.sum()} elements (the first is {name}{list(first)})"
    if basis is not None:
        seen = basis.T @ ~unseen(others, ~(below & above)).ravel()
        return None if seen.all() else f"{level} on one connected part of the graph"
    if _is_open(terms, _flat(energy.size), below, above):
        return level
    return _open_pattern(energy, name)


def _is_open(
    terms: Iterable[Term], basis: np.ndarray, below: np.ndarray, above: np.ndarray
) -> bool:
    for term in terms:
        if basis.shape[1]:
            basis = basis @ null_space(_sight(term, basis), 1)
    return _escapes(basis, below, above)


def require_proper(energy: Energy) -> None:
    """Raise a ValueError if the posterior with this energy provably cannot be normalised."""
    if direction := _open_direction(energy):
        raise ValueError(
            f"The posterior is improper: neither the data nor the priors see {direction}, so it "
            f"has no mean, intervals or single maximum. {_CURE}"
        )


def require_proper_prior(energy: Energy, consequence: str) -> None:
    if direction := _open_direction(energy):
        raise ValueError(
            f"This prior is improper, so {consequence}: it does not see {direction}. "
            "Use boundary='zero' or 'start', finite bounds, or a definite precision."
        )
