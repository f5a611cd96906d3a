"""Draws from a prior: by a formula where one exists, and otherwise by a Markov chain."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxinv import potentials
from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.propriety import require_proper_prior
from jaxinv.energy.terms import Energy, Term, is_bound
from jaxinv.model.factor import Factor
from jaxinv.operators import Diagonal, Differences, Identity, Operator
from jaxinv.operators.algebra import Composition
from jaxinv.operators.explicit import host_matrix, stored_matrix
from jaxinv.operators.general import matmul
from jaxinv.optimisation.starts import default_start
from jaxinv.sampling.driver import Request, sample
from jaxinv.support.checks import Shape, has_tracers, is_traced
from jaxinv.support.clock import Clock
from jaxinv.support.precision import working_dtype

Inverse = Callable[[Array], Array]

_LARGEST_DENSE = 4096**2
_CHAINS = 2
_FORGETTING_ESS = 20
"""Chains with this many effective draws have forgotten their starts."""


def draw_from_prior(prior: Factor, key: Array, shape: Shape) -> Array:
    with jax.ensure_compile_time_eval():  # whatever is known now is examined now, even under jit
        energy = Energy(prior.terms(shape), shape)
        if energy.unknowns:
            raise ValueError(
                f"A prior cannot be drawn from while `{energy.unknowns[0].label}` is unknown. "
                "Give it a value."
            )
        unscaled = Energy(tuple(t.replace(scale=1.0, offset=None) for t in energy.terms), shape)
        if not has_tracers(unscaled):
            require_proper_prior(unscaled, "it cannot be drawn from")
        formula = _formula(energy)
    return _end_of_chain(energy, key) if formula is None else formula(key)


def _formula(energy: Energy) -> Callable[[Array], Array] | None:
    """For one term: draw the operator's output element by element, and solve for x."""
    if len(energy.terms) != 1:
        return None
    (term,) = energy.terms
    if is_bound(term):
        lower, upper = energy.bounds()
        return lambda key: jax.random.uniform(key, energy.shape, minval=lower, maxval=upper)
    operator, standard = term.operator, _standard_draws(term)
    # For a Gaussian, the least-squares solution has the right law even with surplus outputs.
    square = math.prod(operator.output_shape) == energy.size
    if standard is None or operator.complex_output or not (term.quadratic or square):
        return None
    if not operator.linear or term.weight is not None or (np.ndim(term.scale) and not square):
        return None
    inverse = _left_inverse(operator)
    if inverse is None:
        return None
    offset = 0 if term.offset is None else term.offset
    return lambda key: inverse(standard(key, shape=operator.output_shape) / term.scale - offset)


def _standard_draws(term: Term) -> Callable[..., Array] | None:
    """The sampler of exp(−φ)."""
    potential = term.potential
    if potential.quadratic:
        return jax.random.normal
    singletons = type(potential) is potentials.Norm and term.operator.output_shape[0] == 1
    if type(potential) is potentials.Absolute or singletons:
        return jax.random.laplace
    if type(potential) is potentials.Student:
        return functools.partial(jax.random.t, df=potential.df)
    return None


@functools.singledispatch
def _left_inverse(operator: Operator) -> Inverse | None:
    """The least-squares solver of A x = z, for an operator of full column rank."""
    rows, size = math.prod(operator.output_shape), math.prod(operator.input_shape)
    shape, affordable = operator.input_shape, rows * size <= _LARGEST_DENSE
    if has_tracers(operator):
        if not affordable:
            return None
        traced = jax.jacfwd(operator)(jnp.zeros(shape)).reshape(rows, size)
        return lambda z: jnp.linalg.lstsq(traced, z.ravel(), rcond=0)[0].reshape(shape)
    matrix = stored_matrix(operator)
    if scipy.sparse.issparse(matrix):
        return _sparse_inverse(matrix, shape)
    if matrix is None and not affordable:
        return None
    orthogonal, triangle = np.linalg.qr(host_matrix(operator))
    _require_regular(np.diag(triangle))
    inverse = jnp.asarray(scipy.linalg.solve_triangular(triangle, orthogonal.T), float)
    return lambda z: matmul(inverse, z.ravel()).reshape(shape)


def _require_regular(pivots: np.ndarray) -> None:
    if not np.abs(pivots).min() > 1e-14 * np.abs(pivots).max():
        raise ValueError(
            "This prior is improper, so it cannot be drawn from: its transform or precision is "
            "singular. Use one of full rank."
        )


def _sparse_inverse(matrix: scipy.sparse.csr_array, shape: Shape) -> Inverse:
    square = matrix.shape[0] == matrix.shape[1]
    try:
        factors = scipy.sparse.linalg.splu((matrix if square else matrix.T @ matrix).tocsc())
    except RuntimeError:  # an exact zero among the pivots
        _require_regular(np.zeros(1))
    _require_regular(factors.U.diagonal())

    def solve(z: Array) -> np.ndarray:
        batch = np.asarray(z, float).reshape(-1, z.shape[-1]).T
        solved = factors.solve(batch if square else matrix.T @ batch)
        return solved.T.reshape(*z.shape[:-1], *shape).astype(z.dtype)

    return lambda z: jax.pure_callback(
        solve, jax.ShapeDtypeStruct(shape, z.dtype), z.ravel(), vmap_method="expand_dims"
    )


@_left_inverse.register
def _(operator: Identity) -> Inverse:
    return lambda z: z


@_left_inverse.register
def _(operator: Diagonal) -> Inverse:
    if not is_traced(operator.weights):
        _require_regular(np.asarray(operator.weights))
    return lambda z: z / operator.weights


@_left_inverse.register
def _(operator: Composition) -> Inverse | None:
    square = math.prod(operator.output_shape) == math.prod(operator.input_shape)
    if not (square and isinstance(operator.outer, Diagonal)):
        return _left_inverse.dispatch(Operator)(operator)
    outer, inner = _left_inverse(operator.outer), _left_inverse(operator.inner)
    return None if outer is None or inner is None else lambda z: inner(outer(z))


@_left_inverse.register
def _(operator: Differences) -> Inverse:
    return functools.partial(_integrated, operator)


@jax.jit
def _integrated(differences: Differences, z: Array) -> Array:
    if differences.boundary == "start":
        x = jnp.cumsum(z) / differences.weights[0]
        return x if differences.order == 1 else jnp.cumsum(x)
    # Under the zero boundary, sines diagonalise the Laplacian.
    shape = differences.input_shape
    right = differences.adjoint(z) if differences.order == 1 else z if len(shape) > 1 else -z
    angles = np.ix_(*(np.arange(1, n + 1) * np.pi / (2 * n + 2) for n in shape))
    pairs = zip(differences.weights, angles, strict=True)
    eigenvalues = sum(jnp.asarray((2 * weight * np.sin(angle)) ** 2) for weight, angle in pairs)
    return _sine_transform(_sine_transform(right) / eigenvalues)


def _sine_transform(x: Array) -> Array:
    """The orthonormal DST-I along every axis, which is its own inverse."""
    for axis, n in enumerate(x.shape):
        padded = jnp.pad(x, [(int(a == axis), 0) for a in range(x.ndim)])
        sines = jnp.fft.rfft(padded, 2 * n + 2, axis).imag
        x = jax.lax.slice_in_dim(sines, 1, n + 1, axis=axis) * -math.sqrt(2 / (n + 1))
    return x


def _end_of_chain(energy: Energy, key: Array) -> Array:
    if has_tracers((energy, key)):
        raise TypeError(
            "This prior is drawn from by a Markov chain, which cannot run under jit or vmap. "
            "Call `sample` in a Python loop."
        )
    everywhere = np.ones(energy.shape, bool)
    request = Request("hmc", _CHAINS, 2 * _CHAINS, _FORGETTING_ESS, everywhere, {})
    model = Standardised.of(energy)
    outcome = sample(model, key, [default_start(model.energy)], request, Clock())
    if outcome.failure:
        raise ValueError(
            f"This prior may be improper: its Markov chain did not converge ({outcome.failure})."
        )
    return jnp.asarray(outcome.model.to_x(outcome.summaries["x"].chains[0, -1]), working_dtype())
