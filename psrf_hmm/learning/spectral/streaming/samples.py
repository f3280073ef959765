"""The beginning of data that may be too large to hold."""

from dataclasses import dataclass, replace

from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.joining import check_alike, join
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import lightened, tallied
from psrf_hmm.sequences.splitting import Weighted, head, size_of

_MOST_PIECES = 64


@dataclass(frozen=True, eq=False)
class Head:
    """The first ``limit`` positions of data in pieces, of ``n_positions`` so far. Gaps do not count."""

    limit: int
    n_positions: int = 0
    pieces: tuple[tuple[Weighted, bool], ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.n_positions <= self.limit

    def add(self, data: Weighted, continues: bool = False) -> "Head":
        """Return the head after more data, whose alphabet has all the labels so far."""
        if not self.is_whole or not len(data.sequences):
            return self
        continues = continues and bool(self.pieces)
        piece = head(*data, self.limit - self.n_positions + 1)
        n_positions = self.n_positions + size_of(data.sequences) - continues
        grown = Head(self.limit, n_positions, (*self.pieces, (piece, continues)))
        if len(grown.pieces) < _MOST_PIECES and grown.is_whole:
            return grown
        return replace(grown, pieces=((grown.joined(data.sequences.alphabet), False),))

    def then(self, other: "Head", alphabet: Alphabet) -> "Head":
        """Return the head of our data followed by the other's."""
        if not self.is_whole or not other.pieces:
            return self
        n_positions = self.n_positions + other.n_positions
        if not other.is_whole:  # What it has dropped is lost, even if our limit is higher.
            n_positions = max(n_positions, self.limit + 1)
        return replace(self.add(other.joined(alphabet)), n_positions=n_positions)

    def joined(self, alphabet: Alphabet) -> Weighted:
        whole = join([(piece.as_one.recode(alphabet), continues) for piece, continues in self.pieces])
        return head(*whole._without_weights(), self.limit)

    def as_in_fit(self, alphabet: Alphabet) -> Weighted:
        """Return the data, with equal rows merged if it is all that there is."""
        data = self.joined(alphabet)
        return Weighted(*tallied(*data)) if self.is_whole else data

    def divided(self, divisor: float) -> "Head":
        """Return the head with every weight divided by this."""
        pieces = (
            (Weighted(rows, lightened(weights, divisor)), flag) for (rows, weights), flag in self.pieces
        )
        return replace(self, pieces=tuple(pieces))

    def check_alike(self, sequences: Sequences) -> None:
        """Refuse data whose columns are not those of the data so far."""
        check_alike([*(piece.sequences for piece, _ in self.pieces), sequences])
