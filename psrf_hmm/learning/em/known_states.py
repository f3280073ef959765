"""Learning from hidden states that are known at some steps: their names, and where EM starts."""

from collections.abc import Iterable
from itertools import count, islice
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.errors import Argument, InputError, warn
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Family, Parameters
from psrf_hmm.learning.em.iterate import AcceleratedEM, by_score
from psrf_hmm.learning.sources.base import Partition, Source
from psrf_hmm.models.hidden.chain import state_names
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Data, Ragged

_RACE_ITERATIONS = 25


def choose_names(
    given: Iterable[Any] | None, of_init: Iterable[Any] | None, data: Source, n_states: int | None
) -> Alphabet | None:
    """Return the name of every state, or None if nothing names them.

    The names are those ``given`` to the learner, or else those of its ``init``, or else the labels of the
    known states. Without ``init``, more are made up until there are ``n_states``.
    """
    if of_init is not None:
        own = Alphabet(of_init)
        names = own if given is None else state_names(given, len(own))
        if names != own and not own.is_range:
            raise InputError(f"states is {list(names)}, but init calls them {list(own)}. Leave states out.")
        return names
    if given is not None:
        names = state_names(given)
    elif data.blank._states is not None:
        names = _names_in(data, n_states)
    else:
        return None
    if not 0 < len(names) <= (n_states or len(names)):
        remedy = f" is {n_states or 'auto'}. Name at least one, and no more than there are."
        raise InputError(f"states names {len(names)} states, and ", Argument("n_states"), remedy)
    unused = (name for number in count(1) if (name := f"unnamed {number}") not in names)
    return Alphabet((*names, *islice(unused, (n_states or len(names)) - len(names))))


def _has_unknown(part: Partition) -> bool:
    return part.sequences._states is None or GAP in part.sequences._states.codes


def _names_in(data: Source, n_states: int | None) -> Alphabet:
    labels: Alphabet = data.blank._states.alphabet
    if -1 in labels:
        warn(
            "states holds -1, which is read as the name of a state. Write None or NaN where a state is not "
            "known. If -1 is a state, list the names in the learner's states=."
        )
    if n_states is None and len(labels) == 1 and data.reduce(_has_unknown, any):
        fault = f"Only the state {labels[0]!r} is named, which does not say how many there are."
        raise InputError(f"{fault} Give ", Argument("n_states"), ".")
    are_numbers = all(type(label) is int and 0 <= label < (n_states or 0) for label in labels)
    return Alphabet(range(n_states or 0)) if are_numbers else labels


def in_names(sequences: Data, names: Alphabet | None) -> Data:
    """Return the sequences with their known states coded by these names."""
    if sequences._states is None or names is None:
        return sequences
    for label in sequences._states.alphabet:
        if label not in names:
            raise InputError(
                f"states holds {label!r}, but the states are called {list(names)}. Use those names, with "
                "None or NaN where the state is not known, or list your own in the learner's states=."
            )
    return sequences._with(_states=sequences._states.recode(names))


def start_from_known(
    family: Family, data: Ragged, weights: Floats, blind: Parameters, n_threads: int
) -> Parameters:
    """Return a start for EM, given a ``blind`` model that was found without the known states.

    Two starts race. One is that model, with its states in the order that suits the known ones, which is best
    when few are known. The other takes its emissions from the known steps, which is best when the blind
    model has found other states than those that are named. No state is split or merged afterwards.
    """
    assert data._states is not None
    found = EStep(family, data._with(_states=None), weights, n_threads).expect(blind)[1].emissions
    places = np.flatnonzero(data._states.codes != GAP)
    owners = np.searchsorted(data.offsets, places, side="right") - 1
    steps = data._pieces(places, np.ones_like(places), owners)
    known = AcceleratedEM(EStep(family, steps, weights[owners], n_threads))
    told = known.run(blind, _RACE_ITERATIONS).counts.emissions  # Some M-steps are partial.
    named = np.unique(data._states.codes[places])

    e_step, order = EStep(family, data, weights, n_threads), _matching_order(family, told, named, found)
    em = AcceleratedEM(e_step)
    matched = Parameters(family.transitions.reordered(blind.transitions, order), blind.emissions[order])
    counts = e_step.expect(matched)[1]
    counts.emissions[named] = told[named]
    # Without counts, every state moves as the average one does.
    unmoved = counts._replace(transitions=np.zeros_like(counts.transitions))
    counted = family.maximise(unmoved, family.pooled_prior(counts, 1.0))
    fits = [em.run(start, _RACE_ITERATIONS) for start in (matched, counted)]
    return em.model_of(max(fits, key=by_score).counts)


def _matching_order(family: Family, told: Floats, named: Codes, found: Floats) -> Indices:
    """Return the order of the ``found`` states in which they emit most nearly as the named ones do."""
    n_named, k = len(named), len(found)
    losses = np.zeros((n_named + k, n_named + k))
    losses[np.triu_indices(n_named + k, 1)] = family.emissions.merge_losses(np.vstack([told[named], found]))
    costs = np.zeros((k, k))
    costs[named] = losses[:n_named, n_named:]
    return np.asarray(linear_sum_assignment(costs)[1], np.int64)
