import pickle

import numpy as np
import pytest
from sklearn import exceptions
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import psrf_hmm as ph

X = ["abcabc", "abb", "cab", "abca", "bca", "abcab"]


def test_clone_and_pickle():
    learner = ph.NGram(2, alphabet=["c", "b", "a"], terminates=True).fit(X)
    assert clone(learner).get_params() == learner.get_params()
    assert not hasattr(clone(learner), "alphabet_")
    assert pickle.loads(pickle.dumps(learner)).score(X) == learner.score(X) == clone(learner).fit(X).score(X)


@pytest.mark.parametrize("data", [X, ph.as_sequences(X).with_terminates(True)])
def test_grid_search(data):
    search = GridSearchCV(ph.NGram(), {"order": [1, 2]}, cv=3, error_score="raise").fit(data)
    assert search.best_params_ == {"order": 2}
    assert search.best_estimator_.terminates_ == isinstance(data, ph.Sequences)


@pytest.mark.parametrize("error", [ph.NotFittedError, exceptions.NotFittedError])
def test_unfitted(error):
    with pytest.raises(error, match="fit"):
        ph.NGram().predict_next()


def test_a_failed_fit_leaves_the_earlier_one():
    learner = ph.NGram(2).fit(X)
    model = learner.model_
    with pytest.raises(ph.InputError, match="order"):
        learner.set_params(order=0).fit(X)
    assert (learner.model_, learner.order_) == (model, 2)


def test_a_generator_is_not_advanced():
    rng = np.random.default_rng(0)
    ph.NGram(random_state=rng).fit(X)
    assert rng.random() == np.random.default_rng(0).random()


def test_labels_do_not_matter():
    plain, numbers, words = (
        dict(ph.NGram().fit([[a, b, b, c]]).top_k([a]))
        for a, b, c in [(0, 1, 2), (900, 17, 40), ("home", "cart", "pay")]
    )
    assert plain[1] == pytest.approx(numbers[17]) == words["cart"]


def test_symbols_first_met_in_testing():
    learner = ph.NGram(alphabet=[0, 1, 2]).fit([0, 1, 0, 1])
    assert np.isfinite(learner.score([2]))
    with pytest.raises(ph.UnknownSymbolError, match="7"):
        learner.score([7])
    tolerant = ph.NGram(unknown="other").fit([0, 1, 0, 1])
    assert tolerant.score([7]) == pytest.approx(np.log(tolerant.predict_next()[-1]))


def test_weight_zero_is_absence():
    learner = ph.NGram().fit([*X, "zz"], sample_weight=[1] * len(X) + [0])
    np.testing.assert_array_equal(learner.predict_next("a"), ph.NGram().fit(X).predict_next("a"))


@pytest.mark.parametrize("data", [[], [[]], [[None, None]], ""])
def test_empty_data(data):
    with pytest.raises(ph.InputError, match="empty"):
        ph.NGram().fit(data)


@pytest.mark.parametrize("weights", [[1], [1, -1], [1, np.nan], ["a", "b"]])
def test_bad_weights(weights):
    with pytest.raises(ph.InputError, match="sample_weight"):
        ph.NGram().fit(X[:2], sample_weight=weights)


@pytest.mark.parametrize("name", ["unknown", "terminates", "n_jobs", "random_state", "order"])
def test_bad_settings_are_named(name):
    with pytest.raises((ph.InputError, ph.InputTypeError), match=name):
        ph.NGram(**{name: "yes"}).fit(X)


@pytest.mark.parametrize("learner", [ph.BaumWelch(2), ph.HmmlearnEM(2, n_restarts=1, max_iter=5)], ids=repr)
def test_a_learner_of_an_hmm_has_its_hidden_states(learner):
    with pytest.raises(ph.NotFittedError):
        learner.decode([0, 1])
    data = np.array([0, 0, 1, 0, 2, 2, 1, 2, 0, 0, 2, 2])[:, None]
    peer = ph.to_hmmlearn(learner.fit(data))
    np.testing.assert_array_equal(learner.decode(data).states, peer.predict(data))
    np.testing.assert_allclose(learner.posteriors(data), peer.predict_proba(data))
    np.testing.assert_array_equal(learner.transitions, peer.transmat_)


def test_other_learners_say_how_to_get_hidden_states():
    with pytest.raises(AttributeError, match="to_hmm"):
        ph.NGram().fit("abab").decode("ab")


def test_the_alphabet_may_be_an_iterator():
    learner = ph.NGram(alphabet=reversed("abc")).fit(["abab", "ba", "aa"], sample_weight=[1, 2, 0])
    assert learner.alphabet_ == ("c", "b", "a")
