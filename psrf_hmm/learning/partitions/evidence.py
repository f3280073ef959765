"""The bounded sample on which ``BaumWelch`` and ``NGram`` make their choices, and the data's redundancy.

Each candidate for a sample gets a random number that depends only on the data, and those with the lowest
numbers are kept. So the sample is the same however the data is partitioned.
"""

from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.partitions.base import OnePartition, Partition, Partitions
from psrf_hmm.learning.partitions.picks import Picked, combine
from psrf_hmm.sequences.joining import end_to_end
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.splitting import (
    HEAVIEST,
    Weighted,
    rows_to_keep,
    sequence_hashes,
    take,
    tempered,
    without_copies,
)

SAMPLE_POSITIONS = 1_000_000
_OUTSTANDING = 1e3  # times the median weight
_PIECE = 20_000  # Long sequences are sampled in pieces, so that the sample is not just their beginning.


class Evidence(NamedTuple):
    """All the data and a sample of it, both with weights that are divided by ``redundancy``."""

    data: Partitions
    sample: Weighted
    redundancy: float


class _Kinds(NamedTuple):
    """Distinct sequences, with the weight and the number of all the rows that hold each."""

    sequences: Sequences
    totals: Floats
    n_rows: Indices
    hashes: Indices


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
    kinds = data.reduce(_distinct, _join_distinct)
    n_kept, redundancy = rows_to_keep(kinds.sequences, _in_proportion(kinds), kinds.n_rows, data.n_sequences)
    if redundancy > 1:
        sequences, weights = _repeated(kinds, n_kept, rng)
    else:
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


def _distinct(part: Partition) -> _Kinds:
    """Return the distinct pieces of lowest hash."""
    data, _, places = _in_pieces(part)
    pieces = data.sequences  # They are hashed a block at a time, which bounds the memory.
    bounds = [0, *np.flatnonzero(np.diff(pieces.offsets[:-1] // SAMPLE_POSITIONS)) + 1, len(pieces)]
    hashes = np.concatenate([sequence_hashes(pieces[first:stop]) for first, stop in pairwise(bounds)])
    return _lowest_distinct(*data, np.ones(len(pieces), np.int64), _scrambled(hashes + places))


def _join_distinct(parts: list[_Kinds]) -> _Kinds:
    sequences, *columns = zip(*parts, strict=True)
    return _lowest_distinct(end_to_end(sequences), *map(np.concatenate, columns))


def _lowest_distinct(sequences: Sequences, weights: Floats, n_rows: Indices, hashes: Indices) -> _Kinds:
    # A part may have cut its last sequence short, so the longest copy stands for all.
    order = np.lexsort((-sequences.lengths, hashes))
    distinct, firsts = np.unique(hashes[order], return_index=True)
    kept, _ = take(sequences, weights, order[firsts], SAMPLE_POSITIONS)
    totals, counts = (np.add.reduceat(column[order], firsts)[: len(kept)] for column in (weights, n_rows))
    return _Kinds(kept, totals, counts, distinct[: len(kept)])


def _in_proportion(kinds: _Kinds) -> Floats:
    """Return the totals, with an outstanding one cut to the share that it has in all the data.

    The others stand for many kinds that the sample lacks. It stands only for itself.
    """
    share = kinds.hashes[-1] / 2.0**63 if kinds.sequences.n_positions == SAMPLE_POSITIONS else 1.0
    return kinds.totals.clip(max=np.maximum(_OUTSTANDING * np.median(kinds.totals), share * kinds.totals))


def _repeated(kinds: _Kinds, n_kept: Indices, rng: np.random.Generator) -> Weighted:
    """Share each kind's weight among ``n_kept`` rows, and return random rows.

    With one row for each, nothing that is held out would have been seen, however often it really repeats.
    """
    n_all, n_positions = int(n_kept.sum()), int(n_kept @ (kinds.sequences.lengths + 1))
    rows = rng.choice(n_all, min(n_all, ceil(n_all * SAMPLE_POSITIONS / n_positions)), replace=False)
    order = n_kept.cumsum().searchsorted(rows, "right")
    return take(kinds.sequences, kinds.totals / n_kept, order, SAMPLE_POSITIONS)


def _random_pieces(part: Partition, seed: int) -> Picked:
    """Return the pieces whose positions in all the data hash lowest."""
    pieces, owners, places = _in_pieces(part)
    hashes = _scrambled(seed + part.position + part.sequences.offsets[owners] + owners + places)
    order = np.argsort(hashes)
    data = take(*pieces, order, SAMPLE_POSITIONS)
    return Picked(hashes[order][: len(data.weights)], data)


def _join_pieces(parts: list[Picked]) -> Picked:
    return combine(parts, SAMPLE_POSITIONS)
