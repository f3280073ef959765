"""Pointing out what is read as symbols from lines of text, and was probably not meant so."""

import re
from collections import Counter
from itertools import chain

from psrf_hmm.readers.names import series_in
from psrf_hmm.readers.options import Options, caution, refusal
from psrf_hmm.readers.tables.grid import ENOUGH_ROWS, FIRST_ROWS
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences

_SAMPLED_CELLS = 100
_LONGEST_STEP = 24  # characters, on average
_MARK_IN_CHARACTERS = re.compile(r"(?<=[^\W_])[\W_]+(?=[^\W_])")
_MARK_IN_TOKENS = re.compile(r"(?<=\S)\s(?:[^\w\s]+)\s(?=\S)|(?<=\w)(?:[-=]*>+|→)(?=\w)")
_MARK_IN_CELL = re.compile(r"\w ?([-=]*>+|→) ?\w|\w ?([-|;,/]) ?\w+ ?\2 ?\w")
_USUAL_MARK = re.compile(r"[-=]*>+|([^()\[\]{}])\1?")
_ARROW = re.compile(r"[-=]*>+|[-–→⇒»|/]")


def warn_if_separated(lines: list[str], format: str, alphabet: Alphabet | None) -> bool:
    """Warn, and return True, if one mark seems to stand between the steps of tokens or characters."""
    pattern = _MARK_IN_TOKENS if format == "tokens" else _MARK_IN_CHARACTERS
    [(found, count)] = Counter(chain.from_iterable(map(pattern.findall, lines))).most_common(1) or [("", 0)]
    mark = found.strip()
    if not _USUAL_MARK.fullmatch(mark) or any(mark in str(label) for label in alphabet or ()):
        return False
    steps = [step.strip() for line in lines for step in line.removesuffix(mark).split(found)]
    if not all(steps) or any(step.startswith(mark) or step.endswith(mark) for step in steps):
        return False  # A mark that is doubled or starts a line is a symbol, as a gap in an alignment is.
    if format == "tokens":
        words = " ".join(steps).split()
        may_be_phrases = _ARROW.fullmatch(mark) and max(map(len, words)) > 1
        is_evident = len(words) <= len(steps) * (3 if may_be_phrases else 1)
    else:
        letters = "".join(steps)
        is_dna = set(letters.upper()) <= set("ACGTUN-") and len(letters) > len(steps)
        is_aligned = letters.isupper() and len(set(map(len, lines))) == 1 < len(set(map(len, steps)))
        is_evident = (
            len(letters) <= _LONGEST_STEP * len(steps) and not is_dna and not (is_aligned and lines[1:])
        )
    if is_evident := is_evident and ENOUGH_ROWS * count >= len(lines):
        separator = found if any(mark in step for step in steps) else mark
        caution(
            f"{mark!r} seems to stand between steps, and the text is read as {format}. To split there, give "
            f"`separator={separator!r}`. To read it as it is, give `format={format!r}`."
        )
    return is_evident


def warn_if_cells_are_separated(sequences: Sequences, options: Options) -> None:
    """Warn if ``symbol_column`` was read without a separator, and most of its cells seem to need one."""
    cells, remedy = list(map(str, sequences.alphabet)), "format='long'"
    if options.format == "tokens":
        cells, remedy = [" ".join(map(str, each)) for each in sequences[:_SAMPLED_CELLS]], "separator=' '"
    elif options.format != "auto" or options.for_tables != ["symbol_column"]:
        return
    marks = [found[1] or found[2] for cell in cells if (found := _MARK_IN_CELL.search(cell))]
    if 2 * len(marks) > len(cells):
        caution(
            f"{marks[0]!r} seems to stand between steps in the cells. To split them there, give "
            f"`separator={marks[0]!r}`. To read them as they are, give `{remedy}`."
        )


def warn_if_table(rows: list[list[str]], alphabet: Alphabet | None, is_spaced: bool, is_csv: bool) -> None:
    """Point out ids before lines of tokens, weights after them, or a header or a title above them."""
    top = rows[:FIRST_ROWS]
    firsts, rest = [row[0] for row in top], Counter(chain.from_iterable(row[1:] for row in top))
    if rest and len({*firsts} - rest.keys()) == len(top) and firsts[0] not in (alphabet or ()):
        is_numbered = len(series_in(firsts)) == len(top) and not is_numbered_as(firsts[0], set(rest))
        cause = f"Each line starts with a token of its own, such as {firsts[0][:40]!r}, like an id"
        if is_numbered and is_spaced:
            raise refusal(
                f"{cause}. If it is one, give `format='wide'` and `id_column=0`. If it is a symbol, give "
                "`format='tokens'`."
            )
        if is_numbered or (len(top) > 2 and 2 * len(rest) <= rest.total()):
            return _warn_of_table(cause)
    lasts, before = "".join(row[-1] for row in top), "".join(chain.from_iterable(row[:-1] for row in top))
    if len(top) > 2 and "." in lasts and lasts.replace(".", "").isdecimal() and "." not in before:
        return _warn_of_table("Each line ends with a number, like a weight", "weight_column")
    for at, names in enumerate(rows[:2]):
        body = rows[at + 1 :]
        below = Counter(chain.from_iterable(body))
        if len(body) < 2 or len(set(names)) < len(names) or below.keys() & set(chain(*rows[: at + 1])):
            continue
        is_header = len(names) == max(map(len, body)) > 1 and 3 * len(below) <= 2 * below.total()
        is_closed = ENOUGH_ROWS * list(below.values()).count(1) < below.total() and len(body) >= ENOUGH_ROWS
        is_title = (is_csv or is_closed) and (at or set(rows[1]) <= set(chain(*rows[2:])))
        if is_header or is_title or (is_csv and not at and len(names) == 1):
            return _warn_of_table(f"The line {' '.join(names)[:40]!r} looks like a header or a title")
    return None


def is_numbered_as(name: str, tokens: set[str]) -> bool:
    """Say whether any token differs from a name only in its number."""
    return any(series_in([name, token]) for token in tokens)


def _warn_of_table(cause: str, option: str = "id_column") -> None:
    caution(
        f"{cause}, and is read as symbols. Remove what is not data or, for a table, give `format='wide'` "
        f"with any `{option}=`, or `symbol_column=` if one cell holds a sequence. If all is data, give "
        "`format='tokens'`."
    )
