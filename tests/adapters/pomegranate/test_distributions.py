"""Models of numbers from pomegranate and back, against its own scores."""

import numpy as np
import pytest

import psrf_hmm as ph

pytest.importorskip("pomegranate")

import torch
from pomegranate.distributions import Bernoulli, Categorical, IndependentComponents, Normal, Poisson
from pomegranate.gmm import GeneralMixtureModel
from pomegranate.hmm import DenseHMM, SparseHMM

START, EDGES = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.2, 0.8]])
BITS = np.random.default_rng(0).integers(2, size=(6, 5, 3))
BATCH = BITS[..., :2] * 2.0
FULL = [[1.0, 0.5], [0.5, 2.0]]
LEVEL = {"kind": "gaussian", "means": [[0.0], [2.0]], "covariances": [[1.0], [0.5]]}


def normal(means, covariances, kind="diag"):
    return Normal(np.array(means, float), np.array(covariances, float), kind)


def poisson(*rates):
    return Poisson(np.array(rates, float))


def endless(states):
    return DenseHMM(states, EDGES.copy(), START.copy(), np.ones(2)).double()


def check_both_ways(source, batch, tolerance):
    ours, expected = ph.from_pomegranate(source), source.log_probability(batch)
    assert isinstance(ours, ph.VectorHMM)
    np.testing.assert_allclose(ours.log_prob(batch), expected, atol=tolerance, rtol=0)
    np.testing.assert_allclose(
        ph.to_pomegranate(ours).log_probability(batch), expected, atol=tolerance, rtol=0
    )
    return ours


@pytest.mark.parametrize(
    "states",
    [
        [normal([0, 1], FULL, "full"), normal([2, 0], [1, 3])],
        [normal([0, 1], [2, 1]), normal([2, 0], [1, 3])],
        [normal([0, 1], [2, 2], "sphere"), normal([2, 0], [1, 1], "sphere")],
        [poisson(1, 2), poisson(4, 0.5)],
        [
            normal([1, 1], [2, 1]),
            GeneralMixtureModel([normal([0, 1], FULL, "full"), normal([2, 0], [1, 3])], np.array([0.3, 0.7])),
        ],
    ],
)
def test_models_of_numbers_go_both_ways(states):
    check_both_ways(endless(states), BATCH, 1e-9)


def test_independent_components_go_both_ways_in_their_single_precision():
    def mixed(p):
        return IndependentComponents([normal([p], [p]), poisson(4 * p), Bernoulli([p])])

    def discrete(p):
        return IndependentComponents([Categorical([[p, 0.9 - p, 0.1]]), Bernoulli([p]), poisson(p)])

    ours = check_both_ways(endless([mixed(0.2), mixed(0.7)]), BITS * [0.3, 2, 1], 1e-5)
    assert [channel.kind for channel in ours.channels] == ["gaussian", "poisson", "bernoulli"]
    check_both_ways(endless([discrete(0.2), discrete(0.7)]), BITS * [2, 1, 3], 1e-5)


def test_missing_ends_are_no_part_of_the_process():
    states = [normal([0, 1], [2, 1]), normal([2, 0], [1, 3])]
    source = DenseHMM(states, EDGES.copy(), START.copy()).double()
    expected = source.log_probability(BATCH) + np.log(2)
    np.testing.assert_allclose(ph.from_pomegranate(source).log_prob(BATCH), expected, atol=1e-6)
    edges = [[states[i], states[j], EDGES[i, j]] for i in range(2) for j in range(2)]
    sparse = ph.from_pomegranate(SparseHMM(states, edges, START.copy()))
    np.testing.assert_allclose(sparse.log_prob(BATCH), expected, atol=1e-5)


def test_learned_ends_are_dropped_only_on_request():
    states = [poisson(1, 2), poisson(4, 0.5)]
    source = DenseHMM(states, EDGES * [[0.9], [0.7]], START.copy(), np.array([0.1, 0.3])).double()
    with pytest.raises(ph.InputError, match=r"sequences end.*drop_ends=True.*bins=8"):
        ph.from_pomegranate(source)
    ours = ph.from_pomegranate(source, drop_ends=True)
    np.testing.assert_allclose(ours.log_prob(BATCH), endless(states).log_probability(BATCH), rtol=1e-12)


def test_mixtures_of_poissons_come_in_through_bins():
    source = endless(
        [GeneralMixtureModel([poisson(1, 2), poisson(3, 1)], np.array([0.3, 0.7])), poisson(4, 1)]
    )
    with pytest.raises(ph.InputError, match=r"mixtures of Poissons.*bins=8"):
        ph.from_pomegranate(source)
    ours = ph.from_pomegranate(source, bins=[range(5)] * 2)
    np.testing.assert_allclose(ours.log_prob(ours.discretize(BATCH)), source.log_probability(BATCH), 1e-12)


@pytest.mark.parametrize(
    "channel",
    [
        {"kind": "bernoulli", "probabilities": [[0, 1e-9, 1], [0.9, 0.5, 0.2]]},
        {"kind": "poisson", "rates": [[0, 1, 2], [3, 1, 1]]},
    ],
)
def test_certain_values_go_out_without_nan(channel):
    ours = ph.VectorHMM(START, EDGES, channel)
    found = ph.to_pomegranate(ours).log_probability(torch.tensor(BITS * 1.0))
    np.testing.assert_allclose(found, ours.log_prob(BITS), rtol=1e-12)


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        ([LEVEL, {"kind": "categorical", "probabilities": EDGES}], "categories beside real numbers"),
        (
            [
                {"kind": "poisson", "rates": EDGES},
                {"kind": "gaussian", "means": EDGES, "covariances": [FULL] * 2},
            ],
            "Column 2 depends on another",
        ),
        ([LEVEL, {"kind": "gaussian", "means": [[1], [1]], "covariances": [0, 0]}], "Column 1 is constant"),
    ],
)
def test_what_pomegranate_cannot_express_is_refused(channels, message):
    with pytest.raises(ph.InputError, match=message):
        ph.to_pomegranate(ph.VectorHMM(START, EDGES, channels))
