"""The E-step: the expected counts of the training data under an HMM.

The sequences are merged into trees of prefixes, so that the work on a shared prefix is done once, and long
ones are cut into pieces. The kernel sees only transitions and a row of likelihoods for each code.
``Emissions`` makes those rows, and turns the posteriors that come back into its own statistics.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.kernels.hmm.em import BLOCK, RUN_NODES, sweep
from psrf_hmm.kernels.simd.level_edges import diagonals_of
from psrf_hmm.kernels.simd.level_writer import N_SCALES
from psrf_hmm.kernels.simd.rows import zero_rows
from psrf_hmm.kernels.simd.vector_writer import LANES
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.learning.em.forests import Forest, Pieces, short_and_long
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.ragged import Sequences

_COPIES_OF_MODEL = 24
_COPIES_OF_SEAMS = 8

_Scratch = tuple[Indices, Codes, Floats, Floats, Floats, Floats]  # The first fields of ``Work``.


class Tables(NamedTuple):
    """A model as ``kernels.hmm.em`` reads it."""

    ones: int
    stop: int
    moves: Floats
    moves_back: Floats
    edges: int | Indices
    edges_back: int | Indices
    emissions: Floats


class Work(NamedTuple):
    """What ``kernels.hmm.em`` writes to: a thread's scratch, a forest's seams, and the results."""

    runs: Indices
    zeros: Codes
    forward: Floats
    scales: Floats
    level_rows: Floats
    backward: Floats
    entering: Floats
    returning: Floats
    log_likelihoods: Floats
    move_sums: Floats
    emitted: Floats


class Call(NamedTuple):
    """Some visits to the spans of a forest, which one thread makes."""

    forest: Forest
    visits: Indices
    thread: int
    model: Parameters


class _Found(NamedTuple):
    """The rows of ``sums`` are those of the transitions, the start, the stop, and the emissions' table."""

    log_likelihood: float
    sums: Floats


class EStep:
    """The E-step on one set of weighted sequences, prepared once and then run for many models."""

    def __init__(self, family: Family, sequences: Sequences, weights: Floats, n_threads: int = 1) -> None:
        self.family = family
        self.terminates, self.n_symbols = bool(sequences.terminates), len(sequences.alphabet)
        self.empty_weight = float(weights[sequences.lengths == 0].sum()) * self.terminates
        self.n_events = float(weights @ (sequences.lengths + self.terminates))
        short, long = short_and_long(sequences, weights)
        self._short = Forest(sequences, short)
        self._pieces = Pieces(sequences, long) if len(long.starts) else None
        self._forests = [self._short, *([self._pieces.inner, self._pieces.last] if self._pieces else [])]
        self.n_nodes = sum(forest.n_nodes for forest in self._forests)
        self._n_threads = max(min(n_threads, max(forest.n_trees for forest in self._forests)), 1)
        self._scratches: dict[int, _Scratch] = {}
        self._breadth = max(BLOCK, *(forest.breadth for forest in self._forests))
        self._largest_span = max(forest.largest_span for forest in self._forests)
        self._checked_size = 0

    @property
    def n_statistics(self) -> int:
        """How many numbers are counted for the emissions of each state."""
        return self.n_symbols

    def emission_nanoseconds(self, n_states: int) -> float:
        """Return the nominal time that an iteration spends on emissions, outside the pass over the trees."""
        return 20 * n_states * self.n_symbols

    def check_size(self, n_states: int) -> None:
        """Refuse a model whose E-step would not fit in memory."""
        model = n_states * self.family.transitions.n_actions + self.n_statistics
        rows = self._n_threads * (self._rows_per_thread() + model) + _COPIES_OF_MODEL * model
        rows += _COPIES_OF_SEAMS * sum(forest.n_roots for forest in self._forests)
        check_memory(
            8 * (n_states + LANES) * rows, f"EM with {n_states:,} states", "Use fewer states or jobs."
        )

    def log_likelihood(self, model: Parameters) -> float:
        """Return the weighted log-likelihood alone, in a third of the time of ``expect``."""
        return self._run(model, False)[0]

    def expect(self, model: Parameters) -> tuple[float, Counts]:
        """Return the weighted log-likelihood and the expected counts, which mean nothing if it is -inf."""
        k, start = model.n_states, len(model.transitions) - 1
        with np.errstate(over="ignore"):
            log_likelihood, sums = self._run(model, True)
        moves = np.zeros((start + 1, k + 1))
        moves[:, :k], moves[:k, k] = sums[: start + 1, :k], sums[start + 1, :k]
        moves[model.transitions == 0] = 0.0  # The sums may have overflowed there.
        moves *= model.transitions
        moves[start, k] = self.empty_weight
        return log_likelihood, Counts(moves, self._emission_counts(model, sums[start + 2 : -1, :k]))

    def _emission_table(self, model: Parameters) -> Floats:
        """Return the likelihood of each code in each state."""
        return self.family.emissions.likelihoods(model.emissions)

    def _emission_counts(self, model: Parameters, sums: Floats) -> Floats:
        """Return the emissions' statistics, given what the sweeps summed for each row of that table."""
        return self.family.emissions.counts(sums)

    def _backward_rows(self) -> int:
        return self._breadth + RUN_NODES

    def _rows_per_thread(self) -> int:
        """Return how many rows, each with a number for every state, a thread works on."""
        return self._largest_span + self._breadth + self._backward_rows()

    def _sweep(self, call: Call, tables: Tables, work: Work) -> None:
        sweep(*(call.visits, *call.forest.trees, *tables, *work))

    def _run(self, model: Parameters, wants_counts: bool) -> tuple[float, Floats]:
        k, m = model.n_states, len(model.transitions) - 1  # With actions, there are k rows for each.
        if k != self._checked_size:
            self.check_size(k)
            self._checked_size = k
            self._scratches.clear()
        padded = zero_rows(2 * m + 4 + self.n_symbols, k)
        moves, moves_back, likelihoods = padded[: m + 2], padded[m + 2 : 2 * m + 2], padded[2 * m + 3 :]
        start, chain = padded[2 * m + 2], model.transitions[:m, :k]
        moves[:m, :k], moves[m, :k], moves[-1, :k] = chain, 1.0, model.transitions[:k, k]
        moves_back.reshape(m // k, k, -1)[..., :k] = chain.reshape(-1, k, k).swapaxes(1, 2)
        likelihoods[:-1, :k], likelihoods[-1, :k] = self._emission_table(model), 1.0
        start[:k] = model.transitions[m, :k]
        tables = Tables(m, m + self.terminates, moves, moves_back, k, k, likelihoods)
        ahead, back = (diagonals_of(chain), diagonals_of(chain.T)) if m == k else (None, None)
        if ahead and back:
            ahead.pack(moves[:k])
            back.pack(moves_back)
            tables = tables._replace(edges=ahead.edges, edges_back=back.edges)

        total, sums = self._from_start(self._short, model, tables, start, wants_counts)
        if self._pieces:
            more = self._in_pieces(self._pieces, model, tables, start, wants_counts)
            total, sums = total + more.log_likelihood, sums + more.sums
        if ahead and back:
            ahead.unpack(sums[:k])
        if self.empty_weight:
            total += (
                self.empty_weight * np.log(model.transitions[k, k]) if model.transitions[k, k] else -np.inf
            )
        return (total, sums) if math.isfinite(total) else (-np.inf, np.zeros_like(sums))

    def _from_start(
        self, forest: Forest, model: Parameters, tables: Tables, start: Floats, goes_up: bool
    ) -> _Found:
        seams = _new_seams(forest, start)
        found = self._visit(forest, model, tables, seams, goes_up)
        found.sums[tables.ones] = seams[1, : forest.n_roots].sum(axis=0)
        return found

    def _in_pieces(
        self, pieces: Pieces, model: Parameters, tables: Tables, start: Floats, goes_up: bool
    ) -> _Found:
        n_cuts, any_state = pieces.inner.n_roots, tables.moves[tables.ones]

        def guess(entering: Floats) -> Floats:
            seams = _new_seams(pieces.overlap(is_before=True), entering)
            self._visit(pieces.overlap(is_before=True), model, tables, seams, False)
            return seams[0, n_cuts:]

        while pieces.are_worth_a_try():
            guessed = guess(any_state)
            # A second start shows most overlaps that are too short, at a small share of the cost.
            if not (pieces.is_trusted or pieces.accept(guessed, guess(any_state * any_state.cumsum()))):
                continue
            after = np.stack([guessed, np.zeros_like(guessed)])
            if goes_up:
                endless = tables._replace(stop=tables.ones)
                self._visit(pieces.overlap(is_before=False), model, endless, after, True)
            roots = np.tile(start, (n_cuts + pieces.last.n_roots, 1))
            roots[pieces.after_cuts] = guessed
            inner, last = _new_seams(pieces.inner, start), _new_seams(pieces.last, roots[n_cuts:])
            inner[0, :n_cuts], inner[1, n_cuts:] = roots[:n_cuts], after[1]
            total, sums = self._visit(pieces.inner, model, tables, inner, goes_up)
            rest = self._visit(pieces.last, model, tables, last, goes_up)
            returned = np.vstack([inner[1, :n_cuts], last[1]])
            found = inner[0, n_cuts:]
            if goes_up:  # What returns to a state that cannot be reached does not matter.
                is_reached = guessed > 0
                guessed = np.vstack([guessed, after[1] * is_reached])
                found = np.vstack([found, returned[pieces.after_cuts] * is_reached])
            if pieces.accept(guessed, found):
                sums += rest.sums
                sums[tables.ones] = returned[pieces.firsts].sum(axis=0)
                return _Found(total + rest.log_likelihood, sums)
        return self._from_start(pieces.whole, model, tables, start, goes_up)

    def _prepare(self, forest: Forest) -> None:
        """Do what is needed before any thread visits this forest."""

    def _visit(
        self, forest: Forest, model: Parameters, tables: Tables, seams: Floats, goes_up: bool
    ) -> _Found:
        k, n_moves, values = model.n_states, len(tables.moves), np.zeros(len(forest.spans))
        self._prepare(forest)
        if forest.breadth > self._breadth or forest.largest_span > self._largest_span:  # It was made later.
            self._breadth = max(self._breadth, forest.breadth)
            self._largest_span = max(self._largest_span, forest.largest_span)
            self._scratches.clear()
        plan = forest.plan(k, goes_up, self._n_threads)
        sums = [zero_rows(n_moves + len(tables.emissions), k) for _ in plan[0]]

        def visit(share: tuple[int, Indices]) -> None:
            thread, visits = share
            results = seams[0], seams[1], values, sums[thread][:n_moves], sums[thread][n_moves:]
            self._sweep(
                Call(forest, visits, thread, model), tables, Work(*self._scratch(thread, k), *results)
            )

        for calls_at_once in plan:
            map_threads(visit, enumerate(calls_at_once), len(calls_at_once))
        return _Found(sum(values.tolist()), sum(sums[1:], sums[0]))

    def _scratch(self, thread: int, k: int) -> _Scratch:
        if thread not in self._scratches:
            self._scratches[thread] = (
                np.zeros(self._largest_span, np.int64),
                np.zeros(self._largest_span, np.int32),
                zero_rows(self._largest_span, k),
                np.zeros((self._largest_span, N_SCALES)),
                zero_rows(self._breadth + 1, k),
                zero_rows(self._backward_rows(), k),
            )
        return self._scratches[thread]


# Prepares an E-step, given what ``EStep`` takes.
NewEStep = Callable[[Family, Sequences, Floats, int], EStep]


def _new_seams(forest: Forest, roots: Floats) -> Floats:
    """Return the vectors that enter and those that return, given what enters the roots."""
    seams = np.zeros((2, forest.n_seams, roots.shape[-1]))
    seams[0, : forest.n_roots] = roots
    return seams
