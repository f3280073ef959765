"""Whether each method's excess log-loss keeps falling as the number of short sequences grows.

The HMMs and f are those of the synthetic task, with the RAND topology. Sequences have 5 symbols.
"""

from collections import defaultdict

import psrf_hmm as ph
from common import N_JOBS, make_parser, mean_and_interval, measure, print_machine, print_table

LENGTH = 5
LEARNERS = {
    "PSR-whitened": lambda f: ph.PSR(n_jobs=N_JOBS),
    "PSR-svd": lambda f: ph.PSR(method="svd", n_jobs=N_JOBS),
    "PSR-direct": lambda f: ph.PSR(method="direct", n_jobs=N_JOBS),
    "PSR-f-whitened": lambda f: ph.PSRF(f, n_jobs=N_JOBS),
    "PSR-f-angles": lambda f: ph.PSRF(f, method="angles", n_jobs=N_JOBS),
    "PSR-f-svd": lambda f: ph.PSRF(f, method="svd", n_jobs=N_JOBS),
    "PSR-f-direct": lambda f: ph.PSRF(f, method="direct", n_jobs=N_JOBS),
}


def main() -> None:
    parser = make_parser(__doc__, LEARNERS)
    parser.add_argument("--trials", type=int, default=5, help="HMMs (default: 5)")
    options = parser.parse_args()
    n_trials = 1 if options.quick else options.trials
    sizes = [10**3, 10**4] if options.quick else [10**3, 10**4, 10**5, 10**6]
    n_test = 2000 if options.quick else 50_000
    print_machine(options.quick)

    excesses = defaultdict(list)
    for trial in range(n_trials):
        truth = ph.datasets.random_hmm(random_state=trial)
        f = ph.state.Predictions(truth, ph.datasets.independent_tests(truth, 3))
        train = truth.sample(sizes[-1], length=LENGTH, random_state=1000 + trial)
        test = truth.sample(n_test, length=LENGTH, random_state=2000 + trial)
        learners = {name: LEARNERS[name](f) for name in options.learners}
        for size in sizes:
            for name, excess in measure(learners, train[:size], test, truth)["excess"].items():
                excesses[name, size].append(excess)
    print_table(
        f"Excess in nats per symbol, by training sequences; means over {n_trials} HMMs, with 95% intervals",
        ["learner", *(f"{size:,}" for size in sizes)],
        [
            [name, *(mean_and_interval(excesses[name, size], 5) for size in sizes)]
            for name in options.learners
        ],
    )


if __name__ == "__main__":
    main()
