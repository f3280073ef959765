"""The stock function of the inputs and attributes."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Flags, Floats, Indices, frozen
from psrf_hmm.errors import InputError
from psrf_hmm.limits import whole_number
from psrf_hmm.sequences.columns import TRUTHS, Column, kind_of, number_of
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.programs import Table, check_entries, check_table
from psrf_hmm.state.rows import UNLISTED, check_columns, column_names
from psrf_hmm.state.stock.base import Stock
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

MOST_CATEGORIES = 250
_MOST_SPREADS = 4.0
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_KINDS = ("number", "category", "time", "elapsed", "blank")
_TIMES = ("time", "elapsed")
_NUMERAL = re.compile(r"[-+]?(0|[1-9]\d*)([.,]\d+)?")  # 007 is a name, and not the number 7.


class _Field(NamedTuple):
    """One column of the table: a number, or a code that stands for one of ``cells``."""

    name: str
    cells: tuple[Any, ...] | None = None
    is_category: bool = False


@dataclass(frozen=True)
class _Source:
    """A column as it was in training. Nothing was learned from a "blank" one, so it is never read.

    If it ``carries``, a blank repeats the value before it, as it did in the event log of training.
    """

    name: str
    kind: str
    labels: tuple[Any, ...] = ()
    carries: bool = False

    @classmethod
    def of(cls, name: str, sequences: Sequences, weights: Floats) -> "_Source":
        kind, labels, values = _column(name, sequences)
        known = values[~np.isnan(values)]
        tables = (sequences._inputs, sequences._attributes)
        carries = any(table is not None and table.carries and name in table.names for table in tables)
        if not len(known) or kind != "category":
            return cls(name, kind if len(known) else "blank", (), carries)
        counts = np.bincount(known.astype(np.int64), weights[~np.isnan(values)])
        commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_CATEGORIES])
        kept = dict.fromkeys(_key(labels[code]) for code in commonest if counts[code])
        return cls(name, kind, tuple(kept), carries)

    @cached_property
    def codes(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.labels)}

    @cached_property
    def spellings(self) -> dict[float, list[int]]:
        """The codes of the text labels that spell each number, as a file with no other text is read."""
        found: dict[float, list[int]] = {}
        for code, text in enumerate(str(label).strip().lower() for label in self.labels):
            number = float(text.replace(",", ".")) if _NUMERAL.fullmatch(text) else TRUTHS.get(text)
            if number is not None:
                found.setdefault(number, []).append(code)
        return found

    def code_of(self, label: Any) -> float:
        """Return the code that a category had in training, or NaN."""
        if _key(label) in self.codes:
            return self.codes[_key(label)]
        code, *others = self.spellings.get(label, [-1])
        if others:
            raise InputError(
                f"The column {self.name!r} holds the number {label}, which could be {self.labels[code]!r} or "
                f"{self.labels[others[0]]!r} of training. Give it as text, or train with one spelling."
            )
        return math.nan if code < 0 else code

    def fields(self) -> list[_Field]:
        if self.kind not in _TIMES:
            return [_Field(self.name) if self.kind == "number" else _Field(self.name, self.labels, True)]
        return [
            _Field(f"{self.name} since previous"),
            _Field(f"{self.name} since first"),
            _Field(f"{self.name} hour", tuple(range(24))),
            _Field(f"{self.name} weekday", _WEEKDAYS),
        ][: 4 if self.kind == "time" else 2]

    def read_all(self, sequences: Sequences, last: float) -> Floats:
        """Return the column at every position. The first sequence goes on from the value ``last``."""
        column = _column(self.name, sequences)
        values = self._as_in_training(column, sequences)
        if not (self.carries and len(values)):
            return values
        is_given = ~np.isnan(column[2])
        is_given[offsets_of(sequences.lengths + 1)[1:-1]] = True
        return np.append(last, values)[np.maximum.accumulate(is_given * np.arange(1, len(values) + 1))]

    def _as_in_training(self, column: Column, sequences: Sequences) -> Floats:
        """Return a column's values, with a category as its code in training."""
        kind, labels, values = column
        known = np.flatnonzero(~np.isnan(values))
        if self.kind == "blank" or not len(known):
            return np.full(len(values), np.nan)
        if kind == "number" and self._has_label_of(kind):  # Labels may be numbers, or spell them.
            distinct, codes = np.unique(values, return_inverse=True)
            kind, labels, values = "category", tuple(distinct.tolist()), codes.astype(float)
        if not self._takes(kind):
            owner = np.searchsorted(offsets_of(sequences.lengths + 1), known[0], side="right") - 1
            raise self._wrong_kind(kind, sequences._name(owner))
        if kind != "category":
            return values
        table = np.array([*map(self.code_of, labels), np.nan])
        return table[np.nan_to_num(values, nan=-1).astype(np.int64)]

    def read(self, inputs: Mapping[str, Any], last: float, is_first: bool) -> float:
        """Return the same for one row. A log has no row before its first event, so none is needed there."""
        cell = inputs.get(self.name) if self.carries and is_first else inputs[self.name]
        if cell is None or cell != cell or self.kind == "blank":
            return last if self.carries else math.nan
        if self.kind == "category" and _key(cell) in self.codes:
            return self.codes[_key(cell)]
        kind = kind_of(cell)
        if not self._takes(kind) and not self._has_label_of(kind):
            raise self._wrong_kind(kind, getattr(inputs, "owner", "this row"))
        return self.code_of(cell) if self.kind == "category" else number_of(cell)

    def _takes(self, kind: str) -> bool:
        """Say whether a column may be of this kind. A count of time comes as a number in a live row."""
        is_time = self.kind in _TIMES and kind in _TIMES
        return kind == self.kind or is_time or (self.kind, kind) == ("elapsed", "number")

    def _has_label_of(self, kind: str) -> bool:
        is_spelled = kind == "number" and bool(self.spellings)
        return is_spelled or any(kind_of(label) == kind for label in self.labels)

    def _wrong_kind(self, kind: str, owner: str) -> InputError:
        return InputError(
            f"The column {self.name!r} holds a {kind} in {owner}, but held a {self.kind} in training. "
            "Give it the type that it had in training."
        )


class State(NamedTuple):
    """The row of the table, and for each column its first known value and its last one."""

    row: Floats
    first: tuple[float, ...]
    last: tuple[float, ...]
    is_initial: bool = False


class Inputs(Stock):
    """The inputs at each position, and the attributes of the sequence.

    A number is centred on its training median and divided by its spread. It is clipped to the training
    range, and to 4 spreads. A category is one-hot over the 250 commonest labels in training. A time gives
    two numbers, the logarithms of the time since the row before and since the first, and is one-hot over the
    local hour and weekday. Each of these has one more entry for "not known", which also takes any other
    label. If the inputs of training came from an event log, a blank repeats the value before it, as it does
    there.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, every input and attribute of the training data.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> cases = ph.as_sequences(["ab", "b"], attributes={"team": ["red", "blue"]})
    >>> f = Inputs().bind(cases)
    >>> f.names()
    ['team = blue', 'team = red', 'team not known']
    >>> f.values(cases[[1]]).toarray()
    array([[1., 0., 0.],
           [1., 0., 0.]])
    """

    _record_kind = "inputs"
    _scales: Floats  # For each field, the lowest value, the centre, the highest value and the spread.
    _starts: Indices  # Each field's first entry of f, and then the length of f.
    _is_number: Flags

    def __init__(self, columns: str | Iterable[Any] | None = None) -> None:
        listed = columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
        self.columns = None if columns is None else tuple(dict.fromkeys(map(str, listed)))
        if self.columns == ():
            raise InputError("columns is empty. Name at least one, or leave it out to use them all.")
        self._sources: tuple[_Source, ...] = ()

    def initial(self) -> State:
        unknown = (math.nan,) * len(self._bound_sources())
        return State(np.full(len(self._scales), np.nan), unknown, unknown, True)

    def update(self, state: State, symbol: Any) -> State:
        return state

    def observe(self, state: State, inputs: Mapping[str, Any]) -> State:
        pairs = zip(self._sources, state.last, strict=True)
        now = tuple(source.read(inputs, last, state.is_initial) for source, last in pairs)
        first = tuple(new if old != old else old for old, new in zip(state.first, now, strict=True))
        row: list[Any] = []
        for source, value, last, start in zip(self._sources, now, state.last, first, strict=True):
            row += _from_time(source.kind, value, last, start) if source.kind in _TIMES else [value]
        return State(np.array(row, float), first, now)

    def value(self, state: State) -> Floats:
        columns, values = self._entries(state.row)
        vector = np.zeros(self._starts[-1])
        vector[columns] = values
        return vector

    def bind(self, sequences: Sequences) -> Self:
        if self._sources:
            return self
        sequences = as_sequences(sequences)
        names = self.columns or column_names(sequences)
        if not names:
            raise InputError(
                "f holds Inputs(), and the data has no inputs or attributes. Give them to as_sequences or "
                "read_sequences, or take Inputs() out of f."
            )
        check_columns(names, sequences)
        weights = np.repeat(sequences._without_weights()[1], sequences.lengths + 1)
        sources = tuple(_Source.of(name, sequences, weights) for name in names)
        unscaled = self._with(_sources=sources)
        table = unscaled._rows(sequences, None)
        return self._settled(sources, np.array([_scale_of(values, weights) for values in table.T]))

    def _settled(self, sources: tuple[_Source, ...], scales: Floats) -> Self:
        fields = [field for source in sources for field in source.fields()]
        widths = [2 if field.cells is None else len(field.cells) + 1 for field in fields]
        return self._with(
            _sources=sources,
            _scales=frozen(scales),
            _starts=offsets_of(widths),
            _is_number=np.array([field.cells is None for field in fields]),
        )

    def _bound_sources(self) -> tuple[_Source, ...]:
        if not self._sources:
            raise self._unbound("columns", "use f.values(X)")
        return self._sources

    def _fields(self) -> list[_Field]:
        return [field for source in self._bound_sources() for field in source.fields()]

    def _input_names(self) -> tuple[str, ...]:
        return tuple(source.name for source in self._sources) or self.columns or (UNLISTED,)

    def _rows(self, sequences: Sequences, state: State | None) -> Floats:
        """Return the table's values. The first sequence goes on from ``state``, if that is given."""
        check_columns(self._input_names(), sequences)
        check_table(sequences.n_positions, 2 * len(self._fields()))
        columns: list[Floats] = []
        for place, source in enumerate(self._sources):
            before = (math.nan, math.nan) if state is None else (state.last[place], state.first[place])
            values = source.read_all(sequences, before[0])
            if source.kind not in _TIMES:
                columns.append(values)
                continue
            columns += _from_time(source.kind, values, *_last_and_first(values.real, sequences, *before))
        return np.column_stack(columns)

    def _entries(self, rows: Floats) -> tuple[Indices, Floats]:
        """Return the column and value of the one entry that each field of ``rows`` sets."""
        low, centre, high, spread = self._scales.T
        unknown = np.isnan(rows)
        scaled = (np.minimum(np.maximum(rows, low), high) - centre) / spread
        cells = self._starts[:-1] + np.where(self._is_number, 0.0, rows)
        columns = np.where(unknown, self._starts[1:] - 1, cells).astype(np.int64)
        return columns, np.where(unknown | ~self._is_number, 1.0, scaled)

    def _values_from(self, state: State, sequences: Sequences) -> csr_array:
        n_positions, n_fields = sequences.n_positions, len(self._scales)
        check_entries(3 * n_positions * n_fields, n_positions)
        columns, values = self._entries(self._rows(sequences, state))
        kept = values != 0
        pointers = offsets_of(kept.sum(axis=1))
        return csr_array((values[kept], columns[kept], pointers), shape=(n_positions, self._starts[-1]))

    def _state_after(self, state: State, history: Sequences) -> State:
        if not len(history.codes):
            return state
        check_columns(self._input_names(), history)
        seen = [
            source.read_all(history, last)[:-1]
            for source, last in zip(self._sources, state.last, strict=True)
        ]
        known = [np.append(old, values) for old, values in zip(state.first, seen, strict=True)]
        first = tuple(values[np.isnan(values).argmin()].item() for values in known)
        return State(self._rows(history, state)[-2], first, tuple(values[-1].item() for values in seen))

    def _table(self, sequences: Sequences) -> Table:
        fields = self._fields()
        is_category = np.array([field.is_category for field in fields])
        return Table(self._rows(sequences, None), is_category, [field.name for field in fields])

    def _table_row(self, state: State) -> Floats:
        return state.row

    def _entry_names(self, columns: Indices) -> list[str]:
        names = []
        for name, cells, _ in self._fields():
            names += [name] if cells is None else [f"{name} = {cell}" for cell in cells]
            names.append(f"{name} not known")
        return [names[column] for column in columns.tolist()]

    def _part_names(self, columns: Indices) -> list[str]:
        fields = self._fields()
        return [fields[place].name for place in np.searchsorted(self._starts, columns, side="right") - 1]

    def _wholes(self) -> dict[str, str]:
        return {field.name: source.name for source in self._sources for field in source.fields()}

    def _most_nonzeros(self) -> int:
        return len(self._scales)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.columns is None else list(self.columns)})"

    def _to_record(self, writer: Writer) -> Fields:
        sources = [
            {"name": source.name, "holds": source.kind, "labels": describe_labels(source.labels)}
            | ({"carries": True} if source.carries else {})
            for source in self._bound_sources()
        ]
        return {"sources": sources, "scales": self._scales, "named": self.columns is not None}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        sources = tuple(
            _Source(
                part.value("name", str),
                part.value("holds", str),
                tuple(part.labels("labels")),
                part.optional("carries", False),
            )
            for part in record.parts("sources")
        )
        record.require(all(source.kind in _KINDS for source in sources), "a column is of an unknown kind")
        scales = record.array("scales", sum(len(source.fields()) for source in sources), 4)
        record.require((scales[:, 3] > 0).all(), "a spread is not positive")
        names = [source.name for source in sources]
        return cls(names if record.value("named", bool) else None)._settled(sources, scales)


class Lags(Stock):
    """The last ``p`` rows of the modelled columns, for ``VectorBaumWelch``.

    The first ``p`` rows of a sequence are given, and not scored. As ``emission_f`` it makes each state a
    vector autoregression, and a row is also given if a value is missing from its lags.

    Examples
    --------
    >>> Lags(2) + Inputs("rain")
    Lags(2) + Inputs(['rain'])
    """

    def __init__(self, p: int = 1) -> None:
        self.p = whole_number(p, "p")

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise InputError(
            f"{self!r} reads measurements, so only VectorBaumWelch takes it. For symbols, use "
            f"LastSymbols({self.p})."
        )

    # The learner puts the lags among the inputs, and reads them with Inputs.
    bind = initial = update = value = _refuse

    def __repr__(self) -> str:
        return f"Lags({self.p})"


def _key(label: Any) -> Any:
    """Return a label in a form that a file can hold. An interval of ``pd.cut``, say, goes by its text."""
    return label if isinstance(label, str | int | float) else str(label)


def _column(name: str, sequences: Sequences) -> Column:
    """Return an input or an attribute at every position."""
    if sequences._inputs is not None and name in sequences._inputs.names:
        return sequences._inputs._column(name)
    if sequences._attributes is None or not len(sequences):
        return "number", (), np.zeros(0)
    kind, labels, values = sequences._attributes._column(name)
    return kind, labels, np.repeat(values, sequences.lengths + 1)


def _last_and_first(times: Floats, sequences: Sequences, last: float, first: float) -> tuple[Floats, Floats]:
    """Return at each position the time one row before, and the first known time of its sequence.

    ``last`` and ``first`` are those from which the first sequence goes on.
    """
    starts, known = offsets_of(sequences.lengths + 1)[:-1], np.flatnonzero(~np.isnan(times))
    lasts, firsts = np.roll(times, 1), np.append(times[known], np.nan)[np.searchsorted(known, starts)]
    lasts[starts] = np.nan
    lasts[:1] = last.real
    if not math.isnan(first.real):
        firsts[:1] = first.real
    return lasts, np.repeat(firsts, sequences.lengths + 1)


def _from_time(kind: str, time: Any, last: Any, first: Any) -> list[Any]:
    """Return the fields of a time or an array of times: waits between instants, then the local clock."""
    since = [np.log1p(np.maximum(time.real - earlier.real, 0.0)) for earlier in (last, first)]
    clock = time.real + time.imag
    with np.errstate(invalid="ignore"):  # 1970 began on a Thursday.
        return [*since, clock // 3600 % 24, (clock // 86400 + 3) % 7] if kind == "time" else since


def _median(values: Floats, weights: Floats) -> float:
    """Return the median, where a weight of n is n values."""
    if weights.min() == weights.max():  # This needs no sort.
        return float(np.median(values))
    order = np.argsort(values)
    totals = weights[order].cumsum()
    middle = [totals.searchsorted(totals[-1] / 2), totals[:-1].searchsorted(totals[-1] / 2, "right")]
    return float(values[order[middle]].mean())


def _scale_of(values: Floats, weights: Floats) -> tuple[float, float, float, float]:
    """Return the lowest value, the centre, the highest value and the spread. Two values become 0 and 1."""
    is_known = ~np.isnan(values)
    known, weights = np.clip(values[is_known], -1e300, 1e300), weights[is_known]
    if not len(known):
        return 0.0, 0.0, 0.0, 1.0
    if np.isin(known, (0, 1)).all():
        return float(known.min()), 0.0, float(known.max()), 1.0
    low, high = float(known.min()), float(known.max())
    if low < high and np.isin(known, (low, high)).all():
        return low, low, high, high - low
    centre = _median(known, weights)
    distances, weights = np.abs(known[known != centre] - centre), weights[known != centre]
    spread = 1.5 * _median(distances, weights) if len(distances) else 1.0  # About a standard deviation.
    reach = _MOST_SPREADS * spread
    return max(low, centre - reach), centre, min(high, centre + reach), spread
