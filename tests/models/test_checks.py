"""Residuals, quantiles of forecasts and drawn paths, against enumeration and the laws of SciPy."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import psrf_hmm as ph

START, MOVES = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.25, 0.75]])
KINDS = {
    "gaussian": {"means": [[0, 1], [3, -1]], "covariances": [[[1, 0.5], [0.5, 1]], [[4, 0], [0, 1]]]},
    "gaussian_mixture": {
        "weights": [[0.3, 0.7], [0.5, 0.5]],
        "means": [[[0], [4]], [[-3], [9]]],
        "covariances": np.ones((2, 2, 1, 1)),
    },
    "poisson": {"rates": [[0.3], [6]]},
    "bernoulli": {"probabilities": [[0.1], [0.8]]},
    "categorical": {"probabilities": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], "labels": [30, 10, 20]},
    "multinomial": {"probabilities": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], "n_trials": 8},
    "gamma": {"nonzero_means": [0.4, 3], "shapes": [0.8, 2], "zeros": [0.3, 0.05]},
    "lognormal": {"medians": [1, 5], "sigmas": [0.5, 5]},
    "von_mises": {"directions": [3, -2.5], "concentrations": [0.6, 4]},
    "student_t": {"locations": [0, 2], "scales": [1, 3], "degrees": [0.9, 5]},
    "negative_binomial": {"rates": [1, 20], "shapes": [2, 1]},
    "weibull_min": {"scale": [1, 5], "c": [1, 3]},
}


def model(kind, **options):
    return ph.VectorHMM(START, MOVES, {"kind": kind, **KINDS[kind]}, **options)


def assert_white(residuals):
    for column in np.asarray(residuals).T:
        seen = column[~np.isnan(column)]
        assert stats.kstest(seen, "norm").pvalue > 1e-3
        assert abs(np.corrcoef(seen[1:], seen[:-1])[0, 1]) < 3.5 / len(seen) ** 0.5


@pytest.fixture(scope="module")
def frame():
    """A switching autoregression, in which x drives the chain and the value."""
    rng = np.random.default_rng(0)
    x, y, state = rng.normal(size=1500), np.zeros(1500), 0
    for step in range(1, len(y)):
        state ^= rng.random() < 1 / (1 + np.exp(2.5 - x[step]))
        y[step] = (0.3, 0.8)[state] * y[step - 1] + 2 * state + x[step] + (0.5, 1.5)[state] * rng.normal()
    return pd.DataFrame({"y": y, "x": x}, pd.date_range("2001-01-01", periods=len(y), name="day"))


@pytest.fixture(scope="module")
def driven(frame):
    f = ph.state.Lags(1) + ph.state.Inputs(["x"])
    return ph.VectorBaumWelch(2, transition_f=["x"], emission_f=f, n_restarts=2).fit(frame)


@pytest.mark.parametrize("kind", KINDS)
def test_residuals_under_the_truth_are_independent_normals(kind):
    hmm = model(kind)
    rows = hmm.sample(3000, random_state=1)
    rows[::17, 0] = np.nan
    residuals = hmm.residuals(rows, [1000, 0, 2000])
    np.testing.assert_array_equal(np.isnan(residuals), np.isnan(rows))
    np.testing.assert_array_equal(residuals, hmm.residuals(rows, [1000, 0, 2000]))
    assert_white(residuals)


def test_a_residual_uses_the_forecast_just_before_it_even_far_out():
    hmm, rows = model("gaussian"), np.array([[0.5, 1], [np.nan, 0], [40, -12], [2, 0]])
    spreads = np.sqrt(hmm.covariances.diagonal(0, 1, 2))
    for step, residual in enumerate(hmm.residuals(rows)):
        belief, laws = hmm.forecast_states(rows[:step])[0], stats.norm(hmm.means, spreads)
        assert stats.norm.sf(residual) == pytest.approx(
            belief @ laws.sf(rows[step]), rel=1e-9, abs=0, nan_ok=True
        )
        assert stats.norm.cdf(residual) == pytest.approx(
            belief @ laws.cdf(rows[step]), rel=1e-9, abs=0, nan_ok=True
        )


def test_trials_are_judged_given_their_own_total():
    rng, hmm = np.random.default_rng(0), model("multinomial")
    path = hmm.sample(2000, random_state=0, return_states=True)[1]
    assert_white(
        hmm.residuals(rng.multinomial(rng.integers(30, size=2000), hmm.channels[0].probabilities[path]))
    )


def test_an_angle_has_one_residual_however_it_is_written():
    hmm, angles = model("von_mises"), np.array([-2.0, 1.0, -np.pi, np.pi, 3.14159265359])
    assert hmm.residuals(angles % (2 * np.pi)) == pytest.approx(hmm.residuals(angles))
    assert abs(hmm.residuals(angles)).max() < 3.5


def test_residuals_follow_lags_and_inputs_and_keep_the_index(frame, driven):
    holed = frame.assign(y=frame["y"].mask(frame.index == frame.index[10]))
    residuals = driven.residuals(holed, [700, 800])
    assert residuals.index.equals(frame.index)
    assert np.flatnonzero(residuals["y"].isna()).tolist() == [0, 10, 11, 700]
    assert_white(residuals)
    level = stats.norm.cdf(residuals["y"].iloc[50])
    assert driven.forecast_quantiles(holed[:50], level, inputs=holed[50:51]) == pytest.approx(
        frame["y"].iloc[50]
    )


@pytest.mark.parametrize("kind", ["poisson", "categorical", "gamma", "von_mises"])
def test_residuals_of_other_regressions(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    y = {
        "poisson": rng.poisson(np.exp(x)),
        "categorical": np.where(rng.logistic(size=1500) < 2 * x, "yes", "no"),
        "gamma": rng.gamma(3, np.exp(x)) * (rng.random(1500) > 0.1),
        "von_mises": rng.vonmises(x / 2, 8),
    }[kind]
    table = pd.DataFrame({"y": y, "x": x})
    assert_white(ph.VectorBaumWelch(1, {"y": kind}, emission_f=["x"]).fit(table).residuals(table))


@pytest.mark.parametrize("kind", KINDS)
def test_quantiles_divide_samples_in_their_proportions(kind):
    hmm, levels = model(kind), np.array([0.02, 0.3, 0.5, 0.93])
    history = hmm.sample(5, random_state=0)
    found, belief = hmm.forecast_quantiles(history, levels, 3), hmm.forecast_states(history, 3)[2]
    assert found.shape == (4, 3, hmm.n_features_in_)
    rows = ph.VectorHMM(belief, [belief, belief], hmm.channels).sample(40_000, random_state=0)[:, None]
    assert ((rows < found[:, 2]).mean(axis=0) < levels[:, None] + 0.008).all()
    assert ((rows <= found[:, 2]).mean(axis=0) > levels[:, None] - 0.008).all()
    if hmm.channels[0].is_discrete:
        assert np.isin(found, rows).all()


@settings(max_examples=15)
@given(st.floats(1e-9, 1 - 1e-9), st.floats(1e-6, 1e6))
def test_one_state_has_the_quantiles_of_scipy(level, scale):
    t = {"kind": "student_t", "locations": [scale], "scales": [scale], "degrees": [1.5]}
    found = ph.VectorHMM([1], [[1]], t).forecast_quantiles([], level)
    assert found.item() == pytest.approx(stats.t.ppf(level, 1.5, scale, scale), rel=1e-5, abs=1e-6 * scale)


def test_a_mass_at_zero_is_a_quantile():
    assert model("gamma").forecast_quantiles([], [0.01, 0.12]).tolist() == [[[0]], [[0]]]


def test_quantiles_with_lags_are_those_of_all_paths(frame, driven):
    coming, (channel,), names = frame[["x"]][:4], driven.channels, driven.model_.emission_terms.names
    lag, slope = channel.coefficients[:, 0, [names.index("y lag 1"), names.index("x")]].T
    moves, parts = driven.transition_effects.at(coming.to_numpy()), []
    for path in product(range(2), repeat=5):
        weight, mean, variance = driven.posteriors(frame)[-1, path[0]], frame["y"].iloc[-1], 0.0
        for step, (x, state) in enumerate(zip(coming["x"], path[1:], strict=True)):
            weight *= moves[step, path[step], state]
            mean = channel.intercepts[state, 0] + lag[state] * mean + slope[state] * x
            variance = lag[state] ** 2 * variance + channel.spreads[state, 0] ** 2
        parts.append((weight, mean, variance**0.5))
    weights, means, spreads = np.transpose(parts)
    expected = [
        optimize.brentq(lambda y, q=q: weights @ stats.norm.cdf(y, means, spreads) - q, -99, 99)
        for q in (0.01, 0.5, 0.99)
    ]
    assert driven.forecast_quantiles(frame, [0.01, 0.5, 0.99], 4, inputs=coming)[:, 3, 0] == pytest.approx(
        expected
    )
    assert driven.forecast(frame, 4, inputs=coming)[3, 0] == pytest.approx(weights @ means)


@pytest.mark.parametrize(("q", "message"), [([5, 95], "q holds 5"), ([0], "q holds 0"), ([np.nan], "q")])
def test_a_level_must_be_a_probability(q, message):
    with pytest.raises(ph.InputError, match=message):
        model("poisson").forecast_quantiles([], q)


def test_the_forecast_of_an_angle_is_its_circular_mean():
    hmm = model("von_mises")
    angles = ph.VectorHMM(START, [START, START], hmm.channels).sample(100_000, random_state=0)
    mean = stats.circmean(angles, np.pi, -np.pi)
    assert hmm.forecast().item() == hmm.filter().forecast().item() == pytest.approx(mean, abs=0.01)
    assert hmm.forecast_covariance().item() == pytest.approx(np.mean(2 - 2 * np.cos(angles - mean)), rel=0.02)


def assert_drawn(paths, chance_of):
    every = list(product(range(2), repeat=paths.shape[1]))
    chances = np.array([chance_of(path) for path in every])
    counts = np.bincount(np.ravel_multi_index(paths.T, (2,) * paths.shape[1]), minlength=len(every))
    expected = len(paths) * chances / chances.sum()
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected) + (expected > 0)).all()


def test_paths_of_symbols_count_gaps_ends_and_separate_sequences():
    ends, emitted = np.array([0.5, 0.05]), np.array([[0.8, 0.2], [0.3, 0.7]])
    hmm = ph.HMM(START, MOVES * (1 - ends[:, None]), emitted, "ab", ends, empty=0)

    def chance_of(s):
        first = START[s[0]] * emitted[s[0], 0] * hmm.transitions[s[0], s[1]] * hmm.transitions[s[1], s[2]]
        return first * emitted[s[2], 1] * ends[s[2]] * START[s[3]] * emitted[s[3], 1] * ends[s[3]]

    paths = hmm.sample_states([["a", None, "b"], ["b"]], 20_000, 0)
    assert_drawn(paths, chance_of)
    np.testing.assert_array_equal(paths, hmm.sample_states([["a", None, "b"], ["b"]], 20_000, 0))


def test_paths_follow_actions():
    moves, seen = np.array([MOVES, MOVES[::-1]]), np.array([[[0.8, 0.2], [0.3, 0.7]], [[0.5, 0.5], [0, 1]]])
    actions, symbols = [1, 0, 1], [1, 0, 0]

    def chance_of(s):
        chain = (START @ moves[1])[s[0]] * moves[0, s[0], s[1]] * moves[1, s[1], s[2]]
        return chain * seen[actions, s, symbols].prod()

    data = ph.as_sequences([symbols], actions=[actions])
    assert_drawn(ph.ControlledHMM(START, moves, seen).sample_states(data, 20_000, 0), chance_of)


def test_paths_under_an_f_have_the_posteriors(frame, driven):
    paths = driven.sample_states(frame[:40], 4000, 0, lengths=[25, 0, 15])
    assert paths.mean(axis=0) == pytest.approx(driven.posteriors(frame[:40], [25, 0, 15])[:, 1], abs=0.03)


def test_a_state_too_faint_for_a_float_is_drawn_when_it_alone_explains_the_end():
    hmm = ph.HMM([0.5, 0.5], np.eye(2), [[1, 0], [0.01, 0.99]])
    assert hmm.sample_states([0] * 500 + [1], 3).all()
    assert hmm.sample_states([[]], 2).shape == (2, 0)
    with pytest.raises(ph.InputError, match="Sequence 1 has probability 0"):
        ph.HMM([1], [[1]], [[1, 0]]).sample_states([[0], [0, 1]])


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-01-01", periods=4, tz="Europe/Oslo", name="day"),
        pd.Index([7, 5, 9, 9]),
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
    ],
    ids=["dates", "numbers", "pairs"],
)
def test_the_index_survives(index):
    values, states = pd.Series([0, 0, 9, 9], index), ["low", "high"]
    symbols = ph.HMM(START, MOVES, np.eye(2), [0, 9], states=states)
    for hmm, X in (symbols, values), (model("poisson", states=states), values.to_frame("count")):
        table = hmm.posteriors(X, as_frame=True)
        pd.testing.assert_frame_equal(table, pd.DataFrame(hmm.posteriors(X), index, states))
        runs = hmm.segments(X)
        assert (runs["first"].tolist(), runs["last"].tolist()) == (list(index[[0, 2]]), list(index[[1, 3]]))
        assert "first" not in hmm.segments(X.reset_index(drop=True))
    assert hmm.residuals({"a": X[:1], "b": X[1:]}).index.equals(index)


def test_the_index_of_an_event_log_follows_its_rows_into_their_order():
    log = pd.DataFrame({"case": list("xyxy"), "time": [2, 1, 1, 2], "event": list("abba")}, list("pqrs"))
    data = ph.read_sequences(log, id_column="case", order_column="time", symbol_column="event")
    table = ph.HMM(START, MOVES, np.eye(2), "ab", states="ab").posteriors(data, as_frame=True)
    assert table.idxmax(axis=1).to_dict() == log["event"].to_dict()
