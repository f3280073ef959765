"""Counts that vary more than Poisson counts do."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from psrf_hmm.arrays import Floats
from psrf_hmm.models.emissions.distributions.parametric import Parametric, moments
from psrf_hmm.models.emissions.ranges import POSITIVE


class NegativeBinomial(Parametric):
    """Counts with the mean ``rates``, and the variance ``rates + rates**2 / shapes``."""

    kind, is_discrete, lowest = "negative_binomial", True, 0.0
    parameters = {"rates": POSITIVE, "shapes": POSITIVE}
    rates: Floats
    shapes: Floats

    def log_density(self, y: Floats, rates: Floats, shapes: Floats) -> Floats:
        counts, places = np.unique(y, return_inverse=True)
        ways = (gammaln(counts + shapes) - gammaln(shapes) - gammaln(counts + 1)).take(places, axis=1)
        return ways - y * np.log1p(shapes / (rates + 1e-300)) - shapes * np.log1p(rates / shapes)

    def guess(self, y: Floats, weights: Floats) -> tuple[Any, ...]:
        means, variances = moments(y, weights)
        return means + 0.01, means**2 / np.maximum(variances - means, means / 4) + 0.1

    def law(self) -> tuple[str, dict[str, Any]]:
        return "nbinom", {"n": self.shapes, "p": self.shapes / (self.shapes + self.rates)}
