"""Binned models, against that library's own densities and samples."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm, vhmm
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from threadpoolctl import threadpool_limits

import psrf_hmm as ph

RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(300, 2)) @ [[1, 0.5], [0, 1.5]] + np.repeat(RNG.integers(2, size=30), 10)[:, None] * 3
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(12)
KINDS = {
    "gaussian": lambda **options: hmm.GaussianHMM(2, **options),
    "variational": lambda **options: vhmm.VariationalGaussianHMM(2, **options),
    "mixture": lambda **options: hmm.GMMHMM(2, n_mix=3, **options),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def fitted(kind, covariance_type, X):
    with threadpool_limits(1):
        return KINDS[kind](covariance_type=covariance_type, n_iter=3, random_state=0).fit(X)


def gaussian(means=((-1.0,), (2.0,)), variances=((1.0,), (0.25,)), transitions=((0.7, 0.3), (0.2, 0.8))):
    source = hmm.GaussianHMM(2)
    source.startprob_, source.transmat_ = np.array([1.0, 0.0]), np.array(transitions)
    source.means_, source.covars_ = np.array(means), np.array(variances)
    return source


def poisson(rates):
    source = hmm.PoissonHMM(2)
    source.startprob_, source.transmat_ = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.2, 0.8]])
    source.lambdas_ = np.array(rates)
    return source


def integral(source, shape):
    """Integrate hmmlearn's own score over the box in which two numbers both lie in [0.5, 1.5)."""
    points = itertools.product(1 + NODES / 2, repeat=2)
    densities = np.exp([source.score(np.reshape(point, shape)) for point in points])
    return densities @ np.kron(NODE_WEIGHTS, NODE_WEIGHTS) / 4


@every_kind
@pytest.mark.parametrize("covariance_type", ["diag", "spherical", "full", "tied"])
def test_two_steps_have_the_integral_of_the_density(kind, covariance_type):
    source = fitted(kind, covariance_type, DATA[:, :1])
    before = pickle.dumps(source)
    model = ph.from_hmmlearn(source, bins=[0.5, 1.5])
    assert pickle.dumps(source) == before
    assert np.exp(model.score(model.discretize([1.0, 1.0]))) == pytest.approx(integral(source, (2, 1)), 1e-7)


@every_kind
@pytest.mark.parametrize("covariance_type", ["diag", "spherical", "full", "tied"])
def test_a_box_of_two_features_has_the_integral_of_the_density(kind, covariance_type):
    source = fitted(kind, covariance_type, DATA)
    model = ph.from_hmmlearn(source, bins=[[0.5, 1.5], [-1, 0.5, 1.5]])
    step = model.discretize([[1.0, 1.0]])
    assert list(step) == [[("[0.5, 1.5)", "[0.5, 1.5)")]]
    assert np.exp(model.score(step)) == pytest.approx(integral(source, (1, 2)), 1e-7)


@every_kind
@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_a_feature_that_is_ignored_is_integrated_out(kind, covariance_type):
    source = fitted(kind, covariance_type, DATA)
    model = ph.from_hmmlearn(source, bins=[None, [0.5, 1.5]])
    grid = np.array(list(itertools.product(np.arange(-15, 15, 0.05), 1 + NODES / 2)))
    densities = np.exp(source._compute_log_likelihood(grid)).T
    np.testing.assert_allclose(model.emissions[:, 1], densities @ np.tile(NODE_WEIGHTS, 600) / 40, rtol=1e-7)


def normal_cells(covariance, edges):
    channel = {"kind": "gaussian", "means": np.zeros((1, len(edges))), "covariances": [covariance]}
    return ph.VectorHMM([1], [[1]], channel).binned(edges).emissions.reshape([len(at) + 1 for at in edges])


@given(st.floats(-0.99999, 0.99999), st.floats(-4, 4), st.floats(-4, 4), st.sampled_from([1e-6, 1.0, 1e6]))
def test_a_corner_of_two_correlated_columns_is_placketts_integral(rho, x, y, scale):
    def slope(angle):
        return np.exp(-(x * x + y * y - 2 * x * y * np.sin(angle)) / (2 * np.cos(angle) ** 2)) / (2 * np.pi)

    corner = stats.norm.cdf([x, y]).prod() + integrate.quad(slope, 0, np.arcsin(rho), epsabs=1e-14)[0]
    cells = normal_cells([[1, rho * scale], [rho * scale, scale**2]], [[x], [y * scale]])
    assert cells[0, 0] == pytest.approx(corner, abs=1e-12)
    assert cells.min() > 0


@pytest.mark.parametrize("seed", range(3))
def test_an_orthant_of_three_columns_is_a_sum_of_arcsines(seed):
    correlations = np.corrcoef(np.random.default_rng(seed).normal(size=(3, 5)))
    expected = 1 / 8 + np.arcsin(correlations[np.triu_indices(3, 1)]).sum() / (4 * np.pi)
    assert normal_cells(correlations, [[0], [-1, 0], [0]])[1, 2, 1] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("d", "error"), [(4, 1e-12), (7, 2e-4)])
def test_columns_with_a_common_factor_have_the_integral_over_that_factor(d, error):
    loadings, edges = np.linspace(-0.9, 0.8, d), np.linspace(-0.5, 1, d)
    covariance = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    factors, weights = np.polynomial.hermite_e.hermegauss(150)
    below = stats.norm.cdf(edges, factors[:, None] * loadings, np.sqrt(1 - loadings**2))
    sides = itertools.product([True, False], repeat=d)
    expected = [weights @ np.where(side, below, 1 - below).prod(axis=1) / weights.sum() for side in sides]
    cells = normal_cells(covariance, edges[:, None])
    np.testing.assert_allclose(cells.ravel(), expected, atol=error, rtol=0)
    assert (cells == normal_cells(covariance, edges[:, None])).all()


@pytest.mark.parametrize("bins", [[[2, 4], [1], [3], None], [None, [1, 3], None, None], 2])
def test_multinomial_cells_sum_the_chances_of_their_rows(bins):
    chances = np.array([[0.5, 0.2, 0.2, 0.1], [0.1, 0.4, 0.5, 0.0]])
    channel = {"kind": "multinomial", "probabilities": chances, "n_trials": 7}
    model = ph.VectorHMM([0.5, 0.5], np.eye(2), channel).binned(bins)
    rows = np.array([row for row in itertools.product(range(8), repeat=4) if sum(row) == 7])
    codes, size = model.discretize(rows).codes, len(model.alphabet_)
    expected = [np.bincount(codes, stats.multinomial.pmf(rows, 7, own), size) for own in chances]
    np.testing.assert_allclose(model.emissions, expected, rtol=1e-12, atol=1e-15)


def test_poisson_bins_sum_the_scores_of_their_counts():
    source = poisson([[0.5, 3.0], [4.0, 0.0]])
    model = ph.from_hmmlearn(source, bins=[[0, 1, 2, 5], [0.5]])
    assert model.alphabet_[::2] == (("0", "0"), ("1", "0"), ("2..4", "0"), (">=5", "0"))
    expected = sum(np.exp(source.score(np.array([[1, 0], [count, 0]]))) for count in (2, 3, 4))
    assert np.exp(model.score(model.discretize([[1, 0], [3, 0]]))) == pytest.approx(expected, rel=1e-12)
    for bad in (-1, 0.5):
        with pytest.raises(ph.InputError, match="emits counts"):
            model.discretize([[bad, 0]])


@given(st.integers(0, 1000), st.integers(2, 12), st.sampled_from([1e-9, 1.0, 1e9]))
def test_a_count_makes_bins_that_are_equally_likely_in_the_long_run(seed, n_bins, scale):
    rng = np.random.default_rng(seed)
    source = gaussian(rng.normal(5, 3, (2, 1)) * scale, rng.uniform(0.01, 4, (2, 1)) * scale**2)
    np.testing.assert_allclose(ph.from_hmmlearn(source, bins=n_bins).predict_next(steps=60), 1 / n_bins, 1e-8)


def test_bins_cover_the_states_that_the_chain_leaves_for_good():
    source = gaussian([[0.0], [100.0]], [[1.0], [1.0]], [[0.99, 0.01], [1e-30, 1.0]])
    np.testing.assert_allclose(ph.from_hmmlearn(source, bins=4).edges[0], [0, 50, 100], atol=1e-3)


def test_poisson_quantiles_are_the_nearest_counts():
    source, counts = poisson([[20.0], [45.0]]), np.arange(200)
    below = 0.4 * stats.poisson.cdf(counts - 1, 20) + 0.6 * stats.poisson.cdf(counts - 1, 45)
    nearest = [np.abs(below - level).argmin() for level in (0.25, 0.5, 0.75)]
    assert ph.from_hmmlearn(source, bins=4).edges[0].tolist() == nearest
    with pytest.warns(ph.PsrfWarning, match="2 bins, not 8"):
        assert ph.from_hmmlearn(poisson([[0.01], [0.1]]), bins=8).alphabet_ == ["0", ">=1"]


def test_far_bins_keep_their_digits_and_close_edges_their_own_labels():
    model = ph.from_hmmlearn(gaussian(), bins=[-np.inf, -21, 19, 19.000001, np.inf])
    np.testing.assert_allclose(model.emissions[0, [0, 3]], stats.norm.sf([20, 20.000001]), rtol=1e-10)
    assert model.alphabet_ == ["<-21", "[-21, 19)", "[19, 19.000001)", ">=19.000001"]


def test_binned_samples_go_straight_into_learners_and_compare():
    source = gaussian()
    truth = ph.from_hmmlearn(source, bins=4)
    X, _ = source.sample(4000, random_state=0)
    train, test = truth.discretize(X[:2000], [1000, 1000]), truth.discretize(X[2000:])
    table = ph.compare({"pairs": ph.NGram(2), "singles": ph.NGram(1)}, train, test, truth=truth).table
    assert -0.01 < table.excess["pairs"] < 0.03
    with pytest.raises(ph.InputError, match="discretize"):
        truth.score(X)
    with pytest.raises(ph.InputError, match=r"pass raw data through .* discretize"):
        truth.score([0, 1])


@pytest.mark.parametrize(
    ("X", "lengths"),
    [
        (np.array([[-1], [np.nan], [0], [3]]), [3, 1]),
        (pd.Series([-1, None, 0, 3], dtype="Float64"), [3, 1]),
        (pd.DataFrame({"x": pd.array([-1, None, 0, 3], dtype="Int64")}), [3, 1]),
        (np.ma.masked_equal([-1, 9, 0, 3], 9), [3, 1]),
        ([[-1, None, 0], [3]], None),
        ([[-1, pd.NA, 0], [3]], None),
        ([np.array([[-1], [np.nan], [0]]), np.array([[3]])], None),
        (pd.Series([[-1, None, 0], [3]]), None),
        (np.array([[-1, np.nan, 0], [3, np.nan, np.nan]]), None),
        (np.array([[-1, np.nan, 0], [3, np.nan, np.nan]])[:, :, None], None),
    ],
)
def test_every_form_of_data_is_binned_alike(X, lengths):
    model = ph.from_hmmlearn(gaussian(), ["low", "middle", "high"], [0, 1])
    assert list(model.discretize(X, lengths)) == [["low", None, "middle"], ["high"]]


def test_counts_that_were_read_as_symbols_are_binned_and_stay_whole():
    counts = ph.as_sequences([0, 7], [1, 1]).with_terminates(True)
    binned = ph.from_hmmlearn(poisson([[1.0], [2.0]]), bins=[1]).discretize(counts)
    assert (list(binned), binned.terminates) == ([["0"], [">=1"]], True)


def test_several_features_and_their_gaps():
    source = gaussian(np.eye(2), np.ones((2, 2)))
    model, rows = ph.from_hmmlearn(source, range(4), [[0], [0]]), [[-1, 1], [1, -1], [1, np.nan]]
    assert list(model.discretize([[], rows[:2], rows[:1]])) == [[], [1, 2], [1]]
    with pytest.warns(ph.PsrfWarning, match="only some"):
        assert list(model.discretize(rows)) == [[1, 2, None]]
    assert list(ph.from_hmmlearn(source, "ab", [[0], None]).discretize(rows)) == [["a", "b", "b"]]
    with pytest.raises(ph.InputError, match=r"shape \(n_steps, 2\)"):
        model.discretize(np.zeros((5, 3)))


@pytest.mark.parametrize(
    ("X", "lengths", "message"),
    [
        ([[0.5], [1.5]], None, "could be 2 sequences"),
        ([0.5, 1.5], [3], "sum to the 2 rows"),
        (np.zeros((4, 2)), [4], r"shape \(n_steps, 1\)"),
        ([0.5, np.inf], None, "finite"),
        (["low", "high"], None, "Give numbers"),
        (np.array(["2020-01-01"], "datetime64[D]"), None, "real numbers"),
    ],
)
def test_bad_data_is_refused(X, lengths, message):
    with pytest.raises(ph.InputError, match=message):
        ph.from_hmmlearn(gaussian(), bins=2).discretize(X, lengths)


@pytest.mark.parametrize(
    ("source", "bins", "message"),
    [
        (gaussian(), 1, "at least 2"),
        (gaussian(), 2.5, "whole number"),
        (gaussian(), [], "at least one edge"),
        (gaussian(), [1, 0], "strictly rising"),
        (gaussian(), [0, np.nan], "strictly rising"),
        (gaussian(), 10**12, "fewer bins"),
        (gaussian(np.eye(2, 7), np.ones((2, 7))), 8, r"2,097,152 cells.*bins=\[8, None, None"),
        (gaussian(np.eye(2), np.ones((2, 2))), [0.0, 1.0], r"\[edges\] \* 2"),
        (gaussian(np.eye(2), np.ones((2, 3))), 2, "covariances.* has shape"),
        (gaussian([0.0, 1.0]), 2, "means_ has shape"),
        (gaussian([[0.0], [np.nan]]), 2, "finite"),
        (gaussian(variances=[[1.0], [np.nan]]), 2, "variance"),
        (poisson([[1.0], [-1.0]]), 2, "negative"),
        (poisson([[1.0], [2.0]]), [1.2, 1.7], "no count between"),
        (hmm.GaussianHMM(2), 2, "Fit it first"),
        (vhmm.VariationalGaussianHMM(2), 2, "Fit it first"),
    ],
)
def test_bad_bins_and_broken_models_are_refused(source, bins, message):
    with pytest.raises((ph.InputError, ph.InputTypeError), match=message):
        ph.from_hmmlearn(source, bins=bins)


def test_the_rank_is_that_of_the_chain_at_either_precision():
    for dtype in (np.float32, np.float64):
        model = ph.from_hmmlearn(gaussian(np.array([[0.1], [2]], dtype)), bins=6)
        assert model._precision == np.finfo(dtype).eps
        assert ph.HankelOracle(model).rank() == 2


def test_raw_numbers_are_pointed_to_discretize_wherever_they_enter():
    hmm = ph.BinnedHMM([1], [[1]], [[0.2, 0.3, 0.5]], edges=[[0, 1.5]])
    learner = ph.NGram().fit(hmm.sample(5, 5, random_state=0))
    for model in (hmm, ph.to_psr(hmm), learner):
        for raw in ([1.3], [1, 2]):
            for call in (model.predict_next, model.top_k, model.score):
                with pytest.raises(ph.UnknownSymbolError, match=r"reads bins.*discretize"):
                    call(raw)
            with pytest.raises(ph.UnknownSymbolError, match="reads bins"):
                model.filter().update(raw[0])
            with pytest.raises(ph.UnknownSymbolError, match="reads bins"):
                model.sample(1, 4, prefix=raw)


@pytest.mark.parametrize("n_states", [1, 2])
def test_to_hmm_keeps_the_bins(n_states):
    hmm = ph.BinnedHMM([0.5, 0.5], np.eye(2), [[0.2, 0.8], [0.6, 0.4]], edges=[[3]], counts=True)
    assert list(ph.to_hmm(ph.to_psr(hmm), n_states, n_events=500).discretize([2, 3])) == [["0..2", ">=3"]]


def test_mixed_channels_are_binned_in_the_order_of_the_columns(tmp_path):
    channels = [
        {"kind": "bernoulli", "probabilities": [[0.2, 0.5], [0.9, 0.1]], "columns": ["wet", "unused"]},
        {"kind": "poisson", "rates": [[1.0], [4.0]], "columns": ["calls"]},
        {"kind": "gaussian", "means": [[0.0], [2.0]], "covariances": [1.0, 0.5], "columns": ["level"]},
        {
            "kind": "categorical",
            "probabilities": [[0.3, 0.7], [0.6, 0.4]],
            "labels": "ab",
            "columns": ["sky"],
        },
    ]
    names = ["level", "sky", "wet", "calls", "unused"]
    source = ph.VectorHMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], channels, columns=names, states="xy")
    source.binned([[0.5, 1.5], 2, 2, [1, 2], None]).save(tmp_path / "model")
    model = ph.load(tmp_path / "model")
    rows = pd.DataFrame({"calls": 1, "unused": np.nan, "wet": 0, "sky": "b", "level": 1 + NODES / 2})
    step = model.discretize(rows[:1])
    assert (list(step), model.states) == ([[("[0.5, 1.5)", "b", 0, "1")]], ("x", "y"))
    expected = np.exp(source.log_prob(rows, [1] * len(rows))) @ NODE_WEIGHTS / 2
    assert np.exp(model.score(step)) == pytest.approx(expected, rel=1e-9)
    assert ph.HankelOracle(model).rank() == 2
    with pytest.raises(ph.InputError, match="emits counts"):
        model.discretize(rows.assign(calls=0.5))
    with pytest.raises(ph.InputError, match="Feature 1 holds categories"):
        source.binned([2, [5], 2, 2, 2])


def test_a_constant_column_is_not_cut():
    channel = {"kind": "gaussian", "means": [[7.0, 1.0]], "covariances": [[0.0, 1.0]]}
    assert ph.VectorHMM([1], [[1]], channel).binned(2).alphabet_ == ["<1", ">=1"]
    with pytest.raises(ph.InputError, match="Feature 0 is constant"):
        ph.VectorHMM([1], [[1]], channel).binned([[7], 2])
