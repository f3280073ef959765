"""The hidden Markov chain: how EM starts, estimates, splits and merges its transitions."""

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices, sum_by
from psrf_hmm.learning.em.multinomial import MultinomialRows, blurred, perturbed, pooling_losses
from psrf_hmm.sequences.ragged import Sequences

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
        return np.append(np.ones(n_columns - 1), self.terminates)

    def random(self, sequences: Sequences, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
        """Draw positive transitions, with a probability of ending that suits the mean length."""
        arrivals = np.vstack([rng.dirichlet(np.ones(k), self.n_actions * k), np.full(k, 1 / k)])
        end = 1 / (2 + float(np.average(sequences.lengths, weights=weights))) if self.terminates else 0.0
        return np.column_stack([arrivals * (1 - end), np.full(len(arrivals), end)])

    def count_path(self, sequences: Sequences, weights: Floats, states: Indices, k: int) -> Floats:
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

    def merge(self, counts: Floats, kept: Indices, gone: Indices) -> Floats:
        """Return the counts with each state of ``gone`` added to its partner in ``kept``."""
        k, counts = counts.shape[1] - 1, counts.copy()
        counts[self._rows(kept, k)[:-1]] += counts[self._rows(gone, k)[:-1]]
        counts[:, kept] += counts[:, gone]
        stays = np.delete(np.arange(k + 1), gone)
        return counts[self._rows(stays[:-1], k)][:, stays]

    def merge_losses(self, counts: Floats) -> tuple[Floats, Floats]:
        """Return what each pair of states loses by pooling where they come from, and where they go."""
        first, *others = map(pooling_losses, np.split(counts[:-1], self.n_actions))
        return pooling_losses(counts.T[:-1]), sum(others, first)
