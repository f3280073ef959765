"""Likelihood training from a closed-form fit, and averaging it with other families of models."""

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.hankel.windows import count_windows, feature_values
from psrf_hmm.learning.closed_form import ClosedForm
from psrf_hmm.learning.em_search import polish_hmm, search_hmm, subsample
from psrf_hmm.learning.ngram import choose_ngram, fit_ngram
from psrf_hmm.learning.solving import Solver, Unsupported
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.mixture import MixtureModel
from psrf_hmm.models.predictive import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, folds

_ENOUGH_HELD_OUT = 800
_MOST_HELD_OUT = 30_000
_MOST_POSITIONS = 2_000_000
_LEAST_WEIGHT = 0.02
_WEIGHT_STEPS = 200


def refine(
    fit: ClosedForm, sequences: Sequences, weights: Floats, rng: np.random.Generator, n_threads: int
) -> MixtureModel:
    """Return the average of ``fit``, HMMs trained from it and an n-gram that predicts held-out data best.

    Each fold gives an HMM. Small data has several, whose average smooths over their local optima.
    """
    sample, sample_weights = subsample(sequences, weights, _MOST_POSITIONS, rng)
    n_folds = max(fit.solver.request.cv, len(sample.codes) // _MOST_HELD_OUT)
    needed = int(np.ceil(_ENOUGH_HELD_OUT * n_folds / max(len(sample.codes), 1)))
    splits = folds(sample, sample_weights, n_folds, rng, needed)
    alone = MixtureModel({"spectral": fit.model}, {"spectral": 1.0})
    try:
        starts = [_refit(fit, fold) for fold in splits]
    except Unsupported:
        return alone
    if not splits:
        return alone
    order, smoothing = choose_ngram(splits)
    hmms, chances = [], []
    for fold, start in zip(splits, starts, strict=True):
        train, held_out = (fold.train, fold.train_weights), (fold.held_out, fold.held_out_weights)
        hmms.append(search_hmm(*train, rng, held_out=held_out, closed_form=start, n_threads=n_threads))
        chances.append(_held_out_chances([start, hmms[-1], fit_ngram(*train, order, smoothing)], fold))
    table = np.hstack(chances)
    spectral, hidden, counted = mixture_weights(table[:-1], table[-1])

    models: dict[str, SequenceModel] = {"spectral": fit.model}
    shares = {"spectral": spectral}
    if hidden:
        if hmms[0].terminates_ != sequences.terminates:  # The folds cut a long sequence, and have no ends.
            hmms = [search_hmm(sample, sample_weights, rng, closed_form=fit.model, n_threads=n_threads)]
        for number, hmm in enumerate(hmms, 1):
            name = "hmm" if len(hmms) == 1 else f"hmm {number}"
            models[name], shares[name] = (
                polish_hmm(hmm, sample, sample_weights, n_threads),
                hidden / len(hmms),
            )
    if counted:
        models["n-gram"], shares["n-gram"] = fit_ngram(sample, sample_weights, order, smoothing), counted
    return MixtureModel(models, shares)


def mixture_weights(chances: Floats, weights: Floats) -> Floats:
    """Return the shares that maximise the likelihood of ``chances``, of shape (n_models, n_events), by EM.

    The first model always keeps a share, and the result is never worse than that model alone. Another
    model gets none if its share would be too small to pay for its time.
    """
    shares, first = np.full(len(chances), 1 / len(chances)), np.eye(len(chances))[0]
    for _ in range(2):
        for _ in range(_WEIGHT_STEPS // 2):
            shares = shares * (chances @ (weights / (shares @ chances)))
            shares /= shares.sum()
        shares[1:] *= shares[1:] >= _LEAST_WEIGHT
    shares[0] = max(shares[0], _LEAST_WEIGHT)
    shares /= shares.sum()
    return shares if weights @ np.log(shares @ chances / chances[0]) > 0 else first


def _refit(fit: ClosedForm, fold: Fold) -> PredictiveStateModel:
    """Return the closed form of the same recipe, without the held-out data."""
    recipe, features = fit.recipe, fit.solver.statistics.features
    f_values = None if features is None else feature_values(features.f, fold.train)
    counted = count_windows(fold.train, fold.train_weights, recipe.shape, f_values)
    return Solver(fit.solver.request, counted, recipe.with_ends, recipe.n_relevant, recipe.rank).model(recipe)


def _held_out_chances(models: list[SequenceModel], fold: Fold) -> Floats:
    """Return a row for each model, with its probability of each scored event, and a last row of weights."""
    events = fold.held_out.events()
    scored = (events >= 0) & (events < len(fold.held_out.alphabet) + bool(fold.held_out.terminates))
    log_probs = np.array([model._step_log_probs(fold.held_out)[scored] for model in models])
    weights = np.repeat(fold.held_out_weights, fold.held_out.lengths + 1)[scored]
    return np.vstack([np.exp(np.maximum(log_probs, -500.0)), weights])
