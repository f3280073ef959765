"""The stock functions from which ``f="auto"`` is built. None of them is bound yet."""

import numpy as np

from psrf_hmm.sequences.alphabet import OTHER
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.rows import column_names
from psrf_hmm.state.stock.inputs import Inputs
from psrf_hmm.state.stock.one_hot import LastSymbols, Position, RunLength
from psrf_hmm.state.stock.totals import Counts

_MOST_COUNTED = 100  # symbols, since counts have an entry for each at every position
_MOST_MULTIPLIED = 30  # symbols, for which the product of two alphabets is still narrow
_DECAY = 0.8
_LONG_TAIL = 3


def stock_terms(sequences: Sequences) -> dict[str, StateFunction]:
    """Return the terms for a learner that finds interactions itself, by name."""
    terms: dict[str, StateFunction] = {
        "recent symbols": LastSymbols(3),
        "position": Position(),
        "run length": RunLength(),
    }
    if len(sequences.alphabet) <= _MOST_COUNTED:
        terms |= {"counts": Counts(), "decaying counts": Counts(_DECAY)}
    return terms | ({"inputs": Inputs()} if column_names(sequences) else {})


def linear_terms(sequences: Sequences) -> list[StateFunction]:
    """Return the terms of the symbols for a learner that is linear in f, and so needs the products too.

    Such a learner would follow counts far past those that it was trained on. They are offered only if the
    sequences show how large they get.
    """
    terms: list[StateFunction] = [Position(), RunLength()]
    n_symbols, lengths, weights = len(sequences.alphabet), sequences.lengths, sequences._without_weights()[1]
    if n_symbols <= _MOST_COUNTED:
        # Sequences that were cut off have similar lengths. Those that ran their course have a long tail.
        are_whole = sequences.terminates or lengths.max() > _LONG_TAIL * np.average(lengths, weights=weights)
        if are_whole:
            terms.append(Counts())
        if are_whole or np.average(lengths, weights=lengths * weights) > _LONG_TAIL / (1 - _DECAY):
            terms.append(Counts(_DECAY))
    if n_symbols <= _MOST_MULTIPLIED:
        terms += [last_symbol(sequences) * term for term in terms]
    return terms


def last_symbol(sequences: Sequences) -> LastSymbols:
    """Return the last symbol, with a cell for any label that a later chunk of data may bring."""
    return LastSymbols(1, alphabet=dict.fromkeys([*sequences.alphabet, OTHER]))
