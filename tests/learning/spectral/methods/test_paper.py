"""The paper's algorithms against a dense transcription, on matrices counted one string at a time."""

from collections import Counter

import numpy as np
import pytest
from brute_force import all_strings, random_parameters
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import pinv, svd
from scipy.linalg import orth
from scipy.sparse import csr_array, random_array

import psrf_hmm as ph
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.counted.basis import Basis, hankel_statistics
from psrf_hmm.hankel.counted.windows import WindowShape, count_windows, feature_values
from psrf_hmm.hankel.exact.statistics import exact_statistics
from psrf_hmm.learning import subspaces
from psrf_hmm.learning.spectral.methods import algorithms
from psrf_hmm.learning.spectral.methods.paper import Matrices
from psrf_hmm.state import Predictions
from psrf_hmm.state.base import as_state_function

TRUTH = ph.HMM(**random_parameters(3, 4, 3))
SAMPLE = TRUTH.sample(2000, length=5, random_state=0)
COUNTS = Counter(tuple(sequence[:n]) for sequence in SAMPLE for n in range(6))
TESTS, HISTORIES = all_strings(3, 2, 1), all_strings(3, 2)
POSITIONS = 3  # counted in each sequence; our probabilities are shares of all of them
PROBES = [(), (1,), (0, 2), (2, 2, 1)]


def solve_svd(statistics, rank):
    P = Matrices.of(statistics, rank)
    return P.model(algorithms.algorithm_2(P, rank))


def solve_angles(statistics, rank, d, scale=100):
    return algorithms.angles_model(Matrices.of(statistics, rank), rank, d, scale)


def hand_made(history):
    return np.array([history[-1:] == (0,), 1 / (1 + sum(history)), len(history) / 2], float)


def nothing(history):
    return np.zeros(0)


def counted(f, tests=TESTS, histories=HISTORIES):
    values = None if f is nothing else feature_values(as_state_function(f), SAMPLE)
    windows = count_windows(SAMPLE, np.ones(len(SAMPLE)), WindowShape(2, 2, True), values)
    return hankel_statistics(windows, Basis(tests=tests, histories=histories), False)


def P(tests, histories=HISTORIES):
    return np.array([[COUNTS[h + t] / len(SAMPLE) for h in histories] for t in tests])


def P_f(f, histories=HISTORIES):
    return np.array([f(h) for h in histories]).T * P([()], histories)


def algorithm_1(f, U_T, U_f, T=TESTS, H=HISTORIES):
    inverse = pinv(np.vstack([U_T, U_f]).T @ np.vstack([P(T, H), P_f(f, H)]))
    B = [U_T.T @ P([(o, *t) for t in T], H) @ inverse for o in range(3)]
    return U_T.T @ P(T, [()])[:, 0], B, P([(0,), (1,), (2,)], H) @ inverse, U_f


def algorithm_2(f, k):
    U = svd(np.vstack([P(TESTS), P_f(f)]))[0]
    return algorithm_1(f, U[: len(TESTS), :k], U[len(TESTS) :, :k])


def algorithm_3(f, k, d, scale):
    f_rows, test_rows = orth(P_f(f).T).T, orth((svd(P(TESTS))[0][:, :k].T @ P(TESTS)).T).T
    U = scale * (svd(test_rows @ f_rows.T)[2][:d] @ f_rows @ pinv(P_f(f))).T
    b, B, beta, U_f = algorithm_2(lambda h: U.T @ f(h), k)
    return b, B, beta, U @ U_f


def assert_same(model, f, parameters):
    """The two agree as long as the raw weights are positive, after which ours repairs its state."""
    start, B, beta, U_f = parameters
    for history in PROBES:
        b = start + U_f.T @ f(())
        for n, o in enumerate(history):
            if beta[o] @ b <= 0:
                history = history[:n]
                break
            b = B[o] @ b / (beta[o] @ b) + U_f.T @ f(history[: n + 1])
        np.testing.assert_allclose(model.raw_weights(history), beta @ b, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("f", "H"), [(nothing, [(), (0,)]), (hand_made, [(), (0,), (1,), (2,), (0, 1)])])
def test_equations_3_and_5(f, H):
    T = [(0,), (1, 2)]
    identity = np.eye(len(H))  # Eq. 7
    P = Matrices.of(counted(f, T, H), len(H))
    assert_same(
        algorithms.solve_block(P, *map(np.arange, (2, len(H) - 2, len(H)))),
        f,
        algorithm_1(f, identity[:2], identity[2:], T, H),
    )


@given(st.integers(0, 1000), st.integers(1, 4))
def test_algorithm_1(seed, k):
    U_T, U_f = np.split(np.random.default_rng(seed).normal(size=(15, k)), [12])
    P = Matrices.of(counted(hand_made), k)
    model = P.model(algorithms.algorithm_1(P, U_T, U_f))
    assert_same(model, hand_made, algorithm_1(hand_made, U_T, U_f))


@pytest.mark.parametrize("k", [1, 3, 5])
@pytest.mark.parametrize("f", [nothing, hand_made])
def test_algorithm_2(f, k):
    assert_same(solve_svd(counted(f), k), f, algorithm_2(f, k))


@pytest.mark.parametrize("scale", [0.1, 100])
@pytest.mark.parametrize(("k", "d"), [(3, 0), (3, 1), (4, 2), (3, 3)])
def test_algorithm_3(k, d, scale):
    model = solve_angles(counted(hand_made), k, d, scale / POSITIONS)
    assert_same(model, hand_made, algorithm_3(hand_made, k, d, scale))


@given(st.integers(0, 1000), st.integers(3, 5))
def test_algorithm_3_is_invariant_to_transformations_of_f(seed, width):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(width, 3)) * 10.0 ** rng.integers(-3, 4, (width, 1))
    model = solve_angles(counted(lambda h: A @ hand_made(h)), 4, 2, 100 / POSITIONS)
    assert_same(model, hand_made, algorithm_3(hand_made, 4, 2, 100))


def mixed_statistics(seed):
    """rank(M) is 4, rank(f) is 4 and rank(f; M) is 2."""
    truth, other = (ph.HMM(**random_parameters(each, 4, 3)) for each in (seed, 5000))
    f = (Predictions(truth, [[0], [1]]) + Predictions(other, [[0], [1]])).bind(SAMPLE)
    return truth, exact_statistics(truth, f, TESTS, all_strings(3, 3))


def error(truth, model):
    return max(np.abs(truth.predict_next(h) - model.predict_next(h)).max() for h in [*PROBES, (0, 1) * 3])


@pytest.mark.parametrize("seed", range(4))
def test_theorems_3_and_4(seed):
    truth, exact = mixed_statistics(seed)
    assert error(truth, solve_svd(exact, 6)) < 1e-8 < error(truth, solve_svd(exact, 4))
    for scale in (0.01, 1, 100):
        assert error(truth, solve_angles(exact, 4, 2, scale)) < 1e-8
    assert error(truth, solve_angles(exact, 4, 3)) > 1e-8
    assert np.sum(algorithms.algorithm_3(Matrices.of(exact, 4), 4, 2, 1)[1] > 1 - 1e-10) == 2


def test_proposition_1():
    operators = solve_angles(mixed_statistics(0)[1], 4, 2, 1e6).operators
    assert np.abs(operators[:, :2]).max() < 1e-6 * np.abs(operators[:, 2:]).max()


def test_sparse_solvers_agree_with_dense_ones():
    rng = np.random.default_rng(0)
    matrix = csr_array(
        random_array((300, 900), density=0.02, random_state=rng).multiply(np.r_[1e5, np.ones(299)][:, None])
    )
    assert not subspaces.is_small(matrix)
    found = subspaces.leading_singular(matrix, 5)
    np.testing.assert_allclose(found.values, svd(matrix.toarray(), compute_uv=False)[:5], rtol=1e-8)
    targets = rng.normal(size=(900, 2))
    np.testing.assert_allclose(
        subspaces.row_combinations(matrix, targets), pinv(matrix.toarray()).T @ targets, atol=1e-8
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "svd", "rank": 14}, "support at most"),
        ({"method": "angles", "rank": 2, "n_relevant": 3}, "n_relevant is 3"),
        ({"method": "angles", "f_scale": 0.0}, "f_scale"),
        ({"projection": (np.eye(3), np.eye(3))}, "U_T has shape"),
        ({"projection": (np.eye(12), None)}, "U_f has shape"),
        ({"method": "direct", "rank": 2}, "at least 3"),
    ],
)
def test_settings_that_cannot_work(options, message):
    with pytest.raises(InputError, match=message):
        ph.PSRF(hand_made, tests=TESTS, history_length=2, statistics="prefixes", **options).fit(SAMPLE)
