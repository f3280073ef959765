"""What the states of a ``VectorHMM`` emit. Given the state, its channels are independent of each other.

A kind of emission is one subclass of ``base.Channel``, in a file in or below this folder. It is found there,
and so needs no entry below.
"""

from psrf_hmm.models.emissions.base import Channel
from psrf_hmm.models.emissions.gaussian import Gaussian
from psrf_hmm.models.emissions.gaussian_mixture import GaussianMixture, mixed_covariances
from psrf_hmm.models.emissions.outcomes import Bernoulli, Categorical, Multinomial
from psrf_hmm.models.emissions.poisson import Poisson

__all__ = [
    "Bernoulli",
    "Categorical",
    "Channel",
    "Gaussian",
    "GaussianMixture",
    "Multinomial",
    "Poisson",
    "mixed_covariances",
]
