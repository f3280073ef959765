"""The paper's Algorithm 1: a PSR-f from given projections of the tests and of f."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.spectral.methods.matrices import Matrices, Parameters
from psrf_hmm.learning.spectral.methods.paper import PaperMethod
from psrf_hmm.learning.spectral.methods.ranks import Ranks
from psrf_hmm.learning.spectral.options import Options
from psrf_hmm.learning.subspaces import pseudo_inverse
from psrf_hmm.models.predictive.psr import PredictiveStateModel


def algorithm_1(P: Matrices, U_T: Floats, U_f: Floats) -> Parameters:
    """Learn a transformed PSR-f, given U_T of shape (n_tests, k) and U_f of shape (m, k)."""
    projected = (P.T_H.T @ U_T + P.f_H.T @ U_f).T  # Line 1: Uᵀ [P_T,H; P_f,H], where U = [U_T; U_f].
    b_star = P.T_given_epsilon @ U_T  # Line 2.
    B, beta = P.oT_H_and_o_H(U_T, pseudo_inverse(projected))
    return Parameters(b_star, B, beta, U_f)


@dataclass(frozen=True)
class GivenProjection(PaperMethod):
    """The method of ``PSRF(projection=(U_T, U_f))``. U_f has a row for every entry of f."""

    U_T: list[list[float]]
    U_f: list[list[float]] | None

    may_be_approximate = True

    @classmethod
    def read(cls, options: Options, projection: Any) -> "GivenProjection":
        """Check the user's pair of matrices."""
        if options.tests is None or not isinstance(projection, tuple | list) or len(projection) != 2:
            raise InputError(
                "projection is a pair (U_T, U_f), and needs tests= to say what each row of U_T means."
            )
        U_T, U_f = projection
        return cls(options, _checked(U_T, "U_T"), None if U_f is None else _checked(U_f, "U_f"))

    def fixes_rank(self) -> bool:
        return True

    def model(self, P: Matrices, rank: int, n_relevant: int) -> PredictiveStateModel:
        features, U_T, n_tests = P.statistics.features, np.array(self.U_T), P.T_H.shape[0]
        assert features is not None  # Only PSRF takes a projection.
        if len(U_T) != n_tests or not U_T.size:
            raise InputError(
                f"U_T has shape {U_T.shape}. Give it a row for each of the {n_tests} tests, and a column "
                "for each dimension of the state."
            )
        m, k = len(features.f(())), U_T.shape[1]
        U_f = np.array(self.U_f or np.zeros((0, k)))
        if U_f.shape != (m, k):
            raise InputError(
                f"U_f has shape {U_f.shape}. Give it a row for each of the {m} entries of f, and {k} "
                "columns like U_T."
            )
        parameters = algorithm_1(P, U_T, U_f[features.columns])
        return P.model(parameters._replace(U_f=U_f), columns=np.arange(m))

    def solve_exact(self, statistics: HankelStatistics, ranks: Ranks) -> Iterator[PredictiveStateModel]:
        yield self.model(Matrices.of(statistics, ranks.model), ranks.model, 0)


def _checked(values: Any, name: str) -> list[list[float]]:
    try:
        matrix = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        matrix = np.array(np.nan)
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise InputError(f"{name} is not a matrix of finite numbers. Give projection=(U_T, U_f), both 2-D.")
    return matrix.tolist()
