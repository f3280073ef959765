"""What a model of (action, symbol) pairs says of the actions, which scores given actions divide out."""

import numpy as np

from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.splitting import Fold, scored_positions


def action_chances(model: SequenceModel, fold: Fold, n_actions: int) -> Floats:
    """Return the probability of each scored event's action, if the sequence goes on. At an end it is 1."""
    pairs, n_pairs = fold.held_out, len(fold.held_out.alphabet)
    blocks = model._distribution_blocks(pairs, model._block_size)
    totals = np.vstack(
        [block[:, :n_pairs].reshape(len(block), n_actions, -1).sum(axis=2) for block in blocks]
    )
    scored = scored_positions(pairs, fold.held_out_weights)[0]
    shares = np.column_stack([normalised_rows(totals[scored] + 1e-200), np.ones(len(scored))])
    return shares[np.arange(len(scored)), pairs.events()[scored] // (n_pairs // n_actions)]
