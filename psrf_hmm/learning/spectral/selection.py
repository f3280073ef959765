"""Choosing window lengths, rank, directions of f and smoothing by the loss on held-out training data.

The search moves one setting at a time, and goes on in a direction while the loss falls.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.hankel.counted.windows import WindowCounts, WindowShape, count_windows, feature_values
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.learning.spectral.options import Request
from psrf_hmm.learning.spectral.solving import Recipe, Solver, Unsupported, check_size
from psrf_hmm.models.predictive.projection import keep_columns
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, scored_positions
from psrf_hmm.state.base import StateFunction, evaluate

_WINDOWS = ((1, 1), (2, 1), (3, 2), (4, 3), (6, 4), (9, 6), (13, 9))
_PAPER_WINDOWS = ((1, 1), (2, 1), (2, 2), (3, 3), (4, 4))
_PAPER_RANKS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 26, 32)
_LARGEST_FIRST_RANK = 48
_LARGEST_RANK = 180
_MOST_OPERATOR_ENTRIES = 1.2e7
_TOO_SMALL = 100.0  # nats, for each step that a model is from the rank that was asked for
_LEAST_GAIN = 1e-3  # of the loss: less does not pay for longer windows
_FEW_CUT = 0.02  # of the windows: losing fewer to the cuts biases little


class Score(NamedTuple):
    """The held-out loss of a recipe, with the best floor filled in."""

    loss: float
    recipe: Recipe


class _Trial:
    """One fold, with what its recipes share."""

    def __init__(self, fold: Fold, f: StateFunction | None) -> None:
        self.fold = fold
        self.train_f = None if f is None else feature_values(f, fold.train)
        self.held_out_f = None if f is None else evaluate(f, fold.held_out)
        self.scored, self.weights = scored_positions(fold.held_out, fold.held_out_weights)
        self.events = fold.held_out.events()[self.scored]
        self.counts: dict[WindowShape, WindowCounts] = {}
        self.solvers: dict[tuple[WindowShape, bool], Solver] = {}
        self._kept_f: tuple[Indices, csr_array] | None = None

    def _f_at(self, columns: Indices) -> csr_array:
        """Return these columns of f on the held-out data. One recipe after another asks for the same."""
        if self._kept_f is None or not np.array_equal(self._kept_f[0], columns):
            self._kept_f = columns, keep_columns(self.held_out_f, columns)
        return self._kept_f[1]

    def losses(self, model: PredictiveStateModel, frequencies: Floats, floors: Floats) -> Floats:
        """Return the total held-out loss under each floor, from one pass of the filter."""
        run = model._run(
            self.fold.held_out, f_values=model.projection and self._f_at(model.projection.columns)
        )
        hits, totals, shares = run.hits[self.scored], run.totals[self.scored], frequencies[self.events]
        unusable = ~np.isfinite(totals)
        hits[unusable] = totals[unusable] = 0.0
        return -np.log((hits + floors[:, None] * shares) / (totals + floors[:, None])) @ self.weights


class Search:
    """Cross-validation of recipes for one request, on data of ``size`` weighted positions in all."""

    def __init__(
        self,
        request: Request,
        sample: Sequences,
        size: float,
        folds: list[Fold],
        f: StateFunction | None,
        n_threads: int,
    ) -> None:
        self.request, self.sample, self.n_threads = request, sample, n_threads
        self.trials = [_Trial(fold, f) for fold in folds]
        n_symbols = len(sample.alphabet)
        self._rank_limit = min(_LARGEST_RANK, np.sqrt(_MOST_OPERATOR_ENTRIES / n_symbols))
        budget = max(min(size**0.35, _LARGEST_FIRST_RANK, self._rank_limit), 4)
        half = round(budget / 2) if request.rank is None else request.rank // 2
        self.most_relevant = half if request.n_relevant is None else request.n_relevant
        self.max_rank = request.rank or round(budget) + self.most_relevant
        self._floors = np.geomspace(min(1e-3, 1 / size), 3.0, 12)
        self._size = size
        self._scores: dict[Recipe, Score] = {}

    def solver(self, trial: _Trial, recipe: Recipe) -> Solver:
        key = (recipe.shape, recipe.with_ends)
        if recipe.shape not in trial.counts:
            fold = trial.fold
            trial.counts[recipe.shape] = count_windows(
                fold.train, fold.train_weights, recipe.shape, trial.train_f
            )
        if key not in trial.solvers:
            trial.solvers[key] = Solver(
                self.request, trial.counts[recipe.shape], recipe.with_ends, self.most_relevant, self.max_rank
            )
        return trial.solvers[key]

    def score(self, recipe: Recipe) -> Score:
        recipe = recipe._replace(floor=0.0)

        def losses(trial: _Trial) -> Floats:
            try:
                solver = self.solver(trial, recipe)
                model = solver.model(recipe)
            except Unsupported:
                return np.full(len(self._floors), np.inf)
            try:
                check_size(self.request, recipe.shape, model)
            except Unsupported:  # All the data may yet support it, but a recipe that does so now comes first.
                penalty = _TOO_SMALL * (1 + abs((self.request.rank or 0) - model.rank_))
                return trial.losses(model, solver.frequencies, self._floors) + penalty * trial.weights.sum()
            return trial.losses(model, solver.frequencies, self._floors)

        if recipe not in self._scores:
            total = np.sum(map_threads(losses, self.trials, self.n_threads), axis=0)
            loss = total.min() / max(sum(trial.weights.sum() for trial in self.trials), 1e-300)
            self._scores[recipe] = Score(loss, recipe._replace(floor=float(self._floors[total.argmin()])))
        return self._scores[recipe]

    def best(self) -> Recipe:
        """Return the recipe of least held-out loss that the search finds."""
        shapes, start = self._shapes()
        is_whitened = self.request.method == "whitened"
        lengths = self.sample.lengths
        # Sequences that stop at different lengths may stop for a reason, even where ends are not predicted.
        may_end = is_whitened and (np.ptp(lengths) > 0 or lengths.max() <= 2 * shapes[start].test)
        first = Recipe(
            shapes[start],
            self.request.terminates or bool(may_end),
            self.most_relevant,
            self.max_rank,
            ridge=0.3 / np.sqrt(self._size) * is_whitened,
            damping=0.1 * is_whitened,
            floor=0.1,
        )
        if not self.trials:
            return first._replace(shape=shapes[0])
        if not is_whitened:
            return self._best_as_printed(first, shapes).recipe
        best = self.score(first)
        if first.with_ends and not self.request.terminates:
            best = self._walk(best, [first._replace(with_ends=False)], -_LEAST_GAIN)
        best = self._scale(best, "damping")
        longer = best
        for shape in shapes[start + 1 :]:
            shorter, recipe = longer, longer.recipe._replace(shape=shape)
            longer = self._walk(longer, self._or_stiffer(recipe, longer.loss), _LEAST_GAIN, patience=2)
            # Longer tests lose more windows to the cuts, so counting the cuts may pay now.
            if first.with_ends and not recipe.with_ends and shape.test > _FEW_CUT * lengths.mean():
                longer = self._walk(longer, [recipe._replace(with_ends=True)], _LEAST_GAIN)
            if longer is shorter and longer.loss < _TOO_SMALL:
                break
        if longer is best:
            longer = self._walk(best, (best.recipe._replace(shape=shape) for shape in shapes[:start][::-1]))
        best = self._scale(self._scale(self._fewer_directions(longer), "ridge"), "damping")
        return self._scale(self._best_rank(best), "damping").recipe

    def _shapes(self) -> tuple[list[WindowShape], int]:
        """Return the windows to try, shortest first, and which to begin with."""
        request = self.request
        ladder = _WINDOWS if request.method == "whitened" else _PAPER_WINDOWS
        shapes = [
            WindowShape(request.history_length or history, request.test_length or test, request.prefixes)
            for history, test in ladder
        ]
        first = shapes[1 if len(self.sample.alphabet) > 6 or self._size < 500 else 2]
        shapes = list(dict.fromkeys(shapes))
        return shapes, shapes.index(first)

    def _walk(
        self, best: Score, recipes: Iterable[Recipe], least_gain: float = 0.0, patience: int = 0
    ) -> Score:
        misses = 0
        for recipe in recipes:
            score = self.score(recipe)
            if score.loss < best.loss * (1 - least_gain):
                best, misses = score, 0
            elif best.loss < _TOO_SMALL and (misses := misses + 1) > patience:
                break
            self._forget_all_but(best.recipe, recipe)
        self._forget_all_but(best.recipe)
        return best

    def _forget_all_but(self, *recipes: Recipe) -> None:
        keys, shapes = {recipe[:2] for recipe in recipes}, {recipe.shape for recipe in recipes}
        for trial in self.trials:
            trial.counts = {key: kept for key, kept in trial.counts.items() if key in shapes}
            trial.solvers = {key: kept for key, kept in trial.solvers.items() if key in keys}

    def _or_stiffer(self, recipe: Recipe, to_beat: float) -> Iterator[Recipe]:
        """Longer windows bring more noise, so they get a second and a third chance with a larger ridge."""
        for _ in range(3):
            yield recipe
            stiffer = recipe._replace(ridge=3 * recipe.ridge)
            loss = self.score(recipe).loss
            if loss < to_beat * (1 - _LEAST_GAIN) or self.score(stiffer).loss >= loss:
                return
            recipe = stiffer

    def _scale(self, best: Score, name: str) -> Score:
        def scaled(factor: float) -> Iterator[Recipe]:
            value = getattr(best.recipe, name)
            return (best.recipe._replace(**{name: value * factor**step}) for step in range(1, 5))

        lower = self._walk(best, scaled(1 / 3), 1e-5)
        return self._walk(best, scaled(3.0), 1e-5) if lower is best else lower

    def _fewer_directions(self, best: Score) -> Score:
        if self.request.n_relevant is not None or not np.isfinite(best.loss):
            return best
        recipe = best.recipe
        found = self.solver(self.trials[0], recipe).model(recipe).n_relevant_

        def with_directions(count: int) -> Recipe:
            return recipe._replace(
                n_relevant=count, rank=self.request.rank or recipe.rank - recipe.n_relevant + count
            )

        best = self.score(with_directions(found))
        best = self._walk(best, (with_directions(found // 3**step) for step in (1, 2) if found >= 3**step))
        return self._walk(best, [with_directions(0)])

    def _best_rank(self, best: Score) -> Score:
        if self.request.rank is not None or not np.isfinite(best.loss):
            return best
        recipe = best.recipe
        size = self.solver(self.trials[0], recipe).model(recipe).rank_ - recipe.n_relevant

        def resized(factor: float) -> Iterator[Recipe]:
            ranks = dict.fromkeys(recipe.n_relevant + int(size * factor**step) for step in range(1, 12))
            return (
                recipe._replace(rank=rank) for rank in ranks if recipe.n_relevant < rank <= self._rank_limit
            )

        # Lower ranks cost next to nothing to try, and show whether a higher one could pay.
        smaller = next(resized(0.7), recipe)
        if self.score(smaller).loss > best.loss * (1 + 2 * _LEAST_GAIN):
            return self._walk(best, resized(1.5), _LEAST_GAIN)
        return self._walk(best, resized(0.7), patience=1)

    def _best_as_printed(self, first: Recipe, shapes: list[WindowShape]) -> Score:
        """The paper's methods are erratic in the rank, so each window gets a sweep of its own."""
        request = self.request
        self.max_rank = request.rank or _PAPER_RANKS[-1] + (request.n_relevant or 0)
        is_fixed = request.projection is not None or (
            request.method == "direct" and request.tests and request.histories
        )
        ranks = (
            [self.max_rank]
            if request.rank or is_fixed
            else [rank for rank in (*_PAPER_RANKS, self.max_rank) if rank >= (request.n_relevant or 0)]
        )

        def sweep(shape: WindowShape) -> Recipe:
            recipes = [
                first._replace(shape=shape, rank=rank, n_relevant=request.n_relevant or 0) for rank in ranks
            ]
            best = self._walk(self.score(recipes[0]), recipes[1:], patience=3)
            if request.method == "angles" and request.n_relevant is None:
                counts = range(1, max(best.recipe.rank, min(self.max_rank, 4)) + 1)
                more = (
                    best.recipe._replace(n_relevant=count, rank=max(count, best.recipe.rank))
                    for count in counts
                )
                best = self._walk(best, more, patience=2)
                again = (best.recipe._replace(rank=rank) for rank in ranks if rank >= best.recipe.n_relevant)
                best = self._walk(best, again if best.recipe.n_relevant else [], patience=3)
            return best.recipe

        return self._walk(self.score(sweep(shapes[0])), map(sweep, shapes[1:]), patience=1)
