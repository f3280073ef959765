"""Tables of what is known beside the symbols: numbers, categories and times, with blanks."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, timedelta, timezone
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrf_hmm.arrays import Floats, Immutable
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.sequences.alphabet import sorted_labels

Labels = tuple[Any, ...]
# The kind, the categories and the values. A time may be complex: its instant, plus 1j times its offset.
Column = tuple[str, Labels, NDArray[Any]]
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Columns(Immutable):
    """An immutable table, every cell of which is stored as a float.

    Attributes
    ----------
    names : tuple of str
    kinds : tuple of {"number", "category", "time", "elapsed"}
        Booleans and durations, in seconds, are numbers. So is a column that is wholly blank. "elapsed" is a
        time that counts from an unknown start, so that it has waits but no hour.
    categories : tuple of tuple
        The labels of each column, which are none unless it is a category. Some may not occur.
    values : array, shape (n_rows, n_columns)
        A category is its place among the labels. A time is the seconds since 1970. NaN is "not known".
    carries : bool
        Whether the table was made from an event log, in which a blank repeats the value before it.
    """

    names: tuple[str, ...]
    kinds: tuple[str, ...]
    categories: tuple[Labels, ...]
    values: Floats
    carries: bool
    _offsets: Floats | None

    def __init__(self, names: Any, kinds: Any, categories: Any, cells: Any, carries: bool = False) -> None:
        self._set(names=tuple(names), kinds=tuple(kinds), carries=carries)
        self._set(values=np.asarray(cells.real, np.float64))
        # The seconds by which the local clock was ahead of each time, if any was.
        self._set(_offsets=cells.imag if np.iscomplexobj(cells) and cells.imag.any() else None)
        vars(self)["categories"] = tuple(map(tuple, categories))  # _set would visit every label.

    @classmethod
    def of(cls, table: Any, name: str = "inputs", place: Callable[[int], str] = "row {}".format) -> "Columns":
        """Read what ``as_frame`` returned. Errors call it ``name``, and call a row ``place(row)``."""
        read = {key: read_column(each, f"The column {key!r} of {name}", place) for key, each in table.items()}
        for key in [key for key, (_, _, values) in read.items() if np.isinf(values).any()][:1]:
            raise InputError(
                f"The column {key!r} of {name} is infinite in {place(int(np.isinf(read[key][2]).argmax()))}. "
                "Give a finite number, or NaN for a value that is not known."
            )
        return cls.named(read, len(table))

    @classmethod
    def named(cls, columns: dict[str, Column], n_rows: int = 0, carries: bool = False) -> "Columns":
        """Put columns side by side. ``n_rows`` is needed only if there are none."""
        if not columns:
            return cls((), (), (), np.empty((n_rows, 0)), carries)
        kinds, categories, values = zip(*columns.values(), strict=True)
        return cls(columns, kinds, categories, np.column_stack(values), carries)

    @classmethod
    def stacked(cls, tables: Sequence["Columns"], name: str = "inputs") -> "Columns":
        """Put tables one under another, matching columns by name and categories by label."""
        columns = {
            column: (kind, *_joined([table._column(column) for table in tables], kind))
            for column, kind in common_kinds(tables, name).items()
        }
        return cls.named(columns, sum(map(len, tables)), all(table.carries for table in tables))

    def cells(self, key: Any = slice(None)) -> NDArray[Any]:
        """Return some of the values, which are complex if any time has an offset."""
        return self.values[key] if self._offsets is None else self.values[key] + 1j * self._offsets[key]

    def _column(self, name: str) -> Column:
        index = self.names.index(name)
        values = self.cells(np.s_[:, index]) if self.kinds[index] == "time" else self.values[:, index]
        return self.kinds[index], self.categories[index], values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Columns":
        return self.with_values(self.cells(rows))

    def with_values(self, values: NDArray[Any]) -> "Columns":
        """Return a table with the same columns and other rows."""
        return Columns(self.names, self.kinds, self.categories, values, self.carries)

    def frame(self) -> Any:
        """Return the table as a DataFrame, which ``of`` reads back."""
        import pandas as pd

        return pd.DataFrame({name: series_of(*self._column(name)) for name in self.names}, range(len(self)))

    def row(self, index: int) -> dict[str, Any]:
        """Return one row by name: a number, a label, a Timestamp, or None for what is not known."""
        cells = zip(self.names, self.kinds, self.categories, self.cells(index).tolist(), strict=True)
        return {name: cell_of(kind, labels, value) for name, kind, labels, value in cells}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Columns):
            return NotImplemented
        try:
            both = Columns.stacked([self, other]).cells()
        except InputError:
            return False
        return np.array_equal(both[: len(self)], both[len(self) :], equal_nan=True)


def common_kinds(tables: Sequence[Columns], name: str) -> dict[str, str]:
    """Return the kind of each column of tables that must agree. A blank column agrees with any kind."""
    kinds = {}
    for column in dict.fromkeys(column for table in tables for column in table.names):
        parts = [table._column(column) for table in tables if column in table.names]
        found = sorted({kind for kind, _, _ in parts})
        if len(found) > 1:
            found = sorted({kind for kind, _, values in parts if not np.isnan(values).all()}) or [parts[0][0]]
        if len(found) > 1 or len(parts) < len(tables):
            raise InputError(
                f"The column {column!r} of {name} is a {found[0]} in one part of the data and "
                f"{f'a {found[1]}' if found[1:] else 'not'} in another. Give every part the same columns, of "
                "the same types, with NaN for what is not known."
            )
        kinds[column] = found[0]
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


def read_column(cells: Any, column: str = "A column", place: Callable[[int], str] = str) -> Column:
    """Read a Series. ``column`` is what errors call it."""
    if cells.dtype.kind in "biuf":
        return "number", (), cells.to_numpy(np.float64, na_value=np.nan)
    if cells.dtype.kind == "M":
        clocks = _seconds(cells.dt.tz_localize(None).to_numpy("M8[us]"))
        instants = clocks if cells.dt.tz is None else _seconds(cells.dt.tz_convert(None).to_numpy("M8[us]"))
        return "time", (), instants + 1j * np.nan_to_num(np.rint(clocks - instants))
    codes, distinct = factorized(cells, column)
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
    table = np.full(len(found) + 1, np.nan, complex if kind == "time" else float)  # A blank has the code -1.
    labels: Labels = ()
    if kind == "category":
        labels = tuple(sorted_labels(set(known.values())))
        table[list(known)] = _places(known.values(), labels)
    else:
        table[list(known)] = list(map(number_of, known.values()))
    return kind, labels, table[codes]


def factorized(cells: Any, column: str, error: type[Exception] = InputTypeError) -> tuple[Any, Any]:
    """Return each cell's index among the distinct values, or -1 if it is missing, and those values."""
    import pandas as pd

    try:
        return pd.factorize(cells)
    except TypeError:
        raise error(f"{column} holds lists, arrays or dicts. Give one value in each cell.") from None


def kind_of(cell: Any) -> str:
    if isinstance(cell, Real | Decimal | timedelta):
        return "number"
    return "time" if isinstance(cell, date | np.datetime64) else "category"


def number_of(cell: Any) -> Any:
    """Return a number, a duration or a time as a ``Column`` holds it."""
    if isinstance(cell, date | np.datetime64):
        import pandas as pd

        time = pd.Timestamp(cell)
        offset = (time.utcoffset() or timedelta()).total_seconds()
        return complex(_seconds(time.to_datetime64().astype("M8[us]")), offset)
    return cell.total_seconds() if isinstance(cell, timedelta) else float(cell)


def _seconds(times: Any) -> Any:
    return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def series_of(kind: str, labels: Labels, values: NDArray[Any]) -> Any:
    """Return a column as pandas holds it. Times with several offsets are objects, since no type has them."""
    import pandas as pd

    if kind == "category":
        codes = np.nan_to_num(values, nan=-1).astype(np.int64)
        return pd.Categorical.from_codes(codes, pd.Index(labels, tupleize_cols=False))
    if kind == "number":
        return values
    times = np.rint(values.real * 1e6).astype("M8[us]" if kind == "time" else "m8[us]")
    if not values.imag.any():
        return times
    instants, offsets = pd.DatetimeIndex(times, tz="UTC"), np.unique(values.imag[~np.isnan(values)])
    cells = np.full(len(values), pd.NaT, object)
    for offset in offsets.tolist():
        local = instants.tz_convert(timezone(timedelta(seconds=offset)))
        if len(offsets) == 1:
            return local
        cells[values.imag == offset] = local[values.imag == offset].astype(object)
    return cells


def cell_of(kind: str, labels: Labels, value: Any) -> Any:
    if value != value:
        return None
    if kind in ("time", "elapsed"):
        import pandas as pd

        count = round(value.real * 1e6)
        zone = timezone(timedelta(seconds=value.imag)) if value.imag else None
        return pd.Timestamp(count, unit="us", tz=zone) if kind == "time" else pd.Timedelta(count, "us")
    return labels[int(value.real)] if kind == "category" else value.real


def _places(labels: Iterable[Any], among: Labels) -> list[int]:
    return list(map({label: place for place, label in enumerate(among)}.__getitem__, labels))


def looked_up(table: Sequence[Any], codes: NDArray[Any]) -> Floats:
    """Return the number in ``table`` for each code, and NaN for NaN."""
    return np.append(table, np.nan)[np.nan_to_num(codes, nan=-1).astype(np.int64)]


def _joined(parts: list[Column], kind: str) -> tuple[Labels, Floats]:
    """Put the parts of one column end to end, and return its categories and values."""
    if kind != "category":
        return (), np.concatenate([values for _, _, values in parts])
    labels = tuple(sorted_labels({label for _, own, _ in parts for label in own}))
    return labels, np.concatenate([looked_up(_places(own, labels), values) for _, own, values in parts])
