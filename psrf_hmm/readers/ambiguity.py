"""Pointing out what is read as symbols from lines of text, and was probably not meant so."""

import re
from collections import Counter
from itertools import chain

from psrf_hmm.errors import Argument, warn
from psrf_hmm.readers.options import Options
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences

_ENOUGH_ROWS = 10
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
    marks = Counter(chain.from_iterable(map(pattern.findall, lines)))
    if not marks:
        return False
    [(found, count)] = marks.most_common(1)
    mark = found.strip()
    if not _USUAL_MARK.fullmatch(mark) or any(mark in str(label) for label in alphabet or ()):
        return False
    steps = [step.strip() for line in lines for step in line.removesuffix(mark).split(found)]
    if not all(steps) or any(mark in (step[: len(mark)], step[-len(mark) :]) for step in steps):
        return False  # A mark that is doubled or starts a line is a symbol, as a gap in an alignment is.
    if format == "tokens":
        words = " ".join(steps).split()
        may_be_phrases = _ARROW.fullmatch(mark) and max(map(len, words)) > 1
        is_evident = len(words) <= len(steps) * (3 if may_be_phrases else 1)
    else:
        letters = "".join(steps)
        is_dna = set(letters.upper()) <= set("ACGTUN-") and len(letters) > len(steps)
        is_aligned = letters.isupper() and len(set(map(len, lines))) == 1 < len(set(map(len, steps)))
        is_short = sum(map(len, steps)) <= _LONGEST_STEP * len(steps)
        is_evident = is_short and not is_dna and not (is_aligned and len(lines) > 1)
    if is_evident := is_evident and _ENOUGH_ROWS * count >= len(lines):
        warn(
            f"{mark!r} seems to stand between steps, and the text is read as {format}. To split there, give ",
            Argument("separator", found if any(mark in step for step in steps) else mark),
            ". To read it as it is, give ",
            Argument("format", format),
            ".",
        )
    return is_evident


def warn_if_cells_are_separated(sequences: Sequences, options: Options) -> None:
    """Warn if ``symbol_column`` was read without a separator, and most of its cells seem to need one."""
    if options.format == "tokens":
        cells, remedy = (
            [" ".join(map(str, each)) for each in sequences[:_SAMPLED_CELLS]],
            Argument("separator", " "),
        )
    elif options.format == "auto" and options.for_tables == ["symbol_column"]:
        cells, remedy = list(map(str, sequences.alphabet)), Argument("format", "long")
    else:
        return
    marks = [found[1] or found[2] for cell in cells if (found := _MARK_IN_CELL.search(cell))]
    if 2 * len(marks) > len(cells):
        warn(
            f"{marks[0]!r} seems to stand between steps in the cells. To split them there, give ",
            Argument("separator", marks[0]),
            ". To read them as they are, give ",
            remedy,
            ".",
        )


def warn_if_table(rows: list[list[str]], may_have_header: bool) -> None:
    """Point out a header or a column of ids among lines of tokens."""
    for at, names in enumerate(rows[:2]):
        body = rows[at + 1 :]
        below = Counter(chain.from_iterable(body))
        if len(body) < 2 or len(set(names)) < len(names) or below.keys() & set(chain(*rows[: at + 1])):
            continue
        names_columns = len(names) == max(map(len, body)) > 1 and 3 * len(below) <= 2 * below.total()
        is_closed = _ENOUGH_ROWS * list(below.values()).count(1) < below.total()
        is_title = may_have_header or (is_closed and len(body) >= _ENOUGH_ROWS)
        if names_columns or (is_title and (at or set(rows[1]) <= set(chain(*rows[2:])))):
            _warn_of_table(f"The line {' '.join(names)[:40]!r} looks like a header or a title")
            return
    firsts = {row[0] for row in rows}
    rest = Counter(chain.from_iterable(row[1:] for row in rows))
    if len(firsts) == len(rows) > 2 and firsts.isdisjoint(rest) and 0 < 2 * len(rest) <= rest.total():
        _warn_of_table(f"Each line starts with a token of its own, such as {rows[0][0][:40]!r}, like an id")


def _warn_of_table(cause: str) -> None:
    warn(
        f"{cause}, and is read as symbols. Remove what is not data or, for a table, give ",
        Argument("format", "wide"),
        " with any ",
        Argument("id_column", ...),
        ", or ",
        Argument("symbol_column", ...),
        " if one cell holds a sequence. If all is data, give ",
        Argument("format", "tokens"),
        ".",
    )
