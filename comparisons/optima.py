"""How often EM's search reaches the optimum that EM finds from the true model.

Each trial draws an HMM and a sample of it, of random size, sparsity and overlap. The learner is told the
number of states. It succeeds if its training log-likelihood is at most 1 nat below that of EM from the truth,
under the same prior. The target is 95 trials in 100.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import psrf_hmm as ph
from common import print_table
from vector_trials import make_parser, print_setting

TOLERANCE = 1.0  # nats


class Trial(NamedTuple):
    """A learner's class, the true model, and the arguments of ``fit``."""

    learner: Any
    truth: Any
    data: tuple[Any, ...]


def positive(rows: np.ndarray) -> np.ndarray:
    """Fill in the zeros, which EM from the truth would keep, and so escape the prior."""
    return (1 - 1e-6) * rows + 1e-6 / rows.shape[-1]


def random_chain(rng: np.random.Generator, k: int) -> np.ndarray:
    if rng.random() < 0.5:
        chain = ph.datasets.random_hmm(k, topology=rng.choice(["rand", "ring"]), random_state=rng).transitions
    else:
        chain = rng.dirichlet(np.full(k, rng.choice([0.3, 1])), k)
    stay = rng.choice([0, 0, 0.5, 0.9])
    return positive(stay * np.eye(k) + (1 - stay) * chain)


def of_symbols(hmm: ph.HMM, n_steps: int, length: int, rng: np.random.Generator) -> Trial:
    truth = ph.HMM(positive(hmm.start), positive(hmm.transitions), positive(hmm.emissions))
    return Trial(ph.BaumWelch, truth, (truth.sample(n_steps // length, length=length, random_state=rng),))


def symbols(rng: np.random.Generator) -> Trial:
    k, n_symbols, n_steps = int(rng.integers(2, 13)), rng.choice([4, 8, 20]), rng.choice([1000, 5000, 20_000])
    if rng.random() < 0.5:
        emissions = ph.datasets.random_hmm(k, n_symbols, random_state=rng).emissions
    else:
        emissions = rng.dirichlet(np.full(n_symbols, rng.choice([0.2, 1])), k)
    hmm = ph.HMM(np.full(k, 1 / k), random_chain(rng, k), emissions)
    return of_symbols(hmm, n_steps, rng.choice([5, 20, 100, n_steps]), rng)


def sparse_symbols(rng: np.random.Generator) -> Trial:
    hmm = ph.datasets.random_hmm(topology=rng.choice(["rand", "ring"]), random_state=rng)
    return of_symbols(hmm, rng.choice([5000, 20_000]), rng.choice([5, 20, 100]), rng)


def gaussians(rng: np.random.Generator) -> Trial:
    k, d, n_steps = int(rng.integers(2, 9)), int(rng.integers(1, 5)), rng.choice([400, 1000, 3000, 10_000])
    means = rng.normal(0, rng.choice([0.5, 1, 3]), (k, d))
    channel = {"kind": "gaussian", "means": means, "covariances": rng.lognormal(0, 0.7, (k, d))}
    truth = ph.VectorHMM(np.full(k, 1 / k), random_chain(rng, k), channel)
    length = rng.choice([20, 200, n_steps])
    rows = [truth.sample(length, random_state=rng) for _ in range(n_steps // length)]
    return Trial(ph.VectorBaumWelch, truth, (np.vstack(rows), [length] * len(rows)))


def volatility(rng: np.random.Generator) -> Trial:
    chain = positive(np.array([[0.96, 0.04, 0], [0.02, 0.96, 0.02], [0, 0.26, 0.74]]))
    channel = {"kind": "gaussian", "means": [[1], [0.7], [-3]], "covariances": [[5], [17], [55]]}
    truth = ph.VectorHMM(np.full(3, 1 / 3), chain, channel)
    return Trial(ph.VectorBaumWelch, truth, (truth.sample(750, random_state=rng),))


KINDS: dict[str, Callable[[np.random.Generator], Trial]] = {
    "symbols": symbols,
    "sparse": sparse_symbols,
    "gaussians": gaussians,
    "volatility": volatility,
}


def shortfall(trial: Trial, prior: float | str, seed: int) -> tuple[float, float]:
    """Return how far the fit ends below EM from the truth, and its CPU time."""
    began = time.process_time()
    fit = trial.learner(trial.truth.n_states, prior=prior, random_state=seed).fit(*trial.data)
    seconds = time.process_time() - began
    reference = trial.learner(init=trial.truth, prior=prior).fit(*trial.data)
    return reference.score(*trial.data) - fit.score(*trial.data), seconds


def main() -> None:
    parser = make_parser(__doc__, trials=100)
    parser.add_argument("--kinds", nargs="+", choices=list(KINDS), default=list(KINDS), help="(default: all)")
    options = parser.parse_args()
    seeds, rows = print_setting(options), []
    for kind in options.kinds:
        trials = {seed: KINDS[kind](np.random.default_rng(seed)) for seed in seeds}
        for prior in ("auto", 1):
            gaps, seconds = np.transpose([shortfall(trial, prior, seed) for seed, trial in trials.items()])
            reached = f"{np.count_nonzero(gaps <= TOLERANCE)} of {len(gaps)}"
            rows.append([kind, str(prior), reached, f"{max(gaps.max(), 0):.1f}", f"{np.median(seconds):.2f}"])
    print_table(
        f"Fits that end within {TOLERANCE:g} nat of EM from the truth, or above it",
        ["data", "prior", "reached", "worst shortfall (nats)", "median fit (s)"],
        rows,
    )


if __name__ == "__main__":
    main()
