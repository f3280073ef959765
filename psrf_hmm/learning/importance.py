"""Measuring how much each part of f moves a closed form's predictions, while the data is at hand."""

import copy
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array

from psrf_hmm.arrays import Floats, normalised_rows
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
    frequencies = np.append(model._filter.frequencies, 0.0)[sample.sequences.events()]

    def chances(f_values: csr_array) -> Floats:
        run = model._run(sample.sequences, f_values=f_values)
        return model._normalise(run.hits, run.totals, frequencies)[scored]

    importances, order = np.zeros(values.shape[1]), rng.permutation(values.shape[0])
    with np.errstate(all="ignore"):
        means, moves, before = values.mean(axis=0), projection.weights, chances(values)
        if not len(model.start):  # If f is the whole state, a change of its scale changes no prediction.
            moves = moves @ model._filter.readout
            moves -= np.outer(moves.sum(axis=1), normalised_rows(means @ moves))
        reaches = np.nan_to_num((values.power(2).mean(axis=0) - means**2).clip(0) * (moves**2).sum(axis=1))
        parts = np.unique(projection.f._names(projection.columns, as_parts=True), return_inverse=True)[1]
        places = np.argsort(np.argsort(-np.bincount(parts, reaches), kind="stable"))
        groups = np.minimum(places[parts], _MOST_SHUFFLES - 1)
        for is_moved in groups == np.unique(groups[reaches > 0])[:, None]:
            own = values @ diags_array(is_moved * 1.0, format="csr")
            change = np.average((chances(values - own + own[order]) - before) ** 2, weights=shares)
            importances[is_moved] = np.nan_to_num(change * normalised_rows(reaches[is_moved]))
    measured = copy.copy(model)
    measured._set(projection=replace(projection, importances=importances))
    return measured


def _sample(sequences: Sequences, weights: Floats, size: int, rng: np.random.Generator) -> Weighted:
    """Long sequences are cut, since an attribute varies only from one sequence to another."""
    enough = max(size, _FEWEST_SEQUENCES * (int(sequences.lengths.max()) + 1))
    sequences, weights = subsample(sequences, weights, enough, rng)
    if sequences.n_positions > size:
        lengths = np.minimum(sequences.lengths, size // min(len(sequences), _FEWEST_SEQUENCES))
        sequences = sequences._pieces(sequences.offsets[:-1], lengths, np.arange(len(sequences)))
    return subsample(sequences, weights, size, rng)
