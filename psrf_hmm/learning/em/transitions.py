"""The hidden Markov chain: how EM starts, estimates, splits and merges its transitions."""

from collections.abc import Collection
from math import log
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices, normalised_rows, sum_by
from psrf_hmm.learning.em.designs import with_ends
from psrf_hmm.models.emissions.dirichlet import MultinomialRows, blurred, ones_then, perturbed, pooling_losses
from psrf_hmm.models.hidden.chain import long_run_shares
from psrf_hmm.sequences.ragged import Ragged
from psrf_hmm.trellis.inference import Expectations
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.tables import Matrices, Trellis

_STICKINESS = 0.98
_MOST_STEPS, _LEAST_GAIN = 60, 1e-7  # of a stationary M-step


class Seen(NamedTuple):
    """What a chain needs of the data: its layout, the weight of sequences that end at once, and any terms."""

    layout: Layout
    empties: Any
    placed: Any = None


class Transitions(MultinomialRows):
    """Transitions among k states, as a matrix of shape (k + 1, k + 1).

    The last row is the start. The last column is the end, which is 0 unless the process ``terminates``.
    A subclass may have ``n_planes`` of k rows, of which ``n_tables`` hold chances, above ``n_starts`` rows.
    """

    n_tables = n_planes = n_starts = 1
    work = 0.0  # The nominal nanoseconds that an f adds to each transition at each step.

    def __init__(self, terminates: bool) -> None:
        self.terminates = terminates

    def _rows(self, states: Indices, k: int) -> Indices:
        """Return the rows that leave these of the k states, plane by plane, and then the start's."""
        starts = self.n_planes * k + np.arange(self.n_starts)
        return np.append(k * np.arange(self.n_planes)[:, None] + states, starts)

    def planes(self, table: Floats) -> list[Floats]:
        """Return views of the transitions (n_planes, k, k + 1) and of the start (n_starts, 1, k + 1)."""
        moves, starts = table[: -self.n_starts], table[-self.n_starts :]
        return [moves.reshape(self.n_planes, -1, table.shape[1]), starts[:, None]]

    def pooled(self, counts: Floats) -> Floats:
        return counts

    def possible(self, n_columns: int) -> Floats:
        return ones_then(self.terminates, n_columns)

    def of_model(self, hmm: Any) -> Floats:
        """Return the chain of a model."""
        ends = np.zeros(len(hmm.start) + 1) if hmm.ends is None else np.append(hmm.ends, hmm._empty)
        return np.concatenate([np.concatenate([hmm.transitions, hmm.start[None]]), ends[:, None]], axis=1)

    def fitted(self, chain: Floats) -> dict[str, Any]:
        """Return the parts of a model that has this chain, under the names of their attributes."""
        ends = {"ends": chain[:-1, -1], "empty": chain[-1, -1]} if self.terminates else {}
        return {"start": chain[-1, :-1], "transitions": chain[:-1, :-1], **ends}

    def read(self, sequences: Ragged, weights: Floats) -> Seen:
        empties = float(weights[sequences.lengths == 0].sum()) if self.terminates else 0.0
        return Seen(Layout.of(sequences.offsets, weights), empties)

    def trellis(self, chain: Floats, seen: Seen, likelihoods: Any, codes: Any) -> Trellis:
        matrices, ends = Matrices(chain[None, :-1, :-1].copy()), chain[:-1, -1] if self.terminates else None
        start, empty = chain[-1, :-1], chain[-1, -1]
        return Trellis(seen.layout, start, matrices, likelihoods, codes, None, ends, False, empty)

    def summariser(self, chain: Floats, seen: Seen) -> Any:
        """Return ``moved`` for ``inference.expectations``."""
        return None

    def of_empty(self, chain: Floats, seen: Seen, trellis: Trellis) -> tuple[float, Floats]:
        """Return the log-likelihood and the counts of the sequences that end at once."""
        counts = np.zeros(chain.shape)
        counts[-1, -1] = weight = seen.empties
        return weight and weight * (log(chain[-1, -1]) if chain[-1, -1] else -np.inf), counts

    def add_counts(self, counts: Floats, found: Expectations, chain: Floats, seen: Seen) -> None:
        """Add what the trellis found."""
        counts[-1, :-1] += found.start
        counts[:-1, :-1] = found.transitions[0]
        if self.terminates:
            counts[:-1, -1] += found.ends

    def keep(self, chain: Floats, kept: Floats, names: Collection[str]) -> None:
        """Put back the "start", "transitions" or "ends" among ``names``, as they are in ``kept``.

        Rows sum to 1, so fixed transitions fix the ends too, and a fixed start the chance of being empty.
        """
        starts = slice(-self.n_starts, None)
        if "transitions" in names:
            chain[: starts.start] = kept[: starts.start]
        elif "ends" in names:
            rows = slice(self.n_tables * (chain.shape[1] - 1))
            chain[rows] = with_ends(chain[rows], kept[rows, -1:])
        if "start" in names:
            chain[starts] = kept[starts]

    def random(self, sequences: Ragged, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
        """Draw positive transitions, with a probability of ending that suits the mean length."""
        arrivals = np.vstack([rng.dirichlet(np.ones(k), k), np.full(k, 1 / k)])
        end = 1 / (2 + float(np.average(sequences.lengths, weights=weights))) if self.terminates else 0.0
        return self.normalised(np.column_stack([arrivals * (1 - end), np.full(len(arrivals), end)]))

    def count_path(self, sequences: Ragged, weights: Floats, states: Indices, k: int) -> Floats:
        """Return the counts of the transitions, given the state of every symbol."""
        return self._count_by_cell(sequences, weights, states, k, 0)[0]

    def _count_by_cell(
        self, sequences: Ragged, weights: Floats, states: Indices, k: int, cells: Any
    ) -> Floats:
        positions = np.arange(len(states)) + np.repeat(np.arange(len(sequences)), sequences.lengths)
        sources, targets = np.full((2, sequences.n_positions), k)
        sources[positions + 1] = targets[positions] = states
        places = (cells * (k + 1) + sources) * (k + 1) + targets
        counts = sum_by(places, weights.repeat(sequences.lengths + 1), self.n_tables * (k + 1) ** 2)
        return counts.reshape(-1, k + 1, k + 1) * self.possible(k + 1)

    def slowed(self, chain: Floats, share: float) -> Floats:
        """Return the chain that takes a step of ``chain`` at this share of its steps, and otherwise stays."""
        return np.vstack([share * chain[:-1] + (1 - share) * np.eye(*chain[:-1].shape), chain[-1]])

    def visits(self, counts: Floats) -> Floats:
        """Return how often each state is entered."""
        return counts[:, :-1].sum(axis=0)

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Return the counts among copies of the states at ``origins``. Twins share those of their origin.

        At first the chain seldom crosses between the old twins and the new ones. That favours regimes that
        last long, which EM is slow to find but quick to give up.
        """
        k, origins, is_twin = len(counts) - 1, np.append(origins, len(counts) - 1), np.append(is_twin, False)
        shares = np.where(is_twin, 0.5, 1.0)
        shared = blurred(counts)[np.ix_(origins, origins)] * np.outer(shares, shares)
        sides = is_twin * np.where(np.arange(len(origins)) < k, 1.0, -1.0)
        return perturbed(shared * (1 + _STICKINESS * np.outer(sides, sides)), is_twin | is_twin[:, None], rng)

    def join(self, counts: Floats, copies: Floats, switches: Floats) -> Floats:
        """Return the counts among n copies of the chain, where ``switches``, (n, n), picks the next copy.

        ``copies`` holds the counts within each. They all start and end as ``counts`` does.
        """
        n, k = len(copies), counts.shape[1] - 1
        rows, columns = self._rows(np.tile(np.arange(k), n), k), np.append(np.tile(np.arange(k), n), k)
        joined = counts[np.ix_(rows, columns)] / n
        inner = copies[:, :-1, :-1].reshape(n, self.n_planes, k, k)
        joined[:-1, :-1] = np.einsum("raij,rs->arisj", inner, switches).reshape(-1, n * k)
        joined[-1, -1] = counts[-1, -1]
        return joined

    def reordered(self, chain: Floats, order: Indices) -> Floats:
        """Return the rows and columns of the states in ``order``, and those of the start and the end."""
        k = chain.shape[1] - 1
        return chain.take(self._rows(order, k), axis=0).take([*order, k], axis=1)

    def merge(self, counts: Floats, kept: Indices, gone: Indices) -> Floats:
        """Return the counts with each state of ``gone`` added to its partner in ``kept``."""
        k, counts = counts.shape[1] - 1, counts.copy()
        moves = self.planes(counts)[0]
        moves[:, kept] += moves[:, gone]
        counts[:, kept] += counts[:, gone]
        return self.reordered(counts, np.flatnonzero(np.bincount(gone, minlength=k) == 0))

    def merge_losses(self, counts: Floats) -> tuple[Floats, Floats]:
        """Return what each pair of states loses by pooling where they come from, and where they go."""
        return pooling_losses(counts.T[:-1]), pooling_losses(counts[:-1])


class StationaryTransitions(Transitions):
    """Transitions whose start is their stationary distribution, given that the sequence goes on."""

    def of_model(self, hmm: Any) -> Floats:
        chain = super().of_model(hmm)
        return self._started(chain, _stationary(_going(chain))[0])

    def fitted(self, chain: Floats) -> dict[str, Any]:
        exact = long_run_shares(normalised_rows(chain[-1, :-1]), _going(chain))
        return super().fitted(self._started(chain, exact)) | {"stationary_start": True}

    @staticmethod
    def _started(chain: Floats, shares: Floats) -> Floats:
        chain[-1, :-1] = shares * (1 - chain[-1, -1])
        return chain

    def maximise(self, counts: Floats, prior: Floats, kept: Any = None, names: Any = ()) -> Floats:
        """The first states tell of the transitions too. No formula is known, so this is Fisher scoring."""
        chain, first, events = super().maximise(counts, prior), counts[-1, :-1], (counts + prior)[:-1, :-1]
        moves, totals = _going(chain), events.sum(axis=1, keepdims=True)
        best, steps, value = moves, np.zeros(moves.shape), -np.inf
        for _ in range(_MOST_STEPS):
            shares, fundamental = _stationary(moves)
            reached = np.vdot(events, np.log(moves + 1e-300)) + first @ np.log(shares)
            if reached > value:
                best, best_shares = moves, shares
                # How each state's log-share changes with the log-odds of each transition: (k, k, k).
                slopes = shares[:, None, None] * (fundamental - (moves @ fundamental)[:, None]) / shares
                by_odds, weights = slopes * moves[..., None], first.sum() * shares + 1e-100
                gradient = events - totals * moves + by_odds @ first
                free, slopes = gradient / (totals * moves + 1e-300), slopes / (totals[..., None] + 1e-300)
                coupling = np.diag(1 / weights) + np.tensordot(by_odds, slopes, ([0, 1], [0, 1]))
                steps = free - slopes @ np.linalg.solve(coupling, np.tensordot(free, by_odds))
                steps = np.clip(steps, -2, 2)
            else:
                steps /= 4
            if abs(np.vdot(steps, gradient)) < _LEAST_GAIN:
                break
            value = max(value, float(reached))
            moves = normalised_rows(best * np.exp(steps))
        chain[:-1, :-1] = best * (1 - chain[:-1, -1:])
        return self._started(chain, best_shares)

    def keep(self, chain: Floats, kept: Floats, names: Collection[str]) -> None:
        super().keep(chain, kept, {*names, "start"} if "transitions" in names else names)


def _going(chain: Floats) -> Floats:
    """Return the transitions given that the sequence goes on. A state that is sure to end stays."""
    return normalised_rows(chain[:-1, :-1] + np.diag(~chain[:-1, :-1].any(axis=1)))


def _stationary(moves: Floats) -> tuple[Floats, Any]:
    """Return the stationary distribution, and the matrix M in its derivative, ``shares @ d(moves) @ M``.

    A rare jump to any state makes it unique.
    """
    fundamental = np.linalg.inv((1 + 1e-13) * np.eye(len(moves)) - moves + 1)
    return normalised_rows(np.maximum(fundamental.sum(axis=0), 1e-15)), fundamental
