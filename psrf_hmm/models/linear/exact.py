"""The base class of ``HMM`` and ``OperatorModel``, which filters, scores and samples exactly, in kernels."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.kernels.hmm.filtering import walk
from psrf_hmm.limits import check_memory
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.drawing import mixed_sampler, run_sampler
from psrf_hmm.models.linear.batch import LinearBatch
from psrf_hmm.models.parameters import LinearForm, as_numbers, as_probabilities
from psrf_hmm.models.stepping import BatchedModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import Rows

_OUTPUTS = "log_probs", "guesses", "states"


class Tables(NamedTuple):
    """A model as the filtering kernels take it. Their module says what the tables mean."""

    restart: Floats
    readout: Floats
    gates: Floats
    moves: Floats
    noise: Floats


class ExactModel(BatchedModel, SequenceModel):
    """A linear model. It sums exactly over the symbols that a gap or a look ahead skips."""

    _start: Floats
    _tables: Tables

    @abstractmethod
    def _linear_form(self) -> LinearForm: ...

    def initial_state(self) -> Floats:
        """Return the state before any symbol, shape (state_size,)."""
        return self._start.copy()

    def _resumed(self, state: Any) -> LinearBatch:
        """The kernels would turn anything into a distribution, so a caller's state is checked first."""
        as_vector = as_numbers if len(self._tables.noise) else as_probabilities
        vector = as_vector(state, "state", self._start.shape)
        if not self._tables.readout[-2:].sum(axis=0) @ vector > 0:
            raise InputError("This state has no probability. Begin with initial_state(), and use advance.")
        return LinearBatch(self, vector[None])

    def _plain(self, states: Floats) -> Floats:
        """The kernels store very small entries as logarithms. Turn those into probabilities, in place."""
        if not len(self._tables.noise):
            with np.errstate(under="ignore"):
                np.exp(states, out=states, where=states < 0)
        return states

    def _run(self, sequences: Sequences, wanted: str = "") -> dict[str, Any]:
        """Filter ``sequences``, and return the "finals", the "repairs" and any one output that is wanted."""
        n_scores, n_guesses, n_states = (sequences.n_positions * (wanted == name) for name in _OUTPUTS)
        k, noise, repairs = len(self._start), self._tables.noise, 0
        check_memory(8 * k * (n_states + len(sequences)), "The states", "Pass fewer sequences.")
        outputs = np.empty(n_scores), np.empty(n_guesses, np.int32), np.empty((n_states, k))
        finals = LinearBatch(self, self._start[None].repeat(len(sequences), axis=0))
        if wanted or len(sequences.codes):
            data = sequences.codes, sequences.offsets, np.empty(len(self.alphabet_) + self.terminates_)
            repairs = walk(finals.arrays, noise if len(noise) or n_guesses else None, *data, *outputs)
        return dict(zip(_OUTPUTS, outputs, strict=True), finals=finals, repairs=repairs)

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        return self._run(sequences, "log_probs")["log_probs"]

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        states, readout = self._states(sequences), self._tables.readout[: self.terminates_ - 2]
        for block in (states[first : first + size] for first in range(0, len(states), size)):
            # With negative entries, the kernel clips and normalises as it does when it scores.
            yield LinearBatch(self, block).predict() if len(self._tables.noise) else block @ readout.T

    def _best_guesses(self, sequences: Sequences) -> Codes:
        return self._run(sequences, "guesses")["guesses"]

    def _states(self, sequences: Sequences) -> Floats:
        return self._plain(self._run(sequences, "states")["states"])

    def _batch(self, histories: Sequences, rows: Rows) -> LinearBatch:
        return self._run(histories)["finals"]

    def _expected_length(self, state: Floats) -> float:
        """The mean number of symbols still to come, from the first 2**40 steps."""
        power, going = self._tables.moves[-1], self._tables.readout[-1]
        total = going
        with np.errstate(all="ignore"):
            for _ in range(40):
                total, power = total + power @ total, power @ power
            if not abs(state @ power @ going) < 1e-12:
                raise InputError("From some states, this model never ends. Give ", Argument("length"), ".")
        return max(float(state @ total), 0.0)

    def _sampler(self, state: Floats) -> Any:
        """A kernel that draws continuations from ``state``."""
        return mixed_sampler([LinearBatch(self, state[None].copy())], [1.0])

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        state = self._batch(prefix, None).state()
        mean = self._expected_length(state) if length is None else 0
        return run_sampler(self._sampler(state), self, n, length, rng, mean)
