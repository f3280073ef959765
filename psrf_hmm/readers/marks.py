"""ChromHMM's binarized files: a cell type and a chromosome, the names of marks, and then a step a row."""

import re
from io import StringIO
from itertools import islice

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError

_VALUES = {"0", "1", "2"}  # 2 means that the mark is missing.
_NOT_A_STEP = re.compile(r"[^012\s]")
_HEADER = re.compile(r"\s*[^\t\n]+\t[^\t\n]+\n\s*([^\n]+)\n")


def mark_names(head: str) -> list[str]:
    """Return the marks if this is the start of such a file, and otherwise none."""
    lines = list(islice(filter(None, map(str.strip, StringIO(head, None))), 3))
    if len(lines) < 3 or lines[0].count("\t") != 1:
        return []
    title, marks, step = (line.split("\t") for line in lines[:3])
    is_binary = len(step) == len(marks) and _VALUES.issuperset(step)
    return marks if is_binary and _VALUES.isdisjoint([title[0], *marks]) else []


def read_marks(text: str, marks: list[str]) -> tuple[Floats, Indices]:
    """Return the rows, with NaN where a mark is missing, and the length of each of the files joined here."""
    text, parts, at = text + "\n", [], 0
    while at < len(text):
        header = _HEADER.match(text, at)
        if header is None or header[1].strip().split("\t") != marks:
            raise _not_a_step(text, at, marks)
        other = _NOT_A_STEP.search(text, header.end())
        at = text.rfind("\n", 0, other.start()) + 1 if other else len(text)
        parts.append(_steps(text, header.end(), at, marks))
    values = np.concatenate(parts)
    return np.where(values == 2, np.nan, values), np.array([len(part) for part in parts])


def _steps(text: str, start: int, stop: int, marks: list[str]) -> np.ndarray:
    """Read rows of single digits as bytes, since a chromosome has millions of them."""
    codes = np.frombuffer(text[start:stop].encode(), np.uint8)
    is_digit = (codes >= ord("0")) & (codes <= ord("2"))
    ends = np.flatnonzero(codes == ord("\n"))
    starts = np.append(0, ends + 1)[:-1]
    kept = codes[is_digit | (codes == ord("\n"))]
    counts = np.diff(np.flatnonzero(kept == ord("\n")), prepend=-1) - 1
    is_wrong = (counts != len(marks)) & (counts > 0)
    is_wrong[np.searchsorted(ends, np.flatnonzero(is_digit[1:] & is_digit[:-1]))] = True
    if is_wrong.any():
        raise _not_a_step(text, start + int(starts[is_wrong.argmax()]), marks)
    return codes[is_digit].reshape(-1, len(marks)) - ord("0")


def _not_a_step(text: str, at: int, marks: list[str]) -> InputError:
    row, line = text.count("\n", 0, at) + 1, text[at : text.index("\n", at)]
    return InputError(
        f"Row {row}, {line[:40]!r}, does not hold 0, 1 or 2 for each of the {len(marks)} marks. Correct it. "
        "Files that are joined must list the same marks in the same order."
    )
