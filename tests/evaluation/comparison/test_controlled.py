import numpy as np
import pytest

import psrf_hmm as ph

# One state, in which each action favours the symbol of its own number.
OBSERVATIONS = np.array([[[0.9, 0.1]], [[0.1, 0.9]], [[0.5, 0.5]]])


def episodes(n, n_actions=2, seed=0, observations=OBSERVATIONS):
    rng = np.random.default_rng(seed)
    actions = rng.integers(n_actions, size=(n, 6))
    return ph.as_sequences((rng.random(actions.shape) < observations[actions, 0, 1]) * 1, actions=actions)


@pytest.fixture
def truth():
    return ph.ControlledHMM([1], np.ones((3, 1, 1)), OBSERVATIONS)


def test_losses_are_of_symbols_given_actions(truth):
    test, coin = episodes(200, seed=1), ph.HMM([1], [[1]], [[0.5, 0.5]])
    models = {"coin": coin, "n-gram": ph.NGram(2), "PSR": ph.PSR()}
    with pytest.warns(ph.PsrfWarning, match="support"):  # The log never takes the truth's third action.
        result = ph.compare(models, episodes(400), test, truth)
    chances = OBSERVATIONS[np.array(test.actions), 0, np.array(list(test))]
    assert result.truth_log_loss == pytest.approx(-np.log(chances).mean())
    table = result.table
    assert (table.loc[["n-gram", "PSR"], "excess"].abs() < 0.02).all()
    assert table.loc["PSR", "accuracy"] == pytest.approx((chances > 0.5).mean())
    assert table.loc["coin", "log_loss"] == pytest.approx(np.log(2))
    assert [name for name, text in table["chosen"].items() if "actions were ignored" in text] == ["coin"]


@pytest.mark.filterwarnings("ignore::psrf_hmm.PsrfWarning")
def test_learners_get_the_actions_that_only_the_test_set_or_the_truth_has(truth):
    for test, model in ((episodes(50, 3), None), (episodes(50), truth)):
        result = ph.compare({"n-gram": ph.NGram(2)}, episodes(100), test, model)
        assert list(result.models["n-gram"].actions_) == [0, 1, 2]
        assert np.isfinite(result.table["log_loss"]).all()


def test_actions_on_one_side_only_are_refused(truth):
    data = episodes(20)
    with pytest.raises(ph.InputError, match="none in the test set"):
        ph.compare([ph.NGram()], data, list(data))
    with pytest.raises(ph.InputError, match="actions"):
        ph.compare([ph.NGram()], list(data), truth=truth)


@pytest.mark.filterwarnings("ignore::psrf_hmm.PsrfWarning")
@pytest.mark.parametrize(("unit", "sizes"), [("sequences", [3, 300]), ("symbols", [20, 2000])])
def test_a_learning_curve_falls_to_the_truth(truth, unit, sizes):
    curve = ph.learning_curve([ph.NGram(2)], episodes(500), truth=truth, sizes=sizes, unit=unit)
    few, many = curve.table.groupby("size")["excess"].mean()
    assert abs(many) < 0.02 < few


def test_the_classifier_tells_apart_classes_that_differ_only_given_actions():
    parts = [episodes(60), episodes(60, seed=1, observations=OBSERVATIONS[..., ::-1])]
    data = ph.as_sequences([*parts[0], *parts[1]], actions=parts[0].actions + parts[1].actions)
    y = np.repeat(["follows", "defies"], 60)
    assert ph.SequenceClassifier(ph.NGram(2)).fit(data[::2], y[::2]).score(data[1::2], y[1::2]) > 0.9
