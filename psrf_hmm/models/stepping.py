"""The three methods that a model must implement, and plain Python loops over whole sequences that use them.

The library's own models override the loops with kernels. A sequence of L symbols has L + 1 positions: one
before each symbol, and one after the last.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Immutable, Indices
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.batch import FIRST, ActionCodes, Batch, Context, SteppedBatch
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.plans import read_action
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import Rows
from psrf_hmm.state.rows import UNLISTED, Row, rows_of
from psrf_hmm.trellis.tables import log


def last_positions(sequences: Sequences) -> Indices:
    """Return the position after the last symbol of each sequence."""
    return sequences.offsets[1:] + np.arange(len(sequences))


def first_positions(sequences: Sequences) -> Indices:
    """Return the position before the first symbol of each sequence."""
    return sequences.offsets[:-1] + np.arange(len(sequences))


def last_rows(sequences: Sequences) -> list[Row]:
    """Return the inputs and attributes at the position after the last symbol of each sequence."""
    return list(rows_of(sequences._pieces(sequences.offsets[1:], 0 * sequences.lengths, slice(None))))


class SteppingModel(ABC):
    """The base of ``SequenceModel``. Every ``Sequences`` passed here is already in the model's alphabet."""

    alphabet_: Any
    terminates_: bool = False
    actions_: Alphabet | None = None

    @abstractmethod
    def initial_state(self) -> Any:
        """Return the state before any symbol."""

    @abstractmethod
    def next_distribution(self, state: Any) -> Any:
        """Return the probability of each label in ``alphabet_``, then of the end if ``terminates_``."""

    @abstractmethod
    def advance(self, state: Any, symbol: Any) -> Any:
        """Return the state after the label ``symbol``, and leave ``state`` as it was."""

    @property
    def n_parameters_(self) -> int | None:
        """The number of free parameters, or ``None`` if the model does not say."""
        return None

    @property
    def _alphabet(self) -> Alphabet:
        labels = self.alphabet_
        return labels if isinstance(labels, Alphabet) else Alphabet(labels)

    @property
    def _block_size(self) -> int:
        """How many distributions to hold at a time."""
        return max(2**16 // len(self.alphabet_), 64)

    def _linear_form(self) -> LinearForm | None:
        """The model as one matrix for each symbol, if it has that form."""
        return None

    def _input_names(self) -> tuple[str, ...]:
        """The columns that the model needs. A model that needs any has its own ``_batch`` and loops."""
        return ()

    def _count_repairs(self, sequences: Sequences) -> int:
        """How many predictions had to be corrected, as by clipping a negative weight, to be distributions."""
        return 0

    def _action_codes(self, sequences: Sequences) -> Codes:
        """The action before each symbol, as a place in ``actions_``, or else a gap."""
        return np.full(len(sequences.codes), GAP, np.int32)

    def _resumed(self, state: Any) -> Batch:
        """A new batch that holds one state of the three methods."""
        return SteppedBatch(self, [state])

    def _batch(self, histories: Sequences, rows: Rows) -> Batch:
        """The state at the end of each history. ``rows`` are the inputs there, if any are read."""
        return SteppedBatch(self, [batch.state() for batch in self._walked(histories)])

    def _walk(self, sequences: Sequences) -> Iterator[tuple[Batch, int]]:
        """Yield, at every position, a batch of one that is stepped in place, and any coming action."""
        codes, actions = sequences.codes.astype(np.int64), self._action_codes(sequences).tolist()
        for begin, end in pairwise(sequences.offsets.tolist()):
            batch = self._resumed(self.initial_state())
            for place in range(begin, end):
                yield batch, actions[place]
                batch.advance(codes[place : place + 1], Context(actions[place]))
            yield batch, GAP

    def _walked(self, sequences: Sequences) -> list[Batch]:
        """The batch of one at the end of each sequence."""
        walk = self._walk(sequences)
        return [next(islice(walk, length, None))[0] for length in sequences.lengths.tolist()]

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        """The log-probability of the event at each position, shape (n_positions,).

        The event at a gap is that the sequence did not end. An endless model's last position gets 0.
        """
        events, n_symbols = sequences.events(), len(self.alphabet_)
        chances, size = np.ones(len(events)), self._block_size
        for number, block in enumerate(self._distribution_blocks(sequences, size)):
            here = events[at := slice(number * size, (number + 1) * size)]
            seen = block[np.arange(len(block)), np.minimum(here, block.shape[1] - 1)]
            chances[at] = np.where(here == GAP, block[:, :n_symbols].sum(1) if self.terminates_ else 1, seen)
        if not self.terminates_:
            chances[last_positions(sequences)] = 1.0
        return log(np.clip(chances, 0.0, 1.0))

    def _event_log_probs(self, sequences: Sequences) -> Floats:
        """``_step_log_probs``, with the term of each gap added to that of the next observed event."""
        log_probs = self._step_log_probs(sequences)
        if not sequences.has_gaps:
            return log_probs
        observed, charged = np.flatnonzero(sequences.events() != GAP), np.zeros_like(log_probs)
        firsts = np.append(0, observed[:-1] + 1)
        charged[observed] = np.add.reduceat(log_probs, firsts) if self.terminates_ else log_probs[observed]
        return charged

    def _log_probs(self, sequences: Sequences, with_ends: bool) -> Floats:
        log_probs = self._step_log_probs(sequences)
        if not with_ends:
            log_probs[last_positions(sequences)] = 0.0
        return np.add.reduceat(log_probs, first_positions(sequences))

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        """Yield the distribution at every position, ``size`` rows at a time."""
        walk = self._walk(sequences)
        while block := [batch.predict(action)[0] for batch, action in islice(walk, size)]:
            yield np.array(block)

    def _best_guesses(self, sequences: Sequences) -> Codes:
        blocks = self._distribution_blocks(sequences, self._block_size)
        return np.concatenate([np.zeros(0, int), *(block.argmax(axis=1) for block in blocks)], dtype=np.int32)

    def _final_distributions(self, sequences: Sequences, action: ActionCodes = None) -> Floats:
        """The distribution after each sequence, given any coming action."""
        shape = len(sequences), len(self.alphabet_) + bool(self.terminates_)
        check_memory(8 * shape[0] * shape[1], "The predictions", "Pass fewer sequences at a time.")
        rows = last_rows(sequences) if self._input_names() else None
        return self._batch(sequences, rows).predict(action) if len(sequences) else np.empty(shape)

    def _states(self, sequences: Sequences) -> Floats:
        width = self._state_vector(self.initial_state()).size
        check_memory(8 * width * sequences.n_positions, "The states", "Pass fewer sequences at a time.")
        vectors = (self._state_vector(batch.state(), width) for batch, _ in self._walk(sequences))
        return np.fromiter(vectors, (float, (width,)), sequences.n_positions)

    def _state_vector(self, state: Any, width: int | None = None) -> Floats:
        with suppress(ValueError):
            vector = np.asarray(getattr(state, "vector", state)).ravel()
            if vector.dtype.kind in "biuf" and vector.size and width in (None, vector.size):
                return vector
        raise InputTypeError(f"A state is {state!r}. transform needs numbers, or vectors of one length.")


class BatchedModel(Immutable, SteppingModel):
    """One of the library's own models, whose ``_batch`` gives it the three methods."""

    alphabet_: Alphabet

    def initial_state(self) -> Any:
        """Return the state before any symbol."""
        return self._batch(Sequences([], [0, 0], self.alphabet_), None).state()

    def next_distribution(self, state: Any, action: Any = None) -> Floats:
        """Return the probability of each label after any ``action``, then of the end if ``terminates_``."""
        return self._resumed(state).predict(read_action(action, self.actions_))[0]

    def advance(self, state: Any, symbol: Any, action: Any = None) -> Any:
        """Return the state after any ``action`` and then ``symbol``, which is ``None`` for a gap."""
        batch, code = self._resumed(state), np.array([self.alphabet_.code(symbol)], np.int64)
        batch.advance(code, Context(read_action(action, self.actions_)))
        return batch.state()

    def _resumed(self, state: Any) -> Batch:
        for name in self._input_names():
            raise InputError(
                f"This model needs {'inputs' if name == UNLISTED else f'the column {name!r}'}, which advance "
                "and next_distribution cannot take. Step with filter(inputs=...) and its update."
            )
        # A state that was pickled holds a copy of its model.
        if not isinstance(state, Batch) or (state.model is not self and repr(state.model) != repr(self)):
            raise InputError("This state is not one of this model. Begin with initial_state().")
        return state.take(FIRST)
