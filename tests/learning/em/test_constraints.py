import numpy as np
import pytest
from brute_force import random_parameters
from em_by_enumeration import assert_close, tables, update_by_enumeration
from sklearn.base import clone

import psrf_hmm as ph

DATA = [[0, 1, 2], [2, None, 0, 0], [], [1]]


@pytest.fixture
def guess():
    parameters = random_parameters(0, 3, 3, True)
    return ph.HMM(**{**parameters, "start": parameters["start"] * 0.8}, empty=0.2)


def test_fixed_emissions(endless_hmm):
    learner = ph.BaumWelch(init=endless_hmm, fixed=["emissions"], prior=1, max_iter=1)
    model = clone(learner).fit([0, 0, 1, 2, 2, 2, 1, 0]).model_
    assert np.array_equal(model.emissions, endless_hmm.emissions)
    np.testing.assert_allclose(model.transitions, [[0.648754, 0.351246], [0.205743, 0.794257]], atol=1e-6)


@pytest.mark.parametrize(("place", "name"), list(enumerate(["start", "transitions", "emissions"])))
def test_one_part_stays_and_the_others_are_updated(guess, place, name):
    expected = update_by_enumeration(guess, DATA, np.ones(4), 0.5)
    expected[place] = tables(guess)[place]
    once = ph.BaumWelch(init=guess, fixed=name, prior=1.5, max_iter=1).fit(DATA)
    assert_close(tables(once.model_), expected, 1e-12)
    assert np.array_equal(getattr(ph.BaumWelch(init=guess, fixed=name).fit(DATA), name), getattr(guess, name))


def test_with_fixed_ends_the_moves_share_what_is_left(guess):
    moves = update_by_enumeration(guess, DATA, np.ones(4), 0.5)[1][:, :-1]
    model = ph.BaumWelch(init=guess, fixed=["ends"], prior=1.5, max_iter=1).fit(DATA).model_
    expected = moves / moves.sum(axis=1, keepdims=True) * (1 - guess.ends[:, None])
    assert_close([model.ends, model.transitions], [guess.ends, expected], 1e-12)


def test_a_state_that_always_ends_may_be_fixed():
    guess = ph.HMM([1, 0], [[0.5, 0.5], [0, 0]], np.eye(2), ends=[0, 1])
    model = ph.BaumWelch(init=guess, fixed="ends", prior=1).fit([[0, 0, 0, 1]]).model_
    np.testing.assert_allclose(model.transitions, [[2 / 3, 1 / 3], [0, 0]])


@pytest.mark.parametrize("fixed", ["ste", ["means"], ["ends"], True, [["start"]]], ids=str)
def test_an_unknown_part_is_refused(endless_hmm, fixed):
    with pytest.raises(ph.InputError, match="Choose among 'start', 'transitions', 'emissions'"):
        ph.BaumWelch(init=endless_hmm, fixed=fixed).fit(DATA)


def test_fixed_needs_a_model():
    with pytest.raises(ph.InputError, match="init, which is not a model"):
        ph.BaumWelch(2, fixed=["start"]).fit(DATA)


def test_bins_and_names_are_kept():
    guess = ph.BinnedHMM([0.5, 0.5], np.full((2, 2), 0.5), [[0.8, 0.2], [0.3, 0.7]], [[0]], states="xy")
    data = guess.discretize([-1.5, -0.2, 0.3, 2.0])
    model = ph.BaumWelch(init=guess).fit(data).model_
    assert model.discretize([-1.5, -0.2, 0.3, 2.0]) == data
    assert model.states == ("x", "y")
    with pytest.warns(ph.PsrfWarning, match="has no bins"):
        ph.BaumWelch(init=guess, alphabet=guess.alphabet_[::-1]).fit(data)
