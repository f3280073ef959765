"""One-step forecasts of data from Gaussian HMMs with 5 states and 3 columns, against the true model's.

GaussianEM is told the number of states. The spectral learners choose their own rank.
"""

import numpy as np

import psrf_hmm as ph
from common import print_table
from vector_data import gaussian_hmm
from vector_trials import make_parser, print_setting, squared_error, timed_fit


def main() -> None:
    options = make_parser(__doc__, trials=5).parse_args()
    n_train, n_test = (500, 500) if options.quick else (20_000, 10_000)
    learners = [ph.KernelPSR(), ph.SpectralKalman(), ph.GaussianEM(5)]
    if options.quick:
        learners[0].set_params(n_random_features=50)
        learners[2].set_params(max_iter=3)
    rows = []
    for seed in print_setting(options):
        hmm = gaussian_hmm(seed)
        train, test = np.split(hmm.sample(n_train + n_test, random_state=seed)[0], [n_train])
        channel = {"kind": "gaussian", "means": hmm.means_, "covariances": hmm.covars_}
        least = squared_error(ph.VectorHMM(hmm.startprob_, hmm.transmat_, channel), test, 1)
        fits = (timed_fit(learner, train) for learner in learners)
        cells = [f"{squared_error(model, test, 1) / least:.4f} ({time:.2f} s)" for model, time in fits]
        rows.append([str(seed), *cells])
    print_table(
        f"Squared error over the true model's (CPU time, {n_train:,} steps). KernelPSR must reach 1.05",
        ["HMM", *(type(learner).__name__ for learner in learners)],
        rows,
    )


if __name__ == "__main__":
    main()
