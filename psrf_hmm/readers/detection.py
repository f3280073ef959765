"""Telling the format of a text file from its name and its first lines, and saying where it is in doubt."""

import re
from collections import Counter
from itertools import chain

from psrf_hmm.errors import Advice, InputError
from psrf_hmm.readers.marks import mark_names
from psrf_hmm.readers.names import series_in, shape_of
from psrf_hmm.readers.options import caution, refusal, worded
from psrf_hmm.readers.tables.grid import ENOUGH_ROWS, FIRST_ROWS, STRAND, separator_of, trimmed
from psrf_hmm.sequences.alphabet import OTHER, Alphabet
from psrf_hmm.sequences.ambiguity import is_log_header, look_like_words

HEAD = 2**20  # How many characters at the start of a file decide its format.
_TITLE_LINES = 5
_SAMPLED_LINES = 2000
_SAY_SYMBOL = "Say what a symbol is with `format='tokens'` or `format='characters'`."
_SAY_LONG = "For one sequence, give `format='long'` and `header=False`."
_FASTA_NAME = re.compile(r"(?i)\.(fa|fasta|fas|fna|faa|ffn|afa|mfa|a2m|a3m|(?P<reads>fq|fastq))(\.gz)?$")
_LONGEST_STEP = 24  # characters, on average
_MARK_IN_CHARACTERS = re.compile(r"(?<=[^\W_])(?:[-=]*>+|[^\w()\[\]{}]{1,2}|__?)(?=[^\W_])")
_MARK_IN_TOKENS = re.compile(r"(?<=\S)\s(?:[-=]*>+|[-–→⇒»|/]|::)\s(?=\S)|(?<=\w)(?:[-=]*>+|→)(?=\w)")
_RESIDUES = re.compile(r"(?:[^\W\d]|[-*.?~\s])+|\w+")
_FASTQ = re.compile(r"\s*@.*\n(?:[ \t]*+[-.A-Za-z]*+[ \t]*\n)++[ \t]*\+")
XES = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<[?!].*?)?<(?:\w+:)?log(?:\s+[\w.:]+\s*=|>\s*<)", re.DOTALL)


def detect_format(head: str, name: str, alphabet: Alphabet | None, separator: str | None) -> str:
    """Return "table", "tokens", "characters", "fasta", "fastq" or "spice", and refuse an ambiguous file."""
    lines = list(filter(None, map(str.strip, head.split("\n"))))
    is_csv = name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    if not lines or separator is not None:
        return _of_steps(lines[:_SAMPLED_LINES], separator, is_csv) if lines and separator else "tokens"
    if (marks := mark_names(head)) and {line.count("\t") + 1 for line in lines[1:FIRST_ROWS]} == {len(marks)}:
        in_python = "give pandas.read_csv(path, sep='\\t', skiprows=1, na_values=2) to VectorBaumWelch"
        raise InputError(
            f"This looks like ChromHMM's marks: a step a row, and {len(marks)} channels. To model them all, ",
            Advice(f"{in_python}(emissions='bernoulli')", "fit or compare with --emissions bernoulli"),
            *worded(f". Or choose a mark with `symbol_column={marks[0]!r}`, or give `format='tokens'`."),
        )
    if format := "table" if is_csv else evident_format(head, name):
        return format
    if lines[0].startswith(("[[", '["', "{", "<?xml", "CLUSTAL ", "# STOCKHOLM", "#NEXUS")):
        remedy = Advice("Load it and use as_sequences", "Write a sequence a line")
        raise InputError("This may be JSON, XML or an alignment. ", remedy, *worded(", or give `format=`."))
    if _is_spice(lines, is_whole=len(head) < HEAD):
        return "spice"
    return "table" if _is_table(lines[:FIRST_ROWS], alphabet) else _line_format(lines, alphabet)


def evident_format(head: str, name: str) -> str | None:
    """Return "fasta" or "fastq" if a file's name says so, or its first record, perhaps below a title."""
    if suffix := _FASTA_NAME.search(name):
        return "fastq" if suffix["reads"] else "fasta"
    lines = [line for line in map(str.strip, head.split("\n")[:_SAMPLED_LINES]) if line[:1] not in ";#"]
    start = next((at for at, line in enumerate(lines[:_TITLE_LINES]) if line[0] == ">"), len(lines))
    letters = next((line for line in lines[start:] if line[0] != ">"), "")
    return "fastq" if _FASTQ.match(head) else "fasta" if _RESIDUES.fullmatch(letters) else None


def _is_spice(lines: list[str], is_whole: bool) -> bool:
    """Look for two numbers, perhaps below a title, and then lines that start with their length."""
    rows = [line.split() for line in lines[:FIRST_ROWS]]
    start = next((at for at, row in enumerate(rows[:_TITLE_LINES]) if "".join(row).isdecimal()), None)
    if start is None or len(rows[start]) != 2 or not (body := rows[start + 1 :]):
        return False
    fits = [row[0] == str(len(row) - 1) for row in body]
    if not is_whole and len(lines) <= FIRST_ROWS:  # The last line is cut, and may be longer than it looks.
        fits[-1] = body[-1][0].isdecimal() and float(body[-1][0]) >= len(body[-1]) - 1
    in_range = all(n.isdecimal() and float(n) < float(rows[start][1]) for row in body for n in row[1:])
    is_exact = all(fits) and in_range and rows[start][0] == str(len(lines) - start - 1)
    # A damaged file goes to the SPiCe reader too, which names the damage.
    return is_exact or (sum(fits) > 0.8 * len(fits) and (len(fits) >= _TITLE_LINES or not is_whole))


def _is_table(lines: list[str], alphabet: Alphabet | None) -> bool:
    separator = separator_of("\n".join(lines))
    rows = [list(map(str.strip, line.split(separator))) for line in lines]
    if separator != " " and any(map(is_log_header, rows[:_TITLE_LINES])):
        return True
    if separator == "\t":  # Tabs part tokens too, unless there are strands or a header of numbered steps.
        series = [rows[0][place] for place in series_in(rows[0])]
        is_named = 2 * len(set(series)) > len(rows[0]) and len(rows) > 1 and any(map(str.isalpha, series[0]))
        strands = {sum(bool(STRAND.fullmatch(cell)) for cell in row) for row in rows[1:]}
        return strands == {1} or (is_named and shape_of(series[0]) not in map(shape_of, chain(*rows[1:])))
    split, is_symbol = [row for row in rows if len(row) > 1], separator in "".join(map(str, alphabet or ()))
    if separator == " " or is_symbol or 2 * len(split) <= len(rows):
        return False
    has_words = any(len(cell.split()) > 1 for cell in chain(*split))
    if all(f" {separator} " in f" {line} " for line in lines if separator in line):  # It may be a token.
        return not has_words and len(split) == len(rows) and all(chain(*rows))
    if has_words and max(Counter(map(len, split)).values()) < 0.8 * len(rows):
        raise refusal(f"If {separator!r} parts the symbols, give `format='wide'`. {_SAY_SYMBOL}")
    return True


def _of_steps(lines: list[str], separator: str, is_csv: bool) -> str:
    """Say whether the sequences are whole lines, or cells among others."""
    if not any(separator in line for line in lines):
        caution(f"`separator={separator!r}` is not in the first lines, so each is one symbol. Check it.")
    rest = [line.replace(separator, "") for line in lines]
    if any(all(mark in line for line in rest) for mark in ",;\t|") or any(line[0] == '"' for line in lines):
        return "table"
    rows = [steps for line in lines if (steps := trimmed(line.split(separator)))]
    _warn_if_table(rows, None, is_spaced=False, is_csv=is_csv)
    return "tokens"


def _line_format(lines: list[str], alphabet: Alphabet | None) -> str:
    if " " in (alphabet or ()):
        return "characters"
    spaced, sample = [line for line in lines if len(line.split(maxsplit=1)) > 1], lines[:_SAMPLED_LINES]
    if spaced:
        lone = set(lines) - set(spaced) if len(lines) > _TITLE_LINES * len(spaced) else set()
        if max(map(len, lone), default=0) > 1 and lone.isdisjoint(" ".join(spaced).split()):
            raise refusal(f"Few lines have spaces, and {spaced[0][:40]!r} may be a title. {_SAY_SYMBOL}")
        if not _warn_if_separated(sample, "tokens", alphabet):
            _warn_if_table(list(map(str.split, sample)), alphabet, is_spaced=True, is_csv=False)
        return "tokens"
    widths = set(map(len, lines))
    is_small = len(lines) > 9 and 1 in widths and all(re.fullmatch(r"-?\d{1,3}", line) for line in lines)
    is_column = is_small or widths == {1} or all(re.fullmatch(r"-?\d+\.\d+", line) for line in lines)
    if alphabet is None and len(lines) > 1 and is_column:
        raise refusal(f"Each line seems to hold one symbol. {_SAY_LONG} {_SAY_SYMBOL}")
    if not _warn_if_separated(sample, "characters", alphabet) and alphabet is None and look_like_words(lines):
        caution(f"The lines look like words, and are read as characters. {_SAY_LONG} {_SAY_SYMBOL}")
    is_long = any(len(str(label)) > 1 for label in alphabet or () if label is not OTHER)
    return "tokens" if is_long else "characters"


def _warn_if_separated(lines: list[str], format: str, alphabet: Alphabet | None) -> bool:
    """Warn, and return True, if one mark seems to stand between the steps of tokens or characters."""
    pattern = _MARK_IN_TOKENS if format == "tokens" else _MARK_IN_CHARACTERS
    [(found, count)] = Counter(chain.from_iterable(map(pattern.findall, lines))).most_common(1) or [("", 0)]
    mark = found.strip()
    if ENOUGH_ROWS * count < len(lines) or any(mark in str(label) for label in alphabet or ()):
        return False
    steps = [step.strip() for line in lines for step in line.removesuffix(mark).split(found)]
    letters, lengths = "".join(steps), set(map(len, steps))
    # An alignment's gaps are symbols. They part runs of any length, in lines of one length.
    is_aligned = letters.isupper() and len(set(map(len, lines))) == 1 < min(len(lengths), len(lines))
    is_dna = set(letters.upper()) <= set("ACGTUN-") and len(letters) > len(steps)
    if is_aligned or is_dna or 0 in lengths or len(letters) > _LONGEST_STEP * len(steps):
        return False
    remedy = f"Give `separator={found if mark in letters else mark!r}`, or else `format={format!r}`."
    caution(f"{mark!r} seems to stand between steps, and is read as a symbol. {remedy}")
    return True


def _warn_if_table(rows: list[list[str]], alphabet: Alphabet | None, is_spaced: bool, is_csv: bool) -> None:
    """Point out ids before lines of tokens, weights after them, or a header or a title above them."""
    top, cause = rows[:FIRST_ROWS], None
    firsts, rest = [row[0] for row in top], Counter(chain.from_iterable(row[1:] for row in top))
    for at, names in enumerate(rows[: min(2, max(len(rows) - 2, 0))]):
        below = Counter(chain.from_iterable(body := rows[at + 1 :]))
        is_header = len(names) == max(map(len, body)) > 1 and 3 * len(below) <= 2 * below.total()
        is_closed = ENOUGH_ROWS * list(below.values()).count(1) < below.total() and len(body) >= ENOUGH_ROWS
        is_new = len(set(names)) == len(names) and below.keys().isdisjoint(chain(*rows[: at + 1]))
        if is_new and (is_header or is_closed or is_csv):
            cause = f"The line {' '.join(names)[:40]!r} looks like a header or a title"
    lasts, before = "".join(row[-1] for row in top), "".join(chain.from_iterable(row[:-1] for row in top))
    if len(top) > 2 and re.fullmatch(r"\d*\.[\d.]+", lasts) and "." not in before:
        cause = "Each line ends with a number, like a weight"
    if rest and len({*firsts} - rest.keys()) == len(top) and firsts[0] not in (alphabet or ()):
        is_numbered = len(series_in(firsts)) == len(top) and shape_of(firsts[0]) not in map(shape_of, rest)
        if is_numbered or (len(top) > 2 and 2 * len(rest) <= rest.total()):
            cause = f"Each line starts with a token of its own, such as {firsts[0][:40]!r}, like an id"
        if is_numbered and is_spaced:
            raise refusal(f"{cause}. Give `format='wide'` and `id_column=0`, or else `format='tokens'`.")
    if cause:
        caution(
            f"{cause}, and is read as symbols. For a table, give `format='wide'` with any `id_column=` or "
            "`weight_column=`, or give `symbol_column=`. If all is data, give `format='tokens'`."
        )
