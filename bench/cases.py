"""The reference posteriors in ../shared/cases, and the score that judges a sampler on them."""

import os
from pathlib import Path

import numpy as np

import jaxinv as ji

SHARED = Path(os.environ.get("JAXINV_SHARED", Path(__file__).resolve().parents[2] / "shared"))
NAMES = ["tv_reflect", "tv_box", "cauchy", "poisson", "camera256"]


def load_case(name):
    """The posterior, and the file's arrays."""
    case = dict(np.load(SHARED / "cases" / f"{name}.npz"))
    data = case["data"]
    blur = ji.operators.Convolution(case["psf"], data.shape, boundary=str(case["boundary"]))
    if "sd" in case:
        factors = [ji.likelihoods.Gaussian(blur, data, sd=case["sd"])]
    else:
        factors = [ji.likelihoods.Poisson(blur, data, background=case["background"])]
    if case["prior"] == "tv":
        factors.append(ji.priors.TotalVariation(case["alpha"]))
    else:
        differences = ji.operators.Differences(data.shape)
        factors.append(ji.priors.Cauchy(case["alpha"], transform=differences))
    if np.isfinite(case["bounds"]).any():
        factors.append(ji.priors.Box(*case["bounds"]))
    return ji.Posterior(*factors), case


def squared_error(mean, std, other_mean, other_std):
    """About 2/n for n independent draws; the errors of two independent estimates add."""
    of_mean = np.mean(((mean - other_mean) / other_std) ** 2)
    return float(of_mean + 2 * np.mean((std / other_std - 1) ** 2))


def score(mean, std, case):
    """Effective draws, judged by the real error. It holds up to half the reference's own ESS."""
    excess = squared_error(mean, std, case["mean"], case["std"]) - 2 / float(case["ess"])
    return 2 / excess if excess > 0 else np.inf
