"""Predictions made out of fold, from whose errors the read-out learns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ensemble.tilted import tilt
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, Weighted, head, hold_out, scored_positions

MOST_EVENTS = 256
N_GROUPS = 5
_MOST_POSITIONS = 500_000
_MOST_PROBABILITIES = 10_000_000
_MOST_IF_LARGE = 20_000  # Positions, since a large alphabet makes every fit and prediction slow.
_LITTLE_DATA = 10_000
_FEW_SEQUENCES, _N_BLOCKS = 10, 20
_COMMON_EVENTS = 64
_MOST_WEIGHT = 1e9  # In all. More would settle nothing more, and the trees sum in single precision.


class Predictions(NamedTuple):
    """Distributions at the scored positions of some data.

    Attributes
    ----------
    distributions : ndarray of shape (n, k)
    outcomes : ndarray of shape (n,)
        The column of the event that came.
    weights : ndarray of shape (n,)
    groups : ndarray of shape (n,)
        One of ``N_GROUPS`` numbers, the same throughout a sequence, by which rows are held out again.
    events : ndarray
        The event of each column. In a large alphabet, one more column holds all the rarer events.
    """

    distributions: Floats
    outcomes: Indices
    weights: Floats
    groups: Indices
    events: Indices

    def log_probs(self) -> Floats:
        return np.log(np.maximum(self.distributions[np.arange(len(self.outcomes)), self.outcomes], 1e-300))

    def log_likelihood(self) -> float:
        return float(self.weights @ self.log_probs())

    def shifted(self, shifts: Floats) -> "Predictions":
        return self._replace(distributions=tilt(self.distributions, shifts))

    def take(self, rows: Indices) -> "Predictions":
        return Predictions._make([*(array[rows] for array in self[:-1]), self.events])


def readout_folds(data: Weighted, rng: np.random.Generator) -> list[Fold]:
    """Return folds that hold out all the data between them, or as much as the read-out can use."""
    n_symbols, n_folds = len(data.sequences.alphabet), 5 if len(data.sequences.codes) < _LITTLE_DATA else 3
    is_large = n_symbols > MOST_EVENTS
    most = _MOST_IF_LARGE if is_large else min(_MOST_POSITIONS, _MOST_PROBABILITIES // n_symbols)
    folds = hold_out(*data, n_folds, rng, enough=most, most=most)
    folds = folds[:1] if is_large and len(data.sequences.codes) >= most else folds
    if any(fold.train.terminates != data.sequences.terminates for fold in folds):
        return []  # A long sequence was cut, so the folds' models would have no ends.
    return [Fold(*fold[:2], *_dealt(*head(*fold[2:], 2 * most), most // len(folds))) for fold in folds]


def _dealt(sequences: Sequences, weights: Floats, n_positions: int) -> Weighted:
    """Divide each heavy sequence among the groups, as its copies would be, within ``n_positions``."""
    n_copies = np.clip(weights, 1, N_GROUPS).astype(np.int64)
    order = np.argsort(-weights, kind="stable")
    added = np.cumsum(((n_copies - 1) * (sequences.lengths + 1))[order])
    n_copies[order[sequences.n_positions + added > n_positions]] = 1
    owners = np.repeat(np.arange(len(sequences)), n_copies)
    return Weighted(sequences[owners], (weights / n_copies)[owners])


def predict_out_of_fold(models: Sequence[SequenceModel], folds: list[Fold]) -> Predictions:
    """Return each model's predictions of what its fold holds out, one fold after another."""
    scored = [scored_positions(*fold[2:]) for fold in folds]
    pairs = list(zip(folds, (rows for rows, _ in scored), strict=True))
    outcomes = np.concatenate([fold.held_out.events()[rows] for fold, rows in pairs]).astype(np.int64)
    weights = np.concatenate([weights for _, weights in scored])
    weights /= max(weights.max(initial=0) / _MOST_WEIGHT, 1)  # First, so that the sum cannot overflow.
    weights /= max(weights.sum() / _MOST_WEIGHT, 1)
    n_symbols = len(models[0].alphabet_)
    events, is_large = np.arange(n_symbols + models[0].terminates_), n_symbols > MOST_EVENTS
    if is_large:
        columns = np.full(len(events), _COMMON_EVENTS)
        events = np.argsort(-sum_by(outcomes, weights, len(events)), kind="stable")[:_COMMON_EVENTS]
        columns[events] = np.arange(_COMMON_EVENTS)
        outcomes = columns[outcomes]
    parts, owners, n_sequences = [], [], 0
    for model, (fold, rows) in zip(models, pairs, strict=True):
        blocks = model._distribution_blocks(fold.held_out, model._block_size)
        parts.append(np.vstack([block[:, events] for block in blocks])[rows])
        owners.append(n_sequences + np.repeat(np.arange(len(fold.held_out)), fold.held_out.lengths + 1)[rows])
        n_sequences += len(fold.held_out)
    distributions, units = np.vstack(parts), np.concatenate(owners)
    if is_large:
        distributions = np.column_stack([distributions, np.maximum(1 - distributions.sum(axis=1), 1e-12)])
    if n_sequences < _FEW_SEQUENCES:
        units = np.arange(len(units)) * _N_BLOCKS // len(units)
    return Predictions(distributions, outcomes, weights, units % N_GROUPS, events)
