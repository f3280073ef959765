"""Putting one sample together from the sequences that are picked in each part of the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import end_to_end, glued
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, take


class Picked(NamedTuple):
    """Sequences of one part of the data, with the place that each is to have in a sample of the whole."""

    places: Indices
    data: Weighted


def pick(sequences: Sequences, indices: Indices, places: Indices, n_positions: int) -> Picked:
    """Return those of the sequences at ``indices`` that could be within a sample of ``n_positions``."""
    order = np.argsort(places, kind="stable")
    data = take(*sequences._without_weights(), indices[order], n_positions)
    return Picked(places[order][: len(data.weights)], data)


def combine(parts: Sequence[Picked], n_positions: int) -> Picked:
    """Keep the first ``n_positions`` of several parts. Pieces with the same place are joined."""
    places = np.concatenate([part.places for part in parts])
    order = np.argsort(places, kind="stable")
    sequences = end_to_end([with_weights(part.data, parts[0].data.sequences.alphabet) for part in parts])
    begins = np.diff(places[order], prepend=-1) > 0
    whole, weights = glued(sequences[order], begins)._without_weights()
    data = take(whole, weights, np.arange(len(whole)), n_positions)
    return Picked(places[order][begins][: len(data.weights)], data)


def with_weights(data: Weighted, alphabet: Alphabet) -> Sequences:
    """Return the sequences in ``alphabet``, carrying their weights."""
    return data.sequences.recode(alphabet)._with(weights=data.weights)
