"""Losses on held-out data, and the standard error of the gap between two models."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.evaluation.comparison.timing import Stopwatch, warm_up_sample
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.alphabet import GAP, OTHER
from psrf_hmm.sequences.ragged import Sequences

_FEWEST_SEQUENCES = 10  # A sequence that holds over a tenth of the test set is cut into blocks.
_BLOCKS = 30
_SHORTEST_BLOCK = 20


class Scores(NamedTuple):
    """What one model did on the test set. ``unit_losses`` has a sum for each sequence or block.

    Losses can be compared only if they have the same ``measure``, which says in words what they are of.
    """

    unit_losses: Floats
    log_loss: float
    seconds: float
    accuracy: float | None = None
    repaired: float | None = None
    measure: str = ""


class Units(ABC):
    """A test set, divided into units that are taken to be independent."""

    def __init__(self, scored: Flags, sizes: Indices) -> None:
        """Take the positions that are predicted, and the number of positions of each sequence."""
        self.n_events = int(scored.sum())
        self._starts = _unit_starts(sizes)
        self._unit_events = np.add.reduceat(scored, self._starts, dtype=np.int64)

    @abstractmethod
    def warm_up(self, model: Any) -> None:
        """Score a little of the data, so that ``score`` times no loading."""

    @abstractmethod
    def score(self, model: Any) -> Scores:
        """Score a fitted model."""

    def _scores(self, losses: Floats, seconds: float) -> Scores:
        unit_losses = np.add.reduceat(losses, self._starts)
        return Scores(unit_losses, float(unit_losses.sum()) / self.n_events, seconds)

    def gap(self, scores: Scores, best: Scores) -> tuple[float, float]:
        """Return the log-loss over the best, and its paired standard error (NaN where there is none)."""
        if not np.isfinite(scores.log_loss):
            return np.inf, np.nan
        gap = scores.log_loss - best.log_loss
        n_units = np.count_nonzero(self._unit_events)
        if n_units < 2:
            return gap, np.nan
        # The gap is a ratio of two sums over units, so this is the delta method's variance.
        residuals = scores.unit_losses - best.unit_losses - gap * self._unit_events
        return gap, float(np.sqrt(residuals @ residuals * n_units / (n_units - 1))) / self.n_events


class HeldOut(Units):
    """A test set of symbols."""

    def __init__(self, sequences: Sequences) -> None:
        self.sequences = sequences
        events = sequences.events()
        self._scored: Flags = events != GAP
        if not sequences.terminates:
            self._scored &= events != len(sequences.alphabet)
        if not self._scored.any():
            raise InputError("The test set holds no symbol to predict. Give more data, or a test set.")
        super().__init__(self._scored, sequences.lengths + 1)

    def warm_up(self, model: SequenceModel) -> None:
        model._event_log_probs(warm_up_sample(self.sequences).recode(model.alphabet_))

    def score(self, model: SequenceModel) -> Scores:
        """Score ``model``, whose alphabet may be in another order or hold ``OTHER``."""
        sequences = self.sequences.recode(model.alphabet_)
        with Stopwatch() as watch:
            log_probs = model._event_log_probs(sequences)
        if np.isnan(log_probs).any():
            raise InputError("The model predicted NaN. Its next_distribution must return probabilities.")
        losses = -log_probs
        events = sequences.events()
        right = (model._best_guesses(sequences) == events) & self._scored

        n_lumped = len(set(self.sequences.alphabet) - set(model.alphabet_))
        if OTHER in model.alphabet_ and n_lumped > 1:
            # "Some other label" is an easier thing to predict, so its probability is shared out.
            lumped = events == model.alphabet_.index(OTHER)
            losses[lumped] += np.log(n_lumped)
            right &= ~lumped

        return self._scores(losses, watch.seconds)._replace(
            accuracy=int(right.sum()) / self.n_events,
            repaired=model._count_repairs(sequences) / self.n_events,
        )


def _unit_starts(sizes: Indices) -> Indices:
    """Return the first position of each unit, given the number of positions of each sequence."""
    total = int(sizes.sum())
    starts = np.cumsum(sizes) - sizes
    block = max(total // _BLOCKS, _SHORTEST_BLOCK)
    cuts = [
        np.linspace(starts[index], starts[index] + sizes[index], sizes[index] // block, endpoint=False)[1:]
        for index in np.flatnonzero(sizes * _FEWEST_SEQUENCES > total)
    ]
    return np.sort(np.concatenate([starts, *cuts])).astype(np.int64)
