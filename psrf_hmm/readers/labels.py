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
    values = list(map(value_of, labels))
    kinds = set(map(type, values))
    is_typed = kinds <= {int, float} or kinds == {bool}
    return values if is_typed else [str(label) if isinstance(label, Text) else label for label in labels]


def alphabet_of(labels: Sequence[Any]) -> Alphabet:
    """Return the sorted alphabet of the typed labels, which must not be measurements."""
    values = typed_labels(labels)
    kinds = set(map(type, values))
    if float in kinds and kinds <= {int, float}:
        raise InputError(*fraction_message(next(value for value in values if isinstance(value, float))))
    return Alphabet(sorted_labels(set(values)))


class Translator:
    """Puts pieces of a file into one alphabet, in which the text ``7`` finds ``7`` as well as ``"7"``."""

    def __init__(self, alphabet: Alphabet) -> None:
        self._alphabet = alphabet
        self._spelled = {normalize("NFC", str(label)): label for label in alphabet}

    def __call__(self, sequences: Sequences) -> Sequences:
        occurs = np.zeros(len(sequences.alphabet) + 1, bool)  # GAP is -1, so it indexes the extra last cell.
        occurs[sequences.codes] = True
        used = np.flatnonzero(occurs[:-1]).tolist()
        table = np.full(len(occurs), GAP, np.int32)
        table[used] = [self._alphabet.code(self._label(sequences.alphabet[code])) for code in used]
        return sequences._mapped(table, self._alphabet)

    def widened(self, labels: Iterable[Any]) -> Alphabet:
        """Return the alphabet, followed by those of the labels that it lacks."""
        return Alphabet(dict.fromkeys([*self._alphabet, *map(self._label, labels)]))

    def _label(self, label: Any) -> Any:
        if label in self._alphabet:
            return label
        return value if (value := value_of(label)) in self._alphabet else self._spelled.get(str(label), label)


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
