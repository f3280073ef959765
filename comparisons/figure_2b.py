"""Figure 2b of the PSR-f paper: standard spectral learning with one exact statistic (Section 6.4).

Each trial draws a RING HMM and 5,000 sequences of 5 symbols. One variant is given the exact P_T,H and another
the exact P_oT,H. Everything else, including P_o,H and the initial state, is estimated from the sequences.
docs/paper.md has the results.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import psrf_hmm as ph
from figures import (
    FLOORS,
    N_TEST,
    Result,
    Solve,
    Tuning,
    curves_of,
    draw_curves,
    extra_learners,
    figure_parser,
    print_results,
    run_trials,
    save_picture,
)
from psrf_hmm.learning.subspaces import ROUNDING
from psrf_hmm.models.predictive.psr import PredictiveStateModel

PANEL, SIZE, RANKS, LENGTH, N_FOLDS = "RING", 5000, range(1, 11), 5, 3
VARIANTS = {"PSR": (False, False), "exact P_T,H": (True, False), "exact P_oT,H": (False, True)}


def exact_joint(hmm: ph.HMM) -> np.ndarray:
    """Return the probability of every sequence of 5, with an axis for each symbol."""
    weights = hmm.start
    for _ in range(LENGTH - 1):
        weights = (weights[..., None, :] * hmm.emissions.T) @ hmm.transitions
    return weights @ hmm.emissions


def counted_joint(train: ph.Sequences) -> np.ndarray:
    joint = np.zeros((len(train.alphabet),) * LENGTH)
    np.add.at(joint, tuple(train.codes.reshape(-1, LENGTH).T), 1 / len(train))
    return joint


class Matrices:
    """The paper's matrices, transposed, for tests and histories that are the strings of 1 and 2 symbols."""

    def __init__(self, joint: np.ndarray) -> None:
        n, prefixes = len(joint), {LENGTH: joint}
        for length in range(LENGTH - 1, 0, -1):
            prefixes[length] = prefixes[length + 1].sum(axis=-1)
        self.first = np.concatenate([prefixes[t].ravel() for t in (1, 2)])
        self.symbols = np.vstack([prefixes[h + 1].reshape(n**h, n) for h in (1, 2)])
        self.hankel = np.block([[prefixes[h + t].reshape(n**h, n**t) for t in (1, 2)] for h in (1, 2)])
        self.shifted = np.block(
            [[prefixes[h + 1 + t].reshape(n**h, n, n**t).swapaxes(0, 1) for t in (1, 2)] for h in (1, 2)]
        )
        left, values, right = np.linalg.svd(self.hankel)
        rank = min(max(RANKS), int(np.sum(values > ROUNDING * np.linalg.norm(values))))
        self.on_tests, self.inverse = right[:rank].T, left[:, :rank] / values[:rank]


def solver(train: ph.Sequences, exact: Matrices) -> Solve:
    """Return standard spectral learning as a function of the rank and of what is exact."""
    counted = Matrices(counted_joint(train))

    def solve(rank: int, exact_hankel: bool, exact_shifted: bool) -> PredictiveStateModel:
        factored = exact if exact_hankel else counted
        on_tests, inverse = factored.on_tests[:, :rank], factored.inverse[:, :rank]
        operators = ((exact if exact_shifted else counted).shifted @ on_tests).mT @ inverse
        return PredictiveStateModel(
            train.alphabet, False, counted.first @ on_tests, operators, counted.symbols.T @ inverse
        )

    return solve


def trial(seed: int, options: argparse.Namespace) -> Iterator[Result]:
    rng = np.random.default_rng(seed)
    truth = ph.datasets.random_hmm(n_symbols=8 if options.quick else 20, topology="ring", random_state=rng)
    test = truth.sample(N_TEST, length=LENGTH, random_state=rng)
    train = truth.sample(300 if options.quick else SIZE, length=LENGTH, random_state=rng)
    least = truth.log_loss(test)
    tuning = Tuning(partial(solver, exact=Matrices(exact_joint(truth))), train, N_FOLDS)
    for curve, swaps in VARIANTS.items():
        for rank in RANKS:
            for repair in FLOORS:
                model = tuning.best([(rank, *swaps)], repair)
                yield Result(PANEL, curve, rank, model.log_loss(test) - least, repair)
    for curve, learner in extra_learners(None, 10, seed, options).items():
        yield Result(PANEL, curve, None, learner.fit(train).log_loss(test) - least)


def draw(results: pd.DataFrame) -> Figure:
    figure = Figure((9, 4), layout="constrained")
    for ax, repair in zip(figure.subplots(1, len(FLOORS), sharey=True), FLOORS, strict=True):
        draw_curves(ax, curves_of(results, PANEL, repair), list(VARIANTS))
        ax.set(title=f"{PANEL}, {repair}", xlabel="model rank", ylabel="excess log-loss (nats per symbol)")
        ax.label_outer()
    return figure


def main() -> None:
    options = figure_parser(__doc__, hmmlearn_trials=5).parse_args()
    results = run_trials(partial(trial, options=options), "2b", options)
    gaps = [(variant, "PSR") for variant in list(VARIANTS)[1:]]
    print_results(results, "excess log-loss in nats per symbol", "rank", gaps)
    save_picture(draw(results), "2b", options)


if __name__ == "__main__":
    main()
