"""Giving the labels in a file their types, by one rule for every format."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np

from psrf_hmm.errors import InputError
from psrf_hmm.sequences.alphabet import GAP, Alphabet, fraction_message, sorted_labels
from psrf_hmm.sequences.ragged import Sequences

# 007 and +7 are names, and as numbers both would be 7. pandas writes 7.0 if a column has blanks.
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,99})(\.0+)?")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+([eE][-+]?[0-9]+)?")
_SCIENTIFIC = re.compile(r"-?[0-9]\.[0-9]+[eE][-+][0-9]{2}")  # As np.savetxt writes every number.
_TRUTHS = {"True": True, "TRUE": True, "true": True, "False": False, "FALSE": False, "false": False}


class Text(str):
    """A label that its file declares to be text, whatever it spells."""


def value_of(label: Any) -> Any:
    """Return the number or truth value that a text spells, or else the label itself."""
    if not isinstance(label, str) or isinstance(label, Text):
        return label
    if whole := _WHOLE.fullmatch(label):
        return int(whole[1])
    if _SCIENTIFIC.fullmatch(label) and float(label).is_integer():
        return int(float(label))
    return float(label) if _FRACTION.fullmatch(label) else _TRUTHS.get(label, label)


def typed_labels(labels: Sequence[Any]) -> Sequence[Any]:
    """Return numbers or truth values if all the labels spell them, and otherwise the labels."""
    kinds = set(map(type, values := list(map(value_of, labels))))
    is_typed = kinds <= {int, float} or kinds == {bool}
    return values if is_typed else [str(label) if isinstance(label, Text) else label for label in labels]


def alphabet_of(labels: Sequence[Any]) -> Alphabet:
    """Return the sorted alphabet of the typed labels, which must not be measurements."""
    values = typed_labels(labels)
    if {float} <= set(map(type, values)) <= {int, float}:
        raise InputError(*fraction_message(next(value for value in values if isinstance(value, float))))
    return Alphabet(sorted_labels(set(values)))


def matched(labels: Iterable[Any], alphabet: Alphabet) -> list[Any]:
    """Return the labels as the alphabet has them, where the text ``7`` finds ``7`` as well as ``"7"``."""
    spelled = {normalize("NFC", str(label)): label for label in alphabet}
    forms = ((label, value_of(label), spelled.get(str(label), label)) for label in labels)
    return [next((form for form in each if form in alphabet), each[0]) for each in forms]


def in_alphabet(sequences: Sequences, alphabet: Alphabet) -> Sequences:
    """Return a piece of a file in an alphabet, which needs only the labels that occur."""
    used = np.flatnonzero(np.bincount(sequences.codes + 1)[1:]).tolist()
    table = np.full(len(sequences.alphabet) + 1, GAP, np.int32)  # GAP is -1, so it indexes the last cell.
    table[used] = list(map(alphabet.code, matched([sequences.alphabet[code] for code in used], alphabet)))
    return sequences._mapped(table, alphabet)


def with_gaps(sequences: Sequences, missing: Collection[str]) -> Sequences:
    """Return the sequences with a gap for each label that is one of ``missing``, as text or as a number."""
    if not missing:
        return sequences
    labels = sequences.alphabet
    absent = {*missing, *(str(value_of(code)) for code in missing)}
    kept = [at for at, label in enumerate(labels) if absent.isdisjoint(map(str, (label, value_of(label))))]
    table = np.full(len(labels) + 1, GAP, np.int32)
    table[kept] = range(len(kept))
    return sequences._mapped(table, [labels[code] for code in kept])
