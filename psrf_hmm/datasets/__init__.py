"""Generators of models with a known truth."""

from psrf_hmm.datasets.synthetic import independent_tests, random_hmm

__all__ = ["independent_tests", "random_hmm"]
