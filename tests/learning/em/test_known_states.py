import numpy as np
import pandas as pd
import pytest
from brute_force import random_parameters
from em_by_enumeration import assert_close, tables, update_by_enumeration
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph

STEPS = st.tuples(st.sampled_from([0, 1, 2, None]), st.sampled_from([0, 1, 2, None, None]))
X, KNOWN = [[0, 0, 1], [1, 0]], [["a", "b", None], ["b", "a"]]
STICKY = np.full((3, 3), 0.05) + 0.85 * np.eye(3)


def draw(emissions, length, seed):
    """Return symbols and the hidden states that emitted them."""
    states = ph.HMM(np.ones(3) / 3, STICKY, np.eye(3)).sample(1, length=length, random_state=seed).codes
    draws = np.random.default_rng(seed).random((length, 1))
    return (draws > np.cumsum(emissions, axis=1)[states]).sum(axis=1), states


def test_known_states():
    data = [[0, 0, 1], [0, 1, 1]]
    model = ph.BaumWelch(prior=1).fit(data, states=data).model_
    assert_close(tables(model), [[1, 0], [[1 / 3, 2 / 3], [0, 1]], np.eye(2)], 1e-12)


@given(st.lists(st.lists(STEPS, max_size=4), max_size=5), st.booleans(), st.integers(0, 99))
def test_an_update_matches_enumeration(steps, terminates, seed):
    steps = [[(0, None), (1, 2), (2, None)], *steps]
    data, states = ([[step[part] for step in sequence] for sequence in steps] for part in (0, 1))
    weights = np.random.default_rng(seed).choice([0, 0.3, 2], len(data)) + np.eye(len(data))[0]
    parameters, empty = random_parameters(seed, 3, 3, terminates), 0.2 * terminates
    start = ph.HMM(**{**parameters, "start": parameters["start"] * (1 - empty)}, empty=empty)
    learner = ph.BaumWelch(init=start, prior=1.2, max_iter=1).fit(data, sample_weight=weights, states=states)
    assert_close(tables(learner.model_), update_by_enumeration(start, data, weights, 0.2, states), 1e-12)


def test_a_fit_from_no_model_is_a_fixed_point_of_enumeration():
    data = [[0, 0, 1, None], [1, 1, 0], [], [2, 0, 2, 1], [2, 2]]
    states, weights = [[0, None, 1, 1], [None, 1, 0], [], None, [0, None]], [1, 2, 1, 0.5, 1]
    learner = ph.BaumWelch(prior=1.5, tol=1e-13, max_iter=999, terminates=True)
    model = learner.fit(data, sample_weight=weights, states=states).model_
    assert_close(tables(model), update_by_enumeration(model, data, weights, 0.5, states), 1e-8)


@pytest.mark.parametrize(
    "states",
    [
        ["a", "b", None, "b", "a"],
        np.array([["a"], ["b"], [""], ["b"], ["a"]]),
        pd.Series(["a", "b", pd.NA, "b", "a"], dtype="category"),
        pd.DataFrame([["a", "b", None], ["b", "a", None]]),
        [np.array([0, 1, np.nan]), np.array([1.0, 0])],
        [("a", "b", None), "ba"],
        ph.as_sequences(KNOWN, alphabet="abz"),
    ],
    ids=["flat", "column", "series", "table", "arrays", "tuple and string", "Sequences"],
)
def test_every_form_gives_the_same_model(states):
    expected = tables(ph.BaumWelch().fit(X, states=KNOWN).model_)
    assert_close(tables(ph.BaumWelch().fit(X, states=states).model_), expected, 0)
    assert_close(
        tables(ph.BaumWelch().fit([[0], [0], [1], [1], [0]], [3, 2], states=states).model_), expected, 0
    )


def test_no_known_state_is_as_no_states():
    expected = tables(ph.BaumWelch(2).fit(X).model_)
    assert_close(tables(ph.BaumWelch(2).fit(X, states=[None, None]).model_), expected, 0)


@pytest.mark.parametrize(
    ("options", "states", "names"),
    [
        ({}, KNOWN, ("a", "b")),
        ({"n_states": 3}, KNOWN, ("a", "b", "unnamed 1")),
        ({"states": "cba"}, KNOWN, ("c", "b", "a")),
        ({"states": "xy"}, None, ("x", "y")),
        ({"n_states": 3}, [[2, 2, None], [0, 2]], (0, 1, 2)),
        (
            {"init": ph.HMM([0.5, 0.5], np.full((2, 2), 0.5), np.full((2, 2), 0.5)), "states": "ba"},
            KNOWN,
            ("b", "a"),
        ),
    ],
)
def test_names(options, states, names):
    assert ph.BaumWelch(**options).fit(X, states=states).model_.states == names


@pytest.mark.parametrize("seed", range(4))
def test_a_few_known_steps_name_the_right_states_and_leave_one_unnamed(seed):
    emissions = np.full((3, 3), 0.05) + 0.85 * np.eye(3)
    symbols, path = draw(emissions, 3000, seed)
    states = np.full(3000, None)
    states[np.flatnonzero(path == 2)[::200]], states[np.flatnonzero(path == 0)[::200]] = "a", "b"
    model = ph.BaumWelch(3, random_state=seed).fit(symbols, states=states).model_
    np.testing.assert_allclose(model.emissions, emissions[[2, 0, 1]], atol=0.06)


def test_named_states_win_over_those_that_the_symbols_suggest():
    """The symbols tell a sticky chain plainly, but the names mark another feature of them."""
    rng = np.random.default_rng(0)
    feature = rng.integers(2, size=2000)
    symbols = 2 * (np.arange(2000) // 50 % 2) + feature
    model = ph.BaumWelch().fit(symbols, states=np.where(rng.random(2000) < 0.5, feature, np.nan)).model_
    np.testing.assert_allclose(model.emissions, [[0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5]], atol=0.05)


ONE_WAY = ph.HMM([1, 0], [[0.5, 0.5], [0, 1]], np.full((2, 2), 0.5), states="ab")


@pytest.mark.parametrize(
    ("options", "states", "message"),
    [
        ({}, [["a", "b"], ["b", "a", "a"]], "Sequence 0 has 2 steps in states, but 3 in X"),
        ({}, ["a", "b", "a"], "states has length 3, but X has 5 steps"),
        ({}, np.zeros((2, 3)), "Sequence 1 has 3 steps in states, but 2 in X"),
        ({}, np.zeros((5, 2)), r"states has shape \(5, 2\)"),
        ({}, [0.5] * 5, "not fractions"),
        ({}, ["a", None, None, None, None], "Give n_states"),
        ({"n_states": 1}, KNOWN, "names 2 states, and n_states is 1"),
        ({"states": "ac"}, KNOWN, "holds 'b', but the states are called"),
        ({"states": KNOWN}, None, r"goes to fit\(X, states=\)"),
        ({"init": ONE_WAY}, KNOWN, "probability 0 to a training sequence with its known states"),
        ({"init": ONE_WAY, "states": "ba"}, KNOWN, "init calls them"),
    ],
)
def test_bad_states_are_refused(options, states, message):
    with pytest.raises(ph.InputError, match=message):
        ph.BaumWelch(**options).fit(X, states=states)


def test_minus_one_is_a_name_with_a_warning():
    with pytest.warns(ph.PsrfWarning, match="Write None or NaN"):
        ph.BaumWelch().fit(X, states=[0, -1, 1, 1, 0])
    assert ph.BaumWelch(states=[-1, 0, 1]).fit(X, states=[0, -1, 1, 1, 0]).n_states_ == 3
