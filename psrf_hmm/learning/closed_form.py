"""One closed-form fit: choose a recipe on a sample of the data, then solve the counts of all of it."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.windows import WindowCounts, WindowShape, check_windows, count_windows, feature_values
from psrf_hmm.learning.request import Request
from psrf_hmm.learning.selection import Search
from psrf_hmm.learning.solving import Recipe, Solver, check_size
from psrf_hmm.learning.whitened import check_rank
from psrf_hmm.models.predictive import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, folds
from psrf_hmm.state.base import StateFunction

SAMPLE_POSITIONS = 250_000
_ENOUGH_HELD_OUT = 3_000
_MOST_HELD_OUT = 16_000
_REPORTED = 10  # directions of f, whether or not they are used


class ClosedForm(NamedTuple):
    """A fitted model, with the recipe and the solver that made it."""

    model: PredictiveStateModel
    recipe: Recipe
    solver: Solver


def head(sequences: Sequences, weights: Floats, n_positions: int) -> tuple[Sequences, Floats]:
    """Return the sequences within the first ``n_positions`` positions. The last may be cut short."""
    if sequences.n_positions <= n_positions:
        return sequences, weights
    firsts = sequences.offsets[:-1] + np.arange(len(sequences))
    count = int(np.searchsorted(firsts, n_positions))
    lengths = np.minimum(sequences.lengths[:count], n_positions - 1 - firsts[:count])
    return sequences._pieces(sequences.offsets[:count], lengths), weights[:count]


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
        _size(sample, weights),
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


def fit_closed_form(
    request: Request,
    sequences: Sequences,
    weights: Floats,
    f: StateFunction | None,
    rng: np.random.Generator,
    n_threads: int,
) -> ClosedForm:
    """Fit a PSR, or with a bound ``f`` a PSR-f."""
    n_symbols = len(sequences.alphabet)
    check_rank(n_symbols, min(request.rank or 1, sequences.n_positions))
    if (request.test_length or 0) > (longest := sequences.lengths.max() + request.terminates):
        raise InputError(
            f"test_length is {request.test_length}, but no sequence has more than {longest} events. Lower it."
        )
    sample, sample_weights = sequences, weights
    if sequences.n_positions > SAMPLE_POSITIONS and not (request.history_length and request.test_length):
        order = rng.permutation(len(sequences))[:SAMPLE_POSITIONS]  # Files are often sorted.
        sample, sample_weights = sequences[order], weights[order]
    sample, sample_weights = head(sample, sample_weights, SAMPLE_POSITIONS)
    recipe = choose_recipe(request, sample, sample_weights, f, rng, n_threads)
    counted = count_windows(
        sequences, weights, recipe.shape, None if f is None else feature_values(f, sequences)
    )
    return solve(request, counted, recipe, _size(sequences, weights) / _size(sample, sample_weights))


def _size(sequences: Sequences, weights: Floats) -> float:
    return float(weights @ (sequences.lengths + 1))
