"""Reading tokens, characters, FASTA and SPiCe a block at a time, however long a line is."""

import re
from collections.abc import Callable, Iterable, Iterator
from unicodedata import normalize

import numpy as np

from psrf_hmm.arrays import Codes, Indices
from psrf_hmm.errors import InputError, warn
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

BREAK = "\0"  # Stands between sequences. It sorts first, and a file that holds one is refused as not text.
_LONGEST_WORD = 2**20
_BYTES_PER_LABEL = 200
_FASTA_TITLE = re.compile(r"([>;#][^\n]*)")  # A record's name and description, or a comment.
_ALIGNMENT_MARKS = "-.*?~"
_BLANK = " "  # Stands for a blank step, because an empty label would sort before BREAK.


def read_tokens(blocks: Iterable[str]) -> Iterator[Piece]:
    """Read a sequence a line, split at whitespace."""
    return _lines(text.replace("\n", f" {BREAK} ").split() for text in _recut(blocks, _before_last_token))


def read_separated(blocks: Iterable[str], separator: str) -> Iterator[Piece]:
    """Read a sequence a line, split at ``separator``. A blank step is a gap, or padding at a line's end."""

    def cut(text: str) -> int:
        steps = text.rpartition("\n")[2].split(separator)
        start = len(steps) - 1
        while start and not steps[start - 1].strip():  # What follows decides if these are gaps or padding.
            start -= 1
        return len(text) - len(separator.join(steps[start:]))

    def run(text: str) -> list[str]:
        lines = text.split("\n")
        return [step or _BLANK for line in lines for step in (*trimmed(line.split(separator)), BREAK)][:-1]

    for at, (piece, continues) in enumerate(_lines(map(run, _recut(blocks, cut)))):
        if not at:
            warn_if_misspelled(piece)
        yield with_gaps(piece, [_BLANK]), continues


def read_characters(blocks: Iterable[str]) -> Iterator[Piece]:
    """Read a sequence a line. Spaces inside a line are symbols, and those at its ends are dropped."""

    def run(text: str) -> str:
        *whole, unfinished = text.split("\n")
        return BREAK.join([*map(str.strip, whole), unfinished.lstrip()])

    return _lines(map(run, _recut(blocks, lambda text: max(len(text.rstrip()) - 1, 0))))


def without_spaces(blocks: Iterable[str]) -> Iterator[str]:
    """Yield the blocks of a file that was detected as characters, and refuse a space inside a line."""
    before = ""
    for block in blocks:
        text = before + block
        if " " in text or "\t" in text:
            for line in text.split("\n"):
                if len(line.split(maxsplit=1)) > 1:
                    raise refusal(
                        "The first lines have no spaces, and a later one has. Say what a symbol is with "
                        "`format='tokens'` or `format='characters'`."
                    )
        last = text.rpartition("\n")[2]
        before = last.rstrip()[-1:] + " " * last[-1:].isspace()
        yield block


def read_fasta(blocks: Iterable[str], keep_case: bool) -> Iterator[Piece]:
    """Read a sequence a record, in upper case unless ``keep_case``. FASTA's lower case only marks repeats."""
    ids, seen = tuple[str, ...](), set[str]()
    for text in _recut(blocks, _before_unfinished_name):
        parts = _FASTA_TITLE.split(text)
        titles = [title[1:] for title in parts[1::2] if title[0] == ">"]
        _check_lengths(titles)
        parts[1::2] = [BREAK * (title[0] == ">") for title in parts[1::2]]
        run = "".join("".join(parts).split())
        if not run:
            continue
        continues = run[0] != BREAK
        if continues and not ids:
            raise refusal(
                f"The text {text.strip().splitlines()[0][:40]!r} comes before the first FASTA record, which "
                "starts with '>'. Remove it if it is a title, or give another `format=`."
            )
        ids = (*ids[-1:] * continues, *("".join(title.split(maxsplit=1)[:1]) for title in titles))
        codes, lengths, labels = _split(run if keep_case else run.upper())
        seen.update(labels)
        yield Sequences(codes, offsets_of(lengths[not continues :]), labels)._with(ids=ids), continues
    odd = sorted(label for label in seen if not label.isalpha() and label not in _ALIGNMENT_MARKS)
    if odd and any(map(str.isalpha, seen)):
        warn(
            f"The records hold {''.join(odd)[:20]!r} among their letters, which are read as symbols. "
            "Remove any numbering, and start a comment with ';' or '#'."
        )


def read_spice(blocks: Iterable[str]) -> Iterator[Piece]:
    """Read a line ``count alphabet_size``, then a line ``length symbol ...`` for each sequence."""
    header: list[int] = []
    alphabet = None
    n_read = owed = 0  # The last sequence so far is ``owed`` symbols short of its declared length.
    for piece, continues in read_tokens(blocks):
        numbers, offsets = _spice_numbers(piece), piece.offsets
        if alphabet is None:
            if continues or not header:
                header += numbers[: offsets[1]].tolist()
                numbers, offsets, continues = numbers[offsets[1] :], offsets[1:] - offsets[1], False
            if len(header) < 2 and not len(numbers):
                continue
            alphabet = _spice_alphabet(header)
        elif continues and not n_read:
            _spice_alphabet([*header, *numbers[: offsets[1]].tolist()])
        if not len(numbers):
            continue
        starts = offsets[int(continues) : -1]
        lengths = np.diff(offsets)
        lengths[int(continues) :] -= 1
        debts = np.append(owed, numbers[starts]) - (lengths if continues else np.append(0, lengths))
        if debts[:-1].any():
            raise _spice_length_error(n_read + int(np.flatnonzero(debts)[0]))
        n_read, owed = n_read + len(starts), int(debts[-1])
        symbols = np.delete(numbers, starts)
        if symbols.max(initial=-1) >= len(alphabet):
            raise refusal(
                f"The symbol {symbols.max()} is past the alphabet of {len(alphabet)} that the first SPiCe "
                "line declares. Correct that line, or give `format='tokens'`."
            )
        yield Sequences(symbols, offsets_of(lengths), alphabet), continues
    if owed:
        raise _spice_length_error(n_read)
    if header and n_read != header[0]:
        raise refusal(
            f"The first SPiCe line declares {header[0]} sequences, and {n_read} follow. If the file is "
            "whole, correct that line or give `format='tokens'`."
        )


def _spice_numbers(piece: Sequences) -> Indices:
    for token in piece.alphabet:
        if not (token.isdecimal() and len(token) < 19):
            raise refusal(
                f"A SPiCe file holds only whole numbers from 0, and this has {token[:40]!r}. Remove it if it "
                "is part of a title, or give another `format=`."
            )
    return np.array(list(map(int, piece.alphabet)), np.int64)[piece.codes]


def _spice_alphabet(header: list[int]) -> Alphabet:
    if len(header) != 2:
        raise refusal("A SPiCe file starts with a line 'count alphabet_size'. Add it, or give `format=`.")
    check_memory(_BYTES_PER_LABEL * header[1], f"An alphabet of {header[1]}", "Correct the first line.")
    return Alphabet(range(header[1]))


def _spice_length_error(number: int) -> InputError:
    return refusal(
        f"SPiCe sequence {number} does not have the length that its line starts with. Correct the line, or "
        "give `format='tokens'`."
    )


def _recut(blocks: Iterable[str], cut: Callable[[str], int]) -> Iterator[str]:
    """Yield blocks that end where ``cut`` says, so that no token is split. The last ends with a newline."""
    held = ""
    for block in filter(None, blocks):
        text = normalize("NFC", held + block)  # An accented letter is one label, however it was typed.
        at = cut(text)
        held = text[at:]
        if len(held) > 2 * _LONGEST_WORD:  # This only bounds memory. Whole words are measured exactly.
            _check_lengths([held])
        yield text[:at]
    yield held + "\n"


def _check_lengths(words: Iterable[str]) -> None:
    if len(word := max(words, key=len, default="")) > _LONGEST_WORD:
        raise refusal(
            f"A token, name or run of blanks that starts {word[:20]!r} has over {_LONGEST_WORD:,} "
            "characters. If each character is a symbol, give `format='characters'`."
        )


def _before_last_token(text: str) -> int:
    return len(text) if text[-1].isspace() else len(text) - len(text.rsplit(maxsplit=1)[-1])


def _before_unfinished_name(text: str) -> int:
    line = text.rfind("\n") + 1
    return min((at for mark in ">;#" if (at := text.find(mark, line)) >= 0), default=len(text))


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
    if labels[0] != BREAK:
        return codes, np.array([len(codes)]), labels
    is_break = codes == 0
    lengths = np.diff(np.flatnonzero(is_break), prepend=-1, append=len(codes)) - 1
    return codes[~is_break] - 1, lengths, labels[1:]
