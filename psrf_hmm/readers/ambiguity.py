"""Pointing out what is read as symbols from lines of text, and was probably not meant so."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain

from psrf_hmm.errors import Advice, Argument, InputError, warn
from psrf_hmm.readers.marks import mark_names
from psrf_hmm.readers.options import Options
from psrf_hmm.readers.tables.grid import ENOUGH_ROWS, FIRST_ROWS, series_in
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences

_SAMPLED_CELLS = 100
_LONGEST_STEP = 24  # characters, on average
_MARK_IN_CHARACTERS = re.compile(r"(?<=[^\W_])[\W_]+(?=[^\W_])")
_MARK_IN_TOKENS = re.compile(r"(?<=\S)\s(?:[^\w\s]+)\s(?=\S)|(?<=\w)(?:[-=]*>+|→)(?=\w)")
_MARK_IN_CELL = re.compile(r"\w ?([-=]*>+|→) ?\w|\w ?([-|;,/]) ?\w+ ?\2 ?\w")
_FRACTION = re.compile(r"\d+\.\d+")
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
    if is_evident := is_evident and ENOUGH_ROWS * count >= len(lines):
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
    """Point out a header or a title above lines of tokens."""
    for at, names in enumerate(rows[:2]):
        body = rows[at + 1 :]
        below = Counter(chain.from_iterable(body))
        if len(body) < 2 or len(set(names)) < len(names) or below.keys() & set(chain(*rows[: at + 1])):
            continue
        names_columns = len(names) == max(map(len, body)) > 1 and 3 * len(below) <= 2 * below.total()
        is_closed = ENOUGH_ROWS * list(below.values()).count(1) < below.total()
        is_title = may_have_header or (is_closed and len(body) >= ENOUGH_ROWS)
        names_columns |= may_have_header and not at and len(names) == 1
        if names_columns or (is_title and (at or set(rows[1]) <= set(chain(*rows[2:])))):
            _warn_of_table(f"The line {' '.join(names)[:40]!r} looks like a header or a title")
            return


def check_line_ends(rows: list[list[str]], alphabet: Alphabet | None, is_spaced: bool) -> bool:
    """Point out ids before lines of tokens, or weights after them, and say whether there seem to be any."""
    rows = rows[:FIRST_ROWS]
    firsts = [row[0] for row in rows]
    rest = Counter(chain.from_iterable(row[1:] for row in rows))
    if not rest:
        return False
    if len(set(firsts)) == len(rows) and rest.keys().isdisjoint(firsts) and firsts[0] not in (alphabet or ()):
        is_numbered = len(series_in(firsts)) == len(rows) and not _any_is_numbered_as(firsts[0], rest)
        cause = f"Each line starts with a token of its own, such as {firsts[0][:40]!r}, like an id"
        if is_numbered and is_spaced:
            raise InputError(
                f"{cause}. If it is one, give ",
                Argument("format", "wide"),
                " and ",
                Argument("id_column", 0),
                ". If it is a symbol, give ",
                Argument("format", "tokens"),
                ".",
            )
        if is_numbered or (len(rows) > 2 and 2 * len(rest) <= rest.total()):
            _warn_of_table(cause)
            return True
    lasts = [row[-1] for row in rows]
    weight = next(filter(_FRACTION.fullmatch, lasts), None)
    before = set(chain.from_iterable(row[:-1] for row in rows))
    if weight is None or len(rows) < 3 or any(map(_FRACTION.fullmatch, before)):
        return False
    if is_weight := before.isdisjoint(lasts) and all(last.replace(".", "").isdecimal() for last in lasts):
        _warn_of_table(f"Each line ends with a number, such as {weight[:40]}, like a weight", "weight_column")
    return is_weight


def refuse_marks(lines: list[str]) -> None:
    """Refuse ChromHMM's marks, which are for the models of vectors."""
    marks = mark_names("\n".join(lines))
    if marks and all(line.count("\t") + 1 == len(marks) for line in lines[2:-1]):
        raise InputError(
            f"This looks like ChromHMM's marks: one sequence, with a step a row and {len(marks)} channels. A "
            "symbol has one channel. To model them all, ",
            Advice(
                "give pandas.read_csv(path, sep='\\t', skiprows=1, na_values=2) to "
                "VectorBaumWelch(emissions='bernoulli')",
                "fit or compare with --emissions bernoulli",
            ),
            ". Or ",
            "choose a mark with ",
            Argument("symbol_column", marks[0]),
            ". If each line is a sequence, give ",
            Argument("format", "tokens"),
            ".",
        )


def has_numbered_header(lines: list[str]) -> bool:
    """Say whether the first line has names such as t1, t2 and t3 between tabs, and no later line does."""
    names = lines[0].split("\t")
    series = [names[place] for place in series_in(names)]
    if 2 * len(set(series)) <= len(names) or len(lines) < 2 or not any(map(str.isalpha, series[0])):
        return False
    return not _any_is_numbered_as(series[0], " ".join(lines[1:]).split())


def _any_is_numbered_as(name: str, tokens: Iterable[str]) -> bool:
    return any(series_in([name, token]) for token in set(tokens))


def _warn_of_table(cause: str, option: str = "id_column") -> None:
    warn(
        f"{cause}, and is read as symbols. Remove what is not data or, for a table, give ",
        Argument("format", "wide"),
        " with any ",
        Argument(option, ...),
        ", or ",
        Argument("symbol_column", ...),
        " if one cell holds a sequence. If all is data, give ",
        Argument("format", "tokens"),
        ".",
    )
