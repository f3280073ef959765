"""A random sample of all that was counted, for when the data is sorted or drifts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, sum_by
from psrf_hmm.hankel.counted.windows import WindowCounts, WindowShape, count_windows
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import end_to_end, join
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.splitting import Weighted

SAMPLE_POSITIONS = 250_000
_LONGEST_BLOCK = 2048
_MOST_PIECES = 64
_N_CELLS = 2**12
_UNLIKE = 0.005  # chi-squared for each position, beyond what chance gives


class Piece(NamedTuple):
    """Weighted sequences, each kept with the chance ``rate``. The first may continue the piece before."""

    sequences: Sequences
    rate: float = 1.0
    continues: bool = False


@dataclass(frozen=True, eq=False)
class Spread:
    """A random ``limit`` or so of the ``n_seen`` positions so far. Long sequences are sampled in blocks."""

    pieces: tuple[Piece, ...] = ()
    n_seen: float = 0.0
    limit: int = SAMPLE_POSITIONS

    def add(self, sequences: Sequences, weights: Floats, continues: bool) -> "Spread":
        """Return the sample after more data, whose alphabet has all the labels so far."""
        piece = Piece(sequences._with(weights=weights), continues=continues)
        n_seen = float(np.maximum(weights, 1.0) @ (sequences.lengths + 1))
        return self.then(Spread((piece,), n_seen), sequences.alphabet)

    def then(self, other: "Spread", alphabet: Alphabet) -> "Spread":
        """Return the sample of our data and the other's."""
        both = Spread(self.pieces + other.pieces, self.n_seen + other.n_seen, self.limit)
        n_held = sum(piece.sequences.n_positions for piece in both.pieces)
        if len(both.pieces) < _MOST_PIECES and n_held < 2 * self.limit:
            return both
        return replace(both, pieces=(Piece(both.drawn(alphabet).as_one, min(self.limit / both.n_seen, 1.0)),))

    def drawn(self, alphabet: Alphabet) -> Weighted:
        """Return the sample, in which all the data had the same chance."""
        rng, parts = np.random.default_rng(int(self.n_seen)), []
        for rate in dict.fromkeys(piece.rate for piece in self.pieces):
            alike = [(rows.recode(alphabet), goes_on) for rows, its, goes_on in self.pieces if its == rate]
            rows = alike[0][0] if len(alike) == 1 else join([(alike[0][0], False), *alike[1:]])
            parts.append(_thinned(rows, min(self.limit / self.n_seen, 1.0) / rate, rng))
        return Weighted(*end_to_end(parts)._without_weights())


def more_typical(sample: Weighted, spread: Spread, whole: WindowCounts) -> Weighted | None:
    """Return the random sample if ``sample`` is unlike the whole data, and that one is much more like it."""
    shares = _by_cell(whole) / (whole.counts.sum() or 1.0)
    short = whole.shape if whole.shape.prefixes else WindowShape(min(whole.shape.history, 2), 1)

    def distance(data: Weighted) -> float:
        found = _by_cell(count_windows(*data, short))
        if not (total := found.sum()):
            return np.inf
        sums = found + total * shares
        terms = (found - total * shares)[sums > 0] ** 2 / sums[sums > 0]
        return float(max(terms.sum() - len(terms) - 4 * np.sqrt(2 * len(terms)), 0.0) / total)

    if not shares.any() or (ours := distance(sample)) <= _UNLIKE:
        return None
    other = spread.drawn(whole.alphabet)
    return other if len(other.sequences) and distance(other) < ours / 2 else None


def _by_cell(counts: WindowCounts) -> Floats:
    """Return the counts by a hash of the symbols that are nearest to each position."""
    keys = np.zeros(len(counts.counts), np.int32)
    for column in counts.tokens[:, max(counts.shape.history - 2, 0) : counts.shape.history + 2].T:
        keys *= 67
        keys += column
    return sum_by(keys & (_N_CELLS - 1), counts.counts, _N_CELLS)


def _thinned(data: Sequences, chance: float, rng: np.random.Generator) -> Sequences:
    """Keep each draw of each block with this chance."""
    if chance >= 1:
        return data
    sequences, weights = data._without_weights()
    lengths, draws = sequences.lengths, np.maximum(np.floor(weights + 1e-9), 1.0)
    n_blocks = 1 + np.maximum(lengths - 1, 0) // _LONGEST_BLOCK
    n_kept = np.repeat(draws * chance, n_blocks)
    n_kept += rng.random(len(n_kept))
    kept, firsts = np.flatnonzero(n_kept >= 1), offsets_of(n_blocks)
    owners = firsts.searchsorted(kept, "right") - 1
    skipped = (kept - firsts[owners]) * _LONGEST_BLOCK
    blocks = sequences._pieces(
        sequences.offsets[owners] + skipped, np.minimum(lengths[owners] - skipped, _LONGEST_BLOCK), owners
    )
    return blocks._with(weights=weights[owners] * np.floor(n_kept[kept]) / draws[owners])
