import pickle

import numpy as np
import pytest
from brute_force import random_parameters
from em_by_enumeration import assert_close, tables, update_by_enumeration
from hmmlearn.hmm import CategoricalHMM
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import psrf_hmm as ph
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.symbols import categorical_family, parameters_of

CYCLE = [[0, 1, 2] * 4] * 5
SMALL_DATA = st.lists(st.lists(st.sampled_from([0, 1, 2, None]), max_size=4), max_size=6)


@given(SMALL_DATA, st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_an_update_matches_enumeration(data, n_states, terminates, seed):
    data = [[0, 1, 2], *data]
    weights = np.random.default_rng(seed).uniform(0.1, 3, len(data))
    parameters = random_parameters(seed, n_states, 3, terminates)
    empty = 0.2 * terminates
    start = ph.HMM(**{**parameters, "start": parameters["start"] * (1 - empty)}, empty=empty)
    learner = ph.BaumWelch(init=start, prior=1.2, max_iter=1).fit(data, sample_weight=weights)
    assert_close(tables(learner.model_), update_by_enumeration(start, data, weights, 0.2), 1e-12)
    assert (learner.n_states_, learner.n_iter_, learner.converged_) == (n_states, 1, False)


@pytest.mark.parametrize(
    ("n_states", "lengths"),
    [(2, [5] * 300), (10, [20_000]), (13, [*range(1, 200), 3000]), (27, [3] * 50 + [400] * 3)],
    ids=["short", "one long", "ragged", "many states"],
)
@pytest.mark.parametrize("prior", [1, 1.5])
def test_it_follows_hmmlearn(n_states, lengths, prior):
    codes = ph.datasets.random_hmm(6, 5).sample(1, length=sum(lengths), random_state=0).codes
    start = ph.HMM(**random_parameters(1, n_states, 5))
    theirs = CategoricalHMM(
        n_states, prior, prior, emissionprob_prior=prior, n_iter=12, tol=-np.inf, init_params=""
    ).set_params(implementation="scaling")
    theirs.startprob_, theirs.transmat_, theirs.emissionprob_ = (part.copy() for part in tables(start))
    theirs._get_n_fit_scalars_per_param = lambda: None
    theirs.fit(codes[:, None], lengths)
    ours = ph.BaumWelch(n_states, init=start, prior=prior, max_iter=12, tol=0).fit(codes, lengths)
    assert_close(tables(ours.model_), [theirs.startprob_, theirs.transmat_, theirs.emissionprob_], 1e-8)
    assert ours.n_iter_ == 12


def test_the_e_step_on_much_data_is_the_sum_of_those_on_each_sequence():
    """The whole takes several trees, spans, threads and kernel calls. One sequence takes one of each."""
    hmm, rng = ph.HMM(**random_parameters(0, 100, 3, True)), np.random.default_rng(0)
    data = ph.as_sequences([rng.integers(0, 3, n) for n in rng.integers(1, 5000, 90)]).with_terminates(True)
    family, model = categorical_family(data), parameters_of(hmm)
    value, counts = EStep(family, data, np.ones(90), 2).expect(model)
    parts = [EStep(family, data[[n]], np.ones(1)).expect(model)[1] for n in range(90)]
    assert value == pytest.approx(hmm.score(data), rel=1e-12)
    assert_close(counts, [sum(tables) for tables in zip(*parts, strict=True)], 1e-9)


def test_tol_stops_it_and_the_likelihood_never_falls(endless_hmm):
    data = endless_hmm.sample(50, length=8, random_state=0)
    learner = ph.BaumWelch(init=endless_hmm, prior=1, tol=0.02).fit(data)
    assert learner.converged_
    n = learner.n_iter_
    fits = [clone(learner).set_params(max_iter=i).fit(data) for i in range(1, n)]
    gains = np.diff([model.score(data) for model in [endless_hmm, *fits]])
    assert 0 < gains[-1] < 0.02 <= gains[:-1].min()


@pytest.mark.parametrize("init", ["spectral", "random"])
@pytest.mark.parametrize("seed", range(5))
def test_the_cycle_is_found_from_any_seed(init, seed):
    assert ph.BaumWelch(3, init=init, random_state=seed).fit(CYCLE).log_loss(CYCLE) < 0.02


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("n_states", ["auto", 1, 2, 7])
@pytest.mark.parametrize("data", [[[0, 1]] * 5, [[0], []], [[1, None], [None]]])
def test_tiny_data_gives_a_model_under_which_everything_is_possible(data, n_states, terminates):
    learner = ph.BaumWelch(n_states, alphabet=[0, 1, 2], terminates=terminates).fit(data)
    assert np.isfinite(learner.log_prob([[], [2], [1, 1, 0, 2]])).all()
    assert n_states in ("auto", learner.model_.n_states)


def test_without_a_prior_a_state_that_is_never_left_has_a_valid_row():
    assert ph.BaumWelch(2, prior=1).fit([[0, 1]] * 5).log_prob([[0, 1]]) == pytest.approx(0, abs=1e-3)


def test_labels_do_not_matter():
    fits = [ph.BaumWelch(2).fit([data]) for data in ([0, 1, 1, 2], ["cart", "home", "home", "pay"])]
    assert_close(*(tables(fit.model_) for fit in fits), 0)
    with pytest.raises(ph.UnknownSymbolError, match="7"):
        fits[0].log_prob([7])


def test_a_given_start_sets_the_labels_and_keeps_its_zeros():
    start = ph.HMM([1, 0], [[0.5, 0.5], [0, 0.5]], [[0.5, 0.3, 0.2], [0.2, 0.8, 0]], "zyx", ends=[0, 0.5])
    data = ["zzy", "zy", "yzyy"]
    model = ph.BaumWelch(init=start).fit(data).model_
    assert (tuple(model.alphabet_), model.terminates_) == (("z", "y", "x"), True)
    for fitted, given_table in zip(tables(model), tables(start), strict=True):
        np.testing.assert_array_equal(fitted > 0, given_table > 0)
    reordered = ph.BaumWelch(init=start, alphabet="xyz").fit(data).model_
    np.testing.assert_allclose(reordered.emissions[:, ::-1], model.emissions)
    with pytest.raises(ph.InputError, match="probability 0"):
        ph.BaumWelch(init=start).fit(["zx"])


def test_threads_clones_and_pickles_agree():
    data = ph.datasets.random_hmm(4, 6).sample(40, length=500, random_state=0)
    one = ph.BaumWelch(13, n_restarts=1, max_iter=5).fit(data)
    two = pickle.loads(pickle.dumps(clone(one).set_params(n_jobs=2).fit(data)))
    assert_close(tables(one.model_), tables(two.model_), 1e-7)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_states": 0},
        {"n_states": "many"},
        {"init": "kmeans"},
        {"init": None},
        {"prior": 0},
        {"tol": np.nan},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ph.InputError, match=next(iter(setting))):
        ph.BaumWelch(**setting).fit(CYCLE)


@pytest.mark.parametrize("setting", [{"n_states": 3}, {"terminates": True}, {"alphabet": range(4)}])
def test_a_setting_that_contradicts_the_start_is_named(setting, endless_hmm):
    with pytest.raises(ph.InputError, match=next(iter(setting))):
        ph.BaumWelch(init=endless_hmm, **setting).fit(CYCLE)


@pytest.mark.parametrize("n_states", [10**7, np.int64(10**12), 10**400], ids=["7", "12", "400"])
def test_too_many_states_are_refused_before_memory_is_taken(n_states):
    with pytest.raises(ph.TooLargeError, match="fewer states"):
        ph.BaumWelch(n_states).fit(CYCLE)
