"""Reading sequences of vectors: real numbers, and tables that also have categories and missing values."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Flags, Floats, Indices
from psrf_hmm.errors import InputError, UnknownSymbolError
from psrf_hmm.sequences.alphabet import plain_label, sorted_labels
from psrf_hmm.sequences.columns import factorized
from psrf_hmm.sequences.joining import with_index
from psrf_hmm.sequences.ragged import Ragged, Sequences, is_bag

_LARGEST = 1e100  # Sums of squares must stay finite.
Labels = tuple[Any, ...]


class Rows(Ragged):
    """Sequences of measurements. Sequence i is ``rows[offsets[i] : offsets[i + 1]]``.

    ``rows`` (n, d) has NaN where a value is missing, and may be the caller's own array. ``names`` are those
    of the columns, if they have any. ``labels`` maps the place of each column of categories to its labels,
    which ``rows`` holds by their index. ``ids`` name the sequences, if they came in a dict.
    """

    _field = "rows"
    rows: Floats
    names: Labels | None
    labels: dict[int, Labels]
    n_terms = 0  # In EM, so many last columns hold the terms of a regression.

    def __init__(
        self,
        rows: Floats,
        offsets: Indices,
        names: Labels | None = None,
        labels: dict[int, Labels] | None = None,
        ids: Labels | None = None,
    ) -> None:
        vars(self).update(rows=rows, offsets=offsets, names=names, labels=labels or {}, ids=ids)

    @property
    def columns(self) -> Labels:
        """What a DataFrame would call the columns."""
        return self.names or tuple(range(self.rows.shape[1]))

    @property
    def _missing(self) -> Flags:
        return np.isnan(self.rows[:, : -self.n_terms or None])

    def _one(self, start: int, stop: int) -> Floats:
        return self.rows[start:stop]

    def _adopting(self, **changes: Any) -> "Rows":
        return self._with(**changes)  # Numba would compile each kernel again for read-only rows.

    def _like(self, other: "Rows") -> "Rows":
        return read_rows(self, None, other.names, other.labels, n_features=other.rows.shape[1])

    def _widened(self, other: "Rows") -> "Rows":
        theirs = read_rows(other, None, self.names, n_features=self.rows.shape[1]).labels
        labels = {
            place: tuple(sorted_labels({*self.labels.get(place, ()), *theirs.get(place, ())}))
            for place in sorted({*self.labels, *theirs})
        }
        return self._like(self._with(labels=labels))

    def _trimmed(self) -> "Rows":
        labels = {place: tuple(sorted_labels(_distinct(self.column(place), "")[1])) for place in self.labels}
        return self._like(self._with(labels=labels))

    def column(self, place: int) -> Any:
        """Return one column, with each category as its label."""
        if place not in self.labels:
            return self.rows[:, place]
        indices = np.nan_to_num(self.rows[:, place], nan=-1).astype(np.int64)
        return np.fromiter([*self.labels[place], None], object)[indices]

    def table(self) -> Any:
        """Return the rows as ``read_rows`` reads them back: a DataFrame if they have names or labels."""
        if self.names is None and not self.labels:
            return self.rows
        import pandas as pd

        return pd.DataFrame({name: self.column(place) for place, name in enumerate(self.columns)})

    def with_categories(self, places: Iterable[int]) -> "Rows":
        """Return the data with the numbers in the columns at ``places`` taken as labels."""
        rows, labels = self.rows, dict(self.labels)
        for place in set(places) - labels.keys():
            rows = rows.copy() if rows is self.rows else rows
            indices, values = _distinct(rows[:, place], "")
            rows[:, place], labels[place] = np.where(indices < 0, np.nan, indices), tuple(values)
        return self._with(rows=rows, labels=labels)


def read_rows(
    X: Any,
    lengths: ArrayLike | None = None,
    columns: Sequence[Any] | None = None,
    labels: Mapping[int, Sequence[Any]] | None = None,
    *,
    n_features: int | None = None,
    name: str = "X",
) -> Rows:
    """Read an array or a DataFrame, cut by ``lengths`` or not, or a list or dict of those, or a 3-D array.

    A DataFrame's ``columns`` are found by name, and its others are left out. ``labels`` has the categories
    that a model knows, by the column's place. Without it, each column of text becomes one of categories.
    """
    names = None if columns is None else tuple(columns) or None
    n_features = len(names) if names else n_features
    if not labels and (rows := _plain(X, n_features)) is not None:
        return Rows(rows, _offsets(lengths, len(rows), name), names)
    X, ids = without_ids(X, name)
    if lengths is not None and (isinstance(X, Rows) or _holds_several(X)):
        raise InputError(f"{name} already holds separate sequences. Leave lengths out.")
    if isinstance(X, Rows):
        if names in (None, X.names) and n_features in (None, X.rows.shape[1]) and labels in (None, X.labels):
            return X
        again = read_rows(X.table(), None, columns, labels, n_features=n_features, name=name)
        return X._with(rows=again.rows, names=again.names, labels=again.labels)
    if isinstance(X, np.ndarray) and _holds_several(X):
        X, lengths = X.reshape(X.shape[0] * X.shape[1], X.shape[2]), np.full(len(X), X.shape[1])
    parts = {name: X}
    if _holds_several(X):
        parts = {f"{name}[{key!r}]": part for key, part in zip(ids or range(len(X)), X, strict=True)}
    tables, takes_names = list[Any](), columns is None and n_features is None  # As a learner does.
    for where, part in parts.items():
        names = _names(part) if takes_names and not tables else names
        if takes_names and names and np.shape(part)[1] > len(names):
            raise InputError(f"{where} has shape {np.shape(part)}. Give all the tables the columns {names}.")
        tables.append(_table(part, where, names, n_features))
        n_features = len(tables[0])
    table = tables[0] if len(tables) == 1 else list(map(np.concatenate, zip(*tables, strict=True)))
    sizes = lengths if len(tables) == 1 else [len(each[0]) for each in tables]
    found: dict[int, Labels] = {}
    if labels or isinstance(table, list):
        rows = np.empty((len(table[0]), len(table)))
        for place, column in enumerate(table):
            where = f"Column {names[place] if names else place!r} of {name}"
            rows[:, place], own = _numbers(column, where, (labels or {}).get(place), labels is None)
            found |= {} if own is None else {place: own}
        table = rows.T
    data = Rows(np.ascontiguousarray(table.T), _offsets(sizes, table.shape[1], name), names, found, ids)
    _refuse(data, abs(data.rows) > _LARGEST, name, "Give NaN for a missing value.")
    return with_index(data, X)


def _plain(X: Any, n_features: int | None) -> Floats | None:
    """Return ``X`` quickly as floats, if it is an array of modest numbers, none of them missing."""
    if type(X) is not np.ndarray or X.dtype.kind not in "fiub" or X.ndim not in (1, 2) or not X.size:
        return None
    rows = np.ascontiguousarray(X[:, None] if X.ndim == 1 else X, np.float64)
    is_modest = X.dtype.kind != "f" or np.vdot(rows, rows) <= _LARGEST
    return rows if is_modest and n_features in (None, rows.shape[1]) else None


def without_ids(X: Any, name: str) -> tuple[Any, Labels | None]:
    """Return the tables of a dict or a Dask bag as a list, and a dict's keys. Other data has no ids."""
    X = as_tables(X) if is_bag(X) else X
    tables = list(X.values()) if isinstance(X, Mapping) else X if isinstance(X, list | tuple) else [X]
    if Sequences in set(map(type, tables)):  # NumPy would read each of the sequences as one row.
        raise InputError(
            f"{name} holds Sequences, which are symbols or bins, and rows of numbers are needed here. Give "
            "the numbers themselves, or use a learner of symbols, such as BaumWelch."
        )
    if not isinstance(X, Mapping):
        return X, None
    if not tables or not all(_holds_several([table]) for table in tables):
        raise InputError(
            f"{name} is a dict, so it must give each sequence's id a table of shape (n_steps, n_features). "
            f"If its values are the columns of one sequence, give pandas.DataFrame({name})."
        )
    return tables, tuple(map(plain_label, X))


def as_tables(items: Iterable[Any]) -> list[Any]:
    """Return items that are each one sequence, with a flat one as a column."""
    return [np.asanyarray(item)[:, None] if np.ndim(item) == 1 else item for item in items]


def _names(table: Any) -> Labels | None:
    """The names of a DataFrame's columns, unless they are just 0, 1, 2, ..."""
    names = tuple(map(plain_label, getattr(table, "columns", ())))
    return None if names == tuple(range(len(names))) else names


def _table(values: Any, name: str, wanted: Labels | None, n_features: int | None) -> Any:
    """One table's columns: an array of floats, transposed, or a list of arrays of floats or objects."""
    names = tuple(map(plain_label, getattr(values, "columns", ())))
    if wanted and (names != tuple(range(len(names))) or set(wanted) <= set(names)):
        for column in [column for column in wanted if names.count(column) != 1][:1]:
            raise InputError(
                f"{name} has {names.count(column)} columns named {column!r}, among {list(names)}. "
                "Give exactly one."
            )
        values = values if names == wanted else values[list(wanted)]
    is_masked = any(map(np.ma.isMaskedArray, values if isinstance(values, list | tuple) else [values]))
    try:
        table = values if hasattr(values, "iloc") else (np.ma if is_masked else np).asarray(values)
    except ValueError:
        raise InputError(
            f"The rows of {name} differ in length. Give NaN for a missing value. If they are flat arrays "
            "that are sequences of one column, give each the shape (n_steps, 1)."
        ) from None
    shape = (len(table), 1 if len(table) else n_features or 1) if table.ndim == 1 else table.shape
    if len(shape) != 2 or shape[1] == 0 or n_features not in (None, shape[1]):
        raise InputError(
            f"{name} has shape {table.shape}. Give an array of shape (n_steps, {n_features or 'n_features'})."
        )
    if hasattr(table, "iloc"):
        series = [table] * shape[1] if table.ndim == 1 else [column for _, column in table.items()]
        return [each.astype(float if each.dtype.kind in "biuf" else object).to_numpy() for each in series]
    if table.dtype.kind in "biuf":
        return np.ma.filled(table.astype(np.float64, copy=False), np.nan).reshape(shape).T
    if table.dtype.kind not in "OSUT":
        raise InputError(f"{name} is not a table of real numbers: it holds {table.dtype}. Give numbers.")
    # NumPy has turned the numbers beside a text into text, so the values are read again.
    return list(np.where(np.ma.getmaskarray(table), np.nan, np.asarray(values, object)).reshape(shape).T)


def _distinct(column: Any, where: str) -> tuple[Indices, list[Any]]:
    """Each cell's index among the distinct values, or -1 if it is missing, and those values."""
    if column.dtype != object:
        values, indices = np.unique(column, return_inverse=True)
        return np.where(np.isnan(column), -1, indices), list(map(plain_label, values[~np.isnan(values)]))
    indices, values = factorized(column, where, InputError)
    return indices, list(map(plain_label, values))


def _numbers(column: Any, where: str, labels: Any, takes_text: bool) -> tuple[Floats, Labels | None]:
    """A column's numbers, or its indices into its ``labels``. If it ``takes_text``, text gives them."""
    if labels is None and column.dtype != object:
        return column, None
    indices, values = _distinct(column, where)
    if takes_text and (texts := [value for value in values if isinstance(value, str | bytes)]):
        if len(texts) < len(values):
            raise InputError(
                f"{where} holds both numbers and text, such as {texts[0]!r}. Give NaN for a missing number, "
                "or make every value text if they are categories."
            )
        labels = sorted_labels(values)
    if labels is None:
        for value in [value for value in values if not isinstance(value, Real | Decimal)][:1]:
            raise InputError(f"{where} holds {value!r}. Give numbers: real numbers, or NaN if missing.")
        return np.array([*values, np.nan], np.float64)[indices], None
    places = {label: place for place, label in enumerate(labels)}
    for value in [value for value in values if value not in places][:1]:
        raise UnknownSymbolError(
            f"{where} holds {value!r}, which is not one of its categories {reprlib.repr(tuple(labels))}. "
            "Give NaN there to leave it out."
        )
    return np.array([*map(places.get, values), np.nan], np.float64)[indices], tuple(labels)


def _refuse(data: Rows, is_refused: Flags, name: str, remedy: str) -> None:
    for row, column in np.argwhere(is_refused)[:1] if is_refused.any() else ():
        owner = data.offsets.searchsorted(row, "right") - 1
        raise InputError(
            f"{name} holds {data.rows[row, column]} in row {row - data.offsets[owner]}, column {column}, of "
            f"{data._name(owner)}. Values must be finite, and at most {_LARGEST} in size. {remedy}"
        )


def as_vector_sequences(
    X: Any, lengths: ArrayLike | None = None, n_features: int | None = None, name: str = "X"
) -> list[Floats]:
    """Read as ``read_rows`` does, but by position and without gaps. Return a copy of each sequence."""
    data = read_rows(X, lengths, (), {}, n_features=n_features, name=name)
    _refuse(data, data._missing, name, "Fill the gaps, or cut the sequence there and use the pieces.")
    return [rows.copy() for rows in data]


def as_rows(values: Any, name: str, n_features: int | None = None) -> Floats:
    """Return one sequence as finite numbers of shape (n_steps, n_features). A flat one is one column."""
    if len(sequences := as_vector_sequences(values, None, n_features, name)) != 1:
        raise InputError(f"{name} holds {len(sequences)} sequences. Give one, as a table of rows.")
    return sequences[0]


def _offsets(lengths: ArrayLike | None, n_rows: int, name: str) -> Indices:
    if lengths is None:
        return np.array([0, n_rows])
    sizes = np.asarray(lengths)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 0).any() or sizes.sum() != n_rows:
        raise InputError(
            f"lengths must be whole numbers from 0 up that sum to the {n_rows} rows of {name}. "
            "Give one for each sequence."
        )
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


def _holds_several(X: Any) -> bool:
    if not isinstance(X, list | tuple):
        return getattr(X, "ndim", 0) == 3 and len(X) > 0
    return len(X) > 0 and (X[0] if hasattr(X[0], "ndim") else np.asarray(X[0], object)).ndim == 2
