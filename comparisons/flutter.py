"""The frequency of a wing's 8.6 Hz mode, from the last second of three noisy sensors at 100 Hz.

Turbulence itself moves the phase of the mode, so one second of it has no exact frequency. To show how much
of the error is due to that, the script also runs exact maximum likelihood, given every parameter but the
frequency, including the sensors' gains and noise.
"""

import numpy as np
from scipy import linalg, optimize

import psrf_hmm as ph
from common import print_table
from psrf_hmm.datasets.signals import _SENSOR_GAINS, _SENSOR_NOISE
from vector_trials import make_parser, print_setting, timed_fit

HERTZ, SAMPLE_RATE, DAMPING = 8.6, 100, 0.02


def likeliest_frequency(X: np.ndarray) -> float:
    """Maximise the exact likelihood of a turbulent record near the truth, with all else known."""
    lags, gains = np.arange(len(X)), np.outer(_SENSOR_GAINS, _SENSOR_GAINS.conj())

    def misfit(hertz: float) -> float:
        pole = np.exp(2 * np.pi * hertz / SAMPLE_RATE * (-DAMPING + 1j * np.sqrt(1 - DAMPING**2)))
        covariance = np.kron(linalg.toeplitz(pole**lags), gains).real + _SENSOR_NOISE**2 * np.eye(X.size)
        factor = linalg.cho_factor(covariance)
        return X.ravel() @ linalg.cho_solve(factor, X.ravel()) + 2 * np.log(np.diag(factor[0])).sum()

    return optimize.minimize_scalar(misfit, bounds=(0.7 * HERTZ, 1.3 * HERTZ), options={"xatol": 0.002}).x


def summary(frequencies: list[float]) -> list[str]:
    errors = np.abs(np.array(frequencies) / HERTZ - 1)
    return [f"{np.median(errors):.2%}", f"{np.quantile(errors, 0.9):.2%}", f"{np.mean(errors <= 0.02):.0%}"]


def main() -> None:
    options = make_parser(__doc__, trials=500).parse_args()
    seeds, rows = print_setting(options), []
    for name, n_steps, pulse in ("1 s, after a kick", 100, 5), ("1 s", 100, 0), ("5 s", 500, 0):
        records = [ph.datasets.wing_flutter(n_steps, pulse=pulse, random_state=seed) for seed in seeds]
        learners, seconds = zip(*(timed_fit(ph.SpectralKalman(), X) for X in records), strict=True)
        found = [learner.modes(SAMPLE_RATE).frequency[0] for learner in learners]
        times = [f"{1000 * time:.1f}" for time in np.quantile(seconds, [0.5, 0.99])]
        rows.append([name, "SpectralKalman", *summary(found), *times])
        if name == "1 s":
            rows.append([name, "told all else", *summary(list(map(likeliest_frequency, records))), "", ""])
    print_table(
        f"Error of the frequency in {len(seeds)} turbulent records. Targets for 1 s: 2%, and a fit in 10 ms",
        ["record", "estimate", "median", "9 in 10", "within 2%", "median fit (CPU ms)", "99 in 100"],
        rows,
    )


if __name__ == "__main__":
    main()
