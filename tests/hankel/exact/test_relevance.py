import numpy as np
import pytest
from brute_force import all_strings, random_parameters
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.state import Belief, Constant, LastSymbols, Partition, Position, Predictions, RunningMean

seeds = st.integers(0, 10_000)


def mixed(hmm, n_relevant):
    """``n_relevant`` predictions, and two entries that no linear function of the state gives."""
    return Predictions(hmm, [[code] for code in range(n_relevant)]) + RunningMean(range(5), [1, 2])


class Transformed(ph.StateFunction):
    def __init__(self, f, matrix):
        self.f, self.matrix = f, matrix

    def bind(self, sequences):
        return Transformed(self.f.bind(sequences), self.matrix)

    def initial(self):
        return self.f.initial()

    def update(self, state, symbol):
        return self.f.update(state, symbol)

    def value(self, state):
        return self.f.value(state) @ self.matrix

    def values(self, sequences):
        return self.f.values(sequences) @ self.matrix


def stacked(oracle, f, tests, histories):
    """The matrix of Definition 1, with each column divided by its history's probability."""
    f = f.bind(ph.as_sequences([[0, 1, 2, 3, 4]]))
    conditional = oracle.block(tests, histories) / oracle.block([[]], histories)
    return np.vstack([conditional, np.transpose([f(history) for history in histories])])


@settings(max_examples=6)
@given(seeds, st.integers(1, 3), st.booleans())
def test_theorems_1_and_2(seed, n_relevant, terminates):
    hmm = ph.HMM(**random_parameters(seed, 4, 5, terminates))
    oracle, f = ph.HankelOracle(hmm), mixed(hmm, n_relevant)
    found, tests, histories = oracle.relevance(f), oracle.core_tests(f), oracle.core_histories(f)
    assert (found.rank_model, found.rank_f, found.rank_relevant) == (
        4 + terminates,
        n_relevant + 2,
        n_relevant,
    )
    assert (len(tests), len(histories)) == (found.min_tests, found.min_histories)
    assert np.count_nonzero(found.cosines > 1 - 1e-12) == n_relevant

    # The block is square and as large in rank as any, so the sets are core and nothing can be left out.
    fullest = np.linalg.matrix_rank(stacked(oracle, f, all_strings(5, 2), all_strings(5, 3)), tol=1e-11)
    block = stacked(oracle, f, tests, histories)
    assert block.shape == (fullest, fullest)
    assert np.linalg.matrix_rank(block, tol=1e-11) == fullest

    solved, sample = (
        ph.PSRF(f, method="direct", tests=tests, histories=histories).fit_oracle(oracle),
        hmm.sample(20, 4, random_state=0),
    )
    np.testing.assert_allclose(solved.log_prob(sample), hmm.log_prob(sample), atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_proposition_1(seed):
    hmm = ph.HMM(**random_parameters(seed, 4, 5))
    learner = ph.PSRF(mixed(hmm, 2), method="angles", rank=4, n_relevant=2, test_length=2, history_length=3)
    counts = []
    for scale in (1e-2, 1e8):
        operators = learner.set_params(f_scale=scale).fit_oracle(ph.HankelOracle(hmm)).model_.operators
        counts.append((np.abs(operators) > 1e-6 * np.abs(operators).max()).sum(axis=(1, 2)).max())
    assert counts[1] <= 4 * (4 - 2) < counts[0]
    assert ph.to_psrf(hmm, mixed(hmm, 2)).operators.shape == (5, 4 - 2, 4)


@settings(max_examples=4)
@given(seeds)
def test_transforming_f_changes_nothing(seed):
    hmm, rng = ph.HMM(**random_parameters(seed, 4, 5)), np.random.default_rng(seed)
    oracle, f = ph.HankelOracle(hmm), mixed(hmm, 2)
    other = Transformed(f, rng.normal(size=(4, 6)) * 10.0 ** rng.integers(-9, 9, 6))
    plain, turned = oracle.relevance(f), oracle.relevance(other)
    assert (turned.rank_f, turned.rank_relevant) == (plain.rank_f, plain.rank_relevant) == (4, 2)
    np.testing.assert_allclose(turned.cosines, plain.cosines, atol=1e-8)
    assert turned.explained == pytest.approx(plain.explained, abs=1e-8)
    converted, sample = ph.to_psrf(hmm, other), hmm.sample(1, 10_000, random_state=0)
    assert converted.n_relevant_ == 2
    np.testing.assert_allclose(converted.surprise(sample), hmm.surprise(sample), atol=1e-8)


def test_usefulness_differs_from_relevance(endless_hmm):
    oracle = ph.HankelOracle(endless_hmm)
    last = oracle.relevance(LastSymbols(1))
    assert (last.rank_f, last.rank_relevant) == (4, 1)
    sample = endless_hmm.sample(3000, 40, random_state=1)
    beliefs = np.append(endless_hmm.transform(sample)[:, 0], [0.6] * 3000)
    cells = np.append(sample.codes, [3] * 3000)
    means = np.bincount(cells, beliefs) / np.bincount(cells)
    assert last.explained == pytest.approx(means[cells].var() / beliefs.var(), abs=0.01)
    assert oracle.relevance(Belief(endless_hmm)).explained == pytest.approx(1)
    assert oracle.relevance(Constant()).explained == pytest.approx(0, abs=1e-9)
    assert "all up to length 5" in str(last)


def test_the_last_symbol_is_the_state_of_a_markov_chain():
    chain = ph.HMM(np.ones(3) / 3, random_parameters(0, 3, 3)["transitions"], np.eye(3))
    found = ph.HankelOracle(chain).relevance(LastSymbols(1))
    assert (found.rank_model, found.rank_f, found.rank_relevant, found.min_tests) == (3, 4, 3, 0)


def test_every_cell_of_a_stock_f_is_visited(endless_hmm):
    oracle = ph.HankelOracle(endless_hmm)
    assert oracle.relevance(Position(300)).rank_f == 301
    assert oracle.relevance(LastSymbols(6)).rank_f == sum(3**n for n in range(7))
    assert oracle.relevance(Partition(lambda history: len(history) % 2)).rank_f == 2


def test_an_f_that_goes_wrong_late_is_not_relevant(endless_hmm):
    assert (
        ph.HankelOracle(endless_hmm).relevance(lambda history: 1 + (len(history) > 1000)).rank_relevant == 0
    )


def test_an_f_that_the_probes_cannot_settle_warns(endless_hmm):
    oracle = ph.HankelOracle(endless_hmm)
    with pytest.warns(ph.PsrfWarning, match="were 0 on all"):
        assert oracle.relevance(lambda history: [1, history[-40:] == (0,) * 40]).doubt
    with pytest.warns(ph.PsrfWarning, match="were 0 on all"):
        assert oracle.relevance(lambda history: 0).rank_f == 0
    with pytest.warns(ph.PsrfWarning, match="on no other"):
        oracle.relevance(lambda history: np.arange(200) == len(history) % 200)
