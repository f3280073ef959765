"""Held-out log-loss and fit time on four real data sets.

Sequences are taken in file order, and every fifth one is the test set. Ends are not predicted.
The f of PSR-f is the last symbol and the position. Baum-Welch-f gets the same f for its transitions and its
emissions, and the automaton gets the last symbol for its transitions. The split is fixed, and each trial
gives the learners another seed. The intervals of log-loss and time are over trials. The interval of the gap
to the best learner is over test sequences.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import psrf_hmm as ph
from common import (
    em_settings,
    find_data,
    make_parser,
    mean_and_interval,
    measure,
    positive,
    print_machine,
    print_table,
)

GENOME_PIECE = 500
QUICK_SEQUENCES = 50


def read_mvad(path: Path) -> ph.Sequences:
    return ph.as_sequences(pd.read_csv(path).loc[:, "Jul.93":"Jun.99"])


def read_genome(path: Path) -> ph.Sequences:
    (bases,) = ph.read_sequences(path)
    return ph.as_sequences([bases[at : at + GENOME_PIECE] for at in range(0, len(bases), GENOME_PIECE)])


class DataSet(NamedTuple):
    file: str
    read: Callable[[Path], ph.Sequences]
    source: str


DATA_SETS = {
    "pos_tags": DataSet(
        "pos_tags.txt",
        ph.read_sequences,
        "Universal Dependencies English EWT (universaldependencies.org), and write column 4 of the dev and "
        "then the test file, one sentence a line",
    ),
    "sepsis": DataSet(
        "sepsis.csv",
        partial(ph.read_sequences, id_column="Case ID", symbol_column="Activity"),
        "F. Mannhardt's 'Sepsis Cases' event log (data.4tu.nl), and save the columns 'Case ID' and "
        "'Activity', separated by semicolons",
    ),
    "mvad": DataSet("mvad.csv", read_mvad, "the R package TraMineR, and save its data set mvad as CSV"),
    "lambda": DataSet("lambda_virus.fa", read_genome, "NCBI's record NC_001416.1 as FASTA"),
}


F = ph.state.LastSymbols(1) + ph.state.Position()
LEARNERS = {
    "PSR": lambda quick: ph.PSR(),
    "PSR-f": lambda quick: ph.PSRF(F),
    "PSR-refined": lambda quick: ph.PSR(refine=True),
    "Baum-Welch": lambda quick: ph.BaumWelch(),
    "Baum-Welch-f": lambda quick: ph.BaumWelch(2 if quick else "auto", transition_f=F, emission_f=F),
    "automaton": lambda quick: ph.BaumWelch(transition_f=ph.state.LastSymbols(1)),
    "n-gram": lambda quick: ph.NGram(),
    "hmmlearn-10": lambda quick: ph.HmmlearnEM(10, **em_settings(3, quick)),
    "hmmlearn-20": lambda quick: ph.HmmlearnEM(20, **em_settings(3, quick)),
    "pomegranate-10": lambda quick: ph.PomegranateEM(10, **em_settings(3, quick)),
}


def main() -> None:
    parser = make_parser(__doc__, LEARNERS, data=True)
    parser.add_argument("--sets", nargs="+", choices=list(DATA_SETS), default=list(DATA_SETS))
    parser.add_argument("--trials", type=positive, default=3, help="seeds of the learners (default: 3)")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + (2 if options.quick else options.trials))
    print_machine(options)
    learners = {name: LEARNERS[name](options.quick) for name in options.learners}

    for name in options.sets:
        file, read, source = DATA_SETS[name]
        path = find_data(options.data, file, source)
        if path is None:
            continue
        sequences = read(path)[: QUICK_SEQUENCES if options.quick else None]
        is_test = np.arange(len(sequences)) % 5 == 4
        train, test = sequences[~is_test], sequences[is_test]
        tables = [measure(learners, train, test, seed=seed) for seed in seeds]
        print_table(
            f"{name}: {len(sequences):,} sequences, {len(sequences.codes):,} symbols, "
            f"{len(sequences.alphabet)} distinct; means over {len(seeds)} trials, with 95% intervals",
            ["learner", "log-loss (nats per symbol)", "gap to the best (first trial)", "fit (s)"],
            [
                [
                    learner,
                    mean_and_interval(trials["log_loss"]),
                    f"{trials['gap'].iloc[0]:.4f} ± {1.96 * trials['gap_se'].iloc[0]:.4f}",
                    mean_and_interval(trials["fit_seconds"], 3),
                ]
                for learner, trials in pd.concat(tables).groupby("model", sort=False)
            ],
        )


if __name__ == "__main__":
    main()
