"""Predicting the end without the inputs, where the inputs of training stop at the last symbol.

There a row is given only if a symbol follows, so a model that reads the row knows whether the sequence goes
on. What it learns about which symbol comes is sound. Whether one comes is left to a model that cannot see it.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from psrf_hmm.arrays import Floats, Immutable, Indices
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.branches import Branches
from psrf_hmm.models.drawing import draw_stepwise
from psrf_hmm.models.stream import InPlaceStream, Stream
from psrf_hmm.sequences.alphabet import GAP
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import Row
from psrf_hmm.storage.records import Fields, Record, Writer


def _joined(informed: Floats, blind: Floats) -> Floats:
    """Return distributions with the blind chance of the end, and the informed odds among the symbols.

    What the informed model gives to the end, as it does on a blank row, goes to the blind model's symbols.
    """
    symbols = informed[..., :-1] * (1 - blind[..., -1:]) + informed[..., -1:] * blind[..., :-1]
    return np.concatenate([symbols, blind[..., -1:]], axis=-1)


class _States(NamedTuple):
    informed: Any
    blind: Any

    @property
    def vector(self) -> Any:
        return self.informed.vector


class BlindEndsModel(Immutable, SequenceModel):
    """A terminating model in which the inputs choose among the symbols, and have no say in the end.

    Attributes
    ----------
    informed : SequenceModel
        It reads the inputs. Its public attributes are ours too.
    blind : SequenceModel
        It reads only columns that never change along a sequence, and gives the chance of the end.
    """

    _record_kind = "blind_ends"
    informed: SequenceModel
    blind: SequenceModel

    def __init__(self, informed: SequenceModel, blind: SequenceModel) -> None:
        self._set(informed=informed, blind=blind, alphabet_=informed._alphabet, terminates_=True)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "informed" not in vars(self):
            return object.__getattribute__(self, name)  # It fails again, with the original error.
        return getattr(self.informed, name)

    def __repr__(self) -> str:
        return f"BlindEndsModel({self.informed!r})"

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters of both models."""
        return (self.informed.n_parameters_ or 0) + (self.blind.n_parameters_ or 0)

    def initial_state(self) -> _States:
        """Return the state before any symbol."""
        return _States(self.informed.initial_state(), self.blind.initial_state())

    def next_distribution(self, state: _States) -> Floats:
        """Return the probability of each label, then of the end."""
        informed = self.informed.next_distribution(state.informed)
        return _joined(informed, self.blind.next_distribution(state.blind))

    def advance(self, state: _States, symbol: Any) -> _States:
        """Return the state after the label ``symbol``."""
        return self._step(state, self._alphabet.code(symbol))

    def _step(self, state: _States, code: int) -> _States:
        return _States(self.informed._step(state.informed, code), self.blind._step(state.blind, code))

    def _advance_gap(self, state: _States) -> _States:
        return self._step(state, GAP)

    def _input_names(self) -> tuple[str, ...]:
        return self.informed._input_names()

    def _observe(self, state: _States, inputs: Mapping[str, Any]) -> _States:
        return _States(
            self.informed._observe(state.informed, inputs), self.blind._observe(state.blind, inputs)
        )

    def _final_state(self, history: Sequences) -> _States:
        return _States(self.informed._final_state(history), self.blind._final_state(history))

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        return map(
            _joined, *(each._distribution_blocks(sequences, size) for each in (self.informed, self.blind))
        )

    def _final_distributions(self, sequences: Sequences) -> Floats:
        return _joined(
            self.informed._final_distributions(sequences), self.blind._final_distributions(sequences)
        )

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        events, size, chances = sequences.events(), self._block_size, np.empty(sequences.n_positions)
        for first, block in zip(
            range(0, len(events), size), self._distribution_blocks(sequences, size), strict=False
        ):
            own = events[first : first + size]
            chances[first : first + size] = np.where(
                own == GAP, 1 - block[:, -1], block[np.arange(len(own)), own]
            )
        with np.errstate(divide="ignore"):
            return np.log(chances)

    def _states(self, sequences: Sequences) -> Floats:
        return self.informed._states(sequences)

    def _branches(self, history: Sequences, rows: Sequence[Row]) -> Branches:
        return _Branches(self.informed._branches(history, rows), self.blind._branches(history, rows))

    def _sample_by_steps(
        self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator, rows: Sequence[Row]
    ) -> Sequences:
        return draw_stepwise(self, n, length, prefix, rng, rows)

    def _stream(self, row: Row | None = None) -> Stream:
        return _Stream(self, self.informed._stream(row), self.blind._stream(row))

    def _to_record(self, writer: Writer) -> Fields:
        return {"informed": writer.record(self.informed), "blind": writer.record(self.blind)}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        informed, blind = (record.part(name).build(SequenceModel) for name in _States._fields)
        fits = informed._alphabet == blind._alphabet and informed.terminates_ and blind.terminates_
        record.require(fits, "the two models do not fit together")
        return cls(informed, blind)


@dataclass
class _Branches(Branches):
    informed: Branches
    blind: Branches

    @property
    def cost(self) -> float:
        return self.informed.cost + self.blind.cost

    def distributions(self) -> Floats:
        return _joined(self.informed.distributions(), self.blind.distributions())

    def extended(self, parents: Indices, codes: Indices) -> Self:
        return type(self)(self.informed.extended(parents, codes), self.blind.extended(parents, codes))


class _Stream(InPlaceStream):
    """The streams of both models. The informed one moves first, since it checks all that the other reads."""

    _may_fail = True

    def __init__(self, model: BlindEndsModel, informed: Stream, blind: Stream) -> None:
        super().__init__(model)
        self._informed, self._blind = copy(informed), copy(blind)

    def _arguments(self) -> tuple[Any, ...]:
        return self._model, self._informed, self._blind

    @property
    def state(self) -> _States:
        return _States(self._informed.state, self._blind.state)

    def _move(self, code: int, row: Row | None) -> None:
        self._informed._move(code, row)
        self._blind._move(code, row)

    def _predict(self, out: Floats) -> None:
        out[:] = _joined(self._informed.predict_next(), self._blind.predict_next())
