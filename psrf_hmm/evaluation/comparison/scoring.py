"""Losses on held-out data, and the standard error of the gap between two models."""

from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.evaluation.comparison.running import Stopwatch, warm_up_sample, warming_up
from psrf_hmm.evaluation.events import Data, Events
from psrf_hmm.sequences.alphabet import OTHER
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


class HeldOut:
    """A test set, divided into units that are taken to be independent. It holds the scores of any truth."""

    def __init__(self, data: Data, truth: Any) -> None:
        self.data, self.terminates = data, bool(data.terminates)
        self.step = "symbol" if isinstance(data, Sequences) else "step"
        self._events = Events(data, self.terminates)
        self.n_events = int(self._events.scored.sum())
        if not self.n_events:
            what = "symbol" if isinstance(data, Sequences) else "value"
            raise InputError(f"The test set holds no {what} to predict. Give more data, or a test set.")
        sizes = np.diff(self._events.bounds)
        self._starts = _unit_starts(sizes[sizes > 0])
        self._unit_events = np.add.reduceat(self._events.scored, self._starts, dtype=np.int64)
        self.truth = None if truth is None else self.score(truth)
        if self.truth and not np.isfinite(self.truth.log_loss):
            raise InputError(
                "The test set has probability 0 under truth, so it did not come from that model. "
                "Check that their labels match, or leave truth out."
            )

    def score(self, model: Any) -> Scores:
        """Score a fitted model. Its alphabet, if it has one, may be in another order or hold ``OTHER``."""
        with warming_up():
            Events(warm_up_sample(self.data), self.terminates).losses(model)
        with Stopwatch() as watch:
            losses = self._events.losses(model)
        accuracy, repaired, measure = None, None, ""
        if isinstance(self.data, Sequences):
            sequences = self.data.recode(model.alphabet_)
            events = sequences.events()
            right = (model._best_guesses(sequences) == events) & self._events.scored
            n_lumped = len(set(self.data.alphabet) - set(model.alphabet_))
            if OTHER in model.alphabet_ and n_lumped > 1:
                # "Some other label" is an easier thing to predict, so its probability is shared out.
                lumped = events == model.alphabet_.index(OTHER)
                losses[lumped] += np.log(n_lumped)
                right &= ~lumped
            accuracy, repaired = right.sum() / self.n_events, model._count_repairs(sequences) / self.n_events
        else:
            measure = _measure(getattr(model, "model_", model), self.data.names)
        units = np.add.reduceat(losses, self._starts)
        return Scores(units, float(units.sum()) / self.n_events, watch.seconds, accuracy, repaired, measure)

    def excess(self, scores: Scores) -> float | None:
        """Return the log-loss over that of the truth, if there is one and the two are comparable."""
        truth = self.truth
        return scores.log_loss - truth.log_loss if truth and truth.measure == scores.measure else None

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


def _measure(model: Any, given: tuple[Any, ...] | None) -> str:
    """Say which columns a model gives densities of, and which probabilities."""
    order = list(given or range(model.n_features_in_))
    names = (given and getattr(model, "columns", None)) or order
    counted = {
        place
        for channel in getattr(model, "channels", ())
        if not channel.kind.startswith("gaussian")
        for place in channel.columns
    }
    groups = {
        "densities": [name for place, name in enumerate(names) if place not in counted],
        "probabilities": [names[place] for place in counted],
    }
    return " and ".join(
        f"{what} of column{'s' * (len(group) > 1)} {', '.join(map(repr, sorted(group, key=order.index)))}"
        for what, group in groups.items()
        if group
    )
