"""The E-step of data in partitions. The expected counts of each are added."""

import numpy as np

from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.learning.sources.base import Partition, Source


class SummedEStep:
    """Does as ``EStep``, where the partitions lie. Only the model and the counts travel."""

    def __init__(self, family: Family, data: Source, n_threads: int) -> None:
        self.family, self._reduce = family, data.prepared(_prepare, family, n_threads)

    def check_size(self, n_states: int) -> None:
        self._reduce(EStep.check_size, any, n_states)

    def log_likelihood(self, model: Parameters) -> float:
        return float(self._reduce(EStep.log_likelihood, sum, model))

    def expect(self, model: Parameters) -> tuple[float, Counts]:
        value, counts = self._reduce(EStep.expect, _add, model)
        return value, counts


def _prepare(part: Partition, family: Family, n_threads: int) -> EStep:
    return EStep(family, part.sequences, part.weights, n_threads)


def _add(parts: list[tuple[float, Counts]]) -> tuple[float, Counts]:
    values, counts = zip(*parts, strict=True)
    return sum(values), Counts(*(np.sum(tables, axis=0) for tables in zip(*counts, strict=True)))
