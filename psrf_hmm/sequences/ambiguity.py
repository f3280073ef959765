"""Guessing what input was meant as: the usual columns of an event log, and warnings about likely mistakes."""

import re
from collections.abc import Collection, Iterable, Sequence
from math import isqrt
from typing import Any
from unicodedata import normalize

import numpy as np

from psrf_hmm.arrays import Codes
from psrf_hmm.errors import Argument, warn
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences

_LONGEST_WORD = 24
_FEW_LABELS = 100
_RARER = 5
_FEW_CHANGES = 20
_CLEAR_DEPENDENCE = 4.0  # standard errors
_FILE_NAME = re.compile(r".{1,255}\.(csv|tsv|txt|fa|fasta|npy|gz)", re.IGNORECASE)
_CASE = r"caseconceptname|case(id|name|key|no|number)?"
_DATE = r"(complete|start|end|event|time|unix)?timestamp|(event)?date(time)?|unixtime|year|quarter"
# The usual names for each role, without case or punctuation. An earlier pattern outranks a later one.
_USUAL_NAMES = {
    "id": (_CASE, r"id|(trace|session|user)(id)?|(seq|sequence)id"),
    "series": (_CASE, r"id|(trace|session|user|seq|sequence|series|subject)(id)?", r"chr|chrom|chromosome"),
    "symbol": (r"activity(name)?|conceptname|event|symbol|state|action", r"activityid|event(name|type)"),
    "order": (
        r"(complete|time)?timestamp|time|date|datetime|step|position",
        r"(start|end|event)time(stamp)?|ts|epoch",
    ),
    "time": (rf"{_DATE}|time(s|ms|sec|utc)?|ts|epoch|day|week|month|period",),
    "date": (_DATE,),
    "stage": (r"lifecycle(transition)?",),
    "status": (r"activity(name)?|event|symbol|state|status",),
    "begin": (r"begin|start|from",),
    "end": (r"end|stop|to|until",),
}


def warn_if_file_name(text: str) -> None:
    """Warn if a string that is read as characters looks like the name of a file."""
    if _FILE_NAME.fullmatch(text):
        warn(
            f"X is {text!r}, and is read as a sequence of those characters. For what the file holds, pass "
            "read_sequences(X). For the characters, pass [list(X)]."
        )


def warn_if_event_log(columns: Iterable[Any]) -> None:
    """Warn if a DataFrame, whose rows are read as sequences, has the columns of an event log."""
    if is_log_header(list(columns)):
        warn(
            "X has the columns of an event log, and each row is read as a whole sequence. For a sequence "
            "for each id, pass read_sequences(X). For a sequence for each row, pass X.to_numpy()."
        )


def warn_if_one_hot(sequences: Sequences) -> None:
    """Warn if three or more rows, not all alike, each hold a single 1 among 0s."""
    alphabet, n_rows = sequences.alphabet, len(sequences)
    if n_rows < 3 or 0 not in alphabet or 1 not in alphabet:
        return
    zero, one, width = alphabet.code(0), alphabet.code(1), sequences.offsets[1]
    if width < 2 or (sequences.lengths != width).any():
        return
    rows = sequences.codes.reshape(n_rows, width)
    is_hot = rows == one
    if (is_hot.sum(axis=1) == 1).all() and (is_hot | (rows == zero)).all() and (rows != rows[0]).any():
        warn(
            f"Every row of X is one-hot, and X is read as {n_rows} sequences of 0s and 1s. If each row is "
            "one symbol, pass np.argmax(X, axis=1). If they are sequences, pass them flat, with lengths."
        )


def warn_if_channels(sequences: Sequences) -> None:
    """Warn if rows of 0s and 1s look like the steps of one process with several channels."""
    lengths, alphabet = sequences.lengths, sequences.alphabet
    width = int(lengths.max(initial=0))
    is_whole = lengths == width  # A row whose last channel is missing has lost it as padding.
    if not 2 <= width < len(lengths) or is_whole.mean() < 0.5 or 1 not in alphabet:
        return
    rows = sequences.codes[np.repeat(is_whole, lengths)].reshape(-1, width)
    is_one_hot = ((rows == alphabet.code(1)).sum(axis=1) == 1).all()  # That has a warning of its own.
    if not is_one_hot and _follow_each_other(rows):
        warn(
            f"X is read as {len(lengths):,} sequences of {width} symbols, but each row resembles the next, "
            f"as if it were one step of {width} channels. For that, use "
            "VectorBaumWelch(emissions='bernoulli'). If the rows are sequences, pass as_sequences(X)."
        )


def _follow_each_other(rows: Codes) -> bool:
    """Say whether a row is more like the next than like one further on, which separate sequences are not.

    Sequences that are sorted, come in a few groups or are sliding windows are so too, and do not count.
    """
    changes, lag = np.diff(rows, axis=0), isqrt(len(rows)) + 1
    first_changes = changes[np.arange(len(changes)), (changes != 0).argmax(axis=1)]
    if min(np.count_nonzero(first_changes > 0), np.count_nonzero(first_changes < 0)) < _FEW_CHANGES / 2:
        return False
    if np.array_equal(rows[1:, :-1], rows[:-1, 1:]):
        return False
    far = np.count_nonzero(rows[lag:] != rows[:-lag], axis=1)
    excess = far - np.count_nonzero(changes[: len(far)], axis=1)
    return bool(excess.sum() > _CLEAR_DEPENDENCE * np.linalg.norm(excess))


def warn_if_words(strings: list[str], alphabet: Alphabet | None) -> None:
    """Warn if each string looks like one symbol. Given an alphabet, warn only of single characters."""
    lengths = set(map(len, strings))
    if len(strings) < 2 or min(lengths) == 0 or max(lengths) > _LONGEST_WORD:
        return
    if lengths == {1} or (alphabet is None and _spelled_like_words(set(strings), len(lengths) > 1)):
        warn(
            f"X looks like a list of words or symbols ({strings[0]!r}, {strings[1]!r}, ...), and is read as "
            f"{len(strings)} sequences of characters. For one sequence of these symbols, pass [X]. For "
            "characters, pass [list(string) for string in X]."
        )


def warn_if_lines_are_words(lines: list[str]) -> None:
    """Warn if each line of a file that is read as characters looks like one symbol."""
    lengths = set(map(len, lines))
    if max(lengths) <= _LONGEST_WORD and _spelled_like_words(set(lines), len(lengths) > 1):
        warn(
            f"The lines look like words ({lines[0]!r}, {lines[1]!r}, ...), and are read as characters. "
            "Confirm that with ",
            Argument("format", "characters"),
            ". For one sequence of words, give ",
            Argument("format", "long"),
            " and ",
            Argument("header", False),
            ".",
        )


def warn_if_misspelled(sequences: Sequences) -> None:
    """Warn if a rare label differs from a common one only in case, spacing or a final full stop."""
    if len(sequences.alphabet) > _FEW_LABELS:
        return
    counts = np.bincount(sequences.codes + 1, minlength=len(sequences.alphabet) + 1)[1:]
    commonest: dict[str, int] = {}
    for code in np.argsort(-counts).tolist():
        label = sequences.alphabet[code]
        if isinstance(label, str) and len(word := _as_seen(label).casefold().rstrip(".")) > 1:
            usual = commonest.setdefault(word, code)
            look_alike = _as_seen(label) == _as_seen(sequences.alphabet[usual])
            if usual != code and (look_alike or counts[usual] >= _RARER * counts[code]):
                warn(
                    f"{label!r} and the commoner {sequences.alphabet[usual]!r} are read as two symbols. If "
                    "they are one, spell them alike."
                )


def _as_seen(label: str) -> str:
    return " ".join(normalize("NFKC", label).split())


def _spelled_like_words(strings: set[str], lengths_differ: bool) -> bool:
    """Say whether the strings use many distinct characters for their length, as words do and DNA does not."""
    text = "".join(strings)
    n_characters = len(set(text))
    if len(strings) < 2 or n_characters < 5 or not any(map(str.isalpha, set(text))):
        return False
    return 2 * n_characters > len(text) or (n_characters >= 10 and lengths_differ)


def usual_column(names: Iterable[Any], role: str, taken: Collection[int] = ()) -> list[int]:
    """Return the columns whose names are the most usual for a role, among those that are not taken."""
    plain = {at: re.sub(r"[\W_]", "", str(name).lower()) for at, name in enumerate(names) if at not in taken}
    ranks = ([at for at, name in plain.items() if re.fullmatch(usual, name)] for usual in _USUAL_NAMES[role])
    return next(filter(None, ranks), [])


def is_log_header(names: Sequence[Any]) -> bool:
    """Say whether the names are those of an event log."""
    return bool(usual_column(names, "id")) and bool(usual_column(names, "symbol"))
