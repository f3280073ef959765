"""A whole default fit, with its search, beside one start of hmmlearn that runs to convergence.

Both are told the number of states, and are timed in CPU time on one thread. The data is of an everyday kind:
states that last for about 10 steps, and whose emissions overlap a little. hmmlearn maximises the likelihood,
and our default prior gives up a little of it to predict better. So the table has our gain in log-likelihood
both on the training data and on as much new data. ``--prior 1`` asks us for the maximum too.
"""

import logging
import time
from copy import deepcopy
from itertools import product
from typing import Any

import numpy as np
from hmmlearn import hmm
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import psrf_hmm as ph
from common import positive, print_table
from vector_trials import make_parser, print_setting

TARGET, TOLERANCE = 2, 0.01  # The tolerance is hmmlearn's own, in nats.
N_SYMBOLS = 8
KINDS = ("gaussian", "gaussian-4", "full-4", "poisson", "symbols")


def draw(kind: str, k: int, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Return one sequence from a random model, with a row for each step."""
    chain = np.full(k, 1 / k), 0.87 * np.eye(k) + 0.13 * rng.dirichlet(np.full(k, 2), k)
    if kind == "symbols":
        emissions = 0.5 * np.eye(k, N_SYMBOLS) + 0.5 * rng.dirichlet(np.ones(N_SYMBOLS), k)
        return ph.HMM(*chain, emissions).sample(1, length=n_rows, random_state=rng).codes[:, None]
    levels = rng.uniform(2, 4, k).cumsum()[:, None]  # in standard deviations
    if kind == "poisson":
        channel = {"kind": "poisson", "rates": (levels / 2) ** 2}
        return ph.VectorHMM(*chain, channel).sample(n_rows, random_state=rng).astype(int)
    means = levels if kind == "gaussian" else rng.normal(0, 1.5, (k, 4))
    channel = {"kind": "gaussian", "means": means, "covariances": rng.uniform(0.5, 1.5, means.shape)}
    rows = ph.VectorHMM(*chain, channel).sample(n_rows, random_state=rng)
    return rows @ (np.eye(4) + rng.normal(0, 0.3, (4, 4))) if kind == "full-4" else rows


def learners(kind: str, k: int, seed: int, prior: float | str) -> tuple[Any, Any]:
    """Return ours, and hmmlearn's with its default tolerance and no limit that it would reach."""
    settings = {"n_iter": 1000, "implementation": "scaling", "random_state": seed}
    if kind == "symbols":
        return ph.BaumWelch(k, prior=prior), hmm.CategoricalHMM(k, **settings)
    if kind == "poisson":
        return ph.VectorBaumWelch(k, "poisson", prior=prior), hmm.PoissonHMM(k, **settings)
    form = "full" if kind == "full-4" else "diag"
    return ph.VectorBaumWelch(k, covariance_type=form, prior=prior), hmm.GaussianHMM(k, form, **settings)


def timed_fit(learner: Any, X: np.ndarray) -> tuple[Any, float]:
    """Return a fitted copy, and the least time of a few fits, or the time of one if it is long."""
    readings: list[float] = []
    while len(readings) < 4 and sum(readings) < 0.1:
        fitted, began = deepcopy(learner), time.process_time()
        fitted.fit(X)
        readings.append(time.process_time() - began)
    return fitted, min(readings)


def trial(kind: str, k: int, n_rows: int, seed: int, prior: float | str) -> list[float]:
    """Return our time, hmmlearn's, and our gains in log-likelihood on the training data and on new data."""
    parts = np.split(draw(kind, k, 2 * n_rows, np.random.default_rng([seed, k])), 2)
    (ours, our_time), (theirs, their_time) = (
        timed_fit(each, parts[0]) for each in learners(kind, k, seed, prior)
    )
    return [our_time, their_time, *(ours.score(X) - theirs.score(X) for X in parts)]


def main() -> None:
    parser = make_parser(__doc__, trials=3)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, help="(default: all)")
    parser.add_argument("--states", nargs="+", type=positive, default=[2, 3, 5], help="(default: 2 3 5)")
    parser.add_argument("--rows", nargs="+", type=positive, default=[500, 5000, 200_000], help="of the data")
    parser.add_argument("--prior", type=float, help="ours (default: learned)")
    options = parser.parse_args()
    seeds, prior, table, ratios = print_setting(options), options.prior or "auto", [], []
    sizes = [500] if options.quick else options.rows
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with threadpool_limits(1):
        for kind, n_rows, k in product(options.kinds, sizes, options.states):
            learners(kind, 2, 0, prior)[0].fit(draw(kind, 2, 50, np.random.default_rng(0)))  # It compiles.
            ours, theirs, *gains = np.transpose([trial(kind, k, n_rows, seed, prior) for seed in seeds])
            ratios.append(gmean(theirs / ours))
            misses = ["time"] * int(ratios[-1] < TARGET) + ["likelihood"] * int(gains[0].min() < -TOLERANCE)
            cells = [f"{value:,.1f}" for value in (1e3 * gmean(ours), 1e3 * gmean(theirs), ratios[-1])]
            cells += [f"{each.min():,.2f} to {each.max():,.2f}" for each in gains]
            table.append([kind, f"{n_rows:,}", str(k), *cells, "" if options.quick else ", ".join(misses)])
    print_table(
        f"A whole fit: geometric means of {len(seeds)} trials. The target is a ratio of {TARGET}.",
        ["data", "rows", "states", "ours (ms)", "hmmlearn (ms)", "ratio", "gain", "on new data", "missed"],
        table,
    )
    print(f"The geometric mean of the ratios is {gmean(ratios):.1f}, and the least is {min(ratios):.1f}.")


if __name__ == "__main__":
    main()
