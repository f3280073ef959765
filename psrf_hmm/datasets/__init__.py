"""Generators of models and recordings with a known truth."""

from psrf_hmm.datasets.signals import pendulum_video, wing_flutter
from psrf_hmm.datasets.synthetic import aircraft_identification, from_pomdp, independent_tests, random_hmm

__all__ = [
    "aircraft_identification",
    "from_pomdp",
    "independent_tests",
    "pendulum_video",
    "random_hmm",
    "wing_flutter",
]
