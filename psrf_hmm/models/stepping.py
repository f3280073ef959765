"""The three methods that a model must implement, and plain Python loops over whole sequences that use them.

The library's own models override the loops with kernels. A sequence of L symbols has L + 1 positions: one
before each symbol, and one after the last.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.limits import check_memory
from psrf_hmm.models.linear_form import LinearForm
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences

# The most steps that a Python loop looks ahead or samples for, which take a few seconds.
MOST_STEPS = 100_000


def last_positions(sequences: Sequences) -> Indices:
    """Return the position after the last symbol of each sequence."""
    return sequences.offsets[1:] + np.arange(len(sequences))


def first_positions(sequences: Sequences) -> Indices:
    """Return the position before the first symbol of each sequence."""
    return sequences.offsets[:-1] + np.arange(len(sequences))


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

    def _distribution(self, state: Any) -> Floats:
        """Call ``next_distribution`` and check the result, since a user may have written it."""
        distribution = np.asarray(self.next_distribution(state), dtype=np.float64)
        n_events = len(self.alphabet_) + bool(self.terminates_)
        if distribution.shape != (n_events,):
            raise InputError(
                f"{type(self).__name__}.next_distribution returned shape {distribution.shape}. Return "
                f"{n_events} numbers: one for each label, and one more for the end only if terminates_."
            )
        total = distribution.sum()
        if not (distribution.min() >= 0 and abs(total - 1) <= ROUNDING):
            raise InputError(
                f"{type(self).__name__}.next_distribution returned {distribution}. "
                "Return finite numbers that are not negative and sum to 1."
            )
        return distribution / total

    def _step(self, state: Any, code: int) -> Any:
        """The state after any code. ``advance`` never gets a gap, or a symbol of probability 0."""
        if code == GAP:  # The likeliest symbol stands in for it.
            symbols = self._distribution(state)[: len(self.alphabet_)]
            if not symbols.any():
                return self.initial_state()
            code = int(symbols.argmax())
        elif self._distribution(state)[code] == 0:
            state = self.initial_state()
            if self._distribution(state)[code] == 0:
                return state
        return self.advance(state, self._alphabet[code])

    def _walk(self, sequences: Sequences) -> Iterator[Any]:
        """Yield the state at every position."""
        for begin, end in pairwise(sequences.offsets.tolist()):
            yield (state := self.initial_state())
            for code in sequences.codes[begin:end].tolist():
                yield (state := self._step(state, code))

    def _final_state(self, history: Sequences) -> Any:
        return deque(self._walk(history), maxlen=1)[0]

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        """The log-probability of the event at each position, shape (n_positions,).

        The event at a gap is that the sequence did not end. An endless model's last position gets 0.
        """
        events, n_symbols = sequences.events(), len(self.alphabet_)
        chances, done = np.ones(len(events)), 0
        for block in self._distribution_blocks(sequences, self._block_size):
            here = events[done : done + len(block)]
            seen = block[np.arange(len(block)), np.minimum(here, block.shape[1] - 1)]
            going = block[:, :n_symbols].sum(axis=1) if self.terminates_ else 1.0
            chances[done : done + len(block)] = np.where(here == GAP, going, seen)
            done += len(block)
        if not self.terminates_:
            chances[last_positions(sequences)] = 1.0
        with np.errstate(divide="ignore"):
            return np.log(np.clip(chances, 0.0, 1.0))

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
        states = self._walk(sequences)
        while block := [self._distribution(state) for state in islice(states, size)]:
            yield np.array(block)

    def _scored_distributions(self, sequences: Sequences, with_ends: bool) -> Floats:
        """The distribution before each observed symbol, and before each end if ``with_ends``."""
        is_scored = sequences.events() != GAP
        is_scored[last_positions(sequences)] = with_ends
        shape = int(is_scored.sum()), len(self.alphabet_) + bool(self.terminates_)
        check_memory(8 * shape[0] * shape[1], "The predictions", "Pass fewer sequences at a time.")
        rows, seen, filled = np.empty(shape), 0, 0
        for block in self._distribution_blocks(sequences, self._block_size) if len(rows) else ():
            scored = block[is_scored[seen : seen + len(block)]]
            rows[filled : filled + len(scored)] = scored
            seen, filled = seen + len(block), filled + len(scored)
        return rows

    def _best_guesses(self, sequences: Sequences) -> Codes:
        blocks = self._distribution_blocks(sequences, self._block_size)
        return np.concatenate([np.zeros(0, int), *(block.argmax(axis=1) for block in blocks)]).astype(
            np.int32
        )

    def _final_distributions(self, sequences: Sequences) -> Floats:
        rows = [self._distribution(self._final_state(sequences[i : i + 1])) for i in range(len(sequences))]
        return np.reshape(rows, (len(sequences), len(self.alphabet_) + bool(self.terminates_)))

    def _states(self, sequences: Sequences) -> Floats:
        width = self._state_vector(self.initial_state()).size
        check_memory(8 * width * sequences.n_positions, "The states", "Pass fewer sequences at a time.")
        states = np.empty((sequences.n_positions, width))
        for position, state in enumerate(self._walk(sequences)):
            states[position] = self._state_vector(state, width)
        return states

    def _state_vector(self, state: Any, width: int | None = None) -> Floats:
        try:
            vector = np.asarray(state).ravel()
        except ValueError:
            vector = np.array([None])
        if vector.dtype.kind not in "biuf" or width not in (None, vector.size):
            raise InputTypeError(
                f"A state of {type(self).__name__} is {state!r}. transform needs states that are "
                "numbers, or vectors of one length."
            )
        return vector.astype(np.float64)
