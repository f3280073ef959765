import itertools

import numpy as np
import pytest
from scipy.stats import multivariate_normal, poisson

import psrf_hmm as ph
from psrf_hmm.models.emissions import Gaussian, Poisson

RNG = np.random.default_rng(0)
ROWS = np.column_stack([RNG.normal(0.5, 1, (9, 2)), RNG.poisson(2, 9)])
KNOWN = ["a", None, None, "b", None, "b", None, None, None]
MEANS, RATES = np.array([[0.0, 0.2], [1.0, 0.7]]), np.array([[1.0], [3.0]])
COVARIANCES = np.array([[[1, 0.3], [0.3, 2]], [[1.5, -0.2], [-0.2, 1]]])


def guess(transitions=((0.7, 0.3), (0.2, 0.8))):
    channels = [Gaussian([0, 1], MEANS, COVARIANCES, "full"), Poisson([2], RATES)]
    return ph.VectorHMM([0.6, 0.4], transitions, channels, states="ab")


def enumerated(model):
    """Return the posteriors of the rows and the expected moves, over the paths that agree with KNOWN."""
    normals = [multivariate_normal(*pair).pdf(ROWS[:, :2]) for pair in zip(MEANS, COVARIANCES, strict=True)]
    likelihoods = np.array(normals) * poisson(RATES).pmf(ROWS[:, 2])
    paths = np.array(list(itertools.product(*([0, 1] if s is None else ["ab".index(s)] for s in KNOWN))))
    joint = model.start[paths[:, 0]] * model.transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    joint *= likelihoods[paths, np.arange(9)].prod(axis=1)
    visits, shares = np.eye(2)[paths], joint / joint.sum()
    moves = np.einsum("p,pti,ptj->ij", shares, visits[:, :-1], visits[:, 1:])
    return np.einsum("p,pti->ti", shares, visits), moves


@pytest.mark.parametrize("fixed", [None, "start", "transitions", "emissions", "means", "covariances"])
def test_an_update_matches_enumeration(fixed):
    start = guess()
    posteriors, moves = enumerated(start)
    shares = (posteriors / posteriors.sum(axis=0)).T
    means = start.means if fixed in ("means", "emissions") else shares @ ROWS
    offsets = (ROWS - means[:, None])[:, :, :2]
    scatter = np.einsum("kt,kti,ktj->kij", shares, offsets, offsets)
    model = ph.VectorBaumWelch(init=start, fixed=fixed, prior=1, max_iter=1).fit(ROWS, states=KNOWN).model_
    for actual, expected in [
        (model.start, start.start if fixed == "start" else posteriors[0]),
        (model.transitions, start.transitions if fixed == "transitions" else moves / moves.sum(1)[:, None]),
        (model.means, means),
        (model.covariances[:, :2, :2], COVARIANCES if fixed in ("covariances", "emissions") else scatter),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-9)
    assert model.states == ("a", "b")


def test_states_that_are_all_known_give_the_averages():
    states = np.array(list("xxyyyxxxy"))
    learner = ph.VectorBaumWelch(prior=1).fit([ROWS[:5], ROWS[5:]], states=[states[:5], states[5:]])
    np.testing.assert_allclose(learner.means, [ROWS[states == name].mean(axis=0) for name in "xy"])
    np.testing.assert_allclose(learner.transitions, [[0.6, 0.4], [0, 1]], atol=1e-12)
    np.testing.assert_allclose(learner.stationary, [0, 1], atol=1e-12)


@pytest.mark.parametrize("emissions", ["gaussian", "poisson"])
def test_a_few_known_rows_name_the_right_states_and_leave_one_unnamed(emissions):
    levels = np.tile(np.repeat([2, 12, 30], 50), 4)
    states = np.full(600, None)
    states[[110, 270]], states[[10, 320]] = "high", "low"
    rows = np.random.default_rng(0).poisson(levels)
    model = ph.VectorBaumWelch(3, emissions).fit(rows, states=states).model_
    assert model.states == ("high", "low", "unnamed 1")
    np.testing.assert_allclose(model.means[:, 0], [30, 2, 12], atol=1)


@pytest.mark.parametrize(
    ("options", "states", "message"),
    [
        ({"fixed": "means"}, None, "init, which is not a model"),
        ({"init": guess(), "fixed": "ends"}, None, "no parameter of this model"),
        ({}, KNOWN[1:], "states has length 8, but X has 9 steps"),
        ({"init": guess(np.eye(2))}, KNOWN, "with its known states"),
    ],
)
def test_bad_constraints_are_refused(options, states, message):
    with pytest.raises(ph.InputError, match=message):
        ph.VectorBaumWelch(**options).fit(ROWS, states=states)
