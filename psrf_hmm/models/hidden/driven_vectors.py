"""The HMM of rows whose start, transitions or emissions follow a state function."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Flags, Floats, Indices, frozen
from psrf_hmm.errors import Advice, InputError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.driven.chain import Effects
from psrf_hmm.models.driven.forecasts import walk
from psrf_hmm.models.driven.mixtures import Mixture, drawn, log_likelihoods
from psrf_hmm.models.driven.rows import Drivers, with_inputs
from psrf_hmm.models.driven.terms import Terms
from psrf_hmm.models.emissions import Channel
from psrf_hmm.models.hidden.chain import once
from psrf_hmm.models.hidden.paths import moved
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.models.stepping import first_positions
from psrf_hmm.models.vectors.base import VectorModel, finite
from psrf_hmm.models.vectors.stream import State, updated
from psrf_hmm.sequences.columns import Columns, as_frame
from psrf_hmm.sequences.ragged import places_in
from psrf_hmm.sequences.vectors import Rows
from psrf_hmm.state.rows import UNLISTED, Row, read_row, rows_of
from psrf_hmm.storage.records import Fields, Record, Writer
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.tables import Matrices, Trellis, log

_LONGEST_REPLAY = 100  # After so many rows without whole lags, the missing ones count as typical.


class _ComingRow(Row):
    def __missing__(self, name: str) -> Any:
        raise InputError(
            f"The model reads {name!r} at each step, so it needs the coming values. ",
            Advice(
                "Give inputs=, as a DataFrame with a row for each coming step, or one dict for all.",
                "Give them in the last rows of each sequence, with the modelled columns blank.",
            ),
        )


class DrivenVectorHMM(VectorHMM):
    """A ``VectorHMM`` that ``VectorBaumWelch`` fitted with an f. Its data holds the inputs as more columns.

    ``start``, ``transitions``, ``means`` and ``covariances`` are those at the mean of the terms. The chain
    starts at the first row after the lags. The rows before it share that row's posterior and decoded state.

    Attributes
    ----------
    start_effects, transition_effects : Effects or None
    emission_terms : Terms or None
        With these, each channel has ``intercepts`` (k, p) and ``coefficients`` (k, p, m), for m ``names``.
    n_lags : int
        How many rows of each sequence are given, and not scored.
    """

    _record_kind = "driven_vector_hmm"
    emission_terms: Terms | None
    n_lags: int

    def __init__(
        self,
        start: ArrayLike,
        transitions: ArrayLike,
        channels: Any,
        *,
        start_effects: Effects | None = None,
        transition_effects: Effects | None = None,
        emission_terms: Terms | None = None,
        n_lags: int = 0,
        **options: Any,
    ) -> None:
        self._set(start_effects=start_effects, transition_effects=transition_effects, n_lags=n_lags)
        self._set(emission_terms=emission_terms, _n_terms=len(emission_terms or ()))
        super().__init__(start, transitions, channels, **options)

    def __repr__(self) -> str:
        functions = "".join(f", {name}={terms.text}" for name, terms in self._drivers.terms.items())
        return f"{super().__repr__()[:-1]}{functions}>"

    @cached_property
    def _drivers(self) -> Drivers:
        effects = {"start_f": self.start_effects, "transition_f": self.transition_effects}
        terms = {name: own.terms for name, own in effects.items() if own is not None}
        terms |= {"emission_f": self.emission_terms} if self.emission_terms else {}
        columns = self.columns or tuple(range(self.n_features_in_))
        return Drivers(terms, self.n_lags, columns, {**self._labels})

    def _input_names(self) -> tuple[str, ...]:
        return self._drivers.input_names()

    def _read(self, X: Any, lengths: ArrayLike | None = None, name: str = "X") -> Rows:
        return with_inputs(super()._read(X, lengths, name), X, self._input_names(), name)

    def _unscored(self, data: Rows) -> Flags:
        return self._drivers.unscored(super()._read(data))

    def _gaps(self, data: Any) -> Flags:
        return data._gaps | self._drivers.unscored(data)

    def _emitted(self, data: Rows) -> Rows:
        sequences = self._drivers.sequences(data)
        return self._drivers.emitted(data, sequences)._with(_sequences=sequences)

    def _terms_at(self, effects: Effects, data: Any) -> Any:
        values, firsts = effects.terms.at(data._sequences), first_positions(data)
        values[firsts] = values[firsts + np.minimum(data.lengths, self.n_lags)]
        return values

    def _trellis(self, data: Any, with_ends: bool = False) -> Trellis:
        """The chain stands still until the first row after the lags."""
        if not len(data.rows):
            return VectorHMM(self.start, self.transitions, self._bases)._trellis(data)
        trellis = super()._trellis(once(data, "emitted", lambda: self._emitted(data)))
        if not self.n_lags:
            return trellis
        is_held = places_in(data.lengths) <= self.n_lags
        stay, moves = np.eye(self.n_states), trellis.transitions
        if not isinstance(moves, Matrices):
            return trellis._replace(transitions=lambda at: np.where(is_held[at, None, None], stay, moves(at)))
        choices = np.where(is_held, len(moves.stack), 0 if trellis.choices is None else trellis.choices)
        stack = np.concatenate([moves.stack, stay[None]])
        return trellis._replace(transitions=Matrices(stack), choices=frozen(choices, np.int32))

    def _moves(self, n_seen: int, terms: Sequence[Mapping[str, Any]]) -> Floats:
        """Return the transitions (n, k, k) into a row at n sets of terms. At first, each row is the start."""
        name, effects, usual = "transition_f", self.transition_effects, self.transitions
        if n_seen <= self.n_lags:
            name, effects, usual = "start_f", self.start_effects, self.start
        chances = usual if effects is None else effects.at(np.array([each[name] for each in terms]))
        return np.broadcast_to(chances, (len(terms), self.n_states, self.n_states))

    def _given(self, terms: Sequence[Mapping[str, Any]], states: Indices) -> list[Channel] | None:
        """Return plain channels with a state for each of these, at its own terms, if they follow any."""
        if "emission_f" not in terms[0]:
            return None
        z = finite(np.array([each["emission_f"] for each in terms]), "forecast")
        return [channel.given(z, states) for channel in self.channels]  # type: ignore[attr-defined]

    def initial_state(self) -> Any:
        """Return the state before any row. Pass it only to ``advance`` and ``forecast_from``."""
        return State(log(self.start), self._drivers.point_after(), {})

    def _advanced(self, state: State, row: Floats, inputs: Any = None) -> State:
        point, terms = self._drivers.shown(state.point, inputs)
        logs = moved(state.logs, log(self._moves(point.n, [terms])[0].T))
        if point.n >= self.n_lags and not np.isnan(point.recent[: self._drivers.lags_in("emission_f")]).any():
            emitted = np.append(row, terms.get("emission_f", ()))[None]
            logs = updated(logs, log_likelihoods(self.channels, emitted)[:, 0])
        after = State.of(logs, self._drivers.after(point, row), state.attributes)
        if np.isnan(after.point.recent[: after.point.n]).any() and len(state.since) < _LONGEST_REPLAY:
            return after._replace(anchor=state.anchor or state, since=(*state.since, (row, inputs)))
        return after

    def _state_after(self, history: Any) -> Any:
        """Filter in bulk as far as the last whole lags, and go on one row at a time."""
        if isinstance(history, State):
            return history
        data, state, p = self._history(history), self.initial_state(), self.n_lags
        if not len(data.rows):
            return state
        blanks, first = np.append(0, data._missing.any(axis=1).cumsum()), data.offsets[:1]
        cut = np.flatnonzero(np.append(True, blanks[p + 1 :] == blanks[1 : len(blanks) - p]))[-1]
        cut = cut and cut + p
        state = state._replace(attributes=data._attributes.row(0)) if data._attributes else state
        if cut:
            head = data._pieces(first, first + cut, first)
            step_logs, posteriors = inference.filtered(self._trellis(head))
            cut *= not np.isneginf(step_logs).any()  # Only a stream goes on after an impossible row.
        if cut:
            state = state._replace(point=self._drivers.point_after(head), logs=log(posteriors[-1]))
        rest = data._pieces(first + cut, data.lengths - cut, first)
        for row, inputs in zip(rest.rows, rows_of(rest), strict=False):  # type: ignore[arg-type]
            state = self._advanced(state, row, inputs)
        return state

    def _coming(self, state: State, steps: int, inputs: Any) -> list[Row]:
        """Return the inputs of each coming step."""
        check_memory(1000 * steps * self.n_features_in_, f"{steps:,} coming steps", "Ask for fewer.")
        names, rows = self._input_names(), [dict[str, Any]()] * steps
        if hasattr(inputs, "items") and not any(np.ndim(cell) for _, cell in inputs.items()):
            rows = [read_row(inputs, "inputs", names)] * steps
        elif inputs is not None:
            if not isinstance(inputs, Columns):
                table = as_frame(inputs, "inputs")
                inputs = Columns.of(table[[name for name in table if {name, UNLISTED} & {*names}]])
            if len(inputs) - steps not in (0, state.point.n):
                raise InputError(
                    f"The inputs have {len(inputs)} rows, for {steps} coming steps. Give a row for each."
                )
            rows = list(map(inputs.row, range(len(inputs) - steps, len(inputs))))
        return [_ComingRow(state.attributes | row, "inputs") for row in rows]

    def _walk(self, state: State, coming: list[Row], is_shaped: bool = False) -> Iterator[Any]:
        origin, unseen = state.anchor or state, np.full(self.n_features_in_, np.nan)
        steps, first = chain(state.since, zip(repeat(unseen), coming)), np.exp(origin.logs)[None]
        return islice(walk(self, ([origin.point], first), steps, is_shaped), len(state.since), None)

    def _mixtures(self, history: Any, steps: int, inputs: Any, is_shaped: bool = False) -> Iterator[Mixture]:
        state = self._state_after(history)
        coming = self._coming(state, whole_number(steps, "steps"), inputs)
        return (row for _, row in self._walk(state, coming, is_shaped))

    def forecast_states(self, history: Any = (), steps: int = 1, *, inputs: Any = None) -> Floats:
        """Return the distribution of each of the next hidden states, shape (steps, n_states)."""
        state = self._state_after(history)
        if state.anchor is None and not any(map(self._drivers.reads_rows, ("start_f", "transition_f"))):
            states = {name: own for name, own in state.point.states.items() if name != "emission_f"}
            state = state._replace(point=state.point._replace(states=states))
        return super().forecast_states(state, steps, inputs=inputs)

    _forecasts = VectorModel._forecasts

    def _drawn(self, state: State, n: int, inputs: Any, rng: np.random.Generator) -> tuple[Floats, Indices]:
        coming, drivers = self._coming(state, n, inputs), self._drivers
        rows, path = np.empty((n, self.n_features_in_)), np.empty(n, np.int64)
        if n:
            (points, weights), _ = next(self._walk(state, coming))
            branch, now = divmod(rng.choice(weights.size, p=weights.ravel() / weights.sum()), self.n_states)
            point = points[branch]
        for step, (shown, uniform) in enumerate(zip(coming, rng.random(n), strict=True)):
            point, terms = drivers.shown(point, shown)
            chances = self._moves(point.n, [terms])[0, now]
            path[step] = now = chances.cumsum()[:-1].searchsorted(uniform, "right")
            z = [terms["emission_f"][None]] if self.emission_terms else []
            rows[step] = finite(drawn(self.channels, path[step : step + 1], rng, *z)[0], "sample")
            point = drivers.after(point, rows[step])
        return rows, path

    def binned(self, *arguments: Any, **options: Any) -> Any:
        """Refuse, since an HMM of bins cannot hold an f."""
        raise InputError(f"An HMM of bins cannot hold the f of {self!r}. Fit a model without an f.")

    def _to_record(self, writer: Writer) -> Fields:
        names = "start_effects", "transition_effects", "emission_terms"
        fields = {name: (part := getattr(self, name)) and part.to_fields(writer) for name in names}
        return super()._to_record(writer) | fields | {"n_lags": self.n_lags}

    @classmethod
    def _from_record(cls, record: Record, **options: Any) -> Self:
        k = len(record.array("start", None))
        terms = Terms.read(record.part("emission_terms")) if record.has("emission_terms") else None
        record.require(terms is None or not terms.is_one_hot, "terms are cells")
        record.require(record.count("n_lags") < 2**16, "n_lags is out of range")
        return super()._from_record(
            record,
            start_effects=Effects.read(record, "start_effects", 1, k),
            transition_effects=Effects.read(record, "transition_effects", k, k),
            emission_terms=terms,
            n_lags=record.count("n_lags"),
        )
