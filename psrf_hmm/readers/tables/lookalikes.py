"""Recognising tables that would pass for a sequence of tokens a line."""

from psrf_hmm.errors import Advice, Argument, InputError
from psrf_hmm.readers.tables.grid import series_in
from psrf_hmm.sequences.alphabet import Alphabet


def refuse_marks(lines: list[str]) -> None:
    """Refuse ChromHMM's format: a cell type and a chromosome, the names of marks, and then a step a row."""
    if len(lines) < 3 or lines[0].count("\t") != 1:
        return
    title, marks, *steps = (line.split("\t") for line in lines)
    values = {"0", "1", "2"}  # 2 means that the mark is missing.
    is_binary = all(
        len(step) == len(marks) and values.issuperset(step) for step in steps[: max(len(steps) - 1, 1)]
    )
    if is_binary and values.isdisjoint([title[0], *marks]):
        raise InputError(
            f"This looks like ChromHMM's marks: one sequence, with a step a row and {len(marks)} channels. A "
            "symbol has one channel, so ",
            Advice("read it with pandas and make each row a tuple, or "),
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


def refuse_ids(lines: list[str], alphabet: Alphabet | None) -> None:
    """Refuse lines that each start with a numbered name of their own, unlike the tokens that follow."""
    rows = [line.split() for line in lines]
    firsts, rest = [row[0] for row in rows], [token for row in rows for token in row[1:]]
    if (
        not rest
        or firsts[0] in (alphabet or ())
        or not len(set(firsts)) == len(series_in(firsts)) == len(rows)
    ):
        return
    if not _any_is_numbered_as(firsts[0], rest):
        raise InputError(
            f"Each line starts with what looks like an id ({firsts[0]!r}, {firsts[1]!r}, ...). If so, give ",
            Argument("format", "wide"),
            " and ",
            Argument("id_column", 0),
            ". If they are symbols, give ",
            Argument("format", "tokens"),
            ".",
        )


def _any_is_numbered_as(name: str, tokens: list[str]) -> bool:
    return any(series_in([name, token]) for token in set(tokens))
