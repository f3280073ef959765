"""Repeated sequences. A weight of n counts as n equal rows, or *draws*, and learners merge equal rows."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.sequences.joining import end_to_end, join
from psrf_hmm.sequences.ragged import Data, Ragged, Sequences, offsets_of, places_in

MOST_DISTINCT = 250_000  # positions. More varied data is sampled anyway, so merging would only copy it.
_MOST_WEIGHT = 1e12  # in all. More would round the smoothing away.
_HEAD = 16  # steps
_BLOCK, _MOST_REPEATED = 300_000, 2_000_000  # positions


class Census(NamedTuple):
    """What a learner remembers of its data. ``lengths`` is the least and the greatest, if they are known."""

    n_sequences: int = 0
    n_steps: int = 0
    weight: float = 0.0
    n_missing: int = 0
    lengths: tuple[int, int] | None = None
    inputs: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    has_actions: bool = False

    @classmethod
    def of(cls, data: Ragged, weights: Floats) -> "Census":
        return cls(
            n_sequences=len(data),
            n_steps=len(data._steps),
            n_missing=int(np.count_nonzero(data._missing)),
            lengths=(int(data.lengths.min()), int(data.lengths.max())) if len(data) else None,
            weight=float(weights.sum()),
            inputs=getattr(data._inputs, "names", ()),
            attributes=getattr(data._attributes, "names", ()),
            has_actions=data._actions is not None,
        )

    def then(self, other: "Census", continues: bool = False) -> "Census":
        """Return the census of both. The other's first sequence may go on from our last."""
        if not (self.n_sequences and other.n_sequences):
            return self if self.n_sequences else other
        both = (*self.lengths, *other.lengths) if self.lengths and other.lengths and not continues else ()
        return self._replace(
            n_sequences=self.n_sequences + other.n_sequences - int(continues),
            n_steps=self.n_steps + other.n_steps,
            weight=self.weight + other.weight - int(continues),
            n_missing=self.n_missing + other.n_missing,
            lengths=(min(both), max(both)) if both else None,
        )


def n_draws(weights: Floats) -> Indices:
    """Return how many draws share each weight evenly: its whole part, and at least one."""
    return np.clip(weights + 1e-9, 1, _MOST_WEIGHT).astype(np.int64)


def excess(total_weight: float) -> float:
    """Return the number by which all weights are divided, which is 1 unless they are huge."""
    # A power of two divides exactly, so every path comes to the same weights.
    return float(2 ** np.ceil(np.log2(max(total_weight / _MOST_WEIGHT, 1.0))))


def lightened(weights: Floats, divisor: float) -> Floats:
    """Return the weights over ``divisor``. None becomes so small that its square would be 0."""
    return weights if divisor == 1 else np.maximum(weights / divisor, 1e-100)


def tallied(sequences: Data, weights: Floats) -> tuple[Data, Floats]:
    """Return the data as learners see it: equal rows merged, in order of first appearance, and none huge."""
    if len(sequences) > 1 and (few := compacted(sequences._with(weights=weights))) is not None:
        sequences, weights = _merged(few)._without_weights()
    return sequences, lightened(weights, excess(weights.sum()))


def as_rows(sequences: Data) -> Data:
    """Return a row for each draw or, if that would be too many, for each few draws."""
    if sequences.weights is None:
        return sequences
    draws = n_draws(lightened(sequences.weights, excess(sequences.weights.sum())))
    share = min(_MOST_REPEATED / max(float((draws - 1.0) @ (sequences.lengths + 1)), 1), 1)
    n_rows = n_draws(draws.astype(float) * share)
    return sequences._with(weights=sequences.weights / n_rows)[np.repeat(np.arange(len(sequences)), n_rows)]


def compacted(sequences: Data) -> Data | None:
    """Merge equal rows until they fit in ``MOST_DISTINCT`` positions. Return None as soon as they cannot."""
    if sequences.n_positions <= MOST_DISTINCT:
        return sequences
    if sequences.lengths.max() > MOST_DISTINCT:
        return None
    firsts = np.unique(sequences.offsets.searchsorted(np.arange(0, len(sequences._steps) + 1, _BLOCK)))
    blocks = pairwise([*firsts, len(sequences)])
    return gathered((sequences[first:stop], False) for first, stop in blocks if first < stop)


def gathered(pieces: Iterable[tuple[Data, bool]]) -> Data | None:
    """Join pieces, merging equal rows to stay within ``MOST_DISTINCT``. Return None if that fails.

    The last row is not merged, since more of it may follow.
    """
    kept = None
    for piece, continues in pieces:
        kept = piece if kept is None else join([(kept, False), (piece, continues)])
        if kept.n_positions > MOST_DISTINCT:
            if (distinct := _merged(kept)).n_positions > MOST_DISTINCT:
                return None
            kept = ending_with(distinct, kept[-1:])
    return kept


def ending_with(distinct: Data, last: Data) -> Data:
    """Move the sequence ``last`` to the end of the merged rows, and take its weight from its old row."""
    both = end_to_end([distinct, last])
    weights, hashes = both._without_weights()[1].copy(), _hashes(both)
    weights[:-1][hashes[:-1] == hashes[-1]] -= weights[-1]
    return both._with(weights=weights.clip(0))[weights > 0]


def _merged(sequences: Data) -> Data:
    if sequences.n_positions > 4 * _HEAD * len(sequences):  # Rows that begin differently need no more.
        bare = sequences._with(_actions=None, _states=None, _inputs=None)
        heads = bare._pieces(sequences.offsets[:-1], sequences.lengths.clip(max=_HEAD), slice(None))
        if np.diff(np.sort(_hashes(heads))).all():
            return sequences
    _, firsts, kinds = np.unique(_hashes(sequences), return_index=True, return_inverse=True)
    if len(firsts) == len(sequences):
        return sequences
    order = np.argsort(firsts)
    return sequences[firsts[order]]._with(weights=sum_by(kinds, sequences._without_weights()[1])[order])


def _hashes(data: Ragged) -> Indices:
    """Return a random 64-bit number for each sequence, the same for those that a learner sees as equal."""
    places = places_in(data.lengths)
    if isinstance(data, Sequences):
        steps, base = data.codes + np.int64(2), len(data.alphabet) + 1
    else:
        steps, base = _row_hashes(data._steps, places), 1
    for labels in filter(None, (data._actions, data._states)):
        steps += (labels.codes + np.int64(1)) * base
        base *= len(labels.alphabet) + 1
    keys = np.random.default_rng(0).integers(2**63, size=data.lengths.max(initial=0))
    hashes = np.diff(offsets_of(keys[places] * steps)[data.offsets])
    if data._inputs is not None:
        rows = _row_hashes(data._inputs.values, places_in(data.lengths + 1))
        hashes += np.diff(offsets_of(rows)[offsets_of(data.lengths + 1)])
    if data._attributes is not None:
        hashes += _row_hashes(data._attributes.values, np.full(len(data), -1))
    return hashes


def _row_hashes(values: Floats, places: Indices) -> Indices:
    """Return a 64-bit number for each row, which depends on its values and its place."""
    from pandas.util import hash_array

    hashes = hash_array(places)
    for column in values.T:  # Zero and NaN can each be written with several patterns of bits.
        hashes = hash_array(hashes ^ np.nan_to_num(column + 0.0, nan=np.inf).view(np.uint64))
    return np.asarray(hashes).view(np.int64)
