import logging
import pickle
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from em_by_enumeration import assert_close, tables, update_by_enumeration
from hmmlearn.hmm import CategoricalHMM
from sklearn.base import clone

import psrf_hmm as ph
from psrf_hmm.adapters.restarts import random_guess

CYCLE = [[0, 1, 2] * 4] * 5
RAGGED = [[0, 1, 2], [], [2], [1, 1], [0, 1, 2], [0], [2, 0, 0, 1]]
GAPPED = [*RAGGED, [None], [0, None, 2], [None, 1]]
needs_pomegranate = pytest.mark.skipif(not find_spec("pomegranate"), reason="pomegranate is not installed")


@pytest.fixture(params=["HmmlearnEM", pytest.param("PomegranateEM", marks=needs_pomegranate)])
def EM(request):
    return getattr(ph, request.param)


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("data", [RAGGED, GAPPED], ids=["ragged", "gapped"])
def test_an_update_matches_enumeration(EM, data, terminates):
    weights = np.resize([1.0, 2.5, 0.3], len(data))
    options = {"n_restarts": 1, "tol": 0, "prior": 1.2, "terminates": terminates}
    one, two = (EM(2, max_iter=n, **options).fit(data, sample_weight=weights) for n in (1, 2))
    assert_close(tables(two.model_), update_by_enumeration(one.model_, data, weights, 0.2), 1e-12)
    assert (one.n_states_, one.n_iter_, one.converged_) == (2, 1, False)


def test_a_run_matches_plain_hmmlearn_from_the_same_start(EM, endless_hmm):
    data = endless_hmm.sample(30, length=8, random_state=0)
    learner = EM(2, n_restarts=1, tol=0.05).fit(data)
    plain = CategoricalHMM(2, 1.05, 1.05, emissionprob_prior=1.05, n_iter=100, tol=0.05, init_params="")
    guess = random_guess(data, np.ones(30), 2, learner._rng())
    plain.startprob_, plain.transmat_, plain.emissionprob_ = tables(guess)
    plain.fit(data.codes[:, None], data.lengths)
    assert_close(tables(learner.model_), [plain.startprob_, plain.transmat_, plain.emissionprob_], 1e-10)
    assert 2 < learner.n_iter_ == plain.monitor_.iter < 100
    assert learner.converged_


def test_hmmlearns_two_implementations_agree():
    fits = [ph.HmmlearnEM(2, implementation=name, terminates=True, max_iter=5) for name in ("scaling", "log")]
    assert_close(*(tables(learner.fit(GAPPED).model_) for learner in fits), 1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_the_cycle_is_found_from_any_seed(EM, seed):
    assert EM(3, random_state=seed).fit(CYCLE).log_loss(CYCLE) < 0.02


def test_more_states_than_symbols(EM):
    learner = EM(4).fit(CYCLE)
    assert learner.n_iter_ > 1
    assert learner.log_loss(CYCLE) < 0.03


@pytest.mark.parametrize("prior", [1, 1.05])
@pytest.mark.parametrize("data", [[[0, 1]] * 5, [["a"], ["b"], ["a"]]], ids=["pairs", "single symbols"])
def test_states_that_are_never_left_still_give_a_valid_model(EM, data, prior):
    learner = EM(2, prior=prior, n_restarts=2).fit(data)
    assert learner.log_loss(data) < 0.65
    prediction = learner.predict_next(list(data[0]) * 3)
    assert (prediction > 0).all()
    assert prediction.sum() == pytest.approx(1)


@pytest.mark.parametrize("terminates", [False, True])
def test_what_training_lacks_stays_finite(EM, terminates):
    learner = EM(2, n_restarts=1, alphabet=[0, 1, 2], terminates=terminates).fit([0, 1, 0, 1])
    assert np.isfinite(learner.log_prob([[2], [], [1, 1]])).all()
    with pytest.raises(ph.UnknownSymbolError, match="7"):
        learner.log_prob([7])


def test_the_best_restart_is_kept(EM, ending_hmm):
    data = ending_hmm.sample(20, random_state=0)
    scores = [EM(3, n_restarts=n, max_iter=1).fit(data).score(data) for n in range(1, 7)]
    assert scores == sorted(scores)
    assert scores[-1] > scores[0]


def test_a_weight_is_a_number_of_copies(EM):
    learner = EM(2, n_restarts=1, max_iter=3)
    weighted = clone(learner).fit(["abb", "ca"], sample_weight=[3, 1])
    assert_close(tables(weighted.model_), tables(learner.fit(["abb"] * 3 + ["ca"]).model_), 1e-3)


def test_the_result_is_the_same_on_two_processes():
    one, two = (ph.HmmlearnEM(3, n_restarts=3, n_jobs=n).fit(GAPPED) for n in (1, 2))
    assert_close(tables(one.model_), tables(two.model_), 0)


def test_fitting_is_silent_and_leaves_global_state_alone(EM, capfd, caplog):
    def global_state():
        state = [pickle.dumps(np.random.get_state())]  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            state += [torch.get_rng_state().tolist(), torch.get_default_dtype(), torch.get_num_threads()]
        return state

    learner = EM(5, n_restarts=2, prior=2, tol=0)  # More parameters than data, and a likelihood that falls.
    first, before = tables(learner.fit(RAGGED).model_), global_state()
    with caplog.at_level(logging.DEBUG):
        assert_close(tables(learner.fit(RAGGED).model_), first, 0)
    assert global_state() == before
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")


@pytest.mark.parametrize(
    "setting",
    [{"n_states": 0}, {"n_states": 2.5}, {"n_restarts": 0}, {"max_iter": None}, {"tol": -1}, {"prior": 0.5}],
)
def test_a_bad_setting_is_named(EM, setting):
    with pytest.raises(ph.InputError, match=next(iter(setting))):
        EM(2).set_params(**setting).fit(CYCLE)


def test_too_many_states_are_refused_before_memory_is_taken(EM):
    with pytest.raises(ph.TooLargeError, match="fewer states"):
        EM(10**7).fit(CYCLE)


def test_without_pomegranate_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pomegranate.hmm", None)
    with pytest.raises(ImportError, match="pip install pomegranate"):
        ph.PomegranateEM(2).fit(CYCLE)
    with pytest.raises(ImportError, match="pip install pomegranate"):
        ph.from_pomegranate(object())
