"""Guessing what input was meant as: the usual columns of an event log, and warnings about likely mistakes."""

import re
from collections.abc import Collection, Iterable, Sequence
from math import isqrt
from typing import Any
from unicodedata import normalize

import numpy as np

from psrf_hmm.arrays import Codes
from psrf_hmm.errors import warn
from psrf_hmm.sequences.ragged import Sequences

_LONGEST_WORD = 24
_FEW_LABELS = 100
_RARER = 5
_FEW_CHANGES = 20
_CLEAR_DEPENDENCE = 4.0  # standard errors
_CASE = r"caseconceptname|case(id|name|key|no|number)?"
_DATE = r"(complete|start|end|event|time|unix)?timestamp|(event|trade)?date(time)?|unixtime|datum|fecha"
_CLOCK = r"(start|end|event|open|local)?time(s|ms|sec|utc)?|(uhr)?zeit|hora|heure|clock|ts|epoch|createdat"
_OWNER = r"chr|chrom|chromosome|ticker|(patient|customer|device|sensor|station)id"
# The usual names for each role, without case or punctuation. An earlier pattern outranks a later one.
_USUAL_NAMES = {
    "id": (_CASE, r"id|(trace|session|user)(id)?|(seq|sequence)id"),
    "series": (_CASE, r"id|(trace|session|user|seq|sequence|series|subject)(id)?", _OWNER),
    "symbol": (r"activity(name)?|conceptname|event|symbol|state|action", r"activityid|event(name|type)"),
    "order": (r"(complete|time)?timestamp|time|date|datetime|step|position", f"{_DATE}|{_CLOCK}"),
    "time": (rf"{_DATE}|{_CLOCK}|year|quarter|day|week|month|period",),
    "date": (rf"{_DATE}|year|quarter",),
    "stage": (r"lifecycle(transition)?",),
    "status": (r"activity(name)?|event|symbol|state|status",),
    "begin": (r"begin|start|from",),
    "end": (r"end|stop|to|until",),
}


def warn_if_one_hot(sequences: Sequences) -> None:
    """Warn if three or more rows, not all alike, each hold a single 1 among 0s."""
    alphabet, codes, offsets = sequences.alphabet, sequences.codes, sequences.offsets
    if len(sequences) < 3 or 0 not in alphabet or 1 not in alphabet or offsets[1] < 2:
        return
    zero, one = alphabet.code(0), alphabet.code(1)
    if np.count_nonzero(codes[: offsets[2]] != zero) == 2 and (sequences.lengths == offsets[1]).all():
        rows = codes.reshape(len(sequences), -1)
        if np.equal([(rows == one).sum(1), (rows != zero).sum(1)], 1).all() and (rows != rows[0]).any():
            cause = f"Every row of X is one-hot, and X is read as {len(rows)} sequences of 0s and 1s"
            warn(f"{cause}. For a symbol a row, pass np.argmax(X, axis=1). Or pass X flat, with lengths.")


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
    is_sorted = min((first_changes > 0).sum(), (first_changes < 0).sum()) < _FEW_CHANGES / 2
    if is_sorted or np.array_equal(rows[1:, :-1], rows[:-1, 1:]):
        return False
    far = np.count_nonzero(rows[lag:] != rows[:-lag], axis=1)
    excess = far - np.count_nonzero(changes[: len(far)], axis=1)
    return bool(excess.sum() > _CLEAR_DEPENDENCE * np.linalg.norm(excess))


def look_like_words(strings: list[str]) -> bool:
    """Say whether short strings use many characters for their length, as words do and DNA does not."""
    lengths = set(map(len, strings))
    if len(strings) < 2 or 0 in lengths or max(lengths) > _LONGEST_WORD or len(distinct := set(strings)) < 2:
        return False
    characters = set(text := "".join(distinct))
    is_varied = 2 * len(characters) > len(text) or (len(characters) >= 10 and len(lengths) > 1)
    return is_varied and len(characters) >= 5 and any(map(str.isalpha, characters))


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
                other = sequences.alphabet[usual]
                warn(f"{label!r} and the commoner {other!r} are two symbols. If not, spell them alike.")


def _as_seen(label: str) -> str:
    return " ".join(normalize("NFKC", label).split())


def usual_column(names: Iterable[Any], role: str, taken: Collection[int] = ()) -> list[int]:
    """Return the columns whose names are the most usual for a role, among those that are not taken."""
    plain = {at: re.sub(r"[\W_]", "", str(name).lower()) for at, name in enumerate(names) if at not in taken}
    ranks = ([at for at, name in plain.items() if re.fullmatch(usual, name)] for usual in _USUAL_NAMES[role])
    return next(filter(None, ranks), [])


def is_log_header(names: Sequence[Any]) -> bool:
    """Say whether the names are those of an event log."""
    return bool(usual_column(names, "id")) and bool(usual_column(names, "symbol"))
