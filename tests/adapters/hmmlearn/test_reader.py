import pickle

import numpy as np
import pytest
from brute_force import all_strings, random_parameters, sum_over_paths
from hmmlearn import hmm, vhmm
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph

M = {
    "start": [0.6, 0.4],
    "transitions": [[0.7, 0.3], [0.2, 0.8]],
    "emissions": [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]],
}
COLUMN = np.random.default_rng(0).integers(3, size=(200, 1))


def by_hand(start, transitions, emissions, ends=None, model=None):
    model = hmm.CategoricalHMM(len(start)) if model is None else model
    model.startprob_, model.transmat_, model.emissionprob_ = start, transitions, emissions
    return model


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(2, 3))
def test_agrees_with_enumeration_and_with_hmmlearn(seed, n_states, n_symbols):
    parameters = random_parameters(seed, n_states, n_symbols)
    source, strings = by_hand(**parameters), all_strings(n_symbols, 3, shortest=1)
    model = ph.from_hmmlearn(source)
    assert not model.terminates_
    expected = [sum_over_paths(string, **parameters) for string in strings]
    np.testing.assert_allclose(np.exp(model.log_prob(strings)), expected, rtol=1e-12)
    column, lengths = np.concatenate(strings)[:, None], [len(string) for string in strings]
    assert model.score(column, lengths) == pytest.approx(source.score(column, lengths), rel=1e-12)


@pytest.mark.parametrize("kind", [hmm.CategoricalHMM, vhmm.VariationalCategoricalHMM])
def test_a_fitted_model_scores_the_same(kind):
    source = kind(2, n_iter=5, random_state=0).fit(COLUMN)
    assert ph.from_hmmlearn(source).score(COLUMN) == pytest.approx(source.score(COLUMN), rel=1e-12)


def test_the_source_is_untouched_and_not_shared():
    source = by_hand(**M | {"transitions": np.array(M["transitions"])})
    before = pickle.dumps(source)
    model = ph.from_hmmlearn(source, alphabet=["c", "a", "b"])
    assert pickle.dumps(source) == before
    source.transmat_[:] = 0.5
    assert np.exp(model.log_prob(["cab", ""])) == pytest.approx([0.0401, 1.0], rel=1e-12)


def test_an_impossible_string_scores_minus_infinity():
    model = ph.from_hmmlearn(by_hand([1.0, 0.0], np.eye(2), np.eye(2)))
    assert model.log_prob([[0, 1, 0], [0, 0]]).tolist() == [-np.inf, 0.0]


def test_only_rounding_error_is_rescaled_unasked():
    rounded = ph.from_hmmlearn(by_hand(**M | {"transitions": [[0.7, 0.3], [0.2, 0.800009]]}))
    assert rounded.transitions.sum(axis=1) == pytest.approx(1, abs=1e-15)
    short = by_hand(**M | {"transitions": [[0.7, 0.3], [0.182, 0.728]]})
    with pytest.raises(ph.InputError, match=r"Row 1 of transmat_ sums to 0\.91,.*normalize=True"):
        ph.from_hmmlearn(short)
    np.testing.assert_allclose(ph.from_hmmlearn(short, normalize=True).transitions, M["transitions"])


def test_a_row_of_zeros_from_fit_is_refused_or_openly_repaired():
    source = hmm.CategoricalHMM(2, n_iter=1, random_state=0).fit(COLUMN, [1] * len(COLUMN))
    with pytest.raises(ph.InputError, match=r"Row 0 of transmat_ is all zeros.*transmat_prior"):
        ph.from_hmmlearn(source)
    with pytest.warns(ph.PsrfWarning, match="made uniform"):
        assert (ph.from_hmmlearn(source, normalize=True).transitions == 0.5).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": [1.2, -0.2]}, r"startprob_\[1\] is -0.2"),
        ({"emissions": [[0.5, 0.5], [np.nan, 1.0]]}, r"emissionprob_\[1, 0\] is nan"),
        ({"emissions": [[0.5, 0.5], [1.0]]}, "emissionprob_ does not hold real numbers"),
        ({"emissions": [[0.5, 0.5]]}, "emissionprob_ has shape"),
        ({"transitions": np.eye(3)}, "transmat_ has shape"),
    ],
)
def test_broken_arrays_are_refused_even_with_normalize(change, message):
    with pytest.raises(ph.InputError, match=message):
        ph.from_hmmlearn(by_hand(**M | change), normalize=True)


def test_an_unfitted_model_and_a_short_alphabet_are_refused():
    with pytest.raises(ph.InputError, match="Fit it first"):
        ph.from_hmmlearn(hmm.CategoricalHMM(2))
    with pytest.raises(ph.InputError, match="alphabet"):
        ph.from_hmmlearn(by_hand(**M), alphabet=["a", "b"])


def test_other_classes_and_needless_bins_are_refused():
    with pytest.raises(ph.InputTypeError, match="got dict"):
        ph.from_hmmlearn(M)
    with pytest.raises(ph.InputError, match="nothing to bin"):
        ph.from_hmmlearn(by_hand(**M), bins=2)


def test_a_fitted_multinomial_model_of_one_trial_scores_the_same():
    one_hot = np.eye(3, dtype=int)[COLUMN[:, 0]]
    source = hmm.MultinomialHMM(2, n_iter=3, random_state=0).fit(one_hot)
    assert ph.from_hmmlearn(source).score(COLUMN) == pytest.approx(source.score(one_hot), rel=1e-12)


def test_an_object_from_0_2_7_is_categorical():
    source = hmm.MultinomialHMM.__new__(hmm.MultinomialHMM)  # As unpickling makes it: with no n_trials.
    vars(source).update(n_components=2, n_features=3, params="ste", implementation="log")
    by_hand(**{name: np.array(values) for name, values in M.items()}, model=source)
    with pytest.raises(AttributeError):
        source.score(COLUMN)
    assert ph.from_hmmlearn(source).score([0, 1, 2]) == pytest.approx(np.log(0.0401))


def test_a_multinomial_model_of_one_trial_emits_symbols():
    with pytest.raises(ph.InputError, match=r"as counts.*CategoricalHMM"):
        ph.from_hmmlearn(hmm.MultinomialHMM(2, random_state=0).fit(COLUMN))
    with pytest.raises(ph.InputError, match="set n_trials"):
        ph.from_hmmlearn(by_hand(**M, model=hmm.MultinomialHMM(2)))
    source = by_hand(**M, model=hmm.MultinomialHMM(2, n_trials=1))
    assert ph.from_hmmlearn(source).score([0, 1, 2]) == pytest.approx(source.score(np.eye(3, dtype=int)))
