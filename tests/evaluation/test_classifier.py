import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_score

import psrf_hmm as ph
from psrf_hmm.learning.estimator import Learner

X = ["abab", "baba", "abaa", "aabb", "bbcc", "aaab", "ccbb"]
Y = ["flips"] * 3 + ["stays"] * 4


class Frequencies(Learner):
    """Independent symbols with no smoothing, so that posteriors can be worked out by hand."""

    def __init__(self, alphabet=None, terminates=None, unknown="error", n_jobs=None, random_state=0):
        self.alphabet, self.terminates, self.unknown = alphabet, terminates, unknown
        self.n_jobs, self.random_state = n_jobs, random_state

    def _fit(self, sequences, weights):
        counts = np.bincount(sequences.codes, np.repeat(weights, sequences.lengths), len(sequences.alphabet))
        return {"model_": ph.HMM([1], [[1]], [counts / counts.sum()], alphabet=sequences.alphabet)}


def fitted(learner=None, **options):
    return ph.SequenceClassifier(learner or ph.NGram(2), **options).fit(X, Y)


@pytest.mark.parametrize(("priors", "odds"), [(None, 1 / 3), ([0.5, 0.5], 1), ([0, 1], 0)])
def test_bayes_rule_by_hand(priors, odds):
    classifier = ph.SequenceClassifier(Frequencies(), priors=priors)
    classifier.fit(["aaab", "abbb", "aabb"], [7, 9, 9], sample_weight=[1, 2, 1])
    odds *= (3 / 4) ** 2 * (1 / 4) / ((1 / 3) ** 2 * (2 / 3))
    np.testing.assert_allclose(classifier.predict_proba(["aab"]), [[odds / (1 + odds), 1 / (1 + odds)]])
    assert classifier.predict(["aab"]).tolist() == [7 if odds > 1 else 9]


def test_impossible_sequences():
    classifier = ph.SequenceClassifier(Frequencies()).fit(["aa", "bb", "bb"], [0, 1, 1])
    np.testing.assert_allclose(
        classifier.predict_proba(["aa", "ab", ""]), [[1, 0], [1 / 3, 2 / 3], [1 / 3, 2 / 3]]
    )
    assert classifier.predict_log_proba(["aa"])[0, 1] == -np.inf


@given(st.lists(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=2), min_size=1), st.booleans())
def test_posteriors_are_those_of_separate_fits(rows, terminates):
    joint = np.column_stack(
        [
            len(part) * np.exp(ph.NGram(2, alphabet="abc", terminates=terminates).fit(part).log_prob(rows))
            for part in (X[:3], X[3:])
        ]
    )
    posteriors = fitted(ph.NGram(2, terminates=terminates)).predict_proba(rows)
    np.testing.assert_allclose(posteriors, joint / joint.sum(axis=1, keepdims=True))


def test_long_sequences_do_not_underflow():
    np.testing.assert_allclose(fitted().predict_proba(["ab" * 5000]), [[1, 0]])


ROWS = [list(row) for row in X]
FORMS = {
    "lists": (ROWS, None),
    "array": (np.array(ROWS), None),
    "tensor": (np.array(ROWS)[:, :, None], None),
    "Series": (pd.Series(X, index=range(9, 2, -1)), None),
    "padded": (pd.DataFrame([[*row, None] for row in ROWS]), None),
    "Sequences": (ph.as_sequences(X), None),
    "flat": (np.array(ROWS).reshape(-1, 1), [4] * 7),
}


@pytest.mark.parametrize("form", FORMS)
def test_input_forms(form):
    data, lengths = FORMS[form]
    classifier = ph.SequenceClassifier(ph.NGram(2)).fit(data, pd.Series(Y), lengths=lengths)
    np.testing.assert_array_equal(classifier.predict_proba(data, lengths=lengths), fitted().predict_proba(X))
    assert classifier.score(data, Y, lengths=lengths) == np.mean(fitted().predict(X) == Y)


def test_generators_and_no_sequences():
    classifier = ph.SequenceClassifier(ph.NGram(2)).fit(iter(ROWS), Y)
    np.testing.assert_array_equal(classifier.predict_proba(iter(ROWS)), fitted().predict_proba(X))
    assert classifier.predict_proba([]).shape == (0, 2)


def test_words_with_a_class_each_are_sequences_without_a_warning():
    classifier = ph.SequenceClassifier(ph.NGram(1)).fit(["mississippi", "kangaroo"], ["river", "animal"])
    assert classifier.predict(["miss", "rook"]).tolist() == ["river", "animal"]


def test_ends_tell_classes_apart():
    data = ph.as_sequences(["aa"] * 5 + ["a" * 20] * 5).with_terminates(True)
    classifier = ph.SequenceClassifier(ph.NGram(1)).fit(data, [2] * 5 + [20] * 5)
    assert classifier.predict(["aaa", "a" * 30]).tolist() == [2, 20]


def test_weight_zero_is_absence():
    classifier = ph.SequenceClassifier(ph.NGram(2)).fit(["zz", *X], ["gone", *Y], [0] + [1] * 7)
    assert (classifier.classes_.tolist(), classifier.alphabet_) == (["flips", "stays"], ["a", "b", "c"])
    np.testing.assert_array_equal(classifier.predict_proba(X), fitted().predict_proba(X))


def test_a_new_symbol_is_not_observed():
    with pytest.warns(ph.PsrfWarning, match="1 of its 4 places"):
        posteriors = fitted().predict_proba(["abza"])
    np.testing.assert_array_equal(posteriors, fitted().predict_proba([["a", "b", None, "a"]]))
    with pytest.raises(ph.UnknownSymbolError, match="No symbol"):
        fitted().predict(["ABAB"])
    with pytest.raises(ph.UnknownSymbolError, match="'z'"):
        fitted(ph.NGram(2, alphabet="abc")).predict(["abza"])
    assert fitted(ph.NGram(2, unknown="other")).predict(["ababz"]).tolist() == ["flips"]


def test_a_symbol_that_only_a_test_fold_holds():
    data, y = ["ababz"] + ["abab"] * 3 + ["aaaa"] * 4, [0] * 4 + [1] * 4
    with pytest.warns(ph.PsrfWarning, match="not in the training data"):
        scores = cross_val_score(ph.SequenceClassifier(ph.NGram(2)), data, y, cv=2, error_score="raise")
    assert scores.tolist() == [1, 1]


@pytest.mark.parametrize(
    "y", [None, Y[:3], [*Y[:6], None], [*Y[:6], np.nan], np.arange(7) / 3, np.eye(7), pd.Series([1, *Y[1:]])]
)
def test_bad_classes(y):
    with pytest.raises(ph.InputError, match="one class for each sequence"):
        ph.SequenceClassifier(ph.NGram()).fit(X, y)


@pytest.mark.parametrize("priors", [[1], [0.5, 0.6], [-1, 2], [np.nan, 1], "uniform", {"flips": 1}])
def test_bad_priors(priors):
    with pytest.raises(ph.InputError, match="priors"):
        fitted(priors=priors)


@pytest.mark.parametrize("learner", [ph.PSR, ph.HMM([1], [[1]], [[1]])])
def test_not_a_learner(learner):
    with pytest.raises(ph.InputTypeError, match="Give a learner"):
        fitted(learner)


def test_a_class_that_fails_is_named_and_the_earlier_fit_stands():
    classifier = fitted()
    with pytest.raises(ph.InputError, match=r"Class 'blank'.*empty"):
        classifier.fit(["ab", ""], ["full", "blank"])
    np.testing.assert_array_equal(classifier.predict_proba(X), fitted().predict_proba(X))


def test_unfitted():
    with pytest.raises(ph.NotFittedError, match="fit"):
        ph.SequenceClassifier(ph.PSR()).predict(X)
