"""The paper's Algorithm 3, which finds the relevant directions of f by their angles to the tests."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.counted.windows import WindowCounts
from psrf_hmm.hankel.loadings import Loadings
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.spectral.methods.base import directions_to_try
from psrf_hmm.learning.spectral.methods.matrices import Matrices, Parameters
from psrf_hmm.learning.spectral.methods.paper import PaperMethod
from psrf_hmm.learning.spectral.methods.ranks import Ranks
from psrf_hmm.learning.spectral.methods.svd import algorithm_2
from psrf_hmm.learning.spectral.options import Settings
from psrf_hmm.learning.spectral.search import Search
from psrf_hmm.models.predictive.psr import PredictiveStateModel

DEFAULT_F_SCALE = 100.0  # the λ of the paper's experiments
_RIGHT_ANGLE = 1e-8  # A smaller cosine leaves the direction of f undetermined.


def algorithm_3(P: Matrices, k: int, d: int, lambda_: float) -> tuple[Parameters, Floats]:
    """Learn a PSR-f of rank k whose state holds d directions of f, and return the cosines of the angles too.

    Directions at right angles to the tests are left out, so there may be fewer than d.
    """
    U_prime, Sigma_a = _principal_directions(P, k, d)
    # Line 5: f′ = λ U′ᵀ f. λ weighs f against probabilities, and counts are those times their total.
    to_f_prime = lambda_ * P.total * U_prime
    P_prime = P.with_f((P.f_H.T @ to_f_prime).T, k)
    # Line 6.
    b_star, B, beta, U_f_prime = algorithm_2(P_prime, k)
    return Parameters(b_star, B, beta, to_f_prime @ U_f_prime), Sigma_a


def _principal_directions(P: Matrices, k: int, d: int) -> tuple[Floats, Floats]:
    """Lines 1 to 4 of Algorithm 3: the d directions of f nearest to the tests, and all the cosines."""
    # Line 1: (U″, Σ″, V″) = SVD(P_T,H).
    # Line 2: P̃_T,H, the orthonormalised rows of U″ᵀ P_T,H, is the first k rows of V″ᵀ. P̃_f,H would be dense
    # for a wide f, so it enters through C = (P_f,H⁺)ᵀ P̃_T,Hᵀ, for which P_f,Hᵀ C = P̃_f,Hᵀ P̃_f,H P̃_T,Hᵀ.
    C = P.f_nearest_to_T[:, :k]
    # Line 3: (U_a, Σ_a, V_a) = SVD(P̃_T,H P̃_f,Hᵀ), whose singular values are the cosines.
    _, Sigma_a, U_a_transposed = np.linalg.svd(P.f_H.T @ C, full_matrices=False)
    Sigma_a = Sigma_a[Sigma_a > _RIGHT_ANGLE]
    d = min(d, len(Sigma_a))
    # Line 4: U′ᵀ = V_a[:, :d]ᵀ P̃_f,H P_f,H⁺, where V_a = P̃_f,H P̃_T,Hᵀ U_a Σ_a⁻¹.
    U_prime = C @ U_a_transposed[:d].T / Sigma_a[:d]
    return U_prime, Sigma_a


def angles_model(P: Matrices, k: int, d: int, lambda_: float) -> PredictiveStateModel:
    """Return the model of Algorithm 3, with k and d lowered to what the matrices support."""
    parameters, cosines = algorithm_3(P, min(k, len(P.svd_of_T_H.values)), d, lambda_)
    return P.model(parameters, min(d, len(cosines)))


@dataclass(frozen=True)
class Angles(PaperMethod):
    """The method of ``method="angles"``."""

    f_scale: float = DEFAULT_F_SCALE

    takes_n_relevant = True

    def __post_init__(self) -> None:
        scale = self.f_scale
        if isinstance(scale, bool) or not isinstance(scale, Real) or not 0 < scale < np.inf:
            raise InputError(f"f_scale is {scale!r}. Give a positive number, such as 100.")

    def model(self, P: Matrices, rank: int, n_relevant: int) -> PredictiveStateModel:
        return angles_model(P, rank, n_relevant, self.f_scale)

    def sweep(self, search: Search, by_rank: list[Settings]) -> Settings:
        """Choose the rank without f, then the number of directions of f, and then the rank again."""
        plain = super().sweep(search, by_rank)
        if self.options.n_relevant is not None:
            return plain
        counts = range(1, max(plain.rank, min(by_rank[-1].rank, 4)) + 1)
        with_f = (plain._replace(n_relevant=d, rank=max(d, plain.rank)) for d in counts)
        best = search.walk(plain, with_f, patience=2)
        again = [
            one._replace(n_relevant=best.n_relevant) for one in by_rank if 0 < best.n_relevant <= one.rank
        ]
        return search.walk(best, again, patience=3)

    def relevance(
        self, counts: WindowCounts, P: Matrices, settings: Settings
    ) -> tuple[Floats, Loadings | None]:
        directions, cosines = _principal_directions(P, settings.rank, settings.rank)
        if (features := P.statistics.features) is None:
            return cosines, None
        sizes = np.sqrt(features.moments.diagonal())
        return cosines, Loadings.largest(features.f, features.columns, sizes[:, None] * directions)

    def solve_exact(self, statistics: HankelStatistics, ranks: Ranks) -> Iterator[PredictiveStateModel]:
        rank = self.options.rank or ranks.model  # Theorem 4.
        P = Matrices.of(statistics, rank)
        for d in directions_to_try(self.options, ranks.relevant, rank):
            model = self.model(P, rank, d)
            if model.n_relevant_ < d:
                raise InputError(
                    f"n_relevant is {d}, but at rank {model.rank_} these statistics and this f support at "
                    f"most {model.n_relevant_}. Lower it, or leave it as 'auto'."
                )
            yield model
