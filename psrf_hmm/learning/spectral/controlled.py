"""What actions change in a spectral fit, which sees pairs of action and symbol with their importance."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats
from psrf_hmm.errors import InputError
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences


class Control(NamedTuple):
    """The number of actions, and by what factor weighting one of them multiplies the variance of a count."""

    n_actions: int
    inflation: float

    @classmethod
    def of(cls, sequences: Sequences, weights: Floats) -> "Control":
        """Measure sequences that have actions and their importance."""
        assert sequences._actions is not None and sequences._importance is not None
        inflation = np.average(sequences._importance**2, weights=np.repeat(weights, sequences.lengths))
        return cls(len(sequences._actions.alphabet), float(inflation))

    def action_log_probs(
        self, model: PredictiveStateModel, states: Floats, events: Codes, frequencies: Floats, floors: Floats
    ) -> Floats:
        """Return the log-probability that a model of pairs gives each event's action, under each floor.

        The result has shape (n_floors, n_events). The end comes before any action, and gets 0.
        """
        n_pairs = len(model.alphabet_)
        with np.errstate(over="ignore", invalid="ignore"):
            raw = np.maximum(states @ model.readout[:n_pairs].T, 0.0)
            masses = raw @ np.repeat(np.eye(self.n_actions), n_pairs // self.n_actions, axis=0)
        masses[~np.isfinite(masses).all(axis=1)] = 0.0
        shares = frequencies[:n_pairs].reshape(self.n_actions, -1).sum(axis=1)
        is_pair = events < n_pairs
        taken = events * is_pair // (n_pairs // self.n_actions)
        own = masses[np.arange(len(taken)), taken] + floors[:, None] * shares[taken]
        return np.log(own / (masses.sum(axis=1) + floors[:, None] * shares.sum())) * is_pair

    def given_actions(self, predicted: Floats, events: Codes, n_pairs: int) -> Floats:
        """Condition distributions of the next pair, of shape (n, n_events), on the action of each event."""
        actions = np.arange(n_pairs) // (n_pairs // self.n_actions)
        pairs = predicted[:, :n_pairs]
        # Where the sequence ended no action was taken, and all are kept.
        kept = pairs * (
            (actions == events[:, None] // (n_pairs // self.n_actions)) | (events >= n_pairs)[:, None]
        )
        scales = pairs.sum(axis=1) / np.maximum(kept.sum(axis=1), 1e-300)
        return np.hstack([kept * scales[:, None], predicted[:, n_pairs:]])


def refuse_actions(sequences: Sequences, what: str) -> None:
    """Refuse actions where the data comes in pieces."""
    if sequences._actions is not None:
        raise InputError(
            f"{what} takes no actions, since each count is weighted by the policy of the whole log. Call fit "
            "once, with all the sequences in memory."
        )
