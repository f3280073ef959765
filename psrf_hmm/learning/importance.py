"""Measuring how much each entry of f moves a closed form's predictions, while the data is at hand."""

import copy
from dataclasses import replace

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import scored_positions, subsample

_MOST_POSITIONS = 10_000
_MOST_CELLS = 2_000_000


def with_importances(
    model: PredictiveStateModel, sequences: Sequences, weights: Floats
) -> PredictiveStateModel:
    """Return the model with ``projection.importances``, measured on a sample of the data.

    An entry's importance is the covariance of its term in the raw weights with the sum of all such terms. So
    the importances add up to the variance of that sum, and a constant that one-hot cells share adds nothing.
    """
    projection = model.projection
    if projection is None or not projection.weights.size:
        return model
    width = projection.weights.shape[1]
    size = min(_MOST_POSITIONS, _MOST_CELLS // width + 2)
    sample = subsample(sequences, weights, size, np.random.default_rng(0))
    positions, shares = scored_positions(*sample)
    if not shares.any():
        return model
    values, shares = projection.values(sample.sequences)[positions], shares / shares.sum()
    values.data = projection.clipped(values.data, values.indices)
    states, on_events = values @ projection.weights, model._filter.readout[-width:]
    with np.errstate(all="ignore"):
        covariances = values.T @ (shares[:, None] * (states - shares @ states))
        importances = (projection.weights @ (on_events @ on_events.T) * covariances).sum(axis=1)
    measured = copy.copy(model)
    measured._set(projection=replace(projection, importances=np.nan_to_num(importances, posinf=0, neginf=0)))
    return measured
