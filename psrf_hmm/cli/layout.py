"""Refusing a file that can be read as one sequence a line, but was probably not written that way."""

import re
from pathlib import Path

from psrf_hmm.errors import InputError
from psrf_hmm.sequences.ragged import Sequences

_LINES_EXAMINED = 1000
_QUOTED_CHARACTERS = 40
_DECIMAL = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")


def check_layout(sequences: Sequences, file: Path) -> None:
    """Raise ``InputError`` if the lines of ``file``, read without a stated kind of symbol, are in doubt."""
    doubt = _doubt(sequences)
    if doubt:
        raise InputError(f"{file} {doubt}. To read it as it is, pass --characters or --tokens.")


def _doubt(sequences: Sequences) -> str | None:
    is_words = any(len(label) > 1 for label in sequences.alphabet)
    lines = [(" " if is_words else "").join(line) for line in sequences[:_LINES_EXAMINED]]
    if lines[0].startswith(">") and len(lines) > 1 and ">" not in lines[1]:
        return "looks like FASTA. Drop the lines that start with '>', and put each record on one line"
    for mark in ",;|":
        # Prose has commas too, but far fewer than it has words.
        rows = [line for line in lines if 2 * line.count(mark) >= len(line.split())]
        if (2 if is_words else 10) * len(rows) > len(lines):  # A row of one cell has no mark.
            return (
                f"looks like a table with {mark!r} between cells ({rows[0][:_QUOTED_CHARACTERS]!r}). "
                "Write one sequence a line, with spaces between symbols and no header"
            )
    if len(sequences) > 1 and sequences.lengths.max() == 1:
        return "has one symbol on each line. If they are one sequence, put them on one line"
    if not is_words and _is_column(lines):
        return (
            f"has the same few lines over and over, such as {lines[0][:_QUOTED_CHARACTERS]!r}, so each may "
            "be one symbol. If they are one sequence, put them on one line, with spaces between"
        )
    quoted = [line for line in lines if len(line) > 1 and line[0] == line[-1] == '"']
    if 2 * len(quoted) > len(lines):
        return f"has lines in quotation marks ({quoted[0][:_QUOTED_CHARACTERS]!r}). Save it without them"
    decimals = list(filter(_DECIMAL.fullmatch, sequences.alphabet))
    if 2 * len(decimals) > len(sequences.codes):
        return f"looks like measurements, such as {decimals[0]}, and not symbols. Put them into bins first"
    spaced = (sequences.lengths > 1).nonzero()[0]
    if is_words and 10 * len(spaced) <= len(sequences):
        example = " ".join(next(iter(sequences[spaced[:1]])))[:_QUOTED_CHARACTERS]
        return (
            f"has spaces in only {len(spaced):,} of {len(sequences):,} lines ({example!r}), so its symbols "
            "may be characters or words. If that is a title or a slip, take it out"
        )
    return None


def _is_column(lines: list[str]) -> bool:
    """Names and numbers repeat whole, and draw on many characters. Short sequences do one or the other."""
    distinct = set(lines)
    text = "".join(distinct)
    n_characters = len(set(text))
    is_spelled = n_characters >= 10 or (n_characters >= 5 and 2 * n_characters > len(text))
    return is_spelled and len(set(map(len, distinct))) > 1 and 5 * len(distinct) <= len(lines)
