import numpy as np
import pytest
from brute_force import all_strings, random_parameters, sum_over_paths
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph

seeds = st.integers(0, 10_000)


class Coin(ph.SequenceModel):
    alphabet_ = (0, 1)

    def initial_state(self):
        return None

    def next_distribution(self, state):
        return [0.5, 0.5]

    def advance(self, state, symbol):
        return None


def nearly_twins(dtype):
    """Two states that differ only by the rounding of ``dtype``."""
    row = np.array([0.3, 0.6, 0.1], dtype)
    emissions = np.array([row, np.nextafter(row, np.array([1, 0, 1], dtype))])
    return np.array([1, 0], dtype), np.array([[0.125, 0.875], [0.875, 0.125]], dtype), emissions


@given(seeds, st.booleans())
def test_blocks_equal_sums_over_paths(seed, terminates):
    parameters = random_parameters(seed, 3, 2, terminates)
    oracle = ph.HankelOracle(ph.HMM(**parameters))
    tests, histories = all_strings(2, 2, 1), all_strings(2, 1)
    prefixes = {**parameters, "ends": None}
    expected = [[sum_over_paths(h + t, **prefixes) for h in histories] for t in tests]
    np.testing.assert_allclose(oracle.block(tests, histories), expected, atol=1e-12, rtol=0)
    if terminates:
        assert oracle.block([[1, ph.END]], [[0]]) == pytest.approx(sum_over_paths((0, 1), **parameters))


def test_the_worked_case(endless_hmm):
    oracle, words = ph.HankelOracle(endless_hmm), all_strings(3, 2)
    values = np.linalg.svd(oracle.block(words, words), compute_uv=False)
    np.testing.assert_allclose(values[:3], [1.449476, 0.086912, 0], atol=1e-6)
    assert oracle.rank() == 2


@given(seeds, st.integers(1, 4), st.booleans())
def test_rank_and_core_sets_agree_with_enumeration(seed, n_states, terminates):
    oracle = ph.HankelOracle(ph.HMM(**random_parameters(seed, n_states, 4, terminates), alphabet="abcd"))
    words = ["".join("abcd"[code] for code in word) for word in all_strings(4, 2)]
    rank = np.linalg.matrix_rank(oracle.block(words, words), tol=1e-13)
    assert oracle.rank() == rank
    block = oracle.block(oracle.core_tests(), oracle.core_histories())
    assert block.shape == (rank, rank)
    assert np.linalg.matrix_rank(block) == rank


def test_two_hundred_states():
    assert ph.HankelOracle(ph.datasets.random_hmm(200, 20, topology="ring")).rank() == 200


def test_a_state_that_only_long_strings_reveal():
    emissions = np.tile([1.0, 0.0], (60, 1))
    emissions[-1] = [0.5, 0.5]
    assert ph.HankelOracle(ph.HMM(np.eye(60)[0], np.roll(np.eye(60), 1, axis=1), emissions)).rank() == 60


def test_redundant_states_do_not_count():
    base = random_parameters(0, 4, 5)
    copies = np.random.default_rng(0).dirichlet(np.ones(10))
    hmm = ph.HMM(
        np.kron(base["start"], copies),
        np.kron(base["transitions"], np.tile(copies, (10, 1))),
        np.repeat(base["emissions"], 10, axis=0),
    )
    assert ph.HankelOracle(hmm).rank() == ph.to_psr(hmm).rank_ == 4
    unreachable = ph.HMM([1, 0], [[1, 0], [0.5, 0.5]], [[0.2, 0.8], [0.6, 0.4]])
    assert ph.HankelOracle(unreachable).rank() == 1


def test_the_tolerance_follows_the_precision_of_the_source():
    from hmmlearn.hmm import CategoricalHMM

    single = nearly_twins(np.float32)
    assert ph.HankelOracle(ph.HMM(*single)).rank() == 1
    assert ph.HankelOracle(ph.HMM(*single), precision=1e-16).rank() == 2
    assert ph.HankelOracle(ph.HMM(*(part.astype(float) for part in single))).rank() == 2
    foreign = CategoricalHMM(2)
    foreign.startprob_, foreign.transmat_, foreign.emissionprob_ = single
    assert ph.HankelOracle(ph.from_hmmlearn(foreign)).rank() == 1


def test_pomegranate_models_have_the_precision_of_their_tensors():
    pytest.importorskip("pomegranate")
    from pomegranate.distributions import Categorical
    from pomegranate.hmm import DenseHMM

    start, transitions, emissions = nearly_twins(np.float32)
    foreign = DenseHMM([Categorical(row[None]) for row in emissions], edges=transitions, starts=start)
    assert ph.HankelOracle(ph.from_pomegranate(foreign)).rank() == 1


def test_a_spectrum_with_no_gap_warns():
    oracle = ph.HankelOracle(ph.HMM(**random_parameters(0, 60, 2)))
    with pytest.warns(ph.PsrfWarning, match="no gap"):
        assert oracle.rank(1e-4) < oracle.rank() < 60


def test_signed_models_and_conversions_have_oracles(ending_hmm):
    even = np.array([[[0.5, 0], [0, 0]], [[0, 0.5], [1, 0]]])
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    signed = ph.OperatorModel(turn[0], turn.T @ even @ turn, mass=turn.sum(axis=0))
    assert ph.HankelOracle(signed).rank() == 2
    assert ph.HankelOracle(signed).block([[0], [1]], [[0, 1]]).ravel() == pytest.approx([0, 0.25])
    assert ph.HankelOracle(ph.to_psr(ending_hmm)).block([[2]], [[0, 1]]) == pytest.approx(0.028371)


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("method", ["whitened", "svd", "direct"])
def test_a_psr_from_exact_statistics_has_the_same_oracle(method, terminates):
    oracle, words = ph.HankelOracle(ph.HMM(**random_parameters(1, 3, 3, terminates))), all_strings(3, 2)
    again = ph.HankelOracle(ph.PSR(method=method).fit_oracle(oracle))
    np.testing.assert_allclose(again.block(words, words), oracle.block(words, words), atol=1e-8)
    assert again.rank() == 3 + terminates


def test_a_learned_psr_is_taken_without_its_smoothing(endless_hmm):
    learner, words = ph.PSR(2).fit(endless_hmm.sample(3000, 8, random_state=0)), all_strings(3, 2)
    with pytest.warns(ph.PsrfWarning, match="bare operators"):
        oracle = ph.HankelOracle(learner)
    assert oracle.rank() == 2
    np.testing.assert_allclose(oracle.block([[0], [1], [2]], [[]])[:, 0], learner.model_.raw_weights())
    truth = ph.HankelOracle(endless_hmm).block(words, words)
    np.testing.assert_allclose(oracle.block(words, words), truth, atol=0.03)
    assert ph.PSR().fit_oracle(oracle).rank_ == 2


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_an_n_gram_model_is_linear(ending_hmm, order, terminates):
    learner = ph.NGram(order, terminates=terminates).fit(ending_hmm.sample(30, random_state=0))
    words = all_strings(3, 4)
    block = ph.HankelOracle(learner).block(words, [[]])
    np.testing.assert_allclose(block[:, 0], np.exp(learner.prefix_log_prob(words)))
    np.testing.assert_allclose(ph.to_psr(learner).log_prob(words), learner.log_prob(words), atol=1e-8)


def test_what_is_not_linear_is_sent_to_to_hmm():
    words = ["aaa", "aab", "abb", "bab"]
    with pytest.raises(ph.InputError, match=r"repairs.*to_hmm"):
        ph.HankelOracle(ph.PSR(2, method="svd").fit(words))
    with pytest.raises(ph.InputTypeError, match=r"not a linear model.*to_hmm"):
        ph.HankelOracle(ph.FOnly(ph.state.LastSymbols(1)).fit(words))
    with pytest.raises(ph.TooLargeError, match=r"contexts.*to_hmm"):
        ph.HankelOracle(ph.NGram(4).fit(np.random.default_rng(0).integers(20, size=5000)))


def test_statistics_hold_the_block(endless_hmm):
    oracle, words = ph.HankelOracle(endless_hmm), all_strings(3, 2, 1)
    np.testing.assert_allclose(
        oracle.statistics(None, words, words).hankel.toarray(), oracle.block(words, words)
    )
    settled = ph.HankelOracle(ph.HMM([0.4, 0.6], endless_hmm.transitions, endless_hmm.emissions))
    stationary = oracle.statistics(None, words, words, stationary=True)
    np.testing.assert_allclose(stationary.hankel.toarray(), settled.block(words, words))


def test_bad_arguments_are_named(endless_hmm):
    oracle = ph.HankelOracle(endless_hmm)
    with pytest.raises(ph.InputTypeError, match="from_hmmlearn"):
        ph.HankelOracle(object())
    with pytest.raises(ph.InputTypeError, match="not a linear model"):
        ph.HankelOracle(Coin())
    with pytest.raises(ph.UnknownSymbolError, match="7"):
        oracle.block([[7]], [[]])
    with pytest.raises(ph.InputError, match="tol"):
        oracle.rank(float("nan"))
    with pytest.raises(ph.StateFunctionError, match="NaN"):
        oracle.relevance(lambda history: [np.nan if len(history) == 3 else 1.0])
