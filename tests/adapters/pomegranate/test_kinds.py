"""Several features, numbers and Markov chains, against pomegranate's own scores."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph

pytest.importorskip("pomegranate")

import torch
from pomegranate.distributions import Bernoulli, Categorical, ConditionalCategorical, Normal, Poisson
from pomegranate.gmm import GeneralMixtureModel
from pomegranate.hmm import DenseHMM
from pomegranate.markov_chain import MarkovChain


def ending(states):
    return DenseHMM(states, [[0.63, 0.27], [0.14, 0.56]], [0.6, 0.4], [0.1, 0.3], max_iter=2)


def as_labels(batch):
    return [[tuple(step) if len(step) > 1 else step[0] for step in steps] for steps in batch.tolist()]


@pytest.mark.parametrize(
    ("states", "n_categories", "n_features"),
    [
        ([Categorical([[0.5, 0.4, 0.1], [0.2, 0.2, 0.6]]), Categorical([[0.1, 0.3, 0.6]] * 2)], 3, 2),
        ([Bernoulli([0.2, 0.7, 0.4]), Bernoulli([0.9, 0.5, 0.1])], 2, 3),
        ([Bernoulli([0.2]), Bernoulli([0.9])], 2, 1),
    ],
)
def test_discrete_features_score_the_same_before_and_after_fit(states, n_categories, n_features):
    batch = torch.tensor(np.random.default_rng(0).integers(n_categories, size=(20, 4, n_features)))
    source = ending(states)
    for _ in range(2):
        model = ph.from_pomegranate(source)
        np.testing.assert_allclose(model.log_prob(as_labels(batch)), source.log_probability(batch), 1e-5)
        assert model._precision == np.finfo(np.float32).eps
        source.fit(batch)


@pytest.mark.parametrize(
    "first",
    [
        Normal([0.0, 1.0], [[1.0, 0.0], [0.0, 3.0]]),
        Normal([0.0, 1.0], [1.0, 3.0], covariance_type="diag"),
        Normal([0.0, 1.0], [2.0, 2.0], covariance_type="sphere"),
        GeneralMixtureModel([Normal([m, 1.0], [1.0, 3.0], "diag") for m in (0.0, 2.0)], [0.25, 0.75]),
    ],
)
def test_a_box_of_normal_bins_has_the_integral_of_the_density(first):
    source = ending([first, Normal([2.0, 0.0], [0.5, 1.0], covariance_type="diag")])
    nodes, weights = np.polynomial.legendre.leggauss(10)
    points = torch.tensor(list(itertools.product(1 + nodes / 2, repeat=2)), dtype=torch.float32)
    expected = source.log_probability(points[:, None]).exp().numpy() @ np.kron(weights, weights) / 4
    model = ph.from_pomegranate(source, bins=[[0.5, 1.5]] * 2)
    assert np.exp(model.score(model.discretize(torch.ones(1, 1, 2)))) == pytest.approx(expected, rel=1e-5)


def test_fitted_poisson_states_score_the_same_in_bins_of_one_count():
    batch = torch.tensor(np.random.default_rng(0).poisson(3, size=(20, 5, 1)))
    source = ending([Poisson([1.0]), Poisson([4.0])]).fit(batch)
    model = ph.from_pomegranate(source, bins=range(30))
    np.testing.assert_allclose(model.log_prob(model.discretize(batch)), source.log_probability(batch), 1e-5)


def test_the_bins_of_a_terminating_model_are_equally_likely_over_all_steps():
    model = ph.from_pomegranate(ending([Normal([0.0], [[1.0]]), Normal([3.0], [[1.0]])]), bins=4)
    visits = sum(model.start @ np.linalg.matrix_power(model.transitions, step) for step in range(300))
    np.testing.assert_allclose(visits @ model.emissions / visits.sum(), 0.25)


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 2))
def test_a_markov_chain_scores_the_same(seed, order, n_features):
    rng, size = np.random.default_rng(seed), 4 - n_features
    tables = [rng.dirichlet(np.ones(size), (n_features,) + (size,) * length) for length in range(order + 1)]
    source = MarkovChain([Categorical(tables[0]), *(ConditionalCategorical(list(t)) for t in tables[1:])])
    batch = torch.tensor(rng.integers(size, size=(5, 7, n_features)))
    model = ph.from_pomegranate(source)
    assert not model.terminates_
    assert model._precision == np.finfo(np.float64).eps
    np.testing.assert_allclose(model.log_prob(as_labels(batch)), source.log_probability(batch), rtol=1e-12)


@pytest.mark.parametrize("sizes", [[3], [2, 3]])
def test_a_fitted_markov_chain_scores_the_same(sizes):
    batch = torch.tensor(np.random.default_rng(0).integers(sizes, size=(60, 6, len(sizes))))
    source = MarkovChain(k=2).fit(batch)
    model = ph.from_pomegranate(source)
    np.testing.assert_allclose(model.log_prob(as_labels(batch)), source.log_probability(batch), rtol=1e-5)


def test_a_chain_of_order_zero_and_one_whose_tables_disagree():
    first = Categorical([[0.25, 0.75]])
    assert np.exp(ph.from_pomegranate(MarkovChain([first]), "ab").score("abb")) == pytest.approx(9 / 64)
    with pytest.raises(ph.InputError, match="n_categories"):
        ph.from_pomegranate(MarkovChain([first, ConditionalCategorical([np.eye(3)])]))
