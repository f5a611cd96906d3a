import numpy as np
import pytest

from bench import calibration


@pytest.mark.slow
@pytest.mark.parametrize("method", ["hmc", "local"])
def test_samplers_are_calibrated_with_unknown_parameters(method):
    row = calibration.calibrate(calibration.Setting(method, unknowns=True), 14, target_ess=60)
    assert row["calibrated"], row


@pytest.mark.slow
def test_a_broken_sampler_is_caught():
    row = calibration.calibrate_broken(14, target_ess=60)
    assert row["p of uniform ranks"] < calibration.SIGNIFICANCE, row
    assert not row["calibrated"]


@pytest.mark.slow
def test_two_variables_and_an_unknown_blur_are_calibrated():
    row = calibration.calibrate(calibration.Setting("hmc", several=True), 14, target_ess=60)
    assert row["calibrated"], row


@pytest.mark.slow
def test_the_learned_prior_is_calibrated_in_tiles():
    row = calibration.calibrate_tiles(5, target_ess=300)
    assert row["calibrated"], row


@pytest.mark.parametrize(("shift", "spread"), [(0.5, 1), (0, 0.6), (0, 1.6)])
def test_ranks_reveal_a_shift_or_a_wrong_spread(shift, spread):
    rng = np.random.default_rng(0)
    truths, draws = rng.normal(size=(40, 12)), rng.normal(size=(calibration.DRAWS, 40, 12))
    assert calibration.uniformity((draws < truths).sum(0)) > 0.01
    assert calibration.uniformity((shift + spread * draws < truths).sum(0)) < 1e-4
