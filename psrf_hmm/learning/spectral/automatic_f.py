"""``f="auto"``: keeping the stock terms that improve on the plain PSR.

A regression of that model's errors on each term screens the terms, and only the best get a full fit.
"""

from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.hankel.counted.windows import sparse_values
from psrf_hmm.learning.spectral.controlled import Control
from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.options import Settings
from psrf_hmm.learning.spectral.search import LEAST_GAIN, Sample
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import n_draws
from psrf_hmm.sequences.splitting import Weighted, scored_positions, subsample
from psrf_hmm.state.automatic import last_symbol, linear_terms
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.rows import column_names
from psrf_hmm.state.stock.inputs import Inputs

MOST_COLUMNS = 800  # The solver whitens f, in a time that grows with the cube of its width.
_MOST_CELLS = 5_000
_MOST_POSITIONS = 30_000
_MOST_PREDICTIONS = 20_000_000
_MOST_EVENTS = 24
_BLOCK = 512
_N_PARTS = 3
_RIDGE = 20.0
_STANDARD_ERRORS = 3.0
_N_TRIED = 4
_MOST_INPUTS = 8
_LEAST_GAIN = 0.004  # of the loss; tuning one more model on the same folds gains some of this by chance


class Screened(NamedTuple):
    """A bound term, the share of the squared error that it explains in cross-validation, and its width."""

    term: StateFunction
    gain: float
    width: int

    @property
    def promise(self) -> float:
        """The gain, less a discount for the noise that each column brings into a full fit."""
        return float(self.gain / max(self.width, 1) ** 0.25)


class Screen:
    """A model's errors on some data. Rare events are pooled, so a large alphabet costs little."""

    def __init__(
        self, model: PredictiveStateModel, data: Weighted, rng: np.random.Generator, control: Control | None
    ) -> None:
        assert model.smoothing is not None
        frequencies = model.smoothing.frequencies
        size = min(_MOST_POSITIONS, _MOST_PREDICTIONS // len(frequencies))
        self.sequences, weights = subsample(*data, size, rng)
        scored, weights = scored_positions(self.sequences, weights)
        draws = _dealt(n_draws(weights), rng)
        parts, places = np.nonzero(draws)
        self.scored, self.draws = scored[places], draws[parts, places]
        self.roots = np.sqrt((weights / n_draws(weights))[places] * self.draws)
        groups = np.minimum(np.argsort(np.argsort(-frequencies, kind="stable")), _MOST_EVENTS - 1)
        pooling = np.eye(groups.max() + 1)[groups]
        blocks = model._distribution_blocks(self.sequences, _BLOCK)
        if control is not None:  # A term that only predicts the actions is of no use.
            events = np.split(self.sequences.events(), range(_BLOCK, self.sequences.n_positions, _BLOCK))
            blocks = map(control.given_actions, blocks, events)
        predicted = np.vstack([block @ pooling for block in blocks])[self.scored]
        self.errors = (pooling[self.sequences.events()[self.scored]] - predicted) * self.roots[:, None]
        self.parts = [slice(*pair) for pair in pairwise(parts.searchsorted(np.arange(_N_PARTS + 1)))]

    def test(self, term: StateFunction) -> Screened:
        """Return the gain from a bound term. It is 0 if it may well be chance, or if the term is too wide."""
        columns, values = sparse_values(term, self.sequences)
        is_one_hot = np.diff(values.indptr).max() == 1  # Its columns are orthogonal, however many they are.
        if not 0 < len(columns) <= (_MOST_CELLS if is_one_hot else MOST_COLUMNS):
            return Screened(term, 0.0, len(columns))
        values = values[self.scored]
        values.data *= np.repeat(self.roots, np.diff(values.indptr))
        blocks = [values[part] for part in self.parts]
        crosses = _of_others([one.T @ self.errors[at] for one, at in zip(blocks, self.parts, strict=True)])
        if is_one_hot:
            squares = _of_others([block.power(2).sum(axis=0) for block in blocks])
            slopes = crosses / (squares + _RIDGE)[..., None]
        else:
            grams = _of_others([(block.T @ block).toarray() for block in blocks])
            slopes = np.linalg.solve(grams + _RIDGE * np.eye(len(columns)), crosses).astype(float)
        shifts = np.vstack([block @ slope for block, slope in zip(blocks, slopes, strict=True)])
        # The regression is shrunk as far as suits the parts that it did not see.
        agreements = np.einsum("ij,ij->i", shifts, self.errors)
        if agreements.sum() <= _STANDARD_ERRORS * np.sqrt(np.sum(agreements**2 / self.draws)):
            return Screened(term, 0.0, len(columns))
        gain = agreements.sum() ** 2 / np.vdot(shifts, shifts) / np.vdot(self.errors, self.errors)
        return Screened(term, float(gain), len(columns))


def _dealt(draws: Indices, rng: np.random.Generator) -> Indices:
    """Split the draws of each position between the parts. Neighbours share the part of their first draw."""
    dealt = rng.multinomial(draws - 1, np.full(_N_PARTS, 1 / _N_PARTS)).T
    places = np.arange(len(draws))
    dealt[places * _N_PARTS // max(len(draws), 1), places] += 1
    return dealt


def _of_others(by_part: list[Floats]) -> Floats:
    """Return, for each part, the sum over the other parts."""
    return np.sum(by_part, axis=0) - np.array(by_part)


def choose_f(method: Method, sample: Sample) -> tuple[StateFunction | None, Settings]:
    """Return a bound f and its settings or, if no term helps on held-out data, None and those of ``PSR``."""
    plain = method.using(n_relevant=0, chooses_f=False).select(sample, None)
    f, best, width = None, plain, 0
    # Refinement's read-out is given every stock term, and makes better use of them.
    if method.options.refine or not np.isfinite(plain.loss):
        return f, best
    for place, (term, gain, n_columns) in enumerate(_shortlist(method, sample, plain)):
        if f is not None and width + n_columns > MOST_COLUMNS:
            continue
        larger = term if f is None else f + term
        settings = method.add_f(sample, larger, plain)
        if settings.loss < best.loss * (1 - _LEAST_GAIN):
            f, best, width = larger, settings, width + n_columns
        elif place and gain < _LEAST_GAIN:  # It promised little, and the rest promise less.
            break
    return f, best


def _shortlist(method: Method, sample: Sample, plain: Settings) -> list[Screened]:
    """Return the most promising terms. They are screened on the training side of a fold."""
    sequences, train = sample.data.as_one, Weighted(*sample.folds[0][:2])
    model = method.refit(plain, None, *train)
    if model is None:
        return []
    screen = Screen(model, train, deepcopy(sample.rng), method.options.control)
    found = [screen.test(term.bind(sequences)) for term in linear_terms(sequences)]
    found += _input_terms(screen, sequences)
    passed = [each for each in found if each.gain > LEAST_GAIN]
    return sorted(passed, key=lambda each: -each.promise)[:_N_TRIED]


def _input_terms(screen: Screen, sequences: Sequences) -> Iterator[Screened]:
    """Yield the columns that help as one term, and those that help times the last symbol as another."""
    columns = {name: Inputs(name).bind(sequences) for name in column_names(sequences)}
    last = last_symbol(sequences).bind(sequences)
    for make in (lambda term: term, last.__mul__):
        promise = {name: screen.test(make(term)).promise for name, term in columns.items()}
        if names := sorted((name for name in columns if promise[name]), key=lambda name: -promise[name]):
            yield screen.test(make(Inputs(names[:_MOST_INPUTS]).bind(sequences)))
