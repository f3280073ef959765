"""VectorHMM against a sum over every hidden path, and against hmmlearn."""

import json
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm as hmmlearn
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_models import FOLDER
from scipy import stats
from scipy.special import logsumexp

import psrf_hmm as ph

CHAIN = [0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]]
TYPES = ["spherical", "diag", "full", "tied"]
WEATHER = ph.VectorHMM(
    *CHAIN,
    [
        {"kind": "gaussian", "means": [[24], [15]], "covariances": [9, 4]},
        {"kind": "poisson", "rates": [[0], [3]]},
        {"kind": "bernoulli", "probabilities": [[0], [0.7]]},
        {"kind": "categorical", "probabilities": [[0.8, 0.2], [0, 1]], "labels": ["clear", "grey"]},
    ],
    columns=["heat", "showers", "wind", "sky"],
)
DAYS = [[25.0, 0, 0, "clear"], [None, 2, 1, "grey"], [14.0, np.nan, 0, None]]


def distributions(rng, *shape):
    """Random rows, with zeros."""
    weights = rng.random(shape)
    weights[(rng.random(shape) < 0.4) & (weights < weights.max(axis=-1, keepdims=True))] = 0
    return weights / weights.sum(axis=-1, keepdims=True)


def covariances(rng, kind, k, d):
    """Random covariances, in hmmlearn's shape and as matrices."""
    roots = rng.normal(size=(k, d, d))
    full, variances = roots @ roots.mT + np.eye(d) / 2, rng.uniform(0.5, 2, (k, d))
    return {
        "spherical": (variances[:, 0], variances[:, :1, None] * np.eye(d)),
        "diag": (variances, variances[:, :, None] * np.eye(d)),
        "full": (full, full),
        "tied": (full[0], full[[0] * k]),
    }[kind]


def every_path(start, transitions, logs):
    """All paths, and the joint log-likelihood of each."""
    n, k = logs.shape
    paths = np.array(list(product(range(k), repeat=n)))
    with np.errstate(divide="ignore"):
        moves = np.log(start)[paths[:, 0]] + np.log(transitions)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, moves + logs[np.arange(n), paths].sum(axis=1)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(TYPES), st.sampled_from([0, 40, 500]))
def test_everything_equals_a_sum_over_paths(seed, kind, outlier):
    rng, k, n = np.random.default_rng(seed), 3, 5
    start, transitions, table = distributions(rng, k), distributions(rng, k, k), distributions(rng, k, 3)
    means, (compact, matrices) = 3 * rng.normal(size=(k, 3)), covariances(rng, kind, k, 3)
    rates, chances = rng.choice([0, 0.5, 4, 900], (k, 2)), rng.choice([0, 0.3, 0.6, 1], (k, 1))
    real = [5, 0, 2]
    channels = [
        {
            "kind": "gaussian",
            "columns": real,
            "means": means,
            "covariances": compact,
            "covariance_type": kind,
        },
        {"kind": "poisson", "columns": [1, 6], "rates": rates},
        {"kind": "bernoulli", "columns": [3], "probabilities": chances},
        {"kind": "categorical", "columns": 4, "probabilities": table, "labels": [30, 10, 20]},
    ]
    model = ph.VectorHMM(start, transitions, channels)
    X = model.sample(n, random_state=rng)
    X[:, real] += outlier * rng.normal(size=(n, 3))
    X[rng.random(X.shape) < 0.4] = np.nan
    logs = np.zeros((n, k))
    for (step, row), state in product(enumerate(X), range(k)):
        if (seen := ~np.isnan(row[real])).any():
            normal = stats.multivariate_normal(means[state, seen], matrices[state][np.ix_(seen, seen)])
            logs[step, state] = normal.logpdf(row[real][seen])
        logs[step, state] += np.nansum(stats.poisson.logpmf(row[[1, 6]], rates[state]))
        logs[step, state] += np.nansum(stats.bernoulli.logpmf(row[3], chances[state]))
        if not np.isnan(row[4]):
            with np.errstate(divide="ignore"):
                logs[step, state] += np.log(table[state, [30, 10, 20].index(row[4])])

    def beliefs(length):
        paths, joint = every_path(start, transitions, logs[:length])
        return np.einsum("p,pnk->nk", np.exp(joint - logsumexp(joint)), np.eye(k)[paths])

    (paths, joint), first = every_path(start, transitions, logs), every_path(start, transitions, logs[:2])[1]
    several = [X[:0], X, X[:2], X[:0]]
    np.testing.assert_allclose(
        model.log_prob(several), [0, logsumexp(joint), logsumexp(first), 0], 1e-12, 1e-12
    )
    np.testing.assert_allclose(model.posteriors(several), np.vstack([beliefs(n), beliefs(2)]), atol=1e-9)
    filtered = np.array([beliefs(length)[-1] for length in range(1, n + 1)])
    np.testing.assert_allclose(model.posteriors(X, smoothed=False), filtered, atol=1e-9)
    best = model.decode(several)
    np.testing.assert_allclose(best.log_probs, [0, joint.max(), first.max(), 0], 1e-12, 1e-12)
    assert joint[(paths == best.states[:n]).all(axis=1)] == pytest.approx([joint.max()], rel=1e-12)
    stream = model.filter()
    for row in X:
        stream.update(row)
    np.testing.assert_allclose(stream.state, filtered[-1] @ transitions, atol=1e-9)
    later = filtered[-1] @ transitions @ transitions
    np.testing.assert_allclose(model.forecast_states(X, 2)[1], later, atol=1e-9)
    for forecast in model.forecast(X, 2), stream.forecast(2):
        expected = later @ np.c_[means, rates, chances, table @ [30, 10, 20]]
        np.testing.assert_allclose(forecast[1, [*real, 1, 6, 3, 4]], expected, atol=1e-6)


def test_a_missing_channel_gives_the_probability_found_by_hand():
    model = ph.VectorHMM(*CHAIN, {"kind": "bernoulli", "probabilities": [[0.2, 0.7], [0.9, 0.5]]})
    assert np.exp(model.score([[0, 1], [0, np.nan]])) == pytest.approx(0.20304, rel=1e-14)
    assert model.log_loss([[0, 1], [0, np.nan], [None, None]]) == pytest.approx(-np.log(0.20304) / 2)
    np.testing.assert_allclose(model.stationary, [0.4, 0.6])


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("unit", [1e-60, 1, 1e60])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_gaussians_equal_hmmlearn_s_with_outliers_in_any_units(kind, unit, is_sparse):
    rng, lengths = np.random.default_rng(0), [1, 300, 7, 40, 2, 50, 100]
    peer = hmmlearn.GaussianHMM(4, kind)
    moves = np.triu(rng.random((4, 4))) if is_sparse else rng.random((4, 4))
    peer.startprob_, peer.transmat_ = distributions(rng, 4), moves / moves.sum(axis=1, keepdims=True)
    compact = covariances(rng, kind, 4, 3)[0] * unit**2
    peer.n_features, peer.means_, peer.covars_ = 3, (1e6 + 3 * rng.normal(size=(4, 3))) * unit, compact
    channel = {"kind": "gaussian", "means": peer.means_, "covariances": compact, "covariance_type": kind}
    model = ph.VectorHMM(peer.startprob_, peer.transmat_, channel)
    X = model.sample(500, random_state=0)
    X[::37] += 600 * unit * rng.normal(size=X[::37].shape)
    assert model.score(X, lengths) == pytest.approx(peer.score(X, lengths), rel=1e-12)
    np.testing.assert_array_equal(model.decode(X, lengths).states, peer.predict(X, lengths))
    np.testing.assert_allclose(model.posteriors(X, lengths), peer.predict_proba(X, lengths), atol=1e-7)
    assert model.n_parameters_ == sum(peer._get_n_fit_scalars_per_param().values())


def test_counts_and_mixtures_equal_hmmlearn_s():
    rng, counts, mixtures = (
        np.random.default_rng(0),
        hmmlearn.PoissonHMM(2),
        hmmlearn.GMMHMM(2, 3, covariance_type="full"),
    )
    counts.lambdas_ = np.array([[0.1, 1e7], [5, 1.0001e7]])
    mixtures.weights_, mixtures.means_ = rng.dirichlet([1, 1, 1], 2), rng.normal(size=(2, 3, 2))
    mixtures.covars_ = covariances(rng, "full", 6, 2)[0].reshape(2, 3, 2, 2)
    parts = {"weights": mixtures.weights_, "means": mixtures.means_, "covariances": mixtures.covars_}
    pairs = (
        (counts, {"kind": "poisson", "rates": counts.lambdas_}),
        (mixtures, {"kind": "gaussian_mixture", **parts}),
    )
    for peer, channel in pairs:
        peer.startprob_, peer.transmat_ = map(np.array, CHAIN)
        model = ph.VectorHMM(*CHAIN, channel)
        X = model.sample(200, random_state=0)
        X[50] += 900
        # Counts of 1e7 make terms of 1e8 that cancel, which leaves both scores with nine digits.
        assert model.score(X) == pytest.approx(peer.score(X), rel=1e-9 if peer is counts else 1e-11)


def test_a_state_that_an_outlier_spoke_against_comes_back():
    model = ph.VectorHMM(
        [0.5, 0.5], np.eye(2), {"kind": "gaussian", "means": [[0], [1]], "covariances": [1, 1]}
    )
    X = [5000.5, -4999.5]
    assert model.score(X) == pytest.approx(stats.norm.logpdf(X).sum(), rel=1e-14)
    np.testing.assert_allclose(model.filter().update(X[0]).update(X[1]).state, [0.5, 0.5])
    np.testing.assert_allclose(model.posteriors(X), 0.5)


def test_a_density_too_small_for_its_logarithm_leaves_the_other_states_alone():
    channel = {"kind": "gaussian", "means": [[0], [0]], "covariances": [1e-308, 1]}
    model = ph.VectorHMM([0.5, 0.5], np.eye(2), channel)
    X = [1.0] * 9 + [1e10]
    assert model.score(X[:9]) == pytest.approx(np.log(0.5) + stats.norm.logpdf(X[:9]).sum())
    np.testing.assert_array_equal(model.posteriors(X), [[0, 1]] * 10)


def test_an_impossible_row_scores_minus_infinity():
    impossible = [DAYS[0], [20, 1, 0, "clear"]]
    assert WEATHER.log_prob([impossible, DAYS]).tolist() == [-np.inf, WEATHER.score(DAYS)]
    assert WEATHER.decode([impossible, DAYS]).states.tolist() == [-1, -1, 0, 1, 1]
    np.testing.assert_array_equal(WEATHER.forecast_states(impossible), [[0.5, 0.5]])
    with pytest.raises(ph.InputError, match="Sequence 1 has probability 0"):
        WEATHER.posteriors([DAYS, impossible])


def test_samples_have_the_forecast_means_and_covariances():
    rng = np.random.default_rng(0)
    matrices = covariances(rng, "full", 4, 2)[0]
    channels = [
        {"kind": "gaussian", "means": [[0, 3], [2, -1]], "covariances": matrices[:2]},
        {"kind": "gaussian", "means": [[0], [1]], "covariances": [4, 0.25]},
        {
            "kind": "gaussian_mixture",
            "weights": CHAIN[1],
            "means": 2 * rng.normal(size=(2, 2, 2)),
            "covariances": matrices.reshape(2, 2, 2, 2),
        },
        {"kind": "poisson", "rates": [[1], [4]]},
        {"kind": "bernoulli", "probabilities": [[0.1], [0.8]]},
        {"kind": "categorical", "probabilities": CHAIN[1], "labels": [5, -2]},
    ]
    model = ph.VectorHMM(*CHAIN, channels)
    X, path = model.sample(100_000, random_state=0, return_states=True)
    covariance = model.forecast_covariance(steps=60)[-1]
    spread = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(X.mean(axis=0) / spread, model.forecast(steps=60)[-1] / spread, atol=0.02)
    np.testing.assert_allclose((np.cov(X.T) - covariance) / np.outer(spread, spread), 0, atol=0.025)
    assert path[1:][path[:-1] == 0].mean() == pytest.approx(0.3, abs=0.01)
    np.testing.assert_allclose(X[path == 1].mean(axis=0), model.means[1], atol=0.06)


def test_a_sample_continues_its_history_and_has_labels():
    model = ph.VectorHMM(
        [0.5, 0.5], [[0, 1], [1, 0]], {"kind": "categorical", "probabilities": np.eye(2), "labels": "ab"}
    )
    for last, following in ("a", "bab"), ("b", "aba"):
        assert "".join(model.sample(3, [last], random_state=0)[0]) == following
    assert list(WEATHER.sample(0).columns) == list(WEATHER.columns)


def test_every_form_of_a_table_gives_the_same_score():
    frame = pd.DataFrame(DAYS, columns=WEATHER.columns)
    shuffled = frame.iloc[:, ::-1].assign(day=pd.date_range("2020", periods=3))
    forms = [
        frame,
        shuffled,
        frame.convert_dtypes(),
        frame.astype({"sky": "category"}),
        np.array(DAYS, object),
        pd.DataFrame(DAYS),
    ]
    expected = [WEATHER.score(DAYS)]
    for form in forms:
        assert WEATHER.log_prob(form).tolist() == expected
    assert WEATHER.log_prob(forms).tolist() == expected * len(forms)
    assert WEATHER.log_prob(np.array([DAYS, DAYS], object)).tolist() == expected * 2
    assert WEATHER.log_prob(pd.concat([frame, frame]), [3, 3]).tolist() == expected * 2
    stream, state = WEATHER.filter(), WEATHER.initial_state()
    for step in range(3):
        stream.update(shuffled.iloc[step])
        state = WEATHER.advance(state, DAYS[step])
    np.testing.assert_allclose([stream.state, state], WEATHER.forecast_states(frame)[[0, 0]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[np.inf, 0, 0, "grey"]], "holds inf in row 0, column 0"),
        ([[1, -1, 0, "grey"]], "'showers' holds -1 in row 0"),
        ([[1, 0.5, 0, "grey"]], "'showers' holds 0.5 in row 0"),
        ([[1, 0, 2, "grey"]], "'wind' holds 2 .* only 0 and 1"),
        ([[1, 0, 0, "pink"]], "'sky' of .* holds 'pink', which is not one of its categories"),
        ([[1, 0, 0, 1]], "holds 1, which is not one of its categories"),
        ([["warm", 0, 0, "grey"]], "'heat' of .* holds 'warm'"),
        ([[1, 0, 0]], r"shape \(n_steps, 4\)"),
        ([[1, 0, 0, "grey"], [1, 0]], "differ in length"),
        (pd.DataFrame({"heat": [1]}), "0 columns named 'showers'"),
    ],
)
def test_bad_rows_are_refused(X, message):
    for method in WEATHER.score, WEATHER.decode, WEATHER.posteriors, WEATHER.forecast:
        with pytest.raises(ph.InputError, match=message):
            method(X)


NORMAL = {"kind": "gaussian", "means": [[0, 0], [1, 1]], "covariances": [1, 1]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"start": [0.5, 0.6]}, "start sums to 1.1"),
        ({"transitions": [[1, 0], [1, 1]]}, "Row 1 of transitions"),
        ({"channels": []}, "hold the columns"),
        ({"channels": {"kind": "gama"}}, "'kind' is one of"),
        ({"channels": {"kind": "poisson", "means": [[1], [1]]}}, r"takes \['rates'\]"),
        ({"channels": {"kind": "poisson", "rates": [[1], [-1]]}}, "cannot be negative"),
        ({"channels": {"kind": "poisson", "rates": [[1]]}}, "for 1 states, but start has 2"),
        ({"channels": {"kind": "bernoulli", "probabilities": [[1], [2]]}}, "above 1"),
        ({"channels": {"kind": "categorical", "probabilities": CHAIN[1], "labels": "aa"}}, "2 different"),
        ({"channels": NORMAL | {"means": [[0, np.nan], [1, 1]]}}, "must be finite"),
        ({"channels": NORMAL | {"covariances": [1, 0]}}, "State 1 has variance 0"),
        ({"channels": NORMAL | {"covariances": [0, 0]}}, "State 0 has variance 0"),
        ({"channels": NORMAL | {"covariances": np.ones((2, 2, 2))}}, "positive definite"),
        ({"channels": NORMAL | {"covariances": [[[1, 0.5], [0, 1]]] * 2}}, "not symmetric"),
        ({"channels": NORMAL | {"covariance_type": "full"}}, r"shape \(2, 2, 2\)"),
        ({"channels": NORMAL | {"covariance_type": "round"}}, "covariance_type is 'round'"),
        ({"channels": NORMAL | {"columns": [0, 0]}}, "exactly one"),
        ({"channels": NORMAL | {"columns": [0]}}, "parameters for 2"),
        ({"channels": NORMAL | {"columns": ["x", "y"]}}, "has the column 'x'"),
        ({"columns": ["x"]}, "2 different names"),
        ({"states": ["x"]}, "1 names, for 2 states"),
    ],
)
def test_bad_parameters_are_refused(changes, message):
    with pytest.raises(ph.InputError, match=message):
        ph.VectorHMM(**{"start": CHAIN[0], "transitions": CHAIN[1], "channels": NORMAL} | changes)


def test_a_saved_or_pickled_model_keeps_its_names_and_scores(tmp_path):
    WEATHER.save(tmp_path / "weather.psrf")
    for copy in ph.load(tmp_path / "weather.psrf"), pickle.loads(pickle.dumps(WEATHER)):
        assert (copy.columns, copy.score(DAYS)) == (WEATHER.columns, WEATHER.score(DAYS))
    assert tuple(ph.load(FOLDER / "v1" / "vector_hmm.psrf").states) == ("calm", "storm")


def test_a_kept_gaussian_hmm_ignores_its_constant_column_in_forecasts_but_not_in_scores():
    model = ph.load(FOLDER / "v1" / "gaussian_hmm.psrf")
    kept = json.loads((FOLDER / "v1" / "gaussian_hmm.json").read_bytes())["numbers"]["later"]
    X = np.sin(np.arange(24).reshape(8, 3) / 5)
    peer = hmmlearn.GaussianHMM(model.n_states_, "full")
    peer.startprob_, peer.transmat_ = model.start, model.transitions
    peer.means_, peer.covars_ = model.means[:, :3], model.covariances[:, :3, :3]
    for constant, score in (1, peer.score(X)), (2, -np.inf):
        rows = np.c_[X, np.full(8, constant)]
        np.testing.assert_allclose(model.forecast(rows, 5), kept, rtol=1e-12)
        assert model.score(rows) == pytest.approx(score, rel=1e-12)
    assert (model.sample(5, random_state=0)[:, 3] == 1).all()
