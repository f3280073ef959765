"""Held-out log-loss and fit time on four real data sets.

Sequences are taken in file order, and every fifth one is the test set. Ends are not predicted.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import psrf_hmm as ph
from common import N_JOBS, find_data, hmmlearn_em, make_parser, measure, print_machine, print_table
from psrf_hmm.sequences.lines import read_lines

GENOME_PIECE = 500
QUICK_SEQUENCES = 50


def read_sepsis(path: Path) -> ph.Sequences:
    events = pd.read_csv(path, sep=";", keep_default_na=False)  # One case is named NA.
    return ph.as_sequences(events.groupby("Case ID", sort=False)["Activity"].agg(list))


def read_mvad(path: Path) -> ph.Sequences:
    return ph.as_sequences(pd.read_csv(path).loc[:, "Jul.93":"Jun.99"])


def read_genome(path: Path) -> ph.Sequences:
    bases = "".join(path.read_text().splitlines()[1:])
    return ph.as_sequences([list(bases[at : at + GENOME_PIECE]) for at in range(0, len(bases), GENOME_PIECE)])


class DataSet(NamedTuple):
    file: str
    read: Callable[[Path], ph.Sequences]
    source: str


DATA_SETS = {
    "pos_tags": DataSet(
        "pos_tags.txt",
        read_lines,
        "Universal Dependencies English EWT (universaldependencies.org), and write column 4 of the dev and "
        "then the test file, one sentence a line",
    ),
    "sepsis": DataSet(
        "sepsis.csv",
        read_sepsis,
        "F. Mannhardt's 'Sepsis Cases' event log (data.4tu.nl), and save the columns 'Case ID' and "
        "'Activity', separated by semicolons",
    ),
    "mvad": DataSet("mvad.csv", read_mvad, "the R package TraMineR, and save its data set mvad as CSV"),
    "lambda": DataSet("lambda_virus.fa", read_genome, "NCBI's record NC_001416.1 as FASTA"),
}


LEARNERS = {
    "PSR": lambda quick: ph.PSR(n_jobs=N_JOBS),
    "n-gram": lambda quick: ph.NGram(n_jobs=N_JOBS),
    "hmmlearn-10": lambda quick: hmmlearn_em(10, n_restarts=3, quick=quick),
    "hmmlearn-20": lambda quick: hmmlearn_em(20, n_restarts=3, quick=quick),
}


def main() -> None:
    parser = make_parser(__doc__, LEARNERS, data=True)
    parser.add_argument("--sets", nargs="+", choices=list(DATA_SETS), default=list(DATA_SETS))
    options = parser.parse_args()
    print_machine(options.quick)
    learners = {name: LEARNERS[name](options.quick) for name in options.learners}

    for name in options.sets:
        file, read, source = DATA_SETS[name]
        path = find_data(options.data, file, source)
        if path is None:
            continue
        sequences = read(path)[: QUICK_SEQUENCES if options.quick else None]
        is_test = np.arange(len(sequences)) % 5 == 4
        table = measure(learners, sequences[~is_test], sequences[is_test])
        print_table(
            f"{name}: {len(sequences):,} sequences, {len(sequences.codes):,} symbols, "
            f"{len(sequences.alphabet)} distinct",
            ["learner", "log-loss (nats per symbol)", "gap to the best (95%)", "fit (s)"],
            [
                [
                    row.Index,
                    f"{row.log_loss:.4f}",
                    f"{row.gap:.4f} ± {1.96 * row.gap_se:.4f}",
                    f"{row.fit_seconds:.3f}",
                ]
                for row in table.itertuples()
            ],
        )


if __name__ == "__main__":
    main()
