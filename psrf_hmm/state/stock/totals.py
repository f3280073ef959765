"""Stock functions that add up the history: counts of symbols, and means of the readings that they carry."""

import math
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
from psrf_hmm.state.checks import as_floats
from psrf_hmm.state.programs import Field, one_instruction
from psrf_hmm.state.stock.base import Labelled
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

_FORGOTTEN = 1e-3
_LARGEST_EXPONENT = 100  # Learners square f and add it up, which must not overflow.


class Counts(Labelled):
    """For each symbol, ``log(1 + n)`` of how often it has occurred, or a count in which the past fades.

    Parameters
    ----------
    decay : float, optional
        Between 0 and 1. The last symbol then counts 1, the one before it ``decay``, the one before that
        ``decay ** 2``, and so on, and no logarithm is taken. To keep f sparse, a symbol's entry is 0 once it
        has been absent for so long that any count would have faded below 0.001.
    alphabet : iterable of hashable, optional
        The labels to count, in column order. By default, all those of the training data.

    Examples
    --------
    >>> Counts(alphabet="abc")("aba").round(2)
    array([1.1 , 0.69, 0.  ])
    >>> Counts(0.5, alphabet="abc")("aba")
    array([1.25, 0.5 , 0.  ])
    """

    _record_kind = "counts"
    _saved = "decay", "alphabet"
    _may_grow = True

    def __init__(self, decay: float | None = None, *, alphabet: Iterable[Any] | None = None) -> None:
        if decay is not None and not (isinstance(decay, Real) and 0 < float(decay) < 1):
            raise InputError(f"decay is {decay!r}. Give a number between 0 and 1, or None for plain counts.")
        self.decay = None if decay is None else float(decay)
        self.alphabet = None if alphabet is None else Alphabet(alphabet)
        if alphabet is not None and not self.alphabet:
            raise InputError("alphabet is empty. List the labels to count, or leave it out to count all.")

    def _compile(self) -> FeatureProgram:
        n, decay = len(self._labels()), self.decay or 1.0
        # The greatest age at which a count is still shown.
        horizon = int(math.log(_FORGOTTEN * (1 - decay)) / math.log(decay)) if self.decay else n
        start, most = np.zeros(4 * n + 3), min(n, horizon + 1)
        return one_instruction(features.COUNTS, 0, n, start, decay, horizon, max_nonzeros=most)

    def _widened(self, state: Floats, places: Indices) -> Floats:
        """Return our state for that of counts over fewer labels, whose columns are ``places`` of ours."""
        n, memory = len(self._labels()), self.initial()
        rows = memory[:-3].reshape(4, n)
        rows[:, places], memory[-3:] = state[:-3].reshape(4, -1), state[-3:]
        rows[3] = np.argsort(rows[0] == 0, kind="stable")
        return memory

    def _table_fields(self) -> list[Field]:
        whole = "counts of symbols" + ("" if self.decay is None else f", decay {self.decay:g}")
        return [each._replace(whole=whole) for each in super()._table_fields()]

    def _entry_names(self, columns: Indices) -> list[str]:
        ending = "" if self.decay is None else f", decay {self.decay:g}"
        return [f"count of {self._labels()[column]}{ending}" for column in columns.tolist()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.decay is None else f'decay={self.decay:g}'})"


class RunningMean(Labelled):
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
        self.alphabet = None if by_label is None else Alphabet(by_label)
        self.readings = _table_of(list(values if by_label is None else by_label.values()))
        largest = np.nanmax(np.abs(self.readings), initial=1.0)
        if np.log10(largest) * max(1, *self.powers) > _LARGEST_EXPONENT:
            raise InputError(
                f"A reading of size {largest:g} is too large for the powers {self.powers}. Scale the values "
                "down, or use None for a symbol that carries no reading."
            )

    def bind(self, sequences: Sequences) -> Self:
        if self.alphabet is not None:
            return self
        labels = list(as_sequences(sequences).alphabet)
        labels = labels if len(labels) == len(self.readings) else [x for x in labels if x is not OTHER]
        if len(labels) != len(self.readings):
            raise InputError(
                f"RunningMean has {len(self.readings)} values, but the alphabet {reprlib.repr(labels)} has "
                f"{len(labels)} labels. Give one for each, or a mapping from label to value."
            )
        return self._with(alphabet=Alphabet(labels))

    def _code(self, label: Any) -> int:
        if (code := super()._code(label)) < len(self.readings) or label is OTHER:
            return code
        raise UnknownSymbolError(
            f"RunningMean has no value for the symbol {label!r}. Add one, or None if it carries no reading."
        )

    def _compile(self) -> FeatureProgram:
        n_means = self.readings.shape[1]
        first = np.tile(0.0 ** np.array(self.powers), n_means)
        numbers: list[Any] = [len(self.powers), self.powers, self.readings, np.full(n_means, np.nan)]
        start = np.append(first, np.zeros(2 * n_means))
        return one_instruction(features.RUNNING_MEAN, n_means, len(first), start, *numbers)

    def _entry_names(self, columns: Indices) -> list[str]:
        n_means = self.readings.shape[1]
        means = [f"mean of reading {i}" for i in range(n_means)] if n_means > 1 else ["mean reading"]
        names = [mean if power == 1 else f"({mean})^{power}" for mean in means for power in self.powers]
        return [names[column] for column in columns.tolist()]

    def __repr__(self) -> str:
        rows = [row[0] if len(row) == 1 else row for row in self.readings.tolist()]
        values = rows if self.alphabet is None else dict(zip(self.alphabet, rows, strict=True))
        return f"{type(self).__name__}({reprlib.repr(values)}, powers={self.powers})"

    def _to_record(self, writer: Writer) -> Fields:
        return {
            "labels": describe_labels(self._labels()),
            "readings": self.readings,
            "powers": [*self.powers],
        }

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        labels, powers = record.alphabet("labels"), record.value("powers", list)
        readings = record.array("readings", len(labels), None, finite=False)
        record.require(all(type(n) is int and n < 2**63 for n in powers), "powers are out of range")
        return cls(dict(zip(labels, readings.tolist(), strict=True)), powers)


def _table_of(readings: list[Any]) -> Floats:
    """Return a row for each reading, with NaN where there is none."""
    rows = {index: np.array(each, object, ndmin=1) for index, each in enumerate(readings) if not is_gap(each)}
    table = as_floats([[np.nan if is_gap(entry) else entry for entry in row] for row in rows.values()])
    if table is None or table.ndim != 2 or not table.size:
        raise InputError(
            f"values holds {reprlib.repr(readings)}. Give at least one reading, and make each a number, a "
            "flat list of numbers of one length, or None."
        )
    whole = np.full((len(readings), table.shape[1]), np.nan)
    whole[list(rows)] = table
    return frozen(whole)
