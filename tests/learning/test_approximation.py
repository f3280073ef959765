import numpy as np
import pytest
from brute_force import all_strings, random_parameters
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph


@settings(max_examples=3)
@given(st.integers(0, 10_000), st.booleans())
def test_a_psr_of_an_hmm_gives_its_distribution_back(seed, terminates):
    truth, words = ph.HMM(**random_parameters(seed, 3, 4, terminates)), all_strings(4, 3)
    hmm = ph.to_hmm(ph.PSR().fit_oracle(ph.HankelOracle(truth)), 3, n_events=50_000)
    assert (type(hmm), hmm.n_states, hmm.terminates_) == (ph.HMM, 3, terminates)
    np.testing.assert_allclose(np.exp(hmm.log_prob(words)), np.exp(truth.log_prob(words)), atol=0.02)
    assert hmm.divergence_ < 2e-3


def test_the_divergence_and_its_error_agree_with_enumeration():
    truth, words = ph.datasets.random_hmm(random_state=0), all_strings(20, 3, 3)
    ours, misses = truth.log_prob(words), []
    possible = np.isfinite(ours)
    for seed in range(12):
        hmm = ph.to_hmm(truth, 1, length=3, n_events=2400, random_state=seed)
        exact = np.exp(ours[possible]) @ (ours - hmm.log_prob(words))[possible] / 3
        misses.append((hmm.divergence_ - exact) / hmm.divergence_error_)
    assert abs(np.mean(misses)) < 0.7
    assert 0.5 < np.std(misses) < 1.6


def test_ends_count_in_the_divergence(ending_hmm):
    hmm, sample = ph.to_hmm(ending_hmm, 1, n_events=50_000), ending_hmm.sample(50_000, random_state=1)
    assert hmm.divergence_ == pytest.approx(hmm.log_loss(sample) - ending_hmm.log_loss(sample), rel=0.1)


@pytest.mark.parametrize(
    "learner",
    [ph.PSR(), ph.PSRF(ph.state.Position()), ph.PSR(refine=True), ph.NGram(unknown="other")],
    ids=repr,
)
def test_a_learner_of_short_sequences_gives_an_hmm_near_the_truth(learner):
    truth = ph.HMM([1, 0], [[0.8, 0.2], [0.1, 0.9]], [[0.8, 0.2, 0], [0.1, 0.1, 0.8]], alphabet="abc")
    hmm = ph.to_hmm(learner.fit(truth.sample(1500, 4, random_state=0)), 2, n_events=10_000)
    test = truth.sample(3000, 4, random_state=1)
    assert hmm.alphabet_ == learner.alphabet_
    assert hmm.log_loss(test) < truth.log_loss(test) + 0.02


def test_the_result_is_repeatable_and_seeds_hmmlearn(endless_hmm):
    train = endless_hmm.sample(300, 10, random_state=0)
    psr = ph.PSR().fit(train)
    first, second, other = (
        ph.to_hmm(psr, 2, n_events=5000, **seed) for seed in ({}, {}, {"random_state": 1})
    )
    assert first.score(train) == second.score(train) != other.score(train)
    seeded, column = ph.to_hmmlearn(first), train.codes[:, None]
    assert seeded.score(column, train.lengths) == pytest.approx(first.score(train))
    assert seeded.fit(column, train.lengths).score(column, train.lengths) > first.score(train)


def test_an_hmm_of_that_size_loses_nothing_and_is_left_alone(ending_hmm):
    for model in (ending_hmm, ph.to_psr(ending_hmm)):
        hmm = ph.to_hmm(model, 2)
        assert (hmm.divergence_, hmm.divergence_error_) == (0, 0)
        np.testing.assert_allclose(hmm.transitions, ending_hmm.transitions)
    assert not hasattr(ending_hmm, "divergence_")


def test_what_cannot_be_done_is_named(endless_hmm, ending_hmm):
    for call, error, message in [
        (lambda: ph.to_hmm(object(), 2), ph.InputTypeError, "from_hmmlearn"),
        (lambda: ph.to_hmm(ph.PSR(), 2), ph.NotFittedError, "fit"),
        (lambda: ph.to_hmm(endless_hmm, 0), ph.InputError, "n_states"),
        (lambda: ph.to_hmm(endless_hmm, 1, random_state=-1), ph.InputError, "random_state"),
        (lambda: ph.to_hmm(endless_hmm, 1, n_events=10**15), ph.TooLargeError, "n_events"),
        (lambda: ph.to_hmm(endless_hmm, 10**7), ph.TooLargeError, "fewer states"),
        (lambda: ph.to_hmm(ending_hmm, 1, length=5), ph.InputError, "does not apply"),
        (lambda: ph.to_hmm(ph.HMM([1], [[1]], [[1]], ends=[0]), 2), ph.InputError, "for ever"),
        (lambda: ph.to_hmm(ph.HMM([0], [[0]], [[1]], ends=[1], empty=1), 2), ph.InputError, "empty"),
    ]:
        with pytest.raises(error, match=message):
            call()
