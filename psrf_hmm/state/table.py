"""The compact, dense view of f that decision trees read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.limits import check_memory


class Table(NamedTuple):
    """What f knows at each position, with a column of codes where f itself is one-hot.

    Attributes
    ----------
    values : ndarray of shape (n_positions, p)
        NaN is "not known".
    is_category : ndarray of bool, shape (p,)
        Whether a column holds codes from 0 up, whose order means nothing.
    names : list of str
    """

    values: Floats
    is_category: Flags
    names: list[str]


def table_of(values: Floats, names: list[str], is_category: bool = False) -> Table:
    """Return a table whose columns are all numbers, or all codes."""
    return Table(values, np.full(len(names), is_category), names)


def side_by_side(tables: Sequence[Table]) -> Table:
    """Return the columns of all the tables."""
    check_table(len(tables[0].values), 2 * sum(len(table.names) for table in tables))
    return Table(
        np.hstack([table.values for table in tables]),
        np.concatenate([table.is_category for table in tables]),
        [name for table in tables for name in table.names],
    )


def check_table(n_positions: int, n_columns: int) -> None:
    """Refuse a table that would not fit in memory."""
    check_memory(
        8 * n_positions * n_columns,
        f"A table of {n_columns:,} values of f at {n_positions:,} positions",
        "Make f shorter, or use less data.",
    )
