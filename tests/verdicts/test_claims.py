"""What a model says of itself is derived or probed, and never goes stale."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage

import jaxinv as ji
from jaxinv import likelihoods, operators, priors
from jaxinv.operators.base import Tap
from tests.operators.contract import dense

KEY = jax.random.key(0)
N = 16
RNG = np.random.default_rng(0)


def own_operator(function, **claims):
    class Own(operators.Operator):
        input_shape: tuple = eqx.field(static=True, default=(N,))
        output_shape: tuple = eqx.field(static=True, default=(N,))

        def apply(self, x):
            return function(x)

    for name, claim in claims.items():
        setattr(Own, name, claim if callable(claim) else property(lambda _, claim=claim: claim))
    return Own()


def posterior_of(A):
    return ji.Posterior(likelihoods.Gaussian(A, np.ones(N), sd=0.1), priors.Gaussian(sd=1))


@pytest.mark.parametrize(
    ("function", "claims", "name"),
    [
        (jnp.tanh, {}, "linear"),
        (lambda x: x + 1, {}, "linear"),
        (lambda x: jnp.clip(x, -1e5, 1e5), {}, "linear"),
        (jnp.fft.fft, {}, "complex_output"),
        (jnp.cumsum, {"apply_adjoint": lambda _, y: jnp.cumsum(y)}, "apply_adjoint"),
        (jnp.cumsum, {"circulant": True}, "circulant"),
        (jnp.cumsum, {"dct_diagonal": True}, "dct_diagonal"),
        (jnp.cumsum, {"pointwise": True}, "pointwise"),
        (
            jnp.cumsum,
            {"has_fourier_majorant": True, "gram_spectrum": lambda *_: jnp.ones(())},
            "has_fourier_majorant",
        ),
        (lambda x: x - 0.1 * jnp.roll(x, 1), {"nonnegative": True}, "nonnegative"),
        (lambda x: x - x.mean(), {"rank": N // 2}, "rank"),
        (jnp.cumsum, {"stencil": lambda _, x, grouped: [Tap((x,), (1.0,))]}, "stencil"),
    ],
)
def test_a_false_claim_is_refused_by_name(function, claims, name):
    with pytest.raises(ValueError, match=f"Own is not what its `{name}` says"):
        posterior_of(operators.Identity(N) @ own_operator(function, **claims))


def test_an_operator_that_owns_to_being_nonlinear_is_treated_so():
    best = ji.map_estimate(posterior_of(own_operator(jnp.tanh, linear=False)))
    grid = np.linspace(0, 3, 30001)
    expected = grid[np.argmin((np.tanh(grid) - 1) ** 2 / 0.02 + grid**2 / 2)]
    np.testing.assert_allclose(best.x, expected, atol=5e-3)


def test_a_potential_that_is_not_convex_may_not_say_so():
    class Bump(ji.potentials.Potential):
        convex = True

        def value(self, z):
            return jnp.log1p(z**2)

    with pytest.raises(ValueError, match="Bump is not what its `convex` says"):
        ji.Posterior(posterior_of(operators.Identity(N)), priors.MarkovField(2, Bump()))


def test_a_blur_of_an_orthonormal_transform_is_not_taken_for_circulant():
    haar = np.vstack([np.kron(np.eye(N // 2), row) for row in ([1, 1], [1, -1])]) / 2**0.5
    W = own_operator(lambda x: haar.T @ x, circulant=True, gram_spectrum=lambda *_: jnp.ones(()))
    A = operators.Convolution([0.25, 0.5, 0.25], N, boundary="periodic") @ W
    matrix = dense(A, (N,)).astype(float)
    covariance = scipy.linalg.inv(matrix.T @ matrix / 0.01 + np.eye(N))
    cm = ji.cm_estimate(posterior_of(A), KEY)
    np.testing.assert_allclose(cm.mean, covariance @ matrix.sum(0) / 0.01, atol=1e-4)
    np.testing.assert_allclose(cm.std, np.diag(covariance) ** 0.5, rtol=1e-4)


def spectrum_of(truth, **options):
    A = operators.Function(jnp.fft.fft2, (4, 4), linear=True, **options)
    noise = likelihoods.Gaussian(A, np.fft.fft2(np.full((4, 4), truth)), sd=0.1)
    return ji.Posterior(noise, priors.Gaussian(sd=10))


def test_a_function_has_a_complex_unknown_if_told_and_does_not_guess():
    with pytest.raises(ValueError, match="complex=True"):
        spectrum_of(1j)
    for truth, options, expected in [
        (1j, {"complex": True}, 1j),
        (1, {}, 1),
        (1j, {"complex": False}, 0),
    ]:
        np.testing.assert_allclose(
            ji.map_estimate(spectrum_of(truth, **options)).x, expected, atol=1e-3
        )


def test_a_changed_psf_acts_on_the_blur_and_on_its_structure():
    x, other = RNG.normal(size=N), np.array([1.0, -2, 0.5])
    blur = operators.Convolution([1, 2, 1], N, boundary="reflect")
    changed = eqx.tree_at(lambda A: A.psf, blur, other)
    np.testing.assert_allclose(changed(x), scipy.ndimage.convolve(x, other), atol=1e-5)
    assert blur.nonnegative and blur.dct_diagonal
    assert not changed.nonnegative and not changed.dct_diagonal
    expected = [scipy.ndimage.convolve(x, unit) @ x for unit in np.eye(3)]
    np.testing.assert_allclose(jax.grad(lambda A: A(x) @ x)(blur).psf, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("operator", "field"),
    [(operators.Diagonal([1, 2]), "weights"), (operators.Matrix([[1, 2]]), "entries")],
)
def test_a_changed_sign_is_noticed(operator, field):
    negated = eqx.tree_at(lambda A: getattr(A, field), operator, replace_fn=jnp.negative)
    assert operator.nonnegative and not negated.nonnegative


class Well(eqx.Module):
    centre: jax.Array
    shape: callable = jnp.square

    def __call__(self, x):
        return -self.shape(x - self.centre)


class Polynomial(ji.potentials.Potential):
    coefficients: jax.Array

    def value(self, z):
        return jnp.polyval(self.coefficients, z)


class Scaled(eqx.Module):
    weights: jax.Array

    def __call__(self, z):
        return self.weights.sum() * z**2


@pytest.mark.parametrize(
    "potential", [Polynomial(jnp.array([3.0, 0, 0])), Scaled(jnp.array([1.0, 2.0]))]
)
@pytest.mark.slow
def test_a_potentials_own_arrays_are_not_taken_for_one_entry_an_output(potential):
    noise = likelihoods.Gaussian(operators.Identity(N), np.arange(N) / 9, sd=1)
    cm = ji.cm_estimate(ji.Posterior(noise, priors.MarkovField(2, potential)), KEY)
    exact = ji.gaussian.closed_form(ji.Posterior(noise, priors.Smoothness(3)))
    assert cm.converged and np.all(np.abs(cm.mean - exact.mean) < 5 * cm.mcse)


BENT = jax.jit(lambda x: x + 0.1 * jnp.sin(x))


def test_the_same_functions_and_modules_compile_once(caplog):
    def solve(centre):
        noise = likelihoods.Gaussian(operators.Function(BENT, 4), np.zeros(4), sd=10)
        posterior = ji.Posterior(noise, priors.Custom(Well(centre)))
        return ji.cm_estimate(posterior, KEY, track={"bent": BENT})

    first, second = jnp.zeros(4), jnp.full(4, 3.0)
    solve(first)
    with jax.log_compiles():
        cm = solve(second)
    assert "Compiling" not in caplog.text
    np.testing.assert_allclose(cm.mean, 3, atol=0.3)


@pytest.mark.parametrize("as_operator", [False, True])
@pytest.mark.slow
def test_a_mask_with_another_number_of_holes_compiles_nothing(as_operator, caplog):
    def solve(holes):
        data, seen = np.sin(np.arange(200) / 9), np.arange(200) >= holes
        A = operators.Mask(seen) if as_operator else operators.Identity(200)
        data = data[seen] if as_operator else np.ma.array(data, mask=~seen)
        posterior = ji.Posterior(likelihoods.Gaussian(A, data, sd=0.1), priors.TotalVariation(9))
        return ji.map_estimate(posterior), ji.cm_estimate(posterior, KEY)

    solve(3)
    with jax.log_compiles():
        best, cm = solve(5)
    assert "Compiling" not in caplog.text and best.converged and cm.converged
