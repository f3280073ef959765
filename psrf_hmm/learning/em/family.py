"""A family of HMMs: what EM needs to know about their transitions and about what their states emit."""

from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

import numpy as np

from psrf_hmm.arrays import Codes, Flags, Floats, Indices
from psrf_hmm.kernels.simd.vector_writer import LANES
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.limits import check_memory
from psrf_hmm.trellis.layout import BLOCK, PIECE
from psrf_hmm.trellis.tables import Table

_COPIES_OF_MODEL, _COPIES_OF_BLOCK = 24, 4


class Parameters(NamedTuple):
    """The parameters of an HMM with k states.

    ``transitions`` is laid out as ``Transitions`` describes. ``emissions`` has a row for each state, whose
    meaning is up to the ``Emissions``.
    """

    transitions: Floats
    emissions: Floats

    @property
    def n_states(self) -> int:
        return len(self.emissions)


# Expected counts, and the pseudocounts of a prior, come in the same two parts as parameters.
Counts = Parameters


class Encoded(NamedTuple):
    """What the steps of some sequences emitted, in the form that their ``Emissions`` take.

    Each array of ``values`` has a row for each step or, if steps share rows, for each of their ``codes``.
    ``log_base`` is the term of each step's log-likelihood that no parameter changes.
    """

    codes: Codes | None
    values: list[Any]
    log_base: Floats | None = None


class Emissions(Protocol):
    """All that the states emit. It holds no parameters: they are passed in, a row for each state.

    ``width`` is the number of counts for each state. ``models.emissions.Channel`` describes most methods.
    """

    width: int

    def encode(self, sequences: Any) -> Encoded: ...

    def tabulate(self, table: Floats, values: list[Any]) -> Table:
        """Return the likelihood of each code in each state."""

    def log_densities(self, table: Floats, values: list[Any]) -> Floats: ...
    def statistics(self, table: Floats, values: list[Any], posteriors: Floats) -> Floats: ...
    def maximise(self, counts: Floats, prior: Floats) -> Floats: ...
    def maximise_keeping(
        self, counts: Floats, prior: Floats, kept: Floats, names: Collection[str]
    ) -> Floats: ...
    def pooled_prior(self, counts: Floats, strength: float) -> Floats: ...
    def learned_prior(self, counts: Floats) -> Floats: ...
    def flat_prior(self, counts: Floats, pseudocount: float) -> Floats: ...
    def allowed(self, table: Floats) -> Flags: ...
    def optimism(self, counts: Floats) -> float: ...
    def rounding_gain(self, table: Floats, counts: Floats) -> float: ...
    def jitter(self, table: Floats, rng: np.random.Generator) -> Floats: ...
    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats: ...
    def merge(self, first: Floats, second: Floats) -> Floats: ...
    def merge_losses(self, counts: Floats) -> Floats: ...


class Family(NamedTuple):
    """The two parts of an HMM. Its methods treat both at once, and ``Emissions`` describes them."""

    transitions: Transitions
    emissions: Emissions

    def check_size(self, n_states: int, n_steps: int, n_threads: int) -> None:
        """Refuse a model whose E-step would not fit in memory."""
        model = n_states * self.transitions.n_planes + self.emissions.width
        n_steps = min(n_steps, BLOCK) + 2 * n_states * min(n_steps, 2 * PIECE) * bool(self.transitions.work)
        rows = n_threads * (_COPIES_OF_BLOCK * n_steps + model) + _COPIES_OF_MODEL * model
        check_memory(
            8 * (n_states + LANES) * rows, f"EM with {n_states:,} states", "Use fewer states or jobs."
        )

    def maximise(self, counts: Counts, prior: Counts) -> Parameters:
        return Parameters(
            self.transitions.maximise(counts.transitions, prior.transitions),
            self.emissions.maximise(counts.emissions, prior.emissions),
        )

    def maximise_keeping(
        self, counts: Counts, prior: Counts, kept: Parameters, names: Collection[str]
    ) -> Parameters:
        """Do as ``maximise``, with the parts in ``names`` left as they are in ``kept``."""
        return Parameters(
            self.transitions.maximise_keeping(counts.transitions, prior.transitions, kept.transitions, names),
            kept.emissions
            if "emissions" in names
            else self.emissions.maximise_keeping(counts.emissions, prior.emissions, kept.emissions, names),
        )

    def flat_prior(self, counts: Counts, pseudocount: float) -> Counts:
        return Counts(
            self.transitions.flat_prior(counts.transitions, pseudocount),
            self.emissions.flat_prior(counts.emissions, pseudocount),
        )

    def pooled_prior(self, counts: Counts, strength: float) -> Counts:
        return Counts(
            self.transitions.pooled_prior(counts.transitions, strength),
            self.emissions.pooled_prior(counts.emissions, strength),
        )

    def weak_prior(self, counts: Counts) -> Counts:
        """Return the prior to iterate under. It steadies small data, yet lets rows become sparse."""
        n_events = max(float(self.transitions.pooled(counts.transitions).sum()), 1.0)
        return self.pooled_prior(counts, min(max(50 / n_events**0.5, 0.3), 2.0))

    def learned_prior(self, counts: Counts) -> Counts:
        return Counts(
            self.transitions.learned_prior(counts.transitions), self.emissions.learned_prior(counts.emissions)
        )

    def optimism(self, counts: Counts) -> float:
        return self.transitions.optimism(counts.transitions) + self.emissions.optimism(counts.emissions)

    def jitter(self, model: Parameters, rng: np.random.Generator) -> Parameters:
        return Parameters(
            self.transitions.jitter(model.transitions, rng), self.emissions.jitter(model.emissions, rng)
        )
