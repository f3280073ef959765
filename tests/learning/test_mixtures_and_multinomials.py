"""Learning Gaussian mixtures and multinomials, against hmmlearn, SciPy and the models that made the data."""

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm as hmmlearn
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

import psrf_hmm as ph

TYPES = ["spherical", "diag", "full", "tied"]
CHAIN = [0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]]
WEIGHTS = np.array([[0.3, 0.7], [0.5, 0.5]])
MEANS = np.array([[[-6.0, 0], [2, 1]], [[-2, 1], [6, 0]]])  # The states' components take turns along a line.
FULL = np.array([[[1, 0.6], [0.6, 1]], [[0.5, -0.3], [-0.3, 2]]]) * np.array([1, 0.7])[:, None, None, None]
COVARIANCES = {"spherical": FULL[..., 0, 0], "diag": FULL.diagonal(0, 2, 3), "full": FULL, "tied": FULL[0]}
CHANCES = np.array([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]])
DICE = ph.VectorHMM(*CHAIN, {"kind": "multinomial", "probabilities": CHANCES, "n_trials": 12})


def mixture(form, **changes):
    channel = {"kind": "gaussian_mixture", "weights": WEIGHTS, "means": MEANS, "covariance_type": form}
    return ph.VectorHMM(*CHAIN, channel | {"covariances": COVARIANCES[form]} | changes)


def textbook(init, X, n_iter=1, **options):
    return ph.VectorBaumWelch(init=init, max_iter=n_iter, tol=0, prior=1, **options).fit(X)


def with_holes(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)


def uneven_counts(n):
    rng, states = np.random.default_rng(0), DICE.sample(n, random_state=0, return_states=True)[1]
    return rng.multinomial(rng.integers(0, 25, n), CHANCES[states])


@pytest.mark.parametrize("form", TYPES)
def test_updates_of_a_mixture_equal_hmmlearns(form):
    """hmmlearn measures covariances about the old means, so each is compared with the other fixed."""
    X = 1.2 * mixture("full").sample(300, random_state=0)
    for params, fixed in (("stmw", "covariances"), ("stc", ["means", "weights"])):
        theirs = ph.to_hmmlearn(mixture(form)).set_params(params=params, n_iter=2)
        theirs._init = lambda *_: None  # It would run k-means, and discard the result.
        ours = textbook(mixture(form), X, 2, fixed=fixed).channels[0]
        theirs.fit(X)
        assert ours.covariance_type == form
        assert_allclose(ours.weights, theirs.weights_, rtol=1e-8)
        assert_allclose(ours.component_means, theirs.means_, atol=1e-8)
        assert_allclose(ours.compact, theirs.covars_, rtol=1e-8)


@pytest.mark.parametrize("form", TYPES)
def test_interleaved_components_are_found_despite_missing_values(form):
    truth = mixture(form)
    X, test = with_holes(truth.sample(800, random_state=0)), truth.sample(2000, random_state=1)
    learner = ph.VectorBaumWelch(2, covariance_type=form, n_mix=2).fit(X)
    assert learner.score(X) > truth.score(X)
    assert learner.log_loss(test) < truth.log_loss(test) + 0.05
    assert ph.to_hmmlearn(learner).covariance_type == form
    scores = [textbook(truth, X, n).score(X) for n in (1, 2, 5)]
    assert truth.score(X) < scores[0] < scores[1] < scores[2]


def test_independent_draws_from_a_mixture_get_one_state():
    rng = np.random.default_rng(0)
    learner = ph.VectorBaumWelch(n_mix=2).fit(rng.normal(rng.choice([-3, 3], 1000)))
    assert_allclose(np.sort(learner.channels[0].component_means[..., 0]), [[-3, 3]], atol=0.15)


@pytest.mark.parametrize("form", TYPES)
def test_spare_components_do_not_collapse_onto_outliers(form):
    X, test = np.random.default_rng(0).normal(size=(2, 60, 2))
    X[[10, 30]] = [40, -40], [9, 9]
    learner = ph.VectorBaumWelch(2, covariance_type=form, n_mix=4, n_restarts=1).fit(X)
    assert np.linalg.eigvalsh(learner.channels[0].covariances).min() > 0.01
    assert learner.log_loss(test) < 4  # The truth has 2.8.


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.sampled_from([0, 1, 2.5, -1e30, np.nan]), min_size=2, max_size=2), max_size=8),
    st.sampled_from(TYPES),
    st.sampled_from([1, "auto"]),
)
def test_awkward_rows_give_a_mixture_that_explains_them(rows, form, prior):
    X = np.array([[1, 0], [1, 0], [1, 0], *rows])
    learner = ph.VectorBaumWelch(2, covariance_type=form, n_mix=3, prior=prior, n_restarts=1, max_iter=5)
    assert np.isfinite(learner.fit(X).score(X))


def test_a_weight_of_zero_stays_zero():
    init = mixture("diag", weights=[[0, 1], [0.5, 0.5]])
    assert ph.VectorBaumWelch(init=init).fit(init.sample(99, random_state=0)).channels[0].weights[0, 0] == 0


def test_updates_of_a_multinomial_equal_hmmlearns():
    X, theirs = uneven_counts(200), hmmlearn.MultinomialHMM(2, n_iter=2, init_params="")
    theirs.startprob_, theirs.transmat_, theirs.emissionprob_ = *map(np.array, CHAIN), CHANCES
    ours = textbook(DICE, X, 2)
    assert_allclose(ours.channels[0].probabilities, theirs.fit(X).emissionprob_, rtol=1e-10)
    assert ours.score(X) == pytest.approx(theirs.score(X), rel=1e-11)


def test_a_row_with_a_missing_count_is_scored_given_the_total_of_the_others():
    wanted = CHAIN[0] @ stats.binom.pmf(4, 5, CHANCES[:, 0] / (1 - CHANCES[:, 1]))
    assert np.exp(DICE.score([[4, np.nan, 1], [np.nan] * 3])) == pytest.approx(wanted)


def test_a_multinomial_is_recovered_from_uneven_totals_with_missing_counts():
    learner = ph.VectorBaumWelch(emissions="multinomial").fit(with_holes(uneven_counts(2000)))
    found = learner.channels[0]
    assert_allclose(found.probabilities[np.argsort(-learner.means[:, 0])], CHANCES, atol=0.02)
    rows = learner.sample(20_000, random_state=0)
    assert found.n_trials == 12 and (rows.sum(axis=1) == 12).all()
    assert_allclose(np.cov(rows.T), learner.forecast_covariance(steps=99)[-1], atol=0.3)


def test_both_kinds_fit_side_by_side_and_are_saved_summarised_and_drawn(tmp_path):
    truth = ph.VectorHMM(
        *CHAIN, [*mixture("tied").channels, {**DICE.channels[0].to_fields(), "kind": "multinomial"}]
    )
    X = pd.DataFrame(truth.sample(300, random_state=0), columns=[*"xyabc"])
    kinds = dict(zip(X, ["gaussian"] * 2 + ["multinomial"] * 3, strict=True))
    learner = ph.VectorBaumWelch(2, kinds, "tied", n_mix=2, n_restarts=1).fit(X)
    learner.save(tmp_path / "model")
    model = ph.load(tmp_path / "model")
    assert model.score(X) == learner.score(X) > truth.score(X.to_numpy())
    assert model.n_parameters_ == 3 + (2 + 8 + 6) + 4
    assert "multinomial columns" in str(model.summary())
    assert "0 70.0% 2.00 ± 1.00 1.0 ± 1.0" in " ".join(str(truth.summary()).split())
    assert {*"xyabc"} <= {text.get_text() for text in ph.plot_hmm(model).figure.findobj(Text)}


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_mix": 0}, [1, 2], "n_mix is 0"),
        ({"n_mix": 3}, [1, 2], "only 2 rows"),
        ({"n_mix": 10**6}, np.arange(1e6), "would need"),
        ({"emissions": "multinomial"}, [1, 2], "one column"),
        ({"emissions": "multinomial"}, [[0.5, 0.5]], "whole numbers"),
    ],
)
def test_bad_input_is_refused(options, X, message):
    with pytest.raises((ph.InputError, ph.TooLargeError), match=message):
        ph.VectorBaumWelch(**options).fit(X)


def test_pomegranate_has_no_multinomial():
    pytest.importorskip("pomegranate")
    with pytest.raises(ph.InputError, match="no Multinomial"):
        ph.to_pomegranate(DICE)


def test_n_mix_warns_where_it_has_no_effect():
    for options in ({"emissions": "multinomial", "n_states": 1}, {"init": DICE}):
        with pytest.warns(ph.PsrfWarning, match="n_mix has no effect"):
            ph.VectorBaumWelch(n_mix=2, max_iter=1, **options).fit(uneven_counts(20))
