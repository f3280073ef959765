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
from psrf_hmm.sequences.columns import TRUTHS, Column, kind_of, looked_up, number_of
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.state.programs import Field, check_size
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

# What is known of a column: its value, that of the row before, and its first known one. Each may be an array.
Track = tuple[Any, Any, Any]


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

    def fields(self) -> list[Field]:
        name = self.name
        if self.kind not in _TIMES:
            return [Field(name, name) if self.kind == "number" else Field(name, name, True, self.labels)]
        parts = {"since previous": None, "since first": None}
        clock = {"hour": tuple(range(24)), "weekday": _WEEKDAYS} if self.kind == "time" else {}
        return [Field(f"{name} {part}", name, False, cells) for part, cells in (parts | clock).items()]

    def cells(self, now: Any, before: Any, first: Any) -> list[Any]:
        """Return the fields of a track. Those of a time are waits between instants, then the local clock."""
        if self.kind not in _TIMES:
            return [now]
        since = [np.log1p(np.maximum(now.real - earlier.real, 0.0)) for earlier in (before, first)]
        clock = now.real + now.imag
        with np.errstate(invalid="ignore"):  # 1970 began on a Thursday.
            return [*since, clock // 3600 % 24, (clock // 86400 + 3) % 7] if self.kind == "time" else since

    def tracks(self, sequences: Sequences, last: Any, first: Any) -> Track:
        """Return the track at every position. The first sequence goes on from ``last`` and ``first``."""
        kind, labels, now = _column(self.name, sequences)
        is_given, starts = ~np.isnan(now), offsets_of(sequences.lengths + 1)[:-1]
        if self.kind == "blank" or not is_given.any():
            now = np.full(len(now), np.nan)
        else:
            self._check(kind, sequences._name(starts.searchsorted(is_given.argmax(), "right") - 1))
            if self.kind == "category":
                distinct, codes = (labels, now) if kind == "category" else np.unique(now, return_inverse=True)
                now = looked_up(list(map(self.code_of, distinct)), codes)
        if self.carries:
            is_given[starts[1:]] = True
            now = np.append(last, now)[np.maximum.accumulate(is_given * np.arange(1, len(now) + 1))]
        if self.kind not in _TIMES or not len(now):
            return now, now, now
        before, places = np.roll(now.real, 1), np.arange(len(now))
        before[starts], before[0] = np.nan, last.real
        known = np.minimum.reduceat(np.where(np.isnan(now), len(now), places), starts)
        known = np.repeat(known, sequences.lengths + 1)
        firsts = np.append(now.real, np.nan)[np.where(known <= places, known, -1)]
        firsts[: sequences.lengths[0] + 1 if first == first else 0] = first.real
        return now, before, firsts

    def track(self, inputs: Mapping[str, Any], old: Track, is_first: bool) -> Track:
        """Return the track after one more row. A log has no row before its first event, so needs none."""
        cell = inputs.get(self.name) if self.carries and is_first else inputs[self.name]
        if cell is None or cell != cell or self.kind == "blank":
            now = old[0] if self.carries else math.nan
        elif (now := self.codes.get(_key(cell)) if self.labels else None) is None:
            self._check(kind_of(cell), getattr(inputs, "owner", "this row"))
            now = self.code_of(cell) if self.kind == "category" else number_of(cell)
        return now, old[0], old[2] if old[2] == old[2] else now

    def _check(self, kind: str, owner: str) -> None:
        """Refuse a column of the wrong kind. Labels may be numbers, and so may a count of time."""
        if kind == self.kind or (self.kind in _TIMES and kind in _TIMES):
            return
        has_numbers = self.kind == "elapsed" or self.spellings or "number" in map(kind_of, self.labels)
        if kind != "number" or not has_numbers:
            raise InputError(
                f"The column {self.name!r} holds a {kind} in {owner}, but held a {self.kind} in training. "
                "Give it the type that it had in training."
            )


class State(NamedTuple):
    """The row of the table, and the track of each column."""

    row: Floats
    tracks: list[Track]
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
        if not self._sources:
            raise self._unbound("columns", "use f.values(X)")
        return State(np.full(len(self._scales), np.nan), [(math.nan,) * 3] * len(self._sources), True)

    def update(self, state: State, symbol: Any) -> State:
        return state

    def observe(self, state: State, inputs: Mapping[str, Any]) -> State:
        pairs = zip(self._sources, state.tracks, strict=True)
        tracks = [source.track(inputs, old, state.is_initial) for source, old in pairs]
        return State(self._cells(tracks), tracks)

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
        f = self._settled(sources, np.zeros((sum(len(source.fields()) for source in sources), 4)))
        table = Inputs._table_values(f, sequences)
        return f._with(_scales=frozen([_scale_of(values, weights) for values in table.T]))

    def _settled(self, sources: tuple[_Source, ...], scales: Floats) -> Self:
        fields = [field for source in sources for field in source.fields()]
        widths = [2 if field.cells is None else len(field.cells) + 1 for field in fields]
        is_number = np.array([field.cells is None for field in fields])
        f = self._with(_sources=sources, _scales=frozen(scales))
        return f._with(_starts=offsets_of(widths), _is_number=is_number)

    def _table_fields(self) -> list[Field]:
        return [field for source in self._sources for field in source.fields()]

    def _input_names(self) -> tuple[str, ...]:
        return tuple(source.name for source in self._sources) or self.columns or (UNLISTED,)

    def _tracks(self, sequences: Sequences, *before: State) -> list[Track]:
        """Return the tracks at every position. The first sequence goes on from the state ``before``."""
        (state,) = before or (Inputs.initial(self),)
        check_columns(self._input_names(), sequences)
        check_size(6 * len(self._scales) * sequences.n_positions, sequences.n_positions)
        pairs = zip(self._sources, state.tracks, strict=True)
        return [source.tracks(sequences, last, first) for source, (last, _, first) in pairs]

    def _cells(self, tracks: list[Track]) -> Floats:
        """Return the row of the table for these tracks, or its rows if they hold arrays."""
        pairs = zip(self._sources, tracks, strict=True)
        return np.array([cell for source, track in pairs for cell in source.cells(*track)], float).T

    def _table_values(self, sequences: Sequences, *before: State) -> Floats:
        return np.ascontiguousarray(self._cells(self._tracks(sequences, *before)))

    def _entries(self, rows: Floats) -> tuple[Indices, Floats]:
        """Return the column and value of the one entry that each field of ``rows`` sets."""
        low, centre, high, spread = self._scales.T
        unknown = np.isnan(rows)
        scaled = (np.minimum(np.maximum(rows, low), high) - centre) / spread
        cells = self._starts[:-1] + np.where(self._is_number, 0.0, rows)
        columns = np.where(unknown, self._starts[1:] - 1, cells).astype(np.int64)
        return columns, np.where(unknown | ~self._is_number, 1.0, scaled)

    def _values(self, sequences: Sequences, *before: Any) -> csr_array:
        columns, values = self._entries(self._table_values(sequences, *before))
        kept = values != 0
        pointers = offsets_of(kept.sum(axis=1))
        return csr_array((values[kept], columns[kept], pointers), shape=(len(kept), self._starts[-1]))

    def _state_after(self, state: State, history: Sequences) -> State:
        if not len(history.codes):
            return state
        tracks: Any = [tuple(each[-2].item() for each in track) for track in self._tracks(history, state)]
        return State(self._cells(tracks), tracks)

    def _table_row(self, state: State) -> Floats:
        return state.row

    def _entry_names(self, columns: Indices) -> list[str]:
        names = []
        for name, _, _, cells in self._table_fields():
            names += [name] if cells is None else [f"{name} = {cell}" for cell in cells]
            names.append(f"{name} not known")
        return [names[column] for column in columns.tolist()]

    def _names(self, columns: Indices, as_parts: bool = False) -> list[str]:
        names = np.repeat(
            np.array([field.name for field in self._table_fields()], object), np.diff(self._starts)
        )
        return list(names[columns]) if as_parts else super()._names(columns)

    def _most_nonzeros(self) -> int:
        return len(self._scales)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.columns is None else list(self.columns)})"

    def _to_record(self, writer: Writer) -> Fields:
        sources = [
            {"name": source.name, "holds": source.kind, "labels": describe_labels(source.labels)}
            | ({"carries": True} if source.carries else {})
            for source in self._sources
        ]
        return {"sources": sources, "scales": self._scales, "named": self.columns is not None}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        def source_of(part: Record) -> _Source:
            name, kind = part.value("name", str), part.value("holds", str)
            return _Source(name, kind, tuple(part.labels("labels")), part.optional("carries", False))

        sources = tuple(map(source_of, record.parts("sources")))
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
