"""Models of named unknowns: their densities against formulas, their names, and their errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats

import jaxinv as ji
from jaxinv import Unknown, Variable, likelihoods, operators, priors
from jaxinv.model.values import starts

rng = np.random.default_rng(0)
SHAPE = 4, 3
u, v, row, c = Variable("u", SHAPE), Variable("v", SHAPE), Variable("row", 3), Variable("c")
z, psf = Variable("z", SHAPE, complex=True), Variable("psf", (3, 3))
VALUES = {
    name: rng.uniform(0.5, 2, s.shape) for name, s in dict(u=u, v=v, row=row, c=c, psf=psf).items()
}
VALUES |= {"z": rng.normal(size=(*SHAPE, 2)) @ [1, 1j], "gain": 1.7, "background": 0.4}
DATA, WEIGHTS, M = rng.normal(size=SHAPE), rng.uniform(1, 2, SHAPE), rng.normal(size=(3, 12))
KERNEL = rng.random((3, 3))
BLUR = operators.Convolution(KERNEL, SHAPE, boundary="zero")
NOISE = likelihoods.Gaussian(u + v, DATA, sd=1)


def blurred(x, kernel=KERNEL):
    return scipy.ndimage.convolve(x, kernel, mode="constant")


EXPRESSIONS = {
    "sum": (lambda: BLUR @ u + row, lambda u, row, **_: blurred(u) + row),
    "difference": (lambda: 2 * u - v / 4 - 1, lambda u, v, **_: 2 * u - v / 4 - 1),
    "twice": (lambda: BLUR @ (u + 3) - WEIGHTS * u, lambda u, **_: blurred(u + 3) - WEIGHTS * u),
    "number": (lambda: c - u, lambda u, c, **_: c - u),
    "transpose": (
        lambda: u + BLUR.T @ v + operators.Matrix(M, SHAPE) @ v,
        lambda u, v, **_: u + blurred(v, KERNEL[::-1, ::-1]) + M @ v.ravel(),
    ),
    "apply": (
        lambda: ji.apply(lambda a, b: jnp.exp(-a * b), u, c) + row,
        lambda u, c, row, **_: np.exp(-u * c) + row,
    ),
    "product": (lambda: u * v**2, lambda u, v, **_: u * v**2),
    "complex": (lambda: BLUR @ z + u, lambda z, u, **_: blurred(z) + u),
    "phase": (lambda: 1j * u + v, lambda u, v, **_: 1j * u + v),
    "gain": (lambda: c * (BLUR @ u) + row, lambda u, c, row, **_: c * blurred(u) + row),
    "unknowns": (
        lambda: Unknown() * u + Unknown(),
        lambda u, gain, background, **_: gain * u + background,
    ),
    "psf": (
        lambda: operators.Convolution(psf, SHAPE, boundary="zero") @ u,
        lambda u, psf, **_: blurred(u, psf),
    ),
    "known image": (
        lambda: operators.Convolution(psf, SHAPE, boundary="zero") @ WEIGHTS,
        lambda psf, **_: blurred(WEIGHTS, psf),
    ),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_means_its_formula_to_users_and_to_solvers(name):
    build, formula = EXPRESSIONS[name]
    likelihood = likelihoods.Gaussian(build(), DATA, sd=0.5)
    posterior = ji.Posterior(likelihood)
    expected = np.sum(np.abs(formula(**VALUES) - DATA) ** 2) / 0.5
    np.testing.assert_allclose(jax.jit(likelihood.energy)(VALUES), expected, 1e-5)
    x, _ = starts(posterior, {name: VALUES[name] for name in posterior.fields})
    energy = posterior.as_energy().given(VALUES)
    x = x.astype(np.float32)
    value, by_autodiff = jax.jit(jax.value_and_grad(energy.value))(x)
    np.testing.assert_allclose(value, expected, 1e-5)
    np.testing.assert_allclose(jax.jit(energy.gradient)(x), by_autodiff, 1e-4, 1e-4)


def test_a_variable_inside_an_operator_is_a_parameter():
    def fields(name):
        return list(ji.Posterior(likelihoods.Gaussian(EXPRESSIONS[name][0](), DATA, sd=1)).fields)

    assert fields("psf") == ["u"] and fields("gain") == ["u", "row"]
    assert fields("number") == ["c", "u"] and fields("known image") == ["psf"]


def test_a_conditional_energy_changes_as_the_whole_does():
    posterior = ji.Posterior(
        likelihoods.Laplace(BLUR @ u + row + v, DATA, scale=1),
        priors.Cauchy(2).on(ji.apply(jnp.multiply, u, row)),
        priors.TotalVariation(1).on(v),
    )
    energy = posterior.as_energy()
    x, step = rng.normal(size=(2, *energy.shape)).astype(np.float32)

    @jax.jit(static_argnums=0)
    def changes(names):
        own, move = (energy.layout.taken(a, names) for a in (x, step))
        whole = energy.change(x, energy.layout.updated(0 * x, names, move))
        return energy.conditional(names, x).change(own, move), whole

    for names in [("u",), ("row",), ("u", "v")]:
        np.testing.assert_allclose(*changes(names), 1e-4)


NORMALISED = {
    "df": (
        lambda p: likelihoods.StudentT(u, DATA, scale=0.7, df=p),
        lambda u, p, **_: scipy.stats.t.logpdf(DATA, 20 * p, u, 0.7).sum(),
        20,
    ),
    "uneven sd": (
        lambda p: likelihoods.Gaussian(u, DATA, sd=WEIGHTS * p),
        lambda u, p, **_: scipy.stats.norm.logpdf(DATA, u, WEIGHTS * p).sum(),
        1,
    ),
    "sum of sds": (
        lambda p: likelihoods.Laplace(u, DATA, scale=WEIGHTS + p),
        lambda u, p, **_: scipy.stats.laplace.logpdf(DATA, u, WEIGHTS + p).sum(),
        1,
    ),
    "blank": (
        lambda p: likelihoods.Transmission(u, np.full(SHAPE, 3), blank=p),
        lambda u, p, **_: scipy.stats.poisson.logpmf(3, 9 * p * np.exp(-u)).sum(),
        9,
    ),
    "background": (
        lambda p: likelihoods.Poisson(u, np.full(SHAPE, 3), background=p),
        lambda u, p, **_: scipy.stats.poisson.logpmf(3, u + p).sum(),
        1,
    ),
    "hierarchy": (
        lambda p: priors.Gaussian(sd=p).on(u - c),
        lambda u, c, p, **_: scipy.stats.norm.logpdf(u, c, p).sum(),
        1,
    ),
    "complex": (
        lambda p: priors.Gaussian(sd=p).on(z),
        lambda z, p, **_: scipy.stats.norm.logpdf([z.real, z.imag], 0, p).sum(),
        1,
    ),
    "transformed": (
        lambda p: priors.L1(p).on(operators.Matrix(M, SHAPE) @ u),
        lambda u, p, **_: scipy.stats.laplace.logpdf(M @ u.ravel(), 0, 1 / p).sum(),
        1,
    ),
}


@pytest.mark.parametrize("name", NORMALISED)
def test_a_density_follows_its_parameter_as_scipy_does(name):
    build, log_density, unit = NORMALISED[name]
    factor, points = build(Unknown(name="p")), np.array([0.3, 1.1, 2.5])
    found = jax.jit(jax.vmap(lambda p: factor.log_density(VALUES | {"p": p})))(unit * points)
    expected = [log_density(p=p, **VALUES) for p in points]
    np.testing.assert_allclose(np.diff(found), np.diff(expected), 1e-4, 1e-4)


def test_default_names_and_shared_parameters():
    def names(*factors):
        return [unknown.label for unknown in ji.Posterior(*factors).unknowns]

    blur = operators.Convolution(ji.psfs.Gaussian(Unknown(), shape=(3, 3)), SHAPE, boundary="zero")
    assert names(likelihoods.Gaussian(blur, DATA, sd=1)) == ["sd"]
    assert names(likelihoods.Gaussian(blur, DATA, sd=Unknown())) == ["psf.sd", "sd"]
    assert names(NOISE, priors.L1(Unknown()).on(u), priors.L1(Unknown()).on(v)) == [
        "u.alpha",
        "v.alpha",
    ]
    shared = Unknown()
    assert names(NOISE, priors.L1(shared).on(u), priors.L1(shared).on(v)) == ["alpha"]
    assert names(NOISE, *(priors.L1(Unknown(name="a")).on(each) for each in (u, v))) == ["a"]


def test_given_fixes_parameters_and_variables():
    sd = Unknown()
    posterior = ji.Posterior(
        likelihoods.Gaussian(BLUR @ u + row, DATA, sd=sd), priors.L1(2).on(row), priors.L1(1).on(u)
    )
    rest = posterior.given({"row": VALUES["row"], "sd": 0.5})
    assert list(rest.variables) == ["u"] and not rest.unknowns
    misfit = np.sum((blurred(VALUES["u"]) + VALUES["row"] - DATA) ** 2) / 0.5
    np.testing.assert_allclose(rest.energy(VALUES["u"]), misfit + VALUES["u"].sum(), 1e-5)


def test_data_are_simulated_from_values_by_name():
    likelihood = likelihoods.Gaussian(u + row, DATA, sd=Unknown())
    data = likelihood.simulate(jax.random.key(0), VALUES | {"sd": 1e-4})
    np.testing.assert_allclose(data, VALUES["u"] + VALUES["row"], atol=1e-3)


def estimated(*factors, **options):
    return ji.cm_estimate(ji.Posterior(*factors), jax.random.key(0), **options)


HELD = priors.L1(1).on(u), priors.L1(1).on(v)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Variable(""), "non-empty string"),
        (lambda: u + Variable("w", 4), "do not broadcast"),
        (lambda: BLUR @ row, r"takes shape \(4, 3\)"),
        (lambda: M @ u, "operators.Matrix"),
        (lambda: likelihoods.Gaussian(row, DATA, sd=1), "`data` has shape"),
        (lambda: ji.Posterior(NOISE, priors.L1(1)), "`.on"),
        (lambda: ji.Posterior(NOISE, priors.L1(1).on(Variable("u", 2))), "Two variables are named"),
        (lambda: ji.Posterior(NOISE, priors.L1(Unknown(name="u")).on(u)), "share a name"),
        (lambda: priors.L1(1).on(DATA), "takes a Variable"),
        (lambda: priors.Box(0, Unknown()), "cannot be inferred"),
        (lambda: priors.GeneralisedVariation(1, ratio=Unknown()), "normaliser.*Give it a value"),
        (lambda: ji.Posterior(NOISE, priors.L1(Unknown()).on(u), HELD[0]), "normaliser.*drop"),
        (
            lambda: ji.Posterior(NOISE, priors.L1(Unknown()).on(u * v)),
            "normaliser.*variable of its own",
        ),
        (lambda: ji.Posterior(NOISE, priors.L1(1).on(Unknown() * u)), "normaliser.*Move it"),
        (
            lambda: ji.Posterior(NOISE, priors.L1(Unknown()).on(u - 1), priors.Positive().on(u)),
            "normaliser",
        ),
        (
            lambda: ji.Posterior(
                NOISE, priors.MarkovField(4, ji.potentials.Student(Unknown())).on(u)
            ),
            "normaliser.*normalisers",
        ),
        (lambda: ji.Posterior(NOISE, *HELD).energy({"u": DATA}), "`v` is unknown"),
        (lambda: estimated(NOISE, *HELD, x0={"w": 0}), r"names \['w'\]"),
        (lambda: estimated(NOISE, *HELD, region={"v": np.ones(3)}), r"region\['v'\]"),
        (lambda: estimated(NOISE, *HELD, track={"v": jnp.sum}), "other than"),
        (
            lambda: estimated(NOISE, *(priors.TotalVariation(1).on(w) for w in (u, v))),
            "between u and v",
        ),
    ],
)
def test_bad_models_name_the_cause(build, words):
    with pytest.raises((ValueError, TypeError), match=words):
        build()
