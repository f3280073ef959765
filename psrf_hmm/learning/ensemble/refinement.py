"""``refine=True``: improving on the closed form in stages, each of which is judged on held-out data."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.learning.ensemble.mixture import mixture_stage
from psrf_hmm.learning.outlook import with_outlook
from psrf_hmm.learning.readout.fit import Candidate, Training, readout_stage
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, hold_out
from psrf_hmm.state.base import StateFunction

_ENOUGH_HELD_OUT = 800
_MOST_HELD_OUT = 100_000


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
) -> SequenceModel:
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
        return MixtureModel({"spectral": model}, {"spectral": 1.0})
    training = Training(data, f, rng, n_threads)
    candidate = mixture_stage(model, refit, folds, fold_models, training, n_actions)
    if n_actions > 1:
        return candidate.fit_all(0)
    if model._input_names():
        return readout_stage(candidate, training)
    # Only the read-out sees inputs. So the blind model is a second read-out, on the same folds and mixtures.
    candidate, same_rng = _remembering(candidate), deepcopy(rng)

    def fit_blind(blind_f: StateFunction | None, steady: Sequences) -> SequenceModel:
        blind_data = Weighted(steady, weights)
        bound = None if blind_f is None else blind_f.bind(blind_data.as_one)
        return readout_stage(candidate, Training(blind_data, bound, same_rng, n_threads))

    return with_outlook(readout_stage(candidate, training), f, sequences, fit_blind)


def _remembering(candidate: Candidate) -> Candidate:
    """Return a candidate that fits its mixtures only once to the same symbols."""
    fitted: dict[tuple[bytes, ...], list[MixtureModel]] = {}

    def refit(sequences: Sequences, weights: Floats) -> list[MixtureModel]:
        key = sequences.codes.tobytes(), sequences.offsets.tobytes(), weights.tobytes()
        if key not in fitted:
            fitted[key] = candidate.refit(sequences, weights)
        return fitted[key]

    return Candidate(refit, cache(candidate.fit_all))
