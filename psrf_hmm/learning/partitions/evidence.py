"""The bounded sample on which ``BaumWelch`` and ``NGram`` make their choices, and the data's redundancy.

Each candidate for a sample gets a random number that depends only on the data, and those with the lowest
numbers are kept. So the sample is the same however the data is partitioned.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.learning.partitions.base import OnePartition, Partition, Partitions
from psrf_hmm.learning.partitions.picks import Picked, combine
from psrf_hmm.sequences.joining import end_to_end
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.splitting import (
    HEAVIEST,
    Weighted,
    redundancy_of,
    sequence_hashes,
    take,
    tempered,
    without_copies,
)

SAMPLE_POSITIONS = 1_000_000
_PIECE = 20_000  # Long sequences are sampled in pieces, so that the sample is not just their beginning.


class Evidence(NamedTuple):
    """All the data and a sample of it, both with weights that are divided by ``redundancy``."""

    data: Partitions
    sample: Weighted
    redundancy: float


def whole_evidence(sequences: Sequences, weights: Floats) -> Evidence:
    """Return the evidence of data in memory, whose sample is all of it."""
    sample, redundancy = without_copies(sequences, weights)
    return Evidence(OnePartition(*sample), sample, redundancy)


def draw_evidence(data: Partitions, rng: np.random.Generator) -> Evidence:
    """Do as ``without_copies``, without holding more than ``SAMPLE_POSITIONS`` of the data."""
    heaviest = 1.0
    if isinstance(data, OnePartition):
        if data.n_positions <= SAMPLE_POSITIONS:
            return whole_evidence(data.sequences, data.weights)
        weights = tempered(data.sequences, data.weights)
        data, heaviest = OnePartition(data.sequences, weights), float(weights.max())
    if data.n_positions <= SAMPLE_POSITIONS:
        sequences = data.reduce(_sequences, end_to_end)
        sample, redundancy = without_copies(sequences, np.ones(len(sequences)))
        return Evidence(data.divided(redundancy), sample, redundancy)
    # A random sample of much data would miss most copies. One by content has all of a sequence's, or none.
    sequences, weights = data.reduce(_distinct, _join_distinct).data
    redundancy = redundancy_of(sequences, weights, data.n_sequences)
    if redundancy == 1:  # Real repeats are better drawn one by one.
        sequences, weights = data.reduce(_random_pieces, _join_pieces, int(rng.integers(2**62))).data
    redundancy = max(redundancy, heaviest / HEAVIEST)
    return Evidence(data.divided(redundancy), Weighted(sequences, weights / redundancy), redundancy)


def _sequences(part: Partition) -> Sequences:
    return part.sequences


def _in_pieces(part: Partition) -> tuple[Weighted, Indices, Indices]:
    """Return the pieces, the sequence of each and its place there. A sequence that ends is not cut."""
    sequences = part.sequences
    counts = np.maximum(sequences.lengths // _PIECE * (not sequences.terminates), 1)
    owners = np.repeat(np.arange(len(sequences)), counts)
    places = (np.arange(len(owners)) - offsets_of(counts)[owners]) * _PIECE
    offsets = np.append(sequences.offsets[owners] + places, len(sequences.codes))
    pieces = Sequences(sequences.codes, offsets, sequences.alphabet, sequences.terminates)
    return Weighted(pieces, part.weights[owners]), owners, places


def _scrambled(numbers: Indices) -> Indices:
    """Return a random number from 0 up for each number, the same for equal ones."""
    from pandas.util import hash_array

    return np.asarray(hash_array(numbers) >> np.uint64(1), np.int64)


def _distinct(part: Partition) -> Picked:
    """Return the distinct pieces of lowest hash, each with the weight of all its copies."""
    data, _, places = _in_pieces(part)
    pieces = data.sequences  # They are hashed a block at a time, which bounds the memory.
    bounds = [0, *np.flatnonzero(np.diff(pieces.offsets[:-1] // SAMPLE_POSITIONS)) + 1, len(pieces)]
    hashes = np.concatenate([sequence_hashes(pieces[first:stop]) for first, stop in pairwise(bounds)])
    return _lowest_distinct(_scrambled(hashes + places), data)


def _join_distinct(parts: list[Picked]) -> Picked:
    sequences = end_to_end([part.data.sequences for part in parts])
    weights = np.concatenate([part.data.weights for part in parts])
    return _lowest_distinct(np.concatenate([part.places for part in parts]), Weighted(sequences, weights))


def _lowest_distinct(hashes: Indices, data: Weighted) -> Picked:
    # A part may have cut its last sequence short, so the longest copy stands for all.
    order = np.lexsort((-data.sequences.lengths, hashes))
    distinct, firsts, kinds = np.unique(hashes[order], return_index=True, return_inverse=True)
    kept, _ = take(*data, order[firsts], SAMPLE_POSITIONS)
    totals = sum_by(kinds, data.weights[order])
    return Picked(distinct[: len(kept)], Weighted(kept, totals[: len(kept)]))


def _random_pieces(part: Partition, seed: int) -> Picked:
    """Return the pieces whose positions in all the data hash lowest."""
    pieces, owners, places = _in_pieces(part)
    hashes = _scrambled(seed + part.position + part.sequences.offsets[owners] + owners + places)
    order = np.argsort(hashes)
    data = take(*pieces, order, SAMPLE_POSITIONS)
    return Picked(hashes[order][: len(data.weights)], data)


def _join_pieces(parts: list[Picked]) -> Picked:
    return combine(parts, SAMPLE_POSITIONS)
