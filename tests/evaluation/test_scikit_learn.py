"""scikit-learn's tools work on every learner, and on the classifier."""

import pickle
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import psrf_hmm as ph
from psrf_hmm.learning.estimator import Learner

F = ph.state.Position() + ph.state.LastSymbols(1)
SHORT = {"history_length": 1, "test_length": 1, "cv": 2}
LEARNERS = {
    "PSR": lambda: ph.PSR(**SHORT),
    "PSRF": lambda: ph.PSRF(F, **SHORT),
    "FOnly": lambda: ph.FOnly(F),
    "NGram": lambda: ph.NGram(2),
    "HmmlearnEM": lambda: ph.HmmlearnEM(2, n_restarts=1, max_iter=3),
    "PomegranateEM": lambda: ph.PomegranateEM(2, n_restarts=1, max_iter=3),
    "BaumWelch": lambda: ph.BaumWelch(2, n_restarts=1, max_iter=3),
}
RNG = np.random.default_rng(0)
Y = np.arange(24) % 2
ARRAY = np.array([RNG.choice(list("abc"), 12, p=[[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]][label]) for label in Y])
ROWS = ARRAY.tolist()
STRINGS = ["".join(row) for row in ROWS]
FORMS = {
    "strings": STRINGS,
    "array": ARRAY,
    "numbers": np.searchsorted(list("abc"), ARRAY),
    "Series of strings": pd.Series(STRINGS, index=np.arange(24)[::-1]),
    "Series of lists": pd.Series(ROWS),
    "DataFrame": pd.DataFrame(ARRAY),
    "Sequences": ph.as_sequences(ROWS),
}
PUBLIC = [name for name in ph.__all__ if Learner in getattr(getattr(ph, name), "__mro__", ())]


@pytest.fixture(params=PUBLIC)
def learner(request):
    if request.param == "PomegranateEM" and find_spec("pomegranate") is None:
        pytest.skip("pomegranate is not installed")
    return LEARNERS[request.param]()


def scores(estimator, X, y=None, **options):
    return cross_val_score(estimator, X, y, cv=2, error_score="raise", **options)


def test_cross_validation_and_search_agree_with_fits_by_hand(learner):
    halves = ROWS[:12], ROWS[12:]
    by_hand = [clone(learner).fit(train).score(test) for test, train in (halves, halves[::-1])]
    np.testing.assert_allclose(scores(learner, ROWS), by_hand)
    search = GridSearchCV(learner, {"terminates": [True, False]}, cv=2, error_score="raise")
    assert search.fit(FORMS["Sequences"]).best_score_ == pytest.approx(np.mean(by_hand))
    assert search.best_params_ == {"terminates": False}


def test_pickle_clone_and_pipeline(learner):
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), learner).fit(np.char.upper(ARRAY))
    expected = pytest.approx(clone(learner).fit(ROWS).score(ROWS))
    assert pickle.loads(pickle.dumps(pipeline)).score(np.char.upper(ARRAY)) == expected
    assert not hasattr(clone(learner), "model_")


def test_y_may_be_named_and_the_second_argument_is_still_lengths(learner):
    expected = pytest.approx(clone(learner).fit(ROWS).score(ROWS))
    assert learner.fit(ROWS, y=None).score(ROWS, y=None) == expected
    assert learner.fit(ARRAY.ravel(), [12] * 24).score(ARRAY.ravel(), [12] * 24) == expected


VECTOR_LEARNERS = {
    "VectorBaumWelch": (ph.VectorBaumWelch(2, n_restarts=1, max_iter=3), "n_states"),
    "SpectralKalman": (ph.SpectralKalman(2, window=3), "rank"),
    "KernelPSR": (ph.KernelPSR(2, window=2, n_random_features=20), "rank"),
    "GaussianEM": (ph.GaussianEM(2, n_restarts=1, max_iter=3), "n_states"),
}
VECTORS = ph.datasets.wing_flutter(300)


def test_no_public_estimator_is_left_out():
    public = {name for name in ph.__all__ if BaseEstimator in getattr(getattr(ph, name), "__mro__", ())}
    assert public == {*LEARNERS, *VECTOR_LEARNERS, "MatrixBayes", "SequenceClassifier", "SequenceClusters"}


@pytest.mark.parametrize("name", VECTOR_LEARNERS)
def test_learners_of_vectors_work_in_every_tool(name):
    learner, size = VECTOR_LEARNERS[name]
    halves = [VECTORS[:150], VECTORS[150:]]
    by_hand = [
        clone(learner).fit(train, y=None).score(test, y=None) for test, train in (halves, halves[::-1])
    ]
    np.testing.assert_allclose(scores(learner, halves), by_hand)
    search = GridSearchCV(learner, {size: [1, 2]}, cv=TimeSeriesSplit(2), error_score="raise").fit(VECTORS)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    pipeline = make_pipeline(FunctionTransformer(np.negative), clone(learner)).fit(-VECTORS)
    assert pipeline.score(-VECTORS) == pytest.approx(clone(learner).fit(VECTORS).score(VECTORS))
    assert pipeline[-1].score(VECTORS, [150, 150]) == pytest.approx(pipeline[-1].score(halves))


def test_matrix_bayes_is_a_regressor_in_every_tool():
    pipeline, y = make_pipeline(FunctionTransformer(), ph.MatrixBayes()), VECTORS @ [1, 2, 3]
    search = GridSearchCV(pipeline, {"matrixbayes__ridge": [10, 0]}, cv=2, error_score="raise").fit(
        VECTORS, y
    )
    assert search.best_score_ == pytest.approx(1)
    assert scores(pipeline, VECTORS, y) == pytest.approx([1, 1])


def test_gaussian_em_scores_as_hmmlearn_does():
    with_constant = np.column_stack([VECTORS, np.full(300, 0.1)])
    learner = clone(VECTOR_LEARNERS["GaussianEM"][0]).fit(with_constant)
    ours, theirs = learner.model_, GaussianHMM(2, "full")
    theirs.startprob_, theirs.transmat_ = ours.start.copy(), ours.transitions.copy()
    theirs.means_, theirs.covars_ = ours.means[:, :3], ours.covariances[:, :3, :3]
    assert learner.score(with_constant, [100, 200]) == pytest.approx(theirs.score(VECTORS, [100, 200]))
    assert learner.score(with_constant + 1) == -np.inf


def test_kernel_psr_scores_minus_its_squared_error():
    learner = clone(VECTOR_LEARNERS["KernelPSR"][0]).fit(VECTORS)
    forecasts = np.vstack([learner.forecast(VECTORS[:step]) for step in range(20)])
    assert learner.score(VECTORS[:20]) == pytest.approx(-np.square(forecasts - VECTORS[:20]).mean())
    with pytest.raises(ph.InputError, match="nothing to predict"):
        learner.score(VECTORS[:0])


def test_every_learner_classifies(learner):
    classifier = ph.SequenceClassifier(learner).fit(ROWS[:16], Y[:16])
    copy = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(copy.predict_proba(ROWS), classifier.predict_proba(ROWS))
    assert copy.score(ROWS[16:], Y[16:]) >= 7 / 8
    assert not hasattr(learner, "model_") and not hasattr(clone(classifier), "classes_")


@pytest.mark.parametrize("form", FORMS)
def test_folds_of_every_form(form):
    learner, classifier = ph.NGram(2), ph.SequenceClassifier(ph.NGram(2))
    np.testing.assert_allclose(scores(learner, FORMS[form]), scores(learner, ROWS))
    np.testing.assert_allclose(
        *(scores(classifier, X, Y, scoring="neg_log_loss") for X in (FORMS[form], ROWS))
    )


def test_a_symbol_that_only_a_test_fold_holds(learner):
    rows = [[*ROWS[0], "z"], *ROWS[1:]]
    with pytest.raises(ph.UnknownSymbolError, match=r"'z'.*as_sequences"):
        scores(learner, rows)
    assert np.isfinite(scores(learner, ph.as_sequences(rows))).all()
    assert np.isfinite(scores(learner.set_params(unknown="other"), rows)).all()


def test_search_over_f_in_two_processes():
    grid = {"learner__f": [ph.state.Constant(), F + ph.state.RunLength()]}
    classifier = ph.SequenceClassifier(ph.PSRF(F, **SHORT))
    searches = [
        GridSearchCV(classifier, grid, cv=2, scoring="neg_log_loss", n_jobs=n_jobs, error_score="raise")
        for n_jobs in (1, 2)
    ]
    results = [search.fit(FORMS["Sequences"], Y).cv_results_["mean_test_score"] for search in searches]
    np.testing.assert_allclose(*results)


def test_calibration():
    calibrated = CalibratedClassifierCV(ph.SequenceClassifier(ph.NGram(1)), cv=2).fit(STRINGS, Y)
    assert calibrated.score(STRINGS, Y) == 1


def test_classes_given_to_a_learner_point_to_the_classifier():
    with pytest.raises(ph.InputError, match="SequenceClassifier"):
        scores(ph.NGram(), STRINGS, Y)
