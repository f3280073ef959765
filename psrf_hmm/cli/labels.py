"""Matching text to a model's labels, which may be numbers or tuples as well as strings."""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import psrf_hmm as ph
from psrf_hmm.cli.output import visible
from psrf_hmm.errors import InputError

if TYPE_CHECKING:
    from psrf_hmm.sequences.ragged import Sequences


def matcher(alphabet: Iterable[Any]) -> Callable[[Any], Any]:
    """Return a function that maps a value to the label that equals it or prints as it, if there is one."""
    labels = set(alphabet)
    by_text = {visible(str(label)): label for label in alphabet}
    return lambda label: label if label in labels else by_text.get(visible(str(label)), label)


def matched(sequences: "Sequences", alphabet: Iterable[Any]) -> "Sequences":
    """Return the sequences with the labels of ``alphabet`` in place of those that print the same."""
    return relabelled(sequences, map(matcher(alphabet), sequences.alphabet))


def relabelled(sequences: "Sequences", labels: Iterable[Any]) -> "Sequences":
    """Return the sequences with ``labels`` in place of their alphabet. Labels that repeat are merged."""
    import numpy as np

    codes: dict[Any, int] = {}
    table = np.array([*(codes.setdefault(label, len(codes)) for label in labels), -1], np.int32)  # -1: a gap.
    return sequences._mapped(table, list(codes))


def in_labels_of(model: Any, sequences: "Sequences") -> "Sequences":
    """Match labels to the model's. For a binned model, numbers that are not its labels go into its bins."""
    sequences = matched(sequences, model.alphabet_)
    unknown = [label for label in sequences.alphabet if label not in model.alphabet_]
    if not unknown or not isinstance(model, ph.BinnedHMM):
        return sequences
    try:
        if len(model.edges) > 1:
            raise ValueError("it has several features, so bin the data in Python, with its discretize")
        numbers = [float(label) for label in sequences.alphabet]
    except (TypeError, ValueError) as error:
        raise InputError(f"The model reads the names of its bins, or else numbers ({error}).") from None
    return relabelled(sequences, model.discretize(numbers, [len(numbers)])[0])


def words(text: str, flag: str) -> list[str]:
    """Split at spaces, except inside quotation marks."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}. Put quotation marks around each label that holds one.") from None


def typed_sequence(text: str, alphabet: Iterable[Any], flag: str = "--prefix") -> list[Any]:
    """Read a flag's value: labels between spaces, one label, or characters if every label is one."""
    match, labels = matcher(alphabet), set(alphabet)
    are_characters = all(len(str(label)) == 1 for label in labels - {ph.OTHER})
    for reading in text.split(), [text], *[text] * are_characters:
        if labels.issuperset(symbols := list(map(match, reading))):
            return symbols
    symbols = list(map(match, text if are_characters and " " not in text else words(text, flag)))
    for label in sorted(map(str, labels.difference(symbols))):
        if " " in label and label in text and not labels.issuperset(symbols):
            raise InputError(f'{flag} is split at spaces. Put quotation marks around "{label}".')
    return symbols


def with_integers(labels: Iterable[Any]) -> list[Any]:
    """Return the labels as integers if all of them spell integers, and otherwise unchanged."""
    labels = list(labels)
    is_whole = all(re.fullmatch("0|-?[1-9][0-9]{0,99}", str(label)) for label in labels)
    return list(map(int, labels)) if is_whole else labels
