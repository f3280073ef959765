"""NDCG5 and fit time on six problems of the SPiCe 2016 challenge (Balle, Eyraud, Luque, Quattoni, Verwer).

Each learner is fitted once on a problem's whole sequences, and ranks the five likeliest next events after
each public prefix. PSR-f builds its own f, so nothing is set for any problem.
NDCG5, the normalised discounted cumulative gain of that ranking, is the challenge's score. Intervals are over
prefixes.
"""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

import psrf_hmm as ph
from common import find_data, make_parser, mean_and_interval, prepared, print_machine, print_table
from psrf_hmm.arrays import Floats
from psrf_hmm.evaluation.comparison.running import Stopwatch
from psrf_hmm.sequences.ragged import offsets_of

SOURCE = "the training, public prefix and public target files of the SPiCe 2016 challenge"
PROBLEMS = (1, 4, 6, 9, 11, 13)
QUICK_PROBLEMS = (4, 9)
QUICK_SEQUENCES = 200
DISCOUNTS = 1 / np.log2(np.arange(2, 7))
PREFIXES_AT_ONCE = 500

# In the order of PROBLEMS. From PMLR 57: Table 2 of Zhao et al. (3-gram, LSTM) and of Hammerschmidt et al.
# The latter does not say whether it uses the public or the private prefixes.
PUBLISHED = {
    "3-gram": (0.843, 0.538, 0.675, 0.859, 0.389, 0.436),
    "spectral baseline": (0.874, 0.470, 0.631, 0.818, 0.379, 0.372),
    "LSTM": (0.903, 0.422, 0.770, 0.953, 0.444, 0.386),
    "best listed": (0.918, 0.608, 0.860, 0.963, 0.544, 0.588),
}

LEARNERS = {
    "n-gram": lambda: ph.NGram(),
    "PSR": lambda: ph.PSR(),
    "PSR-f": lambda: ph.PSRF(),
    "PSR-f-refined": lambda: ph.PSRF(refine=True),
}


class Problem(NamedTuple):
    train: ph.Sequences
    prefixes: ph.Sequences
    gains: sparse.csr_array  # (n_prefixes, n_symbols + 1): each event's probability over the best DCG.


def read_strings(path: Path, *, terminates: bool) -> ph.Sequences:
    """Read a line ``count alphabet_size``, then a line ``length symbol ...`` for each sequence."""
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        header, *lines = file.read().strip().splitlines()
    rows = [np.array(line.split()[1:], np.int32) for line in lines]
    alphabet = range(int(header.split()[1]))
    return ph.Sequences(np.concatenate(rows), offsets_of([len(row) for row in rows]), alphabet, terminates)


def read_gains(path: Path, prefixes: ph.Sequences) -> sparse.csr_array:
    """Read a line ``best_DCG event probability ...`` for each prefix. Event -1 is the end."""
    lines = path.read_text().splitlines()[: len(prefixes)]  # Problem 4 has a spare last line.
    gains = sparse.lil_array((len(prefixes), len(prefixes.alphabet) + 1))
    for row, line in zip(range(len(prefixes)), lines, strict=True):
        numbers = np.array(line.split(), float)
        gains[row, numbers[1::2].astype(int)] = numbers[2::2] / numbers[0]
    return gains.tocsr()


def read_problem(folder: Path, number: int) -> Problem:
    """Read a problem from the folder that holds its three files."""
    prefixes = read_strings(folder / f"{number}.spice.prefix.public", terminates=False)
    return Problem(
        read_strings(folder / f"{number}.spice.train", terminates=True),
        prefixes,
        read_gains(folder / f"{number}.spice.target.public", prefixes),
    )


def ndcg5(model: ph.SequenceModel, problem: Problem) -> Floats:
    """Return the score after each prefix, for a model fitted on ``problem.train``."""
    scores = []
    for first in range(0, len(problem.prefixes), PREFIXES_AT_ONCE):
        rows = slice(first, first + PREFIXES_AT_ONCE)
        distributions = model._final_distributions(problem.prefixes[rows])
        guesses = np.argsort(-distributions, axis=1, kind="stable")[:, : len(DISCOUNTS)]
        scores.append(np.take_along_axis(problem.gains[rows].toarray(), guesses, axis=1) @ DISCOUNTS)
    return np.concatenate(scores)


def fit_and_score(learner: ph.SequenceModel, problem: Problem, seed: int = 0) -> tuple[Floats, float]:
    """Return the score after each prefix, and the seconds that fitting took."""
    seeded = prepared(learner, seed)
    with Stopwatch() as watch:
        seeded.fit(problem.train)
    return ndcg5(seeded, problem), watch.seconds


def sum_and_interval(scores: list[Floats]) -> str:
    """Format the sum of the problems' means with the half-width of its 95% normal interval."""
    variance = sum(each.var(ddof=1) / len(each) for each in scores)
    return f"{sum(each.mean() for each in scores):.3f} ± {1.96 * np.sqrt(variance):.3f}"


def main() -> None:
    parser = make_parser(__doc__, LEARNERS, data=True)
    parser.add_argument("--problems", nargs="+", type=int, choices=PROBLEMS, help="(default: all)")
    options = parser.parse_args()
    print_machine(options)

    problems = {}
    for number in options.problems or (QUICK_PROBLEMS if options.quick else PROBLEMS):
        names = (f"{number}.spice.{kind}" for kind in ("train", "prefix.public", "target.public"))
        if all(find_data(options.data / "spice", name, SOURCE) for name in names):
            problem = read_problem(options.data / "spice", number)
            problems[number] = problem._replace(
                train=problem.train[: QUICK_SEQUENCES if options.quick else None]
            )
    if not problems:
        return

    score_rows, time_rows = [], []
    for name in options.learners:
        results = [fit_and_score(LEARNERS[name](), problem, options.seed) for problem in problems.values()]
        scores, seconds = map(list, zip(*results, strict=True))
        score_rows.append([name, *(mean_and_interval(each, 3) for each in scores), sum_and_interval(scores)])
        time_rows.append([name, *(f"{each:.1f}" for each in [*seconds, sum(seconds)])])
    for name, figures in PUBLISHED.items():
        shown = [figures[PROBLEMS.index(number)] for number in problems]
        score_rows.append([f"published: {name}", *(f"{each:.3f}" for each in [*shown, sum(shown)])])

    headings = ["learner", *map(str, problems), "sum"]
    print_table("NDCG5 by problem (higher is better), with 95% intervals", headings, score_rows)
    print_table("Fit time by problem (s)", headings, time_rows)


if __name__ == "__main__":
    main()
