"""The kernels whose code depends on how many states or rows fill a vector, against plain NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import psrf_hmm as ph
from psrf_hmm.arrays import normalised_rows
from psrf_hmm.kernels.hmm.likelihoods import fill_rows
from psrf_hmm.models.emissions import Gaussian, Poisson

SEEDS, ROWS = st.integers(0, 10**6), st.integers(1, 100)


@given(SEEDS, ROWS, st.integers(1, 5))
def test_rows_of_likelihoods_are_exact_to_rounding(seed, n, k):
    rng = np.random.default_rng(seed)
    logs = np.where(rng.random((k, n)) < 0.2, -np.inf, rng.uniform(-690, 0, (k, n)))
    rows, peaks = np.full((n + 8, k), np.nan), np.empty((1, n))
    fill_rows(logs, False, rows, peaks)
    assert_array_equal(peaks[0], np.nan_to_num(logs.max(axis=0), neginf=0))
    assert_allclose(rows[:n], np.exp(logs - peaks).T, 1e-15)
    assert np.isfinite(rows).all()


@given(SEEDS, ROWS, st.integers(1, 6), st.booleans())
def test_gaussian_densities_far_from_zero_and_with_gaps(seed, n, d, is_full):
    rng = np.random.default_rng(seed)
    roots, means = rng.normal(size=(2, d, 2 * d)), 1e9 + rng.normal(size=(2, d))
    matrices = roots @ roots.mT * (1.0 if is_full else np.eye(d))
    rows = np.where(rng.random((n, d)) < 0.1 * rng.integers(2), np.nan, 1e9 + rng.normal(size=(n, d)))
    found = Gaussian(None, means, matrices if is_full else matrices.diagonal(0, 1, 2)).log_likelihoods(rows)
    for state, step in [(0, 0), (1, n // 2), (0, n - 1), (1, n - 1)]:
        seen = ~np.isnan(rows[step])
        given = rows[step, seen], means[state, seen], matrices[state][seen][:, seen]
        expected = stats.multivariate_normal.logpdf(*given) if seen.any() else 0.0
        assert found[state, step] == pytest.approx(expected, rel=1e-9)


@given(SEEDS, ROWS, st.integers(1, 4))
def test_poisson_densities_with_large_counts_gaps_and_rates_of_zero(seed, n, d):
    rng = np.random.default_rng(seed)
    rates, rows = rng.choice([0, 0.3, 1000], (3, d)), rng.choice([0, 1, 7, 1023, 1024, 10**6, np.nan], (n, d))
    expected = np.nansum(np.where(np.isnan(rows), 0, stats.poisson.logpmf(rows, rates[:, None])), axis=2)
    assert_allclose(Poisson(None, rates).log_likelihoods(rows), expected, 1e-11)


def test_a_refused_count_is_named_by_its_own_row():
    rows = np.ones((50_000, 2))
    rows[7, 0], rows[40_000, 1] = np.nan, -3
    with pytest.raises(ValueError, match="Column 1 holds -3 in row 40000"):
        ph.VectorHMM([1], [[1]], {"kind": "poisson", "rates": [[1, 1]]}).score(rows)


@pytest.mark.parametrize("k", [*range(1, 11), 17, 25])
def test_paths_and_posteriors_of_neighbouring_sequences(k):
    rng, lengths = np.random.default_rng(k), [3, 300, 1, 20, 21]
    # So few different chances make many paths tie.
    start, moves, emits = (normalised_rows(rng.integers(1, 3, size) * 1.0) for size in (k, (k, k), (k, 3)))
    hmm, sequences = ph.HMM(start, moves, emits), [rng.integers(0, 3, n) for n in lengths]
    paths, posteriors = [], []
    for symbols in sequences:
        scores = [np.log(start) + np.log(emits)[:, symbols[0]]]
        forward, backward = [start * emits[:, symbols[0]]], [np.ones(k)]
        for symbol, mirrored in zip(symbols[1:], symbols[:0:-1], strict=True):
            scores.append((scores[-1][:, None] + np.log(moves)).max(axis=0) + np.log(emits)[:, symbol])
            forward.append(normalised_rows(forward[-1] @ moves * emits[:, symbol]))
            backward.append(normalised_rows(moves @ (emits[:, mirrored] * backward[-1])))
        path = [scores[-1].argmax()]
        for before in scores[-2::-1]:
            path.append((before + np.log(moves)[:, path[-1]]).argmax())
        paths += path[::-1]
        posteriors += list(normalised_rows(np.multiply(forward, backward[::-1])))
    assert_array_equal(hmm.decode(sequences).states, paths)
    assert_allclose(hmm.posteriors(sequences), posteriors, 1e-12)


def test_long_sequences_of_a_chain_that_never_forgets():
    """They are smoothed in one block, whose segments are too long to be sorted by 16 bits."""
    hmm = ph.HMM([0.3, 0.7], [[0, 1], [1, 0]], [[0.5, 0.5], [0.499, 0.501]])
    sequences = [np.random.default_rng(n).integers(0, 2, n) for n in (40_000, 66_000)]
    found = np.split(hmm.posteriors(sequences), [40_000])
    for symbols, posteriors in zip(sequences, found, strict=True):
        phases = (np.arange(len(symbols)) + np.arange(2)[:, None]) % 2
        logs = np.log(hmm.start) + np.log(hmm.emissions)[phases, symbols].sum(axis=1)
        assert_allclose(posteriors, normalised_rows(np.exp(logs - logs.max()))[phases.T], 1e-9)
