"""Accuracy in classifying splice junctions, with a model for each class and Bayes' rule.

A sequence is 60 bases, and its class is an exon-intron boundary, an intron-exon boundary or neither. Repeats
of a sequence are dropped, so none is in both training and test, and so are those with an ambiguous base.
Each split draws 200 training and 1,000 test sequences. The f of PSR-f and of f-only is the position and the
last two symbols. Intervals are over splits, which share sequences.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml

import psrf_hmm as ph
from common import (
    em_settings,
    find_data,
    make_parser,
    mean_and_interval,
    positive,
    prepared,
    print_machine,
    print_table,
)
from psrf_hmm.evaluation.comparison.running import Stopwatch

SOURCE = "UCI's 'Molecular Biology (Splice-junction Gene Sequences)', by Towell, Noordewier and Shavlik"
OPENML_ID = 46
BASES, LENGTH = "ACGT", 60
N_TRAIN, N_TEST = 200, 1000
F = ph.state.Position() + ph.state.LastSymbols(2)

LEARNERS = {
    "PSR-f": lambda quick: ph.PSRF(F),
    "PSR-f-refined": lambda quick: ph.PSRF(F, refine=True),
    "PSR": lambda quick: ph.PSR(),
    "f-only": lambda quick: ph.FOnly(F),
    "position-only": lambda quick: ph.FOnly(ph.state.Position()),  # Naive Bayes.
    "n-gram": lambda quick: ph.NGram(),
    "hmmlearn-4": lambda quick: ph.HmmlearnEM(4, **em_settings(3, quick)),
    "hmmlearn-10": lambda quick: ph.HmmlearnEM(10, **em_settings(3, quick)),
}


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder that holds splice.data (default: fetch it from OpenML; with --quick, make some up)",
    )


def load_splice(options: argparse.Namespace) -> tuple[ph.Sequences, np.ndarray] | None:
    """Return the sequences and their classes, or None if the folder that was named lacks them."""
    if options.data is not None:
        path = find_data(options.data, "splice.data", SOURCE)
        return None if path is None else read_splice(path)
    return made_up_splice() if options.quick else fetch_splice()


def read_splice(path: Path) -> tuple[ph.Sequences, np.ndarray]:
    return _cleaned(pd.read_csv(path, names=["class", "name", "bases"], skipinitialspace=True))


def fetch_splice() -> tuple[ph.Sequences, np.ndarray]:
    """Download the set, which scikit-learn then keeps on disk."""
    try:
        columns, classes = fetch_openml(data_id=OPENML_ID, as_frame=True, return_X_y=True)
    except OSError as error:
        raise SystemExit(
            f"OpenML could not be read ({error}). Download splice.data, from {SOURCE}, and name its folder "
            "with --data."
        ) from error
    bases = columns.iloc[:, -LENGTH:].astype(str).agg("".join, axis=1)
    return _cleaned(pd.DataFrame({"class": classes, "bases": bases}))


def made_up_splice() -> tuple[ph.Sequences, np.ndarray]:
    """Return a stand-in of the same shape, with a random HMM for each class."""
    print("The sequences are made up. --data names a folder of real ones.")
    rows = [
        (name, "".join(BASES[code] for code in codes))
        for seed, name in enumerate(["EI", "IE", "N"])
        for codes in ph.datasets.random_hmm(4, len(BASES), random_state=seed).sample(
            500, LENGTH, random_state=0
        )
    ]
    return _cleaned(pd.DataFrame(rows, columns=["class", "bases"]))


def _cleaned(rows: pd.DataFrame) -> tuple[ph.Sequences, np.ndarray]:
    """Return the distinct sequences that hold only A, C, G and T, and their classes."""
    rows = rows[rows["bases"].str.fullmatch(f"[{BASES}]+")].drop_duplicates("bases")
    return ph.as_sequences(rows["bases"]), rows["class"].to_numpy(str)


def split(n_sequences: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows for training and those for testing."""
    order = np.random.default_rng(seed).permutation(n_sequences)
    return order[:N_TRAIN], order[N_TRAIN : N_TRAIN + N_TEST]


def trial(learner: ph.SequenceModel, X: ph.Sequences, y: np.ndarray, seed: int) -> tuple[float, float]:
    """Return the accuracy in percent on one split, and the seconds that fitting took."""
    train, test = split(len(X), seed)
    classifier = ph.SequenceClassifier(prepared(learner, seed))
    with Stopwatch() as watch:
        classifier.fit(X[train], y[train])
    return 100 * classifier.score(X[test], y[test]), watch.seconds


def main() -> None:
    parser = make_parser(__doc__, LEARNERS)
    add_data_option(parser)
    parser.add_argument("--splits", type=positive, default=10, help="(default: 10)")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + (1 if options.quick else options.splits))
    print_machine(options)
    if (data := load_splice(options)) is None:
        return
    X, y = data

    rows = []
    for name in options.learners:
        trials = np.array([trial(LEARNERS[name](options.quick), X, y, seed) for seed in seeds])
        rows.append([name, mean_and_interval(trials[:, 0], 1), mean_and_interval(trials[:, 1], 2)])
    splits = [split(len(X), seed) for seed in seeds]
    guessed = [100 * np.mean(y[test] == pd.Series(y[train]).mode()[0]) for train, test in splits]
    print_table(
        f"splice: {N_TRAIN} training and {N_TEST:,} test sequences of {len(X):,}; "
        f"means over {len(seeds)} splits, with 95% intervals",
        ["learner", "accuracy (%)", "fit (s)"],
        [*rows, ["commonest class", mean_and_interval(guessed, 1), ""]],
    )


if __name__ == "__main__":
    main()
