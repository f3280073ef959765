"""The E-step: the expected counts of the training data under an HMM.

It puts a model and the data together as a trellis. The emissions give the likelihoods, and turn the
posteriors that come back into their own statistics. A known state has a likelihood of 0 in every other state,
so that EM maximises the joint likelihood of the data and of the states that are known.
"""

from collections.abc import Callable
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices, frozen
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.learning.sources.base import Partition, Source
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Ragged
from psrf_hmm.trellis.inference import expectations, log_probs
from psrf_hmm.trellis.layout import Steps
from psrf_hmm.trellis.tables import Table, Trellis

Expect = Callable[[Parameters], tuple[float, Counts]]


class EStep:
    """The E-step on one set of weighted sequences, prepared once and then run for many models."""

    def __init__(self, family: Family, sequences: Ragged, weights: Floats, n_threads: int = 1) -> None:
        self.family, self._weights, self._n_threads = family, weights, n_threads
        self._seen = family.transitions.read(sequences, weights)
        lengths, terminates = sequences.lengths, family.transitions.terminates
        self.n_steps, self.n_events = self._seen.layout.n_steps, float(weights @ (lengths + terminates))
        self._codes, self._values, log_base = family.emissions.encode(sequences)
        self._log_base = 0.0 if log_base is None else float(weights.repeat(lengths) @ log_base)
        self._known: Any = None if sequences._states is None else sequences._states.codes
        self._paired: Any = None
        if self._known is not None and self._codes is not None:
            # Each pair of a code and a known state gets a new code, by which both are then looked up.
            base = int(self._known.max(initial=0)) + 2
            keys = (self._codes + np.int64(1)) * base + self._known + 1
            keys, codes = np.unique(keys, return_inverse=True)
            self._codes = frozen(codes, np.int32)
            self._paired, self._known = keys // base - 1, keys % base - 1
        self._checked_size = 0

    def seconds(self, k: int) -> float:
        """Return the nominal time of an iteration with k states. It depends on sizes alone."""
        transitions, emissions = self.family
        tables = 8e4 + 20 * k * (k * transitions.n_planes + emissions.width)
        rows = getattr(self._seen.placed, "rows", None)
        tables += k * k * transitions.work * (self.n_steps if rows is None else len(rows))
        tables += k * getattr(emissions, "work", 0) * max(map(len, self._values), default=0)
        for values in self._values:
            tables += 5e4 + k * (2 * len(values) + 0.5 * values.size)
        return 1e-9 * (self.n_steps * (9 + 0.5 * k + 0.085 * k * k) + tables)

    def check_size(self, n_states: int) -> None:
        """Refuse a model that would not fit in memory."""
        if n_states > self._checked_size:
            self.family.check_size(n_states, self.n_steps, self._n_threads)
            self._checked_size = n_states

    def log_likelihood(self, model: Parameters) -> float:
        """Return the weighted log-likelihood alone, in a third of the time of ``expect``."""
        trellis = self._trellis(model)
        rest, _ = self.family.transitions.of_empty(model.transitions, self._seen, trellis)
        return float(self._weights @ log_probs(trellis, self._n_threads)) + rest + self._log_base

    def expect(self, model: Parameters) -> tuple[float, Counts]:
        """Return the weighted log-likelihood and the expected counts, which mean nothing if it is -inf."""
        transitions, emissions = self.family
        emitted = None if self._codes is not None else partial(self._block_counts, model.emissions)
        trellis, moved = self._trellis(model), transitions.summariser(model.transitions, self._seen)
        found = expectations(trellis, self._n_threads, emitted, moved)
        rest, moves = transitions.of_empty(model.transitions, self._seen, trellis)
        value = found.log_likelihood + rest + self._log_base
        if not (self.n_steps and isfinite(value)):
            nothing = Counts(moves, np.zeros((model.n_states, emissions.width)))
            return value if isfinite(value) else -np.inf, nothing
        transitions.add_counts(moves, found, model.transitions, self._seen)
        counts = found.emissions
        if self._paired is not None:
            counts = np.zeros((self._n_codes + 1, model.n_states))  # The last row is for a gap.
            np.add.at(counts, self._paired, found.emissions)
            counts = counts[:-1]
        counts = counts if emitted else emissions.statistics(model.emissions, self._values, counts)
        return value, Counts(moves, counts)

    def _trellis(self, model: Parameters) -> Trellis:
        self.check_size(model.n_states)
        transitions, (chain, table) = self.family.transitions, model
        likelihoods = partial(self._block_logs, table) if self._codes is None else self._table(table)
        return transitions.trellis(chain, self._seen, likelihoods, self._codes)

    def _table(self, parameters: Floats) -> Table:
        table = self.family.emissions.tabulate(parameters, self._values)
        if self._paired is None:
            return table
        self._n_codes, k = table.values.shape
        never, sure = (-np.inf, 0.0) if table.are_logs else (0.0, 1.0)
        rows = np.vstack([table.values, np.full(k, sure)])[self._paired]
        return Table(np.where(_ruled_out(self._known, k).T, never, rows), table.are_logs)

    def _block_logs(self, table: Floats, steps: Steps) -> Floats:
        logs = self.family.emissions.log_densities(table, [values[steps] for values in self._values])
        if self._known is not None:
            logs[_ruled_out(self._known[steps], len(table))] = -np.inf
        return logs

    def _block_counts(self, table: Floats, steps: Steps, posteriors: Floats) -> Floats:
        return self.family.emissions.statistics(table, [values[steps] for values in self._values], posteriors)


def _ruled_out(known: Indices, k: int) -> Flags:
    """Mark the states that each of n steps cannot be in: shape (k, n)."""
    return (known != np.arange(k)[:, None]) & (known != GAP)


def over_partitions(family: Family, data: Source, convert: Callable[[Any], Ragged], n_threads: int) -> Expect:
    """Return ``EStep.expect`` for data in partitions, each ``convert``-ed. Only models and counts travel."""
    return partial(data.prepared(_prepare, family, convert, n_threads), EStep.expect, _add)


def _prepare(part: Partition, family: Family, convert: Callable[[Any], Ragged], n_threads: int) -> EStep:
    return EStep(family, convert(part.sequences), part.weights, n_threads)


def _add(parts: list[tuple[float, Counts]]) -> tuple[float, Counts]:
    values, counts = zip(*parts, strict=True)
    return sum(values), Counts(*(np.sum(tables, axis=0) for tables in zip(*counts, strict=True)))
