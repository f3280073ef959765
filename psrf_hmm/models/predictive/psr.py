"""The predictive state representation, with or without a partial state f."""

import copy
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from psrf_hmm.arrays import Codes, Floats, Immutable, Indices, sum_by
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.features import project_batch
from psrf_hmm.kernels.psr.filtering import Filter, draw, predict_predictive, run_filter, step_predictive
from psrf_hmm.kernels.simd.rows import padded, zero_rows
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.batch import ActionCodes, Batch, Context
from psrf_hmm.models.drawing import run_sampler
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.models.predictive.projection import Projection, describe_projection, restore_projection
from psrf_hmm.models.stepping import BatchedModel
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.convert import as_history
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import FeatureBatch, FeaturePlan, Rows
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

_ZERO = 1e-13  # Without smoothing, a raw weight up to this is rounding error.


@dataclass(frozen=True, eq=False)
class Smoothing(Immutable):
    """What keeps a learned model's predictions positive and its state bounded.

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
    caution : float
        At each step, the floor and the damping rise by this times the size of all the negative raw weights.
    """

    frequencies: Floats
    fallbacks: Floats
    floor: float
    damping: float
    caution: float = 0.0

    def __post_init__(self) -> None:
        self._set(frequencies=self.frequencies, fallbacks=self.fallbacks)


class FilterRun(NamedTuple):
    """The result of filtering sequences. Arrays that were not asked for are empty.

    At each position, ``hits`` is the weight of the event that occurred, ``totals`` that of all events, and
    ``guesses`` the likeliest event. ``lasts`` is the updated part of the state after each sequence.
    """

    hits: Floats
    totals: Floats
    guesses: Codes
    states: Floats
    lasts: Floats
    n_repairs: int


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view


class PredictiveStateModel(BatchedModel, SequenceModel):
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

    _record_kind = "predictive"
    _kernel_tables = ("_filter",)
    projection: Projection | None
    smoothing: Smoothing | None
    rank_: int
    n_relevant_: int
    _filter: Filter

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
        self._set(alphabet_=Alphabet(alphabet), terminates_=bool(terminates))
        self._set(projection=projection, smoothing=smoothing)
        tables = self._build_filter(start, operators, readout)
        n_relevant = tables.f_weights.shape[1] if n_relevant is None else n_relevant
        self._set(_filter=tables, rank_=len(tables.readout), n_relevant_=n_relevant)

    def _layout(self, n_own: int) -> tuple[int, Indices, Floats, Indices]:
        """Return the last four members of ``Filter``, given the number of operators."""
        events = np.arange(len(self.alphabet_) + self.terminates_)
        return len(self.alphabet_), events, np.ones(len(events)), events

    def _by_event(self, weights: Floats) -> Floats:
        """Turn the last axis from the filter's columns into events."""
        return weights

    def _build_filter(self, start: ArrayLike, operators: ArrayLike, readout: ArrayLike) -> Filter:
        start, operators = np.array(start, float), np.asarray(operators, float)
        readout = np.asarray(readout, float).T
        n_symbols, n_events = len(self.alphabet_), len(self.alphabet_) + self.terminates_
        weights = np.zeros((0, 0)) if self.projection is None else self.projection.weights.copy()
        if (smoothing := self.smoothing) is None:
            frequencies, fallbacks = np.full(n_events, 1 / n_events), np.tile(start, (n_symbols, 1))
            levels = 0.0, 0.0, 0.0, _ZERO
        else:
            frequencies, fallbacks = np.array(smoothing.frequencies, float), smoothing.fallbacks
            levels = float(smoothing.floor), float(smoothing.damping), float(smoothing.caution), 0.0
        rank, (n_own, event_columns, splits, leaders) = len(readout), self._layout(operators.shape[0])
        if (
            (operators.shape, readout.shape) != ((n_own, len(start), rank), (rank, len(leaders)))
            or (frequencies.shape, fallbacks.shape) != ((n_events,), (n_symbols, len(start)))
            or (self.projection is not None and len(self.projection.columns) != len(weights))
            or max(len(start), weights.shape[1]) > rank
        ):
            raise InputError(
                f"The parameters do not fit together: start {start.shape}, operators {operators.shape}, "
                f"readout {readout.T.shape} and f weights {weights.shape}, for {n_events} events."
            )
        if not all(np.isfinite(part).all() for part in (start, operators, readout, weights, fallbacks)):
            raise InputError("The parameters hold NaN or infinity. Lower the rank, or rescale f.")
        after_gap = frequencies[:n_symbols] @ fallbacks / frequencies[:n_symbols].sum()
        moves = zero_rows((n_own + 1) * rank, len(start))
        stack = moves.reshape(n_own + 1, rank, moves.shape[1])[:, :, : len(start)]
        stack[:-1], stack[-1] = operators.mT, operators.sum(axis=0).T
        tables = moves, padded(readout), padded(np.vstack([fallbacks, after_gap]))
        return Filter(start, *tables, weights, frequencies, *levels, n_own, event_columns, splits, leaders)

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
        return _read_only(self._by_event(self._filter.readout).T)

    @property
    def n_parameters_(self) -> int:
        model = self._filter
        return model.start.size + model.operators.size + model.readout.size + model.f_weights.size

    def _smoothed(self, frequencies: Floats, floor: float, damping: float, caution: float = 0.0) -> Self:
        """Return a model that shares these operators, and has another smoothing."""
        tables, changed = self._filter, copy.copy(self)
        levels: dict[str, Any] = {"floor": float(floor), "damping": float(damping), "caution": float(caution)}
        changed._set(
            smoothing=Smoothing(frequencies, tables.fallbacks[:-1], **levels),
            _filter=tables._replace(frequencies=np.array(frequencies), zero=0.0, **levels),
        )
        return changed

    def raw_weights(self, history: Any = ()) -> Floats:
        """Return the weights of the next event before any repair, of shape (n_events,).

        They may be negative, and need not sum to 1.
        """
        return self._by_event(self._states(as_history(history, self.alphabet_))[-1] @ self._filter.readout)

    def _input_names(self) -> tuple[str, ...]:
        return () if self.projection is None else self.projection.f._input_names()

    @cached_property
    def _course(self) -> FeaturePlan | None:
        return None if self.projection is None else FeaturePlan(self.projection.f, self.alphabet_)

    def _run(self, sequences: Sequences, keep: str = "", f_values: csr_array | None = None) -> FilterRun:
        """Filter the sequences. ``keep`` may ask for "guesses", "states" or "lasts" as well.

        ``f_values`` is ``projection.values(sequences)``, if the caller already has it.
        """
        model, n_positions, f = self._filter, sequences.n_positions, None
        if self.projection is not None:
            f_values = self.projection.values(sequences) if f_values is None else f_values
            pointers, rows = np.asarray(f_values.indptr, np.int64), np.asarray(f_values.indices, np.int64)
            f = pointers, rows, self.projection.clipped(f_values.data, rows), model.f_weights
        hits, totals = np.empty(n_positions), np.empty(n_positions)
        lasts = np.empty((len(sequences) if keep == "lasts" else 0, len(model.start)))
        guesses = np.zeros(n_positions if keep == "guesses" else 0, np.int32)
        states = np.empty((n_positions if keep == "states" else 0, self.rank_))
        outputs = (hits, totals, lasts), model.leaders, guesses if len(guesses) else None
        n_repairs = run_filter(model.arrays(states), sequences.codes, sequences.offsets, f, *outputs)
        return FilterRun(hits, totals, guesses, states, lasts, n_repairs)

    def _normalise(self, hits: Floats, totals: Floats, frequencies: Floats) -> Floats:
        floor, usable = self._filter.floor, (totals > 0) & (totals < np.inf)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.where(usable, (hits + floor * frequencies) / (totals + floor), frequencies)

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        run, events = self._run(sequences), sequences.events()
        frequencies, n_symbols = self._filter.frequencies, len(self.alphabet_)
        # A gap has the code -1, so it reads the last entry: the frequency of all symbols together.
        shares = np.append(frequencies, [1.0] * (not self.terminates_) + [frequencies[:n_symbols].sum()])
        probabilities = self._normalise(run.hits, run.totals, shares[events])
        if not self.terminates_:
            probabilities[events == n_symbols] = 1.0
        with np.errstate(divide="ignore"):
            return np.log(probabilities)

    def _distributions(self, states: Floats) -> Floats:
        """Return the distribution of the next event in each state."""
        return PredictiveBatch(self, states).predict()

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        states = self._states(sequences)
        return (self._distributions(states[first : first + size]) for first in range(0, len(states), size))

    def _best_guesses(self, sequences: Sequences) -> Codes:
        return self._run(sequences, "guesses").guesses

    def _states(self, sequences: Sequences) -> Floats:
        return self._run(sequences, "states").states

    def _count_repairs(self, sequences: Sequences) -> int:
        return self._run(sequences).n_repairs

    def _batch(self, histories: Sequences, rows: Rows) -> Batch:
        vectors = np.zeros((len(histories), self.rank_))
        vectors[:, : len(self.start)] = (
            self._run(histories, "lasts").lasts if len(histories.codes) else self.start
        )
        batch = PredictiveBatch(self, vectors, self._course.after(histories, rows) if self._course else None)
        if batch.f is not None:
            project_batch(*batch.arrays[1])
        return batch

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        model, f = self._filter, None
        if self.projection and self._course:
            if self._course.given:
                return super()._sample(n, length, prefix, rng)
            reader = self.projection.reader(self._course.after(prefix))
            f = reader, reader[2].copy()
        members = np.argsort(model.event_columns, kind="stable")
        columns, splits = model.event_columns[members], model.splits[members]
        before = np.cumsum(splits) - splits
        levels = columns + (before - before[np.searchsorted(columns, columns)])
        choices = sum_by(model.event_columns, model.frequencies), members, levels
        arrays = model._replace(start=self._run(prefix, "lasts").lasts[0]).arrays(np.zeros((0, 0)))
        return run_sampler(partial(draw, arrays, f, choices), self, n, length, rng)

    def __repr__(self) -> str:
        f = "" if self.projection is None else f", n_relevant={self.n_relevant_}, f={self.projection.f!r}"
        return f"{type(self).__name__}({len(self.alphabet_)} symbols, rank={self.rank_}{f})"

    def _to_record(self, writer: Writer) -> Fields:
        tables = self._filter
        if tables.caution:
            plain = self._smoothed(tables.frequencies, tables.floor, tables.damping)
            writer.kinds["cautious"] = CautiousRecord
            return {"kind": "cautious", "caution": tables.caution, "model": writer.record(plain)}
        smoothing = {name: getattr(tables, name) for name in ("frequencies", "fallbacks", "floor", "damping")}
        return {
            "alphabet": describe_labels(self.alphabet_),
            "terminates": self.terminates_,
            "start": self.start,
            "operators": tables.operators,
            "readout": tables.readout.T,
            "n_relevant": int(self.n_relevant_),
            "smoothing": None if self.smoothing is None else smoothing,
            "projection": describe_projection(self.projection, self.alphabet_, writer),
        }

    @classmethod
    def _from_record(cls, record: Record, **more: Any) -> Self:
        """``more`` is a subclass's arguments, from which its constructor checks the numbers of rows."""
        alphabet, terminates = record.alphabet(), record.value("terminates", bool)
        n_events = len(alphabet) + terminates
        n_own, n_columns = (None, None) if more else (len(alphabet), n_events)
        start, readout = record.array("start", None), record.array("readout", n_columns, None)
        operators = record.array("operators", n_own, len(start), readout.shape[1])
        record.require(readout.size, "readout is empty")
        smoothing = None
        if record.has("smoothing"):
            part = record.part("smoothing")
            frequencies = part.array("frequencies", n_events)
            is_distribution = frequencies.min() > 0 and abs(frequencies.sum() - 1) <= ROUNDING
            part.require(is_distribution, "frequencies are no distribution")
            fallbacks = part.array("fallbacks", len(alphabet) + 1, len(start))
            smoothing = Smoothing(frequencies, fallbacks[:-1], part.number("floor"), part.number("damping"))
        more |= {"projection": restore_projection(record, alphabet), "n_relevant": record.count("n_relevant")}
        model = cls(alphabet, terminates, start, operators, readout, smoothing=smoothing, **more)
        if smoothing is not None:  # ``_smoothed`` keeps the fallback for a gap, so it cannot be recomputed.
            model._filter.fallbacks[-1] = fallbacks[-1]
        return model


class CautiousRecord(PredictiveStateModel):
    """How a model with ``caution`` is saved. A release that would ignore the field refuses the kind."""

    _record_kind = "cautious"

    @classmethod
    def _from_record(cls, record: Record, **more: Any) -> Any:
        model = record.part("model").build(PredictiveStateModel)
        record.require(model.smoothing is not None, "smoothing is missing")
        tables = model._filter
        return model._smoothed(tables.frequencies, tables.floor, tables.damping, record.number("caution"))


@dataclass
class PredictiveBatch(Batch):
    """States ``b`` of shape (n, rank), and those of any f."""

    vectors: Floats
    f: FeatureBatch | None = None

    kernel = "predictive"
    vector = property(lambda self: self.vectors[0].copy(), doc="The first state.")

    @cached_property
    def arrays(self) -> tuple[Any, Any]:  # type: ignore[override]
        """The arrays that step the states, and the arguments of ``project_batch`` that add f's part."""
        adding = None if self.f is None else self.model.projection.adding(self.vectors, self.f)
        return self.model._filter.arrays(self.vectors), adding

    def predict(self, actions: ActionCodes = None) -> Floats:
        distributions = np.empty((len(self.vectors), len(self.model._filter.frequencies)))
        predict_predictive(self.arrays[0], distributions)
        return distributions

    def advance(self, codes: Indices, context: Context) -> None:
        step_predictive(self.arrays[0], codes)
        if self.f is not None:
            self.f.advance(codes, context.rows, context.repeats)
            project_batch(*self.arrays[1])

    def take(self, parents: Indices) -> Self:
        return type(self)(self.model, self.vectors[parents], None if self.f is None else self.f.take(parents))

    @property
    def cost(self) -> float:
        rank, n_events = self.model.rank_, len(self.model._filter.frequencies)
        return 200 + rank * (rank + n_events) / 6 + (0 if self.f is None else self.f.cost)

    @property
    def may_fail(self) -> bool:
        return self.f is not None and bool(self.f.plan.given)
