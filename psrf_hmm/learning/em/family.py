"""A family of HMMs: what EM needs to know about their transitions and about what their states emit."""

from typing import NamedTuple, Protocol

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.sequences.ragged import Sequences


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


class Emissions(Protocol):
    """One kind of emission distribution. It holds no parameters: they are passed in, a row for each state.

    ``counts`` are expected sufficient statistics. They must be sums over events, so that adding two rows
    merges two states. A ``prior`` is imagined counts, which are added to every row.
    """

    def likelihoods(self, parameters: Floats) -> Floats:
        """Return the likelihood of each code of the sequences in each state: shape (n_codes, k)."""

    def counts(self, posteriors: Floats) -> Floats:
        """Return the statistics, given how often each state is expected to emit each code: (n_codes, k)."""

    def maximise(self, counts: Floats, prior: Floats) -> Floats:
        """Return the parameters that fit the counts and the prior together. This is the M-step."""

    def pooled_prior(self, counts: Floats, strength: float) -> Floats:
        """Return a prior, worth ``strength`` events, that shrinks each state towards the average state."""

    def learned_prior(self, counts: Floats) -> Floats:
        """Return the pooled prior of the strength under which the counts are likeliest."""

    def optimism(self, counts: Floats) -> float:
        """Return how far the training log-likelihood is expected to exceed that of as much new data."""

    def rounding_gain(self, parameters: Floats, counts: Floats) -> float:
        """Return how far the log-likelihood is raised by densities that peak at values which recur."""

    def extrapolate(self, before: Floats, after: Floats, momentum: float) -> Floats:
        """Return valid parameters that continue the step from ``before`` to ``after`` by this fraction."""

    def random(self, sequences: Sequences, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
        """Draw parameters under which every observation is possible, and no two states are alike."""

    def jitter(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        """Return the parameters with enough noise to set identical states apart."""

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        """Return the rows at ``origins``, with those of twins halved and made to differ."""

    def merge_losses(self, counts: Floats) -> Floats:
        """Return the log-likelihood lost by pooling each pair of states, in ``np.triu_indices`` order."""


class Family(NamedTuple):
    """The two parts of an HMM. Its methods treat both at once, and ``Emissions`` describes them."""

    transitions: Transitions
    emissions: Emissions

    def maximise(self, counts: Counts, prior: Counts) -> Parameters:
        return Parameters(
            self.transitions.maximise(counts.transitions, prior.transitions),
            self.emissions.maximise(counts.emissions, prior.emissions),
        )

    def pooled_prior(self, counts: Counts, strength: float) -> Counts:
        return Counts(
            self.transitions.pooled_prior(counts.transitions, strength),
            self.emissions.pooled_prior(counts.emissions, strength),
        )

    def weak_prior(self, counts: Counts) -> Counts:
        """Return the prior to iterate under. It steadies small data, yet lets rows become sparse."""
        n_events = max(float(counts.transitions.sum()), 1.0)
        return self.pooled_prior(counts, min(max(50 / n_events**0.5, 0.3), 2.0))

    def learned_prior(self, counts: Counts) -> Counts:
        return Counts(
            self.transitions.learned_prior(counts.transitions), self.emissions.learned_prior(counts.emissions)
        )

    def optimism(self, counts: Counts) -> float:
        return self.transitions.optimism(counts.transitions) + self.emissions.optimism(counts.emissions)

    def extrapolate(self, before: Parameters, after: Parameters, momentum: float) -> Parameters:
        return Parameters(
            self.transitions.extrapolate(before.transitions, after.transitions, momentum),
            self.emissions.extrapolate(before.emissions, after.emissions, momentum),
        )

    def jitter(self, model: Parameters, rng: np.random.Generator) -> Parameters:
        return Parameters(
            self.transitions.jitter(model.transitions, rng), self.emissions.jitter(model.emissions, rng)
        )


class Expectation(Protocol):
    """What plain EM needs of an E-step."""

    family: Family

    def log_likelihood(self, model: Parameters) -> float: ...

    def expect(self, model: Parameters) -> tuple[float, Counts]: ...
