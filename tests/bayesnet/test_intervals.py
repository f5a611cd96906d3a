import numpy as np
import pytest
from scipy import stats

from jaxinv.bayesnet import ConvergenceWarning, Network, Variable
from jaxinv.bayesnet.learning import posterior
from tests.bayesnet.examples import YES_NO, lawn, records

pytestmark = pytest.mark.filterwarnings("error")


def assert_quantiles(ends, cdf, level, draws):
    """Each end is within four Monte Carlo errors of its place in the distribution."""
    tail = (1 - level) / 2
    error = np.sqrt(tail * (1 - tail) / draws)
    np.testing.assert_allclose(cdf(np.array(ends)), [tail, 1 - tail], atol=4 * error)


@pytest.mark.parametrize("pseudocount", [0.2, 1])
def test_complete_cases_give_the_beta_interval(pseudocount):
    cases = records(lawn(), 40, 0)
    row = [case["lawn"] for case in cases if (case["rain"], case["hose"]) == ("no", "low")]
    beta = stats.beta(row.count("wet") + pseudocount, row.count("dry") + pseudocount)
    fitted, given = lawn().fit(cases, pseudocount=pseudocount), {"rain": "no", "hose": "low"}
    assert_quantiles(fitted.interval("lawn", given)["wet"], beta.cdf, 0.95, 8192)
    assert_quantiles(fitted.do(given).interval("lawn", level=0.5)["wet"], beta.cdf, 0.5, 8192)
    assert fitted.do(given).interval("rain") == {"yes": (0, 0), "no": (1, 1)}


def test_cases_with_gaps_give_the_interval_of_importance_sampling():
    cases, rng, draws = records(lawn(), 25, 0.4), np.random.default_rng(0), 300_000
    rain, hose, wet = (
        rng.dirichlet(np.ones(table.shape[-1]), (draws, *table.shape[:-1]))
        for table in lawn().tables.values()
    )
    joint, evidence = np.einsum("dr,dh,drhl->drhl", rain, hose, wet), lawn().likelihoods(cases)
    each = np.einsum("nr,nh,nl->rhln", *(evidence[name] for name in lawn().variables))
    weights = np.tensordot(joint, each, 3).prod(1)
    weights /= weights.sum()
    query = joint[:, 0, :, 0].sum(1) / joint[..., 0].sum((1, 2))
    ends = lawn().fit(cases).interval("rain", {"lawn": "wet"}, level=0.8)["yes"]
    effective = 1 / (1 / 1000 + (weights**2).sum())
    assert effective > 300
    assert_quantiles(ends, lambda x: (query < x[:, None]) @ weights, 0.8, effective)


@pytest.mark.parametrize("missing", [0, 0.4])
def test_intervals_are_calibrated_on_tables_from_the_prior(missing, monkeypatch):
    monkeypatch.setattr(posterior, "_EXACT_SWEEPS", 64)
    monkeypatch.setattr(posterior, "_LEAST_SWEEPS", 32)
    monkeypatch.setattr(posterior, "_EFFECTIVE_DRAWS", 200)
    rng, trials, places = np.random.default_rng(0), 150, []
    for seed in range(trials):
        shapes = {name: table.shape for name, table in lawn().tables.items()}
        truth = lawn().with_tables(
            {name: rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for name, shape in shapes.items()}
        )
        fitted = lawn().fit(records(truth, 30, missing, seed), restarts=0, key=seed)
        ends = fitted.interval("rain", {"lawn": "wet"}, level=1 / 3)["yes"]
        places.append(np.searchsorted(ends, truth.marginal("rain", {"lawn": "wet"})["yes"]))
    # Below, inside and above are equally likely.
    assert stats.chisquare(np.bincount(places, minlength=3)).pvalue > 0.001


def test_an_interval_is_the_same_whether_or_not_its_draws_were_kept():
    cases, tight = records(lawn(), 30, 0.3), lawn()
    tight.memory_limit = 2**21
    first, second = lawn().fit(cases), tight.fit(cases)
    assert first.interval("lawn") == first.interval("lawn")
    second.interval("rain")
    assert second.interval("lawn")["wet"] == pytest.approx(first.interval("lawn")["wet"])


def test_chains_that_have_not_mixed_say_so(monkeypatch):
    monkeypatch.setattr(posterior, "_MOST_SWEEPS", 512)
    cases = {"x": np.array([{"a", "b"}] * 50_000 + ["a", "b", "c"], dtype=object)}
    fitted = Network(Variable("x", ["a", "b", "c"], [0.3, 0.3, 0.4])).fit(cases)
    with pytest.warns(ConvergenceWarning, match="may be too narrow") as caught:
        fitted.interval("x")
    assert caught[0].filename == __file__


def test_an_interval_that_would_mean_nothing_is_refused():
    cases = records(lawn(), 30, 0)
    fitted = lawn().fit(cases)
    for net in (lawn(), fitted.with_tables({"rain": [0.5, 0.5]})):
        with pytest.raises(ValueError, match="a network that fit has returned"):
            net.interval("rain")
    with pytest.raises(ValueError, match="pseudocount above 0"):
        lawn().fit(cases, pseudocount=0).interval("rain")
    with pytest.raises(ValueError, match="level must"):
        fitted.interval("rain", level=95)
    with pytest.raises(ValueError, match="probability 0"):
        fitted.do({"rain": YES_NO[0]}).interval("lawn", {"rain": YES_NO[1]})
    with pytest.raises(ValueError, match="no case observes 'hose'"):
        lawn().fit([case | {"hose": None} for case in cases]).interval("lawn", {"hose": "low"})
