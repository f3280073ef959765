import itertools

import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy.stats import norm

import psrf_hmm as ph

START, MOVES = np.array([0.5, 0.5]), np.array([[0.9, 0.1], [0.2, 0.8]])
LEVELS = ph.VectorHMM(START, MOVES, {"kind": "gaussian", "means": [[0], [3]], "covariances": [1, 1]})
PAIRS = ph.VectorHMM(
    START,
    MOVES,
    {"kind": "gaussian", "means": [[0, 0], [2, -1]], "covariances": [[[1, 0.8], [0.8, 1]], np.eye(2)]},
    columns=["x", "y"],
)
COUNTS = ph.VectorHMM(START, MOVES, {"kind": "poisson", "rates": [[1], [6]]})


def split(truth):
    return truth.sample(1500, random_state=0), truth.sample(300, random_state=1)


def test_a_model_of_measurements_is_scored_by_the_sum_over_paths_of_its_cells():
    train, test = np.arange(-2.0, 6)[:, None], np.array([[0.3], [4.0], [2.0], [-1.0]])
    result = ph.compare([LEVELS], train, test, truth=LEVELS, bins=4)
    assert result.edges[0].tolist() == [0, 2, 4]  # The test set has no say.
    cells = np.diff(norm.cdf([-np.inf, 0, 2, 4, np.inf], [[0], [3]]))[:, [1, 3, 2, 0]]
    paths = map(np.array, itertools.product(range(2), repeat=4))
    chance = sum(0.5 * MOVES[path[:-1], path[1:]].prod() * cells[path, range(4)].prod() for path in paths)
    assert result.table["log_loss"].item() == result.truth_log_loss == pytest.approx(-np.log(chance) / 4)
    assert "4 held-out steps, each in one of 4 cells" in str(result)


def test_both_kinds_of_learner_share_one_table():
    (train, test), em = split(PAIRS), ph.VectorBaumWelch(2, covariance_type="full", n_restarts=1)
    learners = {"EM": em, "PSR": ph.PSR(), "unigram": ph.NGram(1), "Kalman": ph.SpectralKalman()}
    result = ph.compare(learners, train, test, truth=ph.to_hmmlearn(PAIRS), bins=3)
    table, cells = result.table, ph.as_sequences(train, bins=3)
    held_out = ph.as_sequences(test, bins=cells.alphabet.edges)
    assert list(table.index) == ["EM", "PSR", "unigram", "Kalman"]
    assert abs(table.excess["EM"]) < 0.02
    assert table.log_loss["PSR"] == pytest.approx(ph.PSR().fit(cells).log_loss(held_out))
    assert table.log_loss["EM"] == pytest.approx(em.fit(train).binned(result.edges).log_loss(held_out))
    assert "no HMM" in table.error["Kalman"]


def test_columns_are_matched_by_name_and_may_be_ignored():
    train, test = (pd.DataFrame(rows, columns=["x", "y"]) for rows in split(PAIRS))
    only_x = ph.VectorHMM(START, MOVES, LEVELS.channels, columns=["x"])
    swapped = ph.compare([PAIRS, only_x], train[["y", "x"]], test, bins=[[0], [1, 2]]).table
    straight = ph.compare([PAIRS], train, test, bins=[[1, 2], [0]]).table
    assert swapped.log_loss.iloc[0] == pytest.approx(straight.log_loss.item())
    assert "does not predict the columns" in swapped.error.iloc[1]
    assert ph.compare([PAIRS, only_x], train, test, bins=[3, None]).table.error.isna().all()


def test_fitted_models_of_bins_need_the_same_edges():
    train, test = split(COUNTS)
    own = COUNTS.binned([2, 5], alphabet="abc")
    learned = ph.NGram(1).fit(ph.as_sequences(train, bins=[2, 5]))
    models = {"own": own, "PSR": ph.to_psr(COUNTS, bins=[2, 5]), "other": COUNTS.binned([2, 6], "abc")}
    models |= {
        "learned": learned,
        "unigram": ph.NGram(1),
        "f": ph.PSRF(ph.state.Belief(COUNTS.binned([2, 5]))),
    }
    table = ph.compare(models, train, test, truth=COUNTS, bins=[2, 5]).table
    assert table.excess[["own", "PSR"]].tolist() == pytest.approx([0, 0], abs=1e-10)
    assert table.excess["learned"] == pytest.approx(table.excess["unigram"])
    assert abs(table.excess["f"]) < 0.05
    assert "other edges" in table.error["other"]
    with pytest.raises(ph.InputError, match=r"bins=model.alphabet_.edges"):
        ph.compare([ph.NGram()], train, test, truth=own, bins=2)


@pytest.mark.parametrize("labels", [["sun", "rain", "fog"], [30, 10, 20]])
def test_categories_keep_a_cell_each(labels):
    sky = {"kind": "categorical", "probabilities": [[0.8, 0.15, 0.05], [0.1, 0.3, 0.6]], "labels": labels}
    truth = ph.VectorHMM(START, MOVES, [*LEVELS.channels, sky], columns=["x", "sky"])
    train, test = (pd.DataFrame(rows, columns=["x", "sky"]) for rows in split(truth))
    learners = [ph.VectorBaumWelch(2, emissions={"x": "gaussian", "sky": "categorical"}), ph.NGram(2)]
    result = ph.compare(learners, train, test, truth=truth, bins=2)
    binned = truth.binned([result.edges[0], 2])
    assert result.truth_log_loss == pytest.approx(binned.log_loss(binned.discretize(test)))
    assert result.table.excess.abs().max() < 0.05
    alone = ph.compare(learners, train, test, bins=2).table
    assert alone.log_loss.tolist() == pytest.approx(result.table.log_loss.tolist(), rel=1e-6)


def test_edges_leave_out_the_rows_that_are_held_out():
    rows = np.arange(1000.0)[:, None]
    assert ph.compare([ph.NGram(1)], rows, bins=2).edges[0].tolist() == [400]
    curve = ph.learning_curve([ph.NGram(2), LEVELS], split(LEVELS)[0], bins=3, unit="symbols", sizes=[900])
    assert curve.table.log_loss.between(0.7, np.log(3)).all()


def test_what_cannot_be_binned_says_why():
    rows = LEVELS.sample(100, random_state=0)
    with pytest.raises(ph.InputTypeError, match=r"compare\(models, train, test, bins=8\)"):
        ph.compare([ph.PSR(), ph.VectorBaumWelch(2)], rows)
    with pytest.raises(ph.TooLargeError, match=r"1,073,741,824 cells.*fewer bins"):
        ph.compare([ph.PSR(), ph.VectorBaumWelch(2)], rows.repeat(10, axis=1), bins=8)
    with pytest.raises(ph.InputError, match="Fit it first"):
        ph.compare([GaussianHMM(2)], rows, bins=8)
    lagged = ph.compare([ph.VectorBaumWelch(1, emission_f=ph.state.Lags(1))], rows, bins=2)
    assert "cannot hold the f" in lagged.table.error.item()
