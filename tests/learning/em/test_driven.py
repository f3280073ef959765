"""HMMs of symbols that an f drives, against sums over every path and against direct maximisation."""

import pickle
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import psrf_hmm as ph
from psrf_hmm.errors import InputError, PsrfWarning
from psrf_hmm.models.driven.chain import Effects
from psrf_hmm.models.driven.terms import Terms
from psrf_hmm.models.hidden.driven import driven_hmm
from psrf_hmm.state import Counts, Inputs, LastSymbols, Position

START, MOVES, EMITS = [0.6, 0.4], np.array([[0.8, 0.2], [0.3, 0.7]]), [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]
ENDLESS = ph.HMM(START, MOVES, EMITS, "abc")
ENDING = ph.HMM([0.5, 0.4], 0.75 * MOVES, EMITS, "abc", [0.25, 0.25], 0.1)


def last_was_a(history):
    return [history[-1:] == ("a",), len(history) % 3]


FUNCTIONS = {
    "automaton": {"transition_f": LastSymbols(1)},
    "cells": {"transition_f": Position(2), "emission_f": LastSymbols(1), "start_f": ["team"]},
    "logits": {"transition_f": ["x"], "emission_f": Inputs("x") + last_was_a, "start_f": ["x", "team"]},
    "history": {"transition_f": Counts(0.5), "emission_f": last_was_a},
}


def with_columns(X, seed=0, rows_after=1):
    rng, X = np.random.default_rng(seed), ph.as_sequences(X, alphabet="abc")
    inputs = {"x": rng.normal(size=len(X.codes) + rows_after * len(X))}
    return ph.as_sequences(X, inputs=inputs, attributes={"team": rng.choice(["red", "blue"], len(X))})


def chances(effects, X, plain):
    """The distributions at each position of one sequence, from the public attributes."""
    if effects is None:
        return [plain] * X.n_positions
    z = effects.terms.at(X)
    if effects.tables is not None:
        return effects.tables[z]
    found = softmax(effects.intercepts + np.einsum("rlm,nm->nrl", effects.coefficients, z), axis=2)
    return (
        found
        if effects.ends is None
        else [np.c_[it * (1 - effects.ends[:, None]), effects.ends] for it in found]
    )


def every_path(model, X):
    """The joint probability of one sequence with each path, and with its end if the model has ends."""
    k, codes, ends = model.n_states, X.codes, model.ends
    start = chances(model.start_effects, X, np.append(model.start, model.empty)[None])[0][0]
    moves = chances(
        model.transition_effects, X, np.c_[model.transitions, np.zeros(k) if ends is None else ends]
    )
    emits, found = chances(model.emission_effects, X, model.emissions), {}
    for path in product(range(k), repeat=len(codes)):
        states = (*path, k) if model.terminates_ else path
        factors = [moves[t][states[t - 1], states[t]] if t else start[states[0]] for t in range(len(states))]
        found[path] = np.prod(
            factors + [emits[t][path[t], code] for t, code in enumerate(codes) if code >= 0]
        )
    return found


@pytest.fixture(scope="module", params=product(FUNCTIONS, [ENDLESS, ENDING]), ids=str)
def fitted(request):
    name, truth = request.param
    X = with_columns(truth.sample(150, None if truth.terminates_ else 5, random_state=0))
    return ph.BaumWelch(2, init=truth, max_iter=8, **FUNCTIONS[name]).fit(X)


def test_every_answer_is_a_sum_over_paths(fitted):
    model, X = fitted.model_, with_columns(["abca", "", "c", "bbacb"], seed=1)
    paths = [every_path(model, X[[i]]) for i in range(len(X))]
    assert_allclose(np.exp(fitted.log_prob(X)), [sum(each.values()) for each in paths])
    assert_array_equal(
        fitted.decode(X).states, [state for each in paths for state in max(each, key=each.get)]
    )
    shares = [np.average(list(each), 0, list(each.values())) for each in paths]
    assert_allclose(fitted.posteriors(X)[:, 1], np.concatenate(shares))
    assert fitted.aic(X) == pytest.approx(2 * fitted.n_parameters_ - 2 * fitted.score(X))
    events = X.events() if model.terminates_ else X.codes
    assert np.log(fitted.predict_each(X)[np.arange(len(events)), events]).sum() == pytest.approx(
        fitted.score(X)
    )


def test_streams_and_files_predict_as_the_model_does(fitted, tmp_path):
    X = with_columns([["b", "a", None, "c", "a"]], seed=2)
    rows, known = X.inputs[0].to_dict("records"), X.attributes
    stream = fitted.filter(inputs=rows[0], attributes=known)
    for t, symbol in enumerate(X[0]):
        expected = fitted.predict_next(X[0][:t], inputs=X.inputs[0][: t + 1], attributes=known)
        assert_allclose(stream.predict_next(), expected)
        stream.update(symbol, rows[t + 1])
    assert_allclose(stream.predict_next(), fitted.predict_next(X))
    assert_allclose(fitted.predict_each(X)[3], expected)
    fitted.save(tmp_path / "model")
    for twin in (ph.load(tmp_path / "model", f=last_was_a), pickle.loads(pickle.dumps(fitted))):
        assert_allclose(twin.log_prob(X), fitted.log_prob(X))
        assert_allclose(twin.predict_next(X, steps=3), fitted.predict_next(X, steps=3))
    assert "transitions" in str(fitted.summary()).lower()


def test_looking_ahead_and_sampling_sum_over_the_symbols_between(fitted):
    given = {"inputs": pd.DataFrame({"x": [0.5, -1, 2, 1]}), "attributes": {"team": ["red"]}}
    runs = ["a" + "".join(run) for run in product("abc", repeat=3)]
    X = ph.as_sequences(runs, inputs=[given["inputs"]] * 27, attributes={"team": ["red"] * 27})
    first = ph.as_sequences(["a"], inputs=[given["inputs"][:2]], attributes=given["attributes"])
    joint = np.exp(fitted.prefix_log_prob(X) - fitted.prefix_log_prob(first)).reshape(3, 3, 3)
    given["attributes"] = {"team": "red"}
    assert_allclose(fitted.predict_next("a", steps=3, **given)[:3], joint.sum(axis=(0, 1)))
    if not fitted.terminates_:
        assert fitted.chance_of("c", "a", within=3, **given) == pytest.approx(1 - joint[:2, :2, :2].sum())
    samples, states = fitted.sample(2000, 4, "a", return_states=True, random_state=0, **given)
    lasts = samples.codes[samples.offsets[1:][samples.lengths == 4] - 1]
    assert_allclose(np.bincount(lasts) / 2000, joint.sum(axis=(0, 1)), atol=0.035)
    assert states.shape == samples.codes.shape


def switching(n, seed=0, slope=2.0):
    """One long sequence, whose chance of being in state 1 next rises with x."""
    rng = np.random.default_rng(seed)
    x, states = rng.normal(size=n), [0]
    for t in range(1, n):
        states.append(int(rng.random() < expit(slope * x[t] + 3 * states[-1] - 1.5)))
    return np.where(rng.random(n) < 0.9, states, 2).tolist(), x, states


def test_the_logit_reaches_the_maximum_in_any_units():
    symbols, x, states = switching(1500)
    fits = [
        ph.BaumWelch(2, transition_f=["x"], prior=1, tol=1e-7).fit(
            ph.as_sequences([symbols], inputs={"x": z}), states=[states]
        )
        for z in (x, 1e6 * x + 1e9)
    ]
    before, after = np.array(states[:-1]), np.array(states[1:])
    for state in (0, 1):
        z, leaves = x[1:][before == state], after[before == state] != state
        best = minimize(
            lambda w, z, y: np.logaddexp(0, (1 - 2 * y) * (w[0] + w[1] * z)).sum(), [0, 0], (z, leaves)
        )
        one, other = (fit.transition_effects for fit in fits)
        assert_allclose([one.intercepts[state, 1 - state], *one.coefficients[state, 1 - state]], best.x, 1e-3)
        assert_allclose(1e6 * other.coefficients, one.coefficients, 1e-5)


def test_many_sparse_terms_reach_the_maximum_too():
    rng = np.random.default_rng(0)
    x, shops = rng.normal(size=3000), rng.integers(30, size=3000)
    y = (rng.random(3000) < expit(x + np.sin(shops))).astype(int)
    X = ph.as_sequences([y], inputs={"x": x, "shop": [f"shop {shop}" for shop in shops]})
    design = np.c_[x, np.eye(30)[shops]]
    best = LogisticRegression(C=1e9, fit_intercept=False, tol=1e-8).fit(design, y)
    fit = ph.BaumWelch(1, emission_f=Inputs(), prior=1, tol=1e-5).fit(X)
    assert fit.score(X) == pytest.approx(best.predict_log_proba(design)[np.arange(3000), y].sum(), abs=1e-3)


def test_the_search_finds_states_that_differ_only_in_their_slopes():
    rng = np.random.default_rng(0)
    x, signs = rng.normal(size=1500), np.repeat(rng.choice([-1, 1], 30), 50)
    X = ph.as_sequences([(rng.random(1500) < expit(3 * signs * x)).astype(int)], inputs={"x": x})
    fit = ph.BaumWelch(2, emission_f=["x"]).fit(X)
    assert_allclose(np.sort(fit.emission_effects.coefficients[:, 1, 0]), [-3, 3], atol=0.6)
    assert ph.plot_hmm(fit, Figure().subplots()) and ph.plot_states(fit, X, ax=Figure().subplots())


@pytest.mark.parametrize("prior", [1, "auto"])
@pytest.mark.parametrize("cut", [lambda x: x, lambda x: x > 0])
def test_perfect_separation_is_finite_and_names_its_term(prior, cut):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    X = ph.as_sequences([(x > 0).astype(int)], inputs={"noise": noise, "x": cut(x)})
    with pytest.warns(PsrfWarning, match="emission_f, there is perfect separation by 'x':"):
        fit = ph.BaumWelch(1, emission_f=Inputs(), prior=prior).fit(X)
    assert np.isfinite(fit.emission_effects.coefficients).all() and fit.log_loss(X) < 0.03


@pytest.mark.parametrize("f", [["x"], LastSymbols(1)], ids=str)
def test_zeros_and_fixed_parts_stay(f):
    init = ph.HMM([1, 0], [[0.6, 0.2], [0, 0.7]], EMITS, "abc", [0.2, 0.3])
    X = with_columns(init.sample(200, random_state=0))
    fit = ph.BaumWelch(init=init, transition_f=f, start_f=["team"], fixed=["ends", "emissions"]).fit(X)
    moves = np.array(chances(fit.transition_effects, X, None))
    assert not moves[:, 1, 0].any() and np.ptp(moves[:, 0, 1]) > 1e-3 and fit.start[1] == 0
    assert_allclose(moves[..., 2], np.tile(init.ends, (len(moves), 1)))
    assert_array_equal(fit.emissions, init.emissions)
    again = ph.BaumWelch(init=fit.model_, fixed=["transitions", "start", "emissions"]).fit(X)
    assert_allclose(again.log_prob(X), fit.log_prob(X))


def test_rare_cells_are_drawn_towards_the_common_table():
    X = ["aab" * 200, "abb" * 200, "aac"]
    states = [[int(symbol == "b") for symbol in each] for each in X] + [[0, 1]]
    exact, shrunk = (
        ph.BaumWelch(transition_f=LastSymbols(1), prior=prior)
        .fit([*X, "ca"], states=states)
        .transition_effects
        for prior in (1, "auto")
    )
    assert_allclose(exact.tables[:3, 0], [[202 / 602, 400 / 602], exact.tables[1, 0], [0, 1]], atol=1e-9)
    assert shrunk.tables[-1, 0, 1] < shrunk.tables[2, 0, 1] < 0.99


def test_a_blank_after_the_last_symbol_does_not_give_away_the_end():
    X = with_columns(ENDING.sample(400, random_state=0), rows_after=0)
    fit = ph.BaumWelch(2, transition_f=["x"], start_f=["x"]).fit(X)
    assert fit.log_loss(X) == pytest.approx(ENDING.log_loss(X), abs=0.02)
    assert fit.predict_next("ab", inputs={"x": [0.0, 1.0]}, steps=4)[-1] == pytest.approx(
        1 - 0.75**4, abs=0.05
    )


def test_past_the_known_inputs_the_last_row_does_not_stand_still():
    x = np.random.default_rng(0).normal(size=2000)
    X = ph.as_sequences([(np.random.default_rng(1).random(2000) < expit(3 * x)).astype(int)], inputs={"x": x})
    fit = ph.BaumWelch(1, emission_f=["x"]).fit(X)
    ahead = [fit.predict_next([1], steps, inputs={"x": [2.0, 2.0]})[1] for steps in (1, 2)]
    assert_allclose(ahead, [expit(6), 0.5], atol=0.03)


def test_any_automaton_is_such_a_model_and_the_oracle_takes_it(tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.dirichlet(np.full(10, 0.5), 3)
    start, operators, stops = np.array([0.5, 0.5, 0]), rows[:, :9].reshape(3, 3, 3).swapaxes(0, 1), rows[:, 9]
    truth, emitted = ph.OperatorModel(start, operators, "abc", stops), operators.sum(axis=2)
    moves = operators / emitted[..., None]
    tables = np.dstack([moves * (1 - stops), moves @ stops])
    emitted = emitted.T / (1 - stops[:, None])
    common = np.einsum("ia,aij->ij", emitted, tables)
    typical = ph.HMM(start * (1 - stops), common[:, :3], emitted, "abc", common[:, 3], start @ stops)
    terms = Terms.bind(LastSymbols(1), ph.as_sequences(["abc"]), np.arange(1, 4), "f", as_cells=True)
    model = driven_hmm(typical, None, Effects(terms, np.vstack([tables, common[None]])), None)
    X = [["a", None, "c", "b"], [], ["b", "b", None], [None, "a"]]
    ph.to_psr(model).save(tmp_path / "psr")
    with warnings.catch_warnings(action="ignore"):
        for twin in (model, ph.load(tmp_path / "psr"), ph.to_psrf(model, LastSymbols(1))):
            assert_allclose(twin.log_prob(X), truth.log_prob(X))
    assert ph.HankelOracle(model).rank() == 3
    train = truth.sample(3000, random_state=0)
    assert (
        ph.BaumWelch(3, transition_f=LastSymbols(1)).fit(train).log_loss(train) < truth.log_loss(train) + 1e-3
    )


@pytest.mark.parametrize("terminates", [False, True])
def test_trees_count_an_automaton_as_the_plain_kernel_does(terminates, monkeypatch):
    X = [*ENDING.sample(300, random_state=0), ["a", None, "b"], list("abcb" * 30)]
    learner = ph.BaumWelch(3, transition_f=LastSymbols(1), init="random", n_restarts=1, terminates=terminates)
    learner = ph.BaumWelch(init=learner.fit(X[:20] + X[-2:]).model_, max_iter=3)
    expected = learner.fit(X).transition_effects.tables
    monkeypatch.setattr("psrf_hmm.trellis.trees._LEAST_SEQUENCES", 10**9)
    assert_allclose(learner.fit(X).transition_effects.tables, expected, 1e-9)


@pytest.mark.parametrize("lengths", [[60], [3] * 60])
def test_a_stationary_start_reaches_the_maximum(lengths, tmp_path):
    X = [ENDLESS.sample(1, length, "c", random_state=seed)[0] for seed, length in enumerate(lengths)]

    def loss(logits):
        leaving, back = expit(logits)
        start = np.array([back, leaving]) / (leaving + back)
        return -ph.HMM(start, [[1 - leaving, leaving], [back, 1 - back]], EMITS, "abc").score(X)

    options = {"init": ENDLESS, "fixed": "emissions", "prior": 1, "tol": 1e-9, "max_iter": 1000}
    fit = ph.BaumWelch(stationary_start=True, **options).fit(X)
    assert fit.score(X) == pytest.approx(-minimize(loss, [-1, -1]).fun, abs=1e-5)
    assert_allclose(fit.start @ fit.transitions, fit.start, atol=1e-12)
    fit.save(tmp_path / "model")
    assert ph.load(tmp_path / "model").n_parameters_ == ENDLESS.n_parameters_ - 1


@pytest.mark.parametrize("f", [["x"], Position(2), LastSymbols(1)], ids=str)
def test_under_an_f_a_stationary_start_is_that_of_the_typical_transitions(f, tmp_path):
    X = with_columns(ENDLESS.sample(20, 10, "c", random_state=0))
    fit, free = (
        ph.BaumWelch(init=ENDLESS, transition_f=f, stationary_start=it).fit(X) for it in (True, False)
    )
    fit.save(tmp_path / "model")
    assert_allclose(fit.start @ fit.transitions, fit.start)
    assert_allclose(fit.estimates(X).loc[["start[0]", "start[1]"], "estimate"], fit.start)
    assert ph.load(tmp_path / "model").n_parameters_ == free.n_parameters_ - 1


@pytest.mark.parametrize(("truth", "fixed"), [(ENDLESS, ()), (ENDING, ()), (ENDING, "ends")])
@pytest.mark.filterwarnings("ignore:In emission_f, the term")
def test_distinct_rows_of_terms_give_the_fit_that_all_rows_do(truth, fixed, monkeypatch):
    X = [*truth.sample(200, None if truth.terminates_ else 5, random_state=0), ["a", None, "b"]]
    f = LastSymbols(1) + Position(3)
    learner = ph.BaumWelch(init=truth, transition_f=f, emission_f=f, fixed=fixed, max_iter=5)
    expected = learner.fit(X).log_prob(X)
    monkeypatch.setattr("psrf_hmm.learning.em.designs._MOST_DISTINCT", 0)
    assert_allclose(learner.fit(X).log_prob(X), expected, 1e-8)


def test_a_bag_gives_the_same_fit(monkeypatch):
    bag = pytest.importorskip("dask.bag")
    X = with_columns(ENDING.sample(120, random_state=0))
    learner = ph.BaumWelch(init=ENDING, max_iter=4, **FUNCTIONS["logits"])
    expected = learner.fit(X).log_prob(X)
    monkeypatch.setattr("psrf_hmm.learning.sources.bags.Bag.compacted", lambda self: None)
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        learner.fit(bag.from_sequence([X[:50], X[50:]], npartitions=2))
    assert_allclose(learner.log_prob(X), expected, 1e-6)


def test_clusters_go_on_from_driven_models():
    X = with_columns(["aaab" * 3] * 8 + ["cbcc" * 3] * 8)
    with warnings.catch_warnings(action="ignore"):
        labels = ph.SequenceClusters(ph.BaumWelch(1, emission_f=["x"]), 2).fit(X).predict(X)
    assert_array_equal(labels == labels[0], np.arange(16) < 8)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"transition_f": ["y"]}, with_columns(["abc"]), "column 'y'"),
        ({"start_f": ["x"], "stationary_start": True}, with_columns(["abc"]), "cannot go with start_f"),
        ({"emission_f": LastSymbols(1)}, ph.as_sequences(["ab"], actions=["lr"]), "takes no emission_f"),
        ({"init": ENDLESS, "fixed": "start", "stationary_start": True}, ["abc"], "take it out of fixed"),
    ],
)
def test_what_cannot_be_fitted_is_refused(options, data, message):
    with pytest.raises(InputError, match=message):
        ph.BaumWelch(2, **options).fit(data)
