"""The trees of the read-out: each common event gets its own, which see f's table and its prediction.

scikit-learn trains them, but takes no starting score. The Poisson loss of ``y / p`` with weight ``p`` is that
of ``y`` with the offset ``log p``, up to a constant, so trees fitted to it learn what to add to ``log p``.
"""

from collections import Counter
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import sklearn
from threadpoolctl import ThreadpoolController

from psrf_hmm.arrays import Flags, Floats, Indices, sum_by
from psrf_hmm.kernels.threads import map_threads
from psrf_hmm.kernels.trees import LEAF
from psrf_hmm.learning.readout.predictions import Predictions
from psrf_hmm.models.ensemble.boosted import Trees, join_trees
from psrf_hmm.sequences.ragged import offsets_of
from psrf_hmm.state.programs import Table

PREDICTION = "the model's prediction"
_MOST_EVENTS, _LEAST_COUNT = 64, 15
_MOST_CELLS, _ROW_LIMITS = 16_000_000, (80_000, 400_000)  # Over all the events, which bounds the time.
_N_RUNS = 2
_PLAUSIBLE = 0.05
_LEAST_CHANCE = 1e-9
_OPTIMISM = 1.0  # In nats for each run: stopping at the best round flatters trees that learned nothing.
_SETTINGS = {"learning_rate": 0.3, "max_leaf_nodes": 16, "max_features": 0.4}
_LEAST_LEAF_WEIGHT = 10
_MOST_ROUNDS, _PATIENCE = 100, 6
# Newton's step overshoots where an event is far commoner than predicted. A larger penalty then holds it back.
_PENALTIES, _LONGEST_STEP = 30.0 * 8.0 ** np.arange(10), 3.0
_FEWEST_BINS, _MOST_BINS = 32, 250
_CHECKED_ROWS = 500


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
    plausible, most = _PLAUSIBLE, np.clip(_MOST_CELLS // (len(table.names) + 1), *_ROW_LIMITS)
    copies = np.maximum(predicted.weights, 1)  # A lighter row is still a row.
    while (n_rows := np.minimum(predicted.distributions[:, common].T * copies / plausible, 1).sum()) > most:
        plausible *= 1.25
    groups = range(_N_RUNS if _N_RUNS * n_rows <= most else 1)
    numbers = np.flatnonzero(np.append(~table.is_category, True))
    categories = np.append(np.flatnonzero(table.is_category), also_categories)

    def boost(job: tuple[int, int, int]) -> tuple[Trees, Floats] | None:
        """Return one event's trees and each column's gain, and write the shifts of the held-out group."""
        group, column, seed = job
        chances = np.maximum(predicted.distributions[:, column], _LEAST_CHANCE)
        came, is_held_out = predicted.outcomes == column, predicted.groups == group
        # Where the event was unlikely and did not come, a sample with raised weights says as much.
        shares = np.where(came, 1, np.minimum(chances / plausible, 1))
        drawn = np.minimum(shares * copies, 1)
        is_drawn = np.random.default_rng(seed).random(len(came)) < drawn
        facts = came, chances, predicted.weights / drawn, np.maximum(shares * copies, 1)
        train, held_out = (
            Rows(np.column_stack([table.values[rows], np.log(chances[rows])]), *(row[rows] for row in facts))
            for rows in (is_drawn & ~is_held_out, is_drawn & is_held_out)
        )
        features = choose_features(train, numbers, categories)
        if not (features and train.came.any() and held_out.came.any()):
            return None
        booster = fit_booster(features, train, held_out, seed)
        if not (n_trees := int(np.nanargmax(booster.validation_score_))):  # The round that predicts best.
            return None
        trees, gains = copy_trees(booster, n_trees, features, held_out)
        shifts[is_held_out, column] = trees.shifts(table.values[is_held_out], chances[is_held_out, None]).T[0]
        values = np.where(trees.columns < 0, trees.values / len(groups), trees.values)
        return trees._replace(events=np.full(n_trees, predicted.events[column]), values=values), gains

    jobs = [(group, column, int(rng.integers(2**31))) for column in common.tolist() for group in groups]
    shifts = np.zeros_like(predicted.distributions)
    boosts = [each for each in map_threads(boost, jobs, n_threads) if each is not None]
    changes = predicted.shifted(shifts).log_probs() - predicted.log_probs()
    error = np.sqrt(predicted.weights @ changes**2)
    if not boosts or predicted.weights @ changes <= _OPTIMISM * len(boosts) + 2 * error:
        return None
    gains, importances = np.sum([gains for _, gains in boosts], axis=0), Counter[str]()
    for name, gain in zip([*table.names, PREDICTION], gains.tolist(), strict=True):
        importances.update({name: gain / float(gains.sum())} if gain > 0 else {})
    trees = join_trees([trees for trees, _ in boosts])
    return (trees, dict(importances.most_common())) if importances else None


class Feature(NamedTuple):
    """A column as the booster sees it. ``marks`` are the codes of a category, or the edges between bins."""

    column: int
    is_category: bool
    marks: Floats

    @classmethod
    def of(cls, column: int, is_category: bool, values: Floats, counts: Floats) -> "Feature":
        n_bins = int(np.clip(np.sqrt(counts.sum()) / 4, _FEWEST_BINS, _MOST_BINS))
        is_known = ~np.isnan(values)
        distinct, places = np.unique(values[is_known], return_inverse=True)
        counts = sum_by(places, counts[is_known], len(distinct))
        if is_category:
            return cls(column, True, np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_BINS]]))
        low, high = distinct[:-1] / 2, distinct[1:] / 2
        # No edge parts values that differ by rounding. If they have an offset, their spread sets the scale.
        sizes, spread = np.abs(high), high[3 * len(high) // 4] - high[len(high) // 4] if len(high) else 0.0
        rounding = np.minimum(1e-11 * sizes, np.where(spread > 1e-14 * sizes, 1e-6 * spread, np.inf))
        gaps = np.flatnonzero(high - low > rounding)
        if len(gaps) >= n_bins:
            quantiles = np.cumsum(counts)[gaps] * n_bins // counts.sum()
            gaps = gaps[np.unique(quantiles, return_index=True)[1]]
        return cls(column, False, (low + high)[gaps])

    def binned(self, values: Floats) -> Floats:
        places = np.searchsorted(self.marks, values)
        is_known = np.append(self.marks, np.nan)[places] == values if self.is_category else ~np.isnan(values)
        return np.where(is_known, places, np.nan)


class Rows(NamedTuple):
    """Positions for one event: its table, whether it came, its predicted probability, and their weights.

    ``counts`` is how many drawn positions each row stands for. ``weights`` covers those not drawn too.
    """

    table: Floats
    came: Flags
    chances: Floats
    weights: Floats
    counts: Floats

    def for_booster(self, features: list[Feature]) -> tuple[Floats, Floats, Floats]:
        binned = np.array([feature.binned(self.table[:, feature.column]) for feature in features]).T
        return binned, self.came / self.chances, self.weights * self.chances


def choose_features(rows: Rows, numbers: Indices, categories: Indices) -> list[Feature]:
    """Return the columns that vary. Categories come first, where scikit-learn would move them anyway."""
    features = [
        Feature.of(column, is_category, rows.table[:, column], rows.counts)
        for is_category, columns in ((True, categories), (False, numbers))
        for column in columns.tolist()
    ]
    is_partly_known = np.isin(np.isnan(rows.table).sum(axis=0), (0, len(rows.table)), invert=True)
    return [each for each in features if len(each.marks) > each.is_category or is_partly_known[each.column]]


def fit_booster(features: list[Feature], train: Rows, held_out: Rows, seed: int) -> Any:
    """Return scikit-learn's booster, stopped once it no longer gains on the held-out rows."""
    from sklearn.ensemble import HistGradientBoostingRegressor  # Slow to import, and few fits need it.

    data = train.for_booster(features)
    checks = dict(zip(("X_val", "y_val", "sample_weight_val"), held_out.for_booster(features), strict=True))
    for penalty in _PENALTIES:
        booster = HistGradientBoostingRegressor(
            loss="poisson",
            l2_regularization=penalty,
            max_iter=_MOST_ROUNDS,
            min_samples_leaf=max(round(_LEAST_LEAF_WEIGHT / train.counts.mean()), 1),
            max_bins=max(len(feature.marks) for feature in features) + 2,  # Spare bins cost time.
            early_stopping=True,
            n_iter_no_change=_PATIENCE,
            categorical_features=[feature.is_category for feature in features],
            random_state=seed,
            **_SETTINGS,
        )
        # The limit is the calling thread's own. One thread makes the sums the same on every machine.
        with _openmp().limit(limits=1), np.errstate(all="ignore"):
            booster.fit(*data, **checks)
        steps = [tree.nodes["value"][tree.nodes["is_leaf"] == 1].max() for (tree,) in booster._predictors]
        if max(steps[:_PATIENCE]) <= _LONGEST_STEP:
            break
    return booster


def copy_trees(booster: Any, n_trees: int, features: list[Feature], rows: Rows) -> tuple[Trees, Floats]:
    """Return the first trees, which include the booster's intercept, and the gain from each column.

    They come from the booster's private arrays, so they are checked against its predictions on ``rows``.
    """
    predictors = [tree for (tree,) in booster._predictors[:n_trees]]
    parts = [_copy_tree(tree, features) for tree in predictors]
    parts[0].values[parts[0].columns == LEAF] += booster._baseline_prediction.item()
    trees, gains = join_trees(parts), np.concatenate([tree.nodes["gain"] for tree in predictors])
    some = Rows._make(array[:: len(array) // _CHECKED_ROWS + 1] for array in rows)
    with _openmp().limit(limits=1), np.errstate(over="ignore"):
        theirs = next(islice(booster.staged_predict(some.for_booster(features)[0]), n_trees - 1, None))
        ours = np.exp(trees.shifts(some.table[:, :-1], some.chances[:, None])[:, 0])
    if not np.allclose(ours, theirs, rtol=1e-9, atol=1e-12):
        raise RuntimeError(
            f"The trees copied from scikit-learn {sklearn.__version__} do not predict what it does, so that "
            "version must store them in a new way. Upgrade psrf-hmm, install an earlier scikit-learn, or "
            "fit with refine=False."
        )
    is_split = trees.columns != LEAF
    return trees, sum_by(trees.columns[is_split], gains[is_split], rows.table.shape[1])


def _copy_tree(tree: Any, features: list[Feature]) -> Trees:
    nodes = tree.nodes
    columns, values, codes = np.full(len(nodes), LEAF), nodes["value"].copy(), [np.zeros(0)] * len(nodes)
    unknown = np.where(nodes["missing_go_to_left"], nodes["left"], nodes["right"])
    children = np.column_stack([nodes["left"], nodes["right"], unknown]).astype(np.int64)
    for index in np.flatnonzero(nodes["is_leaf"] == 0):
        node = nodes[index]
        columns[index], is_category, marks = features[node["feature_idx"]]
        if not is_category:
            edge = node["num_threshold"]
            values[index] = marks[int(edge)] if edge < len(marks) else np.finfo(float).max
            continue
        places = np.arange(len(marks))
        goes_left = (tree.raw_left_cat_bitsets[node["bitset_idx"]][places // 32] >> places % 32) & 1
        # Only the codes that part from the unknown ones are listed, so that a new code counts as unknown.
        codes[index] = marks[goes_left != node["missing_go_to_left"]]
        other = node["left"] + node["right"] - unknown[index] if len(codes[index]) else unknown[index]
        children[index, :2] = other, unknown[index]
    offsets = offsets_of([len(each) for each in codes])
    return Trees(np.array([0]), np.array([0]), columns, values, children, offsets, np.concatenate(codes))


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")
