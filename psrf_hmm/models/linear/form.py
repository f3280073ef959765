"""The matrices that every linear model of sequences comes down to."""

from typing import NamedTuple

from psrf_hmm.arrays import Floats


class LinearForm(NamedTuple):
    """A model as a row vector that one matrix per symbol moves along.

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
