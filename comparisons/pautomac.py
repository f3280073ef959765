"""Score and fit time on problems of the PAutomaC competition (Verwer, Eyraud and de la Higuera, PMLR 21).

Each learner is fitted once on a problem's whole strings, with its defaults, and gives each test string a
probability. The competition's score is the perplexity of those under the true ones, with both normalised over
the test strings. The figure here is ln(score / best possible score), so 0 is perfect. The teams' scores are
read from scores.csv, which is Table 1 of the organisers' paper.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax, rel_entr

import psrf_hmm as ph
from common import find_data, make_parser, prepared, print_machine, print_table
from psrf_hmm.arrays import Floats
from psrf_hmm.evaluation.comparison.running import Stopwatch
from spice import read_strings

SOURCE = "the training, test and solution files of the PAutomaC competition, and gzip them"
SCORES_SOURCE = "PMLR 21, and save the organisers' Table 1 with the columns problem, solution and the teams"
FILES = ("{}.pautomac.train.gz", "{}.pautomac.test.gz", "{}.pautomac_solution.txt.gz")
PROBLEMS = (1, 4, 7, 10, 13, 16, 19, 25, 28, 31, 34, 37, 40, 43, 46)
QUICK_PROBLEMS = (7, 31)
QUICK_SEQUENCES = 200
TEAMS = ("Shibata", "Hulden", "Llorens", "Bailly", "Kepler")

LEARNERS = {
    "n-gram": lambda: ph.NGram(),
    "PSR": lambda: ph.PSR(),
    "PSR-refined": lambda: ph.PSR(refine=True),
}


class Problem(NamedTuple):
    train: ph.Sequences
    test: ph.Sequences
    truth: Floats  # (n_test,), which sums to 1


def read_problem(folder: Path, number: int) -> Problem:
    """Read a problem from the folder that holds its three files."""
    train, test, solution = (folder / name.format(number) for name in FILES)
    truth = np.loadtxt(solution, skiprows=1)
    strings = (read_strings(path, terminates=True) for path in (train, test))
    return Problem(*strings, truth / truth.sum())


def excess(model: ph.SequenceModel, problem: Problem) -> float:
    """Return ln(score / best possible score), which is the divergence from the truth on the test strings."""
    log_q = log_softmax(model.log_prob(problem.test))
    return float(rel_entr(problem.truth, 1.0).sum() - problem.truth @ log_q)


def fit_and_score(learner: ph.SequenceModel, problem: Problem, seed: int = 0) -> tuple[float, float]:
    """Return the excess, and the seconds that fitting took."""
    seeded = prepared(learner, seed)
    with Stopwatch() as watch:
        seeded.fit(problem.train)
    return excess(seeded, problem), watch.seconds


def print_with_means(title: str, table: pd.DataFrame, digits: int) -> None:
    """Print a row for each problem, and one of means."""
    rows = [*table.iterrows(), ("mean", table.mean(skipna=False))]
    cells = [[str(name), *(f"{each:.{digits}f}" for each in row)] for name, row in rows]
    print_table(title, ["problem", *table.columns], cells)


def main() -> None:
    parser = make_parser(__doc__, LEARNERS, data=True)
    parser.add_argument("--problems", nargs="+", type=int, help=f"from 1 to 48 (default: {PROBLEMS})")
    options = parser.parse_args()
    print_machine(options)

    folder, scores, seconds = options.data / "pautomac", pd.DataFrame(), pd.DataFrame()
    for number in options.problems or (QUICK_PROBLEMS if options.quick else PROBLEMS):
        if all(find_data(folder, name.format(number), SOURCE) for name in FILES):
            problem = read_problem(folder, number)
            problem = problem._replace(train=problem.train[: QUICK_SEQUENCES if options.quick else None])
            for name in options.learners:
                result = fit_and_score(LEARNERS[name](), problem, options.seed)
                scores.loc[number, name], seconds.loc[number, name] = result
    if scores.empty:
        return

    if path := find_data(folder, "scores.csv", SCORES_SOURCE):
        published = pd.read_csv(path, index_col="problem")
        scores = scores.join(np.log(published[list(TEAMS)].div(published["solution"], axis=0)))
    print_with_means("ln(score / best possible) by problem (lower is better)", scores, 5)
    print_with_means("Fit time by problem (s)", seconds, 1)
    if {"PSR", "PSR-refined"} <= set(options.learners):
        n_worse = (scores["PSR-refined"] > 1.1 * scores["PSR"]).sum()
        print(f"Refining is over 10% worse than the closed form on {n_worse} of {len(scores)} problems.")


if __name__ == "__main__":
    main()
