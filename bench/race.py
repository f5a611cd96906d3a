"""Samplers side by side on one posterior, judged by their real error."""

import jax

import jaxinv as ji
from bench import peers
from bench.cases import squared_error
from bench.problems import timed


def run_for(posterior, seconds, method="auto", seed=0):
    """A whole call with default settings, compilation included, and how long it really took."""
    jax.clear_caches()
    options = {"method": method, "target_ess": 1e12, "max_seconds": seconds, "progress": False}
    return timed(ji.cm_estimate, posterior, jax.random.key(seed), **options)


def effective_draws(run, other, *rivals):
    """Of `run` and the rivals. `other` is the reference, whose own error `run` reveals."""
    errors = [squared_error(each.mean, each.std, other.mean, other.std) for each in (run, *rivals)]
    # The two runs' errors add, each in inverse proportion to its length.
    draws, others = run.diagnostics["draws"], other.diagnostics["draws"]
    return [2 / (error - errors[0] * draws / (draws + others)) for error in errors]


def race(posterior, seconds, warmup, *, with_blackjax=False):
    (first, taken), (other, _) = (run_for(posterior, seconds, seed=seed) for seed in (1, 2))
    draws = first.draws
    runs = {
        f"jaxinv auto ({first.method}), whole call": (first, taken),
        "jaxinv hmc, whole call": run_for(posterior, seconds, "hmc"),
    }
    notes = []
    rivals = {"NumPyro NUTS, after warm-up": lambda: peers.nuts(posterior, draws, seconds, warmup)}
    if with_blackjax:
        name = "BlackJAX HMC with our mass matrix, after warm-up"
        rivals[name] = lambda: peers.blackjax_hmc(posterior, draws, seconds)
    for name, rival in rivals.items():
        try:
            moments = rival()
            runs[name] = moments, moments.seconds
        except ModuleNotFoundError as absent:
            notes.append({"sampler": f"skipped: {absent.name} is not installed"})

    counts = effective_draws(first, other, *[run for run, _ in runs.values()][1:])
    rates = {name: count / runs[name][1] for name, count in zip(runs, counts, strict=True)}
    baseline = rates.get("NumPyro NUTS, after warm-up")
    rows = []
    for name, (run, taken) in runs.items():
        row = {"sampler": name, "seconds": taken, "effective draws / s": rates[name]}
        if isinstance(run, ji.CMEstimate):
            row["compiling and warm-up, s"] = taken - run.diagnostics["sampling_seconds"]
            row["acceptance"] = run.diagnostics["acceptance"]
            if baseline:
                row["× NUTS"] = rates[name] / baseline
        rows.append(row)
    return rows + notes
