"""ChromHMM's binarized files: a cell type and a chromosome, the names of marks, and then a step a row."""

import re
from io import StringIO
from itertools import islice

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError

_VALUES = {"0", "1", "2"}  # 2 means that the mark is missing.
_HEADER = re.compile(r"\s*[^\t\n]+\t([^\t\n]+)\t*\n\s*([^\n]+)\n")


def mark_names(head: str) -> list[str]:
    """Return the marks if this is the start of such a file, and otherwise none."""
    lines = list(islice(filter(None, map(str.strip, StringIO(head, None))), 3))
    if len(lines) < 3 or lines[0].count("\t") != 1:
        return []
    title, marks, step = (line.split("\t") for line in lines[:3])
    is_binary = len(step) == len(marks) and _VALUES.issuperset(step)
    return marks if is_binary and _VALUES.isdisjoint([title[0], *marks]) else []


def read_marks(text: str, marks: list[str]) -> tuple[Floats, Indices, tuple[str, ...]]:
    """Return the rows, with NaN where a mark is missing, and each joined file's length and chromosome."""
    text, parts, names, at = text + "\n", [], [], 0
    steps = re.compile(rf"(?:\s*+[012](?:[ \t]++[012]){{{len(marks) - 1}}}[ \t]*+\n)*+\s*+")
    while at < len(text):
        header = _HEADER.match(text, at)
        if header is None or header[2].strip().split("\t") != marks:
            row, line = text.count("\n", 0, at) + 1, text[at : text.index("\n", at)]
            cause = f"Row {row}, {line[:40]!r}, does not hold 0, 1 or 2 for each of the {len(marks)} marks"
            raise InputError(f"{cause}. Correct it. Joined files must list the same marks in the same order.")
        at = next(steps.finditer(text, header.end())).end()
        codes = np.frombuffer(text[header.end() : at].encode(), np.uint8)  # A chromosome has millions.
        parts.append(codes[(codes >= ord("0")) & (codes <= ord("2"))].reshape(-1, len(marks)) - ord("0"))
        names.append(header[1].strip())
    values = np.concatenate(parts)
    return np.where(values == 2, np.nan, values), np.array([len(part) for part in parts]), tuple(names)
