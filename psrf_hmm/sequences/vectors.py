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
from psrf_hmm.sequences.joining import joined_index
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
        labels = {place: _coded(self.column(place), None, "")[1] for place in self.labels}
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
            rows[:, place], labels[place] = _coded(rows[:, place], None, "")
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
    if not labels and (rows := _plain(X, n_features if columns is None else len(columns))) is not None:
        return Rows(rows, _offsets(lengths, len(rows), name), None if columns is None else tuple(columns))
    if isinstance(X, Rows):
        if lengths is not None:
            raise InputError(f"{name} already holds separate sequences. Leave lengths out.")
        is_alike = columns is None or tuple(columns) == X.names
        if is_alike and n_features in (None, X.rows.shape[1]) and labels in (None, X.labels):
            return X
        again = read_rows(X.table(), None, columns, labels, n_features=n_features, name=name)
        return X._with(rows=again.rows, names=again.names, labels=again.labels)
    X, ids = without_ids(X, name)
    several = _holds_several(X)
    if columns is None and n_features is None:  # A learner takes the names that it finds.
        columns = _names(X[0] if several else X)
        for i, part in enumerate(X if several and columns else ()):
            if hasattr(part, "columns"):  # No table may have more columns than the first.
                _shaped(part, _part_name(name, ids, i), X[0].shape[1])
    names = None if columns is None else tuple(columns)
    n_features = n_features if names is None else len(names)
    if not several:
        table = _table(X, name, names, n_features)
        offsets = _offsets(lengths, len(table[0]), name)
    elif lengths is not None:
        raise InputError(f"{name} already holds separate sequences. Leave lengths out.")
    elif isinstance(X, np.ndarray):
        table = _table(X.reshape(X.shape[0] * X.shape[1], X.shape[2]), name, names, n_features)
        offsets = np.arange(len(X) + 1) * X.shape[1]
    else:
        n_features = len(_table(X[0], _part_name(name, ids, 0), names, n_features))
        tables = [_table(part, _part_name(name, ids, i), names, n_features) for i, part in enumerate(X)]
        table = [np.concatenate(pieces) for pieces in zip(*tables, strict=True)]
        offsets = np.cumsum([0, *(len(part[0]) for part in tables)])
    if isinstance(table, np.ndarray) and not labels:
        return Rows(table.T, offsets, names, {}, ids)
    rows, found = np.empty((len(table[0]), len(table))), {}
    for place, column in enumerate(table):
        where = f"Column {names[place] if names else place!r} of {name}"
        if place in (labels or {}) or (labels is None and _has_text(column, where)):
            rows[:, place], found[place] = _coded(column, labels[place] if labels else None, where)
        else:
            rows[:, place] = _numbers(column, where)
    data = Rows(as_rows(rows, name, missing=True), offsets, names, found, ids)
    frames = X if several else [X]
    if all(hasattr(frame, "iloc") for frame in frames):
        return data._with(_index=joined_index([frame.index for frame in frames]))
    return data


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
    _refuse_symbols(list(X.values()) if isinstance(X, Mapping) else X, name)
    if not isinstance(X, Mapping):
        return X, None
    tables = list(X.values())
    if not tables or not all(_holds_several([table]) for table in tables):
        raise InputError(
            f"{name} is a dict, so it must give each sequence's id a table of shape (n_steps, n_features). "
            f"If its values are the columns of one sequence, give pandas.DataFrame({name})."
        )
    return tables, tuple(map(plain_label, X))


def as_tables(items: Iterable[Any]) -> list[Any]:
    """Return items that are each one sequence, with a flat one as a column."""
    return [np.asanyarray(item)[:, None] if np.ndim(item) == 1 else item for item in items]


def _refuse_symbols(X: Any, name: str) -> None:
    """NumPy would read each of the sequences as one row."""
    if Sequences in set(map(type, X if isinstance(X, list | tuple) else [X])):
        raise InputError(
            f"{name} holds Sequences, which are symbols or bins, and rows of numbers are needed here. Give "
            "the numbers themselves, or use a learner of symbols, such as BaumWelch."
        )


def _part_name(name: str, ids: Labels | None, place: int) -> str:
    return f"{name}[{place if ids is None else ids[place]!r}]"


def _names(table: Any) -> Labels | None:
    """The names of a DataFrame's columns, unless they are just 0, 1, 2, ..."""
    names = tuple(map(plain_label, getattr(table, "columns", ())))
    return None if names == tuple(range(len(names))) else names


def _table(values: Any, name: str, wanted: Labels | None, n_features: int | None) -> Any:
    """One table's columns: checked numbers, transposed, or a list of arrays of floats or objects."""
    if wanted is not None and (names := _names(values)) is not None:
        for column in wanted:
            if names.count(column) != 1:
                raise InputError(
                    f"{name} has {names.count(column)} columns named {column!r}, among {list(names)}. "
                    "Give exactly one."
                )
        values = values if names == wanted else values[list(wanted)]
    if hasattr(values, "iloc"):
        frame = _shaped(values.to_frame() if values.ndim == 1 else values, name, n_features)
        return [
            column.astype(float if column.dtype.kind in "biuf" else object).to_numpy()
            for _, column in frame.items()
        ]
    _refuse_flat_sequences(values, name)
    try:
        table = np.ma.asarray(values) if _is_masked(values) else np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Give NaN for a missing value.") from None
    if table.dtype.kind not in "OSUT":
        return as_rows(table, name, n_features, missing=True).T
    # NumPy has turned the numbers beside a text into text, so the values are read again.
    cells = np.where(np.ma.getmaskarray(table), np.nan, np.asarray(values, object))
    return list(_shaped(cells, name, n_features).T)


def _distinct(column: Any, where: str) -> tuple[Indices, list[Any]]:
    """Each cell's index among the distinct values, or -1 if it is missing, and those values."""
    if column.dtype != object:
        values, indices = np.unique(column, return_inverse=True)
        return np.where(np.isnan(column), -1, indices), list(map(plain_label, values[~np.isnan(values)]))
    import pandas as pd

    try:
        indices, values = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"{where} holds neither numbers nor labels ({error}). Give one value in a cell."
        ) from None
    return indices, [plain_label(value) for value in values]


def _has_text(column: Any, where: str) -> bool:
    return column.dtype == object and any(
        isinstance(value, str | bytes) for value in _distinct(column, where)[1]
    )


def _numbers(column: Any, where: str) -> Floats:
    if column.dtype != object:
        return column
    indices, values = _distinct(column, where)
    for value in values:
        if not isinstance(value, Real | Decimal):
            raise InputError(f"{where} holds {value!r}. Give numbers there, and NaN for a missing value.")
    return np.array([*values, np.nan], np.float64)[indices]


def _coded(column: Any, known: Sequence[Any] | None, where: str) -> tuple[Floats, Labels]:
    """A column as indices into its labels, which are ``known`` or else its sorted values."""
    indices, values = _distinct(column, where)
    if known is None and len({isinstance(value, str | bytes) for value in values}) > 1:
        text = next(value for value in values if isinstance(value, str | bytes))
        raise InputError(
            f"{where} holds both numbers and text, such as {text!r}. Give NaN for a missing number, or make "
            "every value text if they are categories."
        )
    labels = tuple(sorted_labels(values) if known is None else known)
    places = {label: place for place, label in enumerate(labels)}
    for value in values:
        if value not in places:
            raise UnknownSymbolError(
                f"{where} holds {value!r}, which is not one of its categories {reprlib.repr(labels)}. "
                "Give NaN there to leave it out."
            )
    return np.array([*map(places.get, values), np.nan], np.float64)[indices], labels


def as_rows(values: Any, name: str, n_features: int | None = None, missing: bool = False) -> Floats:
    """Return one sequence as numbers of shape (n_steps, n_features). A flat one is one column.

    They are finite, or NaN if they may be ``missing``.
    """
    _refuse_symbols(values, name)
    try:
        given = np.ma.asarray(values) if _is_masked(values) else np.asarray(values)
        if given.dtype.kind in "cmM":
            raise TypeError(f"it holds {given.dtype}")
        rows = np.ascontiguousarray(np.ma.filled(given.astype(np.float64, copy=not missing), np.nan))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not a table of real numbers ({error}). Give an array of shape (n_steps, n_features), "
            "without text, dates or missing values."
        ) from None
    rows = _shaped(rows.reshape(given.shape), name, n_features)
    refused = (rows > _LARGEST) | (rows < -_LARGEST) if missing else ~(np.abs(rows) <= _LARGEST)
    if refused.any():
        row, column = np.argwhere(refused)[0]
        remedy = "Fill the gaps, or cut the sequence there and use the pieces."
        raise InputError(
            f"{name} holds {rows[row, column]} in row {row}, column {column}. Values must be finite, and at "
            f"most {_LARGEST} in size. {'Give NaN for a missing value.' if missing else remedy}"
        )
    return rows


def _is_masked(values: Any) -> bool:
    return any(map(np.ma.isMaskedArray, values if isinstance(values, list | tuple) else [values]))


def _shaped(given: Any, name: str, n_features: int | None) -> Any:
    rows = given
    if given.ndim == 1:
        rows = given[:, None] if len(given) else np.empty((0, n_features or 1))
    if rows.ndim != 2 or rows.shape[1] == 0 or n_features not in (None, rows.shape[1]):
        raise InputError(
            f"{name} has shape {given.shape}. Give an array of shape (n_steps, {n_features or 'n_features'})."
        )
    return rows


def as_vector_sequences(
    X: Any, lengths: ArrayLike | None = None, n_features: int | None = None, name: str = "X"
) -> list[Floats]:
    """Read one sequence, one cut by ``lengths``, or several as a 3-D array or a list or dict of tables."""
    if isinstance(X, Rows):
        X, lengths = X.table(), X.lengths
    X, ids = without_ids(X, name)
    if _holds_several(X):
        if lengths is not None:
            raise InputError(f"{name} already holds separate sequences. Leave lengths out.")
        n_features = as_rows(X[0], _part_name(name, ids, 0), n_features).shape[1]
        return [as_rows(part, _part_name(name, ids, i), n_features) for i, part in enumerate(X)]
    _refuse_flat_sequences(X, name)
    rows = as_rows(X, name, n_features)
    return np.split(rows, _offsets(lengths, len(rows), name)[1:-1])


def _refuse_flat_sequences(X: Any, name: str) -> None:
    if isinstance(X, list | tuple) and len({len(part) for part in X if getattr(part, "ndim", 0) == 1}) > 1:
        raise InputError(
            f"{name} holds flat arrays of different lengths, and each is read as a row. If they are "
            "sequences of one column, give each the shape (n_steps, 1)."
        )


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
