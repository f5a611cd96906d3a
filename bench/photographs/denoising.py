"""`Photograph()` at sd 25/255, beside BM3D and the CM estimate under TV."""

import bm3d
import numpy as np

import jaxinv as ji
from bench.photographs import (
    SD,
    briefly,
    coverage,
    denoising,
    psnr,
    sample,
    set12,
    variation,
    with_means,
)


def row(name, truth):
    likelihood, profile = denoising(truth), bm3d.BM3DProfile()
    profile.num_threads = 1  # it hangs otherwise
    cm, under_tv = (briefly(likelihood, p, 50) for p in (ji.priors.Photograph(), variation()))
    everywhere, at_edges, width = coverage(cm, truth)
    return {
        "image": name,
        "dB": psnr(cm.mean, truth),
        "BM3D": psnr(bm3d.bm3d(likelihood.data, SD, profile), truth),
        "TV": psnr(under_tv.mean, truth),
        "covered, %": everywhere,
        "at edges": at_edges,
        "width / TV's": width / coverage(under_tv, truth)[2],
        "median ESS": float(np.median(cm.ess)),
    }


def run(quick):
    rows = with_means([row(*each) for each in set12(quick).items()], {"image": "mean"})
    textures = [] if quick else ["grass", "gravel"]
    return rows + [row(name, sample(name)) for name in textures]
