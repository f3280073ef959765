"""SpectralKalman on random linear systems, against the true Kalman filter and pykalman's EM.

Each system has 6 states and 3 noisy sensors. The bound in the table is the Cramér-Rao bound: the lowest root
mean square error that an unbiased estimate can have, for the eigenvalue that is hardest to estimate.
"""

import time
from importlib.util import find_spec

import numpy as np
from scipy import linalg

import psrf_hmm as ph
from common import positive, print_table
from vector_data import LinearSystem, linear_system
from vector_trials import make_parser, print_setting, squared_error, timed_fit

EM_ITERATIONS = 50


def eigenvalue_bound(system: LinearSystem, n_steps: int) -> float:
    """Invert Whittle's information about the poles, the observation matrix and the gain."""
    A, C, Q, R = system
    doubt = linalg.solve_discrete_are(A.T, C.T, Q, R)
    noise = C @ doubt @ C.T + R
    gain, root = A @ doubt @ C.T @ np.linalg.inv(noise), np.linalg.cholesky(noise)
    circle = np.exp(2j * np.pi * np.arange(2048) / 2048)[:, None, None]
    resolvent = np.linalg.inv(circle * np.eye(len(A)) - A)
    left, right = C @ resolvent, resolvent @ gain
    moves = [
        np.kron(np.diag(pole), way) for pole in np.eye(len(A) // 2) for way in (np.eye(2), [[0, -1], [1, 0]])
    ]
    slopes = [left @ move @ right for move in moves]
    slopes += [entry.reshape(C.shape) @ right for entry in np.eye(C.size)]
    slopes += [left @ entry.reshape(gain.shape) for entry in np.eye(gain.size)]
    whitening = np.linalg.inv((np.eye(len(C)) + C @ right) @ root)
    scores = np.array([(whitening @ slope @ root).ravel() for slope in slopes])
    variances = np.diag(np.linalg.pinv((scores @ scores.conj().T).real * n_steps / len(circle), 1e-12))
    return np.sqrt(variances[: len(A)].reshape(-1, 2).sum(axis=1).max())


def em_seconds(train: np.ndarray, n_iterations: int) -> float:
    """Return the CPU time of pykalman's EM at the true rank."""
    from pykalman import KalmanFilter

    learned = [
        "transition_matrices",
        "observation_matrices",
        "transition_covariance",
        "observation_covariance",
    ]
    start = np.random.default_rng(0).normal(size=(train.shape[1], 6))
    peer = KalmanFilter(0.5 * np.eye(6), start, em_vars=learned)
    began = time.process_time()
    peer.em(train, n_iter=n_iterations)
    return time.process_time() - began


def main() -> None:
    parser = make_parser(__doc__, trials=10)
    parser.add_argument(
        "--em-iterations",
        type=positive,
        default=1,
        help=f"how many to run. All cost the same, so the time is scaled to {EM_ITERATIONS} (default: 1)",
    )
    options = parser.parse_args()
    n_steps, n_test = (2000, 1000) if options.quick else (100_000, 20_000)
    seeds = print_setting(options)

    rows, times = [], []
    for seed in seeds:
        system = linear_system(seed)
        train, test = np.split(system.sample(n_steps + n_test, seed), [n_steps])
        learner, seconds = timed_fit(ph.SpectralKalman(), train)
        truth, found = np.linalg.eigvals(system.transition), np.linalg.eigvals(learner.model_.transition)
        miss = np.abs(truth[:, None] - found).min(axis=1).max()
        ratio = squared_error(learner, test, 1) / np.mean((system.predictions(test) - test)[1:] ** 2)
        figures = miss, eigenvalue_bound(system, n_steps), ratio, seconds
        rows.append([str(seed), str(learner.rank_), *(f"{figure:.4f}" for figure in figures)])
        times.append(seconds)
    print_table(
        f"{n_steps:,} steps. Targets: eigenvalues to 0.01, and at most 1.02 of the true filter's error",
        ["system", "rank", "worst eigenvalue error", "bound", "one-step error / true", "fit (CPU s)"],
        rows,
    )
    if find_spec("pykalman") is None:
        print("Skipped the timing of EM: pykalman is absent. The test extra installs it.")
        return
    peer = em_seconds(train, options.em_iterations) * EM_ITERATIONS / options.em_iterations
    print(
        f"{EM_ITERATIONS} iterations of pykalman on the last system, scaled from {options.em_iterations}: "
        f"{peer:,.0f} s, or {peer / max(times):,.0f} times the slowest fit above. Target: 100."
    )


if __name__ == "__main__":
    main()
