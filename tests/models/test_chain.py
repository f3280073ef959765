import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph


def chain(start, transitions, **options):
    return ph.HMM(start, transitions, np.eye(len(start)), **options)


def test_the_long_run(endless_hmm):
    np.testing.assert_allclose(endless_hmm.stationary, [0.4, 0.6], rtol=1e-13)


@pytest.mark.parametrize(
    ("start", "transitions", "shares"),
    [
        ([1, 0, 0], [[0, 1, 0], [0, 0, 1], [1, 0, 0]], [1 / 3] * 3),
        ([0.3, 0.7], np.eye(2), [0.3, 0.7]),
        ([0.5, 0.5, 0], [[0.6, 0.1, 0.3], [0, 1, 0], [0, 0, 1]], [0, 0.625, 0.375]),
        ([1, 0], [[1, 1e-200], [3e-200, 1]], [0.75, 0.25]),
    ],
    ids=["a cycle", "two traps", "a transient state", "rare moves"],
)
def test_the_long_run_of_awkward_chains(start, transitions, shares):
    np.testing.assert_allclose(chain(start, transitions).stationary, shares, rtol=1e-12)


@given(st.integers(1, 6), st.integers(0, 999))
def test_the_long_run_is_the_limit_of_discounted_visits(k, seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 4, (k + 1, k)) * (rng.random((k + 1, k)) < 0.2)
    weights[np.arange(k + 1), rng.integers(k, size=k + 1)] += 1
    rows = weights / weights.sum(axis=1, keepdims=True)
    visits = np.linalg.solve(np.eye(k) - (1 - 1e-9) * rows[1:].T, rows[0])
    np.testing.assert_allclose(chain(rows[0], rows[1:]).stationary, visits / visits.sum(), atol=1e-5)


def test_a_model_that_ends_gives_the_share_of_all_symbols(ending_hmm):
    hmm = chain(ending_hmm.start / 2, ending_hmm.transitions, ends=ending_hmm.ends, empty=0.5)
    visits = np.linalg.solve(np.eye(2) - hmm.transitions.T, hmm.start)
    np.testing.assert_allclose(hmm.stationary, visits / visits.sum(), rtol=1e-12)
    with pytest.raises(ph.InputError, match="only the empty sequence"):
        _ = chain([0], [[0]], ends=[1], empty=1).stationary


def test_names_are_kept(tmp_path):
    names = ("rain", ("sun", 2))
    hmm = chain([0.5, 0.5], np.full((2, 2), 0.5), states=names)
    binned = ph.BinnedHMM(hmm.start, hmm.transitions, hmm.emissions, [[0]], states=names)
    assert hmm.decode([1, 0]).states.tolist() == [1, 0]
    for model in (hmm, binned):
        model.save(tmp_path / "named.psrf")
        assert ph.load(tmp_path / "named.psrf").states == names
        assert pickle.loads(pickle.dumps(model)).states == ph.to_hmm(model, 2).states == names


def test_a_model_without_names_saves_no_field_for_them(endless_hmm, tmp_path):
    endless_hmm.save(tmp_path / "plain.psrf")
    with zipfile.ZipFile(tmp_path / "plain.psrf") as archive:
        assert b"states" not in archive.read("psrf-hmm.json")
    assert ph.load(tmp_path / "plain.psrf").states == (0, 1)


@pytest.mark.parametrize("names", [["a"], ["a", "a"], ["a", None], 2, [[0], [1]]], ids=str)
def test_bad_names_are_refused(names):
    with pytest.raises(ph.InputError, match=r"^states .* name for each"):
        chain([1, 0], np.eye(2), states=names)
