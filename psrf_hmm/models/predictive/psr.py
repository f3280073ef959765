"""The predictive state representation, with or without a partial state f."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.errors import Argument, InputError, StateFunctionError
from psrf_hmm.kernels.features import EMPTY_PROGRAM
from psrf_hmm.kernels.psr.filtering import (
    RAW,
    Filter,
    condition,
    condition_with_f,
    draw,
    run_filter,
    weigh_events,
)
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.kernels.simd.vector_writer import LANES
from psrf_hmm.limits import memory_limit
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.stepping import MOST_STEPS, last_positions
from psrf_hmm.models.stream import Stream
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.convert import as_history
from psrf_hmm.sequences.ragged import Sequences

_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Smoothing:
    """What keeps the filter of a learned model safe.

    Attributes
    ----------
    frequencies : ndarray of shape (n_events,)
        The smoothed frequency u of each event, never 0.
    fallbacks : ndarray of shape (n_symbols, n_updated)
        The mean updated state after each symbol.
    floor : float
        The prediction is ``max(raw, 0) + floor * u``, normalised.
    damping : float
        The update counts the fallback state as if it had the raw weight ``damping * u``.
    """

    frequencies: Floats
    fallbacks: Floats
    floor: float
    damping: float


class PredictiveState(NamedTuple):
    """The state ``b`` and the running state of f."""

    vector: Floats
    f_state: Any = None


class FilterRun(NamedTuple):
    """What ``kernels.predictive.run_filter`` found."""

    hits: Floats
    totals: Floats
    guesses: Codes
    states: Floats
    finals: Floats
    last: Floats
    n_repairs: int


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view


class PredictiveStateModel(SequenceModel):
    """A PSR or PSR-f: what ``PSR``, ``PSRF``, ``to_psr`` and ``to_psrf`` produce.

    The state is ``b = [q; 0] + [0; Wᵀf(h)]``. The raw weights of the next event are ``readout @ b``,
    and symbol o updates q to ``operators[o] @ b / (readout[o] @ b)``.

    Parameters
    ----------
    alphabet : iterable of labels
    terminates : bool
    start : array of shape (n_updated,)
    operators : array of shape (n_symbols, n_updated, rank)
    readout : array of shape (n_events, rank)
    projection : Projection, optional
        The part of the state that comes from f.
    smoothing : Smoothing, optional
        Without it the filter is exact, and an event with no weight is impossible.
    n_relevant : int, optional
        How many directions of f are used; by default the width of the projection.

    Examples
    --------
    >>> coin = PredictiveStateModel("ht", False, [1.0], [[[0.25]], [[0.75]]], [[0.25], [0.75]])
    >>> coin.predict_next("hh")
    array([0.25, 0.75])
    """

    def __init__(
        self,
        alphabet: Iterable[Hashable],
        terminates: bool,
        start: ArrayLike,
        operators: ArrayLike,
        readout: ArrayLike,
        *,
        projection: Projection | None = None,
        smoothing: Smoothing | None = None,
        n_relevant: int | None = None,
    ) -> None:
        self.alphabet_ = alphabet if isinstance(alphabet, Alphabet) else Alphabet(alphabet)
        self.terminates_ = bool(terminates)
        self.projection = projection
        self.smoothing = smoothing
        self._filter = self._build_filter(start, operators, readout)
        self.rank_ = self._filter.readout.shape[0]
        self.n_relevant_ = self._filter.f_weights.shape[1] if n_relevant is None else n_relevant

    def _build_filter(self, start: ArrayLike, operators: ArrayLike, readout: ArrayLike) -> Filter:
        start, operators = np.array(start, float), np.asarray(operators, float)
        readout = np.asarray(readout, float).T
        n_symbols, n_events = len(self.alphabet_), len(self.alphabet_) + self.terminates_
        columns, weights = np.zeros(0, np.int64), np.zeros((0, 0))
        if self.projection is not None:
            columns, weights = self.projection.columns.copy(), self.projection.weights.copy()
        if self.smoothing is None:
            frequencies, fallbacks = np.full(n_events, 1 / n_events), np.tile(start, (n_symbols, 1))
            floor, damping, zero = 0.0, 0.0, _ROUNDING
        else:
            frequencies, fallbacks = np.array(self.smoothing.frequencies, float), self.smoothing.fallbacks
            floor, damping, zero = float(self.smoothing.floor), float(self.smoothing.damping), 0.0
        rank = len(readout)
        if (
            (operators.shape, readout.shape) != ((n_symbols, len(start), rank), (rank, n_events))
            or (frequencies.shape, fallbacks.shape) != ((n_events,), (n_symbols, len(start)))
            or len(columns) != len(weights)
            or max(len(start), weights.shape[1]) > rank
        ):
            raise InputError(
                f"The parameters do not fit together: start {start.shape}, operators {operators.shape}, "
                f"readout {readout.T.shape} and f weights {weights.shape}, for {n_events} events."
            )
        if not all(np.isfinite(part).all() for part in (start, operators, readout, weights, fallbacks)):
            raise InputError("The parameters hold NaN or infinity. Lower the rank, or rescale f.")
        after_gap = frequencies[:n_symbols] @ fallbacks / frequencies[:n_symbols].sum()
        moves = zero_rows((n_symbols + 1) * rank, len(start))
        stack = moves.reshape(n_symbols + 1, rank, moves.shape[1])[:, :, : len(start)]
        stack[:-1], stack[-1] = operators.mT, operators.sum(axis=0).T
        tables = moves, padded(readout), padded(np.vstack([fallbacks, after_gap]))
        return Filter(start, *tables, columns, weights, frequencies, floor, damping, zero)

    @property
    def start(self) -> Floats:
        """The updated part of the first state, of shape (n_updated,)."""
        return _read_only(self._filter.start)

    @property
    def operators(self) -> Floats:
        """``B_o``, of shape (n_symbols, n_updated, rank)."""
        return _read_only(self._filter.operators)

    @property
    def readout(self) -> Floats:
        """``β_o``, of shape (n_events, rank)."""
        return _read_only(self._filter.readout.T)

    @property
    def n_parameters_(self) -> int:
        model = self._filter
        return model.start.size + model.operators.size + model.readout.size + model.f_weights.size

    def _smoothed(self, frequencies: Floats, floor: float, damping: float) -> "PredictiveStateModel":
        """Return the same operators, without copying them, under another safe filter."""
        changed = copy.copy(self)
        changed.smoothing = Smoothing(frequencies, _read_only(self._filter.fallbacks[:-1]), floor, damping)
        changed._filter = self._filter._replace(
            frequencies=np.array(frequencies), floor=float(floor), damping=float(damping), zero=0.0
        )
        return changed

    def raw_weights(self, history: Any = ()) -> Floats:
        """Return the weights of the next event before any repair, of shape (n_events,).

        They may be negative, and need not sum to 1.
        """
        return self._states(as_history(history, self.alphabet_))[-1] @ self._filter.readout

    def initial_state(self) -> PredictiveState:
        vector = np.zeros(self.rank_)
        vector[: len(self._filter.start)] = self._filter.start
        return self._with_f(vector, None if self.projection is None else self.projection.f.initial())

    def next_distribution(self, state: PredictiveState) -> Floats:
        model = self._filter
        return weigh_events(model.weighing, self._work_on(state), model.zero, model.floor, model.frequencies)

    def advance(self, state: PredictiveState, symbol: Hashable) -> PredictiveState:
        return self._condition(state, self.alphabet_.code(symbol))

    def _advance_gap(self, state: PredictiveState) -> PredictiveState:
        return self._condition(state, GAP)

    def _condition(self, state: PredictiveState, code: int) -> PredictiveState:
        work, f_state = self._work_on(state), state.f_state
        self._conditioner(work)(code)
        if self.projection is not None and code != GAP:
            f_state = self.projection.f.update(f_state, self.alphabet_[code])
        return self._with_f(work[0, : self.rank_], f_state)

    def _conditioner(self, work: Floats) -> partial[None]:
        model = self._filter
        tables = model.moves, model.weighing, model.resets, model.frequencies
        return partial(condition, *tables, model.damping, model.zero, work)

    def _work_on(self, state: PredictiveState) -> Floats:
        if np.shape(state.vector) != (self.rank_,):
            raise InputError(
                "This state is not one of this model. Begin with initial_state(), and use advance."
            )
        work = np.empty((RAW + 1, max(self._filter.weighing.shape) + LANES))
        work[0, : self.rank_] = state.vector
        return work

    def filter(self) -> Stream:
        """Return a stream, with ``update(symbol)``, ``predict_next()`` and ``state``."""
        # With a floor, no symbol is impossible, so none needs a look at its probability first.
        is_plain = self._filter.floor > 0 and type(self).advance is PredictiveStateModel.advance
        return _CompiledStream(self) if is_plain else Stream(self)

    def _with_f(self, vector: Floats, f_state: Any) -> PredictiveState:
        if self.projection is not None:
            vector[self.rank_ - self.projection.weights.shape[1] :] += self.projection.of_state(f_state)
        return PredictiveState(vector, f_state)

    def _run(self, sequences: Sequences, keep: str = "", f_values: csr_array | None = None) -> FilterRun:
        """Filter, and keep the "guesses", "states" or "finals" too. ``f_values`` saves evaluating f."""
        pointers: Indices = np.zeros(0, np.int64)
        rows, values = pointers, np.zeros(0)
        if self.projection is not None:
            f_values = self.projection.values(sequences) if f_values is None else f_values
            pointers, rows = np.asarray(f_values.indptr, np.int64), np.asarray(f_values.indices, np.int64)
            values = self.projection.clipped(f_values.data, rows)
        model, n_positions = self._filter, sequences.n_positions
        hits, totals, last = np.empty(n_positions), np.empty(n_positions), model.start.copy()
        guesses = np.zeros(n_positions if keep == "guesses" else 0, np.int32)
        states = np.empty((n_positions if keep == "states" else 0, self.rank_))
        finals = np.empty((len(sequences) if keep == "finals" else 0, len(model.frequencies)))
        outputs = (model.new_work(), last, hits, totals, guesses, states, finals)
        n_repairs = run_filter(model, sequences.codes, sequences.offsets, pointers, rows, values, *outputs)
        return FilterRun(hits, totals, guesses, states, finals, last, n_repairs)

    def _normalise(self, hits: Floats, totals: Floats, frequencies: Floats) -> Floats:
        floor, usable = self._filter.floor, (totals > 0) & (totals < np.inf)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where(usable, (hits + floor * frequencies) / (totals + floor), frequencies)

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        run, events = self._run(sequences), sequences.events()
        frequencies, n_symbols = self._filter.frequencies, len(self.alphabet_)
        # The last cell, which a gap indexes, is the share of all symbols.
        shares = np.append(frequencies, [1.0] * (not self.terminates_) + [frequencies[:n_symbols].sum()])
        probabilities = self._normalise(run.hits, run.totals, shares[events])
        if not self.terminates_:
            probabilities[last_positions(sequences)] = 1.0
        with np.errstate(divide="ignore"):
            return np.log(probabilities)

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        states = self._states(sequences)
        for first in range(0, len(states), size):
            raw = np.maximum(states[first : first + size] @ self._filter.readout, 0.0)
            yield self._normalise(raw, raw.sum(axis=1, keepdims=True), self._filter.frequencies)

    def _best_guesses(self, sequences: Sequences) -> Codes:
        return self._run(sequences, "guesses").guesses

    def _final_distributions(self, sequences: Sequences) -> Floats:
        finals = self._run(sequences, "finals").finals
        return self._normalise(finals, finals.sum(axis=1, keepdims=True), self._filter.frequencies)

    def _states(self, sequences: Sequences) -> Floats:
        return self._run(sequences, "states").states

    def _count_repairs(self, sequences: Sequences) -> int:
        return self._run(sequences).n_repairs

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        program = EMPTY_PROGRAM if self.projection is None else self.projection.f._program()
        if program is None:
            return super()._sample(n, length, prefix, rng)
        most = (
            memory_limit() // 16 if length is not None else min(memory_limit() // 16, n * MOST_STEPS + 10**7)
        )
        longest, model = most + 1 if length is None else min(length, most + 1), self._filter
        entries = np.empty(program.max_nonzeros, np.int64), np.empty(program.max_nonzeros)
        memories, first_q = np.zeros((2, program.memory_size)), self._run(prefix).last
        state = model.new_work(), memories, *entries, first_q, prefix.codes
        sampler = partial(draw, model, program, padded(model.frequencies[None]), *state, longest, rng)
        codes, offsets = np.empty(0, np.int32), np.zeros(n + 1, np.int64)
        size, complete, written = n * longest if length is not None and not self.terminates_ else 1024, 0, 0
        while complete < n:
            if written >= most:
                raise InputError(
                    f"The samples had not ended after {most:,} symbols in all. Give ",
                    Argument("length"),
                    ", or lower ",
                    Argument("n"),
                    ".",
                )
            codes, earlier = np.empty(min(size, most), np.int32), codes
            codes[:written] = earlier
            complete, written = sampler(codes, offsets, complete, written)
            size *= 2
        return Sequences(codes[:written], offsets, self.alphabet_)

    def __repr__(self) -> str:
        f = "" if self.projection is None else f", n_relevant={self.n_relevant_}, f={self.projection.f!r}"
        return f"{type(self).__name__}({len(self.alphabet_)} symbols, rank={self.rank_}{f})"


class _CompiledStream(Stream):
    """A stream that moves its state in place."""

    _model: PredictiveStateModel

    def __init__(self, model: PredictiveStateModel, state: PredictiveState | None = None) -> None:
        state = model.initial_state() if state is None else state
        self._model, self._alphabet, self._projection = model, model.alphabet_, model.projection
        self._work, self._f_state = model._work_on(state), state.f_state
        self._condition = model._conditioner(self._work)
        tables: tuple[Any, ...] = (*self._condition.args, model._filter.f_columns, model._filter.f_weights)
        self._condition_with_f: Callable[..., None] = partial(condition_with_f, *tables)
        self._least_width = int(model._filter.f_columns.max(initial=-1)) + 1

    def __reduce__(self) -> tuple[Any, ...]:
        return _CompiledStream, (self._model, self.state)

    @property
    def state(self) -> PredictiveState:
        return PredictiveState(self._work[0, : self._model.rank_].copy(), self._f_state)

    def update(self, symbol: Any) -> Stream:
        code, projection = self._alphabet.code(symbol), self._projection
        if projection is None:
            self._condition(code)
            return self
        if projection.limits is not None:
            self._work[0, : self._model.rank_], self._f_state = self._model._condition(self.state, code)
            return self
        f = projection.f
        f_state = self._f_state if code == GAP else f.update(self._f_state, self._alphabet[code])
        values = np.asarray(f.value(f_state), float).ravel()
        if len(values) < self._least_width:
            raise StateFunctionError(f"f returned only {len(values)} numbers. Return as many as in training.")
        self._condition_with_f(code, values)
        self._f_state = f_state
        return self
