"""Training large automata and HMMs with few edges, by stepwise EM whose M-step thins them.

Here the end is one more symbol of an endless chain. So the state that is entered decides whether the sequence
ends, and an automaton need not learn that again for every edge.
"""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from math import ceil, isqrt
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats, frozen, normalised_rows
from psrf_hmm.kernels.hmm.beam import beam_counts
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.learning.em.designs import Cells
from psrf_hmm.learning.em.driven import DrivenTransitions
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.learning.em.iterate import AcceleratedEM, Fit, by_score
from psrf_hmm.learning.em.search import MOST_STATES, PIECE, in_pieces
from psrf_hmm.learning.em.split_merge import prune, split
from psrf_hmm.learning.em.starts import Starts, predictive_states
from psrf_hmm.learning.em.symbols import SymbolEmissions, model_of
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.driven.terms import Terms
from psrf_hmm.models.hidden.driven import after_symbols
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import as_rows, tallied
from psrf_hmm.sequences.splitting import Weighted
from psrf_hmm.state import LastSymbols

_DISCOUNT, _SHARE_THINNED = 0.3, 0.3
_BATCH_PRIOR, _BATCH_STEPS, _BATCH_SYMBOLS = 5.0, (20, 800), 4000
_FIRST_STATES, _MOST_EDGES = 96, 400_000
_WAYS = 0.0, 0.5, 1.5  # Start with so many times the best run's states. At 0, split them instead.
_LEAST_GROWTH = 3e-4  # nats per event
_ITERATIONS, _POLISH_SECONDS = (3, 10), 1.0


class _Thinning(Family):
    def maximise(self, counts: Counts, prior: Counts, kept: Any = None, names: Any = ()) -> Parameters:
        """Take a little from each count, and nearly all of a small one, as a variational M-step does."""
        return super().maximise(Counts(*(part * part / (part + _DISCOUNT) for part in counts)), prior)

    def optimism(self, counts: Counts) -> float:
        """The edges that survive were chosen for their fit, so they cost about twice as much."""
        return 2 * super().optimism(counts)


class _LastSymbol(Cells):
    def read(self, data: Any) -> Any:
        return after_symbols(np.arange(self.n_tables, dtype=np.int32), data)


def family_of(alphabet: Alphabet, is_automaton: bool, terminates: bool = False) -> Family:
    """Return the family of ``BaumWelch``, or of its ``transition_f=LastSymbols(1)``, with an end to emit."""
    n, chain = len(alphabet), Transitions(terminates)
    if is_automaton:
        each = Sequences(np.arange(n), [0, n], alphabet)
        terms = Terms.bind(LastSymbols(1), each, np.arange(n) + 1, "transition_f", as_cells=True)
        chain = DrivenTransitions(terminates, _LastSymbol(n + 1, False, terms, "transition_f"), Cells())
    return _Thinning(chain, SymbolEmissions(n + 1))


class BeamEStep(EStep):
    """The E-step of ``beam_counts``, on sequences from ``with_end``."""

    def __init__(self, family: Family, sequences: Sequences, weights: Floats) -> None:
        self.family, self._sequences, self._weights = family, sequences, frozen(weights)
        self.n_steps, self.n_events = len(sequences.codes), float(weights @ sequences.lengths)
        self._rows_a_step = 20.0

    def seconds(self, k: int) -> float:
        tables = 1e5 + 15 * k * (k * self.family.transitions.n_tables + self.family.emissions.width)
        return 1e-9 * (self.n_steps * (30 + k + self._rows_a_step * (2 + k / 25)) + tables)

    def expect(self, model: Parameters) -> tuple[float, Counts]:
        (chain, emissions), k, data = model, model.n_states, self._sequences
        moves, codes = chain[:-1, :-1].reshape(-1, k, k), data.codes % np.int32(emissions.shape[1] + 1)
        parts = (
            chain[-1:, :-1],
            chain[:-1, :-1],
            moves.mT.reshape(-1, k),
            np.vstack([emissions.T, np.ones(k)]),
        )
        started, moved, emitted = (zero_rows(len(parts[at]), k) for at in (0, 2, 3))
        rows: Any = tuple(map(padded, parts))
        steps = codes, np.minimum(codes, len(moves) - 1) * k, data.offsets, self._weights
        work = zero_rows(data.lengths.max(), k), zero_rows(3, k), np.empty(k, np.int64)
        value, n_read = beam_counts(steps, rows, (started, moved, emitted), *work)
        counts, self._rows_a_step = np.zeros(chain.shape), n_read / self.n_steps
        counts[:-1, :-1] = (moved[:, :k].reshape(moves.shape).mT * moves).reshape(-1, k)
        counts[-1, :-1] = started[0, :k]
        return value, Counts(counts, emitted[:-1, :k].T)


def with_end(sequences: Sequences, weights: Floats) -> Weighted:
    """Return endless pieces of the sequences, in which an end is the code after the last symbol's."""
    n, offsets = len(sequences.alphabet), sequences.offsets
    codes = np.insert(sequences.codes, offsets[1:], n if sequences.terminates else GAP)
    return in_pieces(Sequences(codes, offsets + np.arange(len(offsets)), range(n + 1), False), weights, PIECE)


def thinned_runs(
    closed_form: SequenceModel, data: Weighted, is_automaton: bool, seconds: float, rng: np.random.Generator
) -> Iterator[tuple[tuple[Counts, Counts], float]]:
    """Yield runs without end: the counts after and before merging, and the nominal seconds that it took.

    A run spends about ``seconds`` on mini-batches, and then merges its spare states. After the first, it
    splits the states of the best run, or starts afresh with fewer or more, in the same way while that gains.
    """
    family, ended = family_of(data.sequences.alphabet, is_automaton), with_end(*data)
    em, (chain, emissions) = AcceleratedEM(BeamEStep(family, *ended)), family
    most = min(isqrt(_MOST_EDGES // chain.n_tables), MOST_STATES)
    k = min(int(np.clip(300 * seconds, 0, em.e_step.n_events**0.5 / 3)) + 6, _FIRST_STATES, most)
    size = max(_BATCH_SYMBOLS, k * (k * chain.n_tables + emissions.width) // 16)
    batches = [em.e_step]
    if (n_batches := min(em.e_step.n_steps // size, len(ended.weights) // 4)) > 1:
        rows, weights = as_rows(ended.as_one)._without_weights()  # A heavy row would swamp its batch.
        parts = np.array_split(rng.permutation(len(rows)), n_batches)
        batches = [BeamEStep(family, *tallied(rows[part], weights[part])) for part in parts]
    starts = Starts(Family(chain, SymbolEmissions(emissions.width - 1)), *in_pieces(*data, PIECE // 4), rng)
    view, ways = partial(predictive_states, closed_form, is_automaton=is_automaton), cycle(_WAYS)
    best, way = None, 0.0
    while True:
        if best and not way:
            counts = split(family, best.counts, min(ceil(best.n_states / 2), most - best.n_states), rng)
        else:
            moves, emitted = next(starts.thorough(min(ceil(way * best.n_states), most) if best else k, view))
            counts = Counts(100 * moves, 100 * np.column_stack([emitted, emitted.mean(axis=1)]))
        n_steps = int(np.clip(seconds / batches[0].seconds(counts.n_states), *_BATCH_STEPS))
        pseudocount = _BATCH_PRIOR / counts.n_states / chain.n_tables**0.5
        prior = Counts(
            pseudocount * chain.possible(counts.n_states + 1), family.pooled_prior(counts, _BATCH_PRIOR)[1]
        )
        # Thinning comes late, since an edge that has gone seldom comes back.
        for em.family, share in (Family(*family), 1 - _SHARE_THINNED), (family, _SHARE_THINNED):
            counts = em.run_on_batches(counts, batches, int(share * n_steps), prior)
        fit = prune(em, whole := _iterated(em, counts), ceil(counts.n_states / 4), 3 * seconds)
        yield (fit.counts, whole.counts), em.spent
        if not best or fit.score < best.score + _LEAST_GROWTH * em.e_step.n_events:
            way = next(ways)
        if not best and 2 * fit.n_states < k:  # It had states to spare, so splitting cannot help yet.
            way = next(ways)
        best, em.spent = max(best or fit, fit, key=by_score), 0.0


def _iterated(em: AcceleratedEM, counts: Counts) -> Fit:
    return em.resume(counts, int(np.clip(_POLISH_SECONDS / em.cost(counts.n_states), *_ITERATIONS)), 0.0)


def thinned_model(counts: Counts, sequences: Sequences, weights: Floats | None = None) -> SequenceModel:
    """Return the model of a run's counts, after more iterations on the sequences if they have weights."""
    is_automaton = len(counts.transitions) > counts.n_states + 1
    family = Family(*family_of(sequences.alphabet, is_automaton, bool(sequences.terminates)))
    endless = family_of(sequences.alphabet, is_automaton)
    if weights is not None:
        counts = _iterated(AcceleratedEM(BeamEStep(endless, *with_end(sequences, weights))), counts).counts
    chain, emissions = family.maximise(counts, endless.learned_prior(counts))
    if sequences.terminates:
        chain = np.column_stack([chain[:, :-1] * (1 - emissions[:, -1]), chain[:, :-1] @ emissions[:, -1]])
    return model_of(family, Parameters(chain, normalised_rows(emissions[:, :-1])), sequences.alphabet)
