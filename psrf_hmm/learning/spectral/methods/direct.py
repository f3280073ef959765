"""The paper's Eq. 3 and Eq. 5, which invert a square block of the Hankel matrix."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.spectral.methods.base import Ranks, check_supported
from psrf_hmm.learning.spectral.methods.paper import Matrices, PaperMethod, Parameters
from psrf_hmm.learning.spectral.search import Unsupported
from psrf_hmm.learning.subspaces import ROUNDING, dense, independent_columns, leading_singular, unit_rows
from psrf_hmm.models.predictive.psr import PredictiveStateModel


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


class Block(NamedTuple):
    """The tests, entries of f and histories of the matrix to invert."""

    T: Indices
    F: Indices
    H: Indices


class Direct(PaperMethod):
    """The method of ``method="direct"``. Unless tests and histories are both given, it picks the block."""

    needs_long_tests = True

    def fixes_rank(self) -> bool:
        return super().fixes_rank() or self.options.has_basis

    def model(self, P: Matrices, rank: int, n_relevant: int) -> PredictiveStateModel:
        try:
            if self.options.has_basis:
                return solve_block(P, whole_block(P))
            return solve_block(P, pivot_block(P, min(rank, len(P.svd_of_T_H_over_f_H.values))))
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
    return solve_block(Matrices.of(exact, rank), pivot_block(Matrices.of(levelled, rank), rank))


def whole_block(P: Matrices) -> Block:
    """Return every test, entry of f and history."""
    return Block(np.arange(P.T_H.shape[0]), np.arange(P.f_H.shape[0]), np.arange(P.T_H.shape[1]))


def pivot_block(P: Matrices, rank: int) -> Block:
    """Return a well-conditioned block of ``rank`` histories, with all the independent entries of f."""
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
    return Block(T, F, independent_columns(np.linalg.qr(state_rows.T)[0].T))


def solve_block(P: Matrices, block: Block) -> PredictiveStateModel:
    """Check that the block can be inverted, and solve Eq. 5, or Eq. 3 if it has no entry of f."""
    T, F, H = block
    rows = f"{len(T)} tests" + (f" and {len(F)} entries of f" if len(F) else "")
    remedy = "Give other tests and histories, leave both out to have them chosen, or use method='svd'."
    if len(T) + len(F) != len(H):
        raise InputError(
            f"method='direct' inverts a square matrix, but there are {rows} for {len(H)} histories. {remedy}"
        )
    square = dense(vstack([P.T_H[T], P.f_H[F]], "csr")[:, H])
    rank = np.linalg.matrix_rank(unit_rows(unit_rows(square).T), rtol=ROUNDING) if square.size else 0
    if rank < len(H):
        raise InputError(
            f"method='direct' needs an invertible matrix, but that of {rows} on {len(H)} histories has "
            f"rank {rank}. {remedy}"
        )
    return P.model(equation_5(P, T, F, H) if len(F) else equation_3(P, T, H), len(F))
