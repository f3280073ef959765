"""Positive amounts whose logarithms are normal."""

from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.models.emissions.distributions.parametric import Parametric, moments
from psrf_hmm.models.emissions.ranges import POSITIVE, PROBABILITY


class LogNormal(Parametric):
    """A value is 0 with the chance ``zeros``. Otherwise its log is normal: ``log(medians)`` ± ``sigmas``."""

    kind, lowest, spread_powers = "lognormal", 0.0, (1, 1)
    parameters = {"medians": POSITIVE, "sigmas": POSITIVE, "zeros": PROBABILITY}
    medians: Floats
    sigmas: Floats

    def log_density(self, y: Floats, medians: Floats, sigmas: Floats) -> Floats:
        logs = np.log(y)
        return (logs - np.log(medians)) ** 2 * (-0.5 / sigmas**2) - logs - np.log(sigmas * (2 * np.pi) ** 0.5)

    def guess(self, y: Floats, weights: Floats) -> tuple[Any, ...]:
        means, variances = moments(np.log(y), weights)
        return np.exp(means), np.sqrt(variances)

    def law(self) -> tuple[str, dict[str, Any]]:
        return "lognorm", {"s": self.sigmas, "scale": self.medians}
