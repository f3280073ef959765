"""``PSRF()`` keeps the terms that generated the data, and is ``PSR()`` where there are none."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.errors import InputError

WINDOWS = {"history_length": 2, "test_length": 1}


def panel(n, seed=0):
    """People stay in their state, but for two months in which all move on to the next."""
    rng = np.random.default_rng(seed)
    moves = rng.random((n, 24)) < np.where(np.isin(np.arange(24), [9, 17]), 0.9, 0.05)
    return ((rng.integers(3, size=(n, 1)) + moves.cumsum(axis=1)) % 3).tolist()


def driven(n, seed=0):
    """An HMM whose symbol is often replaced by 0 when the input "load" is high."""
    rng = np.random.default_rng(seed)
    codes = ph.datasets.random_hmm(4, 5, random_state=1).sample(n, 20, random_state=seed).codes.reshape(n, 20)
    load, noise = rng.normal(size=(2, n, 20))
    codes = np.where(rng.random((n, 20)) < 0.7 * (load > 0), 0, codes)
    inputs = [pd.DataFrame({"noise": one, "load": other}) for one, other in zip(noise, load, strict=True)]
    return ph.as_sequences(codes.tolist(), inputs=inputs)


def test_it_finds_the_months_in_which_people_move():
    train, test = panel(300), panel(200, seed=1)
    model = ph.PSRF().fit(train)
    assert model.f_terms_[0] == "LastSymbols(1) * Position(cap=23)"
    entropy = (np.log(3) + 2 * 0.3251 + 21 * 0.1985) / 24
    assert model.log_loss(test) < entropy + 0.04 < ph.PSR().fit(train).log_loss(test)


def test_it_keeps_the_input_that_matters_and_saves_it(tmp_path):
    train, test = driven(300), driven(200, seed=1)
    model = ph.PSRF().fit(train)
    assert model.f_._input_names() == ("load",)
    assert model.log_loss(test) < ph.PSR().fit(train).log_loss(test) - 0.04
    model.save(tmp_path / "model.psrf")
    assert ph.load(tmp_path / "model.psrf").score(test) == pytest.approx(model.score(test))


@settings(max_examples=4, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), n_symbols=st.sampled_from([2, 12, 900]))
def test_with_useless_columns_it_is_the_plain_psr(seed, n_symbols):
    rng = np.random.default_rng(seed)
    attributes = {"age": rng.normal(size=80), "name": list(map(str, range(80))), "blank": [None] * 80}
    X = ph.as_sequences(rng.integers(n_symbols, size=(80, 20)).tolist(), attributes=attributes)
    model = ph.PSRF().fit(X)
    assert (model.f_, model.f_terms_) == (None, ())
    assert model.score(list(X)) == ph.PSR().fit(X).score(X)


@pytest.mark.parametrize("X", [["a"], ["ab"], ["ab", "b", ""], [["a", "b", None, "a"]] * 9], ids=str)
def test_tiny_data_gets_no_f(X):
    assert ph.PSRF().fit(X).f_ is None


@pytest.mark.parametrize("method", ["svd", "angles", "direct"])
def test_the_methods_of_the_paper_use_an_input_that_settles_the_symbol(method):
    codes = np.random.default_rng(0).integers(2, size=(60, 10))
    X = ph.as_sequences(codes.tolist(), inputs=list(codes[:, :, None]))
    model = ph.PSRF(method=method, **WINDOWS).fit(X)
    assert model.f_._input_names() == ("0",)
    assert model.log_loss(X) < 0.9 * np.log(2)


def test_chunks_and_merges_choose_as_fit_does():
    X = panel(300)
    whole = ph.PSRF(**WINDOWS).fit(X)
    first, second = (ph.PSRF(**WINDOWS).partial_fit(part) for part in (X[:2], X[2:]))
    assert first.f_ is None
    for model in (
        ph.PSRF(**WINDOWS).partial_fit(X[:2]).partial_fit(X[2:]),
        ph.PSRF(**WINDOWS).merge(first).merge(second),
    ):
        assert model.f_terms_ == whole.f_terms_ != ()
        assert model.score(X) == pytest.approx(whole.score(X))


def test_a_bag_chooses_as_fit_does(bag_of):
    X = panel(300)
    whole, bagged = (ph.PSRF(**WINDOWS).fit(data) for data in (X, bag_of(X, npartitions=3)))
    assert bagged.f_terms_ == whole.f_terms_ != ()
    assert bagged.score(X) == pytest.approx(whole.score(X))


def test_past_the_sample_f_stays_and_takes_new_symbols():
    # Equal rows of one chunk are merged, so it takes many chunks to outgrow the sample.
    model = ph.PSRF(**WINDOWS)
    for seed in range(101):
        model.partial_fit(panel(300, seed))
    terms, test = model.f_terms_, panel(100, seed=1)
    before = model.log_loss(test)
    model.partial_fit([[0, -7, 0, 0, -7, 1]] * 5)
    assert model.f_terms_ == terms != ()
    assert model.log_loss(test) == pytest.approx(before, abs=0.01)
    assert np.isfinite(model.score([[0, -7, 1]]))
    noise = np.random.default_rng(0).integers(3, size=(10_100, 24))
    with pytest.raises(InputError, match="each fitted f to its own data"):
        model.merge(ph.PSRF(**WINDOWS).partial_fit(noise.tolist()))


def test_refinement_is_offered_every_term():
    model = ph.PSRF(refine=True).fit(driven(40))
    assert {"LastSymbols(3)", "Counts()", "Inputs()"} <= set(model.f_terms_)


def test_what_needs_a_particular_f_is_refused():
    with pytest.raises(InputError, match="an oracle has none"):
        ph.PSRF().fit_oracle(ph.HankelOracle(ph.datasets.random_hmm(2, 2)))
    with pytest.raises(InputError, match="n_relevant describes a particular f"):
        ph.PSRF(n_relevant=2).fit(["abab"])
    with pytest.raises(InputError, match="projection describes a particular f"):
        ph.PSRF(projection=([[1]], [[1]]), tests=["a"]).fit(["abab"])
    with pytest.raises(InputError, match="f is None here, but a different 'auto'"):
        ph.PSR().merge(ph.PSRF().fit(["abab"]))


@pytest.mark.parametrize("refine", [False, True])
def test_constant_and_blank_columns_are_passed_over(refine):
    sides = [0, 1] * 100
    attributes = {"side": sides, "same": [3.0] * 200, "blank": [np.nan] * 200}
    cases = ph.as_sequences([["ab"[side]] * 2 for side in sides], attributes=attributes)
    assert ph.PSRF(refine=refine).fit(cases).log_loss(cases) < 0.15  # Without the side, 0.35.
