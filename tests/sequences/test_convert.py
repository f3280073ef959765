import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import psrf_hmm as ph
from psrf_hmm.sequences.convert import as_history, as_strings

RAGGED = [[5, 7, 5], [], [9]]
TABLE = [[5, 7, 5], [9, 9, 7]]
NAN = float("nan")


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        (RAGGED, RAGGED),
        (tuple(map(tuple, RAGGED)), RAGGED),
        (pd.Series(RAGGED, index=[3, 1, 2]), RAGGED),
        ((iter(row) for row in RAGGED), RAGGED),
        ([np.array(row) for row in RAGGED], RAGGED),
        ([np.array(row, int).reshape(-1, 1) for row in RAGGED], RAGGED),
        ([[[label] for label in row] for row in RAGGED], RAGGED),
        ([pd.Series(row) for row in TABLE], TABLE),
        (["aba", "", "c"], [["a", "b", "a"], [], ["c"]]),
        ("a😀", [["a", "😀"]]),
        ([5, 7, 5], [[5, 7, 5]]),
        (np.array([5.0, NAN, 7.0]), [[5, None, 7]]),
        (np.array([[5], [7]]), [[5, 7]]),
        (pd.Series([5, None, 7], dtype="Int64"), [[5, None, 7]]),
        (np.ma.masked_equal([5, 0, 7], 0), [[5, None, 7]]),
        (np.array(TABLE), TABLE),
        (np.asfortranarray(TABLE, np.int8), TABLE),
        (np.array(TABLE)[:, :, None], TABLE),
        (pd.DataFrame(TABLE), TABLE),
        (pd.DataFrame([[5, 7, 5], [NAN] * 3, [9, NAN, NAN]]), RAGGED),
        (pd.DataFrame([["a", None, "b"], ["b", "", ""]]), [["a", None, "b"], ["b"]]),
        (pd.DataFrame([["a", "b"], ["b", pd.NA]], dtype="string"), [["a", "b"], ["b"]]),
        (np.array([["up", "down"], ["up", ""]]), [["up", "down"], ["up"]]),
        ([[1, None], [NAN, 1.0]], [[1, None], [None, 1]]),
        ([[(1, "a"), (2, "b")]], [[(1, "a"), (2, "b")]]),
        ([np.array([1, 2]), np.array(["a"])], [[1, 2], ["a"]]),
        ([[-1, 2**70]], [[-1, 2**70]]),
        ([np.array(5), np.array(7)], [[5, 7]]),
        (list(np.array(["aba", "bb"])), [["a", "b", "a"], ["b", "b"]]),
        ([], []),
    ],
)
def test_forms(X, expected):
    assert list(ph.as_sequences(X)) == expected


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.DataFrame, lambda run: [[x] for x in run]])
@pytest.mark.parametrize("run", [[5, 7, 5, 9], ["up", "down", "up", "flat"]])
def test_flat_runs_with_lengths(form, run):
    assert list(ph.as_sequences(form(run), [3, 0, 1])) == [run[:3], [], run[3:]]


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[0], [1], [2]], {}, "hmmlearn"),
        (np.array(TABLE), {"lengths": [3, 3]}, "shape"),
        (TABLE, {"lengths": [3, 3]}, "several sequences"),
        ([0, 1, 2], {"lengths": [2, 2]}, "sum to 4"),
        ([0, 1, 2], {"lengths": [4, -1]}, "negative"),
        ([0, 1, 2], {"lengths": [1.5, 1.5]}, "whole"),
        ([[0.5, 1.0]], {}, "bins"),
        (np.array([0.5, 1.0]), {"alphabet": [0, 1]}, "bins"),
        (np.array([np.inf, 1.0]), {}, "inf"),
        (["home", "cart"], {"alphabet": ["home", "cart"]}, r"\[X\]"),
        ([[0, 7]], {"alphabet": [0, 1]}, "7"),
        ([[0, 1], 2], {}, "item 1"),
        (np.zeros((2, 3, 4)), {}, "argmax"),
        ([0, 1], {"alphabet": [0, 1, 0]}, "twice"),
        ([0, 1], {"alphabet": [0, 1, None]}, "gap"),
    ],
)
def test_refused_values(X, options, message):
    with pytest.raises(ph.InputError, match=message):
        ph.as_sequences(X, **options)


@pytest.mark.parametrize(
    "X", [None, 3, {1, 2}, {"a": [1]}, [{1, 2}], [[1, [2]]], csr_array(np.eye(2)), pd.DataFrame([[[1], [2]]])]
)
def test_refused_types(X):
    with pytest.raises(ph.InputTypeError):
        ph.as_sequences(X)


def test_a_path_points_to_the_reader(tmp_path):
    with pytest.raises(ph.InputTypeError, match="read_sequences"):
        ph.PSR().fit(tmp_path / "visits.txt")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.eye(3), "one-hot"),
        (["home", "cart", "pay"], "words"),
        (list("abab"), "words"),
        ("logs/visits.csv", "read_sequences"),
        (pd.DataFrame({"case": ["x", "x"], "activity": ["a", "b"]}), "event log"),
    ],
)
def test_doubtful_input_warns_at_the_caller(X, message):
    with pytest.warns(ph.PsrfWarning, match=message) as caught:
        ph.as_sequences(X)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "labels",
    [st.integers(-3, 300), st.integers(), st.text(max_size=2), st.booleans(), st.tuples(st.integers())],
)
@given(data=st.data())
def test_labels_come_back_and_the_alphabet_is_sorted(labels, data):
    rows = data.draw(st.lists(st.lists(labels | st.none(), min_size=2, max_size=5), max_size=4))
    with warnings.catch_warnings(action="ignore", category=ph.PsrfWarning):
        sequences = ph.as_sequences(rows)
    assert list(sequences) == rows
    assert sequences.alphabet == sorted({label for row in rows for label in row} - {None})


def test_the_callers_array_is_neither_shared_nor_frozen():
    X = np.array([[0, 1], [1, 1]], np.int32)
    sequences = ph.as_sequences(X, alphabet=[0, 1])
    X[:] = 0
    assert list(sequences) == [[0, 1], [1, 1]]


def test_a_history_is_one_sequence_and_tests_are_many():
    assert list(as_history(["up", "down"], ["down", "up"])) == [["up", "down"]]
    assert as_strings([[0], [1], []], [1, 0]) == [(1,), (0,), ()]
    with pytest.raises(ph.InputError, match="gap"):
        as_strings([[0, None]], [0])


@pytest.mark.parametrize("part", [float("nan"), np.float32("nan"), (1, float("nan"))])
def test_nan_inside_a_tuple_is_refused(part):
    with pytest.raises(ph.InputError, match="missing part"):
        ph.as_sequences([[(0, 1), (0, part), (1, 1)]])
