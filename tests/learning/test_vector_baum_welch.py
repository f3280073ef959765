import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm as hmmlearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import psrf_hmm as ph

TYPES = ["spherical", "diag", "full", "tied"]
START, MOVES = np.array([0.5, 0.3, 0.2]), np.array([[0.9, 0.05, 0.05], [0.1, 0.8, 0.1], [0.1, 0.05, 0.85]])
MEANS = np.array([[0.0, 1.0], [3.0, -1.0], [-2.0, 4.0]])
FULL = np.array([[[1.0, 0.6], [0.6, 1.0]], [[0.5, -0.3], [-0.3, 2.0]], [[1.5, 0.0], [0.0, 0.7]]])
COVARIANCES = {"spherical": FULL[:, 0, 0], "diag": FULL[:, [0, 1], [0, 1]], "full": FULL, "tied": FULL[0]}
SPEED = Path(__file__).resolve().parents[3] / "shared" / "data" / "speed.csv"
MIXED = ph.VectorHMM(
    START,
    MOVES,
    [
        {"kind": "gaussian", "means": MEANS, "covariances": FULL},
        {"kind": "poisson", "rates": [[1.0], [4.0], [9.0]]},
        {"kind": "bernoulli", "probabilities": [[0.1, 0.5], [0.8, 0.5], [0.4, 0.9]]},
        {"kind": "categorical", "probabilities": MOVES, "labels": ["a", "b", "c"]},
    ],
    columns=["x", "y", "count", "on", "off", "word"],
)
KINDS = dict(
    zip(MIXED.columns, ["gaussian"] * 2 + ["poisson"] + ["bernoulli"] * 2 + ["categorical"], strict=True)
)


def gaussian(kind, means=MEANS, covariances=None):
    covariances = COVARIANCES[kind] if covariances is None else covariances
    channel = {"kind": "gaussian", "means": means, "covariances": covariances, "covariance_type": kind}
    return ph.VectorHMM(START, MOVES, channel)


def with_holes(X, share=0.2):
    holes = np.random.default_rng(0).random(X.shape) < share
    return X.mask(holes) if isinstance(X, pd.DataFrame) else np.where(holes, np.nan, X)


def textbook(init, X, lengths=None, n_iter=1, **options):
    return ph.VectorBaumWelch(init=init, max_iter=n_iter, tol=0, prior=1, **options).fit(X, lengths)


@pytest.mark.parametrize("kind", TYPES)
def test_gaussian_updates_equal_hmmlearns(kind):
    X, lengths = gaussian("full").sample(300, random_state=0) * [1, 2], [100, 1, 199]
    theirs = hmmlearn.GaussianHMM(3, kind, covars_prior=0, covars_weight=0, n_iter=2, init_params="")
    theirs.startprob_, theirs.transmat_, theirs.means_, theirs.covars_ = (
        START,
        MOVES,
        MEANS,
        COVARIANCES[kind],
    )
    theirs.set_params(covars_weight=1 if kind in ("diag", "spherical") else 2).fit(X, lengths)
    ours = textbook(gaussian(kind), X, lengths, 2)
    np.testing.assert_allclose(ours.start, theirs.startprob_, atol=1e-10)
    np.testing.assert_allclose(ours.transitions, theirs.transmat_, atol=1e-10)
    np.testing.assert_allclose(ours.means, theirs.means_, atol=1e-10)
    assert ours.score(X, lengths) == pytest.approx(theirs.score(X, lengths), rel=1e-11)


def test_poisson_updates_equal_hmmlearns():
    rates = np.array([[1.0, 20.0], [4.0, 15.0], [0.2, 30.0]])
    init = ph.VectorHMM(START, MOVES, {"kind": "poisson", "rates": rates})
    X = init.sample(300, random_state=0).astype(int)
    theirs = hmmlearn.PoissonHMM(3, n_iter=2, init_params="")
    theirs.startprob_, theirs.transmat_, theirs.lambdas_ = START, MOVES, rates
    np.testing.assert_allclose(textbook(init, X, n_iter=2).means, theirs.fit(X).lambdas_, rtol=1e-10)


def test_an_update_of_mixed_channels_with_missing_values_weighs_each_value_by_its_posterior():
    X = with_holes(MIXED.sample(200, random_state=0))
    posteriors, fitted = MIXED.posteriors(X), textbook(MIXED, X)
    values = X[["count", "on", "off"]].to_numpy(float)
    expected = (posteriors.T @ np.nan_to_num(values)) / (posteriors.T @ ~np.isnan(values))
    np.testing.assert_allclose(fitted.means[:, 2:5], expected)
    words = posteriors.T @ pd.get_dummies(X["word"]).to_numpy()
    np.testing.assert_allclose(fitted.channels[-1].probabilities, words / words.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("kind", TYPES)
def test_with_missing_values_em_climbs_to_a_maximum_of_the_likelihood(kind):
    X = with_holes(gaussian("full").sample(300, random_state=1), 0.3)
    scores = [textbook(gaussian(kind), X, n_iter=n).score(X) for n in (1, 2, 3, 10)]
    assert scores == sorted(scores)
    fitted = textbook(gaussian(kind), X, n_iter=150).model_
    found = fitted.channels[0]

    def loss(changes):
        channel = {"kind": "gaussian", "means": found.means + changes[:2], "covariance_type": kind}
        tilt = changes[3] * (1 - np.eye(2)) if kind in ("full", "tied") else 0
        channel["covariances"] = found.covariances * np.exp(changes[2] + tilt)
        return -ph.VectorHMM(fitted.start, fitted.transitions, channel).score(X)

    assert minimize(loss, np.zeros(4), method="SLSQP", bounds=[(-0.1, 0.1)] * 4).fun > -fitted.score(X) - 1e-4


@pytest.mark.parametrize("init", ["spectral", "random"])
def test_it_finds_the_size_and_parameters_of_mixed_channels(init):
    X, test = with_holes(MIXED.sample(2000, random_state=0), 0.05), MIXED.sample(2000, random_state=1)
    learner = ph.VectorBaumWelch(emissions=KINDS, covariance_type="full", init=init).fit(X.assign(other="?"))
    assert learner.n_states_ == 3
    assert learner.columns == MIXED.columns
    assert learner.log_loss(test) < MIXED.log_loss(test) + 0.03


def test_it_finds_states_that_differ_in_spread_alone():
    truth = ph.VectorHMM(
        [0.5, 0.5],
        [[0.98, 0.02], [0.02, 0.98]],
        {"kind": "gaussian", "means": [[0], [0]], "covariances": [1, 9]},
    )
    learner = ph.VectorBaumWelch().fit(truth.sample(3000, random_state=0))
    np.testing.assert_allclose(np.sort(learner.covariances.ravel()), [1, 9], rtol=0.15)


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "bernoulli", "categorical"])
def test_noise_gets_one_state(kind):
    rng = np.random.default_rng(0)
    draws = {"gaussian": rng.normal(size=(1500, 2)), "bernoulli": rng.random((1500, 4)) < 0.3}
    assert ph.VectorBaumWelch(emissions=kind).fit(draws.get(kind, rng.poisson(2, (1500, 2)))).n_states_ == 1


@pytest.mark.parametrize("kind", ["diag", "full", "tied"])
def test_the_fit_does_not_depend_on_units(kind):
    X, units = gaussian("full").sample(400, random_state=0), np.array([1e-60, 1e40])
    plain, scaled = (ph.VectorBaumWelch(3, covariance_type=kind).fit(rows) for rows in (X, (X + 1e4) * units))
    assert scaled.score((X + 1e4) * units) + 400 * np.log(units).sum() == pytest.approx(
        plain.score(X), abs=0.01
    )


def test_states_far_apart_keep_their_small_variances_beside_an_outlier():
    X = np.random.default_rng(0).normal(np.repeat([0, 1000, 0, 1000], 200), 0.1)
    X[300] = 1e9
    learner = ph.VectorBaumWelch(3).fit(X)
    np.testing.assert_allclose(
        learner.covariances.ravel()[np.argsort(learner.means[:, 0])[:2]], 0.01, rtol=0.25
    )


def test_repeated_and_constant_columns_add_no_states():
    x = np.random.default_rng(0).normal(np.repeat([0, 3, 6, 3, 0, 6], 100))
    X = np.column_stack([x, 2 * x, np.full_like(x, 3)])
    assert ph.VectorBaumWelch(covariance_type="full").fit(X).n_states_ == 3


def test_no_state_collapses_onto_one_value_of_a_rounded_column():
    X = np.random.default_rng(0).normal(0, 2, 1000).round()
    assert ph.VectorBaumWelch(6).fit(X).covariances.min() >= 0.999 / (2 * np.pi)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.lists(
        st.lists(st.sampled_from([0, 1, 1, 2.5, -1e30, 1e-9, np.nan]), min_size=2, max_size=2), max_size=8
    ),
    st.sampled_from(TYPES),
    st.sampled_from([1, 2, "auto"]),
    st.sampled_from([1, 3, "auto"]),
)
def test_awkward_rows_give_a_model_that_explains_them(rows, kind, prior, n_states):
    X = np.array([[1, 0], [1, 0], [1, 0], *rows])
    learner = ph.VectorBaumWelch(n_states, covariance_type=kind, prior=prior, n_restarts=1, max_iter=5).fit(X)
    assert np.isfinite(learner.score(X))
    assert (np.diagonal(learner.covariances, axis1=1, axis2=2) > 0).all()


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, [0.0, np.inf], "inf"),
        ({}, [np.nan, np.nan], "empty"),
        ({}, np.empty((0, 2)), "empty"),
        ({}, [[1, np.nan], [2, np.nan]], "Column 1 of X holds no value"),
        ({}, [1e-200, 3e-200], "Multiply"),
        ({}, pd.DataFrame({"day": [f"day {n}" for n in range(99)]}), "99 different texts"),
        ({"n_states": 3}, [0.0, 1.0], "only 2 rows"),
        ({"emissions": "poisson"}, [1, -1], "whole numbers"),
        ({"emissions": "poisson"}, [1, 0.5], "whole numbers"),
        ({"emissions": "bernoulli"}, [1, 2], "0 and 1"),
        ({"emissions": "normal"}, [1, 2], "one of"),
        ({"emissions": {0: "poisson"}}, [[1, 2]], "a kind for each column"),
        ({"emissions": {"a": "poisson"}}, pd.DataFrame({"a": ["x", "y"]}), "texts"),
        ({"covariance_type": "round"}, [1, 2], "one of"),
        ({"init": "best"}, [1, 2], "VectorHMM"),
        ({"init": gaussian("diag")}, [[1, 2, 3]], "shape"),
        ({"init": gaussian("diag"), "n_states": 2}, [[1, 2]], "init has 3"),
    ],
)
def test_bad_input_is_refused(options, X, message):
    with pytest.raises(ph.InputError, match=message):
        ph.VectorBaumWelch(**options).fit(X)


def test_zeros_of_a_given_start_stay_zero():
    marks = {"kind": "bernoulli", "probabilities": [[0.0], [0.6]]}
    init = ph.VectorHMM([1, 0], [[0.9, 0.1], [0, 1]], marks, states=["before", "after"])
    model = ph.VectorBaumWelch(init=init).fit([0, 0, 0, 1, 0, 1, 1]).model_
    assert (model.start[1], model.transitions[1, 0], model.means[0, 0]) == (0, 0, 0)
    assert list(model.states) == ["before", "after"]
    with pytest.raises(ph.InputError, match="probability 0"):
        ph.VectorBaumWelch(init=init).fit([1, 0])


def test_threads_change_no_update():
    X = gaussian("diag").sample(80_000, random_state=0).reshape(400, 200, 2)
    one, two = (textbook(gaussian("diag"), X, n_iter=3, n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_allclose(one.covariances, two.covariances, rtol=1e-10)


def test_it_stands_in_for_its_model(tmp_path):
    X = MIXED.sample(100, random_state=0)
    learner = pickle.loads(pickle.dumps(textbook(MIXED, X)))
    learner.save(tmp_path / "model.psrf")
    model = ph.load(tmp_path / "model.psrf")
    for name in ("log_prob", "log_loss", "posteriors", "forecast", "forecast_covariance", "forecast_states"):
        np.testing.assert_array_equal(getattr(learner, name)(X), getattr(model, name)(X))
    assert learner.sample(5, random_state=0).equals(model.sample(5, random_state=0))
    with pytest.raises(ph.NotFittedError):
        ph.VectorBaumWelch().decode(X)


@pytest.mark.skipif(not SPEED.exists(), reason="speed.csv is absent")
@pytest.mark.parametrize(("columns", "best"), [(["rt"], -84.3417), (["rt", "corr"], -296.1078)])
def test_response_times_reach_the_largest_known_likelihood(columns, best):
    series = [part[columns] for _, part in pd.read_csv(SPEED).groupby("series")]
    assert ph.VectorBaumWelch(2, prior=1).fit(series).score(series) == pytest.approx(best, abs=1e-4)
