"""Reading tokens, characters, FASTA, FASTQ and SPiCe a block at a time, however long a line is."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from unicodedata import normalize

import numpy as np

from psrf_hmm.arrays import Codes, Indices
from psrf_hmm.errors import warn
from psrf_hmm.limits import check_memory
from psrf_hmm.readers.labels import with_gaps
from psrf_hmm.readers.options import refusal
from psrf_hmm.readers.tables.grid import trimmed
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ambiguity import warn_if_misspelled
from psrf_hmm.sequences.encoding import Run, encode
from psrf_hmm.sequences.ragged import Sequences, offsets_of

# Some sequences, and whether the first of them continues the last sequence of the previous piece.
Piece = tuple[Sequences, bool]
Blocks = Iterable[str]

BREAK = "\0"  # Stands between sequences. It sorts first, and a file that holds one is refused as not text.
_LONGEST_WORD = 2**20
_BYTES_PER_LABEL = 200
_FASTA_TITLE = re.compile(r"([>;#][^\n]*)")  # A record's name and description, or a comment.
_ALIGNMENT_MARKS = "-.*?~"
_MEND_FASTQ = "Give each read a line '@name', its bases, a line '+', and a quality for each base."
_MEND_SPICE = "Correct it, or give `format='tokens'`."
_BLANK = " "  # Stands for a blank step, because an empty label would sort before BREAK.


def read_tokens(blocks: Blocks) -> Iterator[Piece]:
    """Read a sequence a line, split at whitespace."""
    texts = _recut(blocks, lambda text: len(text) + 1 - len(f"{text}.".rsplit(maxsplit=1)[-1]))
    return _lines(text.replace("\n", f" {BREAK} ").split() for text in texts)


def read_separated(blocks: Blocks, separator: str) -> Iterator[Piece]:
    """Read a sequence a line, split at ``separator``. A blank step is a gap, or padding at a line's end."""

    def cut(text: str) -> int:
        steps = text.rpartition("\n")[2].split(separator)
        start = len(steps) - 1
        while start and not steps[start - 1].strip():  # What follows decides if these are gaps or padding.
            start -= 1
        return len(text) - len(separator.join(steps[start:]))

    def run(text: str) -> list[str]:
        steps = (step for line in text.split("\n") for step in (*trimmed(line.split(separator)), BREAK))
        return [step or _BLANK for step in steps][:-1]

    for at, (piece, continues) in enumerate(_lines(map(run, _recut(blocks, cut)))):
        if not at:
            warn_if_misspelled(piece)
        yield with_gaps(piece, [_BLANK]), continues


def read_characters(blocks: Blocks) -> Iterator[Piece]:
    """Read a sequence a line. Spaces inside a line are symbols, and those at its ends are dropped."""

    def run(text: str) -> str:
        *whole, unfinished = text.split("\n")
        return BREAK.join([*map(str.strip, whole), unfinished.lstrip()])

    return _lines(map(run, _recut(blocks, lambda text: max(len(text.rstrip()) - 1, 0))))


def read_fasta(blocks: Blocks, keep_case: bool) -> Iterator[Piece]:
    """Read a sequence a record, in upper case unless ``keep_case``. FASTA's lower case only marks repeats."""

    def cut(text: str) -> int:
        title = _FASTA_TITLE.search(text, text.rfind("\n") + 1)
        return title.start() if title else len(text)

    ids, seen = tuple[str, ...](), set[str]()
    for text in _recut(blocks, cut):
        parts = _FASTA_TITLE.split(text)
        titles = [title[1:] for title in parts[1::2] if title[0] == ">"]
        _check_lengths(titles)
        parts[1::2] = [BREAK * (title[0] == ">") for title in parts[1::2]]
        if not (run := "".join("".join(parts).split())):
            continue
        if (continues := run[0] != BREAK) and not ids:
            title = text.strip().splitlines()[0][:40]
            raise refusal(f"{title!r} comes before the first FASTA name. Remove a title, or give `format=`.")
        ids = (*ids[-1:] * continues, *("".join(title.split(maxsplit=1)[:1]) for title in titles))
        codes, lengths, labels = _split(run if keep_case else run.upper())
        seen.update(labels)
        yield Sequences(codes, offsets_of(lengths[not continues :]), labels)._with(ids=ids), continues
    odd = sorted(label for label in seen if not label.isalpha() and label not in _ALIGNMENT_MARKS)
    if odd and any(map(str.isalpha, seen)):
        warn(f"{''.join(odd)[:20]!r} among the letters are read as symbols. Remove any numbering or comment.")


def as_fasta(blocks: Blocks) -> Iterator[str]:
    """Yield FASTQ as FASTA. The qualities are counted, since a line of those may start with @ or +."""
    field, owed, line, is_new_line = "quality", 0, 1, True  # ``owed`` bases have no quality yet.
    for block in blocks:
        kept = []
        for at, text in enumerate(block.split("\n")):
            part = text.strip()
            if at:
                line, is_new_line = line + 1, True
                kept.append("\n" * (field == "name"))
            if part and is_new_line:
                field, is_new_line = _next_field(field, part[0], owed, line), False
                text = text.replace("@", ">", 1)
            kept.append({"name": text, "bases": part}.get(field, ""))
            owed += {"bases": len(part), "quality": -len(part)}.get(field, 0)
        yield "".join(kept)
    if owed or field in ("name", "bases"):
        raise refusal(f"The FASTQ file is broken at its end. {_MEND_FASTQ}")


def _next_field(field: str, first: str, owed: int, line: int) -> str:
    if field in ("name", "bases"):
        if first != "@":
            return "plus" if first == "+" else "bases"
    elif owed > 0 or (owed == 0 and first == "@"):
        return "quality" if owed else "name"
    raise refusal(f"The FASTQ file is broken at or just before line {line}. {_MEND_FASTQ}")


def read_spice(blocks: Blocks) -> Iterator[Piece]:
    """Read a line ``count alphabet_size``, then a line ``length symbol ...`` for each sequence."""
    blocks, top = iter(blocks), ""
    while "\n" not in top and len(top) < _LONGEST_WORD and (block := next(blocks, "")):
        top = (top + block).lstrip()
    first, _, rest = top.partition("\n")
    if len(header := _spice_numbers(first.split())) != 2:
        raise refusal(f"A SPiCe file starts with a line 'count alphabet_size'. {_MEND_SPICE}")
    check_memory(_BYTES_PER_LABEL * int(header[1]), f"An alphabet of {header[1]}", "Correct the first line.")
    alphabet, n_read, owed = Alphabet(range(header[1])), 0, 0  # The last sequence lacks ``owed`` symbols.
    for piece, continues in read_tokens(chain([rest], blocks)):
        numbers, starts = _spice_numbers(piece.alphabet)[piece.codes], piece.offsets[int(continues) : -1]
        lengths = piece.lengths - (np.arange(len(piece)) >= continues)
        debts = np.append(owed, numbers[starts]) - (lengths if continues else np.append(0, lengths))
        for at in np.flatnonzero(debts[:-1]):
            raise refusal(f"SPiCe sequence {n_read + at} has another length than it declares. {_MEND_SPICE}")
        n_read, owed, symbols = n_read + len(starts), int(debts[-1]), np.delete(numbers, starts)
        if symbols.max(initial=-1) >= len(alphabet):
            raise refusal(f"The symbol {symbols.max()} is past the alphabet of {header[1]}. {_MEND_SPICE}")
        yield Sequences(symbols, offsets_of(lengths), alphabet), continues
    if owed:
        raise refusal(f"SPiCe sequence {n_read} has another length than it declares. {_MEND_SPICE}")
    if n_read != header[0]:
        raise refusal(f"The file declares {header[0]} SPiCe sequences, and has {n_read}. {_MEND_SPICE}")


def _spice_numbers(tokens: Sequence[str]) -> Indices:
    for token in tokens:
        if not (token.isdecimal() and len(token) < 19):
            raise refusal(f"SPiCe has no title or other text, such as {token[:40]!r}. {_MEND_SPICE}")
    return np.array(list(map(int, tokens)), np.int64)


def _recut(blocks: Blocks, cut: Callable[[str], int]) -> Iterator[str]:
    """Yield blocks that end where ``cut`` says, so that no token is split. The last ends with a newline."""
    held = ""
    for block in filter(None, blocks):
        text = normalize("NFC", held + block)  # An accented letter is one label, however it was typed.
        held = text[(at := cut(text)) :]
        if len(held) > 2 * _LONGEST_WORD:  # This only bounds memory. Whole words are measured exactly.
            _check_lengths([held])
        yield text[:at]
    yield held + "\n"


def _check_lengths(words: Iterable[str]) -> None:
    if len(word := max(words, key=len, default="")) > _LONGEST_WORD:
        raise refusal(f"{word[:20]!r}... has over {_LONGEST_WORD:,} characters. Try `format='characters'`.")


def _lines(runs: Iterable[Run]) -> Iterator[Piece]:
    """Split each block into sequences at ``BREAK``, and skip blank lines."""
    in_line = False
    for run in filter(len, runs):
        codes, lengths, labels = _split(run)
        if len(codes):
            yield Sequences(codes, offsets_of(lengths[lengths > 0]), labels), in_line and bool(lengths[0])
        in_line = bool(lengths[-1])


def _split(run: Run) -> tuple[Codes, Indices, tuple[str, ...]]:
    """Return the codes without the breaks, the lengths between breaks, and the labels."""
    codes, labels = encode(run, None)
    _check_lengths(labels)
    shift = int(labels[0] == BREAK)
    is_break = codes < shift
    lengths = np.diff(np.flatnonzero(is_break), prepend=-1, append=len(codes)) - 1
    return codes[~is_break] - shift, lengths, labels[shift:]
