"""Telling the format of a text file from its name and its first lines."""

import re
from collections import Counter

from psrf_hmm.errors import Advice, InputError
from psrf_hmm.readers.ambiguity import is_numbered_as, warn_if_separated, warn_if_table
from psrf_hmm.readers.marks import mark_names
from psrf_hmm.readers.names import series_in
from psrf_hmm.readers.options import caution, refusal, worded
from psrf_hmm.readers.tables.grid import FIRST_ROWS, STRAND, separator_of, trimmed
from psrf_hmm.sequences.alphabet import OTHER, Alphabet
from psrf_hmm.sequences.ambiguity import is_log_header, warn_if_lines_are_words

HEAD = 2**20  # How many characters at the start of a file decide its format.
_TITLE_LINES = 5
_SAMPLED_LINES = 2000
_FORMAT_OF_SUFFIX = {
    **dict.fromkeys(("fa", "fasta", "fas", "fna", "faa", "ffn", "afa", "mfa", "a2m", "a3m"), "fasta"),
    **dict.fromkeys(("fq", "fastq"), "fastq"),
}
_RESIDUES = re.compile(r"(?:[^\W\d]|[-*.?~\s])+|\w+")
_FASTQ = re.compile(r"\s*@.*\n(?:[ \t]*+[-.A-Za-z]*+[ \t]*\n)++[ \t]*\+")
_XES = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<[?!].*?)?<(?:\w+:)?log(?:\s+[\w.:]+\s*=|>\s*<)", re.DOTALL)


def detect_format(head: str, name: str, alphabet: Alphabet | None, separator: str | None) -> str:
    """Return "table", "tokens", "characters", "fasta", "fastq" or "spice", and refuse an ambiguous file."""
    lines = list(filter(None, map(str.strip, head.split("\n"))))
    is_csv = name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    if not lines:
        return "tokens"
    if separator is not None:
        return _separated_format(lines[:_SAMPLED_LINES], separator, is_csv)
    _refuse_marks(lines[:FIRST_ROWS])
    if format := "table" if is_csv else evident_format(head, name):
        return format
    if lines[0].startswith(("[[", '["', "{", "<?xml", "CLUSTAL ", "# STOCKHOLM", "#NEXUS")):
        raise InputError(
            "This looks like JSON, XML or an alignment that is not FASTA. ",
            Advice("Load it and use as_sequences", "Write a sequence a line"),
            *worded(", or give `format=`."),
        )
    if _is_spice(lines, is_whole=len(head) < HEAD):
        return "spice"
    if _is_table(lines[:FIRST_ROWS], alphabet) or _has_numbered_header(lines[:FIRST_ROWS]):
        return "table"
    return _line_format(lines, alphabet)


def evident_format(head: str, name: str) -> str | None:
    """Return "fasta" or "fastq" if a file's name or its first lines say so."""
    lines = list(filter(None, map(str.strip, head.split("\n", _SAMPLED_LINES))))
    found = "fastq" if _FASTQ.match(head) else "fasta" if _is_fasta(lines[:_SAMPLED_LINES]) else None
    return _FORMAT_OF_SUFFIX.get(name.lower().removesuffix(".gz").rpartition(".")[2], found)


def _refuse_marks(lines: list[str]) -> None:
    marks = mark_names("\n".join(lines))
    if marks and all(line.count("\t") + 1 == len(marks) for line in lines[2:-1]):
        in_python = "give pandas.read_csv(path, sep='\\t', skiprows=1, na_values=2) to VectorBaumWelch"
        raise InputError(
            f"This looks like ChromHMM's marks: a step a row, and {len(marks)} channels. To model them all, ",
            Advice(f"{in_python}(emissions='bernoulli')", "fit or compare with --emissions bernoulli"),
            *worded(f". Or choose a mark with `symbol_column={marks[0]!r}`, or give `format='tokens'`."),
        )


def _has_numbered_header(lines: list[str]) -> bool:
    """Say whether the first line has names such as t1, t2 and t3 between tabs, and no later line does."""
    names = lines[0].split("\t")
    series = [names[place] for place in series_in(names)]
    if 2 * len(set(series)) <= len(names) or len(lines) < 2 or not any(map(str.isalpha, series[0])):
        return False
    return not is_numbered_as(series[0], set(" ".join(lines[1:]).split()))


def is_xes(head: bytes, name: str) -> bool:
    """Say whether a file has the name of an XES log, or starts as XML with the element ``log``."""
    return name.lower().endswith((".xes", ".xes.gz")) or bool(_XES.match(head))


def _is_fasta(lines: list[str]) -> bool:
    """Look for a name, perhaps below comments or a title, and then a line of letters or gaps."""
    lines = [line for line in lines if line[0] not in ";#"]
    start = next((at for at, line in enumerate(lines[:_TITLE_LINES]) if line[0] == ">"), len(lines))
    return bool(_RESIDUES.fullmatch(next((line for line in lines[start:] if line[0] != ">"), "")))


def _is_spice(lines: list[str], is_whole: bool) -> bool:
    """Look for two numbers, perhaps below a title, and then lines that start with their length."""
    rows = [line.split() for line in lines[:FIRST_ROWS]]
    start = next((at for at, row in enumerate(rows[:_TITLE_LINES]) if "".join(row).isdecimal()), None)
    if start is None or len(rows[start]) != 2 or not (body := rows[start + 1 :]):
        return False
    fits = [row[0] == str(len(row) - 1) for row in body]
    if not is_whole and len(lines) <= FIRST_ROWS:  # The last line is cut, and may be longer than it looks.
        fits[-1] = body[-1][0].isdecimal() and float(body[-1][0]) >= len(body[-1]) - 1
    size = float(rows[start][1])
    in_range = all(token.isdecimal() and float(token) < size for row in body for token in row[1:])
    if all(fits) and in_range and rows[start][0] == str(len(lines) - start - 1):
        return True
    # A damaged file goes to the SPiCe reader too, which names the damage.
    return sum(fits) > 0.8 * len(fits) and (len(fits) >= _TITLE_LINES or not is_whole)


def _is_table(lines: list[str], alphabet: Alphabet | None) -> bool:
    separator = separator_of("\n".join(lines))
    if any(is_log_header(line.split(separator)) for line in lines[:_TITLE_LINES] if separator != " "):
        return True
    strands = {sum(bool(STRAND.fullmatch(cell.strip())) for cell in line.split("\t")) for line in lines[1:]}
    if separator == "\t" and strands == {1}:
        return True
    if separator in " \t" or any(separator in str(label) for label in alphabet or ()):
        return False
    split = [line for line in lines if separator in line]
    if 2 * len(split) <= len(lines) or all(f" {separator} " in f" {line} " for line in split):
        is_grid = len(split) == len(lines) and all(set(line.split()[1::2]) == {separator} for line in lines)
        return is_grid and all(len(line.split()) % 2 for line in lines)
    counts = Counter(line.count(separator) for line in split)
    has_words = any(len(cell.split()) > 1 for line in split for cell in line.split(separator))
    if has_words and max(counts.values()) < 0.8 * len(lines):
        raise refusal(
            f"Symbols could be parted by {separator!r} or by spaces. Say which with `format='wide'`, "
            "`format='tokens'` or `format='characters'`."
        )
    return True


def _separated_format(lines: list[str], separator: str, is_csv: bool) -> str:
    """Say whether the sequences are whole lines, or cells among others."""
    if not any(separator in line for line in lines):
        caution(f"`separator={separator!r}` is not in the first lines, so each is one symbol. Check it.")
    rest = [line.replace(separator, "") for line in lines]
    if any(all(mark in line for line in rest) for mark in ",;\t|") or any(line[0] == '"' for line in lines):
        return "table"
    rows = [steps for line in lines if (steps := trimmed(line.split(separator)))]
    warn_if_table(rows, None, is_spaced=False, is_csv=is_csv)
    return "tokens"


def _line_format(lines: list[str], alphabet: Alphabet | None) -> str:
    if alphabet is not None and " " in alphabet:
        return "characters"
    spaced = [line for line in lines if len(line.split(maxsplit=1)) > 1]
    if spaced:
        if len(lines) > _TITLE_LINES * len(spaced) and _are_strings(set(lines) - set(spaced), spaced):
            raise refusal(
                f"Few lines have spaces, and {spaced[0][:40]!r} does. Remove it if it is a title, or say "
                "what a symbol is with `format='tokens'` or `format='characters'`."
            )
        rows = [line.split() for line in lines[:_SAMPLED_LINES]]
        if not warn_if_separated(lines[:_SAMPLED_LINES], "tokens", alphabet):
            warn_if_table(rows, alphabet, is_spaced=True, is_csv=False)
        return "tokens"
    if alphabet is not None:
        is_long = any(len(str(label)) > 1 for label in alphabet if label is not OTHER)
        warn_if_separated(lines[:_SAMPLED_LINES], "characters", alphabet)
        return "tokens" if is_long else "characters"
    width = max(map(len, lines))
    is_numbers = width <= 3 and all(line.removeprefix("-").isdecimal() for line in lines)
    is_fractions = all(re.fullmatch(r"-?\d+\.\d+", line) for line in lines)
    if len(lines) > 1 and (
        width == 1 or is_fractions or (is_numbers and min(map(len, lines)) == 1 and len(lines) > 9)
    ):
        raise refusal(
            "Each line seems to hold one symbol. For one sequence, give `format='long'` and `header=False`. "
            "For a sequence a line, give `format='tokens'` or `format='characters'`."
        )
    if not warn_if_separated(lines[:_SAMPLED_LINES], "characters", None):
        warn_if_lines_are_words(lines)
    return "characters"


def _are_strings(lone: set[str], spaced: list[str]) -> bool:
    """Say whether the lines without spaces are unlike the tokens of the others."""
    return lone.isdisjoint(" ".join(spaced).split()) and max(map(len, lone)) > 1
