"""Tables of what is known beside the symbols: numbers, categories and times, with blanks."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Immutable
from psrf_hmm.errors import InputError, InputTypeError

Labels = tuple[Any, ...]
Column = tuple[str, Labels, Floats]  # The kind, the categories and the values.
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Columns(Immutable):
    """An immutable table, every cell of which is stored as a float.

    Attributes
    ----------
    names : tuple of str
    kinds : tuple of {"number", "category", "time"}
        Booleans and durations, in seconds, are numbers. So is a column that is wholly blank.
    categories : tuple of tuple
        The labels of each column, which are none unless it is a category. Some may not occur.
    values : array, shape (n_rows, n_columns)
        A category is its place among the labels. A time is the seconds since 1970, as the clock on the wall
        showed them. NaN is "not known".
    carries : bool
        Whether the table was made from an event log, in which a blank repeats the value before it.
    """

    names: tuple[str, ...]
    kinds: tuple[str, ...]
    categories: tuple[Labels, ...]
    values: Floats
    carries: bool

    def __init__(
        self,
        names: Iterable[str],
        kinds: Iterable[str],
        categories: Iterable[Labels],
        values: ArrayLike,
        carries: bool = False,
    ) -> None:
        self._set(
            names=tuple(names), kinds=tuple(kinds), values=np.asarray(values, np.float64), carries=carries
        )
        vars(self)["categories"] = tuple(map(tuple, categories))  # _set would visit every label.

    @classmethod
    def of(cls, table: Any, name: str = "inputs", place: Callable[[int], str] = "row {}".format) -> "Columns":
        """Read a DataFrame or a 2-D array. Errors call it ``name``, and call a row ``place(row)``."""
        if isinstance(table, Columns):
            return table
        frame = as_frame(table, name)
        kinds, categories, values = [], [], np.empty(frame.shape)
        for index, (column, cells) in enumerate(frame.items()):
            kind, labels, values[:, index] = _read(cells, f"The column {column!r} of {name}", place)
            kinds.append(kind)
            categories.append(labels)
        if np.isinf(values).any():
            row, index = np.argwhere(np.isinf(values))[0].tolist()
            raise InputError(
                f"The column {frame.columns[index]!r} of {name} is infinite in {place(row)}. "
                "Give a finite number, or NaN for a value that is not known."
            )
        return cls(frame.columns, kinds, categories, values)

    @classmethod
    def stacked(cls, tables: Sequence["Columns"], name: str = "inputs") -> "Columns":
        """Put tables one under another, matching columns by name and categories by label."""
        kinds = common_kinds(tables, name)
        columns = [_joined([table._column(column) for table in tables], kinds[column]) for column in kinds]
        values = np.reshape([values for _, values in columns], (len(kinds), sum(map(len, tables))))
        carries = all(table.carries for table in tables)
        return cls(kinds, kinds.values(), [labels for labels, _ in columns], values.T, carries)

    def _column(self, name: str) -> Column:
        index = self.names.index(name)
        return self.kinds[index], self.categories[index], self.values[:, index]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Columns":
        return self.with_values(self.values[rows])

    def with_values(self, values: ArrayLike) -> "Columns":
        """Return a table with the same columns and other rows."""
        return Columns(self.names, self.kinds, self.categories, values, self.carries)

    def frame(self) -> Any:
        """Return the table as a DataFrame, which ``of`` reads back."""
        import pandas as pd

        columns = {}
        for name in self.names:
            kind, labels, values = self._column(name)
            if kind == "category":
                codes = np.nan_to_num(values, nan=-1).astype(np.int64)
                columns[name] = pd.Categorical.from_codes(codes, pd.Index(labels, tupleize_cols=False))
            else:
                columns[name] = _times(values) if kind == "time" else values
        return pd.DataFrame(columns, index=range(len(self)))

    def row(self, index: int) -> dict[str, Any]:
        """Return one row by name: a number, a label, a Timestamp, or None for what is not known."""
        cells = zip(self.names, self.kinds, self.categories, self.values[index].tolist(), strict=True)
        return {name: cell_of(kind, labels, value) for name, kind, labels, value in cells}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Columns):
            return NotImplemented
        try:
            both = Columns.stacked([self, other]).values
        except InputError:
            return False
        return np.array_equal(both[: len(self)], both[len(self) :], equal_nan=True)

    def __repr__(self) -> str:
        return f"Columns(n_rows={len(self)}, names={self.names})"


def common_kinds(tables: Sequence[Columns], name: str) -> dict[str, str]:
    """Return the kind of each column of tables that must agree. A blank column agrees with any kind."""
    kinds = dict(zip(tables[0].names, tables[0].kinds, strict=True))
    for table in tables:
        for column in sorted(set(kinds) ^ set(table.names))[:1]:
            raise InputError(
                f"The column {column!r} of {name} is in one part of the data and not in another. "
                "Give every part the same columns, with NaN for what is not known."
            )
    for column in kinds:
        parts = [table._column(column) for table in tables]
        if any(kind != kinds[column] for kind, _, _ in parts):
            found = sorted({kind for kind, _, values in parts if not np.isnan(values).all()})
            if len(found) > 1:
                raise InputError(
                    f"The column {column!r} of {name} is a {found[0]} in one part of the data and a "
                    f"{found[1]} in another. Give it one type throughout."
                )
            kinds[column] = found[0] if found else kinds[column]
    return kinds


def as_frame(table: Any, name: str) -> Any:
    """Return a table as a DataFrame whose columns have distinct names, which are strings."""
    import pandas as pd

    if not isinstance(table, pd.DataFrame):
        try:
            table = pd.DataFrame(table.detach().cpu().numpy() if hasattr(table, "detach") else table)
        except (TypeError, ValueError) as error:
            raise InputTypeError(f"Cannot read {name} ({error}). Give a DataFrame or a 2-D array.") from None
    given = table.columns.tolist()
    names = list(map(str, given))
    if len(set(names)) < len(names):
        twice = next(column for column in names if names.count(column) > 1)
        raise InputError(f"There are two columns called {twice!r} in {name}. Rename or drop one.")
    return table if names == given else table.set_axis(names, axis=1)


def _read(cells: Any, column: str, place: Callable[[int], str]) -> Column:
    """Read a Series. ``column`` is what errors call it."""
    import pandas as pd

    if cells.dtype.kind in "biuf":
        return "number", (), cells.to_numpy(np.float64, na_value=np.nan)
    if cells.dtype.kind == "M":
        return "time", (), _seconds(cells.dt.tz_localize(None).to_numpy("M8[us]") - np.datetime64(0, "s"))
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError:
        raise InputTypeError(
            f"{column} holds lists, arrays or dicts. Give one number, label or time in each cell."
        ) from None
    found = [label.item() if isinstance(label, np.number | np.bool_) else label for label in distinct]
    known = {code: cell for code, cell in enumerate(found) if not isinstance(cell, str) or cell.strip()}
    kinds = {code: "category" if cells.dtype == "category" else kind_of(cell) for code, cell in known.items()}
    kind = next(iter(kinds.values()), "number")
    for code in [code for code in kinds if kinds[code] != kind][:1]:
        first, other = (
            f"{known[at]!r} in {place(int(np.argmax(codes == at)))}" for at in (next(iter(known)), code)
        )
        raise InputError(
            f"{column} holds both {first} and {other}. Give only numbers, only text or only times, with NaN "
            "for what is not known. If all are labels, use astype('category')."
        )
    table = np.full(len(found) + 1, np.nan)  # A blank has the code -1.
    labels: Labels = ()
    if kind == "category":
        labels = _in_order(known.values())
        table[list(known)] = _places(known.values(), labels)
    else:
        table[list(known)] = list(map(number_of, known.values()))
    return kind, labels, table[codes]


def kind_of(cell: Any) -> str:
    if isinstance(cell, Real | Decimal | timedelta):
        return "number"
    return "time" if isinstance(cell, date | np.datetime64) else "category"


def number_of(cell: Any) -> float:
    import pandas as pd

    if isinstance(cell, date | np.datetime64):
        cell = pd.Timestamp(cell).tz_localize(None).to_datetime64().astype("M8[us]") - np.datetime64(0, "s")
        return float(_seconds(cell))
    return cell.total_seconds() if isinstance(cell, timedelta) else float(cell)


def _seconds(durations: Any) -> Any:
    return durations / np.timedelta64(1, "s")


def _times(seconds: Any) -> Any:
    return np.rint(seconds * 1e6).astype("M8[us]")


def cell_of(kind: str, labels: Labels, value: float) -> Any:
    if value != value:
        return None
    if kind == "time":
        import pandas as pd

        return pd.Timestamp(np.datetime64(round(value * 1e6), "us"))
    return labels[int(value)] if kind == "category" else value


def _in_order(labels: Iterable[Any]) -> Labels:
    """Return the distinct labels in an order that does not depend on which came first."""
    distinct = set(labels)
    try:
        return tuple(sorted(distinct))
    except TypeError:
        return tuple(sorted(distinct, key=repr))


def _places(labels: Iterable[Any], among: Labels) -> list[int]:
    return list(map({label: place for place, label in enumerate(among)}.__getitem__, labels))


def _joined(parts: list[Column], kind: str) -> tuple[Labels, Floats]:
    """Put the parts of one column end to end, and return its categories and values."""
    if kind != "category":
        return (), np.concatenate([values for _, _, values in parts])
    labels = _in_order(label for _, own, _ in parts for label in own)
    recoded = [
        np.append(_places(own, labels), np.nan)[np.nan_to_num(values, nan=-1).astype(np.int64)]
        for _, own, values in parts
    ]
    return labels, np.concatenate(recoded)
