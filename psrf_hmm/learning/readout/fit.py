"""The read-out stage: learning from f what to add to a mixture's log-probabilities.

It has a linear part (``cells``) and then trees (``boosting``). Both learn from predictions made out of fold,
since a model makes too few errors on its own training data. Each is kept only if it helps on held-out rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.readout.boosting import fit_trees
from psrf_hmm.learning.readout.cells import cell_layers, fit_cells
from psrf_hmm.learning.readout.predictions import MOST_EVENTS, predict_out_of_fold, readout_folds
from psrf_hmm.models.ensemble.boosted import BoostedModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.splitting import Fold, Weighted, head, scored_positions
from psrf_hmm.state.base import StateFunction, evaluate
from psrf_hmm.state.programs import Table
from psrf_hmm.state.stock.one_hot import Position

_MOST_TREE_POSITIONS = 200_000
_MOST_TABLE_CELLS = 8_000_000


class Training(NamedTuple):
    """What every stage learns from: the data, and the bound state function if there is one."""

    data: Weighted
    f: StateFunction | None
    rng: np.random.Generator
    n_threads: int


class Candidate(NamedTuple):
    """Mixtures that differ only in their weights. The first is the best, unless a read-out favours another.

    ``refit(sequences, weights)`` returns all of them fitted to other data, or none if that data cannot
    support them. ``fit_all(i)`` returns mixture i of all the data. Only what is asked for is ever fitted.
    """

    refit: Callable[[Sequences, Floats], list[MixtureModel]]
    fit_all: Callable[[int], MixtureModel]


def readout_stage(candidate: Candidate, training: Training) -> MixtureModel | TiltedModel:
    """Return the candidate's best mixture, with whichever parts of the read-out help it."""
    f, data = training.f, training.data
    folds = [] if f is None else readout_folds(data, training.rng)
    refits = [candidate.refit(fold.train, fold.train_weights) for fold in folds]
    if f is None or not folds or not all(refits):
        return candidate.fit_all(0)
    values, layers, n_symbols = csr_array((0, 0)), [], len(data.sequences.alphabet)
    if n_symbols <= MOST_EVENTS:
        values = vstack([evaluate(f, fold.held_out)[scored_positions(*fold[2:])[0]] for fold in folds], "csr")
        layers = cell_layers(values, n_symbols + 1)
    entrants = list(zip(*refits, strict=True))[: None if layers else 1]
    results = [fit_cells(predict_out_of_fold(models, folds), values, layers) for models in entrants]
    best = int(np.argmax([result.predicted.log_likelihood() for result in results]))
    mixture, (columns, log_factors, gains, predicted) = candidate.fit_all(best), results[best]
    log_factors = log_factors.reshape(len(columns), len(mixture.alphabet_) + mixture.terminates_)
    projection = Projection(f, columns, log_factors, np.repeat([[0.0], [1.0]], len(columns), axis=1), gains)
    table, rows = _table(f, folds)
    dates = _date_columns(table, *data)
    if boosted := fit_trees(predicted.take(rows), table, dates, training.rng, training.n_threads):
        return BoostedModel(mixture, projection, *boosted)
    return TiltedModel(mixture, projection) if len(columns) else mixture


def _table(f: StateFunction, folds: list[Fold]) -> tuple[Table, Indices]:
    """Return f's table at as many held-out positions as the trees can use, and which predictions they are."""
    width = max(len(f._table_fields()), 1)
    most = min(_MOST_TREE_POSITIONS, _MOST_TABLE_CELLS // width) // len(folds) + 1
    starts = offsets_of([len(scored_positions(*fold[2:])[0]) for fold in folds])
    blocks, rows = [], []
    for fold, start in zip(folds, starts, strict=False):
        table = f._table(head(*fold[2:], most).sequences)
        scored = scored_positions(*fold[2:])[0]
        blocks.append(table.values[scored[scored < most]])
        rows.append(start + np.arange(len(blocks[-1])))
    return table._replace(values=np.vstack(blocks)), np.concatenate(rows)


def _date_columns(table: Table, sequences: Sequences, weights: Floats) -> Indices:
    """Return the column of the position if the data is a panel, where it is a date, such as a September."""
    lengths = sequences.lengths
    is_panel = len(lengths) > 1 and np.average(lengths == lengths.max(), weights=weights) > 0.5
    (name,) = Position(1)._table(sequences[:0]).names
    return np.flatnonzero([is_panel and each == name for each in table.names])[:1]
