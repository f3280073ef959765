import itertools
import pickle

import numpy as np
import pytest
from brute_force import all_strings, random_parameters, sum_over_paths
from hmmlearn.hmm import CategoricalHMM
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph

gapped_strings = st.lists(st.sampled_from([0, 1, 2, None]), min_size=1, max_size=4)
seeds = st.integers(0, 1000)


def with_gap_column(string, parameters):
    """A gap is a symbol that every state emits with weight 1."""
    emissions = np.column_stack([parameters["emissions"], np.ones(len(parameters["start"]))])
    return [-1 if symbol is None else symbol for symbol in string], parameters | {"emissions": emissions}


def enumerated(string, parameters, whole=True):
    codes, widened = with_gap_column(string, parameters)
    return sum_over_paths(codes, **widened | ({} if whole else {"ends": None}))


def joint_table(string, parameters):
    """The probability of the string with each hidden path, with an axis per symbol."""
    codes, p = with_gap_column(string, parameters)
    table = np.zeros((len(p["start"]),) * len(codes))
    for path in np.ndindex(table.shape):
        moves = np.prod([p["transitions"][pair] for pair in itertools.pairwise(path)])
        last = 1.0 if p["ends"] is None else p["ends"][path[-1]]
        table[path] = p["start"][path[0]] * moves * p["emissions"][path, codes].prod() * last
    return table


@given(seeds, st.integers(1, 3), st.booleans(), st.lists(gapped_strings, min_size=2, max_size=4))
def test_scores_agree_with_enumeration(seed, n_states, terminates, strings):
    parameters = random_parameters(seed, n_states, 3, terminates)
    model = ph.HMM(**parameters)
    flat, lengths = list(itertools.chain(*strings)), [len(string) for string in strings]
    for score, whole in ((model.log_prob, True), (model.prefix_log_prob, False)):
        expected = [enumerated(string, parameters, whole) for string in strings]
        np.testing.assert_allclose(np.exp(score(flat, lengths)), expected, rtol=1e-12)


@given(seeds, st.booleans(), gapped_strings, st.integers(1, 3))
def test_predictions_agree_with_enumeration(seed, terminates, history, steps):
    parameters = random_parameters(seed, 2, 3, terminates)
    model, skipped = ph.HMM(**parameters), [None] * (steps - 1)
    expected = [enumerated([*history, *skipped, symbol], parameters, False) for symbol in range(3)]
    if terminates:
        expected.append(sum(enumerated(history + [None] * n, parameters) for n in range(steps)))
    expected = np.divide(expected, enumerated(history, parameters, False))
    stream = model.filter()
    for symbol in history:
        stream.update(symbol)
    np.testing.assert_allclose(model.predict_next(history, steps), expected, rtol=1e-12)
    np.testing.assert_allclose(stream.predict_next(steps), expected, rtol=1e-12)


@given(seeds, st.booleans(), gapped_strings, gapped_strings)
def test_paths_and_posteriors_agree_with_enumeration(seed, terminates, first, second):
    parameters = random_parameters(seed, 3, 3, terminates)
    model, data = ph.HMM(**parameters), (first + second, [len(first), len(second)])
    tables = [joint_table(string, parameters) for string in (first, second)]
    decoding = model.decode(*data)
    paths = np.split(decoding.states, [len(first)])
    best = [table.max() for table in tables]
    np.testing.assert_allclose(np.exp(decoding.log_probs), best, rtol=1e-12)
    np.testing.assert_allclose([t[tuple(p)] for t, p in zip(tables, paths, strict=True)], best, rtol=1e-12)
    expected = [np.einsum(t, range(t.ndim), [axis]) / t.sum() for t in tables for axis in range(t.ndim)]
    np.testing.assert_allclose(model.posteriors(*data), expected, rtol=1e-12)


def test_worked_values(endless_hmm, ending_hmm):
    strings = [[], [0], [2, 2], [0, 1, 2], [0, None, 2]]
    assert np.exp(endless_hmm.log_prob(strings)) == pytest.approx([1, 0.34, 0.135, 0.0401, 0.1155])
    assert endless_hmm.predict_next([0], 2) == pytest.approx([0.308235, 0.352059, 0.339706], abs=1e-6)
    filtered = endless_hmm.posteriors([0, 1, 2], smoothed=False)[:, 0]
    assert filtered == pytest.approx([0.882353, 0.704362, 0.170474], abs=1e-6)
    assert endless_hmm.log_loss([0, None, 2]) == pytest.approx(-np.log(0.1155) / 2)
    assert ending_hmm.log_loss([0, 1, 2]) == pytest.approx(-np.log(0.00744366) / 4)
    assert np.exp(-ending_hmm.surprise([0, 1, 2]).sum()) == pytest.approx(0.028371)


@pytest.mark.parametrize("n_states", [2, 16, 17, 40])
def test_a_long_sequence_agrees_with_hmmlearn(n_states):
    model, peer = ph.HMM(**random_parameters(0, n_states, 5)), CategoricalHMM(n_states)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = model.start, model.transitions, model.emissions
    data = model.sample(1, 1000, random_state=0)
    column = data.codes[:, None]
    assert model.score(data) == pytest.approx(peer.score(column), rel=1e-12)
    assert -model.surprise(data).sum() == pytest.approx(peer.score(column), rel=1e-12)
    assert model.decode(data).log_probs[0] == pytest.approx(peer.decode(column)[0], rel=1e-12)
    np.testing.assert_allclose(model.posteriors(data), peer.predict_proba(column), atol=1e-10)


def test_a_state_too_faint_for_a_float_comes_back():
    model, string = ph.HMM([0.5, 0.5], np.eye(2), [[1, 0], [0.1, 0.9]]), [0] * 2000 + [1]
    expected = np.log(0.5) + 2000 * np.log(0.1) + np.log(0.9)
    assert model.score(string) == pytest.approx(expected, rel=1e-12)
    assert model.predict_next(string) == pytest.approx([0.1, 0.9])
    assert model.posteriors(string)[:, 1] == pytest.approx(1)


@given(seeds, st.booleans(), st.lists(gapped_strings, min_size=2, max_size=3))
def test_surprises_add_up_to_the_enumerated_chances(seed, terminates, strings):
    parameters = random_parameters(seed, 3, 3, terminates)
    model, strings = ph.HMM(**parameters), [[*string, 0] for string in strings]
    expected = np.log([enumerated(string, parameters, False) for string in strings]).sum()
    assert -np.nansum(model.surprise(strings)) == pytest.approx(expected, rel=1e-12)


def test_surprise_loses_nothing_to_underflow():
    apart = ph.HMM([0.5, 0.5], np.eye(2), [[1, 0], [0.1, 0.9]])
    assert apart.surprise([0] * 2000 + [1])[-1] == pytest.approx(-2000 * np.log(0.1) - np.log(0.9))
    mixing = ph.HMM([1, 1e-200], np.full((2, 2), 0.5), [[1, 0], [1, 1e-200]])
    assert mixing.surprise([1, 0]) == pytest.approx([400 * np.log(10), 0])


def test_the_impossible_scores_minus_infinity_and_predictions_go_on():
    model = ph.HMM([1, 0], [[0, 1], [1, 0]], [[1, 0, 0], [0, 1, 0]], alphabet="abc")
    assert model.log_prob(["aab", "ab", "c"]).tolist() == [-np.inf, 0, -np.inf]
    assert model.surprise("aab").tolist() == [0, np.inf, 0]
    assert model.predict_next("c").tolist() == [0.5, 0.5, 0]
    assert model.decode("aa").states.tolist() == [-1, -1]
    with pytest.raises(ph.InputError, match="Sequence 1 has probability 0"):
        model.posteriors(["ab", "aa"])


def test_whole_strings_and_longer_prefixes_share_all_the_mass(ending_hmm):
    model = ph.HMM([0.5, 0.3], ending_hmm.transitions, ending_hmm.emissions, ends=ending_hmm.ends, empty=0.2)
    whole = np.exp(model.log_prob(all_strings(3, 3)))
    assert whole[0] == pytest.approx(0.2)
    assert whole.sum() + np.exp(model.prefix_log_prob(all_strings(3, 4, 4))).sum() == pytest.approx(1, 1e-12)


def test_far_ahead_is_the_stationary_distribution_or_the_end(endless_hmm, ending_hmm):
    assert endless_hmm.predict_next([0], 10**18) == pytest.approx([0.26, 0.34, 0.4], rel=1e-12)
    assert ending_hmm.predict_next([0], 10**18).tolist() == [0, 0, 0, 1]


def test_a_model_cannot_change_even_after_pickling(ending_hmm):
    for model in (ending_hmm, pickle.loads(pickle.dumps(ending_hmm))):
        assert np.exp(model.score([0, 1, 2])) == pytest.approx(0.00744366)
        with pytest.raises(AttributeError, match="immutable"):
            model.start = [1, 0]
        with pytest.raises(ValueError, match="read-only"):
            model.emissions[0, 0] = 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": [0.5, 0.4]}, "start sums to 0.9"),
        ({"start": [1.5, -0.5]}, r"start\[1\].*negative"),
        ({"transitions": [[1, 0], [np.nan, 1]]}, r"transitions\[1, 0\].*finite"),
        ({"transitions": np.eye(3)}, "transitions has shape"),
        ({"emissions": [[1, 0], [1]]}, "emissions does not hold"),
        ({"ends": [0, 0.1]}, "Row 1 of transitions"),
        ({"empty": 0.1}, "Give ends"),
        ({"alphabet": "ab"}, "2 labels"),
    ],
)
def test_bad_parameters_are_named(change, message):
    with pytest.raises(ph.InputError, match=message):
        ph.HMM(**random_parameters(0, 2, 3) | change)


@pytest.mark.parametrize("state", [[1.0], [np.nan, 1.0], [0.0, 0.0], [-0.5, 1.5], "ab"])
def test_what_is_not_a_state_is_refused(endless_hmm, state):
    with pytest.raises(ph.InputError, match="state"):
        endless_hmm.next_distribution(state)
    with pytest.raises(ph.InputError, match="state"):
        endless_hmm.advance(state, 0)
