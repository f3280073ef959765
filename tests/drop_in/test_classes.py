import inspect
import pickle
from copy import deepcopy
from functools import wraps
from importlib import import_module

import numpy as np
import pytest
from hmmlearn import hmm, vhmm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import psrf_hmm as ph
from psrf_hmm import drop_in

TYPES = ["spherical", "diag", "full", "tied"]
MIXTURES = [f"mixed {form}" for form in TYPES]
KINDS = ["categorical", "poisson", "multinomial", *TYPES, *MIXTURES]
NAMES = ("startprob_", "transmat_", "emissionprob_", "lambdas_", "weights_", "means_", "_covars_", "covars_")
LENGTHS = [40, 1, 25, 2, 52]
PRIORS = {
    "categorical": {"emissionprob_prior": np.linspace(1, 3, 12).reshape(3, 4)},
    "poisson": {"lambdas_prior": 2.0, "lambdas_weight": 3.0},
    "multinomial": {},
    "gaussian": {"means_prior": 1.0, "means_weight": 2.0, "covars_weight": 5},
}


def blank(library, kind, k=3, **options):
    if kind in ("categorical", "poisson", "multinomial"):
        return getattr(library, f"{kind.title()}HMM")(k, **options)
    if kind in MIXTURES:
        return library.GMMHMM(k, **{"n_mix": 2} | options, covariance_type=kind.split()[1])
    return library.GaussianHMM(k, kind, **options)


def preset(library, kind, seed=0, **options):
    rng, model = np.random.default_rng(seed), blank(library, kind, **{"init_params": ""} | options)
    model.startprob_, model.transmat_ = rng.dirichlet([2] * 3), rng.dirichlet([2] * 3, 3)
    if kind == "categorical":
        model.emissionprob_ = rng.dirichlet([1] * 4, 3)
    elif kind == "multinomial":
        model.emissionprob_, model.n_trials = rng.dirichlet([1] * 4, 3), 6
    elif kind in MIXTURES:
        roots = rng.normal(size=(3, 2, 2, 2))
        full = roots @ roots.mT + np.eye(2)
        model.weights_, model.means_ = rng.dirichlet([9, 9], 3), rng.normal(0, 2, (3, 2, 2))
        shapes = full[..., 0, 0], full[..., [0, 1], [0, 1]], full, full[:, 0]
        model.covars_ = shapes[MIXTURES.index(kind)]
    elif kind == "poisson":
        model.lambdas_ = rng.uniform(1, 9, (3, 2))
    else:
        roots = rng.normal(size=(3, 2, 2))
        full = roots @ roots.mT + np.eye(2)
        model.means_, model.n_features = rng.normal(0, 2, (3, 2)), 2
        shapes = {"spherical": full[:, 0, 0], "diag": full[:, [0, 1], [0, 1]], "full": full, "tied": full[0]}
        model.covars_ = shapes[kind]
    return model


def data(kind, n=120):
    return preset(hmm, kind, 1).sample(n, random_state=0)[0].reshape(n, -1)


def assert_same_fit(ours, theirs):
    assert vars(ours).keys() == vars(theirs).keys()
    assert_allclose(ours.monitor_.history, theirs.monitor_.history, rtol=1e-10)
    for name in vars(theirs).keys() & NAMES:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-12, strict=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("changed", [None, "priors", "covariances' prior"])
def test_updates_from_preset_parameters_are_hmmlearns(kind, changed):
    options = {"implementation": "scaling" if changed else "log", "n_iter": 5}
    if changed == "covariances' prior":
        options |= {"covars_prior": 0.3, "covars_weight": 6} if kind in TYPES + MIXTURES else {"params": "t"}
    elif changed:
        options |= {"startprob_prior": 2.0, "transmat_prior": 1 + np.eye(3)}
        options |= PRIORS.get(kind, PRIORS["gaussian"])
    assert_same_fit(
        *(preset(library, kind, **options).fit(data(kind), LENGTHS) for library in (drop_in, hmm))
    )


@pytest.mark.parametrize(
    ("kind", "params", "init_params"),
    [("categorical", "te", "e"), ("poisson", "stl", "sl"), ("diag", "tm", "stmc"), ("full", "stmc", "mc")],
)
def test_if_anything_is_preset_or_frozen_the_start_is_hmmlearns(kind, params, init_params):
    options = {"params": params, "init_params": init_params, "random_state": 3}
    assert_same_fit(
        *(preset(library, kind, **options).fit(data(kind), LENGTHS) for library in (drop_in, hmm))
    )


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(seed=st.integers(0, 1000), lengths=st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_scores_posteriors_and_paths_are_hmmlearns(kind, seed, lengths):
    ours, theirs, X = preset(drop_in, kind, seed), preset(hmm, kind, seed), data(kind, sum(lengths))
    for method in ("score", "predict_proba", "bic"):
        assert_allclose(getattr(ours, method)(X, lengths), getattr(theirs, method)(X, lengths), rtol=1e-9)
    assert_allclose(ours.decode(X, lengths)[0], theirs.decode(X, lengths)[0], rtol=1e-9)
    for found, wanted in zip(ours.decode(X, lengths, "map"), theirs.decode(X, lengths, "map"), strict=True):
        assert_allclose(found, wanted, rtol=1e-9)
    if kind not in ("categorical", "multinomial"):  # Repeated symbols make paths tie.
        assert_array_equal(ours.predict(X, lengths), theirs.predict(X, lengths))


@pytest.mark.parametrize("kind", ["categorical", "diag"])
def test_a_chain_with_zeros_is_exact_where_plain_floats_would_lose_its_likeliest_path(kind):
    def fitted(library):
        model = blank(library, kind, 2, init_params="", n_iter=2)
        model.startprob_, model.transmat_ = np.array([1.0, 0.0]), np.array([[0.9, 0.1], [0.0, 1.0]])
        if kind == "categorical":
            model.emissionprob_ = np.array([[0.999, 0.001], [0.001, 0.999]])
            return model.fit(np.repeat([0, 1, 0], [5, 150, 300])[:, None])
        model.means_, model.covars_ = np.array([[0.0], [50.0]]), np.ones((2, 1))
        return model.fit(np.array([[50.0], [0.0], [1.0], [49.0], [51.0]]))

    assert_same_fit(fitted(drop_in), fitted(hmm))


@pytest.mark.parametrize("kind", KINDS)
def test_a_default_fit_is_as_likely_as_the_truth_and_behaves_as_an_estimator(kind):
    X = data(kind, 600)
    model = blank(drop_in, kind, random_state=0)
    twin = clone(model)
    assert model.fit(X).score(X) > preset(hmm, kind, 1).score(X)
    assert type(twin) is type(model)
    assert twin.fit(X).score(X) == model.score(X)
    assert model.init_params == blank(hmm, kind).init_params
    theirs = blank(hmm, kind, n_iter=1, random_state=0).fit(X)
    assert vars(model).keys() == vars(theirs).keys()
    saved = pickle.dumps(model)
    assert len(saved) < len(pickle.dumps(theirs)) + 1000  # It holds no data.
    assert pickle.loads(saved).score(X) == model.score(X)


def test_our_start_escapes_the_local_optima_that_hmmlearns_falls_into():
    X, lengths = np.tile([0, 1, 2], 20)[:, None], [12] * 5

    def worst(library):
        return min(
            library.CategoricalHMM(3, random_state=seed).fit(X, lengths).score(X, lengths)
            for seed in range(5)
        )

    assert worst(hmm) < -20 < -0.1 < worst(drop_in)


@pytest.mark.parametrize("name", drop_in.__all__)
def test_the_signatures_are_hmmlearns(name):
    ours, theirs = getattr(drop_in, name), getattr(hmm, name)
    assert issubclass(ours, theirs)
    assert repr(ours(2, n_iter=5)) == repr(theirs(2, n_iter=5))
    for method in ("fit", "score", "decode"):
        arguments = [list(inspect.signature(getattr(cls, method)).parameters) for cls in (ours, theirs)]
        assert arguments[0] == arguments[1]
    with pytest.raises(NotFittedError):
        ours().predict([[0]])


@pytest.mark.parametrize("kind", ["categorical", "poisson", "full"])
def test_from_hmmlearn_reads_them(kind):
    model, X = preset(drop_in, kind).fit(data(kind)), data(kind, 30)
    assert ph.from_hmmlearn(model).score(X, [30]) == pytest.approx(model.score(X), rel=1e-9)


@pytest.mark.parametrize(("name", "theirs"), [("hmm", hmm), ("vhmm", vhmm)])
def test_the_modules_offer_every_name_of_hmmlearns(name, theirs):
    ours = getattr(drop_in, name)
    assert ours is import_module(f"psrf_hmm.drop_in.{name}")
    for public in (public for public in vars(theirs) if not public.startswith("_")):
        assert getattr(ours, public) is getattr(drop_in if public in drop_in.__all__ else theirs, public)
    assert {*ours.__all__} >= {*getattr(theirs, "__all__", ())}


def test_a_pickle_that_names_the_package_opens():
    model, X = preset(drop_in, "full"), data("full")
    saved = pickle.dumps(model, 0).replace(b"psrf_hmm.drop_in.hmm\n", b"psrf_hmm.drop_in\n")
    assert b"psrf_hmm.drop_in\nGaussianHMM" in saved
    assert pickle.loads(saved).score(X) == model.score(X)


def returns():
    return np.random.default_rng(0).normal(0, np.repeat([0.005, 0.015, 0.005], [100, 50, 100]))[:, None]


def test_tiny_variances_get_the_right_fit():
    model = drop_in.GaussianHMM(3, random_state=0).fit(returns())
    assert 904 < model.score(returns()) < 915  # One Gaussian has 856.
    assert model.get_params() == hmm.GaussianHMM(3, random_state=0).get_params()


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e-3, 1e5), (1e6, 0)])
def test_the_fit_is_that_of_maximum_likelihood_in_any_units(kind, unit, offset):
    X, model = data(kind, 400), blank(drop_in, kind, n_iter=30, random_state=0)
    score = model.fit(X * unit + offset).score(X * unit + offset) + X.size * np.log(unit)
    assert score == pytest.approx(model.fit(X).score(X), abs=0.01)
    theirs = blank(hmm, kind, init_params="", covars_prior=0, n_iter=1)
    vars(theirs).update({name: getattr(model, name) for name in vars(model).keys() & NAMES})
    assert preset(hmm, kind, 1).score(X) < score == pytest.approx(theirs.fit(X).score(X), abs=0.02)


@pytest.mark.parametrize("kind", TYPES)
def test_a_state_that_never_varies_keeps_a_variance(kind):
    is_off = np.arange(250) % 100 < 40
    X = np.where(is_off[:, None], 0, 3 + returns()) * [1, 2]
    model = blank(drop_in, kind, 2, random_state=0).fit(X)
    assert np.linalg.eigvalsh(model.covars_).min() > 0
    assert_array_equal(model.predict(X) == model.means_[:, 0].argmin(), is_off)


@pytest.mark.parametrize("kind", MIXTURES)
def test_a_default_mixture_neither_collapses_nor_depends_on_units(kind):
    X, test = np.random.default_rng(0).normal(size=(2, 60, 2))
    X[[10, 30]] = [40, -40], [9, 9]
    model, tiny = (
        blank(drop_in, kind, 2, n_mix=4, n_iter=99, random_state=0).fit(X * unit) for unit in (1, 1e-9)
    )
    assert np.linalg.eigvalsh(ph.from_hmmlearn(model).channels[0].covariances).min() > 1e-3
    assert model.score(test) > -6 * len(test)  # The truth has -2.8 a row.
    assert tiny.score(X * 1e-9) + X.size * np.log(1e-9) == pytest.approx(model.score(X), abs=0.1)


def test_a_multinomial_takes_uneven_totals_and_refuses_a_column_of_symbols():
    X = data("multinomial") * (np.arange(120) % 3)[:, None]
    model = drop_in.MultinomialHMM(3, random_state=0).fit(X)
    assert_array_equal(model.n_trials, X.sum(axis=1))
    assert model.score(X) > preset(hmm, "multinomial", 1).score(X)
    with pytest.raises(ValueError, match="add up to the number of trials"):
        drop_in.MultinomialHMM(3, n_trials=6).fit(X)
    with pytest.raises(ValueError, match="CategoricalHMM"):
        drop_in.MultinomialHMM(3).fit(data("categorical"))


@pytest.mark.parametrize("kind", KINDS)
def test_each_call_sees_what_has_changed_since_the_last(kind):
    ours, theirs, X = preset(drop_in, kind), preset(hmm, kind), data(kind, 20)
    for name in sorted(vars(theirs).keys() & NAMES):
        before = ours.score(X), theirs.score(X)
        for model in (ours, theirs):
            values = getattr(model, name)
            values[:] = values * 2 if "covars" in name else values[::-1].copy()
        assert before[0] != ours.score(X) == pytest.approx(theirs.score(X), rel=1e-12)
    copy = deepcopy(ours)
    ours.transmat_[0] /= 2
    copy.n_components = 2
    for model, message in ((ours, "must sum to 1"), (copy, "n_components")) * 2:
        with pytest.raises(ValueError, match=message):
            model.score(X)


def test_a_hook_that_is_put_in_later_is_called(monkeypatch):
    model, X = preset(drop_in, "diag"), data("diag")
    plain, flat = model.score(X), np.zeros((len(X), 3))
    model._compute_log_likelihood = lambda X: flat
    assert model.score(X) == pytest.approx(0)
    del model._compute_log_likelihood
    assert model.score(X) == plain
    monkeypatch.setattr(hmm.GaussianHMM, "_compute_log_likelihood", lambda self, X: flat, raising=False)
    assert model.score(X) == pytest.approx(0)


def test_a_singular_covariance_is_mended_as_in_hmmlearn():
    ours, theirs, X = preset(drop_in, "full"), preset(hmm, "full"), data("full")
    ours._covars_[0] = theirs._covars_[0] = 1.0
    assert ours.score(X) == pytest.approx(theirs.score(X), rel=1e-9)


def test_a_changed_prior_is_hmmlearns_and_the_fit_reaches_its_fixed_point():
    X, options = returns(), {"covars_prior": 0.005, "transmat_prior": 5.0}
    ours = drop_in.GaussianHMM(2, random_state=0, tol=1e-4, **options).fit(X)
    theirs = hmm.GaussianHMM(2, init_params="", n_iter=1, **options)
    vars(theirs).update({name: getattr(ours, name).copy() for name in vars(ours).keys() & NAMES})
    theirs.fit(X)
    assert_allclose(ours.covars_, theirs.covars_, rtol=1e-3)
    assert_allclose(ours.transmat_, theirs.transmat_, atol=1e-3)


@pytest.mark.parametrize("startprob_prior", [1, 2])
def test_a_state_that_is_never_left_keeps_its_row_of_transitions(startprob_prior):
    model = drop_in.GaussianHMM(2, startprob_prior=startprob_prior, random_state=0).fit(returns(), [1] * 250)
    assert_allclose(model.transmat_.sum(axis=1), 1)
    assert model.score(returns(), [1] * 250) > 856


def test_a_prior_on_the_means_is_in_the_units_of_the_data():
    model = drop_in.GaussianHMM(1, means_prior=7.0, means_weight=250).fit(returns() + 5)
    assert_allclose(model.means_, (returns().mean() + 5 + 7) / 2)


@pytest.mark.parametrize("kind", ["categorical", "poisson", "multinomial", "diag", "mixed diag"])
@pytest.mark.parametrize("implementation", ["log", "scaling"])
def test_each_hook_that_hmmlearn_calls_is_called_in_a_subclass(kind, implementation):
    X, calls = data(kind, 40), set()

    def used(library, hook):
        model = preset(library, kind, n_iter=1, implementation=implementation)
        model.score(X)  # What this has remembered must not hide the hook.
        inherited = getattr(type(model), hook)

        @wraps(inherited)
        def noting(*arguments, **options):
            calls.add(library)
            return inherited(*arguments, **options)

        model.__class__ = type("Noting", (type(model),), {hook: noting})
        for method, arguments in [
            ("fit", ()),
            ("score_samples", ()),
            ("decode", ()),
            ("decode", (None, "map")),
        ]:
            calls.clear()
            getattr(model, method)(X, *arguments)
            yield bool(calls)

    bases = [base for base in type(blank(hmm, kind)).__mro__ if base.__module__.startswith("hmmlearn.")]
    hooks = {name for base in bases for name, value in vars(base).items() if inspect.isfunction(value)}
    for hook in sorted(name for name in hooks if name[0] == "_" != name[1]):
        assert list(used(drop_in, hook)) == list(used(hmm, hook)), hook


class Tempered:
    def _compute_log_likelihood(self, X):
        return super()._compute_log_likelihood(X) / 2


class Sharpened:
    def _compute_posteriors_log(self, fwdlattice, bwdlattice):
        return super()._compute_posteriors_log(2 * fwdlattice, 2 * bwdlattice)


class Sticky:
    def _initialize_sufficient_statistics(self):
        return super()._initialize_sufficient_statistics() | {"trans": 50 * np.eye(3)}


class EvenStart:
    def _init(self, X, lengths=None):
        super()._init(X)
        self.startprob_ = np.full(3, 1 / 3)


class Centred:
    def _do_mstep(self, stats):
        super()._do_mstep(stats)
        self.means_[0] = 0


@pytest.mark.parametrize("change", [Tempered, Sharpened, Sticky, EvenStart, Centred])
def test_a_subclass_gets_what_it_gets_from_hmmlearn(change):
    X = data("diag")
    ours, theirs = (
        type("Changed", (change, library.GaussianHMM), {})(3, random_state=0).fit(X, LENGTHS)
        for library in (drop_in, hmm)
    )
    assert_same_fit(ours, theirs)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    assert ours.decode(X)[0] == pytest.approx(theirs.decode(X)[0])


def test_covariances_are_learned_about_frozen_means():
    model, X = preset(drop_in, "diag", params="c", n_iter=1, covars_prior=0), data("diag")
    weights = preset(hmm, "diag").predict_proba(X).T
    wanted = [np.average((X - mean) ** 2, 0, own) for mean, own in zip(model.means_, weights, strict=True)]
    assert_allclose(model.fit(X).covars_.diagonal(axis1=1, axis2=2), wanted)


def test_unseen_symbols_and_the_largest_byte_keep_their_columns():
    X = np.tile(np.array([0, 255], np.uint8), 20)[:, None]
    assert drop_in.CategoricalHMM(2, random_state=0).fit(X).emissionprob_.shape == (2, 256)
    assert drop_in.CategoricalHMM(2, n_features=300, random_state=0).fit(X).emissionprob_.shape == (2, 300)


@pytest.mark.parametrize("kind", KINDS)
def test_constant_data_is_fitted(kind):
    X = data(kind, 1).repeat(30, axis=0)
    model = blank(drop_in, kind, 2, random_state=0).fit(X)
    assert np.isfinite(model.score(X))
    for name in vars(model).keys() & {"means_", "lambdas_"}:
        assert_allclose(getattr(model, name) - X[0], 0, atol=1e-3)


def test_spare_states_raise_the_likelihood_as_far_as_in_hmmlearn():
    X = np.random.default_rng(0).poisson(np.repeat([1, 6, 1, 6], 30))[:, None]
    ours, theirs = (
        library.CategoricalHMM(6, n_iter=100, random_state=0).fit(X) for library in (drop_in, hmm)
    )
    assert ours.score(X) > theirs.score(X)


def test_one_row_of_symbols_is_a_sequence_as_in_hmmlearn():
    with pytest.warns(DeprecationWarning, match="n_samples, 1"):
        score = preset(drop_in, "categorical").score([[0, 1, 2]])
    assert score == pytest.approx(preset(hmm, "categorical").score([[0], [1], [2]]))


@pytest.mark.parametrize("method", ["fit", "score", "predict", "predict_proba"])
@pytest.mark.parametrize(
    ("kind", "X", "lengths", "message"),
    [
        ("categorical", [0, 1], None, "2D array"),
        ("categorical", [[0.0], [1.0]], None, "integers"),
        ("categorical", [[True], [False]], None, "integers"),
        ("categorical", [[0], [-1]], None, "nonnegative"),
        ("categorical", [[0, 1], [1, 0]], None, "joined into one"),
        ("categorical", [[0], [1]], [2, 0], "at least 1"),
        ("categorical", [[0], [1]], [1], "sum to 2"),
        ("categorical", [[0], [1]], [1.0, 1.0], "integers"),
        ("categorical", np.ma.masked_equal([[0], [1]], 1), None, "masked"),
        ("diag", [[0, np.nan]], None, "NaN"),
        ("diag", [[0, np.inf]], None, "infinity"),
        ("diag", [[0.0], [1.0]], None, "got 1 but expected 2"),
        ("poisson", [[0, -1]], None, "no count"),
        ("poisson", [[0, 0.5]], None, "no count"),
    ],
)
def test_bad_data_is_refused(method, kind, X, lengths, message):
    with pytest.raises(ValueError, match=message):
        getattr(preset(drop_in, kind), method)(X, lengths)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("startprob_", [1.5, -0.5, 0], "startprob_ holds -0.5"),
        ("startprob_", [0.5, 0.4, 0], "sum to 1"),
        ("implementation", "fast", "implementation"),
        ("algorithm", "beam", "Unknown decoder"),
        ("emissionprob_", np.full((3, 2), 0.5), "Largest symbol is 2"),
    ],
)
def test_a_bad_model_is_refused(name, value, message):
    model = preset(drop_in, "categorical")
    setattr(model, name, value)
    with pytest.raises(ValueError, match=message):
        model.predict([[2]])


def test_an_impossible_sequence_scores_minus_infinity_and_has_no_states():
    model, X = preset(drop_in, "categorical"), [[0], [3]]
    model.emissionprob_ = np.eye(3, 4)
    assert model.score(X, [1, 1]) == -np.inf
    scaling = deepcopy(model).set_params(implementation="scaling")
    for call in (model.predict, model.predict_proba, model.fit, scaling.score):
        with pytest.raises(ValueError, match="Sequence 1 has probability 0"):
            call(X, [1, 1])


def test_an_update_that_leaves_nan_is_an_error():
    model = preset(drop_in, "poisson", n_iter=1)
    model.startprob_, model.transmat_ = np.eye(3)[0], np.eye(3)
    with np.errstate(invalid="ignore"), pytest.raises(ValueError, match="lambdas_ holds nan"):
        model.fit(data("poisson"))
