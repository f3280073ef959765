"""A mixture whose predictions are corrected by a state function."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from psrf_hmm.arrays import Floats, Immutable
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.branches import Branches, first_row
from psrf_hmm.models.drawing import draw_stepwise
from psrf_hmm.models.ensemble.branches import CorrectedBranches
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.sampling import readout_arrays
from psrf_hmm.models.ensemble.streams import CorrectedStream
from psrf_hmm.models.predictive.projection import Projection, describe_projection, restore_projection
from psrf_hmm.models.predictive.sampling import draw_sequences
from psrf_hmm.models.stepping import last_positions
from psrf_hmm.models.stream import Stream
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import FeatureBatch, FeaturePlan
from psrf_hmm.state.rows import Row
from psrf_hmm.storage.records import Fields, Record, Writer


def tilt(distributions: Floats, log_factors: Floats) -> Floats:
    """Multiply distributions, along the last axis, by ``exp(log_factors)``, and normalise them."""
    with np.errstate(divide="ignore", under="ignore"):
        return softmax(np.log(distributions) + log_factors, axis=-1)


class TiltedModel(Immutable, SequenceModel):
    """A mixture reweighted by f: ``P(o | h)`` is proportional to ``mixture(o | h) exp(θ_oᵀ f(h))``.

    ``PSRF(refine=True)`` may learn one. Its state is the pair of the mixture's and f's, and ``transform``
    gives the mixture's.

    Attributes
    ----------
    mixture : MixtureModel
    projection : Projection
        Its weights are θ, with a column for each event.
    components, weights : mapping
        Those of the mixture.
    """

    _record_kind = "tilted"
    alphabet_: Alphabet
    mixture: MixtureModel
    projection: Projection

    def __init__(self, mixture: MixtureModel, projection: Projection) -> None:
        self._set(mixture=mixture, projection=projection)
        self._set(alphabet_=mixture.alphabet_, terminates_=mixture.terminates_)

    components = property(lambda self: self.mixture.components)
    weights = property(lambda self: self.mixture.weights)

    @property
    def n_parameters_(self) -> int:
        return self.mixture.n_parameters_ + self.projection.weights.size

    def initial_state(self) -> tuple[Any, Any]:
        """Return the state before any symbol."""
        return self.mixture.initial_state(), self.projection.f.initial()

    def next_distribution(self, state: tuple[Any, Any]) -> Floats:
        """Return the probability of each label, then of the end if the model terminates."""
        return tilt(self.mixture.next_distribution(state[0]), self.projection.of_state(state[1]))

    def advance(self, state: tuple[Any, Any], symbol: Any) -> tuple[Any, Any]:
        """Return the state after the label ``symbol``."""
        return self._step(state, self.alphabet_.code(symbol))

    def _step(self, state: tuple[Any, Any], code: int) -> tuple[Any, Any]:
        f_state = state[1] if code == GAP else self.projection.f.update(state[1], self.alphabet_[code])
        return self.mixture._step(state[0], code), f_state

    def _input_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.mixture._input_names(), *self.projection.f._input_names())))

    def _observe(self, state: tuple[Any, Any], inputs: Mapping[str, Any]) -> tuple[Any, Any]:
        return self.mixture._observe(state[0], inputs), self.projection.f.observe(state[1], inputs)

    def _advance_gap(self, state: tuple[Any, Any]) -> tuple[Any, Any]:
        return self._step(state, GAP)

    def _cells(self, sequences: Sequences) -> csr_array:
        if not len(self.projection.columns):
            return csr_array((sequences.n_positions, 0))
        values = self.projection.values(sequences)
        clipped = self.projection.clipped(values.data, values.indices)
        return csr_array((clipped, values.indices, values.indptr), values.shape)

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        values = self._cells(sequences)
        for number, block in enumerate(self.mixture._distribution_blocks(sequences, size)):
            yield tilt(block, values[number * size : (number + 1) * size] @ self.projection.weights)

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        events, size, n_symbols = sequences.events(), self._block_size, len(self.alphabet_)
        chances = np.ones(len(events))
        for number, block in enumerate(self._distribution_blocks(sequences, size)):
            rows = slice(number * size, (number + 1) * size)
            # Add a column of ones for an endless model's end, and a last one, for a gap, of not ending.
            going = block[:, :n_symbols].sum(axis=1) if self.terminates_ else chances[rows]
            table = np.column_stack([block, chances[rows], going])
            chances[rows] = table[np.arange(len(block)), events[rows]]
        with np.errstate(divide="ignore"):
            return np.log(chances)

    def _final_distributions(self, sequences: Sequences) -> Floats:
        values = self._cells(sequences)[last_positions(sequences)]
        return tilt(self.mixture._final_distributions(sequences), values @ self.projection.weights)

    def _states(self, sequences: Sequences) -> Floats:
        return self.mixture._states(sequences)

    def _branches(self, history: Sequences, rows: Sequence[Row]) -> Branches:
        f = self._course.after(history, first_row(rows))
        return CorrectedBranches(self.mixture._branches(history, rows), f, rows, self._corrected, self._cost)

    @property
    def _cost(self) -> float:
        """Roughly the nanoseconds that it takes to correct one distribution."""
        return 50.0 * len(self.alphabet_)

    def _corrected(self, distributions: Floats, f: FeatureBatch) -> Floats:
        return (
            tilt(distributions, self.projection.of_fork(f)) if len(self.projection.columns) else distributions
        )

    @cached_property
    def _course(self) -> FeaturePlan:
        return FeaturePlan(self.projection.f, self.alphabet_)

    def _readout(self, follower: FeatureBatch) -> tuple[Any, ...]:
        """Return the arrays from which a kernel corrects a distribution in the state of ``follower``."""
        return readout_arrays(self.projection.reader(follower), self.projection.weights.shape[1])

    def _stream(self, row: Row | None = None) -> Stream:
        return CorrectedStream(self, self.mixture._stream(row), self._course.start(row), self._readout)

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        if self._course.given or (components := self.mixture._compiled()) is None:
            return super()._sample(n, length, prefix, rng)
        sampler = components.sampler(self._readout(self._course.after(prefix)), prefix)
        return draw_sequences(sampler, n, length, self.alphabet_, self.terminates_, rng)

    def _sample_by_steps(
        self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator, rows: Sequence[Row]
    ) -> Sequences:
        return draw_stepwise(self, n, length, prefix, rng, rows)

    def _count_repairs(self, sequences: Sequences) -> int:
        return self.mixture._count_repairs(sequences)

    def __repr__(self) -> str:
        return f"TiltedModel({self.mixture!r}, f={self.projection.f!r})"

    def _to_record(self, writer: Writer) -> Fields:
        return {
            "mixture": writer.record(self.mixture),
            "projection": describe_projection(self.projection, self.alphabet_, writer),
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        mixture = record.part("mixture").build(MixtureModel)
        projection = restore_projection(record, mixture.alphabet_)
        n_events = len(mixture.alphabet_) + mixture.terminates_
        record.require(
            projection and projection.weights.shape[1] == n_events, "weights do not fit the events"
        )
        assert projection is not None
        return cls(mixture, projection)
