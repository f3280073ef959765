"""The trees of the read-out: each common event gets its own, which see f's table and its prediction."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Flags, Floats, Indices, sum_by
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.learning.readout.booster import (
    Rows,
    best_round,
    check_copy,
    choose_features,
    copy_trees,
    fit_booster,
)
from psrf_hmm.learning.readout.predictions import Predictions, column_evidence
from psrf_hmm.models.ensemble.boosted import Trees, join_trees
from psrf_hmm.state.programs import Table

PREDICTION = "the model's prediction"
_MOST_EVENTS, _LEAST_COUNT = 64, 15
_MOST_COLUMNS = 200  # Of one term of f, for one event.
_MOST_ROWS, _MOST_CELLS = 400_000, 16_000_000  # Over all the events, which bounds the time.
_N_RUNS = 2
_PLAUSIBLE = 0.05
_LEAST_CHANCE = 1e-9
_OPTIMISM = 1.0  # In nats for each run: stopping at the best round flatters trees that learned nothing.


class Boost(NamedTuple):
    """Trees, the gain from each column, and what they add to the predictions that they held out."""

    trees: Trees
    gains: Floats
    shifts: Floats


def fit_trees(
    predicted: Predictions,
    table: Table,
    terms: Indices,
    also_categories: Indices,
    rng: np.random.Generator,
    n_threads: int,
) -> tuple[Trees, dict[str, float]] | None:
    """Return trees and the importance of each column, or None if they do not help on held-out rows.

    Boosting runs twice, stopped by a different group of rows each time, and the two are averaged. Large data
    needs one run. ``terms`` says which term of f each column is of. ``also_categories`` are columns of
    numbers whose single values may matter.
    """
    counts = sum_by(predicted.outcomes, predicted.weights, len(predicted.events) + 1)[: len(predicted.events)]
    common = np.argsort(-counts, kind="stable")[:_MOST_EVENTS]
    common = common[counts[common] >= _LEAST_COUNT]
    width = len(table.names)
    plausible, most = _PLAUSIBLE, min(_MOST_ROWS, _MOST_CELLS // min(width + 1, _MOST_COLUMNS))
    copies = np.maximum(predicted.weights, 1)  # A lighter row is still a row.
    while (n_rows := np.minimum(predicted.distributions[:, common].T * copies / plausible, 1).sum()) > most:
        plausible *= 1.25
    groups = range(_N_RUNS if _N_RUNS * n_rows <= most else 1)
    offered = [_offered(predicted, table, terms, common, group) for group in groups]

    def boost(job: tuple[int, int, int]) -> Boost | None:
        group, column, seed = job
        chances = np.maximum(predicted.distributions[:, column], _LEAST_CHANCE)
        came, is_held_out = predicted.outcomes == column, predicted.groups == group
        # Where the event was unlikely and did not come, a sample with raised weights says as much.
        shares = np.where(came, 1, np.minimum(chances / plausible, 1))
        drawn = np.minimum(shares * copies, 1)
        is_drawn = np.random.default_rng(seed).random(len(came)) < drawn
        train, held_out = (
            Rows(
                np.column_stack([table.values[rows], np.log(chances[rows])]),
                came[rows],
                chances[rows],
                predicted.weights[rows] / drawn[rows],
                np.maximum(shares * copies, 1)[rows],
            )
            for rows in (is_drawn & ~is_held_out, is_drawn & is_held_out)
        )
        is_offered = offered[group][:, common == column][:, 0]
        numbers = np.append(np.flatnonzero(is_offered & ~table.is_category), width)
        categories = np.append(np.flatnonzero(is_offered & table.is_category), also_categories)
        features = choose_features(train, numbers, categories)
        if not (features and train.came.any() and held_out.came.any()):
            return None
        booster = fit_booster(features, train, held_out, seed)
        if not (n_trees := best_round(booster)):
            return None
        trees, gains = copy_trees(booster, n_trees, features, 0, width + 1)
        check_copy(trees, booster, features, held_out)
        shifts = trees.shifts(table.values[is_held_out], chances[is_held_out, None])[:, 0]
        events = np.full(n_trees, predicted.events[column])
        values = np.where(trees.columns < 0, trees.values / len(groups), trees.values)
        return Boost(trees._replace(events=events, values=values), gains, shifts)

    jobs = [(group, column, int(rng.integers(2**31))) for column in common.tolist() for group in groups]
    shifts, boosts = np.zeros_like(predicted.distributions), []
    for (group, column, _), each in zip(jobs, map_threads(boost, jobs, n_threads), strict=True):
        if each is not None:
            shifts[predicted.groups == group, column] = each.shifts
            boosts.append(each)
    if not boosts or not _is_a_gain(predicted, predicted.shifted(shifts), len(boosts)):
        return None
    importances = _importances([*table.names, PREDICTION], np.sum([each.gains for each in boosts], axis=0))
    return (join_trees([each.trees for each in boosts]), importances) if importances else None


def _offered(predicted: Predictions, table: Table, terms: Indices, events: Indices, group: int) -> Flags:
    """Mark the columns that each event's trees see: of a wide term, those with the most evidence.

    The held-out group has no say, or it could not judge the trees.
    """
    is_offered = np.ones((len(terms), len(events)), bool)
    rows = np.flatnonzero(predicted.groups != group)
    for term in np.flatnonzero(np.bincount(terms) > _MOST_COLUMNS):
        columns = np.flatnonzero(terms == term)
        part = Table(table.values[np.ix_(rows, columns)], table.is_category[columns], [])
        order = np.argsort(-column_evidence(predicted.take(rows), part, events), axis=0, kind="stable")
        is_offered[columns] = np.argsort(order, axis=0) < _MOST_COLUMNS
    return is_offered


def _is_a_gain(before: Predictions, after: Predictions, n_runs: int) -> bool:
    """Whether the log-likelihood rises by more than chance would give: two standard errors."""
    changes = after.log_probs() - before.log_probs()
    error = float(np.sqrt(before.weights @ changes**2))
    return float(before.weights @ changes) > _OPTIMISM * n_runs + 2 * error


def _importances(names: list[str], gains: Floats) -> dict[str, float]:
    shares: dict[str, float] = {}
    for column in np.flatnonzero(gains > 0):
        shares[names[column]] = shares.get(names[column], 0.0) + float(gains[column] / gains.sum())
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
