"""``refine=True``: improving on the closed form in stages, each of which is judged on held-out data."""

from collections.abc import Callable

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.learning.ensemble.mixture import mix, mixture_stage
from psrf_hmm.learning.readout.fit import readout_stage
from psrf_hmm.learning.readout.stage import Training
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, hold_out
from psrf_hmm.state.base import StateFunction

_ENOUGH_HELD_OUT = 800
_MOST_HELD_OUT = 30_000


def refine(
    model: PredictiveStateModel,
    refit: Callable[[Sequences, Floats], PredictiveStateModel | None],
    f: StateFunction | None,
    sequences: Sequences,
    weights: Floats,
    cv: int,
    rng: np.random.Generator,
    n_threads: int,
    n_actions: int = 1,
) -> MixtureModel | TiltedModel:
    """Return ``model`` in a mixture and under a read-out, or alone in a mixture if nothing can be held out.

    ``refit`` fits the closed form with the same settings to other data, or returns None if that data cannot
    support them. ``f`` is the bound state function, and ``cv`` the number of folds. With several actions,
    the labels are pairs, and there is no read-out, since it would spend itself on predicting the actions.
    """
    data = Weighted(sequences, weights)
    folds = hold_out(*data, cv, rng, enough=_ENOUGH_HELD_OUT, most=_MOST_HELD_OUT)
    refits = (refit(fold.train, fold.train_weights) for fold in folds)
    fold_models = [each for each in refits if each is not None]
    if not folds or len(fold_models) < len(folds):
        return mix(np.ones(1), [model])
    training = Training(data, f, rng, n_threads)
    candidate = mixture_stage(model, refit, folds, fold_models, training, n_actions)
    return candidate.fit_all(0) if n_actions > 1 else readout_stage(candidate, training)
