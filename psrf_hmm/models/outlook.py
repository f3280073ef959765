"""Looking ahead past the inputs that are known.

A model that reads inputs does not predict them, and a row that stood still would lead it to futures unlike
any in its training data. So each event is predicted by that model while its row is given, and after that by
a second model, which has followed the same symbols and reads only the columns that never change.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Floats, Immutable, Indices
from psrf_hmm.errors import Argument, warn
from psrf_hmm.limits import whole_number
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.branches import Branches, check_work
from psrf_hmm.models.chances import thinned
from psrf_hmm.models.drawing import draw_stepwise
from psrf_hmm.models.stream import InPlaceStream, Stream
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import LastingRow, Row, StaleRow, are_attributes, read_row
from psrf_hmm.storage.records import Fields, Record, Writer

# How many continuations ``steps > 1`` follows: at a time, and in all unless that leaves too few at a time.
_NARROWEST, _WIDEST, _MOST_FOLLOWED = 16, 256, 2000
_STEP_COST = 1e5  # Of a step in Python, in the unit of ``Branches.cost``.


class _States(NamedTuple):
    """The state of each model. That of the informed one is None once the rows have run out."""

    informed: Any
    blind: Any

    @property
    def vector(self) -> Any:
        return self.informed.vector


def _as_informed(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.informed, name)(*args)


class OutlookModel(Immutable, SequenceModel):
    """A model that reads inputs, with the model that looks ahead for it where they are not known.

    Attributes
    ----------
    informed : SequenceModel
        It makes every prediction whose row of inputs is given. Its public attributes are ours too.
    blind : SequenceModel
        It reads only columns that never change along a sequence. If a file held no such model, this is
        ``informed`` again, and looking ahead warns.
    """

    _record_kind = "outlook"
    informed: SequenceModel
    blind: SequenceModel

    def __init__(self, informed: SequenceModel, blind: SequenceModel) -> None:
        self._set(informed=informed, blind=blind)
        self._set(alphabet_=informed._alphabet, terminates_=informed.terminates_)

    @classmethod
    def salvaged(cls, model: SequenceModel) -> SequenceModel:
        """Give a model that was saved without a blind one the best that it holds: its mixture."""
        if isinstance(model, cls) or not model._input_names():
            return model
        mixture = getattr(model, "mixture", model)
        return cls(model, model if mixture._input_names() else mixture)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "informed" not in vars(self):
            return object.__getattribute__(self, name)  # It fails again, with the original error.
        return getattr(self.informed, name)

    def __repr__(self) -> str:
        return f"OutlookModel({self.informed!r})"

    @property
    def n_parameters_(self) -> int | None:
        """The number of free parameters of the informed model, which alone scores data."""
        return self.informed.n_parameters_

    # Data brings a row for every position.
    _input_names = _as_informed("_input_names")
    _step_log_probs = _as_informed("_step_log_probs")
    _distribution_blocks = _as_informed("_distribution_blocks")
    _best_guesses = _as_informed("_best_guesses")
    _final_distributions = _as_informed("_final_distributions")
    _states = _as_informed("_states")
    _count_repairs = _as_informed("_count_repairs")

    def initial_state(self) -> _States:
        """Return the state before any symbol."""
        return _States(self.informed.initial_state(), self.blind.initial_state())

    def next_distribution(self, state: _States) -> Floats:
        """Return the probability of each label, then of the end if the model terminates."""
        if state.informed is None:
            return self.blind.next_distribution(state.blind)
        return self.informed.next_distribution(state.informed)

    def advance(self, state: _States, symbol: Any) -> _States:
        """Return the state after the label ``symbol``."""
        return self._step(state, self._alphabet.code(symbol))

    def _step(self, state: _States, code: int) -> _States:
        informed = None if state.informed is None else self.informed._step(state.informed, code)
        return _States(informed, self.blind._step(state.blind, code))

    def _advance_gap(self, state: _States) -> _States:
        return self._step(state, GAP)

    def _observe(self, state: _States, inputs: Mapping[str, Any]) -> _States:
        informed = None if isinstance(inputs, StaleRow) else self.informed._observe(state.informed, inputs)
        return _States(informed, self.blind._observe(state.blind, inputs))

    def _final_state(self, history: Sequences) -> _States:
        return _States(self.informed._final_state(history), self.blind._final_state(history))

    def _with_stale(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Return the rows, and then the one that stands for all later ones, unless the last one lasts."""
        if isinstance(rows[-1], LastingRow):
            return rows
        if self.blind is self.informed:
            warn(
                "This model's file holds nothing that looks ahead without inputs. Past the rows that you "
                "give, the last one stands still, so the answer may be far off. Fit the model again."
            )
        return [*rows, StaleRow(rows[-1], rows[-1].owner)]

    def _observe_ahead(self, state: _States, rows: Sequence[Row], step: int) -> _States:
        return super()._observe_ahead(state, rows if step < len(rows) else self._with_stale(rows), step)

    def _step_ahead(self, state: _States, steps: int, rows: Sequence[Row]) -> Floats:
        """Sum over the symbols between, or over an even sample of them if they are many.

        A gap would not tell the blind model what the given rows say about those symbols.
        """
        steps, n_symbols = whole_number(steps, "steps"), len(self.alphabet_)
        if self.blind is self.informed or isinstance(rows[-1], LastingRow):
            rows = self._with_stale(rows) if steps > len(rows) else rows
            return self.informed._step_ahead(state.informed, steps, rows)
        check_work(steps, _NARROWEST * _STEP_COST, "Lower ", Argument("steps"), ".")
        width, rng = min(max(_MOST_FOLLOWED // steps, _NARROWEST), _WIDEST), np.random.default_rng(0)
        state = state._replace(informed=None) if isinstance(rows[0], StaleRow) else state
        states, flows, ended = [state], self._distribution(state)[None], 0.0
        for step in range(1, steps):
            ended += flows[:, n_symbols:].sum()
            kept, weights = thinned(flows[:, :n_symbols].T.ravel(), width, rng)
            pairs = (divmod(place, len(states)) for place in kept.tolist())
            states = [self._observe_ahead(self._step(states[at], code), rows, step) for code, at in pairs]
            flows = weights[:, None] * np.reshape([*map(self._distribution, states)], (-1, flows.shape[1]))
        distribution = flows.sum(axis=0)
        distribution[-1] += ended
        return distribution / distribution.sum()

    def _branches(self, history: Sequences, rows: Sequence[Row]) -> Branches:
        if isinstance(rows[-1], LastingRow):
            return self.informed._branches(history, rows)
        if isinstance(rows[0], StaleRow):
            return self.blind._branches(history, self._with_stale(rows))
        informed, blind = (each._branches(history, rows) for each in (self.informed, self.blind))
        return _Branches(self, informed, blind, rows)

    def _sample_by_steps(
        self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator, rows: Sequence[Row]
    ) -> Sequences:
        if isinstance(rows[0], StaleRow):
            return self.blind._sample_by_steps(n, length, prefix, rng, self._with_stale(rows))
        if isinstance(rows[-1], LastingRow) or (length is not None and length <= len(rows)):
            return self.informed._sample_by_steps(n, length, prefix, rng, rows)
        return draw_stepwise(self, n, length, prefix, rng, self._with_stale(rows))

    def filter(self, *, inputs: Any = None, attributes: Any = None) -> Stream:
        """Return a stream, as ``SequenceModel.filter`` does."""
        names = self._input_names()
        given = read_row(inputs, "inputs", names), read_row(attributes, "attributes", names)
        if are_attributes(names, *given):
            return self.informed.filter(inputs=inputs, attributes=attributes)
        return super().filter(inputs=inputs, attributes=attributes)

    def _stream(self, row: Row | None = None) -> Stream:
        return _Stream(self, self.informed._stream(row), self.blind._stream(row))

    def _to_record(self, writer: Writer) -> Fields:
        blind = None if self.blind is self.informed else writer.record(self.blind)
        return {"informed": writer.record(self.informed), "blind": blind}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        informed = record.part("informed").build(SequenceModel)
        blind = record.part("blind").build(SequenceModel) if record.has("blind") else informed
        forms = {(each._alphabet, each.terminates_, each.actions_) for each in (informed, blind)}
        record.require(len(forms) == 1 and informed._input_names(), "the two models do not fit together")
        return cls(informed, blind)


@dataclass
class _Branches(Branches):
    """The branches of both models, while ``rows`` last. Those of the blind one then go on alone."""

    model: OutlookModel
    informed: Branches
    blind: Branches
    rows: Sequence[Row]

    @property
    def cost(self) -> float:
        return self.blind.cost + self.informed.cost * (len(self.rows) > 1)

    def distributions(self) -> Floats:
        return self.informed.distributions()

    def extended(self, parents: Indices, codes: Indices) -> Any:
        blind, rows = self.blind.extended(parents, codes), self.rows
        later = rows[1:] or self.model._with_stale(rows)[-1:]
        if isinstance(later[0], StaleRow):
            return blind
        return _Branches(self.model, self.informed.extended(parents, codes), blind, later)


class _Stream(InPlaceStream):
    """The streams of both models. The informed one moves first, since it checks all that the other reads."""

    _may_fail = True

    def __init__(self, model: OutlookModel, informed: Stream | None, blind: Stream) -> None:
        super().__init__(model)
        self._informed, self._blind = copy(informed), copy(blind)

    def _arguments(self) -> tuple[Any, ...]:
        return self._model, self._informed, self._blind

    @property
    def state(self) -> _States:
        return _States(self._informed and self._informed.state, self._blind.state)

    def _move(self, code: int, row: Row | None) -> None:
        if self._informed is None or isinstance(row, StaleRow):
            self._informed = None
        else:
            self._informed._move(code, row)
        self._blind._move(code, row)

    def _predict(self, out: Floats) -> None:
        (self._informed or self._blind)._predict(out)
