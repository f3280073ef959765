"""Running means of readings that the symbols carry."""

import reprlib
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices, frozen
from psrf_hmm.errors import InputError, InputTypeError, UnknownSymbolError
from psrf_hmm.kernels import features
from psrf_hmm.kernels.features import FeatureProgram
from psrf_hmm.limits import whole_number
from psrf_hmm.sequences.alphabet import OTHER, Alphabet, is_gap
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.programs import one_instruction
from psrf_hmm.state.stock.base import Stock
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

_LARGEST_EXPONENT = 100  # Learners square f and add it up, which must not overflow.


class RunningMean(Stock):
    """Powers of the mean, over the history, of a number or a vector that each symbol stands for.

    The columns are all the powers of the first mean, then all those of the second, and so on. A mean is
    0 until its first reading, and so on the empty history.

    Parameters
    ----------
    values : mapping from label to reading, or readings in alphabet order
        A reading is a number, or a vector of one length for all labels. ``None`` or NaN, in place of a
        reading or of one entry, leaves that symbol out of the mean.
    powers : sequence of int, default (1,)

    Examples
    --------
    The means e of a signal and l of a distance, as [e, e², l, l²]:

    >>> readings = {"near foe": (1, 1), "far friend": (0, 3), "nothing": None}
    >>> RunningMean(readings, powers=(1, 2))(["near foe", "nothing", "far friend"])
    array([0.5 , 0.25, 2.  , 4.  ])
    """

    _record_kind = "running_mean"

    def __init__(self, values: Mapping[Any, Any] | Iterable[Any], powers: Iterable[int] = (1,)) -> None:
        if not isinstance(values, Iterable) or isinstance(values, str | set | frozenset):
            raise InputTypeError(f"values is {values!r}. Map each label to a reading, as in {{'a': 0.5}}.")
        if not isinstance(powers, Iterable) or not (listed := list(powers)):
            raise InputError(f"powers is {powers!r}. List each power that you want, such as (1, 2).")
        self.powers = tuple(whole_number(power, "A power", least=0) for power in listed)
        by_label = dict(values) if hasattr(values, "keys") else None
        self.labels = None if by_label is None else Alphabet(by_label)
        self.readings = _table_of(list(values if by_label is None else by_label.values()))
        self._data_alphabet: Alphabet | None = None
        largest = np.nanmax(np.abs(self.readings), initial=1.0)
        if np.log10(largest) * max(1, *self.powers) > _LARGEST_EXPONENT:
            raise InputError(
                f"A reading of size {largest:g} is too large for the powers {self.powers}. Scale the values "
                "down, or use None for a symbol that carries no reading."
            )

    def initial(self) -> tuple[Floats, Floats]:
        return np.zeros(self.readings.shape[1]), np.zeros(self.readings.shape[1])

    def update(self, state: tuple[Floats, Floats], symbol: Any) -> tuple[Floats, Floats]:
        sums, counts = state
        reading = self._reading(symbol)
        present = ~np.isnan(reading)
        return sums + np.where(present, reading, 0.0), counts + present

    def value(self, state: tuple[Floats, Floats]) -> Floats:
        sums, counts = state
        return np.power.outer(sums / np.maximum(counts, 1.0), self.powers).ravel()

    def bind(self, sequences: Sequences) -> Self:
        alphabet = as_sequences(sequences).alphabet
        labels = self._in_order(alphabet) if self.labels is None else self.labels
        return self._with(labels=labels, _data_alphabet=alphabet)

    def _in_order(self, alphabet: Alphabet) -> Alphabet:
        if len(alphabet) == len(self.readings):
            return alphabet
        labels = Alphabet(label for label in alphabet if label is not OTHER)
        if len(labels) != len(self.readings):
            raise InputError(
                f"RunningMean has {len(self.readings)} values, but the alphabet {reprlib.repr(list(labels))} "
                f"has {len(labels)} labels. Give one for each, or a mapping from label to value."
            )
        return labels

    def _reading(self, label: Any) -> Floats:
        if self.labels is None:
            raise self._unbound("alphabet", "give the values as a mapping")
        if label in self.labels or OTHER in self.labels:
            return self.readings[self.labels.code(label)]
        if label is OTHER:
            return np.full(self.readings.shape[1], np.nan)
        raise UnknownSymbolError(
            f"RunningMean has no value for the symbol {label!r}. Add one, or None if it carries no reading."
        )

    def _program(self) -> FeatureProgram | None:
        if self._data_alphabet is None:
            return None
        n_means, n_powers = self.readings.shape[1], len(self.powers)
        return one_instruction(
            features.RUNNING_MEAN,
            n_means,
            n_powers,
            width=n_means * n_powers,
            memory_size=2 * n_means,
            max_nonzeros=n_means * n_powers,
            numbers=[self.powers, *map(self._reading, self._data_alphabet)],
        )

    def _entry_names(self, columns: Indices) -> list[str]:
        n_means = self.readings.shape[1]
        means = [f"mean of reading {i}" for i in range(n_means)] if n_means > 1 else ["mean reading"]
        names = [mean if power == 1 else f"({mean})^{power}" for mean in means for power in self.powers]
        return [names[column] for column in columns.tolist()]

    def __repr__(self) -> str:
        rows = [row[0] if len(row) == 1 else row for row in self.readings.tolist()]
        values = rows if self.labels is None else dict(zip(self.labels, rows, strict=True))
        return f"{type(self).__name__}({reprlib.repr(values)}, powers={self.powers})"

    def _to_record(self, writer: Writer) -> Fields:
        return {
            "labels": describe_labels(self.labels or ()),
            "readings": self.readings,
            "powers": list(self.powers),
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        labels, powers = record.alphabet("labels"), record.value("powers", list)
        readings = record.array("readings", len(labels), None, finite=False)
        record.require(
            all(type(power) is int and power < 2**63 for power in powers), "powers are out of range"
        )
        return cls(dict(zip(labels, readings.tolist(), strict=True)), powers)


def _table_of(readings: list[Any]) -> Floats:
    """Return a row for each reading, with NaN where there is none."""
    rows = {index: _row_of(reading) for index, reading in enumerate(readings) if not is_gap(reading)}
    widths = {len(row) for row in rows.values()}
    if len(widths) != 1 or 0 in widths:
        raise InputError(
            f"values holds readings of lengths {sorted(widths)}. Give at least one reading, and make all "
            "of them numbers or vectors of one length."
        )
    absent = [np.nan] * widths.pop()
    return frozen([rows.get(index, absent) for index in range(len(readings))])


def _row_of(reading: Any) -> list[float]:
    entries = list(reading) if isinstance(reading, Iterable) else [reading]
    if not all(is_gap(entry) or isinstance(entry, Real | np.bool_) for entry in entries):
        raise InputError(f"values holds {reading!r}. Give a number, a flat list of numbers, or None.")
    return [np.nan if is_gap(entry) else float(entry) for entry in entries]
