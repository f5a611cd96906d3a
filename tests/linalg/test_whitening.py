import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import jaxinv as ji
from jaxinv.gaussian import closed_form
from jaxinv.operators import Convolution, Differences, Function, Identity, Matrix

KERNEL = [0.3, 1.0, 0.3]


def banded(n, *diagonals):
    offsets = range(1 - len(diagonals), len(diagonals))
    return scipy.sparse.diags_array(
        [diagonals[abs(k)] for k in offsets], offsets=offsets, shape=(n, n)
    ).tocsr()


def ring(n):
    return banded(n, 1.0, 0.3) + 0.3 * (
        scipy.sparse.eye_array(n, k=n - 1) + scipy.sparse.eye_array(n, k=1 - n)
    )


FORMS = {
    "dense": lambda: (banded(8, 1.0, 0.3).toarray(), banded(8, 1.0, 0.3)),
    "sparse": lambda: (banded(3000, 1.0, 0.3),) * 2,
    "sparse, not dominant": lambda: (banded(3000, 6.5, -4.0, 1.0),) * 2,
    "small operator": lambda: (Convolution(KERNEL, 8, boundary="zero"), banded(8, 1.0, 0.3)),
    "circulant": lambda: (Convolution(KERNEL, 3000, boundary="periodic"), ring(3000)),
    "large operator": lambda: (Convolution(KERNEL, 3000, boundary="zero"), banded(3000, 1.0, 0.3)),
}
energy = jax.jit(lambda factor, x: factor.energy(x))


def inverse_form(matrix, x):
    return x @ scipy.sparse.linalg.spsolve(matrix.tocsc(), x)


@pytest.mark.parametrize("form", FORMS)
def test_priors_have_the_stated_covariance_or_precision(form):
    given, matrix = FORMS[form]()
    x = np.random.default_rng(0).normal(size=matrix.shape[0])
    shaped = x.reshape(2, -1) + 0.5
    by_covariance = ji.priors.Gaussian(mean=0.5, covariance=given)
    value, gradient = jax.jit(jax.value_and_grad(by_covariance.energy))(shaped)
    assert value == pytest.approx(inverse_form(matrix, x) / 2, rel=1e-4)
    np.testing.assert_allclose(matrix @ np.ravel(gradient), x, atol=1e-3)
    by_precision = ji.priors.Gaussian(mean=0.5, precision=given)
    assert energy(by_precision, shaped) == pytest.approx(x @ matrix @ x / 2, rel=1e-4)

    def draws(key):
        return [prior.sample(key, len(x)) - 0.5 for prior in (by_covariance, by_precision)]

    keys = jax.random.split(jax.random.key(0), 24000 // len(x))
    coloured, precise = np.asarray(jax.jit(jax.vmap(draws))(keys), float).swapaxes(1, 2)
    whitened = scipy.sparse.linalg.spsolve(matrix.tocsc(), coloured)
    for squares in (coloured * whitened, precise * (matrix @ precise)):
        assert abs(np.sum(squares) / 24000 - 1) < 4 * np.sqrt(2 / 24000)


@pytest.mark.parametrize("form", ["dense", "sparse", "circulant"])
def test_missing_data_are_integrated_out(form):
    given, matrix = FORMS[form]()
    data = np.random.default_rng(0).normal(size=matrix.shape[0])
    seen = np.arange(len(data)) % 3 > 0
    masked = np.ma.masked_invalid(np.where(seen, data, np.nan))
    likelihood = ji.likelihoods.Gaussian(Identity(len(data)), masked, covariance=given)
    expected = inverse_form(matrix[seen][:, seen], data[seen]) / 2
    assert energy(likelihood, 0 * data) == pytest.approx(expected, rel=1e-4)


def test_correlated_noise_enters_the_evidence():
    noise, prior = banded(8, 1.0, 0.3).toarray(), banded(8, 6.5, -4.0, 1.0).toarray()
    data = np.ma.masked_greater(np.linspace(-2, 2, 8), 1.5)
    likelihood = ji.likelihoods.Gaussian(Identity(8), data, covariance=noise)
    exact = closed_form(ji.Posterior(likelihood, ji.priors.Gaussian(covariance=prior)))
    expected = scipy.stats.multivariate_normal(cov=(noise + prior)[:7, :7]).logpdf(
        data.compressed()
    )
    assert exact.log_evidence == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_singular_precision_is_an_improper_prior(order, form):
    steps = np.diff(np.eye(8), order, axis=0)
    prior, x = ji.priors.Gaussian(precision=form(steps.T @ steps)), np.arange(8.0) ** 2
    assert energy(prior, x) == pytest.approx(np.sum((steps @ x) ** 2) / 2, rel=1e-4)
    with pytest.raises(ValueError, match="improper"):
        prior.sample(jax.random.key(0), 8)


def test_a_large_singular_operator_is_kept_as_a_quadratic_form():
    steps = Differences(3000)
    prior = ji.priors.Gaussian(precision=Function(steps.apply_gram, 3000, linear=True))
    x = np.random.default_rng(0).normal(size=3000)
    assert energy(prior, x) == pytest.approx(np.sum(np.diff(x) ** 2) / 2, rel=1e-4)


def test_a_covariance_can_be_differentiated():
    def value(size):
        return ji.priors.Gaussian(covariance=size * jnp.eye(8)).energy(np.ones(8))

    assert jax.jit(jax.grad(value))(2.0) == pytest.approx(-1)


@pytest.mark.parametrize("name", ["covariance", "precision"])
@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (np.ones(3), "square"),
        (np.triu(np.ones((3, 3))), "symmetric"),
        (Matrix(np.triu(np.ones((3, 3)))), "symmetric"),
        (Convolution([1.0, 2, 0], 8, boundary="zero"), "symmetric"),
        (np.diag([1, np.nan]), "NaN"),
        (np.diag([1, -1]), "definite"),
        (np.zeros((2, 2)), "definite"),
        (banded(3000, 1.0, 0.6), "definite"),
        (Convolution([1.0, 1, 1], 3000, boundary="periodic"), "definite"),
        (Convolution([1.0, 1, 1], 3000, boundary="zero"), "definite"),
    ],
)
def test_bad_matrices_are_refused(name, given, reason):
    with pytest.raises(ValueError, match=f"`{name}`.*{reason}"):
        ji.priors.Gaussian(**{name: given})


def test_a_covariance_of_another_size_is_refused():
    with pytest.raises(ValueError, match=r"`covariance`.*shape"):
        ji.likelihoods.Gaussian(Identity(8), np.zeros(8), covariance=np.eye(7))
