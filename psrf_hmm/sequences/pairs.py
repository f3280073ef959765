"""Sequences with actions, seen as sequences of the pairs ``(action, symbol)``."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from psrf_hmm.errors import InputError
from psrf_hmm.sequences.actions import Actions
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.sequences.ragged import Sequences


def pair_alphabet(actions: Iterable[Any], symbols: Iterable[Any]) -> Alphabet:
    """Return the pairs ``(action, symbol)``, in the order ``action * n_symbols + symbol``."""
    return Alphabet(product(actions, symbols))


def as_pairs(sequences: Sequences, actions: Iterable[Any]) -> Sequences:
    """Return sequences without actions, whose labels are pairs. A gap stays a gap, and loses its action."""
    known, codes = Alphabet(actions), sequences.codes
    if sequences._actions is not None:
        taken = sequences._actions.recode(known).codes
        codes = np.where(codes == GAP, GAP, taken * len(sequences.alphabet) + codes)
    elif len(codes):
        raise InputError(
            "The model predicts symbols given actions, and the data has none. Give them with "
            "as_sequences(X, actions=), or name the action column of an event log."
        )
    alphabet = pair_alphabet(known, sequences.alphabet)
    pairs = Sequences(codes, sequences.offsets, alphabet, sequences.terminates, sequences.weights)
    return pairs._with(**sequences._carried() | {"_actions": None})


def from_pairs(pairs: Sequences) -> Sequences:
    """Undo ``as_pairs``, for sequences without gaps."""
    if pairs.has_gaps:
        raise InputError("A gap among pairs does not say which action was taken. Give pairs without gaps.")
    actions, symbols = (Alphabet(dict.fromkeys(pair[part] for pair in pairs.alphabet)) for part in (0, 1))
    taken, seen = np.divmod(pairs.recode(pair_alphabet(actions, symbols)).codes, max(len(symbols), 1))
    sequences = Sequences(seen, pairs.offsets, symbols, pairs.terminates, pairs.weights)
    return sequences._with(**pairs._carried() | {"_actions": Actions(taken, actions)})
