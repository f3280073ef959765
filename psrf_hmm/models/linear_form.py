"""The common form of every linear model of sequences: one matrix for each symbol."""

from typing import NamedTuple

from psrf_hmm.arrays import Floats


class LinearForm(NamedTuple):
    """A model whose state is a row vector, which each symbol multiplies by its own matrix.

    A prefix has probability ``start @ operators[x1] @ ... @ operators[xn] @ mass``, and a whole string
    has the same with ``ends`` in place of ``mass``.

    Attributes
    ----------
    start : ndarray of shape (k,)
    operators : ndarray of shape (n_symbols, k, k)
    mass : ndarray of shape (k,)
    ends : ndarray of shape (k,) or None
        ``None`` for an endless process.
    """

    start: Floats
    operators: Floats
    mass: Floats
    ends: Floats | None
