"""The mixture stage: averaging the closed form with HMMs that EM trains from it, and with an n-gram.

With actions, the components are models of (action, symbol) pairs, and the mixture is conditioned as a whole.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.optimize import minimize

from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.learning.baselines.ngram import action_chances, choose_ngram_given_actions, fit_ngram
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.search import polish, search
from psrf_hmm.learning.em.starts import predictive_states
from psrf_hmm.learning.em.symbols import categorical_family, controlled_hmm_of, hmm_of, parameters_of
from psrf_hmm.learning.readout.fit import Candidate, Training
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, Weighted, scored_positions

_KINDS = ("spectral", "hmm", "n-gram")
_LEAST_WEIGHT = 0.02
_WEIGHT_STEPS = 200
_MOST_TIMED_STATES = 256


def mixture_stage(
    closed_form: SequenceModel,
    refit_closed_form: Callable[[Sequences, Floats], SequenceModel | None],
    folds: list[Fold],
    fold_models: Sequence[SequenceModel],
    training: Training,
    n_actions: int = 1,
) -> Candidate:
    """Return the mixture whose weights predict the held-out data best, and the one with even weights.

    ``fold_models`` is the closed form of each fold, from which EM finds an HMM. Small data has several folds,
    and averaging their HMMs evens out local optima.
    """
    data = training.data
    order, smoothing = choose_ngram_given_actions(folds, n_actions)
    ngram = partial(fit_ngram, order=order, smoothing=smoothing)
    hmms, chances, of_actions = [], [], []
    for fold, start in zip(folds, fold_models, strict=True):
        train = Weighted(*fold[:2])
        hmms.append(_search_from(start, train, training, n_actions))
        models = start, polished(hmms[-1], *train, training.n_threads), ngram(*train)
        chances.append(_held_out_chances(models, fold))
        if n_actions > 1:
            of_actions.append([action_chances(model, fold, n_actions) for model in models])
    table, given = np.hstack(chances), np.hstack(of_actions) if of_actions else None
    # The best weights favour the one component that sees f. Once a read-out adds f, even ones may win.
    choices = mixture_weights(table[:-1], table[-1], given), np.full(len(_KINDS), 1 / len(_KINDS))

    def fit_all(choice: int) -> MixtureModel:
        shares = choices[choice]
        starts = hmms if shares[1] else []
        if starts and folds[0].train.terminates != data.sequences.terminates:  # The folds had to cut it.
            starts = [_search_from(closed_form, data, training, n_actions)]
        members = [polished(hmm, *data, training.n_threads) for hmm in starts]
        return mix(shares, [closed_form], members, [ngram(*data)] if shares[2] else [])

    def refit(sequences: Sequences, weights: Floats) -> list[MixtureModel]:
        if (model := refit_closed_form(sequences, weights)) is None:
            return []
        # A new search would take most of the time. More iterations make an HMM forget most of the other data.
        members = [polished(hmm, sequences, weights, training.n_threads) for hmm in hmms]
        counted = ngram(sequences, weights)
        return [mix(shares, [model], members, [counted]) for shares in choices]

    return Candidate(refit, fit_all)


def _search_from(
    closed_form: SequenceModel, data: Weighted, training: Training, n_actions: int
) -> HMM | ControlledHMM:
    if n_actions > 1 and not np.ptp(data.sequences.lengths):  # Such ends say nothing about the states.
        data = Weighted(data.sequences.with_terminates(False), data.weights)
    family = categorical_family(data.sequences, n_actions if n_actions > 1 else None)
    view = partial(predictive_states, closed_form)
    found = search(family, *data, training.rng, spectral=lambda: view, n_threads=training.n_threads)
    return (hmm_of if n_actions == 1 else controlled_hmm_of)(found, data.sequences)


def polished(
    hmm: HMM | ControlledHMM, sequences: Sequences, weights: Floats, n_threads: int = 1
) -> SequenceModel:
    """Return ``hmm`` after more iterations of EM on these sequences. A ``ControlledHMM`` gives its pairs."""
    n, is_controlled = int(sequences.lengths[0]), isinstance(hmm, ControlledHMM)
    is_timed = is_controlled and sequences.terminates and not (hmm.terminates_ or np.ptp(sequences.lengths))
    if is_timed := is_timed and (n + 1) * hmm.n_states <= _MOST_TIMED_STATES:
        sequences = sequences.with_terminates(False)
    family = categorical_family(sequences, None if isinstance(hmm, HMM) else len(hmm.actions_))
    # EM never raises a probability from 0, such as that of ending in a model of cut sequences.
    start = family.maximise(parameters_of(hmm), family.flat_prior(parameters_of(hmm), 1e-12))
    found = polish(EStep(family, sequences, weights, n_threads), start)
    if not is_controlled:
        return hmm_of(found, sequences)
    model = controlled_hmm_of(found, sequences)
    return (_timed(model, n, 1 / (weights.sum() + 2) / (n + 1)) if is_timed else model).joint


def _timed(hmm: ControlledHMM, n: int, doubt: float) -> ControlledHMM:
    """Return a copy of the states for each of ``n`` steps, after which the sequence all but surely ends.

    With actions, no read-out can count the steps, and EM would have to learn each copy from its step alone.
    """
    ends = np.append(np.full(n, doubt), 1 - doubt)
    clock = np.eye(n + 1)[np.minimum(np.arange(n + 1) + 1, n)] * (1 - ends[:, None])
    start, moves = np.kron(np.eye(n + 1)[0], hmm.start), np.kron(clock, hmm.transitions)
    observations = np.tile(hmm.observations, (1, n + 1, 1))
    return ControlledHMM(
        start, moves, observations, hmm.alphabet_, hmm.actions_, ends=ends.repeat(hmm.n_states)
    )


def mix(shares: Floats, *kinds: Sequence[SequenceModel]) -> MixtureModel:
    """Return the mixture of closed forms, HMMs and n-grams. The models of a kind divide its share evenly."""
    components, weights = {}, {}
    for kind, share, members in zip(_KINDS, shares, kinds, strict=False):
        for number, member in enumerate(members if share else [], 1):
            name = kind if len(members) == 1 else f"{kind} {number}"
            components[name], weights[name] = member, share / len(members)
    return MixtureModel(components, weights)


def mixture_weights(chances: Floats, weights: Floats, given: Floats | None = None) -> Floats:
    """Return the shares that maximise the likelihood of ``chances``, of shape (n_models, n_events), by EM.

    The first model always keeps a share, and the result is never worse than that model alone. Another
    model gets none if its share would be too small to pay for its time.

    ``given``, of the same shape, holds the probability of each event's action. The likelihood is then that of
    the mixture conditioned on the actions, which EM cannot maximise.
    """
    shares, first = np.full(len(chances), 1 / len(chances)), np.eye(len(chances))[0]
    for _ in range(2):
        if given is not None:
            shares = _shares_given_actions(shares, chances, weights, given)
        for _ in range(_WEIGHT_STEPS // 2 if given is None else 0):
            shares = shares * (chances @ (weights / (shares @ chances)))
            shares /= shares.sum()
        shares[1:] *= shares[1:] >= _LEAST_WEIGHT
    shares[0] = max(shares[0], _LEAST_WEIGHT)
    shares /= shares.sum()
    gain = weights @ np.log(shares @ chances / chances[0])
    if given is not None:
        gain -= weights @ np.log(shares @ given / given[0])
    return shares if gain > 0 else first


def _shares_given_actions(start: Floats, chances: Floats, weights: Floats, given: Floats) -> Floats:
    """Return the shares that maximise the likelihood of symbols given actions. Those at 0 stay there."""

    def loss_and_slope(shares: Floats) -> tuple[float, Floats]:
        pairs, actions = shares @ chances, shares @ given
        slope = given @ (weights / actions) - chances @ (weights / pairs)
        return float(weights @ np.log(actions / pairs)), slope

    bounds = [(1e-4, 1.0) if share else (0.0, 0.0) for share in start]
    return normalised_rows(minimize(loss_and_slope, start, jac=True, bounds=bounds).x)


def _held_out_chances(models: Sequence[SequenceModel], fold: Fold) -> Floats:
    """Return a row for each model, with its probability of each scored event, and a last row of weights."""
    scored, weights = scored_positions(fold.held_out, fold.held_out_weights)
    log_probs = np.array([model._step_log_probs(fold.held_out)[scored] for model in models])
    return np.vstack([np.exp(np.maximum(log_probs, -500.0)), weights])
