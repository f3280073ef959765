"""Score tests of whether a model's errors depend on a column, for an f that has more than can be used."""

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.learning.readout.predictions import Predictions
from psrf_hmm.state.table import Table

_N_BINS = 6
_N_CONTEXTS = 8


def cell_evidence(predicted: Predictions, values: csr_array) -> Floats:
    """Return the evidence that each cell changes the events, of shape (n_cells, 2) as in ``_misfits``."""
    errors, variances = _errors(predicted, np.arange(predicted.distributions.shape[1]))
    return _misfits(values.T @ errors, values.T @ variances).sum(axis=1)


def column_evidence(predicted: Predictions, table: Table, events: Indices) -> Floats:
    """Return the evidence in standard errors that a column bears on an event, shape (n_columns, n_events).

    A number counts by its rank. It is tested alone and beside the event before, since what makes a symbol
    repeat or change need not favour any symbol.
    """
    errors, variances = _errors(predicted, events)
    places = np.argsort(np.argsort(-sum_by(predicted.outcomes, predicted.weights), kind="stable"))
    contexts = np.minimum(places[np.roll(predicted.outcomes, 1)], _N_CONTEXTS - 1)
    n_rows, found = len(contexts), []
    for values, is_category in zip(table.values.T, table.is_category, strict=True):
        codes = values if is_category else _bins(values)
        distinct, cells = np.unique(codes, return_inverse=True)
        shape = n_rows, _N_CONTEXTS * len(distinct)
        members = csr_array((np.ones(n_rows), contexts * len(distinct) + cells, np.arange(n_rows + 1)), shape)
        sums = np.array([members.T @ errors, members.T @ variances])
        alone = sums.reshape(2, _N_CONTEXTS, len(distinct), -1).sum(axis=1)
        found.append(np.maximum(*(standard_errors(_misfits(*each).sum(axis=0)) for each in (alone, sums))))
    return np.array(found)


def standard_errors(misfits: Floats) -> Floats:
    """Return how far sums of ``_misfits`` are above what chance gives."""
    return misfits[..., 0] / np.sqrt(2 * misfits[..., 1] + 1)


def _bins(values: Floats) -> Floats:
    known = np.sort(values[~np.isnan(values)])
    edges = known[np.arange(1, _N_BINS) * len(known) // _N_BINS] if len(known) else known
    # A value on an edge has a bin of its own, so that a column that is mostly 0 is still divided.
    return np.where(np.isnan(values), -1.0, edges.searchsorted(values) + edges.searchsorted(values, "right"))


def _errors(predicted: Predictions, events: Indices) -> tuple[Floats, Floats]:
    """Return each row's weighted error in each of these events, and that error's variance."""
    chances, weights = predicted.distributions[:, events], predicted.weights[:, None]
    return weights * ((predicted.outcomes[:, None] == events) - chances), weights * chances * (1 - chances)


def _misfits(errors: Floats, variances: Floats) -> Floats:
    """Return along a new last axis each cell's chi-square less its mean, and half its variance.

    A cell counts less where it expects under one event, since the chi-square is then far from normal.
    """
    shares = variances / (variances + 1)
    return np.stack([errors**2 / (variances + 1) - shares, shares**2], axis=-1)
