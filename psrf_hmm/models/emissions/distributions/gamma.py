"""Positive amounts, such as the lengths of steps."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from psrf_hmm.arrays import Floats
from psrf_hmm.models.emissions.distributions.parametric import Parametric, moments
from psrf_hmm.models.emissions.ranges import POSITIVE, PROBABILITY


class Gamma(Parametric):
    """A value is 0 with the chance ``zeros``, and otherwise gamma with ``nonzero_means`` and ``shapes``."""

    kind, lowest, spread_powers = "gamma", 0.0, (1, -0.5)
    parameters = {"nonzero_means": POSITIVE, "shapes": POSITIVE, "zeros": PROBABILITY}
    nonzero_means: Floats
    shapes: Floats

    def log_density(self, y: Floats, means: Floats, shapes: Floats) -> Floats:
        rates = shapes / means
        return (shapes - 1) * np.log(y) - rates * y + (shapes * np.log(rates) - gammaln(shapes))

    def guess(self, y: Floats, weights: Floats) -> tuple[Any, ...]:
        means, variances = moments(y, weights)
        return means, means**2 / variances

    def law(self) -> tuple[str, dict[str, Any]]:
        return "gamma", {"a": self.shapes, "scale": self.nonzero_means / self.shapes}
