import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.learning.baselines.ngram import Smoothing, fit_ngram

X = ["abcabb", "cab", "", "aab", "abcc", "ab"]
ROWS = st.lists(st.lists(st.sampled_from(["a", "b", "c", None]), max_size=8), max_size=5)


def kneser_ney(texts, order, history, event, discount):
    """The textbook recursion, where ^ starts a text and $ ends it."""
    grams = Counter(
        f"^{text}$"[i : i + n]
        for text in texts
        for n in range(1, order + 1)
        for i in range(len(text) + 3 - n)
    )

    def count(gram):
        plain = len(gram) == order or gram[0] == "^"
        return grams[gram] if plain else sum(before + gram in grams for before in "^abc")

    def probability(context):
        lower = probability(context[1:]) if context else 1 / 4
        counts = [count(context + other) for other in "abc$"]
        kept = max(count(context + event) - discount, 0)
        return (kept + discount * np.count_nonzero(counts) * lower) / sum(counts) if any(counts) else lower

    return probability(f"^{history}"[max(len(history) + 2 - order, 0) :])


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_power_zero_is_kneser_ney(order):
    sequences = ph.as_sequences(X).with_terminates(True)
    model = fit_ngram(sequences, np.ones(len(X)), order, Smoothing(0.0, (0.6,), (1e-12,)))
    for history in ["", "a", "ab", "cab", "bba", "abcc"]:
        expected = [kneser_ney(X, order, history, event, 0.6) for event in "abc$"]
        np.testing.assert_allclose(model.predict_next(history), expected, rtol=1e-9)


@given(ROWS, ROWS, st.sampled_from(["auto", 1, 2, 5, 40]), st.booleans(), st.sampled_from([1e-6, 1, 1e9]))
def test_compiled_scores_match_stepping(training, rows, order, terminates, weight):
    learner = ph.NGram(order, alphabet="abc", terminates=terminates)
    model = learner.fit([["a"], *training], sample_weight=[weight] * (len(training) + 1)).model_
    sequences = ph.as_sequences([[], *rows], alphabet="abc")
    stepped = ph.SequenceModel._step_log_probs(model, sequences)
    walked = next(ph.SequenceModel._distribution_blocks(model, sequences, sequences.n_positions))
    np.testing.assert_allclose(model._states(sequences), walked)
    np.testing.assert_allclose(model._step_log_probs(sequences), stepped, atol=1e-4)
    distributions = model._states(sequences)
    np.testing.assert_allclose(distributions.sum(axis=1), 1)
    assert distributions.min() > 0
    guessed = distributions[np.arange(len(distributions)), model._best_guesses(sequences)]
    np.testing.assert_allclose(guessed, distributions.max(axis=1))


@pytest.mark.parametrize("terminates", [False, True])
def test_looking_ahead_sums_over_the_symbols_between(terminates):
    model = ph.NGram(3, terminates=terminates).fit(X)
    strings = [["a", *rest] for rest in itertools.product("abc", repeat=3)]
    joint = np.exp(model.prefix_log_prob(strings)).reshape(9, 3).sum(axis=0) / model.predict_next()[0]
    np.testing.assert_allclose(model.predict_next("a", steps=3)[:3], joint)


@pytest.mark.parametrize("length", [None, 3])
def test_samples_follow_the_model(length):
    model, n = ph.NGram(3, terminates=length is None).fit(X), 30_000
    strings, counts = zip(
        *Counter(map(tuple, model.sample(n, length, random_state=0))).most_common(15), strict=True
    )
    expected = n * np.exp(model.log_prob(strings))
    assert (np.abs(counts - expected) < 4.5 * np.sqrt(expected)).all()


def test_weights_are_repeats():
    repeated = ph.as_sequences([X[0], X[0], *X])
    weighted = fit_ngram(ph.as_sequences(X), np.array([3.0, 1, 1, 1, 1, 1]), 3)
    np.testing.assert_allclose(weighted.log_prob(X), fit_ngram(repeated, np.ones(8), 3).log_prob(X))


def test_the_order_of_a_chain_is_found():
    noise, chain = np.random.default_rng(0).random(5000) < 0.1, [0, 1]
    for flip in noise.tolist():
        chain.append(chain[-1] ^ chain[-2] ^ flip)
    assert ph.NGram().fit(chain).order_ == 3
    assert ph.NGram().fit(noise).order_ == 1


@pytest.mark.parametrize("terminates", [False, True])
def test_after_a_gap_short_contexts_have_their_real_frequencies(terminates):
    sticky = ph.HMM([0.9, 0.1], [[0.99, 0.01], [0.1, 0.9]], np.eye(2), "ab")
    data = sticky.sample(20, 2000, random_state=0).with_terminates(terminates)
    texts = list(map("".join, data))
    model = fit_ngram(data, np.ones(20), 5, Smoothing(0.0))
    for seen in ("", "a", "b", "ab"):
        counts = Counter(text[i : i + len(seen) + 1] for text in texts for i in range(1, len(text)))
        share = counts[seen + "a"] / (counts[seen + "a"] + counts[seen + "b"])
        assert model.predict_next(["b", None, *seen])[0] == pytest.approx(share, abs=0.005)
    grams = {
        f"^{text}{'$' * terminates}"[i : i + n] for text in texts for i in range(2002) for n in range(1, 6)
    }
    assert model.n_parameters_ == len(grams - {"", "^"}) - 1


@given(ROWS, st.integers(1, 6), st.booleans(), st.sampled_from([0, 0.5, 1]), st.sampled_from([0.3, 1, 7.7]))
def test_grams_after_gaps_are_a_valid_part_of_the_model(
    tmp_path_factory, rows, order, terminates, power, weight
):
    data = ph.as_sequences([list("abaab"), *rows], alphabet="abc").with_terminates(terminates)
    path = tmp_path_factory.getbasetemp() / "n-gram"
    fit_ngram(data, np.full(len(data), weight), order, Smoothing(power)).save(path)  # Checks every link.
    model = ph.load(path)
    joint = model.prefix_log_prob([[None, *pair] for pair in itertools.product("abc", repeat=2)])
    ahead = np.exp(joint - model.prefix_log_prob([None], [1])).reshape(3, 3).sum(axis=0)
    np.testing.assert_allclose(model.predict_next([None], steps=2)[:3], ahead)
