"""Labels, lists and figures in few characters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats

LABEL_LENGTH = 24
MOST_ROWS = 20
_ENOUGH = 0.9  # The likeliest labels are listed until they have this much of the probability.


def shortened(label: object, length: int = LABEL_LENGTH) -> str:
    """Return a label in at most ``length`` visible characters. A longer one loses its middle."""
    text = str(label)
    if not (text.isprintable() and text.strip()):
        text = repr(text)
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}…{text[length // 2 + 1 - length :]}"


def listed(labels: Sequence[Any], most: int = 8) -> str:
    """Return the first labels, and say how many are left out."""
    more = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return ", ".join(map(shortened, labels[:most])) + more


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 state" or "1,200 states"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def left_out(number: int, noun: str) -> list[str]:
    """Return a note on what a table leaves out, if it leaves out any."""
    return [f"Left out: {counted(number, noun)}."] * (number > 0)


def percent(share: float, decimals: int = 1) -> str:
    """Return a share that is rounded neither to nothing nor to everything."""
    step = 10.0 ** -(decimals + 2)
    if 0 < share < step / 2:
        return f"<{step:.{decimals}%}"
    if 1 - step / 2 <= share < 1 - 1e-12:
        return f">{1 - step:.{decimals}%}"
    return f"{share:.{decimals}%}"


def likeliest(labels: Sequence[Any], chances: Floats, most: int = 4) -> str:
    """Return the likeliest labels with their chances."""
    order = np.argsort(-chances, kind="stable")[:most]
    order = order[: np.searchsorted(np.cumsum(chances[order]), _ENOUGH) + 1]
    return ", ".join(f"{shortened(labels[i])} ({percent(chances[i], 0)})" for i in order if chances[i] > 0)


def largest(shares: Floats, noun: str, most: int = MOST_ROWS) -> tuple[list[int], list[str]]:
    """Return the places of the largest shares, largest first, and a note on any that are left out."""
    order = np.argsort(-shares, kind="stable")
    rest = f"Left out: {counted(len(order) - most, noun)}, with {percent(shares[order[most:]].sum())} in all."
    return order[:most].tolist(), [rest] * (len(order) > most)
