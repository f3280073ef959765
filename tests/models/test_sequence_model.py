"""One process, written as an HMM, as operators in two bases and as a user's own class, behaves alike."""

import copy
from collections import Counter

import numpy as np
import pytest
from brute_force import all_strings, random_parameters, sum_over_paths

import psrf_hmm as ph

STRINGS = all_strings(3, 3, shortest=1)


class OwnModel(ph.SequenceModel):
    """The state is the belief in the hidden state that emits next, then the chance of having ended."""

    alphabet_ = (0, 1, 2)

    def __init__(self, start, transitions, emissions, ends):
        self.terminates_ = ends is not None
        self.start, self.emissions = start, emissions
        self.moves = np.column_stack([transitions, np.zeros(len(start)) if ends is None else ends])

    def initial_state(self):
        return np.append(self.start, 0)

    def next_distribution(self, state):
        return np.append(state[:-1] @ self.emissions, state[-1])[: 3 + self.terminates_]

    def advance(self, state, symbol):
        weights = (state[:-1] * self.emissions[:, symbol]) @ self.moves
        return weights / weights.sum()


def as_operators(start, transitions, emissions, ends, signed=False):
    k = len(start)
    operators = np.zeros((3, k + 1, k + 1))
    moves = np.column_stack([transitions, np.zeros(k) if ends is None else ends])
    operators[:, :k] = emissions.T[:, :, None] * moves
    size = k + (ends is not None)
    basis = np.random.default_rng(0).normal(size=(size, size)) if signed else np.eye(size)
    inverse = np.linalg.inv(basis)
    return ph.OperatorModel(
        np.append(start, 0)[:size] @ basis,
        inverse @ operators[:, :size, :size] @ basis,
        ends=None if ends is None else inverse[:, k],
        mass=inverse.sum(axis=1),
    )


def as_signed_operators(**parameters):
    return as_operators(**parameters, signed=True)


@pytest.fixture(params=[False, True], ids=["endless", "terminating"])
def parameters(request):
    return random_parameters(3, 2, 3, request.param)


@pytest.fixture(params=[ph.HMM, as_operators, as_signed_operators, OwnModel])
def model(request, parameters):
    return request.param(**parameters)


def test_scores_agree_with_enumeration(model, parameters):
    whole = [sum_over_paths(string, **parameters) for string in STRINGS]
    prefixes = [sum_over_paths(string, **parameters | {"ends": None}) for string in STRINGS]
    np.testing.assert_allclose(np.exp(model.log_prob(STRINGS)), whole, rtol=1e-12)
    np.testing.assert_allclose(np.exp(model.prefix_log_prob(STRINGS)), prefixes, rtol=1e-12)
    assert -model.surprise(STRINGS).sum() == pytest.approx(np.log(prefixes).sum(), rel=1e-12)


@pytest.mark.parametrize("build", [as_operators, as_signed_operators])
def test_operators_sum_out_gaps_and_later_steps(build, parameters):
    model = build(**parameters)
    filled = [sum_over_paths((0, one, 2, two), **parameters) for one, two in all_strings(3, 2, 2)]
    assert np.exp(model.score([0, None, 2, None])) == pytest.approx(sum(filled), rel=1e-12)
    expected = ph.HMM(**parameters).predict_next([0], 4)
    np.testing.assert_allclose(model.predict_next([0], 4), expected, rtol=1e-12)


def test_a_last_gap_says_only_that_the_sequence_went_on(model, parameters):
    expected = sum(sum_over_paths((0, symbol), **parameters | {"ends": None}) for symbol in range(3))
    scores = model.prefix_log_prob([[0, None], [], [0, None]])
    np.testing.assert_allclose(np.exp(scores), [expected, 1, expected], rtol=1e-12)


def test_a_stream_and_its_copy_follow_their_own_symbols(model):
    stream = model.filter().update(0)
    branch = copy.copy(stream).update(2)
    stream.update(1)
    np.testing.assert_allclose(stream.predict_next(), model.predict_next([0, 1]), rtol=1e-12)
    np.testing.assert_allclose(branch.state, model.transform([[1], [0, 2]])[-1], rtol=1e-12)
    with pytest.raises(ph.UnknownSymbolError, match="7"):
        stream.update(7)


def test_top_k_is_the_sorted_prediction(model):
    expected = zip([0, 1, 2, ph.END], model.predict_next([1]), strict=False)
    assert model.top_k([1], 9) == sorted(expected, key=lambda pair: -pair[1])


def test_samples_have_the_enumerated_frequencies(model, parameters):
    n = 1500 if isinstance(model, OwnModel) else 20_000
    sample = model.sample(n, None if model.terminates_ else 3, prefix=[1], random_state=0)
    assert sample.terminates == model.terminates_
    counts, given = Counter(map(tuple, sample)), sum_over_paths([1], **parameters | {"ends": None})
    for tail in all_strings(3, 2, shortest=0 if model.terminates_ else 2):
        expected = n * sum_over_paths((1, *tail), **parameters) / given
        assert abs(counts[1, *tail] - expected) < 4.5 * np.sqrt(expected)


def test_a_seed_fixes_the_sample(model):
    one, same, other = (model.sample(20, 5, random_state=seed).codes.tolist() for seed in (1, 1, 2))
    assert one == same != other
    assert len(model.sample(0, 5)) == 0
    assert model.sample(2, 0).lengths.tolist() == [0, 0]


def test_samples_longer_than_expected_are_not_cut_short():
    model = ph.HMM([1, 0], [[0, 1], [0.99, 0]], np.eye(2), ends=[0, 0.01])
    samples = [model.sample(2, random_state=seed) for seed in range(30)]
    assert max(len(sample.codes) for sample in samples) > 800
    assert all(np.isfinite(model.score(sample)) for sample in samples)


def test_requests_that_cannot_be_met_are_refused(endless_hmm):
    with pytest.raises(ph.InputError, match="Give length"):
        endless_hmm.sample()
    with pytest.raises(ph.InputError, match="never ends"):
        ph.HMM([0.5, 0.5], [[1, 0], [0, 0]], [[1], [1]], ends=[0, 1]).sample()
    with pytest.raises(ph.InputError, match="prefix"):
        endless_hmm.sample(1, 1, prefix=[0, 1])
    with pytest.raises(ph.TooLargeError):
        endless_hmm.sample(10**9, 10**9)
    with pytest.raises(ph.InputError, match="steps"):
        endless_hmm.predict_next([], 0)
    with pytest.raises(ph.InputError, match="nothing to predict"):
        endless_hmm.log_loss([[], []])


@pytest.mark.parametrize("returned", [[0.5, 0.5], [0.5, 0.6, 0.1], [np.nan, 0, 1], [-1, 1, 1]])
def test_a_users_wrong_distribution_is_named(returned):
    model = OwnModel(**random_parameters(0, 2, 3))
    model.next_distribution = lambda state: returned
    with pytest.raises(ph.InputError, match=r"OwnModel\.next_distribution"):
        model.log_prob([0, 1])


def test_operators_that_are_no_process_are_refused():
    with pytest.raises(ph.InputError, match="Row 0 of operators"):
        ph.OperatorModel([1], [[[0.5]], [[0.4]]])
    with pytest.raises(ph.InputError, match=r"prefix \[1\] the probability -0\.5"):
        ph.OperatorModel([1], [[[1.5]], [[-0.5]]])
    with pytest.raises(ph.InputError, match="no finite sum"):
        ph.OperatorModel([1], [[[1.0]]], ends=[0.5])


def test_the_mass_of_terminating_operators_is_solved_for():
    model = ph.OperatorModel([0.5], [[[0.5]], [[0.25]]], ends=[0.5])
    assert np.exp(model.log_prob([[], [0, 1]])) == pytest.approx([0.25, 0.03125], rel=1e-12)
    assert model.predict_next([1]) == pytest.approx([0.5, 0.25, 0.25], rel=1e-12)
