"""The events that a model predicts, and their losses, alike for symbols and for vectors.

A sequence of symbols has a position for each symbol and one for its end. One of vectors has one for each row.
"""

import reprlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.errors import InputError, InputTypeError, warn
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.vectors import Rows

Data = Sequences | Rows


def check_model(model: object, what: str, vectors: bool = False) -> None:
    """Refuse anything but a ``SequenceModel`` or, with ``vectors``, a ``VectorModel``."""
    if isinstance(model, SequenceModel) or (vectors and isinstance(model, VectorModel)):
        return
    if isinstance(model, VectorModel):
        raise InputTypeError(f"{what} is a model of vectors, not of symbols. Use plot_states.")
    raise InputTypeError(
        f"{what} is a {type(model).__name__}, not a learner or a SequenceModel. Give an instance of one, or "
        "load another library's model with from_hmmlearn or from_pomegranate. To compare an HMM of "
        "measurements with learners of symbols, give bins=, such as bins=8."
    )


def without_new_categories(data: Rows, known: Mapping[int, Any]) -> Rows:
    """Blank the cells that no model can score. ``known`` has the training values of each such column."""
    import pandas as pd

    for place, labels in known.items():
        cells = pd.Series(data.column(place))
        if (is_new := (cells.notna() & ~cells.isin(labels)).to_numpy()).any():
            new = reprlib.repr(cells[is_new].unique().tolist())
            warn(
                f"The column {data.columns[place]!r} has categories that were not in the training data: "
                f"{new}. Their {is_new.sum():,} cells count as missing."
            )
            data = data._with(rows=data.rows.copy())
            data.rows[is_new, place] = np.nan
    return data


class Events:
    """The positions of some data. Sequence i has those from ``bounds[i]`` up to ``bounds[i + 1]``.

    ``scored`` marks those at which something was seen, which includes the ends only ``with_ends``. It leaves
    out the rows that any of the ``models`` takes as given.
    """

    def __init__(self, data: Data, with_ends: bool, models: Iterable[Any] = ()) -> None:
        self.data, self.with_ends = data, with_ends
        if isinstance(data, Sequences):
            codes = data.events()
            self.scored = (codes >= 0) & (codes < len(data.alphabet) + with_ends)
            self.bounds = offsets_of(data.lengths + 1)
        else:
            self.scored, self.bounds = ~data._gaps, data.offsets
            for model in models:
                with suppress(InputError):  # A model that cannot read the data says so when it is scored.
                    self.scored &= ~model._unscored(data)

    @classmethod
    def under(cls, model: Any, data: Data) -> "Events":
        """Return the events that ``model`` scores."""
        return cls(data, isinstance(data, Sequences) and model._scores_ends(data), [model])

    def counts(self) -> Indices:
        """Return the number of scored events in each sequence."""
        return np.diff(np.append(0, np.cumsum(self.scored))[self.bounds])

    def losses(self, model: Any) -> Floats:
        """Return the loss in nats at each position, given those before it. It is 0 where none is scored."""
        if isinstance(self.data, Sequences):
            log_probs = model._event_log_probs(model._read(self.data, None))
        else:
            log_probs = model._step_log_probs(self.data, None)
        if np.isnan(log_probs).any():
            raise InputError("The model predicted NaN. It is unstable, or does not return probabilities.")
        return np.where(self.scored, 0.0 - log_probs, 0.0)

    def sums(self, values: Floats) -> Floats:
        """Add up the values of each sequence's positions."""
        sizes = np.diff(self.bounds)
        return sum_by(np.repeat(np.arange(len(sizes)), sizes), values, len(sizes))
