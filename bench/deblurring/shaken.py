"""`jaxinv deblur` on Levin's 16 photographs of real shake. PSNR is in dB; `--quick` is the MAP."""

import itertools

import numpy as np

from bench.deblurring import coverage, deblurred, levin, psnr, registered


def row(scene, shake, quick):
    truth, photograph, kernel = levin(scene, shake)
    runs = {
        "TV": ("--psf", kernel, "--noise=0.004", "--alpha=15"),
        "PSF": ("--psf", kernel),
        "blind": (),
    }
    scores = {"photograph": photograph.stem}
    for name, options in runs.items():
        found = deblurred(photograph, *options, *["--map-only"] * quick)
        image = found["map" if quick else "mean"]
        moved = registered(truth, image)
        scores |= {name: psnr(image, moved), f"{name}, s": found["seconds"]}
        if not quick:
            scores[f"{name}, covered %"] = coverage(found, moved)
            scores[f"{name}, ESS ≥ 25, %"] = 100 * found["report"]["mean"]["trusted_share"]
    return scores | {"blind loss": scores["TV"] - scores["blind"]}


def run(quick):
    rows = [row(*pair, quick) for pair in itertools.product((1, 2), range(1, 9))]
    columns = {name: [own[name] for own in rows] for name in list(rows[0])[1:]}
    return rows + [
        {"photograph": average.__name__} | {name: average(own) for name, own in columns.items()}
        for average in (np.mean, np.median)
    ]
