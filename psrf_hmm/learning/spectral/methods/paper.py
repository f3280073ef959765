"""What the paper's methods share: its matrices, no regularisation, and a sweep of ranks for each window.

The paper is Jiang, Kulesza and Singh, "Completing State Representations using Spectral Learning" (2018).
The names here are its symbols, which docs/paper.md explains.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.hankel.counted.basis import hankel_statistics
from psrf_hmm.hankel.counted.windows import WindowCounts, WindowShape
from psrf_hmm.hankel.exact.relevance import Loadings
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.spectral.methods.base import ClosedForm, Method
from psrf_hmm.learning.spectral.methods.whitened import Whitened
from psrf_hmm.learning.spectral.methods.whitened_solver import N_REPORTED, event_frequencies
from psrf_hmm.learning.spectral.options import Settings
from psrf_hmm.learning.spectral.search import (
    Sample,
    Search,
    Solver,
    Unsupported,
    refuse_empty_counts,
    size_limits,
)
from psrf_hmm.learning.subspaces import Singular, leading_singular, row_combinations
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.state.base import StateFunction

_WINDOWS = ((1, 1), (2, 1), (2, 2), (3, 3), (4, 4))
_RANKS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 26, 32)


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
        labels = statistics.alphabet, statistics.terminates
        return PredictiveStateModel(*labels, b_star, B, beta, projection=projection, n_relevant=n_relevant)


class PaperMethod(Method):
    """A method of the paper. A subclass says how the matrices become a model of a given size."""

    @abstractmethod
    def model(self, P: Matrices, rank: int, n_relevant: int) -> PredictiveStateModel:
        """Return the model of this size, or a smaller one if the matrices support no more."""

    def fixes_rank(self) -> bool:
        """Say whether the options leave only one rank."""
        return self.options.rank is not None

    def select(self, sample: Sample, f: StateFunction | None) -> Settings:
        options, limits = self.options, size_limits(self.options, sample)
        ladder = list(dict.fromkeys(options.windows(*pair) for pair in _WINDOWS))
        if not sample.folds:
            return Settings(ladder[0], options.terminates, limits.n_relevant, limits.rank)
        d = options.n_relevant or 0
        highest = options.rank or _RANKS[-1] + d
        ranks = [highest] if self.fixes_rank() else [rank for rank in (*_RANKS, highest) if rank >= d]
        search = Search(options, partial(self.solver, n_relevant=d, rank=highest), sample, f)

        def sweep(windows: WindowShape) -> Settings:
            return self.sweep(search, [Settings(windows, options.terminates, d, rank) for rank in ranks])

        return search.walk(sweep(ladder[0]), map(sweep, ladder[1:]), patience=1)

    def sweep(self, search: Search, by_rank: list[Settings]) -> Settings:
        """Return the best size for one window. The loss is erratic in the rank, so this is patient."""
        return search.walk(search.score(by_rank[0]), by_rank[1:], patience=3)

    def solver(self, counts: WindowCounts, settings: Settings, n_relevant: int, rank: int) -> "PaperSolver":
        return PaperSolver(self, counts, settings.with_ends, rank)

    def solve(self, counts: WindowCounts, settings: Settings, growth: float) -> ClosedForm:
        final = settings.scaled(growth)
        solver = self.solver(counts, final, final.n_relevant, final.rank)
        model = solver.model(final)
        solver.check_size(model, self.options, final.windows)
        relevance = () if counts.features is None else self.relevance(counts, solver.P, final)
        return ClosedForm(model, final, solver.P.svd_of_T_H.values / solver.P.total, *relevance)

    def relevance(
        self, counts: WindowCounts, P: Matrices, settings: Settings
    ) -> tuple[Floats, Loadings | None]:
        """Return each direction of f's share of what the past predicts, as the default method finds it."""
        solver = Whitened(self.options).solver(counts, settings, N_REPORTED, settings.rank)
        n_others = max(settings.rank - 1, 1)  # With no direction to compare with, any f would explain all.
        return solver.relevance(N_REPORTED, 1 + len(solver.directions.means) + n_others)


class PaperSolver(Solver):
    """The paper's matrices for one table of counts."""

    def __init__(self, method: PaperMethod, counts: WindowCounts, with_ends: bool, max_rank: int) -> None:
        options = method.options
        basis = options.basis._replace(least_count=0.0, with_empty=True)
        statistics = hankel_statistics(counts, basis, with_ends) or refuse_empty_counts(counts.shape)
        self.method, self.P = method, Matrices.of(statistics, max_rank)
        self.frequencies = event_frequencies(statistics, options.terminates)

    def model(self, settings: Settings) -> PredictiveStateModel:
        model = self.method.model(self.P, settings.rank, settings.n_relevant)
        if not model.rank_:
            raise Unsupported("None of the tests was seen after any history. Give others, or leave them out.")
        return model._smoothed(self.frequencies, settings.floor, settings.damping)
