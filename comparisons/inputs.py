"""What a learner gains from the other columns of an event log and of a panel.

Sequences are taken in file order, and every fifth one is the test set. Ends are not predicted. The inputs of
sepsis are its columns of numbers and of true or false, and the time, all as of the previous event. The
attributes of mvad are its twelve columns of yes or no.

scikit-learn's two classifiers get a row for each symbol: the last three symbols, one-hot; log1p of each
symbol's count so far, and whether that is above 0; the position; and the same inputs. The time gives its
hour, and log1p of the seconds between the last two events and since the first.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from threadpoolctl import threadpool_limits

import psrf_hmm as ph
from common import N_JOBS, find_data, make_parser, print_machine, print_table
from psrf_hmm.evaluation.comparison.running import Stopwatch
from psrf_hmm.learning.baselines.boosting import Boosting

QUICK_SEQUENCES = 30
TIME = "Complete Timestamp"


def read_sepsis(path: Path) -> ph.Sequences:
    columns = pd.read_csv(path, nrows=0).loc[:, "InfectionSuspected":].columns.drop("Diagnose")
    return ph.read_sequences(
        path, id_column="Case ID", symbol_column="Activity", input_columns=[*columns, TIME]
    )


def read_mvad(path: Path) -> ph.Sequences:
    people = pd.read_csv(path)
    return ph.as_sequences(
        people.loc[:, "Jul.93":"Jun.99"], attributes=people.loc[:, "male":"livboth"] == "yes"
    )


class DataSet(NamedTuple):
    file: str
    read: Callable[[Path], ph.Sequences]
    source: str


DATA_SETS = {
    "sepsis": DataSet(
        "sepsis_attributes.csv.gz",
        read_sepsis,
        "F. Mannhardt's 'Sepsis Cases' event log (data.4tu.nl), and save all its columns as compressed CSV",
    ),
    "mvad": DataSet("mvad.csv", read_mvad, "the R package TraMineR, and save its data set mvad as CSV"),
}

LEARNERS = {
    "PSR": lambda quick: ph.PSR(),
    "n-gram": lambda quick: ph.NGram(),
    "PSR-f": lambda quick: ph.PSRF(),
    "PSR-f-refined": lambda quick: ph.PSRF(refine=True),
    "read-out-only": lambda quick: Boosting(),
    "logistic-regression": lambda quick: make_pipeline(
        SimpleImputer(add_indicator=True), MaxAbsScaler(), LogisticRegression(C=10, max_iter=2000)
    ),
    "gradient-boosting": lambda quick: HistGradientBoostingClassifier(
        max_iter=3 if quick else 150,
        max_leaf_nodes=8,
        learning_rate=0.08,
        l2_regularization=10,
        early_stopping=False,
    ),
}


def without_inputs(sequences: ph.Sequences) -> ph.Sequences:
    return ph.Sequences(sequences.codes, sequences.offsets, sequences.alphabet)


def plain_table(sequences: ph.Sequences) -> np.ndarray:
    """Return the classifiers' row for each symbol."""
    n_symbols, inputs, attributes, blocks = (
        len(sequences.alphabet),
        sequences.inputs,
        sequences.attributes,
        [],
    )
    for number, codes in enumerate(np.split(sequences.codes, sequences.offsets[1:-1])):
        seen = np.vstack([np.zeros((3, n_symbols)), np.eye(n_symbols)[codes]])
        counts = seen[2:-1].cumsum(axis=0)
        parts = [seen[2:-1], seen[1:-2], seen[:-3], np.log1p(counts), counts > 0, np.arange(len(codes))]
        if inputs is not None:
            rows = inputs[number][: len(codes)]
            seconds = (rows[TIME] - rows[TIME].min()).dt.total_seconds()
            parts += [
                rows.drop(columns=TIME),
                rows[TIME].dt.hour,
                np.log1p(seconds),
                np.log1p(seconds.diff()),
            ]
        if attributes is not None:
            parts.append(np.tile(attributes.iloc[number], (len(codes), 1)))
        blocks.append(np.column_stack(parts).astype(float))
    return np.vstack(blocks)


def trial(learner: BaseEstimator, train: ph.Sequences, test: ph.Sequences, seed: int) -> str:
    """Format the log-loss on the test set, and the seconds of the fit. Making a table is not timed."""
    if isinstance(learner, ph.SequenceModel):
        with Stopwatch() as watch:
            learner.set_params(random_state=seed).fit(train)
        return f"{learner.log_loss(test):.4f} ({watch.seconds:.1f})"
    table = plain_table(train)
    is_used = ~np.isnan(table).all(axis=0)
    with threadpool_limits(N_JOBS), Stopwatch() as watch:
        learner.fit(table[:, is_used], train.codes)
    chances = np.full((len(test.codes), len(test.alphabet)), 1e-6)  # For a symbol that training lacks.
    chances[:, learner.classes_] = learner.predict_proba(plain_table(test)[:, is_used])
    return f"{-np.log(chances[np.arange(len(chances)), test.codes]).mean():.4f} ({watch.seconds:.1f})"


def main() -> None:
    parser = make_parser(__doc__, LEARNERS, data=True)
    parser.add_argument("--sets", nargs="+", choices=list(DATA_SETS), default=list(DATA_SETS))
    options = parser.parse_args()
    print_machine(options)

    for name in options.sets:
        file, read, source = DATA_SETS[name]
        if (path := find_data(options.data, file, source)) is None:
            continue
        full = read(path)[: QUICK_SEQUENCES if options.quick else None]
        is_test = np.arange(len(full)) % 5 == 4
        splits = [(data[~is_test], data[is_test]) for data in (without_inputs(full), full)]
        print_table(
            f"{name}: {len(full):,} sequences; nats per symbol, and in brackets the seconds of the fit",
            ["learner", "symbols alone", "with inputs"],
            [
                [
                    learner,
                    *(trial(LEARNERS[learner](options.quick), *split, options.seed) for split in splits),
                ]
                for learner in options.learners
            ],
        )


if __name__ == "__main__":
    main()
