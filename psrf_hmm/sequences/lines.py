"""Reading a text file that holds one sequence a line."""

from os import PathLike
from pathlib import Path

from psrf_hmm.errors import InputError
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences

# The text, its lines, its tokens and their codes are all held at once.
_MEMORY_PER_BYTE = 24


def read_lines(path: str | PathLike[str], characters: bool | None = None) -> Sequences:
    """Read a UTF-8 file of one sequence a line. Labels are strings, and blank lines are skipped.

    Parameters
    ----------
    path : str or path
    characters : bool, optional
        True makes each character a symbol, inner spaces included. False splits lines at whitespace. By
        default, lines are split if any of them has inner whitespace.

    Returns
    -------
    Sequences
    """
    file = Path(path)
    try:
        check_memory(_MEMORY_PER_BYTE * file.stat().st_size, f"Reading {file}", "Split the file into parts.")
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Give the path of a text file.") from error
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{file} is not UTF-8 text. Save it as plain text with the encoding UTF-8.")
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    if not lines:
        raise InputError(f"{file} is empty. Write one sequence on each line.")
    if characters is None:
        characters = all(len(line.split(maxsplit=1)) == 1 for line in lines)
    if characters:
        return as_sequences("".join(lines), [len(line) for line in lines])
    return as_sequences([line.split() for line in lines])
