"""The ranges in which parameters lie, and the links that map them onto the real line."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from psrf_hmm.arrays import Floats


class Range(NamedTuple):
    """The values that a parameter may take. Its ``link`` is the identity, a logarithm or a logit."""

    name: str
    low: float = -np.inf
    high: float = np.inf

    @np.errstate(divide="ignore")
    def link(self, values: Floats) -> Floats:
        if self.low == -np.inf:
            return values
        above = values - self.low
        return np.log(above) if self.high == np.inf else logit(above / (self.high - self.low))

    def inverse(self, linked: Floats) -> Floats:
        if self.low == -np.inf:
            return (linked + np.pi) % (2 * np.pi) - np.pi if self == ANGLE else linked
        return self.low + (np.exp(linked) if self.high == np.inf else expit(linked) * (self.high - self.low))


REAL, ANGLE = Range("real"), Range("angle")
POSITIVE, PROBABILITY = Range("positive", 0.0), Range("probability", 0.0, 1.0)
SHARES = Range("shares", 0.0, 1.0)  # Probabilities that sum to 1 along the last axis.
GIVEN = Range("given")  # It is not fitted.
