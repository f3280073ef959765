"""What EM needs to know about one channel, beyond the M-step that ``family.Emissions`` describes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.kernels.hmm.densities import IMPOSSIBLE
from psrf_hmm.models.vectors.channels import Channel

TINY = 1e-300
# The strengths among which a learned prior is chosen, in imagined rows.
STRENGTHS = np.geomspace(0.01, 300, 15)


class Direct(NamedTuple):
    """The E-step of a channel on some rows, where a table of their statistics would not do."""

    # Given the parameters: shape (n, k).
    log_likelihoods: Callable[[Floats], Floats]
    # Given the parameters and the posteriors (n, k): shape (k, width).
    counts: Callable[[Floats, Floats], Floats]
    # Given the number of states: the nominal time of both.
    nanoseconds: Callable[[int], float]


class ChannelFamily(ABC):
    """One kind of distribution for some ``columns``. Parameters and counts both have shape (k, ``width``).

    A row's log-likelihood is ``statistics(rows) @ coefficients(parameters).T`` and a ``base``, and the counts
    are expected sums of those statistics. A channel that has a ``direct`` E-step uses that instead.
    """

    columns: list[int]
    width: int

    @abstractmethod
    def statistics(self, rows: Floats) -> Floats:
        """Return what each row adds to the counts, shape (n, width). A missing value adds nothing."""

    @abstractmethod
    def coefficients(self, parameters: Floats) -> Floats:
        """Return what each statistic adds to the log-likelihood, shape (k, width)."""

    def base(self, rows: Floats, weights: Floats) -> float:
        """Return the part of the weighted log-likelihood that is the same under all parameters."""
        return 0.0

    def always_one(self, is_complete: Flags) -> Flags:
        """Mark statistics that are 1 in every row, given which columns of the data have no missing value."""
        return np.zeros(self.width, bool)

    def direct(self, rows: Floats) -> Direct | None:
        return None

    def neutral(self, k: int) -> Floats:
        """Return parameters with which to fill in missing values before there is a model."""
        return np.ones((k, self.width))

    def allowed(self, parameters: Floats) -> Flags:
        """Mark the counts that a prior may add to. A probability of 0 stays 0."""
        return np.ones(parameters.shape, bool)

    def rounding_gain(self, parameters: Floats, counts: Floats) -> float:
        return 0.0

    def flat_prior(self, counts: Floats, pseudocount: float) -> Floats:
        """Return the prior that a number asks for."""
        return self.pooled_prior(counts, pseudocount)

    @abstractmethod
    def pooled_prior(self, counts: Floats, strength: float) -> Floats: ...

    @abstractmethod
    def channel(self, parameters: Floats) -> Channel:
        """Return the model's channel that has these parameters."""

    @abstractmethod
    def parameters_of(self, channel: Any) -> Floats:
        """Return the parameters of a model's channel of the same kind, which holds our columns."""


def finite_logs(values: Floats) -> Floats:
    """Return logarithms that give 0, and not NaN, when a statistic of 0 multiplies them."""
    return np.log(values, out=np.full(values.shape, IMPOSSIBLE), where=values > 0)
