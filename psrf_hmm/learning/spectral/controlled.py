"""What actions change in a spectral fit, which sees pairs of action and symbol with their importance."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, sum_by
from psrf_hmm.sequences.ragged import Sequences

_PRIOR_TRIES = 2.0
_DEVIATIONS = 4.0


class Control(NamedTuple):
    """What a log says about its actions.

    Attributes
    ----------
    tries : ndarray of shape (n_actions, n_symbols)
        How often each action brought each symbol.
    inflation : float
        By what factor weighting one action multiplies the variance of a count.
    """

    tries: Floats
    inflation: float

    @classmethod
    def of(cls, sequences: Sequences, weights: Floats) -> "Control":
        """Measure sequences that have actions and their importance."""
        assert sequences._actions is not None and sequences._importance is not None
        shape = len(sequences._actions.alphabet), len(sequences.alphabet)
        weights, is_seen = np.repeat(weights, sequences.lengths), sequences.codes >= 0
        pairs = sequences._actions.codes.astype(np.int64) * shape[1] + sequences.codes
        tries = sum_by(pairs[is_seen], weights[is_seen], shape[0] * shape[1]).reshape(shape)
        return cls(tries, float(np.average(sequences._importance**2, weights=weights)))

    @property
    def n_actions(self) -> int:
        return len(self.tries)

    def as_counted(self, rows: Floats) -> Floats:
        """Share each action's total of ``rows``, one for each event, by a smoothed count of its symbols."""
        smoothed = self.tries + _PRIOR_TRIES / self.tries.shape[1]
        totals = rows[: smoothed.size].reshape(*smoothed.shape, -1).sum(axis=1, keepdims=True)
        shared = totals * (smoothed / smoothed.sum(axis=1, keepdims=True))[..., None]
        return np.vstack([shared.reshape(smoothed.size, -1), rows[smoothed.size :]])

    def shrunk(self, readout: Floats, counts: Floats, sums: Floats, strengths: Floats) -> Floats:
        """Move each action's rows towards ``as_counted``, unless its symbol clearly depends on the past.

        ``sums``, of shape (n_pairs, n_directions), is the standardised past summed over the ``counts`` of
        each pair. The evidence is an analysis of variance, in which strong directions count for more.
        """
        counts, sums = counts.reshape(self.tries.shape), sums.reshape(*self.tries.shape, -1)
        totals = np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
        means = sums / np.maximum(counts, 1e-300)[..., None]
        deviations = means - (sums.sum(axis=1) / totals)[:, None]
        explained = np.minimum(np.einsum("ao,aoj->aj", counts / totals, deviations**2), 1.0)
        evidence = np.minimum(totals[:, 0], self.tries.sum(axis=1)) * (explained @ strengths**2)
        freedom = np.maximum(np.count_nonzero(counts, axis=1) - 1, 1)
        chance = freedom * np.sum(strengths**2) + _DEVIATIONS * np.sqrt(2 * freedom * np.sum(strengths**4))
        doubt = np.divide(chance, evidence, out=np.ones(len(chance)), where=evidence > chance) ** 2
        by_event = np.zeros((len(readout), 1))
        by_event[: counts.size, 0] = np.repeat(doubt, self.tries.shape[1])
        return readout + by_event * (self.as_counted(readout) - readout)

    def action_log_probs(self, weights: Floats, events: Codes, frequencies: Floats, floors: Floats) -> Floats:
        """Return the log-probability that ``weights`` of pairs give each event's action, under each floor.

        The result has shape (n_floors, n_events). The end comes before any action, and gets 0.
        """
        n_pairs, is_pair = self.tries.size, events < self.tries.size
        by_action = np.repeat(np.eye(self.n_actions), self.tries.shape[1], axis=0)
        masses, shares = weights[:, :n_pairs] @ by_action, frequencies[:n_pairs] @ by_action
        taken = events * is_pair // self.tries.shape[1]
        own = masses[np.arange(len(taken)), taken] + floors[:, None] * shares[taken]
        return np.log(own / (masses.sum(axis=1) + floors[:, None] * shares.sum())) * is_pair

    def given_actions(self, predicted: Floats, events: Codes) -> Floats:
        """Condition distributions of the next pair, of shape (n, n_events), on the action of each event."""
        n_pairs, n_symbols = self.tries.size, self.tries.shape[1]
        pairs, actions = predicted[:, :n_pairs], np.arange(n_pairs) // n_symbols
        is_taken = actions == events[:, None] // n_symbols
        kept = pairs * (is_taken | (events >= n_pairs)[:, None])  # No action comes before the end.
        scales = pairs.sum(axis=1) / np.maximum(kept.sum(axis=1), 1e-300)
        return np.hstack([kept * scales[:, None], predicted[:, n_pairs:]])
