"""The paper's Algorithm 2, which without f is standard spectral learning."""

from collections.abc import Iterator
from dataclasses import replace

from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.spectral.methods.matrices import Matrices, Parameters
from psrf_hmm.learning.spectral.methods.paper import PaperMethod
from psrf_hmm.learning.spectral.methods.projection import algorithm_1
from psrf_hmm.learning.spectral.methods.ranks import Ranks
from psrf_hmm.models.predictive.psr import PredictiveStateModel


def algorithm_2(P: Matrices, k: int) -> Parameters:
    """Learn a PSR-f of rank k from the leading singular vectors of the tests and f together."""
    U, _, _ = P.svd_of_T_H_over_f_H  # Line 1.
    n_tests = P.T_H.shape[0]
    U_T, U_f = U[:n_tests, :k], U[n_tests:, :k]  # Line 2.
    return algorithm_1(P, U_T, U_f)


class Svd(PaperMethod):
    """The method of ``method="svd"``."""

    def model(self, P: Matrices, rank: int, n_relevant: int) -> PredictiveStateModel:
        return P.model(algorithm_2(P, rank))

    def solve_exact(self, statistics: HankelStatistics, ranks: Ranks) -> Iterator[PredictiveStateModel]:
        rank = self.options.rank or ranks.joint  # Theorem 3.
        yield self.model(Matrices.of(statistics, rank), rank, 0)
        if statistics.features is not None and not self.options.has_basis:
            yield self.model(Matrices.of(replace(statistics, features=None), ranks.model), ranks.model, 0)
