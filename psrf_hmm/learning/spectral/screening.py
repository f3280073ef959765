"""A quick estimate of what a term of f would add to a model: a regression of the model's errors on it."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.hankel.counted.windows import sparse_values
from psrf_hmm.learning.spectral.controlled import Control
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.repeats import n_draws
from psrf_hmm.sequences.splitting import Weighted, scored_positions, subsample
from psrf_hmm.state.base import StateFunction

MOST_COLUMNS = 800  # The solver whitens f, in a time that grows with the cube of its width.
_MOST_CELLS = 5_000
_MOST_POSITIONS = 30_000
_MOST_PREDICTIONS = 20_000_000
_MOST_EVENTS = 24
_BLOCK = 512
_N_PARTS = 3
_RIDGE = 20.0
_STANDARD_ERRORS = 3.0


class Screened(NamedTuple):
    """A bound term, the share of the squared error that it explains in cross-validation, and its width."""

    term: StateFunction
    gain: float
    width: int

    @property
    def promise(self) -> float:
        """The gain, less a discount for the noise that each column brings into a full fit."""
        return float(self.gain / self.width**0.25)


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
            blocks = map(partial(control.given_actions, n_pairs=len(model.alphabet_)), blocks, events)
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
        crosses = _of_others(
            [one.T @ self.errors[part] for one, part in zip(blocks, self.parts, strict=True)]
        )
        if is_one_hot:
            slopes = (
                crosses / (_of_others([block.power(2).sum(axis=0) for block in blocks]) + _RIDGE)[..., None]
            )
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
