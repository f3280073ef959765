"""What ``VectorBaumWelch`` does to take an f: it reads the inputs, and gives the rows their terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError, warn
from psrf_hmm.learning.em.designs import carrying
from psrf_hmm.learning.em.rows import read_columns
from psrf_hmm.learning.sources.base import Partition
from psrf_hmm.models.driven.rows import Drivers, columns_but, with_inputs
from psrf_hmm.models.driven.terms import Terms
from psrf_hmm.models.hidden.vectors import VectorHMM
from psrf_hmm.sequences.vectors import Rows, read_rows

_STEEP = 10.0  # A change in the linear predictor, for one standard deviation of a term.
_CLEAR = 10.0  # So many rows would be expected where a separating term shows none.


def read_driven(model: Any, inputs: tuple[str, ...], X: Any, lengths: ArrayLike | None) -> Rows:
    """Read the columns that a ``VectorHMM`` or the argument ``emissions`` asks for, and these inputs."""
    if isinstance(model, VectorHMM):
        data = model._read(X, lengths)
    elif inputs and not isinstance(model, Mapping) and (kept := columns_but(X, inputs)):
        data = read_columns(read_rows(X, lengths, kept), None, model)[0]
    else:
        data = read_columns(X, lengths, model)[0]
    for name in [name for name in data.names or () if str(name) in inputs][:1]:
        raise InputError(
            f"The column {name!r} is modelled, and f reads it in the same row, so it would predict itself. "
            "Leave it out of one of the two, or use state.Lags(1) for its value in the row before."
        )
    return with_inputs(data, X, inputs)


def with_terms(drivers: Drivers, data: Rows) -> Rows:
    """Return the data as EM sees it: from the first row after the lags, and carrying the terms."""
    if not len(data.rows):
        return data
    sequences = drivers.sequences(data)
    of_chain = {name: terms.at(sequences) for name, terms in drivers.terms.items() if name != "emission_f"}
    data, given = (
        carrying(drivers.emitted(data, sequences), of_chain),
        np.minimum(data.lengths, drivers.n_lags),
    )
    return data._pieces(data.offsets[:-1] + given, data.lengths - given, slice(None)) if given.any() else data


def weight_of_short(part: Partition, n_lags: int) -> float:
    """Count the sequences that have no row after the lags."""
    return float(part.weights @ (part.sequences.lengths <= n_lags)) if n_lags else 0.0


def report_separation(channels: Any, terms: Terms, rows: Floats) -> None:
    """Warn of the terms that settle a discrete outcome: in all the rows, or by a steep slope in one state."""
    z, is_at_fault = rows[:, -len(terms) :], np.zeros(len(terms), bool)
    for channel in (channel for channel in channels if channel.is_discrete):
        is_at_fault |= abs(channel.coefficients).max(axis=(0, 1)) * z.std(axis=0) > _STEEP
        values = rows[:, channel.columns[0]]
        is_count = channel.kind != "logit_regression"
        values, seen = (np.sign(values) if is_count else values)[values == values], z[values == values]
        for value in np.unique(values) if np.ptp(values) else ():
            own, others = seen[values == value], seen[values != value]
            low, high = own.min(axis=0), own.max(axis=0)
            is_apart = (high <= others.min(axis=0)) | (low >= others.max(axis=0))
            is_apart &= (low == high) & (value > 0) | (not is_count)
            is_at_fault |= is_apart & (len(own) * ((seen < low) | (seen > high)).mean(axis=0) > _CLEAR)
    if names := [repr(terms.names[at]) for at in np.flatnonzero(is_at_fault)[:5]]:
        warn(
            "In ",
            Argument("emission_f"),
            f", there is perfect separation by {', '.join(names)}: at some values, an outcome always or "
            "never comes. The estimate is finite, but the data does not say how large the effect is.",
        )
