"""Emissions of symbols, and the conversions between EM's parameters and an ``HMM`` or a ``ControlledHMM``.

With actions, EM reads the pairs ``(action, symbol)``, and each action has its own block of the emissions.
"""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, warn
from psrf_hmm.learning.em.driven import ControlledTransitions
from psrf_hmm.learning.em.family import Encoded, Family, Parameters
from psrf_hmm.learning.em.transitions import Transitions
from psrf_hmm.models.emissions.dirichlet import EmittedRows
from psrf_hmm.models.hidden.binned import BinnedHMM, with_bins_of
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.attaching import as_pairs
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.trellis.tables import Table, log


class SymbolEmissions(EmittedRows):
    """The ``Emissions`` whose parameters and counts both have a column for each code."""

    def __init__(self, width: int, n_blocks: int = 1) -> None:
        self.width, self.n_blocks = width, n_blocks

    def encode(self, sequences: Sequences) -> Encoded:
        return Encoded(sequences.codes, [])

    def tabulate(self, table: Floats, values: list[Any]) -> Table:
        return Table(table.T)

    def log_densities(self, table: Floats, values: list[Any]) -> Floats:
        return log(table)

    def statistics(self, table: Floats, values: list[Any], posteriors: Floats) -> Floats:
        return posteriors.T

    def maximise_keeping(self, counts: Floats, prior: Floats, kept: Floats, names: Collection[str]) -> Floats:
        return self.maximise(counts, prior)


def categorical_family(sequences: Sequences, n_actions: int | None = None) -> Family:
    """Return the family of HMMs that emit these symbols or, with actions, pairs, and end as they do."""
    terminates = bool(sequences.terminates)
    chain = Transitions(terminates) if n_actions is None else ControlledTransitions(terminates, n_actions)
    return Family(chain, SymbolEmissions(len(sequences.alphabet), n_actions or 1))


def with_pairs(sequences: Sequences, actions: Alphabet) -> Sequences:
    """Do as ``as_pairs``, but keep the actions too, so that a gap keeps its own."""
    return as_pairs(sequences, actions)._with(
        _actions=sequences._actions and sequences._actions.recode(actions)
    )


def parameters_of(hmm: HMM | ControlledHMM, symbols: Alphabet | None = None) -> Parameters:
    """Return a model's probabilities, with its symbols in this order."""
    order: Any = slice(None) if symbols is None else list(map(hmm.alphabet_.code, symbols))
    moves, ends = (
        hmm.transitions.reshape(-1, hmm.n_states),
        np.zeros(hmm.n_states) if hmm.ends is None else hmm.ends,
    )
    empty, blocks = (hmm.empty, hmm.emissions[None]) if isinstance(hmm, HMM) else (0.0, hmm.observations)
    chain = np.column_stack([np.vstack([moves, hmm.start]), np.append(np.resize(ends, len(moves)), empty)])
    return Parameters(chain, np.hstack([*blocks[..., order]]))


def hmm_of(parameters: Parameters, sequences: Sequences, states: Iterable[Any] | None = None) -> HMM:
    """Return the HMM that has these probabilities, and the alphabet and ends of these sequences."""
    chain, emissions = parameters
    ends = chain[:-1, -1] if sequences.terminates else None
    return HMM(chain[-1, :-1], chain[:-1, :-1], emissions, sequences.alphabet, ends, chain[-1, -1], states)


def controlled_hmm_of(
    parameters: Parameters, pairs: Sequences, states: Iterable[Any] | None = None
) -> ControlledHMM:
    """Do as ``hmm_of``, for sequences of pairs."""
    (chain, emissions), k = parameters, parameters.n_states
    actions, symbols = (Alphabet(dict.fromkeys(part)) for part in zip(*pairs.alphabet, strict=True))
    transitions, observations = (
        chain[:-1, :-1].reshape(-1, k, k),
        emissions.reshape(k, len(actions), -1).swapaxes(0, 1),
    )
    ends = chain[:k, -1] if pairs.terminates else None
    return ControlledHMM(chain[-1, :-1], transitions, observations, symbols, actions, states, ends=ends)


def keeping_bins(init: Any, hmm: HMM) -> HMM:
    """Return the fitted ``hmm`` with the bins of ``init``, if it has any."""
    if not isinstance(init, BinnedHMM):
        return hmm
    if hmm.alphabet_ == init.alphabet_:
        return with_bins_of(init, hmm)
    warn("alphabet puts the bins of init in another order, so the model has no bins. Leave alphabet out.")
    return hmm


def given_start(hmm: HMM | ControlledHMM, sequences: Sequences) -> Parameters:
    """Return the parameters of the user's ``init``, unless its ends or its labels are not the data's."""
    if sequences.terminates != hmm.terminates_:
        raise InputError(
            f"terminates is {sequences.terminates}, but init has {'' if hmm.terminates_ else 'no '}ends. "
            "Leave terminates out, or give an HMM that agrees with it."
        )
    if set(sequences.alphabet) != set(hmm.alphabet_):
        raise InputError(
            "init has other labels than alphabet and unknown ask for. Leave those two out, or give an HMM "
            "with a column of emissions for each label."
        )
    return parameters_of(hmm, sequences.alphabet)
