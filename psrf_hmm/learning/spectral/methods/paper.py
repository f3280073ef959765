"""What the paper's methods share: plain counts, no regularisation, and a sweep of ranks for each window."""

from abc import abstractmethod
from functools import partial

from psrf_hmm.arrays import Floats
from psrf_hmm.hankel.counted.basis import Basis, hankel_statistics
from psrf_hmm.hankel.counted.windows import WindowCounts, WindowShape
from psrf_hmm.hankel.loadings import Loadings
from psrf_hmm.learning.spectral.methods.base import ClosedForm, Method
from psrf_hmm.learning.spectral.methods.matrices import Matrices
from psrf_hmm.learning.spectral.methods.whitened import Whitened
from psrf_hmm.learning.spectral.methods.whitened_solver import (
    N_REPORTED,
    event_frequencies,
)
from psrf_hmm.learning.spectral.options import Settings
from psrf_hmm.learning.spectral.search import (
    Sample,
    Search,
    Solver,
    Unsupported,
    refuse_empty_counts,
    size_limits,
)
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.state.base import StateFunction

_WINDOWS = ((1, 1), (2, 1), (2, 2), (3, 3), (4, 4))
_RANKS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 26, 32)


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

    def solve(self, counts: WindowCounts, settings: Settings, sample: Sample, growth: float) -> ClosedForm:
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
        basis = Basis(
            0.0,
            options.tests,
            options.histories,
            with_empty=True,
            test_features=options.test_features,
            history_features=options.history_features,
        )
        statistics = hankel_statistics(counts, basis, with_ends) or refuse_empty_counts(counts.shape)
        self.method, self.P = method, Matrices.of(statistics, max_rank)
        self.frequencies = event_frequencies(statistics, options.terminates)

    def model(self, settings: Settings) -> PredictiveStateModel:
        model = self.method.model(self.P, settings.rank, settings.n_relevant)
        if not model.rank_:
            raise Unsupported("None of the tests was seen after any history. Give others, or leave them out.")
        return model._smoothed(self.frequencies, settings.floor, settings.damping)
