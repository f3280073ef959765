"""Pairs of an informed model, which reads inputs, and a blind one, which reads only steady columns.

A model that reads inputs does not predict them, and a row that stood still would lead it to futures unlike
any in its training data. So ``OutlookModel`` leaves the events past the given rows to the blind model.

Where the inputs of training stop at the last symbol, a row is given only if a symbol follows, so the informed
model knows whether the sequence goes on. ``BlindEndsModel`` leaves that one question to the blind model.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import Argument, warn
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.batch import ActionCodes, Batch, Branches, Context, Future, ParallelBatch, check_work
from psrf_hmm.models.chances import summed_ahead
from psrf_hmm.models.stepping import BatchedModel
from psrf_hmm.sequences.convert import as_history
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import Rows
from psrf_hmm.state.rows import LastingRow, StaleRow
from psrf_hmm.storage.records import Fields, Record, Writer

# How many continuations ``steps > 1`` follows: at a time, and in all unless that leaves too few at a time.
_NARROWEST, _WIDEST, _MOST_FOLLOWED = 16, 256, 2000
_STEP_COST = 1e5  # Of a step of so few, in the unit of ``Batch.cost``.
_VECTOR = property(lambda batch: batch.parts[0].vector, doc="The state of an informed PSR-f.")


def _as_informed(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.informed, name)(*args)


def _kind(rows: Rows) -> type:
    return type(rows[0] if isinstance(rows, list) else rows)


class _Pair(BatchedModel, SequenceModel):
    """Two models of the same events. The public attributes are those of the informed one."""

    informed: SequenceModel
    blind: SequenceModel

    def __init__(self, informed: SequenceModel, blind: SequenceModel) -> None:
        self._set(informed=informed, blind=blind)
        self._set(alphabet_=informed._alphabet, terminates_=informed.terminates_)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "informed" not in vars(self):
            return object.__getattribute__(self, name)  # It fails again, with the original error.
        return getattr(self.informed, name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.informed!r})"

    _input_names = _as_informed("_input_names")
    _states = _as_informed("_states")
    _count_repairs = _as_informed("_count_repairs")

    @abstractmethod
    def _batch(self, histories: Sequences, rows: Rows) -> Batch:
        """Return a batch that knows which of the two models to ask."""

    def _to_record(self, writer: Writer) -> Fields:
        blind = None if self.blind is self.informed else writer.record(self.blind)
        return {"informed": writer.record(self.informed), "blind": blind}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        informed = record.part("informed").build(SequenceModel)
        blind = record.part("blind").build(SequenceModel) if record.has("blind") else informed
        forms = {(each._alphabet, each.terminates_, each.actions_) for each in (informed, blind)}
        record.require(len(forms) == 1 and informed._input_names(), "the two models do not fit together")
        record.require(informed.terminates_ or cls is OutlookModel, "the two models do not end")
        return cls(informed, blind)


class OutlookModel(_Pair):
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

    @classmethod
    def salvaged(cls, model: SequenceModel) -> SequenceModel:
        """Give a model that was saved without a blind one the best that it holds: its mixture."""
        if isinstance(model, cls) or not model._input_names():
            return model
        mixture = getattr(model, "mixture", model)
        return cls(model, model if mixture._input_names() else mixture)

    @property
    def n_parameters_(self) -> int | None:
        """The number of free parameters of the informed model, which alone scores data."""
        return self.informed.n_parameters_

    def reordered(self, order: Any, names: Any = None) -> Self:
        """Return the same pair, with the states of an informed HMM in another order or renamed."""
        return type(self)(self.informed.reordered(order, names), self.blind)  # type: ignore[attr-defined]

    _samples_and_states = _as_informed("_samples_and_states")  # Only its hidden states have a meaning.
    # Data brings a row for every position.
    _step_log_probs = _as_informed("_step_log_probs")
    _distribution_blocks = _as_informed("_distribution_blocks")
    _best_guesses = _as_informed("_best_guesses")
    _final_distributions = _as_informed("_final_distributions")

    def _batch(self, histories: Sequences, rows: Rows) -> Batch:
        if _kind(rows) is LastingRow:
            return self.informed._batch(histories, rows)
        models = [self.blind] if _kind(rows) is StaleRow else [self.informed, self.blind]
        return _OutlookBatch(self, [model._batch(histories, rows) for model in models])


@dataclass
class _OutlookBatch(ParallelBatch):
    """The informed batch, while there are rows, and then the blind one."""

    has_warned: bool = False
    vector = _VECTOR

    def predict(self, actions: ActionCodes = None) -> Floats:
        if len(self.parts) == 1 and self.model.blind is self.model.informed and not self.has_warned:
            self.has_warned = True
            fault = "This model's file holds nothing that looks ahead without inputs, so the last row"
            warn(fault, " stands still, and the answer may be far off. Fit the model again.")
        return self.parts[0].predict()

    def advance(self, codes: Indices, context: Context) -> None:
        if _kind(context.rows) is StaleRow:
            del self.parts[:-1]
        super().advance(codes, context)

    @property
    def cost(self) -> float:
        """That of the blind model, which takes most of the steps."""
        return self.parts[-1].cost

    def keys(self) -> Indices | None:
        return self.parts[0].keys() if len(self.parts) == 1 else None

    def exact_chances(self, is_hit: Flags, within: int | None, future: Future) -> Floats | None:
        return self.parts[0].exact_chances(is_hit, within, future) if len(self.parts) == 1 else None

    def look_ahead(self, steps: int, future: Future) -> Floats:
        """Sum over the symbols between. A gap would not tell the blind model what the rows say of them."""
        if self.model.blind is self.model.informed:
            return super().look_ahead(steps, future)
        check_work(steps, _NARROWEST * _STEP_COST, "Lower ", Argument("steps"), ".")
        width = min(max(_MOST_FOLLOWED // steps, _NARROWEST), _WIDEST)
        return summed_ahead(Branches(self, future), steps, width)


class BlindEndsModel(_Pair):
    """A terminating model in which the inputs choose among the symbols, and have no say in the end.

    Attributes
    ----------
    informed : SequenceModel
        It reads the inputs. Its public attributes are ours too.
    blind : SequenceModel
        It reads only columns that never change along a sequence, and gives the chance of the end.
    """

    _record_kind = "blind_ends"

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters of both models."""
        return (self.informed.n_parameters_ or 0) + (self.blind.n_parameters_ or 0)

    def raw_weights(self, history: Any = ()) -> Floats:
        """Return the informed model's raw weights, with the blind chance of the end, of shape (n_events,)."""
        informed: Any = self.informed
        sequence = as_history(history, self._alphabet)
        return _with_blind_end(informed.raw_weights(sequence), self.blind._final_distributions(sequence)[0])

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        blocks = (each._distribution_blocks(sequences, size) for each in (self.informed, self.blind))
        return map(_with_blind_end, *blocks)

    def _batch(self, histories: Sequences, rows: Rows) -> Batch:
        return _BlindEndsBatch(self, [each._batch(histories, rows) for each in (self.informed, self.blind)])


class _BlindEndsBatch(ParallelBatch):
    vector = _VECTOR

    def predict(self, actions: ActionCodes = None) -> Floats:
        return _with_blind_end(*(part.predict() for part in self.parts))


def _with_blind_end(informed: Floats, blind: Floats) -> Floats:
    """Return distributions with the blind chance of the end, and the informed odds among the symbols.

    What the informed model gives to the end, as it does on a blank row, goes to the blind model's symbols.
    """
    symbols = informed[..., :-1] * (1 - blind[..., -1:]) + informed[..., -1:] * blind[..., :-1]
    return np.concatenate([symbols, blind[..., -1:]], axis=-1)
