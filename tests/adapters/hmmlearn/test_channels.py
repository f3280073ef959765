"""Models of numbers from hmmlearn and back, against its own scores."""

import pickle

import numpy as np
import pytest
from hmmlearn import hmm, vhmm
from threadpoolctl import threadpool_limits

import psrf_hmm as ph

RNG = np.random.default_rng(0)
REGIMES = RNG.integers(2, size=20).repeat(10)[:, None]
X = RNG.normal(size=(200, 3)) @ np.triu(np.ones((3, 3))) + 3 * REGIMES
LENGTHS = [120, 1, 79]
CHAIN = [0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]]
COUNT = {"kind": "poisson", "rates": [[1.0], [4.0]]}
LEVEL = {"kind": "gaussian", "means": [[0.0], [2.0]], "covariances": [[1.0], [0.5]]}


def check_both_ways(source, data):
    before = pickle.dumps(source)
    ours = ph.from_hmmlearn(source)
    assert isinstance(ours, ph.VectorHMM)
    assert pickle.dumps(source) == before
    expected = pytest.approx(source.score(data, LENGTHS), abs=1e-9, rel=0)
    assert ours.score(data, LENGTHS) == expected
    np.testing.assert_allclose(ours.posteriors(data, LENGTHS), source.predict_proba(data, LENGTHS), atol=1e-9)
    np.testing.assert_array_equal(ours.decode(data, LENGTHS).states, source.predict(data, LENGTHS))
    back = ph.to_hmmlearn(ours)
    assert back.score(data, LENGTHS) == expected
    assert back.fit(data, LENGTHS).monitor_.history[0] == expected
    return back


@pytest.mark.parametrize("covariance_type", ["spherical", "diag", "full", "tied"])
@pytest.mark.parametrize("kind", [hmm.GaussianHMM, vhmm.VariationalGaussianHMM, hmm.GMMHMM])
def test_gaussian_models_go_both_ways(kind, covariance_type):
    options = {"n_mix": 2} if kind is hmm.GMMHMM else {}
    with threadpool_limits(1):
        source = kind(2, covariance_type=covariance_type, n_iter=3, random_state=0, **options).fit(X)
        back = check_both_ways(source, X)
    assert back.covariance_type == covariance_type


def test_poisson_models_go_both_ways():
    counts = np.random.default_rng(1).poisson(1 + REGIMES * [4, 2])
    check_both_ways(hmm.PoissonHMM(2, n_iter=3, random_state=0).fit(counts), counts)


def test_multinomial_models_go_both_ways_with_any_number_of_trials():
    rng, chances = np.random.default_rng(1), np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]])[REGIMES[:, 0]]
    counts = rng.multinomial(7, chances)
    check_both_ways(hmm.MultinomialHMM(2, n_iter=3, random_state=0).fit(counts), counts)
    uneven = rng.multinomial(rng.integers(0, 40, len(chances)), chances)
    source = hmm.MultinomialHMM(2, n_iter=3, random_state=0).fit(uneven)
    for model in (ph.from_hmmlearn(source), ph.to_hmmlearn(ph.from_hmmlearn(source))):
        assert model.score(uneven) == pytest.approx(source.score(uneven), rel=1e-12)


def test_a_singular_covariance_scores_as_hmmlearn_scores_it():
    source = hmm.GaussianHMM(1, "full")
    source.startprob_, source.transmat_, source.means_ = np.ones(1), np.ones((1, 1)), np.zeros((1, 2))
    source._covars_, twice = np.ones((1, 2, 2)), X[:, [0, 0]]
    assert ph.from_hmmlearn(source).score(twice) == pytest.approx(source.score(twice), rel=1e-8)


def test_channels_of_one_kind_are_joined_in_the_order_of_the_columns():
    pair = {"kind": "gaussian", "means": [[1, 2], [3, 0]], "covariances": [[[1, 0.5], [0.5, 2]]] * 2}
    ours = ph.VectorHMM(*CHAIN, [pair | {"columns": [2, 0]}, LEVEL | {"columns": [1]}])
    assert ph.to_hmmlearn(ours).score(X) == pytest.approx(ours.score(X), rel=1e-12)


@pytest.mark.parametrize(
    "channel",
    [
        {"kind": "bernoulli", "probabilities": [[0.2], [0.9]]},
        {"kind": "categorical", "probabilities": [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]]},
    ],
)
def test_one_column_of_symbols_becomes_a_categorical_model(channel):
    ours = ph.VectorHMM(*CHAIN, channel)
    assert ph.to_hmmlearn(ours).score(REGIMES) == pytest.approx(ours.score(REGIMES), rel=1e-12)


def test_what_cannot_be_exchanged_is_refused_with_the_reason():
    with pytest.raises(ph.InputError, match=r"Gaussian and Poisson channels.*to_pomegranate"):
        ph.to_hmmlearn(ph.VectorHMM(*CHAIN, [COUNT, LEVEL]))
    with pytest.raises(ph.InputTypeError, match=r"SpectralKalman is not an HMM.*VectorBaumWelch"):
        ph.to_hmmlearn(ph.SpectralKalman().fit(X))
    with pytest.raises(ph.NotFittedError):
        ph.to_hmmlearn(ph.GaussianEM(2))
    with pytest.raises(ph.InputError, match=r"no labels.*bins"):
        ph.from_hmmlearn(ph.to_hmmlearn(ph.VectorHMM(*CHAIN, COUNT)), "ab")


@pytest.mark.parametrize("covariance_type", ["diag", "full"])
def test_gaussian_em_infers_as_the_model_that_it_exports(covariance_type):
    learner = ph.GaussianEM(2, covariance_type=covariance_type, n_restarts=1, max_iter=5).fit(X)
    peer = ph.to_hmmlearn(learner)
    assert peer.covariance_type == covariance_type
    assert learner.score(X, LENGTHS) == pytest.approx(peer.score(X, LENGTHS), rel=1e-12)
    assert learner.log_prob(X, LENGTHS)[1] == pytest.approx(peer.score(X[120:121]), rel=1e-12)
    np.testing.assert_array_equal(learner.decode(X).states, peer.predict(X))
    np.testing.assert_allclose(learner.posteriors(X), peer.predict_proba(X), atol=1e-9)
    np.testing.assert_allclose(learner.sample(20_000, random_state=0).mean(axis=0), X.mean(axis=0), atol=0.3)

    learner.fit(np.c_[X, np.full(200, 0.1)])
    assert learner.score(np.c_[X, np.full(200, 0.1)]) == pytest.approx(peer.score(X))
    assert (learner.sample(5, random_state=0)[:, 3] == 0.1).all()
    with pytest.raises(ph.InputError, match="Column 3 is constant"):
        ph.to_hmmlearn(learner)


@pytest.mark.parametrize(("kind", "size"), [("spherical", 31), ("diag", 43), ("tied", 37), ("full", 61)])
def test_a_mixture_has_as_many_parameters_as_its_covariances_allow(kind, size, tmp_path):
    with threadpool_limits(1):
        theirs = hmm.GMMHMM(2, 3, covariance_type=kind, n_iter=1, random_state=0).fit(X)
    ph.from_hmmlearn(theirs).save(tmp_path / "model")
    ours = ph.load(tmp_path / "model")
    assert ours.n_parameters_ == size
    assert ours.bic(X) == pytest.approx(size * np.log(200) - 2 * theirs.score(X))
