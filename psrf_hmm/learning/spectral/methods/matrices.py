"""The inputs and outputs of the paper's algorithms, in its symbols. docs/paper.md explains them.

The paper is Jiang, Kulesza and Singh, "Completing State Representations using Spectral Learning" (2018).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.subspaces import Singular, leading_singular, row_combinations
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel


class Parameters(NamedTuple):
    """The parameters of a PSR-f of rank k. Without f, m is 0.

    In Eq. 5, f has entries of the state to itself. They come last, and b_star and the rows of B omit them.
    """

    b_star: Floats  # (k,)
    B: Floats  # (n_symbols, k, k)
    beta: Floats  # (n_events, k)
    U_f: Floats  # (m, k)


@dataclass(frozen=True, eq=False)
class Matrices:
    """The paper's matrices P, so that ``P.T_H`` reads as P_T,H. Counted ones are not divided by the total.

    A search tries many ranks on the same matrices, so each SVD is taken once, up to ``max_rank``.
    """

    statistics: HankelStatistics
    f_H: csr_array
    max_rank: int
    zero: float | None = None  # Singular values up to this are dropped; by default, rounding error.

    @classmethod
    def of(cls, statistics: HankelStatistics, max_rank: int) -> "Matrices":
        return cls(statistics, statistics.feature_hankel, max_rank)

    def with_f(self, f_H: Floats, max_rank: int) -> "Matrices":
        """Return the matrices for another f, whose rows may be so large that the tests look like rounding."""
        if not len(f_H):
            same = Matrices(self.statistics, csr_array(f_H), self.max_rank)
            vars(same)["svd_of_T_H"] = self.svd_of_T_H
            return same
        return Matrices(self.statistics, csr_array(f_H), max_rank, zero=0.0)

    @property
    def T_H(self) -> csr_array:
        return self.statistics.hankel

    @property
    def T_given_epsilon(self) -> Floats:
        return self.statistics.first_tests

    @property
    def total(self) -> float:
        """What the matrices must be divided by to hold probabilities."""
        return float(self.statistics.weights.sum()) if np.isfinite(self.statistics.n_starts) else 1.0

    def oT_H_and_o_H(self, U_T: Floats, inverse: Floats) -> tuple[Floats, Floats]:
        """Return ``U_Tᵀ P_oT,H inverse`` and ``P_o,H inverse`` for every o, without building the tensor."""
        return self.statistics.operator_sums(U_T, inverse)

    @cached_property
    def svd_of_T_H(self) -> Singular:
        return leading_singular(self.T_H, self.max_rank)

    @cached_property
    def svd_of_T_H_over_f_H(self) -> Singular:
        if not self.f_H.shape[0]:
            return self.svd_of_T_H
        return leading_singular(vstack([self.T_H, self.f_H], "csr"), self.max_rank, zero=self.zero)

    @cached_property
    def f_nearest_to_T(self) -> Floats:
        """``(P_f,H⁺)ᵀ V``: for each right singular vector of P_T,H, the mix of f's entries nearest to it."""
        if not self.f_H.count_nonzero():
            return np.zeros((self.f_H.shape[0], len(self.svd_of_T_H.values)))
        return row_combinations(self.f_H, self.svd_of_T_H.right)

    def model(
        self, parameters: Parameters, n_relevant: int | None = None, columns: Indices | None = None
    ) -> PredictiveStateModel:
        """Return the model. By default, the rows of U_f are the entries of f that the statistics kept."""
        b_star, B, beta, U_f = parameters
        statistics, features, projection = self.statistics, self.statistics.features, None
        if features is not None and U_f.size and n_relevant != 0:
            projection = Projection(features.f, features.columns if columns is None else columns, U_f)
        if n_relevant is None:
            n_relevant = int(np.linalg.matrix_rank(U_f)) if U_f.size else 0
        return PredictiveStateModel(
            statistics.alphabet,
            statistics.terminates,
            b_star,
            B,
            beta,
            projection=projection,
            n_relevant=n_relevant,
        )
