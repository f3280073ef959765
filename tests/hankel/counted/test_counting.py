"""Counted statistics against a literal count over every position."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.hankel.counted.basis import Basis, hankel_statistics
from psrf_hmm.hankel.counted.windows import WindowShape, count_windows, feature_values

END = 3
data = st.lists(st.lists(st.sampled_from([0, 0, 1, 1, 2, None]), max_size=9), min_size=1, max_size=6)


def words(lengths):
    return [word for length in lengths for word in product(range(3), repeat=length)]


def f(history):
    return [len(history) % 3, history.count(0), 1]


def usable_positions(rows, weights, shape, with_ends):
    for row, weight in zip(rows, weights, strict=True):
        for t in range(len(row) + 1):
            future = (*row[t:], END)[: shape.test + 1]
            if (
                None not in future
                and (with_ends or END not in future)
                and not (shape.prefixes and t > shape.history)
            ):
                yield tuple(row[:t]), future, weight


@settings(max_examples=60, deadline=None, derandomize=True)
@given(data, st.booleans(), st.booleans())
def test_given_bases_match_a_literal_count(rows, with_ends, prefixes):
    shape, weights = WindowShape(2, 2, prefixes), np.arange(1.0, len(rows) + 1)
    tests, histories = words([1, 2]) + [(END,), (1, END)] * with_ends, words([0, 1, 2])
    sequences = ph.as_sequences([np.array(row, object).reshape(-1, 1) for row in rows], alphabet=range(3))
    bound = ph.state.base.as_state_function(f).bind(sequences)
    counted = count_windows(sequences, weights, shape, feature_values(bound, sequences))
    statistics = hankel_statistics(counted, Basis(tests=tests, histories=histories), with_ends)
    positions = list(usable_positions(rows, weights, shape, with_ends))
    if not positions:
        assert statistics is None
        return

    def starts(future):
        return np.array([future[: len(test)] == test for test in tests], float)

    hankel, with_f, moments = (
        np.zeros((len(tests), len(histories))),
        np.zeros((3, len(histories))),
        np.zeros((3, 3)),
    )
    operators = np.zeros((3, *hankel.shape))
    for past, future, weight in positions:
        x = weight * np.array([(past if prefixes else past[len(past) - len(h) :]) == h for h in histories])
        value = np.array(f(tuple(symbol for symbol in past if symbol is not None)))
        hankel += np.outer(starts(future), x)
        with_f += np.outer(value, x)
        moments += weight * np.outer(value, value)
        if future[0] != END:
            operators[future[0]] += np.outer(starts(future[1:]), x)
    columns = statistics.features.columns
    np.testing.assert_allclose(statistics.hankel.toarray(), hankel)
    np.testing.assert_allclose(statistics.feature_hankel.toarray(), with_f[columns])
    np.testing.assert_allclose(statistics.features.moments.toarray(), moments[np.ix_(columns, columns)])
    np.testing.assert_allclose(
        statistics.operator_sums(np.eye(len(tests)), np.eye(len(histories)))[0], operators
    )


def test_the_frequent_basis_keeps_single_symbols_and_frequent_strings():
    sequences = ph.as_sequences(["ab" * 20 + "cab"])
    statistics = hankel_statistics(count_windows(sequences, np.ones(1), WindowShape(2, 2)), Basis(5), False)
    assert statistics.test_nesting.lengths.tolist() == [1, 1, 1, 2, 2]  # a, b, c, ab, ba
    assert statistics.test_nesting.stems.tolist() == [-1, -1, -1, 0, 1]
    assert statistics.history_nesting.lengths.tolist() == [1, 1, 1, 2, 2]  # the start, a, b, ab, ba
    assert (statistics.weights @ statistics.tests).tolist() == [20, 20, 1, 20, 19]


@pytest.mark.parametrize("n_symbols", [2, 5000])
def test_windows_too_long_for_one_key_stay_distinct(n_symbols):
    codes = np.tile(np.random.default_rng(0).integers(n_symbols, size=150), 2)
    counted = count_windows(ph.Sequences(codes, [0, 300], range(n_symbols)), np.ones(1), WindowShape(40, 9))
    padded = [-3] * 40 + codes.tolist() + [-2] * 10
    windows, counts = np.unique([padded[t : t + 50] for t in range(301)], axis=0, return_counts=True)
    found = dict(zip(map(tuple, counted.tokens), counted.counts, strict=True))
    assert found == dict(zip(map(tuple, windows), counts, strict=True))
