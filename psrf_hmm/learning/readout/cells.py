"""The linear part of the read-out: a factor for each event in each cell of f.

A cell is an entry of f that is always 0 or 1. A layer is a group of cells of which at most one is set at a
time, such as one one-hot term of f. Layers are fitted in turn. A few cells may nearly determine the next
event while most say nothing, so each cell's factors are shrunk towards 1 as far as its own counts suggest.
On little data, that finds what trees cannot.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaln, softmax

from psrf_hmm.arrays import Floats, Indices, normalised_rows, sum_by
from psrf_hmm.learning.readout.predictions import N_GROUPS, Predictions
from psrf_hmm.models.predictive.projection import keep_columns

_MOST_FACTORS = 500_000
_MOST_LAYERS = 8
_STRENGTHS = 4.0 ** np.arange(-1, 9)  # pseudocounts for each event
_PRIOR_STEPS = 30


class Cells(NamedTuple):
    """Columns of f, the log of their factors, and predictions corrected without their own group's data.

    ``gains`` is what each column adds to the log-likelihood of those predictions.
    """

    columns: Indices
    log_factors: Floats
    gains: Floats
    predicted: Predictions


def cell_layers(values: csr_array, n_events: int) -> list[Indices]:
    """Return the columns of f's values that are its commonest cells, grouped into layers."""
    values = values.sorted_indices()
    columns, places = np.unique(values.indices, return_inverse=True)
    counts = np.bincount(places) * (sum_by(places, values.data != 1) == 0)
    is_cell = (counts > 0) & (counts < values.shape[0])
    before = np.append(0, np.cumsum(is_cell[places]))
    depths = np.zeros(len(columns), np.int64)
    np.maximum.at(depths, places, before[:-1] - np.repeat(before[values.indptr[:-1]], np.diff(values.indptr)))
    is_cell[np.argsort(-counts, kind="stable")[_MOST_FACTORS // n_events :]] = False
    return [columns[is_cell & (depths == depth)].astype(np.int64) for depth in np.unique(depths[is_cell])]


def promising_layers(predicted: Predictions, values: csr_array, layers: list[Indices]) -> list[Indices]:
    """Return the layers with the most evidence, in their order."""
    if len(layers) <= _MOST_LAYERS:
        return layers
    chances, weights, evidence = predicted.distributions, predicted.weights[:, None], []
    errors = weights * (np.eye(chances.shape[1])[predicted.outcomes] - chances)
    cells = np.sort(np.concatenate(layers))
    members = keep_columns(values, cells).T
    squares, variances = (members @ errors) ** 2, members @ (weights * chances * (1 - chances))
    # A chi-square in standard errors. A cell counts less where it expects under one event.
    misfits, shares = (squares - variances) / (variances + 1), variances / (variances + 1)
    for rows in map(cells.searchsorted, layers):
        evidence.append(misfits[rows].sum() / np.sqrt(2 * np.sum(shares[rows] ** 2) + 1))
    # Layers that stand out no more than one might by chance are tied, or the luckiest would pass as helpful.
    order = np.argsort(-np.maximum(evidence, 2 * np.log(len(layers))), kind="stable")
    return [layers[place] for place in np.sort(order[:_MOST_LAYERS])]


def fit_cells(predicted: Predictions, f_values: csr_array, layers: list[Indices]) -> Cells:
    """Return the factors of each layer that helps after the ones before it."""
    n_rows, n_events = predicted.distributions.shape
    columns, blocks, gains = [np.zeros(0, np.int64)], [np.zeros((0, n_events))], [np.zeros(0)]
    outcomes = csr_array((np.ones(n_rows), predicted.outcomes, np.arange(n_rows + 1)), (n_rows, n_events))
    for layer in promising_layers(predicted, f_values, layers):
        values = keep_columns(f_values, layer)
        # Each group has its own copy of the cells, so that one product counts them all.
        places = values.indices + len(layer) * np.repeat(predicted.groups, np.diff(values.indptr))
        members = csr_array((values.data, places, values.indptr), (n_rows, N_GROUPS * len(layer)))
        weighted = csr_array(members.T.multiply(predicted.weights[None, :]))
        counts = np.array([(weighted @ outcomes).toarray(), weighted @ predicted.distributions])
        counts = counts.reshape(2, N_GROUPS, len(layer), n_events)
        crossed = [_log_factors(*np.delete(counts, group, axis=1).sum(axis=1)) for group in range(N_GROUPS)]
        tried = predicted.shifted(members @ np.vstack(crossed))
        if tried.log_likelihood() > predicted.log_likelihood():
            gains.append(values.T @ (predicted.weights * (tried.log_probs() - predicted.log_probs())))
            predicted = tried
            columns.append(layer)
            blocks.append(_log_factors(*counts.sum(axis=1)))
    order = np.argsort(np.concatenate(columns))
    used, gained = np.concatenate(columns)[order], np.concatenate(gains)[order]
    return Cells(used, np.vstack(blocks)[order], gained, predicted)


def _log_factors(observed: Floats, expected: Floats) -> Floats:
    """Return the log of the factor for each cell and each event, given their counts.

    A cell's events have a Dirichlet prior centred on what the model expects. The prior's strength is averaged
    over ``_STRENGTHS``, with weights that EM learns from all the cells.
    """
    expected = normalised_rows(expected + 1e-12)
    totals, strengths = observed.sum(axis=1), observed.shape[1] * _STRENGTHS[:, None]
    cells, events = np.nonzero(observed)
    priors = strengths * expected[cells, events]
    terms = gammaln(observed[cells, events] + priors) - gammaln(priors)
    evidence = np.array([sum_by(cells, row, len(totals)) for row in terms])
    evidence += gammaln(strengths) - gammaln(strengths + totals)
    likelihoods, shares = softmax(evidence, axis=0), np.ones((len(strengths), 1))
    for _ in range(_PRIOR_STEPS):
        posterior = likelihoods * shares / (shares.T @ likelihoods)
        shares = posterior.mean(axis=1, keepdims=True) + 1e-12
    posterior /= totals + strengths
    return np.log(posterior.sum(axis=0)[:, None] * observed / expected + posterior.T @ strengths)
