"""Reading tables of numbers and categories, as a learner does."""

import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph
from psrf_hmm.sequences.vectors import read_rows

FRAME = pd.DataFrame({"size": [7, 2, None], "colour": ["red", None, "blue"]})


def test_text_becomes_categories_and_later_tables_are_matched_by_name():
    data = read_rows([FRAME, FRAME.iloc[:1, ::-1].assign(colour="green")])
    np.testing.assert_array_equal(data.rows, [[7, 2], [2, np.nan], [np.nan, 0], [7, 1]])
    assert (data.offsets.tolist(), data.names) == ([0, 3, 4], ("size", "colour"))
    assert data.labels == {1: ("blue", "green", "red")}


def test_numbers_become_categories_on_request_and_the_caller_s_array_stays():
    X = np.array([[7.0], [2], [np.nan]])
    data = read_rows(X, [1, 0, 2]).with_categories([0])
    np.testing.assert_array_equal(data.rows[:, 0], [1, 0, np.nan])
    assert (data.labels, data.offsets.tolist(), X[0, 0]) == ({0: (2, 7)}, [0, 1, 1, 3], 7)


def test_a_masked_value_is_missing():
    np.testing.assert_array_equal(read_rows(np.ma.masked_equal([[1, 2]], 2)).rows, [[1, np.nan]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([FRAME, FRAME.assign(more=1)], r"X\[1\] has shape \(3, 3\)"),
        (FRAME.set_axis(["a", "a"], axis=1), "2 columns named 'a'"),
        (FRAME.assign(size=[1.5, "n/a", 2]), "both numbers and text, such as 'n/a'"),
        (FRAME.assign(size=pd.date_range("2020", periods=3)), "'size' of X holds Timestamp"),
    ],
)
def test_a_doubtful_table_is_refused(X, message):
    with pytest.raises(ph.InputError, match=message):
        read_rows(X)


@pytest.mark.parametrize("wrap", [lambda X: X, lambda X: [X], lambda X: {"a": X}])
def test_symbols_are_not_read_as_rows(wrap):
    rows = np.random.default_rng(0).normal(size=(100, 1))
    binned = wrap(ph.as_sequences(rows, [50, 50], bins=4, alphabet=range(4)))
    hmm = ph.VectorHMM([1], [[1]], {"kind": "gaussian", "means": [[0] * 50], "covariances": [1]})
    fits = [learner.fit for learner in (ph.VectorBaumWelch(2), ph.SpectralKalman(), ph.KernelPSR())]
    for call in (*fits, hmm.log_prob, hmm.decode, hmm.forecast):
        with pytest.raises(ph.InputError, match="symbols or bins"):
            call(binned)
