import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import psrf_hmm as ph

X = ["abababab", "aaaabbbb", "bababa", "bbbbaaaa", "ababab"]
LABELS = [0, 1, 0, 1, 0]


def clusters_of(n_clusters=2, **options):
    return ph.SequenceClusters(ph.NGram(2), n_clusters, **options)


def test_hmms_are_told_apart_nearly_as_well_as_by_the_true_models():
    hmms = [ph.datasets.random_hmm(3, 5, random_state=seed) for seed in range(3)]
    sizes = [30, 70, 50]
    rows = [
        row for hmm, n in zip(hmms, sizes, strict=True) for row in hmm.sample(n, length=30, random_state=n)
    ]
    y, best = np.repeat([2, 0, 1], sizes), np.argmax([hmm.log_prob(rows) for hmm in hmms], axis=0)
    clusters = ph.SequenceClusters(ph.BaumWelch(3, init="random", n_restarts=2), 3).fit(rows)
    assert adjusted_rand_score(y, clusters.labels_) > adjusted_rand_score(y, best) - 0.05
    assert clusters.weights_ == pytest.approx(np.array([70, 50, 30]) / 150, abs=0.03)
    assert np.array_equal(clusters.labels_, clusters.predict(rows))


def test_memberships_and_score_follow_bayes_rule():
    clusters, new = clusters_of().fit(X), ["ab", "aab", "b"]
    joint = np.exp([learner.log_prob(new) for learner in clusters.learners_]).T * clusters.weights_
    assert clusters.predict_proba(new) == pytest.approx(joint / joint.sum(axis=1, keepdims=True))
    assert clusters.score(new) == pytest.approx(np.log(joint.sum(axis=1)).sum())


def test_the_summary_describes_each_cluster():
    summary = clusters_of().fit([["<b>", "x", "<b>", "<b>"]] * 3 + [["y", None]] * 2).summary()
    first, second = (line.split() for line in str(summary).splitlines() if "%)" in line)
    assert (first[2], first[4:]) == ("3", ["4.0", "<b>", "(75%),", "x", "(25%)"])
    assert (second[2], second[4:]) == ("2", ["2.0", "y", "(100%)"])
    assert "&lt;b&gt;" in summary._repr_html_()


def test_one_cluster_is_the_learner_itself():
    assert clusters_of(1).fit(X).score(X) == pytest.approx(ph.NGram(2).fit(X).score(X))


@pytest.mark.parametrize(
    "learner",
    [ph.PSR(history_length=1, test_length=1), ph.HmmlearnEM(2, n_restarts=2), ph.NGram(2, terminates=True)],
    ids=["PSR", "hmmlearn", "ends"],
)
def test_every_cluster_keeps_the_whole_alphabet(learner):
    clusters = ph.SequenceClusters(learner, 2).fit(["abababab"] * 4 + [[*"cdcd", None, *"dcd"]] * 3)
    assert clusters.labels_.tolist() == [0] * 4 + [1] * 3
    assert [list(each.alphabet_) for each in clusters.learners_] == [list("abcd")] * 2


@pytest.mark.parametrize("carried", ["actions", "inputs"])
def test_clusters_that_differ_only_in_how_they_respond(carried):
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    causes = rng.integers(2, size=(40, 30))
    rows = (causes ^ y[:, None] ^ (rng.random(causes.shape) < 0.1)).tolist()
    if carried == "actions":
        learner, data = ph.NGram(2), ph.as_sequences(rows, actions=causes.tolist())
    else:  # The chains of the first guess cannot see these.
        learner = ph.FOnly(ph.state.Inputs())
        data = ph.as_sequences(rows, inputs=[pd.DataFrame({"cause": row}) for row in causes])
    assert adjusted_rand_score(y, ph.SequenceClusters(learner, 2).fit_predict(data)) == 1


def test_weights_set_the_order_and_weight_0_still_gets_a_label():
    clusters = clusters_of().fit(iter(X), sample_weight=[1, 3, 1, 3, 0])
    assert clusters.labels_.tolist() == [1, 0, 1, 0, 1]
    assert clusters.weights_ == pytest.approx([0.75, 0.25], abs=0.02)


def test_data_that_is_sampled_for_the_first_guess_is_all_labelled():
    assert (
        clusters_of().fit_predict(["ab" * 3000, "aabb" * 1500, "ba" * 3000] * 15).tolist() == [0, 1, 0] * 15
    )


def test_a_sequence_that_is_impossible_in_all_gets_the_weights():
    only_a = ph.HMM([1], [[1]], [[1, 0]], alphabet="ab")
    clusters = ph.SequenceClusters(ph.BaumWelch(init=only_a), 2)
    with pytest.warns(ph.PsrfWarning, match="only 1 of the 2 clusters"):
        clusters.fit(["aaa"] * 3)
    assert clusters.predict_proba(["ab"])[0] == pytest.approx(clusters.weights_)
    assert clusters.score(["ab"]) == -np.inf


def test_a_warning_of_the_learner_comes_once():
    with pytest.warns(ph.PsrfWarning, match="f_scale has no effect") as caught:
        ph.SequenceClusters(ph.PSRF(ph.state.LastSymbols(1), f_scale=3.0, test_length=1), 2).fit(X)
    assert len(caught) == 1


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["a", "b", None]), max_size=4), max_size=4), st.booleans())
def test_odd_data_gives_probabilities(rows, terminates):
    rows = [["a"], ["a"], *rows]
    with warnings.catch_warnings(action="ignore", category=ph.PsrfWarning):
        clusters = ph.SequenceClusters(ph.NGram(2, terminates=terminates), 2).fit(rows)
    assert clusters.predict_proba(rows).sum(axis=1) == pytest.approx(1)
    assert clusters.weights_[0] >= clusters.weights_[1] > 0
    assert np.isfinite(clusters.score(rows))
    assert "nan" not in str(clusters.summary())


def test_clones_and_pickles_agree_and_a_failed_fit_changes_nothing():
    clusters = ph.SequenceClusters(ph.NGram(2, random_state=None), 2).fit(X)
    expected = clusters.predict_proba(X)
    with pytest.raises(ph.InputError, match="Lower n_clusters"):
        clusters.fit(["xy", ""])
    for other in clusters, clone(clusters).fit(X), pickle.loads(pickle.dumps(clusters)):
        assert np.array_equal(other.predict_proba(X), expected)
        assert other.labels_.tolist() == LABELS


@pytest.mark.parametrize(
    ("clusters", "message"),
    [
        (clusters_of(0), "n_clusters is 0"),
        (clusters_of(2.5), "whole number"),
        (clusters_of(10**12), "at most 100"),
        (clusters_of(max_iter=0), "max_iter"),
        (ph.SequenceClusters(ph.NGram, 2), "Give a learner"),
        (ph.SequenceClusters(ph.NGram(0), 2), "could not be learned. order is 0"),
    ],
)
def test_bad_settings_are_named(clusters, message):
    with pytest.raises((ph.InputError, ph.InputTypeError), match=message):
        clusters.fit(X)
    with pytest.raises(ph.NotFittedError):
        clusters.predict(X)


def test_lengths_go_by_keyword():
    flat, lengths = list("".join(X)), list(map(len, X))
    clusters = clusters_of().fit(flat, lengths=lengths)
    assert clusters.labels_.tolist() == LABELS
    for method in clusters.fit, clusters.score:
        with pytest.raises(ph.InputError, match="lengths="):
            method(np.array(flat)[:, None], lengths)


def test_a_category_that_training_lacked_counts_as_missing():
    rng, y = np.random.default_rng(0), np.arange(8) % 2
    frames = [pd.DataFrame({"x": rng.normal(3 * side, 1, 20), "kind": ["a", "b"] * 10}) for side in y]
    new, learner = frames[1].assign(kind="new"), ph.VectorBaumWelch(1)
    classifier = ph.SequenceClassifier(learner).fit(frames, y)
    with pytest.warns(ph.PsrfWarning, match="'kind'.*'new'.*20 cells"):
        found = classifier.predict_log_proba([new])
    assert found == pytest.approx(classifier.predict_log_proba([new.assign(kind=None)]))
    with pytest.warns(ph.PsrfWarning, match="'kind'.*'new'"):
        labels = ph.SequenceClusters(learner, 2).fit_predict([*frames, new], sample_weight=[1] * 8 + [0])
    assert adjusted_rand_score([*y, 1], labels) == 1
