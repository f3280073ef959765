"""Angles, such as turns and headings."""

from typing import Any

import numpy as np
from scipy.special import i0e, i1e

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.models.emissions.base import Tails
from psrf_hmm.models.emissions.distributions.parametric import Parametric
from psrf_hmm.models.emissions.ranges import ANGLE, GIVEN, POSITIVE


class VonMises(Parametric):
    """Angles in radians around ``directions``, with ``concentrations``.

    The circle begins at ``origin``, which is -π, or 0 if the training data goes from 0 past π. Means, samples
    and bins lie on that circle. The mean is the direction, and the variance is the mean squared chord to it.
    """

    kind, optional, spread_powers = "von_mises", {"origin": -np.pi}, (0, -0.5)
    parameters = {"directions": ANGLE, "concentrations": POSITIVE, "origin": GIVEN}
    directions: Floats
    concentrations: Floats
    origin: Floats

    def log_density(self, y: Floats, directions: Floats, concentrations: Floats, origin: Floats) -> Floats:
        cosines = np.cos(y) * np.cos(directions) + np.sin(y) * np.sin(directions)
        return concentrations * (cosines - 1) - np.log(2 * np.pi * i0e(concentrations))

    def guess(self, y: Floats, weights: Floats) -> tuple[Any, ...]:
        mean = weights @ np.exp(1j * y)
        return np.angle(mean), 0.05 + abs(mean) * (2 - abs(mean) ** 2) / abs(1 - abs(mean) ** 2)

    def law(self) -> tuple[str, dict[str, Any]]:
        return "vonmises", {"kappa": self.concentrations, "loc": self.directions}

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        is_angle = (values >= -3.15) & (values <= 6.3)  # The ends may have been rounded.
        return is_angle, "radians, from -π to π or from 0 to 2π (np.radians converts degrees)"

    def _given_by(self, y: Floats) -> dict[str, Any]:
        return {"origin": [0.0 if y.min() >= 0 and y.max() > 3.15 else -np.pi]}

    def _means(self) -> Floats:
        return (self.directions - self.origin) % (2 * np.pi) + self.origin

    @property
    def full_covariances(self) -> Floats:
        return 2 * (1 - i1e(self.concentrations) / i0e(self.concentrations))[..., None]

    def tails(self, values: Floats) -> Tails:
        below = (self._scipy("cdf", values) - self._scipy("cdf", self.origin)).clip(0, 1)
        return Tails(below, 0 * below, 1 - below)

    def sample(self, states: Indices, rng: np.random.Generator) -> Floats:
        return (super().sample(states, rng) - self.origin[states]) % (2 * np.pi) + self.origin[states]

    def points(self, own: Floats) -> Floats:
        return np.nan_to_num(np.hstack([np.cos(own), np.sin(own)]))
