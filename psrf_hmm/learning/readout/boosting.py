"""The trees of the read-out: each common event gets its own, which see f's table and its prediction."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Floats, Indices, sum_by
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.learning.readout.booster import Rows, best_round, choose_features, copy_trees, fit_booster
from psrf_hmm.learning.readout.predictions import Predictions
from psrf_hmm.models.ensemble.trees import Trees, join_trees
from psrf_hmm.state.table import Table

PREDICTION = "the model's prediction"
_MOST_EVENTS, _LEAST_COUNT = 64, 15
_MOST_COLUMNS = 200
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
    predicted: Predictions, table: Table, also_categories: Indices, rng: np.random.Generator, n_threads: int
) -> tuple[Trees, dict[str, float]] | None:
    """Return trees and the importance of each column, or None if they do not help on held-out rows.

    Boosting runs twice, stopped by a different group of rows each time, and the two are averaged. Large data
    needs one run. ``also_categories`` are columns of numbers whose single values may matter.
    """
    counts = sum_by(predicted.outcomes, predicted.weights, len(predicted.events) + 1)[: len(predicted.events)]
    common = np.argsort(-counts, kind="stable")[:_MOST_EVENTS]
    common = common[counts[common] >= _LEAST_COUNT]
    width = len(table.names)
    plausible, most = _PLAUSIBLE, min(_MOST_ROWS, _MOST_CELLS // min(width + 1, _MOST_COLUMNS))
    while (n_rows := np.minimum(predicted.distributions[:, common] / plausible, 1).sum()) > most:
        plausible *= 1.25
    groups = range(_N_RUNS if _N_RUNS * n_rows <= most else 1)
    busiest = np.sort(np.argsort(-np.count_nonzero(table.values, axis=0), kind="stable")[:_MOST_COLUMNS])
    numbers = np.append(busiest[~table.is_category[busiest]], width)
    categories = np.append(busiest[table.is_category[busiest]], also_categories)

    def boost(job: tuple[int, int, int]) -> Boost | None:
        group, column, seed = job
        chances = np.maximum(predicted.distributions[:, column], _LEAST_CHANCE)
        came, is_held_out = predicted.outcomes == column, predicted.groups == group
        # Where the event was unlikely and did not come, a sample with raised weights says as much.
        shares = np.where(came, 1, np.minimum(chances / plausible, 1))
        is_drawn = np.random.default_rng(seed).random(len(came)) < shares
        train, held_out = (
            Rows(
                np.column_stack([table.values[rows], np.log(chances[rows])]),
                came[rows],
                chances[rows],
                predicted.weights[rows] / shares[rows],
            )
            for rows in (is_drawn & ~is_held_out, is_drawn & is_held_out)
        )
        features = choose_features(train.table, numbers, categories)
        if not (features and train.came.any() and held_out.came.any()):
            return None
        booster = fit_booster(features, train, held_out, seed)
        if not (n_trees := best_round(booster)):
            return None
        trees, gains = copy_trees(booster, n_trees, features, 0, width + 1)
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
