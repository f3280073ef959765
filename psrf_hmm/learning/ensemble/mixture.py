"""The mixture stage: averaging the closed form with an n-gram, and with HMMs and automata trained from it.

With actions, the components are models of (action, symbol) pairs, and the mixture is conditioned as a whole.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize

from psrf_hmm.arrays import Floats, normalised_rows
from psrf_hmm.learning.baselines.ngram import action_chances, choose_ngram_given_actions, fit_ngram
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.search import SAMPLE_POSITIONS, polish, search
from psrf_hmm.learning.em.starts import predictive_states
from psrf_hmm.learning.em.symbols import categorical_family, controlled_hmm_of, hmm_of, parameters_of
from psrf_hmm.learning.ensemble.thinning import thinned_model, thinned_runs
from psrf_hmm.learning.readout.fit import Candidate, Training
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.hidden.controlled import ControlledHMM
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Fold, Weighted, scored_positions

_LEAST_WEIGHT, _PROMISING_WEIGHT = 0.02, 0.15
_MOST_TIMED_STATES = _MOST_THINNED_SYMBOLS = 256
_POSITIONS, _SECONDS_A_POSITION, _MOST_SECONDS = (45_000, 100_000), (8e-6, 1.5e-4), 20.0  # nominal
_MOST_RUNS = _PATIENCE = 3
_REAL_GAIN, _CLEAR_GAIN = 1.0, 10.0  # nats
_FAR_BEHIND = 0.003  # nats an event

Member = Callable[[Sequences, Floats], SequenceModel]  # It trains a component further on the data.
Run = tuple[Member, Floats]  # with its probability of each held-out event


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
    data, polishing = training.data, partial(polished, n_threads=training.n_threads)
    order, smoothing = choose_ngram_given_actions(folds, n_actions)
    ngram = partial(fit_ngram, order=order, smoothing=smoothing)
    members: dict[str, list[Member]] = {"hmm": [], "automaton": [], "n-gram": [ngram]}
    tables, of_actions = [], []
    is_thinned = len(folds) == n_actions == 1 and len(data.sequences.alphabet) <= _MOST_THINNED_SYMBOLS
    for fold, start in zip(folds, fold_models, strict=True):
        train = Weighted(*fold[:2])
        members["hmm"].append(
            partial(polishing, _search_from(start, train, training, n_actions, not is_thinned))
        )
        models = start, members["hmm"][-1](*train), ngram(*train)
        tables.append([_held_out_chances(model, fold) for model in models])
        if n_actions > 1:
            of_actions.append([action_chances(model, fold, n_actions) for model in models])
    chances = dict(zip(("spectral", "hmm", "n-gram"), np.hstack(tables), strict=True))
    weights = np.concatenate([scored_positions(*fold[2:])[1] for fold in folds])
    given = np.hstack(of_actions) if of_actions else None
    if is_thinned:
        _add_thinned(members, chances, weights, fold_models[0], folds[0], deepcopy(training.rng))
    if folds[0].train.terminates != data.sequences.terminates:  # The folds had to cut it.
        members["hmm"] = [partial(polishing, _search_from(closed_form, data, training, n_actions))]
    table = np.array(list(chances.values()))
    shares = mixture_weights(table, weights, given)
    gains = dict(zip(chances, _gains(shares, table, weights, given), strict=True))
    # The best weights favour the one component that sees f. Once a read-out adds f, even ones may win.
    best = dict(zip(chances, shares, strict=True))
    choices = best, {kind: float(kind != "automaton" or share > 0) for kind, share in best.items()}

    def trained(model: SequenceModel, data: Weighted, shares: Mapping[str, float]) -> dict[str, Any]:
        kinds = (kind for kind in members if shares.get(kind))
        return {"spectral": [model]} | {kind: [each(*data) for each in members[kind]] for kind in kinds}

    def fit_all(choice: int) -> MixtureModel:
        return mix(choices[choice], trained(closed_form, data, choices[choice]), gains)

    def refit(sequences: Sequences, weights: Floats) -> list[MixtureModel]:
        if (model := refit_closed_form(sequences, weights)) is None:
            return []
        # A new search would take most of the time. More iterations make an HMM forget most of the other data.
        models = trained(model, Weighted(sequences, weights), choices[1])
        return [mix(shares, models) for shares in choices]

    return Candidate(refit, fit_all)


def _add_thinned(
    members: dict[str, list[Member]],
    chances: dict[str, Floats],
    weights: Floats,
    closed_form: SequenceModel,
    fold: Fold,
    rng: np.random.Generator,
) -> None:
    """Train automata and, on large data, HMMs. Put the good runs in ``members``, their mean in ``chances``.

    A kind is dropped once its runs stop helping, or if it is far behind the best and has only a small share.
    """
    train, size = Weighted(*fold[:2]), fold.train.n_positions
    n = np.clip(train.weights @ (fold.train.lengths + 1), size, 4 * size)  # Repeats count, up to a point.
    budget = min(n * np.interp(n, _POSITIONS, _SECONDS_A_POSITION), _MOST_SECONDS)
    kinds = ["automaton", "hmm"] if size > SAMPLE_POSITIONS else ["automaton"]
    coming = {kind: thinned_runs(closed_form, train, kind != "hmm", budget / 8, rng) for kind in kinds}
    runs: dict[str, list[Run]] = {"automaton": [], "hmm": [(members["hmm"][0], chances["hmm"])]}
    spent, failures, left = dict.fromkeys(kinds, 0.0), dict.fromkeys(kinds, 0), budget
    while spent:
        kind = min(spent, key=spent.__getitem__)
        versions, seconds = next(coming[kind])
        merged, whole = (
            (partial(thinned_model, counts), _held_out_chances(thinned_model(counts, fold.train), fold))
            for counts in versions
        )
        # Where states show only faintly, merging takes too many.
        runs[kind].append(whole if weights @ np.log(whole[1] / merged[1]) > _CLEAR_GAIN else merged)
        members[kind], chances[kind] = _good_runs(runs[kind], weights)
        failures[kind] = 0 if runs[kind][-1][0] in members[kind] else failures[kind] + 1
        table, left = np.array(list(chances.values())), left - seconds
        scores, shares = np.log(table) @ weights / weights.sum(), mixture_weights(table, weights)
        spent[kind] += seconds
        for each, score, share in zip(chances, scores, shares, strict=True):
            is_behind = share < _PROMISING_WEIGHT and score < scores.max() - _FAR_BEHIND
            if spent.get(each) and (is_behind or failures[each] == _PATIENCE or left < seconds):
                del spent[each]


def _good_runs(runs: list[Run], weights: Floats) -> tuple[list[Member], Floats]:
    """Return the best run, with each next best that improves their mean on held-out data, and that mean."""
    (member, mean), *others = sorted(runs, key=lambda run: -weights @ np.log(run[1]))
    good = [member]
    for member, chances in others:
        joined = mean + (chances - mean) / (len(good) + 1)
        if len(good) < _MOST_RUNS and weights @ np.log(joined / mean) > _REAL_GAIN:
            good, mean = [*good, member], joined
    return good, mean


def _search_from(
    closed_form: SequenceModel, data: Weighted, training: Training, n_actions: int, grows: bool = True
) -> HMM | ControlledHMM:
    if n_actions > 1 and not np.ptp(data.sequences.lengths):  # Such ends say nothing about the states.
        data = Weighted(data.sequences.with_terminates(False), data.weights)
    family = categorical_family(data.sequences, n_actions if n_actions > 1 else None)
    view = partial(predictive_states, closed_form)
    found = search(
        family, *data, training.rng, spectral=lambda: view, n_threads=training.n_threads, grows=grows
    )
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


def mix(
    shares: Mapping[str, float],
    kinds: Mapping[str, Sequence[SequenceModel]],
    gains: Mapping[str, float] | None = None,
) -> MixtureModel:
    """Return the mixture in proportion to these shares. The models of a kind divide its share evenly."""
    components, weights = {}, {}
    for kind, members in kinds.items():
        for number, member in enumerate(members if shares[kind] else [], 1):
            name = kind if len(members) == 1 else f"{kind} {number}"
            components[name], weights[name] = member, shares[kind] / sum(shares.values()) / len(members)
    return MixtureModel(components, weights, gains)


def mixture_weights(chances: Floats, weights: Floats, given: Floats | None = None) -> Floats:
    """Return the shares that maximise the likelihood of ``chances``, of shape (n_models, n_events).

    The first model always keeps a share, and the result is never worse than that model alone. Another
    model gets none if its share would be too small to pay for its time.

    ``given``, of the same shape, holds the probability of each event's action. The likelihood is then that of
    the mixture conditioned on the actions.
    """
    shares, first = np.full(len(chances), 1 / len(chances)), np.eye(len(chances))[0]
    for _ in range(2):  # EM would take thousands of steps to tell apart models that are nearly the same.
        bounds = [(1e-4, 1.0) if share else (0.0, 0.0) for share in shares]
        shares = normalised_rows(
            minimize(_loss, shares, (chances, weights, given), jac=True, bounds=bounds).x
        )
        shares[1:] *= shares[1:] >= _LEAST_WEIGHT
    shares[0] = max(shares[0], _LEAST_WEIGHT)
    losses = [_loss(each, chances, weights, given)[0] for each in (shares, first)]
    return shares / shares.sum() if losses[0] < losses[1] else first


def _loss(shares: Floats, chances: Floats, weights: Floats, given: Floats | None) -> tuple[float, Floats]:
    """Return the loss of a mixture in proportion to these shares, and its slope."""
    given = np.ones((len(shares), 1)) if given is None else given
    pairs, actions = shares @ chances, shares @ given
    slope = (given / actions - chances / pairs) @ weights
    return float(weights @ np.log(actions / pairs)), slope


def _gains(shares: Floats, chances: Floats, weights: Floats, given: Floats | None) -> Iterator[float]:
    """Yield the nats an event that would be lost without each model, if the others were weighed again."""
    loss = _loss(shares, chances, weights, given)[0]
    for share, is_kept in zip(shares, ~np.eye(len(shares), dtype=bool), strict=True):
        rest = chances[is_kept], weights, None if given is None else given[is_kept]
        yield max(_loss(mixture_weights(*rest), *rest)[0] - loss, 0.0) / weights.sum() if share else 0.0


def _held_out_chances(model: SequenceModel, fold: Fold) -> Floats:
    """Return the model's probability of each scored event."""
    return np.exp(np.maximum(model._step_log_probs(fold.held_out)[scored_positions(*fold[2:])[0]], -500.0))
