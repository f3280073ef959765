import numpy as np
import pytest
from brute_force import all_strings, random_parameters, sum_over_paths
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.exact.statistics import exact_statistics
from psrf_hmm.state.base import as_state_function

HISTORIES = all_strings(2, 2)


def probability(string, start, transitions, emissions, ends):
    """Of a prefix or, if it closes with the code 2, of a whole string."""
    if string in ((), (2,)):
        return float(not string)
    if string[-1] == 2:
        return sum_over_paths(string[:-1], start, transitions, emissions, ends)
    return sum_over_paths(string, start, transitions, emissions)


@given(st.integers(0, 1000), st.booleans())
def test_every_matrix_agrees_with_enumeration(seed, terminates):
    parameters = random_parameters(seed, 2, 2, terminates)
    tests = all_strings(2, 2) + [(2,), (1, 2)] * terminates
    f = as_state_function(lambda history: [len(history), sum(history) - 0.5])
    exact = exact_statistics(ph.HMM(**parameters), f, tests, HISTORIES)

    def block(rows):
        return np.array([[probability(h + row, **parameters) for h in HISTORIES] for row in rows])

    operators, readout = exact.operator_sums(np.eye(len(tests)), np.eye(len(HISTORIES)))
    values = np.array([f(history) for history in HISTORIES]).T
    for ours, expected in [
        (exact.hankel.toarray(), block(tests)),
        (exact.first_tests, block(tests)[:, 0]),
        (operators, [block([(o, *test) for test in tests]) for o in range(2)]),
        (readout, block([(event,) for event in range(2 + terminates)])),
        (exact.feature_hankel.toarray(), values * block([()])),
        (exact.features.moments.toarray(), values * block([()]) @ values.T),
    ]:
        np.testing.assert_allclose(ours, expected, atol=1e-13, rtol=0)


def test_windows_begin_in_the_stationary_state(endless_hmm):
    exact = exact_statistics(endless_hmm, None, [(0,)], [()], stationary=True)
    assert exact.hankel[0, 0] == pytest.approx(0.4 * 0.5 + 0.6 * 0.1)
    assert exact.first_tests == pytest.approx([0.34])


def test_windows_of_a_cycle_average_its_phases():
    cycle = ph.HMM([1, 0], [[0, 1], [1, 0]], np.eye(2))
    exact = exact_statistics(cycle, None, [(0,), (1,)], [(0,), (1,), (0, 0)], stationary=True)
    np.testing.assert_allclose(exact.hankel.toarray(), [[0, 0.5, 0], [0.5, 0, 0]])
    with pytest.raises(InputError, match="probability 0"):
        exact_statistics(cycle, None, [(0,)], [(1,)])


def test_windows_of_sequences_that_end_are_those_of_a_large_sample(ending_hmm):
    events = ending_hmm.sample(50_000, random_state=0).events()
    exact = exact_statistics(ending_hmm, None, [(0,), (1,), (2,), (3,)], [()], stationary=True)
    np.testing.assert_allclose(exact.hankel.toarray()[:, 0], np.bincount(events) / len(events), atol=0.004)
