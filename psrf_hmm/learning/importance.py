"""Measuring how much each part of f moves a closed form's predictions, while the data is at hand."""

import copy
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, scored_positions, subsample

_MOST_POSITIONS, _FEWEST_POSITIONS = 4000, 500
_FEWEST_SEQUENCES = 20
_MOST_SHUFFLES = 12  # A summary lists 10 parts.
_DATA_PER_POSITION = 32  # So that measuring takes a few percent of a fit's time, even on small data.
_WORK = 10**7  # multiplications for each shuffle


def with_importances(
    model: PredictiveStateModel, sequences: Sequences, weights: Floats
) -> PredictiveStateModel:
    """Return the model with ``projection.importances``, measured on a sample of the data.

    A part's importance is the mean squared change in the probability of each event when the part is shuffled
    over the positions. The filter runs again, so what the state carries on to later events counts too. The
    parts that move the state least are shuffled together. What a shuffle finds is divided among its entries
    by how far each moves the state.
    """
    projection, rng = model.projection, np.random.default_rng(0)
    if projection is None or not projection.weights.size:
        return model
    step = model.rank_ * (len(model.start) + len(model._filter.leaders))
    affordable = min(_WORK // step, sequences.n_positions // _DATA_PER_POSITION, _MOST_POSITIONS)
    sample = _sample(sequences, weights, max(affordable, _FEWEST_POSITIONS), rng)
    scored, shares = scored_positions(*sample)
    if not shares.any():
        return model
    values = projection.values(sample.sequences)
    values = csr_array(
        (projection.clipped(values.data, values.indices), values.indices, values.indptr), values.shape
    )
    importances, order = np.zeros(values.shape[1]), rng.permutation(values.shape[0])
    with np.errstate(all="ignore"):
        variances = np.maximum(values.power(2).mean(axis=0) - values.mean(axis=0) ** 2, 0.0)
        states, by_column, moves = values @ projection.weights, values.tocsc(), projection.weights
        if not len(model.start):  # If f is the whole state, a change of its scale changes no prediction.
            on_events = model._filter.readout
            moves, typical = moves @ on_events, states.mean(axis=0) @ on_events
            moves = moves - np.outer(moves.sum(axis=1), typical / typical.sum())
        reaches = np.nan_to_num(variances * (moves**2).sum(axis=1))
        before = _chances(model, sample.sequences, states)[scored]
        for entries in _shuffles(projection, reaches):
            own = by_column[:, entries] @ projection.weights[entries]
            after = _chances(model, sample.sequences, states + (own[order] - own))[scored]
            change = np.average((after - before) ** 2, weights=shares)
            importances[entries] = np.nan_to_num(change * reaches[entries] / reaches[entries].sum())
    measured = copy.copy(model)
    measured._set(projection=replace(projection, importances=importances))
    return measured


def _sample(sequences: Sequences, weights: Floats, size: int, rng: np.random.Generator) -> Weighted:
    """Long sequences are cut, since an attribute varies only from one sequence to another."""
    sequences, weights = subsample(
        sequences, weights, max(size, _FEWEST_SEQUENCES * (int(sequences.lengths.max()) + 1)), rng
    )
    if sequences.n_positions > size:
        lengths = np.minimum(sequences.lengths, size // min(len(sequences), _FEWEST_SEQUENCES))
        sequences = sequences._pieces(sequences.offsets[:-1], lengths, np.arange(len(sequences)))
    return subsample(sequences, weights, size, rng)


def _shuffles(projection: Projection, reaches: Floats) -> list[Indices]:
    """Return the entries of each part that varies. The last list may be of many parts."""
    parts = np.unique(np.array(projection.f._part_names(projection.columns), object), return_inverse=True)[1]
    places = np.argsort(np.argsort(-np.bincount(parts, reaches), kind="stable"))
    groups = np.minimum(places[parts], _MOST_SHUFFLES - 1)
    return [np.flatnonzero(groups == group) for group in np.unique(groups[reaches > 0])]


def _chances(model: PredictiveStateModel, sequences: Sequences, states: Floats) -> Floats:
    """Return the probability of the event at each position, if f gave these parts of the state."""
    assert model.projection is not None
    (n_positions, width), direct = states.shape, copy.copy(model)
    columns, identity = np.arange(width), np.eye(width)
    direct._set(
        projection=Projection(model.projection.f, columns, identity),
        _filter=model._filter._replace(f_weights=identity),
    )
    rows = states.ravel(), np.tile(columns, n_positions), width * np.arange(n_positions + 1)
    run = direct._run(sequences, f_values=csr_array(rows, states.shape))
    frequencies = np.append(model._filter.frequencies, 0.0)[sequences.events()]
    return model._normalise(run.hits, run.totals, frequencies)
