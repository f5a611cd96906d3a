"""`Photograph()` at sd 25/255, beside BM3D and the CM estimate under TV. Runs stop at 120 s."""

import bm3d

import jaxinv as ji
from bench.photographs import (
    SD,
    coverage,
    denoising,
    psnr,
    restored,
    sample,
    set12,
    variation,
    with_means,
)


def row(name, truth):
    likelihood, profile = denoising(truth), bm3d.BM3DProfile()
    profile.num_threads = 1  # it hangs otherwise
    cm, seconds = restored(likelihood, ji.priors.Photograph(), max_seconds=120)
    under_tv, _ = restored(likelihood, variation())
    everywhere, at_edges, width = coverage(cm, truth)
    return {
        "image": name,
        "dB": psnr(cm.mean, truth),
        "BM3D": psnr(bm3d.bm3d(likelihood.data, SD, profile), truth),
        "TV": psnr(under_tv.mean, truth),
        "covered, %": everywhere,
        "at edges": at_edges,
        "width / TV's": width / coverage(under_tv, truth)[2],
        "seconds": seconds,
        "converged": cm.converged,
    }


def run(quick):
    rows = with_means([row(*each) for each in set12(quick).items()], {"image": "mean"})
    textures = [] if quick else ["grass", "gravel"]
    return rows + [row(name, sample(name)) for name in textures]
