import io

import matplotlib.pyplot as plt
import numpy as np
import pytest

from jaxinv.plots import panels
from tests.fits import fit, made_up, model, summary_of

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def titles(figure):
    return [axes.get_title() for axes in figure.axes]


def test_only_shared_panels_have_one_scale_and_pyplot_holds_none():
    ramp = np.arange(6.0).reshape(2, 3)
    figure = panels({"a": ramp, "b": ramp - 3, "c": 10 * ramp}, shared=["a", "b"])
    assert [axes.images[0].get_clim() for axes in figure.axes] == [(-3, 5), (-3, 5), (0, 50)]
    assert not plt.get_fignums()


def test_awkward_images_and_titles_are_drawn():
    colour = RNG.integers(0, 60000, (4, 5, 3), np.uint16)
    images = {r"$\nonsense_$": colour, "flat": np.zeros((3, 3)), "gone": np.full((2, 2), np.nan)}
    figure = panels(images)
    figure.savefig(io.BytesIO(), dpi=20)
    assert titles(figure) == list(images)
    shown = figure.axes[0].images[0].get_array()
    np.testing.assert_allclose(shown, (colour - colour.min()) / np.ptp(colour), atol=1e-6)


def test_bad_panels_are_refused():
    with pytest.raises(ValueError, match="`images`"):
        panels({})
    with pytest.raises(ValueError, match="`shared`"):
        panels({"a": np.eye(2)}, shared=["b"])
    with pytest.raises(ValueError, match="numbers"):
        panels({"a": [["x"]]})


@pytest.mark.parametrize(
    ("shape", "data", "expected"),
    [
        ((40,), RNG.normal(size=40) / 4, ["Conditional mean"]),
        ((40,), RNG.normal(size=7), ["Data", "Conditional mean"]),
        ((1,), None, ["Conditional mean"]),
        ((6, 5), None, ["Mean", "Width of 95% interval"]),
        ((6, 5, 3), RNG.normal(size=9), ["Data", "Mean", "Width of 95% interval"]),
        ((4, 6, 5), None, ["Mean, slice 2", "Width of 95% interval, slice 2"]),
    ],
)
def test_the_plot_suits_the_shapes(shape, data, expected):
    assert titles(made_up(shape, data).plot()) == expected


def test_a_sinogram_keeps_its_own_scale_and_a_complex_mean_shows_its_magnitude():
    cm = made_up((6, 5), 100 * RNG.random((9, 30)), is_complex=True)
    data, mean, _ = (axes.images[0] for axes in cm.plot().axes)
    np.testing.assert_allclose(mean.get_array(), np.abs(cm.mean))
    assert mean.get_clim()[1] < 2 < 90 < data.get_clim()[1]


def test_the_band_is_the_interval_and_failure_is_shown():
    cm = made_up((40,), converged=False)
    figure = cm.plot(0.5)
    heights = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert set(heights) == set(np.concatenate(cm.interval(0.5)).astype(float))
    assert figure.get_suptitle() == "Not converged"


def test_a_notebook_shows_a_figure_once():
    assert made_up((3,)).plot()._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")
    assert not plt.get_fignums()


def test_traces_follow_the_slowest_unknown_in_the_region():
    ess = np.array([[1.0, 50], [7, 90]])
    tracked = {"total": summary_of(RNG.normal(size=(2, 30)))}
    cm = made_up((2, 2), ess=ess, region=ess > 1, tracked=tracked)
    figure = cm.plot_trace()
    assert titles(figure) == ["Slowest: x[1, 0], ESS 7", "Median: x[0, 1], ESS 50", "total, ESS 60"]
    np.testing.assert_array_equal(figure.axes[0].lines[1].get_ydata(), cm.chains[1, :, 1, 0])
    np.testing.assert_array_equal(cm.plot_ess().axes[0].images[0].get_array(), ess)
    with pytest.raises(ValueError, match="`keep`"):
        made_up((2,), chains=np.zeros((2, 0, 2))).plot_trace()


def test_residuals_are_data_minus_model_over_the_noise():
    cm, (likelihood,) = fit(unknowns=True), model(unknowns=True).likelihoods
    expected = (likelihood.data - likelihood.operator(cm.mean)) / cm.tracked["sd"].quantile(0.5)
    shown = cm.plot_residuals().axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(shown, expected, atol=1e-4)
    with pytest.raises(TypeError, match="`posterior`"):
        made_up((3,)).plot_residuals()
