"""The hidden Markov chain: how EM starts, estimates, splits and merges its transitions."""

from collections.abc import Collection
from math import log
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices, frozen, normalised_rows, sum_by
from psrf_hmm.models.emissions.dirichlet import MultinomialRows, blurred, ones_then, perturbed, pooling_losses
from psrf_hmm.sequences.ragged import Ragged
from psrf_hmm.trellis.inference import Expectations
from psrf_hmm.trellis.tables import Matrices

_STICKINESS = 0.98


class Transitions(MultinomialRows):
    """Transitions among k states, as a matrix of shape (k + 1, k + 1).

    The last row is the start. The last column is the end, which is 0 unless the process ``terminates``.
    With several actions, each has k rows of its own above the start.
    """

    def __init__(self, terminates: bool, n_actions: int = 1) -> None:
        self.terminates, self.n_actions = terminates, n_actions

    def _rows(self, states: Indices, k: int) -> Indices:
        """Return the rows that leave these of the k states, action by action, and then the start's."""
        return np.append(k * np.arange(self.n_actions)[:, None] + states, self.n_actions * k)

    def possible(self, n_columns: int) -> Floats:
        return ones_then(self.terminates, n_columns)

    def choices(self, sequences: Ragged) -> Codes | None:
        """Return which of several matrices leads into each step."""
        return None

    def parts(self, chain: Floats) -> tuple[Floats, Matrices, Floats | None]:
        """Return the start, the transitions and the ends, as a trellis takes them."""
        k = chain.shape[1] - 1
        return chain[-1, :k], Matrices(self._stack(chain)), chain[:k, k] if self.terminates else None

    def _stack(self, chain: Floats) -> Floats:
        return chain[None, :-1, :-1].copy()

    def of_empty(self, chain: Floats, weight: float) -> tuple[float, Floats]:
        """Return the log-likelihood and the counts of this weight of sequences that end at once."""
        counts = np.zeros(chain.shape)
        counts[-1, -1] = weight
        return weight and weight * (log(chain[-1, -1]) if chain[-1, -1] else -np.inf), counts

    def add_counts(self, counts: Floats, found: Expectations) -> None:
        """Add what the trellis found."""
        counts[-1, :-1] += found.start
        counts[:-1, :-1] = found.transitions[0]
        if self.terminates:
            counts[:-1, -1] += found.ends

    def maximise_keeping(self, counts: Floats, prior: Floats, kept: Floats, names: Collection[str]) -> Floats:
        """Do as ``maximise``, with the "start", "transitions" or "ends" among ``names`` left as in ``kept``.

        Rows sum to 1, so fixed transitions fix the ends too, and a fixed start the chance of being empty.
        """
        chain = self.maximise(counts, prior)
        if "transitions" in names:
            chain[:-1] = kept[:-1]
        elif "ends" in names:
            moves, ends = chain[:-1, :-1], kept[:-1, -1:]
            totals = moves.sum(axis=1, keepdims=True)
            shares = np.divide(moves, totals, out=np.zeros_like(moves), where=totals > 0)
            chain[:-1] = np.hstack([shares * (1 - ends), ends])
        if "start" in names:
            chain[-1] = kept[-1]
        return chain

    def random(self, sequences: Ragged, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
        """Draw positive transitions, with a probability of ending that suits the mean length."""
        arrivals = np.vstack([rng.dirichlet(np.ones(k), self.n_actions * k), np.full(k, 1 / k)])
        end = 1 / (2 + float(np.average(sequences.lengths, weights=weights))) if self.terminates else 0.0
        return self.normalised(np.column_stack([arrivals * (1 - end), np.full(len(arrivals), end)]))

    def count_path(self, sequences: Ragged, weights: Floats, states: Indices, k: int) -> Floats:
        """Return the counts of the transitions, given the state of every symbol."""
        positions = np.arange(len(states)) + np.repeat(np.arange(len(sequences)), sequences.lengths)
        sources, targets = np.full((2, sequences.n_positions), k)
        sources[positions + 1] = targets[positions] = states
        counts = sum_by(sources * (k + 1) + targets, np.repeat(weights, sequences.lengths + 1), (k + 1) ** 2)
        return counts.reshape(k + 1, k + 1) * self.possible(k + 1)

    def slowed(self, chain: Floats, share: float) -> Floats:
        """Return the chain that takes a step of ``chain`` at this share of its steps, and otherwise stays."""
        k = chain.shape[1] - 1
        stays = np.tile(np.eye(k, k + 1), (self.n_actions, 1))
        return np.vstack([share * chain[:-1] + (1 - share) * stays, chain[-1]])

    def visits(self, counts: Floats) -> Floats:
        """Return how often each state is entered."""
        return counts[:, :-1].sum(axis=0)

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Return the counts among copies of the states at ``origins``. Twins share those of their origin.

        At first the chain seldom crosses between the old twins and the new ones. That favours regimes that
        last long, which EM is slow to find but quick to give up.
        """
        k, n = counts.shape[1] - 1, len(origins)
        rows, sources = self._rows(origins, k), np.append(np.tile(np.arange(n), self.n_actions), n)
        origins, is_twin = np.append(origins, k), np.append(is_twin, False)
        shares = np.where(is_twin, 0.5, 1.0)
        shared = blurred(counts)[np.ix_(rows, origins)] * np.outer(shares[sources], shares)
        sides = is_twin * np.where(np.arange(len(origins)) < k, 1.0, -1.0)
        sticky = shared * (1 + _STICKINESS * np.outer(sides[sources], sides))
        return perturbed(sticky, is_twin | is_twin[sources, None], rng)

    def join(self, counts: Floats, copies: Floats, switches: Floats) -> Floats:
        """Return the counts among n copies of the chain, where ``switches``, (n, n), picks the next copy.

        ``copies`` holds the counts within each. They all start and end as ``counts`` does.
        """
        n, k = len(copies), counts.shape[1] - 1
        rows, columns = self._rows(np.tile(np.arange(k), n), k), np.append(np.tile(np.arange(k), n), k)
        joined = counts[np.ix_(rows, columns)] / n
        inner = copies[:, :-1, :-1].reshape(n, self.n_actions, k, k)
        joined[:-1, :-1] = np.einsum("raij,rs->arisj", inner, switches).reshape(-1, n * k)
        joined[-1, -1] = counts[-1, -1]
        return joined

    def reordered(self, chain: Floats, order: Indices) -> Floats:
        """Return the rows and columns of the states in ``order``, and those of the start and the end."""
        k = chain.shape[1] - 1
        return chain[np.ix_(self._rows(order, k), np.append(order, k))]

    def merge(self, counts: Floats, kept: Indices, gone: Indices) -> Floats:
        """Return the counts with each state of ``gone`` added to its partner in ``kept``."""
        k, counts = counts.shape[1] - 1, counts.copy()
        counts[self._rows(kept, k)[:-1]] += counts[self._rows(gone, k)[:-1]]
        counts[:, kept] += counts[:, gone]
        return self.reordered(counts, np.delete(np.arange(k), gone))

    def merge_losses(self, counts: Floats) -> tuple[Floats, Floats]:
        """Return what each pair of states loses by pooling where they come from, and where they go."""
        first, *others = map(pooling_losses, np.split(counts[:-1], self.n_actions))
        return pooling_losses(counts.T[:-1]), sum(others, first)


class ControlledTransitions(Transitions):
    """Transitions that actions drive. The data's codes are pairs, ``action * n_symbols + symbol``.

    The start is the state before the first action. A state's chance of ending is the same in the rows of all
    actions, which share its counts evenly. Where the action is not known, all are taken to be equally likely.
    """

    def choices(self, sequences: Any) -> Codes:
        """An unknown action is one more, whose matrix is the average one."""
        if sequences._actions is not None:
            return sequences._actions.codes
        taken = sequences.codes // (len(sequences.alphabet) // self.n_actions)
        return frozen(taken % (self.n_actions + 1), np.int32)

    def _stack(self, chain: Floats) -> Floats:
        stack = chain[:-1, :-1].reshape(self.n_actions, -1, chain.shape[1] - 1)
        return np.concatenate([stack, stack.mean(axis=0, keepdims=True)])

    def of_empty(self, chain: Floats, weight: float) -> tuple[float, Floats]:
        counts, joint = np.zeros(chain.shape), chain[-1, :-1] * chain[: chain.shape[1] - 1, -1]
        if not weight or not joint.any():
            return -np.inf if weight else 0.0, counts
        counts[-1, :-1] = weight * normalised_rows(joint)
        counts[:-1, -1] = np.tile(counts[-1, :-1] / self.n_actions, self.n_actions)
        return weight * log(joint.sum()), counts

    def add_counts(self, counts: Floats, found: Expectations) -> None:
        moves = found.transitions[:-1] + found.transitions[-1] / self.n_actions
        ends = np.tile(found.ends / self.n_actions, self.n_actions)
        super().add_counts(
            counts, found._replace(transitions=moves.reshape(1, -1, len(found.ends)), ends=ends)
        )

    def normalised(self, table: Floats) -> Floats:
        if not self.terminates:
            return normalised_rows(table)
        by_state = normalised_rows(table[:-1].reshape(self.n_actions, -1, table.shape[1]).sum(axis=0))
        ends = np.append(np.tile(by_state[:, -1], self.n_actions), 0.0)[:, None]
        # A state that is sure to end has no other counts.
        totals = np.maximum(table[:, :-1].sum(axis=1, keepdims=True), 1e-300)
        return np.hstack([table[:, :-1] / totals * (1 - ends), ends])

    def count_path(self, sequences: Ragged, weights: Floats, states: Indices, k: int) -> Floats:
        """The state before a first step is not given, so the state after it stands in as the start."""
        taken, start = self.choices(sequences), self.n_actions * k
        rows = np.where(taken < self.n_actions, taken * k + np.roll(states, 1), -1)
        rows[sequences.offsets[:-1][sequences.lengths > 0]] = start
        known, shares = rows >= 0, np.repeat(weights, sequences.lengths)
        counts = sum_by((rows * (k + 1) + states)[known], shares[known], (start + 1) * (k + 1))
        return counts.reshape(start + 1, k + 1)
