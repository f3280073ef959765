"""Excess log-loss and fit time on the synthetic task of the PSR-f paper (Section 6.1).

Each trial draws an HMM of 10 states and 20 symbols. f is its exact prediction of three independent tests.
The other libraries are told the number of states; our learners choose their own size. The f of PSR-f-noise is
ten random numbers for each history.
"""

import numpy as np
import pandas as pd
from sklearn.base import clone

import psrf_hmm as ph
from common import em_settings, make_parser, mean_and_interval, measure, positive, print_machine, print_table

TEST_SEQUENCES = 1000


def noise(history: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng([len(history), *history]).standard_normal(10)


LEARNERS = {
    "PSR": lambda f, quick: ph.PSR(),
    "PSR-f": lambda f, quick: ph.PSRF(f),
    "PSR-f-noise": lambda f, quick: ph.PSRF(noise),
    "PSR-refined": lambda f, quick: ph.PSR(refine=True),
    "PSR-f-refined": lambda f, quick: ph.PSRF(f, refine=True),
    "Baum-Welch": lambda f, quick: ph.BaumWelch(),
    "f-only": lambda f, quick: ph.FOnly(f),
    "n-gram": lambda f, quick: ph.NGram(),
    "hmmlearn-1-start": lambda f, quick: ph.HmmlearnEM(10, **em_settings(1, quick)),
    "hmmlearn-10-starts": lambda f, quick: ph.HmmlearnEM(10, **em_settings(10, quick)),
    "pomegranate-1-start": lambda f, quick: ph.PomegranateEM(10, **em_settings(1, quick)),
}


def main() -> None:
    parser = make_parser(__doc__, LEARNERS)
    parser.add_argument("--trials", type=positive, default=20, help="HMMs of each topology (default: 20)")
    parser.add_argument("--sequences", type=positive, default=1000, help="training sequences (default: 1000)")
    parser.add_argument("--length", type=positive, default=5, help="symbols in a sequence (default: 5)")
    parser.add_argument("--priors", type=float, nargs="+", default=[], help="more priors to try for hmmlearn")
    options = parser.parse_args()
    n_trials, n_sequences = (2, 200) if options.quick else (options.trials, options.sequences)
    print_machine(options)

    for topology in ("rand", "ring"):
        tables = []
        for seed in range(options.seed, options.seed + n_trials):
            truth = ph.datasets.random_hmm(topology=topology, random_state=seed)
            f = ph.state.Predictions(truth, ph.datasets.independent_tests(truth, 3))
            train = truth.sample(n_sequences, length=options.length, random_state=1000 + seed)
            test = truth.sample(TEST_SEQUENCES, length=options.length, random_state=2000 + seed)
            learners = {name: LEARNERS[name](f, options.quick) for name in options.learners}
            for name in [name for name in learners if name.startswith("hmmlearn")]:
                for prior in options.priors:
                    learners[f"{name}, prior {prior}"] = clone(learners[name]).set_params(prior=prior)
            tables.append(measure(learners, train, test, truth, seed=seed))
        print_table(
            f"{topology.upper()}: {n_sequences:,} sequences of {options.length}; "
            f"means over {n_trials} HMMs, with 95% intervals",
            ["learner", "excess (nats per symbol)", "fit (s)"],
            [
                [name, mean_and_interval(trials["excess"]), mean_and_interval(trials["fit_seconds"], 3)]
                for name, trials in pd.concat(tables).groupby("model", sort=False)
            ],
        )


if __name__ == "__main__":
    main()
