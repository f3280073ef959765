"""The paper's ways to learn a PSR-f, each as one function in its symbols.

Eq. 3 and Eq. 5 invert a square block of the Hankel matrix. Algorithm 1 is given projections of the tests and
of f. Algorithm 2 finds them by an SVD, and without f is standard spectral learning. Algorithm 3 first keeps
the relevant directions of f, which it finds by their angles to the tests.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.hankel.counted.windows import WindowCounts
from psrf_hmm.hankel.exact.relevance import Loadings
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.spectral.methods.base import Ranks, check_supported, directions_to_try
from psrf_hmm.learning.spectral.methods.paper import Matrices, PaperMethod, Parameters
from psrf_hmm.learning.spectral.options import Options, Settings
from psrf_hmm.learning.spectral.search import Search, Unsupported
from psrf_hmm.learning.subspaces import (
    ROUNDING,
    dense,
    independent_columns,
    leading_singular,
    pseudo_inverse,
    unit_rows,
)
from psrf_hmm.models.predictive.psr import PredictiveStateModel

DEFAULT_F_SCALE = 100.0  # the λ of the paper's experiments
_RIGHT_ANGLE = 1e-8  # A smaller cosine leaves the direction of f undetermined.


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
    U_f: list[list[float]]

    may_be_approximate = True

    @classmethod
    def read(cls, options: Options, projection: Any) -> "GivenProjection":
        """Check the user's pair of matrices."""
        try:
            U_T, U_f = (np.asarray([] if each is None else each, np.float64) for each in projection)
        except (TypeError, ValueError):
            U_T = U_f = np.array(np.nan)
        n_tests = len(options.basis.tests or ())
        if U_T.shape[:-1] != (n_tests,) or not U_T.size or not np.isfinite(np.append(U_T, U_f)).all():
            raise InputError(
                f"projection is a pair (U_T, U_f) of finite matrices, and needs tests=. U_T has shape "
                f"{U_T.shape}. Give it a row for each test, and a column for each dimension of the state."
            )
        return cls(options, U_T.tolist(), U_f.tolist())

    def fixes_rank(self) -> bool:
        return True

    def model(self, P: Matrices, rank: int, n_relevant: int) -> PredictiveStateModel:
        features, U_T = P.statistics.features, np.array(self.U_T)
        assert features is not None  # Only PSRF takes a projection.
        m, k = len(features.f(())), U_T.shape[1]
        U_f = np.zeros((0, k)) if self.U_f == [] else np.array(self.U_f)
        if U_f.shape != (m, k):
            raise InputError(
                f"U_f has shape {U_f.shape}. Give it a row for each of the {m} entries of f, and {k} "
                "columns like U_T."
            )
        parameters = algorithm_1(P, U_T, U_f[features.columns])
        return P.model(parameters._replace(U_f=U_f), columns=np.arange(m))

    def solve_exact(self, statistics: HankelStatistics, ranks: Ranks) -> Iterator[PredictiveStateModel]:
        yield self.model(Matrices.of(statistics, ranks.model), ranks.model, 0)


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


def equation_3(P: Matrices, T: Indices, H: Indices) -> Parameters:
    """Learn a PSR whose state is the predictions of the tests T, from as many histories H."""
    b_star = P.T_given_epsilon[T]
    B, beta = P.oT_H_and_o_H(_picker(T, P.T_H.shape[0]), _inverse(P.T_H[T], H))
    return Parameters(b_star, B, beta, np.zeros((0, len(T))))


def equation_5(P: Matrices, T: Indices, F: Indices, H: Indices) -> Parameters:
    """Learn a PSR-f whose state is the predictions of the tests T and the entries F of f.

    The paper's b_* ends in f(ε). The model appends f to the state itself, at this step as at every other.
    """
    b_star = P.T_given_epsilon[T]
    B, beta = P.oT_H_and_o_H(_picker(T, P.T_H.shape[0]), _inverse(vstack([P.T_H[T], P.f_H[F]], "csr"), H))
    return Parameters(b_star, B, beta, _picker(F, P.f_H.shape[0]))


def _picker(chosen: Indices, size: int) -> Floats:
    """Return those columns of the identity matrix."""
    return eye_array(size, format="csc")[:, chosen].toarray(order="C")


def _inverse(rows: csr_array, H: Indices) -> Floats:
    """Return the inverse of the columns H, with a row of zeros for each other history."""
    inverse = np.zeros((rows.shape[1], len(H)))
    inverse[H] = np.linalg.inv(rows[:, H].toarray())
    return inverse


class Direct(PaperMethod):
    """The method of ``method="direct"``. Unless tests and histories are both given, it picks the block."""

    needs_long_tests = True

    def fixes_rank(self) -> bool:
        return super().fixes_rank() or self.options.has_basis

    def model(self, P: Matrices, rank: int, n_relevant: int) -> PredictiveStateModel:
        try:
            if self.options.has_basis:
                return solve_block(P, *map(np.arange, (P.T_H.shape[0], *P.f_H.shape)))
            return solve_block(P, *pivot_block(P, min(rank, len(P.svd_of_T_H_over_f_H.values))))
        except InputError as error:
            raise Unsupported(*error.parts) from None

    def solve_exact(self, statistics: HankelStatistics, ranks: Ranks) -> Iterator[PredictiveStateModel]:
        given = self.options.rank
        if not self.options.has_basis:
            yield _solve_pivoted(statistics, given or ranks.joint)
            if statistics.features is not None:
                yield _solve_pivoted(replace(statistics, features=None), ranks.model)
            return
        model = self.model(Matrices.of(statistics, ranks.joint), ranks.joint, 0)
        if given not in (None, model.rank_):
            raise InputError(
                f"rank is {given}, but method='direct' has one dimension for each of the {model.rank_} "
                "histories. Leave rank as 'auto'."
            )
        yield model


def _solve_pivoted(exact: HankelStatistics, rank: int) -> PredictiveStateModel:
    # With no noise, an unlikely test is as good as a likely one.
    levelled = replace(exact, tests=csr_array(unit_rows(dense(exact.tests).T).T))
    return solve_block(Matrices.of(exact, rank), *pivot_block(Matrices.of(levelled, rank), rank))


def pivot_block(P: Matrices, rank: int) -> tuple[Indices, Indices, Indices]:
    """Return T, F and H of a well-conditioned block of this size, with all the independent entries of f."""
    F = independent_columns(unit_rows(dense(P.f_H)).T)
    known = dense(P.f_H[F])
    if rank < len(F):
        raise InputError(
            Argument("rank"),
            f" is {rank}, but method='direct' keeps all of f in the state, and f has {len(F)} "
            f"independent entries. Give a rank of at least {len(F)}, or use method='angles'.",
        )
    rest = leading_singular(P.T_H, rank - len(F), outside=np.linalg.qr(known.T)[0])
    check_supported(rank, len(F) + len(rest.values))
    T = independent_columns(rest.left.T)
    state_rows = np.vstack([dense(P.T_H[T]), known])
    return T, F, independent_columns(np.linalg.qr(state_rows.T)[0].T)


def solve_block(P: Matrices, T: Indices, F: Indices, H: Indices) -> PredictiveStateModel:
    """Check that the block can be inverted, and solve Eq. 5, or Eq. 3 if it has no entry of f."""
    square = dense(vstack([P.T_H[T], P.f_H[F]], "csr")[:, H])
    rank = np.linalg.matrix_rank(unit_rows(unit_rows(square).T), rtol=ROUNDING) if square.size else 0
    if not rank == len(H) == len(square):
        raise InputError(
            f"method='direct' needs a square, invertible matrix, but that of {len(T)} tests and {len(F)} "
            f"entries of f on {len(H)} histories has rank {rank}. Give other tests and histories, leave "
            "both out to have them chosen, or use method='svd'."
        )
    return P.model(equation_5(P, T, F, H) if len(F) else equation_3(P, T, H), len(F))
