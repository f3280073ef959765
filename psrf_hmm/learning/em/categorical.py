"""Emissions of symbols, and the conversions between EM's parameters and an ``HMM``."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices, normalised_rows, sum_by
from psrf_hmm.learning.em.family import Counts, Family, Parameters
from psrf_hmm.learning.em.multinomial import MultinomialRows, blurred, perturbed, pooling_losses
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.sequences.ragged import Sequences

_ANCHOR_SHARE = 0.5
_MOST_COMPARED = 200  # When states are compared for merging, rarer symbols count as one.


class CategoricalEmissions(MultinomialRows):
    """The ``Emissions`` whose parameters and counts both have shape (k, n_symbols)."""

    def likelihoods(self, parameters: Floats) -> Floats:
        return parameters.T

    def counts(self, posteriors: Floats) -> Floats:
        return posteriors.T

    def rounding_gain(self, parameters: Floats, counts: Floats) -> float:
        return 0.0

    def random(self, sequences: Sequences, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
        """Draw positive emissions, since EM never raises a probability from 0.

        Each state puts half of its probability on an anchor symbol of its own, which sets the states apart
        from the first step, and the rest on the symbols' frequencies times noise. Frequent symbols are the
        likelier anchors.
        """
        n_symbols, seen = len(sequences.alphabet), sequences.codes >= 0
        counts = sum_by(sequences.codes[seen], np.repeat(weights, sequences.lengths)[seen], n_symbols)
        frequencies = normalised_rows(counts + 0.01 * weights.mean())
        n_anchors = min(k, max(int(np.count_nonzero(counts)), 1))
        anchors = rng.choice(n_symbols, n_anchors, replace=False, p=frequencies)
        emissions = (1 - _ANCHOR_SHARE) * normalised_rows(frequencies * rng.exponential(size=(k, n_symbols)))
        emissions[np.arange(k), np.resize(anchors, k)] += _ANCHOR_SHARE
        return emissions

    def split(self, counts: Floats, origins: Indices, is_twin: Flags, rng: np.random.Generator) -> Floats:
        shared = blurred(counts)[origins] * np.where(is_twin, 0.5, 1.0)[:, None]
        return perturbed(shared, is_twin[:, None], rng)

    def merge_losses(self, counts: Floats) -> Floats:
        if counts.shape[1] > _MOST_COMPARED:
            frequent, rare = np.split(np.argsort(-counts.sum(axis=0), kind="stable"), [_MOST_COMPARED])
            counts = np.column_stack([counts[:, frequent], counts[:, rare].sum(axis=1)])
        return pooling_losses(counts)


def categorical_family(sequences: Sequences) -> Family:
    """Return the family of HMMs that emit the symbols of these sequences, and end if they do."""
    return Family(Transitions(bool(sequences.terminates)), CategoricalEmissions())


def flat_prior(family: Family, pseudocount: float, like: Parameters) -> Counts:
    """Return the same pseudocount for every transition that can happen, and for every symbol."""
    transitions = pseudocount * family.transitions.possible(like.n_states + 1)
    return Counts(transitions, np.full(like.emissions.shape[1], pseudocount))


def parameters_of(hmm: HMM) -> Parameters:
    """Return an HMM's probabilities."""
    ends = np.zeros(hmm.n_states) if hmm.ends is None else hmm.ends
    transitions = np.column_stack([np.vstack([hmm.transitions, hmm.start]), np.append(ends, hmm.empty)])
    return Parameters(transitions, hmm.emissions)


def hmm_of(parameters: Parameters, sequences: Sequences, states: Iterable[Any] | None = None) -> HMM:
    """Return the HMM that has these probabilities, and the alphabet and ends of these sequences."""
    chain, emissions = parameters
    ends = chain[:-1, -1] if sequences.terminates else None
    return HMM(chain[-1, :-1], chain[:-1, :-1], emissions, sequences.alphabet, ends, chain[-1, -1], states)
