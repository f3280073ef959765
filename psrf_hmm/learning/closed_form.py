"""The two steps of a closed-form fit: choosing a recipe on a sample, and solving the counts of all data."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.hankel.windows import WindowCounts
from psrf_hmm.learning.request import Request
from psrf_hmm.learning.samples import head as head
from psrf_hmm.learning.selection import Search
from psrf_hmm.learning.solving import Recipe, Solver, check_size
from psrf_hmm.models.predictive import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, folds
from psrf_hmm.state.base import StateFunction

_ENOUGH_HELD_OUT = 3_000
_MOST_HELD_OUT = 16_000
_REPORTED = 10  # directions of f, whether or not they are used


class ClosedForm(NamedTuple):
    """A fitted model, with the recipe and the solver that made it."""

    model: PredictiveStateModel
    recipe: Recipe
    solver: Solver


def validation_folds(sample: Sequences, weights: Floats, cv: int, rng: np.random.Generator) -> list[Fold]:
    """Return as many of ``cv`` folds as hold out enough. Large data holds out a smaller share, once."""
    n_folds = max(cv, len(sample.codes) // _MOST_HELD_OUT)
    needed = int(np.ceil(_ENOUGH_HELD_OUT * n_folds / max(len(sample.codes), 1)))
    return folds(sample, weights, n_folds, rng, needed)


def choose_recipe(
    request: Request,
    sample: Sequences,
    weights: Floats,
    f: StateFunction | None,
    rng: np.random.Generator,
    n_threads: int,
) -> Recipe:
    """Choose every setting that the request leaves open."""
    search = Search(
        request,
        sample,
        size_of(sample, weights),
        validation_folds(sample, weights, request.cv, rng),
        f,
        n_threads,
    )
    return search.best()


def solve(request: Request, counted: WindowCounts, recipe: Recipe, growth: float = 1.0) -> ClosedForm:
    """Solve counts of ``growth`` times the data on which the recipe was chosen. More needs less smoothing."""
    is_free = request.rank is None and request.method == "whitened"
    recipe = recipe._replace(
        rank=round(recipe.rank * min(growth**0.25, 1.5)) if is_free else recipe.rank,
        ridge=recipe.ridge / growth**0.75,
        damping=recipe.damping / growth**0.5,
        floor=recipe.floor / growth**0.5,
    )
    solver = Solver(request, counted, recipe.with_ends, max(recipe.n_relevant, _REPORTED), recipe.rank)
    model = solver.model(recipe)
    check_size(request, recipe.shape, model)
    return ClosedForm(model, recipe, solver)


def size_of(sequences: Sequences, weights: Floats) -> float:
    """Return the weighted number of positions."""
    return float(weights @ (sequences.lengths + 1))
