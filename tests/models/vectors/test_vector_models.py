"""What all learners of vectors promise."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import psrf_hmm as ph

X = ph.datasets.wing_flutter(300)


def energy(history):
    return np.mean(history[-5:, 0] ** 2) / np.mean(history[:, 0] ** 2)


LEARNERS = [
    ph.SpectralKalman(),
    ph.KernelPSR(3, window=3, n_random_features=20),
    ph.KernelPSR(f=energy, window=3, n_random_features=20),
    ph.GaussianEM(2, n_restarts=1, max_iter=5),
]


@pytest.fixture(params=LEARNERS, ids=["kalman", "kernel", "kernel-f", "em"], scope="module")
def fitted(request):
    return clone(request.param).fit(X)


def test_a_stream_equals_the_batch_and_skips_a_refused_row(fitted):
    stream = fitted.filter()
    unreadable = np.inf if isinstance(fitted.model_, ph.VectorHMM) else np.nan  # An HMM sums a NaN out.
    for step, row in enumerate(X[:12]):
        np.testing.assert_allclose(stream.forecast(7), fitted.forecast(X[:step], 7), 0, 1e-13)
        for bad in [0, unreadable, 0], [0, 0]:
            with pytest.raises(ph.InputError, match="observation"):
                stream.update(bad)
        stream.update(row)


def test_compared_errors_are_those_of_forecast(fitted):
    test = [X[:15], X[20:22], X[30:40]]
    table = ph.compare_forecasts({"model": fitted}, X, test, [1, 8]).table
    for h in 1, 8:
        cases = [(rows[:n], rows[n + h - 1]) for rows in test for n in range(1, len(rows) - h + 1)]
        for name, guess in ("model", fitted.forecast), ("last value", lambda history, _: history):
            misses = [(guess(history, h)[-1] - actual) / X.std(axis=0) for history, actual in cases]
            assert table.loc[name, f"mse_{h}"] == pytest.approx(np.mean(np.square(misses)))
    assert table["mse"].is_monotonic_increasing


def test_clones_pickles_and_every_form_of_input_agree(fitted):
    fresh = clone(fitted)
    with pytest.raises(ph.NotFittedError):
        fresh.forecast(X)
    for other in fresh.fit(pd.DataFrame(X)), pickle.loads(pickle.dumps(fitted)):
        np.testing.assert_array_equal(other.forecast(X, 2), fitted.forecast(X, 2))
    assert fresh.get_params() == fitted.get_params()
    forms = [(X, [150, 150]), ([X[:150], X[:0], X[150:]],), (X.reshape(2, 150, 3),)]
    first, *others = (fresh.fit(*form).forecast(X) for form in forms)
    assert all((other == first).all() for other in others)
    assert (first != fitted.forecast(X)).any()


def test_units_and_constant_columns_do_not_matter(fitted):
    units = np.array([2.0**-40, 1, 2.0**50])
    changed = np.c_[X * units, np.full(len(X), 0.1)]
    found = clone(fitted).fit(changed).forecast(changed, 5)
    np.testing.assert_allclose(found[:, :3] / units, fitted.forecast(X, 5), atol=1e-4)
    np.testing.assert_allclose(found[:, 3], 0.1, rtol=1e-14)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.where(np.arange(300)[:, None] == 7, np.nan, X),), "nan in row 7, column 0"),
        ((np.ma.masked_greater(X, 1),), "nan in row"),
        ((list(np.ma.masked_greater(X, 1)),), "nan in row"),
        (([X[:100, 0], X[100:, 0]],), r"give each the shape \(n_steps, 1\)"),
        ((X * 1e200,), "at most"),
        ((np.ones((300, 2)),), "constant"),
        (([],), "empty"),
        (([["a", "b"]] * 9,), "real numbers"),
        (([X, X[:, :2]],), r"X\[1\] has shape"),
        ((X, [100, 100]), "sum to the 300"),
    ],
)
def test_bad_data_are_refused_and_the_earlier_fit_stands(fitted, arguments, message):
    model = fitted.model_
    with pytest.raises(ph.InputError, match=message):
        fitted.fit(*arguments)
    assert fitted.model_ is model


@pytest.mark.parametrize("learner", [ph.SpectralKalman(), ph.KernelPSR(), ph.GaussianEM(9)], ids=repr)
def test_too_little_data_is_refused(learner):
    for little in X[:8], X.T:
        with pytest.raises(ph.InputError, match="too little data"):
            learner.fit(little)


def test_requests_beyond_the_memory_are_refused(fitted, monkeypatch):
    with pytest.raises(ph.TooLargeError):
        fitted.forecast(X, 10**12)
    monkeypatch.setattr(os, "sysconf", lambda _: 140, raising=False)  # A machine with 140 pages of 140 bytes.
    with pytest.raises(ph.TooLargeError):
        clone(fitted).fit(X)


def test_a_failing_learner_gets_a_row_and_the_others_are_scored():
    learners = {"good": ph.SpectralKalman(), "bad": ph.SpectralKalman(rank=0)}
    result = ph.compare_forecasts(learners, X[:200], X[200:])
    assert list(result.table.index) == ["good", "last value", "bad"]
    assert "bad failed. InputError: rank is 0" in repr(result)
    assert not hasattr(learners["good"], "model_") and result.models["good"].rank_ == 2
    with pytest.raises(ph.InputTypeError, match="not a VectorModel"):
        ph.compare_forecasts([ph.PSR()], X, X)
    with pytest.raises(ph.InputError, match="longest test sequence"):
        ph.compare_forecasts(learners, X, X[:5], 5)


def test_a_comparison_shows_as_a_table_in_a_terminal_and_a_notebook():
    ramp = 3.0 * np.arange(9)
    result = ph.compare_forecasts({"<b>": ph.SpectralKalman(rank=0)}, ramp, ramp, [1, 2], standardize=False)
    assert repr(result).splitlines()[1].split() == ["last", "value", "9", "36", "22.5", "-"]
    html = result._repr_html_()
    assert "<th>last value</th>" in html and "<td>36</td>" in html and "&lt;b&gt; failed" in html
    assert "the data's units" in repr(result)


class Repeater(ph.VectorModel):
    n_features_in_ = 3

    def __init__(self, columns):
        self.columns = columns

    def initial_state(self):
        return np.zeros(3)

    def advance(self, state, observation):
        return observation

    def forecast_from(self, state, steps):
        return [state[: self.columns]] * steps


def test_an_own_model_may_return_a_list_but_not_the_wrong_shape():
    table = ph.compare_forecasts({"right": Repeater(3), "narrow": Repeater(1)}, X, X[:20], [1, 2]).table
    assert table.loc["right", "mse"] == table.loc["last value", "mse"]
    assert "returned shape (2, 1)" in table.loc["narrow", "error"]


def test_full_covariances_need_more_steps_than_columns():
    with pytest.raises(ph.InputError, match="needs 301 steps, and X has 3"):
        ph.GaussianEM(2).fit(X.T)
    assert ph.GaussianEM(2, covariance_type="diag", n_restarts=1).fit(X.T).n_features_in_ == 300


def test_errors_of_angles_go_the_short_way_round_for_every_model():
    turns = np.tile([3.1, -3.1], 50) + np.random.default_rng(0).normal(0, 0.005, 100)
    frame = pd.DataFrame({"angle": turns, "size": np.arange(100) % 2})
    channels = [
        {"kind": "gaussian", "means": [[0.5]], "covariances": [1]},
        {"kind": "von_mises", "directions": [np.pi], "concentrations": [9]},
    ]
    given = ph.VectorHMM([1], [[1]], channels, columns=["size", "angle"])
    models = {"given": given, "fitted": ph.VectorBaumWelch(1, {"angle": "von_mises", "size": "gaussian"})}
    table, off = ph.compare_forecasts(models, frame, frame, standardize=False).table, (np.pi - 3.1) ** 2
    expected = [(0.25 + off) / 2] * 2 + [(1 + 4 * off) / 2]
    assert list(table.mse[["given", "fitted", "last value"]]) == pytest.approx(expected, abs=1e-3)
    assert ph.compare_forecasts(models, frame, frame).table.mse["given"] == pytest.approx(1, abs=0.01)
