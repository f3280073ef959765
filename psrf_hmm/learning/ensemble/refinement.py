"""Likelihood training from a closed-form fit, and averaging it with other families of models."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.learning.baselines.ngram import choose_ngram, fit_ngram
from psrf_hmm.learning.em.search import polish_hmm, search_hmm
from psrf_hmm.learning.ensemble.readout import Refit, cell_layers, fit_tilt, useful_layers
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, hold_out, scored_positions, subsample
from psrf_hmm.state.base import StateFunction

_FAMILIES = ("spectral", "hmm", "n-gram")
_ENOUGH_HELD_OUT = 800
_MOST_HELD_OUT = 30_000
_MOST_POSITIONS = 2_000_000
_LEAST_WEIGHT = 0.02
_WEIGHT_STEPS = 200


def refine(
    model: PredictiveStateModel,
    refit: Callable[[Sequences, Floats], PredictiveStateModel | None],
    f: StateFunction | None,
    sequences: Sequences,
    weights: Floats,
    cv: int,
    rng: np.random.Generator,
    n_threads: int,
) -> MixtureModel | TiltedModel:
    """Return the average of ``fit``, HMMs trained from it and an n-gram that predicts held-out data best.

    Each fold gives an HMM. Small data has several, whose average smooths over their local optima. The cells
    of f then correct the average, if that helps.
    """
    sample = subsample(sequences, weights, _MOST_POSITIONS, rng)
    splits = hold_out(*sample, cv, rng, enough=_ENOUGH_HELD_OUT, most=_MOST_HELD_OUT)
    starts = [start for fold in splits if (start := refit(fold.train, fold.train_weights)) is not None]
    if not splits or len(starts) < len(splits):
        return _mixture(np.ones(1), [model])
    order, smoothing = choose_ngram(splits)
    ngram = partial(fit_ngram, order=order, smoothing=smoothing)
    families = []
    for fold, start in zip(splits, starts, strict=True):
        hmm = search_hmm(*fold[:2], rng, held_out=fold[2:], closed_form=start, n_threads=n_threads)
        families.append((start, hmm, ngram(*fold[:2])))
    table = np.hstack([_held_out_chances(*pair) for pair in zip(families, splits, strict=True)])
    shares = mixture_weights(table[:-1], table[-1])
    layers = list[Indices]()
    keeps_ends = splits[0].train.terminates == sequences.terminates  # Not if the folds cut a long sequence.
    if f is not None and keeps_ends and (layers := cell_layers(f, sample[0])):
        shares, layers = _choose_tilt(f, layers, shares, families, splits, ngram, rng)

    hmms = [hmm for _, hmm, _ in families if shares[1]]
    if hmms and not keeps_ends:
        hmms = [search_hmm(*sample, rng, closed_form=model, n_threads=n_threads)]
    hmms = [polish_hmm(hmm, *sample, n_threads) for hmm in hmms]
    mixture = _mixture(shares, [model], hmms, [ngram(*sample)] if shares[2] else [])
    if f is None or not layers:
        return mixture
    return fit_tilt(f, layers, mixture, *sample, ngram, rng)


def _choose_tilt(
    f: StateFunction,
    layers: list[Indices],
    shares: Floats,
    families: Sequence[Sequence[SequenceModel]],
    splits: list[Fold],
    ngram: Refit,
    rng: np.random.Generator,
) -> tuple[Floats, list[Indices]]:
    """Return the shares and the layers that together predict held-out data best.

    ``shares`` favours the one family that knows f. Once the cells tell them all, even shares may do better.
    """
    results = []
    for candidate in (shares, np.full(len(shares), 1 / len(shares))):
        mixtures = (_mixture(candidate, *([model] for model in models)) for models in families)
        trials = list(zip(mixtures, splits, strict=True))
        results.append((candidate, *useful_layers(f, layers, trials, ngram, rng)))
    return max(results, key=lambda result: result[2])[:2]


def _mixture(shares: Floats, *families: Sequence[SequenceModel]) -> MixtureModel:
    """Split each family's share evenly among its members."""
    components, weights = {}, {}
    for family, share, members in zip(_FAMILIES, shares, families, strict=False):
        for number, member in enumerate(members if share else [], 1):
            name = family if len(members) == 1 else f"{family} {number}"
            components[name], weights[name] = member, share / len(members)
    return MixtureModel(components, weights)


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


def _held_out_chances(models: Sequence[SequenceModel], fold: Fold) -> Floats:
    """Return a row for each model, with its probability of each scored event, and a last row of weights."""
    scored, weights = scored_positions(fold.held_out, fold.held_out_weights)
    log_probs = np.array([model._step_log_probs(fold.held_out)[scored] for model in models])
    return np.vstack([np.exp(np.maximum(log_probs, -500.0)), weights])
