"""Whether each method's excess log-loss keeps falling as the number of short sequences grows.

The HMMs and f are those of the synthetic task, with the RAND topology. Sequences have 5 symbols.
"""

import pandas as pd

import psrf_hmm as ph
from common import make_parser, mean_and_interval, measure, positive, print_machine, print_table

LENGTH = 5
LEARNERS = {
    "PSR-whitened": lambda f: ph.PSR(),
    "PSR-svd": lambda f: ph.PSR(method="svd"),
    "PSR-direct": lambda f: ph.PSR(method="direct"),
    "PSR-f-whitened": lambda f: ph.PSRF(f),
    "PSR-f-angles": lambda f: ph.PSRF(f, method="angles"),
    "PSR-f-svd": lambda f: ph.PSRF(f, method="svd"),
    "PSR-f-direct": lambda f: ph.PSRF(f, method="direct"),
}


def main() -> None:
    parser = make_parser(__doc__, LEARNERS)
    parser.add_argument("--trials", type=positive, default=5, help="HMMs (default: 5)")
    options = parser.parse_args()
    n_trials = 2 if options.quick else options.trials
    sizes = [10**3, 3000] if options.quick else [10**3, 10**4, 10**5, 10**6]
    n_test = 2000 if options.quick else 50_000
    print_machine(options)

    tables = {}
    for seed in range(options.seed, options.seed + n_trials):
        truth = ph.datasets.random_hmm(random_state=seed)
        f = ph.state.Predictions(truth, ph.datasets.independent_tests(truth, 3))
        train = truth.sample(sizes[-1], length=LENGTH, random_state=1000 + seed)
        test = truth.sample(n_test, length=LENGTH, random_state=2000 + seed)
        learners = {name: LEARNERS[name](f) for name in options.learners}
        for size in sizes:
            tables[size, seed] = measure(learners, train[:size], test, truth, seed=seed)
    results = pd.concat(tables).swaplevel().sort_index()
    for column, title, digits in ("excess", "Excess in nats per symbol", 5), ("fit_seconds", "Fit (s)", 3):
        print_table(
            f"{title}, by training sequences; means over {n_trials} HMMs, with 95% intervals",
            ["learner", *(f"{size:,}" for size in sizes)],
            [
                [name, *(mean_and_interval(results.loc[(size, name), column], digits) for size in sizes)]
                for name in options.learners
            ],
        )


if __name__ == "__main__":
    main()
