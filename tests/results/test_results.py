import numpy as np
import pytest
import scipy.stats

from jaxinv.statistics.marginals import Normal
from tests.fits import fit, made_up, summary_of


def test_the_summary_states_the_run():
    cm = fit(unknowns=True)
    text = repr(cm)
    assert text == cm.summary() == repr(cm.summary())
    assert text.startswith("Converged.\n")
    assert f"worst {cm.ess.min():.0f}, median {np.median(cm.ess):.0f}" in text
    assert f"worst {cm.rhat.max():.3f}" in text
    assert f"mean {cm.tracked['alpha'].mean:.4g}" in text
    assert all(word in text for word in ("acceptance", "divergences", "as it should be"))


def test_names_stay_text_in_a_notebook():
    tracked = {"<script>{0}": summary_of(np.arange(8).reshape(2, 4))}
    page = made_up((3,), tracked=tracked, message="<i>")._repr_html_()
    assert "&lt;script&gt;{0}" in page
    assert "<i>" not in page


def test_a_condition_that_never_holds_is_not_called_slow():
    above = summary_of(np.arange(16).reshape(2, 4, 2) * [0, 1])
    above.ess[0] = 1
    assert "worst ESS 8" in made_up((3,), tracked={"above": above}).summary()


def test_a_summary_without_draws_says_so():
    cm = made_up((3,), chains=np.zeros((2, 0, 3)), diagnostics={"draws": 20})
    assert "20, of which 0 are kept" in cm.summary()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_gets_the_chains_and_finds_a_like_ess():
    arviz = pytest.importorskip("arviz")
    cm = fit(unknowns=True)
    converted = cm.to_arviz()
    np.testing.assert_array_equal(converted.posterior["x"], cm.chains)
    np.testing.assert_array_equal(converted.observed_data["data"], cm.data)
    assert converted.posterior["sd"].shape == cm.chains.shape[:2]
    ratios = arviz.ess(converted, method="mean")["x"].values / cm.ess
    assert 0.5 < np.median(ratios) < 2
    assert set(made_up((3,), is_complex=True).to_arviz().posterior) == {"x_real", "x_imag"}


def test_symmetric_intervals_hold_their_level():
    summary = summary_of(np.random.default_rng(0).normal(size=(1, 5, 6)))
    assert isinstance(summary.marginals, Normal)
    about = summary.mean + summary.std * np.array([0, 0.3, -1, 2, -4, 9])
    lower, upper = summary.interval(0.9, about=about)
    law = scipy.stats.norm(summary.mean, summary.std)
    np.testing.assert_allclose(law.cdf(upper) - law.cdf(lower), 0.9, atol=1e-4)
    np.testing.assert_allclose((lower + upper) / 2, about, atol=1e-5)
