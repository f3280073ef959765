"""scikit-learn's tools work on every learner, and on the classifier."""

import pickle
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, cross_val_score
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
