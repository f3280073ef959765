"""Cluster sequences from three random HMMs, and compare with Bayes' rule on the true models."""

import time

import numpy as np
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import psrf_hmm as ph
from common import make_parser, positive, print_table

N_CLUSTERS, N_STATES, N_SYMBOLS, LENGTH = 3, 3, 5, 30
LEARNERS = {
    "baum-welch-3": ph.BaumWelch(N_STATES),
    "baum-welch": ph.BaumWelch(),
    "ngram": ph.NGram(),
    "psr": ph.PSR(),
    "psr-refined": ph.PSR(refine=True),
}
# The concentration of the Dirichlet distribution that each row is drawn from.
SOURCES = {"flat": 1.0, "sparse": 0.3, "random_hmm": None}


def draw_hmm(concentration: float | None, rng: np.random.Generator) -> ph.HMM:
    if concentration is None:
        return ph.datasets.random_hmm(N_STATES, N_SYMBOLS, random_state=rng)
    chain = rng.dirichlet([concentration] * N_STATES, N_STATES + 1)
    return ph.HMM(chain[0], chain[1:], rng.dirichlet([concentration] * N_SYMBOLS, N_STATES))


def trial(names: list[str], source: str, n_each: int, seed: int) -> list[tuple[float, float]]:
    """Return the adjusted Rand index and the seconds of the true models, and then of each learner."""
    rng = np.random.default_rng(seed)
    hmms = [draw_hmm(SOURCES[source], rng) for _ in range(N_CLUSTERS)]
    rows = [row for hmm in hmms for row in hmm.sample(n_each, length=LENGTH, random_state=rng)]
    X, y = ph.as_sequences(rows, alphabet=range(N_SYMBOLS)), np.repeat(range(N_CLUSTERS), n_each)
    results = [(adjusted_rand_score(y, np.argmax([hmm.log_prob(X) for hmm in hmms], axis=0)), 0.0)]
    for name in names:
        clusters, began = (
            ph.SequenceClusters(clone(LEARNERS[name]).set_params(n_jobs=1), N_CLUSTERS),
            time.process_time(),
        )
        results.append((adjusted_rand_score(y, clusters.fit_predict(X)), time.process_time() - began))
    return results


def main() -> None:
    parser = make_parser(__doc__, LEARNERS)
    parser.add_argument("--trials", type=positive, default=10, help="for each source and size")
    parser.add_argument("--each", type=positive, nargs="+", default=[50, 150], help="sequences from each HMM")
    options = parser.parse_args()
    sources, names = list(SOURCES), options.learners
    if options.quick:
        print("Quick mode: one small trial. These figures are not results.\n")
        options.trials, options.each, sources, names = 1, [20], ["sparse"], names[:1]
    seeds = range(options.seed, options.seed + options.trials)
    for n_each in options.each:
        results = np.array([[trial(names, source, n_each, seed) for seed in seeds] for source in sources])
        indices, seconds = results[..., 0], results[..., 1].mean(axis=(0, 1))
        rows = [["the true models' index", *(f"{mean:.3f}" for mean in indices[..., 0].mean(axis=1)), ""]]
        for place, name in enumerate(names, 1):
            cells = [
                f"{gaps.mean():.3f} ({gaps.max():.2f})" for gaps in indices[..., 0] - indices[..., place]
            ]
            rows.append([repr(LEARNERS[name]), *cells, f"{seconds[place]:.1f}"])
        title = f"{n_each} sequences from each HMM: mean (worst) shortfall in the adjusted Rand index"
        print_table(title, ["learner", *sources, "CPU (s)"], rows)


if __name__ == "__main__":
    main()
