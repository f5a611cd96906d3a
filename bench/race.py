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


class Judge:
    """Two independent runs measure each other's error, and then serve as the reference."""

    def __init__(self, posterior, seconds):
        (self.run, self.seconds), (self.other, _) = (
            run_for(posterior, seconds, seed=seed) for seed in (1, 2)
        )
        # The two runs' errors add, each in inverse proportion to its length.
        draws, others = self.run.diagnostics["draws"], self.other.diagnostics["draws"]
        self.own_error = self._error(self.run) * draws / (draws + others)

    def _error(self, run):
        return squared_error(run.mean, run.std, self.other.mean, self.other.std)

    def effective_draws(self, run):
        return 2 / (self._error(run) - self.own_error)


def race(posterior, seconds, warmup, *, with_blackjax=False):
    judge = Judge(posterior, seconds)
    draws = judge.run.draws
    runs = {
        f"jaxinv auto ({judge.run.method}), whole call": (judge.run, judge.seconds),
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

    rates = {name: judge.effective_draws(run) / taken for name, (run, taken) in runs.items()}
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
