"""Binning data without a model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph


@given(st.integers(0, 1000), st.integers(2, 6), st.sampled_from([1e-9, 1.0, 1e9]))
def test_a_count_of_bins_cuts_as_pandas_does(seed, n_bins, scale):
    values = np.random.default_rng(seed).normal(size=60) * scale
    binned = ph.as_sequences(values, [45, 15], bins=n_bins)
    np.testing.assert_array_equal(binned.codes, pd.qcut(values, n_bins, labels=False))
    assert binned.lengths.tolist() == [45, 15]


def test_the_edges_bin_more_data_alike():
    X = np.random.default_rng(0).normal(size=(2, 50, 3))
    train = ph.as_sequences(list(X), bins=[3, None, [0]])
    edges = pickle.loads(pickle.dumps(train[[0]])).alphabet.edges
    again = ph.as_sequences(X[1], bins=edges, ids=["b"])
    assert (again.alphabet, again[0], again.ids) == (train.alphabet, train[1], ("b",))
    assert ph.NGram(1).fit(train).score(again) == pytest.approx(-50 * np.log(6), rel=0.05)


def test_edges_labels_gaps_and_ties():
    assert list(ph.as_sequences([-3.2, 0, None, 1.5], bins=[0, 1.5])) == [["<0", "[0, 1.5)", None, ">=1.5"]]
    with pytest.warns(ph.PsrfWarning, match="2 bins, not 4"):
        assert ph.as_sequences([0] * 9 + [1], bins=4, alphabet="ab")[0] == list("aaaaaaaaab")


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([0.5, np.inf], {"bins": 2}, "finite"),
        (["low", "high"], {"bins": 2}, "Give numbers"),
        (np.eye(3), {"bins": [2, 2]}, "each of the 3 features"),
        (np.eye(40), {"bins": 3}, "fewer bins"),
        ([1, 2], {"bins": []}, "at least one edge"),
        ([1, 2], {"bins": 2, "alphabet": "abc"}, "3 labels for 2 bins"),
    ],
)
def test_bad_input_is_refused(X, options, message):
    with pytest.raises(ph.InputError, match=message):
        ph.as_sequences(X, **options)
