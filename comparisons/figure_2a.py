"""Figure 2a of the PSR-f paper: likelihood and accuracy on splice junctions (Section 6.3).

Each trial draws 200 training and 1,000 test sequences, and fits a model of rank 4 to each class. f is one-hot
over the last two bases, and the number d of its directions is chosen by 5-fold cross-validation. The baseline
Mkv is f alone, projected at random to 4 dimensions; the best of 5 projections on the test data is reported.
Intervals are over the splits, which share sequences. docs/paper.md has the results.
"""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.sparse import csr_array

import psrf_hmm as ph
from common import mean_and_interval, print_table
from figures import (
    FLOORS,
    TUNED,
    Design,
    Result,
    Tuning,
    extra_learners,
    figure_parser,
    half_width,
    run_trials,
    save_picture,
    sizes_at,
)
from psrf_hmm.hankel.counted.windows import WindowShape
from splice import BASES, add_data_option, load_splice, split

RANK, N_FOLDS, N_PROJECTIONS = 4, 5, 5
DESIGN = Design(WindowShape(history=4, test=4), shortest_history=0)
QUICK_DESIGN = Design(WindowShape(history=2, test=2), shortest_history=0)
PANELS = ("log-likelihood above uniform (nats per sequence)", "accuracy above always N (points)")


class Markov(ph.StateFunction):
    """One-hot over the last two bases, times a matrix of 16 rows. Bases before the start are averaged out."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.last_two = ph.state.LastSymbols(2, alphabet=BASES)
        base_or_start = np.vstack([np.eye(4), np.full(4, 1 / 4)])
        self.table = np.kron(base_or_start, base_or_start) @ matrix

    def initial(self) -> np.ndarray:
        return self.last_two.initial()

    def update(self, state: np.ndarray, symbol: str) -> np.ndarray:
        return self.last_two.update(state, symbol)

    def value(self, state: np.ndarray) -> np.ndarray:
        return self.last_two.value(state) @ self.table

    def values(self, sequences: ph.Sequences) -> csr_array:
        return self.last_two.values(sequences) @ csr_array(self.table)


F = Markov(np.eye(16))


def measures(
    models: Sequence[ph.SequenceModel], priors: np.ndarray, test: ph.Sequences, y: np.ndarray, neutral: int
) -> np.ndarray:
    """Return the measure of each panel, from a model for each class. ``y`` numbers the classes."""
    log_probs = np.column_stack([model.log_prob(test) for model in models])
    above_uniform = log_probs[np.arange(len(y)), y] + test.lengths * np.log(len(BASES))
    guesses = (log_probs + np.log(priors)).argmax(axis=1)
    return np.array([above_uniform.mean(), 100 * (np.mean(guesses == y) - np.mean(y == neutral))])


def trial(seed: int, X: ph.Sequences, labels: np.ndarray, options: argparse.Namespace) -> Iterator[Result]:
    classes, y = np.unique(labels, return_inverse=True)
    train, test = split(len(X), seed)
    members = [X[train[y[train] == number]] for number in range(len(classes))]
    priors = np.bincount(y[train]) / len(train)
    measure = partial(measures, priors=priors, test=X[test], y=y[test], neutral=classes.tolist().index("N"))

    def of_learner(learner: ph.SequenceModel) -> np.ndarray:
        return measure([learner.fit(sequences).model_ for sequences in members])

    prepare = partial((QUICK_DESIGN if options.quick else DESIGN).solver, f=F, max_rank=RANK)
    tunings = [Tuning(prepare, sequences, N_FOLDS, F) for sequences in members]
    found = {
        (curve, repair): measure([tuning.best(sizes_at([RANK], width), repair) for tuning in tunings])
        for curve, width in (("PSR", 0), ("PSR-f", 16))
        for repair in FLOORS
    }
    projections = np.random.default_rng([seed, 1]).random((N_PROJECTIONS, 16, RANK))
    found["Mkv", None] = np.max([of_learner(ph.FOnly(Markov(matrix))) for matrix in projections], axis=0)
    for curve, learner in ({"f-only, all 16": ph.FOnly(F)} | extra_learners(F, RANK, seed, options)).items():
        found[curve, None] = of_learner(learner)
    for (curve, repair), values in found.items():
        for panel, value in zip(PANELS, values, strict=True):
            yield Result(panel, curve, None, value, repair)


def by_curve(results: pd.DataFrame, repair: str) -> dict[str, pd.DataFrame]:
    """Return a table for each curve, with a row for each seed and a column for each panel."""
    chosen = results[results["repair"].fillna(repair) == repair]
    return {
        curve: rows.pivot(index="seed", columns="panel", values="value")
        for curve, rows in chosen.groupby("curve", sort=False)
    }


def draw(results: pd.DataFrame) -> Figure:
    figure, curves = Figure((9, 2.8), layout="constrained"), by_curve(results, TUNED)
    for ax, panel in zip(figure.subplots(1, len(PANELS), sharey=True), PANELS, strict=True):
        ax.barh(
            list(curves),
            [table[panel].mean() for table in curves.values()],
            xerr=[half_width(table)[panel] for table in curves.values()],
            color=["0.7" if name in ("PSR", "PSR-f", "Mkv") else "white" for name in curves],
            edgecolor="black",
            capsize=3,
        )
        ax.set(xlabel=panel, ylim=(len(curves) - 0.5, -0.5))
    return figure


def main() -> None:
    parser = figure_parser(__doc__, hmmlearn_trials=20)
    add_data_option(parser)
    options = parser.parse_args()
    if (data := load_splice(options)) is None:
        return
    results = run_trials(partial(trial, X=data[0], labels=data[1], options=options), "2a", options)
    for repair in FLOORS:
        curves = by_curve(results, repair)
        curves |= {f"PSR-f − {other}": curves["PSR-f"] - curves[other] for other in ("PSR", "Mkv")}
        print_table(
            f"Splice, {repair}: means with 95% intervals",
            ["learner", *PANELS, "trials"],
            [
                [name, *(mean_and_interval(table[panel], 2) for panel in PANELS), str(len(table))]
                for name, table in curves.items()
            ],
        )
    save_picture(draw(results), "2a", options)


if __name__ == "__main__":
    main()
