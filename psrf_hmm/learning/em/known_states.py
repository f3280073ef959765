"""Learning from hidden states that are known at some steps.

An observation and what is known of its state get one code together, whose likelihood is 0 in every other
state. The E-step is then exact as it stands, and EM maximises the joint likelihood of the two.
"""

from collections.abc import Callable, Iterable
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import Argument, InputError, warn
from psrf_hmm.learning.em.categorical import CategoricalEmissions
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Counts, Expectation, Family, Parameters
from psrf_hmm.learning.em.iterate import AcceleratedEM
from psrf_hmm.models.hidden.chain import state_names
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences

_RACE_ITERATIONS = 25


def choose_names(
    given: Iterable[Any] | None, of_init: Iterable[Any] | None, known: Sequences | None, n_states: int | None
) -> Alphabet | None:
    """Return the name of every state, or None if nothing names them.

    The names are those ``given`` to the learner, or else those of its ``init``, or else the labels of the
    ``known`` states. Without ``init``, more are made up until there are ``n_states``.
    """
    if of_init is not None:
        own = Alphabet(of_init)
        names = own if given is None else state_names(given, len(own))
        if names != own and not own.is_range:
            raise InputError(f"states is {list(names)}, but init calls them {list(own)}. Leave states out.")
        return names
    if given is not None:
        names = state_names(given)
    elif known is not None:
        names = _names_in(known, n_states)
    else:
        return None
    if not 0 < len(names) <= (n_states or len(names)):
        raise InputError(
            f"states names {len(names)} states, and ",
            Argument("n_states"),
            f" is {n_states or 'auto'}. Name at least one, and no more than there are.",
        )
    unused = (name for number in count(1) if (name := f"unnamed {number}") not in names)
    return Alphabet((*names, *islice(unused, (n_states or len(names)) - len(names))))


def _names_in(known: Sequences, n_states: int | None) -> Alphabet:
    labels = known.alphabet
    if -1 in labels:
        warn(
            "states holds -1, which is read as the name of a state. Write None or NaN where a state is not "
            "known. If -1 is a state, list the names in the learner's states=."
        )
    if n_states is None and len(labels) == 1 and (known.codes == GAP).any():
        raise InputError(
            f"Only the state {labels[0]!r} is named, which does not say how many there are. Give ",
            Argument("n_states"),
            ".",
        )
    are_numbers = all(type(label) is int and 0 <= label < (n_states or 0) for label in labels)
    return Alphabet(range(n_states or 0)) if are_numbers else labels


class Pairs(NamedTuple):
    """What each code of paired sequences stands for: an observation's code and a state. Either may be GAP."""

    observations: Indices
    states: Indices

    def allowed(self, n_states: int) -> Flags:
        """Return the states in which each pair can occur: shape (n_pairs, n_states)."""
        return (self.states[:, None] == np.arange(n_states)) | (self.states[:, None] == GAP)

    def unpaired(self, paired: Sequences, alphabet: Alphabet) -> Sequences:
        """Return the observations alone."""
        return paired._mapped(self.observations.astype(np.int32), alphabet)


def pair_up(sequences: Sequences, known: Sequences, names: Alphabet) -> tuple[Sequences, Pairs]:
    """Return sequences with a code for each distinct pair of an observation and a state, and those pairs."""
    for label in known.alphabet:
        if label not in names:
            raise InputError(
                f"states holds {label!r}, but the states are called {list(names)}. Use those names, with "
                "None or NaN where the state is not known, or list your own in the learner's states=."
            )
    base = len(names) + 1
    keys: Indices = (sequences.codes.astype(np.int64) + 1) * base + known.recode(names).codes + 1
    distinct, codes = np.unique(keys, return_inverse=True)
    paired = Sequences(codes, sequences.offsets, range(len(distinct)), sequences.terminates)
    return paired, Pairs(distinct // base - 1, distinct % base - 1)


class PairedSymbols(CategoricalEmissions):
    """Emissions of symbols, for sequences whose codes are pairs. The parameters have a column a symbol."""

    def __init__(self, pairs: Pairs, n_symbols: int) -> None:
        self.pairs, self.n_symbols = pairs, n_symbols

    def likelihoods(self, parameters: Floats) -> Floats:
        with_gap = np.vstack([parameters.T, np.ones(len(parameters))])
        return with_gap[self.pairs.observations] * self.pairs.allowed(len(parameters))

    def counts(self, posteriors: Floats) -> Floats:
        with_gap = np.zeros((self.n_symbols + 1, posteriors.shape[1]))
        np.add.at(with_gap, self.pairs.observations, posteriors)
        return with_gap[:-1].T


def check_possible(e_step: Expectation, start: Parameters) -> None:
    """Refuse a given start under which the paired sequences of ``e_step`` cannot occur."""
    if e_step.log_likelihood(start) == -np.inf:
        raise InputError(
            "init gives probability 0 to a training sequence with its known states: they need a start, move, "
            "end or emission that it rules out. Correct states, or replace init's zeros by small numbers."
        )


def start_from_known(
    new_e_step: Callable[[Pairs, Sequences, Floats], EStep],
    paired: Sequences,
    weights: Floats,
    pairs: Pairs,
    blind: Parameters,
) -> Parameters:
    """Return a start for EM on the pairs, given a ``blind`` model that was found without their states.

    Two starts race. One is that model, with its states in the order that suits the known ones, which is best
    when few are known. The other takes its emissions from the known steps, which is best when the blind
    model has found other states than those that are named. No state is split or merged afterwards.
    """
    unknown = pairs._replace(states=np.full_like(pairs.states, GAP))
    found = new_e_step(unknown, paired, weights).expect(blind)[1].emissions
    places = np.flatnonzero(pairs.states[paired.codes] != GAP)
    owners = np.searchsorted(paired.offsets, places, side="right") - 1
    known_steps = new_e_step(pairs, paired._pieces(places, np.ones_like(places), owners), weights[owners])
    told, named = known_steps.expect(blind)[1].emissions, np.unique(pairs.states[pairs.states != GAP])

    e_step = new_e_step(pairs, paired, weights)
    family, em = e_step.family, AcceleratedEM(e_step)
    order = _matching_order(family, told, named, found)
    chain_order = np.append(order, len(order))
    matched = Parameters(blind.transitions[np.ix_(chain_order, chain_order)], blind.emissions[order])
    counts = e_step.expect(matched)[1]
    counts.emissions[named] = told[named]
    # Without counts, every state moves as the average one does.
    counted = family.maximise(
        Counts(np.zeros_like(counts.transitions), counts.emissions), family.pooled_prior(counts, 1.0)
    )
    fits = [em.run(start, _RACE_ITERATIONS) for start in (matched, counted)]
    return em.smoothed(max(fits, key=lambda fit: fit.score).counts)


def _matching_order(family: Family, told: Floats, named: Indices, found: Floats) -> Indices:
    """Return the order of the ``found`` states in which they emit most nearly as the named ones do."""
    n_named, k = len(named), len(found)
    losses = np.zeros((n_named + k, n_named + k))
    losses[np.triu_indices(n_named + k, 1)] = family.emissions.merge_losses(np.vstack([told[named], found]))
    costs = np.zeros((k, k))
    costs[named] = losses[:n_named, n_named:]
    return np.asarray(linear_sum_assignment(costs)[1], np.int64)
