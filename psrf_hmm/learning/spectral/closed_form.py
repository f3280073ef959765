"""The two steps of a closed-form fit: choosing a recipe on a sample, and solving the counts of all data."""

from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.hankel.counted.windows import WindowCounts, count_windows, feature_values
from psrf_hmm.learning.spectral.options import Request
from psrf_hmm.learning.spectral.selection import Score, Search
from psrf_hmm.learning.spectral.solving import Recipe, Solver, Unsupported, check_size
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, Weighted, hold_out, scored_positions
from psrf_hmm.state.base import StateFunction

_ENOUGH_HELD_OUT = 3_000
_MOST_HELD_OUT = 16_000
_GROWTH_TO_CHECK = 8
_REPORTED = 10  # directions of f, whether or not they are used


class ClosedForm(NamedTuple):
    """A fitted model, with the recipe and the solver that made it."""

    model: PredictiveStateModel
    recipe: Recipe
    solver: Solver

    def refit(self, sequences: Sequences, weights: Floats) -> PredictiveStateModel | None:
        """Return the model of the same recipe on other data, or None if they cannot support it."""
        recipe, features = self.recipe, self.solver.statistics.features
        f_values = None if features is None else feature_values(features.f, sequences)
        counted = count_windows(sequences, weights, recipe.shape, f_values)
        try:
            return Solver(
                self.solver.request, counted, recipe.with_ends, recipe.n_relevant, recipe.rank
            ).model(recipe)
        except Unsupported:
            return None


def validation_folds(sample: Sequences, weights: Floats, cv: int, rng: np.random.Generator) -> list[Fold]:
    """Return as many of ``cv`` folds as hold out enough. Large data holds out a smaller share, once."""
    return hold_out(sample, weights, cv, rng, enough=_ENOUGH_HELD_OUT, most=_MOST_HELD_OUT)


def choose_recipe(
    request: Request,
    sample: Sequences,
    weights: Floats,
    f: StateFunction | None,
    rng: np.random.Generator,
    n_threads: int,
) -> Score:
    """Choose every setting that the request leaves open. The loss is NaN if nothing could be held out."""
    search = Search(
        request,
        sample,
        size_of(sample, weights),
        validation_folds(sample, weights, request.cv, rng),
        f,
        n_threads,
    )
    recipe = search.best()
    return Score(search.score(recipe).loss if search.trials else np.nan, recipe)


def solve(
    request: Request, counted: WindowCounts, chosen: Recipe, sample: Weighted, size: float
) -> ClosedForm:
    """Solve counts of ``size`` positions, by a recipe chosen on ``sample``. More needs less smoothing."""
    growth, is_whitened = size / size_of(*sample), request.method == "whitened"
    is_free = request.rank is None and is_whitened
    recipe = chosen._replace(
        rank=round(chosen.rank * min(growth**0.25, 1.5)) if is_free else chosen.rank,
        ridge=chosen.ridge / growth**0.75,
        damping=chosen.damping / growth**0.5,
        floor=chosen.floor / growth**0.5,
    )
    solver = Solver(request, counted, recipe.with_ends, max(recipe.n_relevant, _REPORTED), recipe.rank)
    if is_whitened and growth >= _GROWTH_TO_CHECK:
        for fold in validation_folds(*sample, request.cv, np.random.default_rng(0))[:1]:
            recipe = _restore_smoothing(solver, recipe, chosen, fold)
    model = solver.model(recipe)
    check_size(request, recipe.shape, model)
    return ClosedForm(model, recipe, solver)


def _restore_smoothing(solver: Solver, recipe: Recipe, chosen: Recipe, fold: Fold) -> Recipe:
    """Go back towards the chosen smoothing while that helps. It also covers a model's bias, which stays.

    The fold is among the counts, but is a small share of them, and that can only favour less smoothing.
    """
    scored, weights = scored_positions(fold.held_out, fold.held_out_weights)

    def loss(recipe: Recipe) -> float:
        return float(-weights @ solver.model(recipe)._step_log_probs(fold.held_out)[scored])

    least = loss(recipe)
    for name in ("damping", "floor", "ridge"):
        low, high = getattr(recipe, name), getattr(chosen, name)
        for value in (np.sqrt(low * high), high):
            change: dict[str, Any] = {name: float(value)}
            candidate = recipe._replace(**change)
            if (found := loss(candidate)) >= least:
                break
            recipe, least = candidate, found
    return recipe


def size_of(sequences: Sequences, weights: Floats) -> float:
    """Return the weighted number of positions."""
    return float(weights @ (sequences.lengths + 1))
