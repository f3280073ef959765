"""The read-out stage: correcting predictions in each cell of f, by the ratio of observed to expected events.

A cell is an entry of f that is always 0 or 1. A layer is a group of cells of which at most one is set at a
time, such as one one-hot term of f. Layers are fitted in turn. A few cells may nearly determine the next
event while most say nothing, so each cell's ratios are shrunk towards 1 as far as its own counts suggest.
"""

from typing import NamedTuple, cast

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import gammaln, softmax

from psrf_hmm.arrays import Codes, Floats, Indices, sum_by
from psrf_hmm.learning.ensemble.stage import Candidate, Refit, Training
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel, tilt
from psrf_hmm.models.predictive.projection import Projection, keep_columns
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import scored_positions, subsample
from psrf_hmm.state.base import StateFunction, evaluate

_MOST_EVENTS = 256
_MOST_PREDICTIONS = 10_000_000
_MOST_FACTORS = 500_000
_MOST_LAYERS = 8
_STRENGTHS = 4.0 ** np.arange(-1, 9)  # pseudocounts for each event
_PRIOR_STEPS = 30


class Predictions(NamedTuple):
    """A model's distributions at the scored positions of some data, with f and what came next."""

    distributions: Floats
    f_values: csr_array
    events: Codes
    weights: Floats

    def log_likelihood(self) -> float:
        return float(self.weights @ np.log(self.distributions[np.arange(len(self.events)), self.events]))

    def tilted(self, columns: Indices, log_factors: Floats) -> "Predictions":
        shifts = keep_columns(self.f_values, columns) @ log_factors
        return self._replace(distributions=tilt(self.distributions, shifts))


def readout_stage(candidate: Candidate, training: Training) -> Candidate:
    """Return the better of the candidate and its runner-up, corrected by the layers that help it."""
    f, data = training.f, training.data
    if f is None or training.folds_lack_ends or not (layers := cell_layers(f, data.sequences)):
        return candidate
    entrants = [candidate] if candidate.runner_up is None else [candidate, candidate.runner_up]
    results = [(each, *_useful_layers(f, layers, each, training)) for each in entrants]
    best, kept, _ = max(results, key=lambda result: result[2])
    if not kept:
        return best

    def corrected(model: SequenceModel, sequences: Sequences, weights: Floats) -> TiltedModel:
        return fit_tilt(
            f, kept, cast(MixtureModel, model), sequences, weights, best.refit_ngram, training.rng
        )

    def fit_folds() -> list[TiltedModel]:
        pairs = zip(best.fit_folds(), training.folds, strict=True)
        return [corrected(model, fold.train, fold.train_weights) for model, fold in pairs]

    return Candidate(fit_folds, lambda: corrected(best.fit_all(), *data))


def cell_layers(f: StateFunction, sequences: Sequences) -> list[Indices]:
    """Return the columns of f that are its commonest cells, grouped into layers."""
    if len(sequences.alphabet) > _MOST_EVENTS:
        return []
    values = evaluate(f, sequences).sorted_indices()
    columns, places = np.unique(values.indices, return_inverse=True)
    counts = np.bincount(places) * (sum_by(places, values.data != 1) == 0)
    is_cell = (counts > 0) & (counts < values.shape[0])
    before = np.append(0, np.cumsum(is_cell[places]))
    depths = np.zeros(len(columns), np.int64)
    np.maximum.at(depths, places, before[:-1] - np.repeat(before[values.indptr[:-1]], np.diff(values.indptr)))
    is_cell[np.argsort(-counts, kind="stable")[_MOST_FACTORS // (len(sequences.alphabet) + 1) :]] = False
    layers = (columns[is_cell & (depths == depth)].astype(np.int64) for depth in range(_MOST_LAYERS))
    return [layer for layer in layers if len(layer)]


def _useful_layers(
    f: StateFunction, layers: list[Indices], candidate: Candidate, training: Training
) -> tuple[list[Indices], float]:
    """Return each layer that helps after the ones before it, and the held-out log-likelihood with them."""
    refit, rng = candidate.refit_ngram, training.rng
    pairs = [
        (_crossed_predictions(model, f, *fold[:2], refit, rng), _predictions(model, f, *fold[2:], rng))
        for model, fold in zip(candidate.fit_folds(), training.folds, strict=True)
    ]
    kept: list[Indices] = []
    best = sum(held_out.log_likelihood() for _, held_out in pairs)
    for layer in layers:
        tried = []
        for train, held_out in pairs:
            log_factors = _log_factors(train, layer)
            tried.append((train.tilted(layer, log_factors), held_out.tilted(layer, log_factors)))
        score = sum(held_out.log_likelihood() for _, held_out in tried)
        if score > best:
            kept, best, pairs = [*kept, layer], score, tried
    return kept, best


def fit_tilt(
    f: StateFunction,
    layers: list[Indices],
    model: MixtureModel,
    sequences: Sequences,
    weights: Floats,
    refit: Refit | None,
    rng: np.random.Generator,
) -> TiltedModel:
    """Return the model with corrections. Each layer is fitted to the errors that the earlier ones leave."""
    predicted, blocks = _crossed_predictions(model, f, sequences, weights, refit, rng), []
    for layer in layers:
        blocks.append(_log_factors(predicted, layer))
        predicted = predicted.tilted(layer, blocks[-1])
    columns = np.concatenate(layers)
    order = np.argsort(columns)
    limits = np.repeat([[0.0], [1.0]], len(order), axis=1)
    return TiltedModel(model, Projection(f, columns[order], np.vstack(blocks)[order], limits))


def _crossed_predictions(
    model: SequenceModel,
    f: StateFunction,
    sequences: Sequences,
    weights: Floats,
    refit: Refit | None,
    rng: np.random.Generator,
) -> Predictions:
    """Predict each half of the training data with an n-gram of the other half.

    A long n-gram memorises its own training data, which would leave the cells no errors to learn from.
    """
    if (
        not isinstance(model, MixtureModel)
        or "n-gram" not in model.components
        or not refit
        or len(sequences) < 2
    ):
        return _predictions(model, f, sequences, weights, rng)
    halves, parts = [(sequences[first::2], weights[first::2]) for first in (0, 1)], []
    for half, other in (halves, halves[::-1]):
        crossed = MixtureModel({**model.components, "n-gram": refit(*other)}, model.weights)
        parts.append(_predictions(crossed, f, *half, rng))
    distributions, f_values, events, masses = zip(*parts, strict=True)
    return Predictions(np.vstack(distributions), vstack(f_values), np.hstack(events), np.hstack(masses))


def _predictions(
    model: SequenceModel, f: StateFunction, sequences: Sequences, weights: Floats, rng: np.random.Generator
) -> Predictions:
    """Return the predictions on as many of the sequences as fit the budget."""
    sequences, weights = subsample(sequences, weights, _MOST_PREDICTIONS // len(sequences.alphabet), rng)
    scored, weights = scored_positions(sequences, weights)
    distributions = next(model._distribution_blocks(sequences, sequences.n_positions))[scored]
    return Predictions(distributions, evaluate(f, sequences)[scored], sequences.events()[scored], weights)


def _log_factors(predicted: Predictions, layer: Indices) -> Floats:
    """Return the log of the factor for each cell of the layer and each event.

    A cell's events have a Dirichlet prior centred on what the model expects. The prior's strength is averaged
    over ``_STRENGTHS``, with weights that EM learns from all the cells.
    """
    n_rows, n_events = predicted.distributions.shape
    members = csr_array(keep_columns(predicted.f_values, layer).T.multiply(predicted.weights[None, :]))
    outcomes = csr_array((np.ones(n_rows), predicted.events, np.arange(n_rows + 1)), (n_rows, n_events))
    observed, expected = (members @ outcomes).toarray(), members @ predicted.distributions + 1e-12
    expected /= expected.sum(axis=1, keepdims=True)
    totals, strengths = observed.sum(axis=1), n_events * _STRENGTHS[:, None]
    priors = strengths[:, :, None] * expected
    evidence = (gammaln(observed + priors) - gammaln(priors)).sum(axis=2)
    evidence += gammaln(strengths) - gammaln(strengths + totals)
    shares = np.ones((len(strengths), 1))
    for _ in range(_PRIOR_STEPS):
        posterior = softmax(evidence + np.log(shares), axis=0)
        shares = posterior.mean(axis=1, keepdims=True) + 1e-12
    means = np.einsum("sc,sce->ce", posterior / (totals + strengths), observed + priors)
    return np.log(means / expected)
