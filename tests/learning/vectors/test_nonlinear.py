"""KernelPSR and GaussianEM against hmmlearn's exact filter, and on what no linear model can predict."""

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM

import psrf_hmm as ph


def errors(models, X, n_train, horizons=1):
    return ph.compare_forecasts(models, X[:n_train], X[n_train:], horizons).table


def test_on_a_gaussian_hmm_both_come_near_the_exact_filter():
    hmm = GaussianHMM(3, covariance_type="full")
    hmm.startprob_, hmm.n_features = np.array([0.5, 0.3, 0.2]), 1
    hmm.transmat_ = np.array([[0.1, 0.9, 0.0], [0.0, 0.3, 0.7], [0.8, 0.1, 0.1]])
    hmm.means_, hmm.covars_ = np.array([[-2.0], [0.0], [2.0]]), np.array([0.3, 0.6, 0.4]).reshape(3, 1, 1)
    X = hmm.sample(3000, random_state=0)[0]
    channel = {"kind": "gaussian", "means": hmm.means_, "covariances": hmm.covars_}
    truth = ph.VectorHMM(hmm.startprob_, hmm.transmat_, channel)
    belief = hmm.predict_proba(X[:9])[-1]
    exact = [belief @ np.linalg.matrix_power(hmm.transmat_, steps) @ hmm.means_ for steps in (1, 2)]
    np.testing.assert_allclose(truth.forecast(X[:9], 2), exact)

    kernel, em = ph.KernelPSR(window=3, n_random_features=60), ph.GaussianEM(3, n_restarts=1)
    found = errors({"true": truth, "kernel": kernel, "em": em, "linear": ph.SpectralKalman()}, X, 2000)["mse"]
    assert found[["kernel", "em"]].max() < 1.05 * found["true"] < found["linear"] / 1.1


def test_chaos_is_predicted_and_far_forecasts_settle_at_the_mean():
    x = [0.3]
    for _ in range(1200):
        x.append(4 * x[-1] * (1 - x[-1]))
    learner = ph.KernelPSR(window=2, n_random_features=80).fit(x[:1000])
    found = errors({"kernel": learner, "linear": ph.SpectralKalman()}, x, 1000, [1, 2])
    assert found.loc["kernel", "mse"] < 0.01
    assert found.loc["linear", "mse"] > 0.8
    assert learner.forecast(x, 2000)[-1] == pytest.approx(np.mean(x), abs=0.03)


def test_forecasts_leap_past_the_window():
    saw = np.arange(700) % 7.0
    x = saw + np.random.default_rng(0).normal(size=700) / 20
    forecast = ph.KernelPSR(window=3, n_random_features=40).fit(x).forecast(x[:100], 30)
    # Rounding moves the worst miss between 0.04 and 0.16, and a lost step misses by 1 or more.
    np.testing.assert_allclose(forecast[:, 0], saw[100:130], atol=0.3)


def test_far_forecasts_of_a_noisy_cycle_are_never_much_worse_than_the_mean():
    x = np.sin(0.3 * np.arange(1500)) + np.random.default_rng(0).normal(size=1500) / 5
    found = errors({"kernel": ph.KernelPSR(window=3, n_random_features=40)}, x, 1000, [30, 100, 400])
    assert found.loc["kernel", ["mse_30", "mse_100", "mse_400"]].max() < 1.1


def test_the_state_remembers_further_back_than_the_window():
    rng = np.random.default_rng(0)
    pulses = rng.choice([-1.0, 0.0, 1.0], 3000, p=[0.05, 0.9, 0.05])
    latch = pulses[np.maximum.accumulate(np.arange(3000) * (pulses != 0))]
    X = np.c_[pulses, latch + 2 * rng.normal(size=3000)]
    learner = ph.KernelPSR(window=4, n_random_features=60).fit(X)
    up, down = (learner.forecast([[sign, 0]] + [[0, 0]] * 5)[0, 1] for sign in (1, -1))
    assert up - down > 0.5


def test_f_supplies_what_is_too_far_back():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    for step in range(30, len(x)):
        x[step] = 0.9 * x[step - 30] + 0.3 * x[step]

    def long_ago(history):
        return history[-30, 0] if len(history) >= 30 else 0.0

    models = {f: ph.KernelPSR(f=f, window=2, n_random_features=30) for f in (None, long_ago)}
    found = errors(dict(zip("ab", models.values(), strict=True)), x, 1000)["mse"]
    assert found["b"] < 0.4 * found["a"]


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda history: history[:, 0], ph.StateFunctionError, "shape"),
        (lambda history: np.nan, ph.StateFunctionError, "finite"),
        (ph.state.LastSymbols(1), ph.InputTypeError, "for symbols"),
    ],
)
def test_a_bad_f_is_refused(f, error, message):
    with pytest.raises(error, match=message):
        ph.KernelPSR(f=f).fit(ph.datasets.wing_flutter(200))


def test_wide_data_lose_only_their_noise():
    rng = np.random.default_rng(0)
    signal = np.sin(np.arange(400)[:, None] * 0.3 + rng.uniform(0, 6, 50))
    X = signal + 0.3 * rng.normal(size=signal.shape)
    for learner in ph.KernelPSR(window=3, n_random_features=30), ph.SpectralKalman():
        assert np.abs(learner.fit(X).forecast(X[:100], 3) - signal[100:103]).mean() < 0.08


def test_a_forecast_does_not_copy_the_history_for_each_call_of_f():
    X, seen = ph.datasets.wing_flutter(100), []

    def latest(history):
        seen.append(history)
        return history[-1]

    learner = ph.KernelPSR(2, f=latest, window=2, n_random_features=5).fit(X)
    seen.clear()
    learner.forecast(X)
    assert len(seen) == len(X) and np.shares_memory(seen[0], seen[-1])
