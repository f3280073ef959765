import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import norm

import psrf_hmm as ph

MOVES = [[0.9, 0.1], [0.2, 0.8]]
TRUTH = ph.VectorHMM([0.5, 0.5], MOVES, {"kind": "gaussian", "means": [[0], [3]], "covariances": [1, 1]})
COUNTS = ph.VectorHMM([0.5, 0.5], MOVES, {"kind": "poisson", "rates": [[1], [6]]})


def normal(mean, variance, **names):
    return ph.VectorHMM(
        [1], [[1]], {"kind": "gaussian", "means": [[mean]], "covariances": [variance]}, **names
    )


def test_losses_and_paired_errors_equal_those_from_each_sequence():
    test = [TRUTH.sample(8, random_state=seed) for seed in range(30)]
    result = ph.compare({"flat": normal(1, 4), "true": TRUTH}, test, test, truth=TRUTH)
    flat = -norm(1, 2).logpdf(test).mean(axis=(1, 2))
    gaps = flat + TRUTH.log_prob(test) / 8
    assert list(result.table.index) == ["true", "flat"]
    assert result.table.loc["flat", ["log_loss", "gap", "excess", "gap_se"]].tolist() == pytest.approx(
        [flat.mean(), gaps.mean(), gaps.mean(), gaps.std(ddof=1) / np.sqrt(30)]
    )
    assert "240 held-out steps" in str(result)
    assert "perplexity" not in str(result)


def test_learners_are_fitted_on_the_head_of_a_long_sequence_and_scored_on_its_tail():
    rows = TRUTH.sample(500, random_state=0)
    learners = [ph.VectorBaumWelch(2), ph.GaussianEM(2, n_restarts=1), ph.SpectralKalman()]
    learners.append(ph.KernelPSR(window=2, n_random_features=10))
    result = ph.compare(learners, rows, truth=TRUTH)
    table = result.table
    for learner in learners[:3]:
        loss = -learner.fit(rows[:400]).score(rows[400:]) / 100
        assert table.loc[type(learner).__name__, "log_loss"] == pytest.approx(loss)
    assert list(table.index[2:]) == ["SpectralKalman", "KernelPSR"]
    assert "no likelihood" in table.loc["KernelPSR", "error"]
    assert table.loc["VectorBaumWelch", "chosen"] == "2 states"
    assert table["gap_se"].iloc[2] > 0
    assert len(result.plot(Figure().subplots()).get_yticks()) == 4
    assert result.plot_time(Figure().subplots()).get_xscale() == "log"


def test_a_learning_curve_takes_vectors():
    train, test = TRUTH.sample(200, random_state=0), TRUTH.sample(50, random_state=1)
    curve = ph.learning_curve([ph.VectorBaumWelch(1)], train, test, sizes=[5, 200], unit="symbols", repeats=1)
    loss = -norm(train.mean(), train.std()).logpdf(test).mean()
    assert curve.table["log_loss"].iloc[1] == pytest.approx(loss, rel=1e-2)
    assert "50 held-out steps" in str(curve)


def test_many_sequences_are_held_out_whole_and_empty_steps_are_not_counted():
    sequence = np.array([[0.0], [np.nan], [3.0], [2.0]])
    result = ph.compare([TRUTH], [sequence] * 20)
    assert result.n_events == 4 * 3
    assert result.table["log_loss"].item() == pytest.approx(-TRUTH.score(sequence) / 3)


def test_frames_are_matched_by_name_and_a_new_category_is_missing():
    train = pd.DataFrame({"x": TRUTH.sample(60, random_state=0)[:, 0], "kind": ["a", "b", "b"] * 20})
    test = pd.DataFrame({"kind": ["b", "new", "b"], "x": [0.1, 2.0, 3.0]})
    with pytest.warns(ph.PsrfWarning, match="'kind'.*'new'"):
        result = ph.compare({"one": ph.VectorBaumWelch(1)}, train, test)
    expected = -result.models["one"].score(test.assign(kind=["b", None, "b"])) / 3
    assert result.table["log_loss"].item() == pytest.approx(expected)


def test_densities_are_not_ranked_against_probabilities():
    counts = COUNTS.sample(200, random_state=0)
    models = {"counts": COUNTS, "wide": normal(3, 99), "narrow": normal(3, 9)}
    with pytest.warns(ph.PsrfWarning, match="probabilities of column 0 from the truth, counts; densities"):
        result = ph.compare(models, counts, truth=COUNTS)
    assert list(result.table.index) == ["counts", "narrow", "wide"]
    assert (result.table["gap"] == 0).tolist() == [True, True, False]
    assert result.table["excess"].isna().tolist() == [False, True, True]
    assert "not comparable" in str(result)


def test_models_of_different_columns_are_not_comparable():
    frame = pd.DataFrame({"a": np.arange(9.0), "b": 1.0})
    with pytest.warns(ph.PsrfWarning, match="'a' from A; densities of column 'b' from B"):
        ph.compare({"A": normal(0, 1, columns=["a"]), "B": normal(0, 1, columns=["b"])}, frame)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"truth": ph.HMM([1], [[1]], [[1]])}, "vectors .*symbols .the truth"),
        ({"models": [ph.NGram()], "truth": TRUTH}, "vectors .the truth"),
        ({"truth": ph.SpectralKalman()}, "not been fitted"),
        ({"train": ph.as_sequences(["ab"])}, "which are symbols"),
        ({"train": [[1.0]]}, "under two steps"),
        ({"train": [[1.0], [np.inf]]}, "finite"),
        ({"test": np.ones((3, 2))}, r"test has shape \(3, 2\)"),
        ({"test": [[np.nan]]}, "no value"),
        ({"boosting": True}, "boosting"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ph.compare(**{"models": [TRUTH], "train": np.arange(9.0)} | changes)
