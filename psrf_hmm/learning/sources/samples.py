"""The bounded sample on which ``BaumWelch`` and ``NGram`` make their choices.

Each candidate for a sample gets a random number that depends only on the data, and those with the lowest
numbers are kept. So the sample is the same however the data is partitioned.
"""

from typing import Any

import numpy as np

from psrf_hmm.arrays import Indices
from psrf_hmm.learning.sources.base import Partition, Picked, Source, combine
from psrf_hmm.sequences.joining import end_to_end
from psrf_hmm.sequences.ragged import offsets_of
from psrf_hmm.sequences.splitting import Weighted, earliest, n_observed, thinned

SAMPLE_POSITIONS = 1_000_000
_PIECE = 20_000  # Long sequences are sampled in pieces, so that the sample is not just their beginning.


def draw_sample(data: Source, rng: np.random.Generator) -> Weighted:
    """Return all the data, or a random ``SAMPLE_POSITIONS`` of it."""
    if data.n_positions > SAMPLE_POSITIONS:
        times, rows = data.reduce(_random_pieces, _join_pieces, int(rng.integers(2**62)))
        return thinned(times.view(np.float64), rows, SAMPLE_POSITIONS)
    return Weighted(*data.reduce(_sequences, end_to_end)._without_weights())


def _sequences(part: Partition) -> Any:
    return part.sequences._with(weights=part.weights)


def _in_pieces(part: Partition) -> tuple[Weighted, Indices, Indices]:
    """Return the pieces, the sequence of each and its place there. A sequence that ends is not cut."""
    sequences = part.sequences
    counts = np.maximum(sequences.lengths // _PIECE * (not sequences.terminates), 1)
    owners = np.repeat(np.arange(len(sequences)), counts)
    places = (np.arange(len(owners)) - offsets_of(counts)[owners]) * _PIECE
    starts = sequences.offsets[owners] + places
    pieces = (
        sequences._pieces(starts, np.diff(starts, append=sequences.offsets[-1]), owners)
        if places.any()
        else sequences
    )
    return Weighted(pieces, part.weights[owners]), owners, places


def _scrambled(numbers: Indices) -> Indices:
    """Return a random number from 0 up for each number, the same for equal ones."""
    from pandas.util import hash_array

    return np.asarray(hash_array(numbers) >> np.uint64(1), np.int64)


def _random_pieces(part: Partition, seed: int) -> Picked:
    """Return the earliest pieces, whose times come from their positions in all the data."""
    pieces, owners, places = _in_pieces(part)
    hashes = _scrambled(seed + part.position + part.sequences.offsets[owners] + owners + places)
    times, rows = earliest(*pieces, (hashes >> 10) / 2.0**53, SAMPLE_POSITIONS)
    return Picked(times.view(np.int64), rows)  # Positive floats sort as their bits do.


def _join_pieces(parts: list[Picked]) -> Picked:
    telling = [
        part for part in parts if part.data.sequences.terminates or n_observed(part.data.sequences).any()
    ]
    return combine(telling or parts, SAMPLE_POSITIONS)
