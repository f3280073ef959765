import pickle

import numpy as np
import pytest
from brute_force import random_parameters, sum_over_paths
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import psrf_hmm as ph
from psrf_hmm import state
from psrf_hmm.state.base import as_state_function, evaluate

PARAMETERS = random_parameters(0, 3, 3)
HMM = ph.HMM(**PARAMETERS, alphabet="abc")
ENDING = ph.HMM(**random_parameters(1, 2, 3, terminates=True), alphabet="cab")
ALTERNATING = ph.HMM([1, 0], [[0, 1], [1, 0]], np.eye(2), alphabet="ab")


class Balance(ph.StateFunction):
    def initial(self):
        return 0

    def update(self, state, symbol):
        return state + {"a": 1, "b": -1, "c": 0}[symbol]

    def value(self, state):
        return [state, 1]


class CountOfA(state.Position):
    def update(self, state, symbol):
        return state + (symbol == "a")


FUNCTIONS = [
    state.Constant(),
    state.LastSymbols(1),
    state.LastSymbols(3, alphabet="cdba"),
    state.Position(),
    state.RunLength(),
    state.RunLength(2),
    state.RunningMean([1, -2, None], powers=(0, 1, 3)),
    state.RunningMean({"c": (1, None), "a": (2, 3), "b": None}, powers=(1, 2)),
    state.Partition(len),
    state.Predictions(HMM, ["a", "cb", ""]),
    state.Predictions(ENDING, ["a", "cb"]),
    state.Belief(ENDING),
    state.Belief(ALTERNATING),
    state.Belief(HMM) + state.LastSymbols(2) + state.RunningMean([1, 2, 3]) + state.RunLength(3),
    len + state.Position(2) + Balance(),
    CountOfA(3),
]
ROWS = st.lists(st.lists(st.sampled_from(["a", "b", "c", None]), max_size=15), min_size=1, max_size=4)


@pytest.mark.parametrize("f", FUNCTIONS, ids=repr)
@given(training=ROWS, rows=ROWS)
def test_bulk_equals_stepwise_in_any_column_order(f, training, rows):
    bound = f.bind(ph.as_sequences([[], *training], alphabet="abc"))
    stepwise = [bound(row[:t]) for row in [[], *rows] for t in range(len(row) + 1)]
    bulk = evaluate(bound, ph.as_sequences([[], *rows], alphabet="bca"))
    np.testing.assert_allclose(bulk.toarray(), stepwise, atol=1e-12)


@pytest.mark.parametrize("f", FUNCTIONS, ids=repr)
def test_binding_leaves_f_alone_and_copies_agree(f):
    before = pickle.dumps(f)
    bound = f.bind(["abcab", "cc"])
    assert pickle.dumps(f) == before
    for copy in (clone(bound), pickle.loads(pickle.dumps(bound)), bound.bind(["aaaaaaaaaabc"])):
        np.testing.assert_array_equal(copy("abb"), bound("abb"))


def test_predictions_are_conditional_probabilities():
    expected = sum_over_paths([0, 2, 2, 1], **PARAMETERS) / sum_over_paths([0, 2], **PARAMETERS)
    assert state.Predictions(HMM, ["cb"])("ac") == pytest.approx([expected])


def test_predictions_of_a_model_without_operators():
    model = ph.NGram(2).fit(["abcabb", "cab"])
    expected = np.exp(np.diff(model.log_prob(["ca", "cabb"])))
    assert state.Predictions(model, ["bb"])("ca") == pytest.approx(expected)


def test_belief_is_about_the_state_that_emits_next(endless_hmm):
    assert state.Belief(endless_hmm)([0]) == pytest.approx(np.array([15, 2]) / 17 @ [[0.7, 0.3], [0.2, 0.8]])


def test_documented_columns():
    assert state.LastSymbols(2, alphabet="ab")("b").argmax() == 2 * 3 + 1
    assert state.Position().bind(["abab", "ab"]).cap == 3
    assert state.Partition(len, cells=[1, 0])("abc").tolist() == [0, 0, 1]
    assert state.Partition(len, cells=[1, 0]) != state.Partition(len, cells=[0, 1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda history: np.nan if history == ("a", "b") else 0, r"NaN for the history \('a', 'b'\)"),
        (lambda history: [0] * (1 + len(history)), "same length"),
        (lambda history: "1", "Partition"),
        (lambda history: None, "None"),
        (lambda history: history[-1] == "a", "empty history"),
    ],
)
def test_a_faulty_f_is_explained(function, message):
    with pytest.raises(ph.StateFunctionError, match=message):
        evaluate(as_state_function(function), ph.as_sequences(["bb", "abb"]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: state.LastSymbols(0), "at least 1"),
        (lambda: state.LastSymbols(100), "columns"),
        (lambda: state.LastSymbols(1)("a"), "bind"),
        (lambda: state.RunningMean([1, 2]).bind("abc"), "3 labels"),
        (lambda: state.RunningMean({"a": 1}).values("ab"), "'b'"),
        (lambda: state.Predictions(HMM, []), "empty"),
        (lambda: state.Belief(HMM).bind([0, 1]), "none of the data"),
        (lambda: as_state_function(state.Position), "instance"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises((ph.InputError, ph.InputTypeError), match=message):
        make()
