"""From counts of windows to a model, by whichever method was asked for."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.hankel.counted.basis import Basis, hankel_statistics
from psrf_hmm.hankel.counted.pooled import pooled_statistics
from psrf_hmm.hankel.counted.windows import WindowCounts, WindowShape
from psrf_hmm.learning.spectral.methods.paper import PaperSolver, pivot_basis, solve_direct, solve_projected
from psrf_hmm.learning.spectral.methods.whitened import Whitened, WhitenedSolver, event_frequencies
from psrf_hmm.learning.spectral.options import Request
from psrf_hmm.models.predictive.psr import PredictiveStateModel


class Unsupported(InputError):
    """These counts cannot give this model, though others might."""


class Recipe(NamedTuple):
    """Every setting of one fit. Unless they were given, ``rank`` and ``n_relevant`` are upper bounds."""

    shape: WindowShape
    with_ends: bool
    n_relevant: int
    rank: int
    ridge: float
    damping: float
    floor: float = 0.0


class Solver:
    """Solves one table of counts for any recipe. ``max_rank`` bounds only the paper's methods."""

    def __init__(
        self, request: Request, counted: WindowCounts, with_ends: bool, most_relevant: int, max_rank: int
    ) -> None:
        self.request, self.most_relevant, self.max_rank = request, most_relevant, max_rank
        is_whitened = request.method == "whitened"
        least_count = float(np.clip(np.sqrt(counted.counts.sum()) / 12, 1.5, 8)) if is_whitened else 0.0
        basis = Basis(
            least_count,
            request.tests,
            request.histories,
            with_empty=not is_whitened,
            test_features=request.test_features,
            history_features=request.history_features,
            standardize=is_whitened,
        )
        self._pooled = pooled_statistics(counted, basis, with_ends) if is_whitened else None
        statistics = self._pooled.marginal if self._pooled else hankel_statistics(counted, basis, with_ends)
        if statistics is None:
            raise Unsupported(
                f"No sequence has {counted.shape.test + 1} observed symbols in a row, which a symbol and a "
                "test after it need. Use shorter tests or longer sequences, or ",
                Argument("terminates", True),
                " if they are whole.",
            )
        self.statistics = statistics
        self.frequencies = event_frequencies(statistics, request.terminates)
        self._solvers: dict[int, tuple[int, WhitenedSolver]] = {}
        self._latest: tuple[tuple[int, int, float], PredictiveStateModel] | None = None

    @cached_property
    def whitened(self) -> Whitened:
        return Whitened(self._pooled or self.statistics, self.most_relevant)

    @cached_property
    def _paper(self) -> PaperSolver:
        return PaperSolver(self.statistics, self.max_rank)

    def whitened_solver(self, n_relevant: int, rank: int) -> WhitenedSolver:
        """Return a solver that covers ``rank``. The one before serves if it was built for as much."""
        n_relevant = min(n_relevant, len(self.whitened.directions.means))
        built_for, solver = self._solvers.get(n_relevant, (0, None))
        if solver is None or rank > built_for:
            solver = WhitenedSolver(self.whitened, n_relevant, rank, self.request.terminates)
            self._solvers[n_relevant] = rank, solver
        return solver

    def model(self, recipe: Recipe) -> PredictiveStateModel:
        """Return the recipe's model, or a smaller one if the counts support no more."""
        key = (recipe.n_relevant, recipe.rank, recipe.ridge)
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._solve(*key)
        return self._latest[1]._smoothed(self.frequencies, recipe.floor, recipe.damping)

    def singular_values(self, recipe: Recipe) -> Floats:
        """Return the leading singular values of the matrix that the method factorises, used or not."""
        if self.request.method != "whitened":
            return self._paper.singular_values
        return self.whitened_solver(recipe.n_relevant, recipe.rank).spectrum

    def relevance(self, recipe: Recipe) -> Floats:
        """Return each direction of f's share of the predictable variance, or for Algorithm 3 its cosine."""
        if self.request.method == "angles":
            return self._paper.cosines(min(recipe.rank, self._paper.supported_angles_rank))
        explained = np.sum(self.whitened.directions.with_tests**2, axis=0)
        used = self.whitened_solver(recipe.n_relevant, recipe.rank)
        total = explained[: used.n_relevant].sum() + np.sum(used.singular_values**2)
        return explained / max(total, explained.sum(), 1e-300)

    def _solve(self, n_relevant: int, rank: int, ridge: float) -> PredictiveStateModel:
        request, statistics = self.request, self.statistics
        if request.method == "whitened":
            return self.whitened_solver(n_relevant, rank).model(rank, ridge)
        if request.projection is not None:
            return solve_projected(statistics, *request.projection)
        if request.method == "angles":
            rank = min(rank, self._paper.supported_angles_rank)
            return self._paper.angles(
                rank, min(n_relevant, self._paper.supported_n_relevant(rank)), request.f_scale
            )
        if request.method == "svd":
            return self._paper.svd(min(rank, self._paper.supported_rank))
        try:
            if request.tests is not None and request.histories is not None:
                return solve_direct(statistics)
            return solve_direct(statistics, pivot_basis(statistics, min(rank, self._paper.supported_rank)))
        except InputError as error:
            raise Unsupported(str(error)) from None


def check_size(request: Request, shape: WindowShape, model: PredictiveStateModel) -> None:
    """Refuse a model that is not of the size that was asked for."""
    if request.rank is not None and model.rank_ != request.rank:
        limit = (
            f"with tests of {shape.test} and histories of {shape.history} symbols these data support at most"
            if model.rank_ < request.rank
            else "the given basis or projection makes it"
        )
        raise Unsupported(
            Argument("rank"),
            f" is {request.rank}, but {limit} {model.rank_}. Change it, leave it as 'auto', or use more "
            "data or longer tests and histories.",
        )
    # The whitened state has a constant of its own, which stands in for that of f.
    if (
        request.n_relevant is not None
        and model.n_relevant_ + (request.method == "whitened") < request.n_relevant
    ):
        raise Unsupported(
            f"n_relevant is {request.n_relevant}, but f has only {model.n_relevant_} directions that bear on "
            "these data. Lower it, or leave it as 'auto'."
        )
