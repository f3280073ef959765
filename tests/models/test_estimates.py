"""Standard errors against published ones, formulas and the curvature of ``log_prob``; the order of states."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import expit, logit

import psrf_hmm as ph
from psrf_hmm.models.estimates.information import Information
from psrf_hmm.models.estimates.parts import rebuilt
from psrf_hmm.state import Lags, LastSymbols

STICKY = np.array([[0.9, 0.1], [0.2, 0.8]])
EMITTED = np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])
SYMBOLS = ph.HMM([0.6, 0.4], STICKY, EMITTED, "abc")
ENDING = ph.HMM([0.5, 0.4], STICKY * [[0.9], [0.95]], EMITTED, "abc", [0.1, 0.05], 0.1)
ACTING = ph.ControlledHMM(
    [0.6, 0.4], [0.95 * STICKY, 0.95 * STICKY[::-1]], [EMITTED, EMITTED**2 / 0.54], ends=[0.05, 0.05]
)


@cache
def frames():
    rng, n = np.random.default_rng(0), 900
    z, state = rng.normal(size=n), np.zeros(n, int)
    for step in range(1, n):
        state[step] = rng.logistic() < z[step] + 3 * state[step - 1] - 1.5
    y = rng.normal(6 * state + 0.5 * z)
    columns = {
        "z": 2000 + 10 * z,
        "side": rng.choice(["left", "right"], n),
        "y": y,
        "other": np.where(rng.random(n) < 0.1, np.nan, rng.normal(y / 2)),
        "humps": rng.normal(12 * state + 4 * rng.integers(2, size=n)),
        "count": rng.poisson(2 + 5 * state),
        "rest": rng.poisson(4, n),
        "mark": 1.0 * (rng.logistic(size=n) < z + state),
        "label": np.array(list("abc"))[rng.binomial(2, 0.2 + 0.6 * state)],
        "step": rng.gamma(2, 1 + 9 * state) * (rng.random(n) > 0.1),
        "turn": rng.vonmises(3.1 * state, 2),
        "tails": rng.standard_t(3, n) + 8 * state,
    }
    return [pd.DataFrame(columns)[first : first + 30] for first in range(0, n, 30)]


def rows(emissions, **options):
    return ph.VectorBaumWelch(2, emissions, **options), frames()


def labelled(ragged=False, **options):
    X, inputs = (
        [list(part.label[: 30 - ragged]) for part in frames()],
        [part[["z", "side"]] for part in frames()],
    )
    return ph.BaumWelch(2, **options), ph.as_sequences(X, inputs=inputs)


Y, PAIR = {"y": "gaussian"}, dict.fromkeys(["y", "other"], "gaussian")
MIXED = {"kind": "gaussian_mixture", "weights": STICKY, "means": [[[0], [4]], [[12], [16]]]}
MIXED |= {"covariances": np.ones((2, 1, 1)), "covariance_type": "tied"}
CASES = {
    "symbols": lambda: (ph.BaumWelch(2), SYMBOLS.sample(60, 20, random_state=0)),
    "ends": lambda: (ph.BaumWelch(2), ENDING.sample(200, random_state=0)),
    "actions": lambda: (ph.BaumWelch(2), ACTING.sample(300, actions="uniform", random_state=0)),
    "full": lambda: rows(PAIR, covariance_type="full"),
    "tied, stationary": lambda: rows(PAIR, covariance_type="tied", stationary_start=True),
    "spherical": lambda: rows(PAIR, covariance_type="spherical"),
    "mixture": lambda: rows("gaussian", init=ph.VectorHMM([0.5, 0.5], STICKY, MIXED, columns=["humps"])),
    "discrete": lambda: rows(Y | {"count": "poisson", "mark": "bernoulli", "label": "categorical"}),
    "multinomial": lambda: rows(Y | dict.fromkeys(["count", "rest"], "multinomial")),
    "track": lambda: rows({"step": "gamma", "turn": "von_mises"}),
    "tails": lambda: rows({"tails": "student_t"}),
    "driven chain": lambda: rows(Y, transition_f=["z"], start_f=["z"]),
    "cells": lambda: rows(Y, transition_f=["side"]),
    "regression": lambda: rows(Y | {"mark": "bernoulli", "label": "categorical"}, emission_f=["z"]),
    "driven symbols": lambda: labelled(transition_f=["z"], emission_f=["z"], start_f=["side"]),
    "cells of symbols": lambda: labelled(emission_f=["side"]),
    "automaton": lambda: (ph.BaumWelch(2, transition_f=LastSymbols(1)), ENDING.sample(2000, random_state=0)),
    "driven ends": lambda: labelled(transition_f=["z"], terminates=True, ragged=True),
    "lags": lambda: rows(Y, emission_f=Lags(1)),
}


@cache
def fitted(case):
    learner, X = CASES[case]()
    return learner.fit(X), X


def sandwich(hessian, slopes):
    return np.sqrt(np.vecdot(slopes, np.linalg.solve(-hessian, slopes), axis=0))


def curvature(function, n):
    steps = np.eye(n)
    return (
        np.array(
            [
                [function(a + b) - function(a - b) - function(b - a) + function(-a - b) for a in steps]
                for b in steps
            ]
        )
        / 4
    )


# An automaton is the same in any basis of its states, so it is not identified.
@pytest.mark.parametrize("case", [case for case in CASES if case != "automaton"])
def test_the_information_is_the_curvature_of_the_score(case):
    learner, X = fitted(case)
    hmm = getattr(learner.model_, "informed", learner.model_)
    found = Information(hmm, hmm._read(X, None))
    table = learner.estimates(X).drop(["empty"] * (case == "driven ends"))
    assert (table.status == "estimated").all() and table.index.is_unique
    assert len(found.steps) + len(found.marks) == hmm.n_parameters_
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()
    # A move of one standard error in any direction costs half a unit of log-likelihood.
    direction = found._root @ np.random.default_rng(0).choice([-1, 1], len(found.steps))

    def score(size):
        steps = zip(found.steps, size * direction * list(found.steps.values()), strict=True)
        return rebuilt(hmm, found.after(*steps)).log_prob(X).sum()

    assert (2 * score(0) - score(0.01) - score(-0.01)) * 1e4 == pytest.approx(len(direction), rel=0.002)


def test_errors_of_symbols_match_a_numerical_hessian():
    X = ph.HMM([1, 0], STICKY, [[0.9, 0.1], [0.2, 0.8]]).sample(100, 30, random_state=0)
    hmm = ph.BaumWelch(init=ph.HMM([1, 0], STICKY, [[0.9, 0.1], [0.2, 0.8]]), prior=1, tol=1e-8).fit(X)
    chances = np.append(hmm.transitions[:, 0], hmm.emissions[:, 0])

    def score(shift):
        both = np.column_stack([chances + 1e-4 * shift, 1 - chances - 1e-4 * shift])
        return ph.HMM([1, 0], both[:2], both[2:]).score(X)

    table = hmm.estimates(X)
    assert list(table.status[:2]) == ["fixed", "fixed"]
    assert table.std_error.to_numpy()[2::2] == pytest.approx(
        sandwich(curvature(score, 4), 1e-4 * np.eye(4)), rel=2e-3
    )


@pytest.mark.parametrize(
    ("f", "published"),
    [
        (
            None,
            {"means[0": 0.17671, "means[1": 0.29999, "transitions[0, 0": 0.0104, "transitions[1, 0": 0.02684},
        ),
        (
            Lags(1),
            {
                "intercepts[0": 0.28867,
                "intercepts[1": 0.11838,
                "coefficients[0": 0.03372,
                "coefficients[1": 0.0185,
            },
        ),
    ],
)
def test_the_federal_funds_rate_has_its_published_errors(real_data, f, published):
    X = pd.read_csv(real_data / "fedfunds.csv")[["fedfunds"]]
    learner = ph.VectorBaumWelch(2, covariance_type="tied", emission_f=f, stationary_start=True, prior=1)
    errors = learner.fit(X).estimates(X).std_error
    assert {name: errors.filter(like=name).item() for name in published} == pytest.approx(published, rel=0.02)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(-12, 12), st.integers(0, 6))
def test_one_gaussian_has_the_textbook_errors_in_any_units(power, offset):
    X = (np.random.default_rng(0).normal(size=(200, 1)) + 10**offset) * 10.0**power
    hmm = ph.VectorHMM([1], [[1]], {"kind": "gaussian", "means": [[X.mean()]], "covariances": [[X.var()]]})
    errors = hmm.estimates(X).std_error.to_numpy()[2:]
    assert errors / [X.std() / 200**0.5, X.var() / 10] == pytest.approx(1, rel=2e-3)


def test_an_interval_is_symmetric_in_the_logit():
    row = ph.HMM([1], [[1]], [[0.98, 0.02]]).estimates([[0] * 49 + [1]]).iloc[-1]
    reach = 1.96 / (50 * 0.02 * 0.98) ** 0.5
    assert [row.lower, row.upper] == pytest.approx(expit(logit(0.02) + np.array([-reach, reach])), rel=0.01)


@pytest.mark.parametrize("case", ["ends", "driven chain"])
def test_a_weight_is_so_many_copies(case):
    learner, X = fitted(case)
    weights = np.arange(len(X)) % 4
    places = np.repeat(np.arange(len(X)), weights)
    copies = [X[at] for at in places] if isinstance(X, list) else X[places]
    weighted = learner.estimates(X, sample_weight=weights)
    pd.testing.assert_frame_equal(weighted, learner.estimates(copies), rtol=1e-3)
    assert (weighted.std_error < 0.97 * learner.estimates(X).std_error).mean() > 0.7


@pytest.mark.parametrize(
    ("case", "fixed", "names"),
    [
        ("ends", "ends", {"ends"}),
        ("ends", ["start", "transitions"], {"start", "empty", "transitions", "ends"}),
        ("actions", "emissions", {"observations"}),
        ("full", "covariances", {"covariances"}),
        ("track", "means", {"nonzero_means", "directions"}),
        ("mixture", "weights", {"weights"}),
        ("driven chain", "transitions", {"transition_intercepts", "transition_coefficients"}),
    ],
)
def test_what_was_fixed_gets_no_error(case, fixed, names):
    learner, X = fitted(case)
    table = type(learner)(init=learner.model_, fixed=fixed, max_iter=1).fit(X).reordered([1, 0]).estimates(X)
    is_named = table.index.str.split("[").str[0].isin(names)
    assert list(table.status) == list(np.where(is_named, "fixed", "estimated"))
    assert (is_named == table[["std_error", "lower", "upper"]].isna().T).all(axis=None)


@pytest.mark.parametrize("prior", [1, "auto"])
def test_a_move_that_is_never_made_is_on_the_boundary(prior):
    X = np.random.default_rng(0).normal(np.repeat([0, 10], 200))
    table = ph.VectorBaumWelch(2, prior=prior).fit(X).estimates(X)
    assert set(table.filter(regex=r"start|transitions\[1", axis=0).status) == {"boundary"}
    assert table.std_error["means[0, 0]"] == pytest.approx(200**-0.5, rel=0.1)


@pytest.mark.parametrize("prior", [1, "auto"])
def test_pairs_of_symbols_do_not_identify_a_chain(prior):
    X = ph.HMM([0.6, 0.4], STICKY, STICKY).sample(3000, 2, random_state=0)
    assert ph.BaumWelch(2, prior=prior).fit(X).estimates(X).std_error.isna().all()


def test_twin_states_and_an_unvisited_one_are_not_identified():
    X, channel = np.random.default_rng(0).normal(size=300), {"kind": "gaussian", "covariances": [1, 1]}
    twins = ph.VectorHMM([2 / 3, 1 / 3], STICKY, channel | {"means": [[0], [0]]}).estimates(X)
    assert twins.std_error.isna().all()
    far = ph.VectorHMM([0.5, 0.5], STICKY, channel | {"means": [[0], [50]]}).estimates(X)
    assert list(far.status.filter(like="means")) == ["estimated", "not identified"]


def test_a_constant_column_and_a_separating_term_get_no_error():
    X = pd.concat(frames()).assign(constant=3.0, high=lambda frame: 1.0 * (frame.z > 2000))
    table = ph.VectorBaumWelch(2, Y | {"constant": "gaussian"}).fit(X).estimates(X)
    assert table.std_error.filter(like="constant").isna().all() and table.std_error["means[0, y]"] > 0
    with pytest.warns(ph.PsrfWarning, match="separation"):
        learner = ph.VectorBaumWelch(1, {"high": "bernoulli"}, emission_f=["z"], prior=1).fit(X)
    assert learner.estimates(X).std_error.isna().all()


def test_a_move_that_init_rules_out_is_fixed_under_a_covariate():
    channel = {"kind": "gaussian", "means": [[0], [6]], "covariances": [1, 1]}
    init = ph.VectorHMM([0.5, 0.5], [[0.9, 0.1], [0, 1]], channel, columns=["y"])
    status = ph.VectorBaumWelch(init=init, transition_f=["z"]).fit(frames()).estimates(frames()).status
    assert list(status.filter(like="transition_intercepts")) == ["estimated", "fixed"]


def test_bad_requests_are_refused():
    with pytest.raises(ph.TooLargeError, match="at most 1,000"):
        ph.HMM(np.full(40, 1 / 40), np.full((40, 40), 1 / 40), np.ones((40, 1))).estimates([0])
    with pytest.raises(ph.InputError, match="probability 0"):
        ph.HMM([1], [[1]], [[1, 0]]).estimates([0, 1])
    with pytest.raises(ph.InputError, match="no observed step"):
        SYMBOLS.estimates([[None]])
    for order in ([0], [0, 0], [1, 2], "ab", None):
        with pytest.raises(ph.InputError, match="List each of the states"):
            SYMBOLS.reordered(order)


@pytest.mark.parametrize("case", CASES)
def test_a_reordered_model_is_the_same_model(case, tmp_path):
    learner, X = fitted(case)
    learner.reordered([1, 0], ["b", "a"]).save(tmp_path / "model")
    swapped = ph.load(tmp_path / "model")
    assert type(swapped) is type(learner.model_) and list(swapped.states) == ["b", "a"]
    assert swapped.log_prob(X) == pytest.approx(learner.log_prob(X))
    assert swapped.posteriors(X) == pytest.approx(learner.posteriors(X)[:, ::-1])
    assert swapped.n_parameters_ == learner.n_parameters_
    back = swapped.reordered(["a", "b"])
    assert list(back.states) == ["a", "b"] and back.transitions == pytest.approx(learner.transitions)


def test_bins_and_rewards_follow_their_states():
    binned = fitted("tails")[0].binned(2)
    assert binned.reordered([1, 0]).discretize(frames()) == binned.discretize(frames())
    paid = ph.ControlledHMM([1, 0], [STICKY], [EMITTED], rewards=[[[[1]], [[2]]]], discount=0.9).reordered(
        [1, 0]
    )
    assert paid.rewards[0, :, 0, 0].tolist() == [2, 1] and paid.discount == 0.9


def test_seeds_agree_on_the_labels():
    X = np.random.default_rng(0).normal(np.tile(np.repeat([5, -5, 0], 20), 5))
    for seed in range(5):
        options = {"n_states": 3, "init": "random", "random_state": seed}
        assert ph.VectorBaumWelch(**options).fit(X).means.ravel() == pytest.approx([-5, 0, 5], abs=0.4)
        assert list(ph.BaumWelch(**options).fit(["aab" * 50]).decode("aab").states) == [0, 1, 2]
    kept = ph.VectorBaumWelch(init=ph.VectorBaumWelch(3).fit(X).reordered([2, 0, 1])).fit(X)
    assert list(kept.means.ravel().argsort()) == [1, 2, 0]


def test_effects_are_drawn_with_the_intervals_of_the_table():
    learner, X = fitted("cells")
    ax = ph.plot_effects(learner, "side", ax=Figure().subplots())
    row = learner.estimates(X).filter(regex=r"transitions.*right, 0, 1", axis=0).iloc[0]
    assert [text.get_text() for text in ax.get_xticklabels()] == ["left", "right"]
    assert ax.lines[1].get_ydata()[1] == pytest.approx(row.estimate)
    assert ax.collections[1].get_segments()[1][:, 1] == pytest.approx([row.lower, row.upper])


def test_effects_follow_the_coefficients_and_no_pickle_holds_the_data():
    learner, X = fitted("driven chain")
    *froms, shares = ph.plot_effects(learner, "z", ax=Figure().subplots()).figure.axes
    (z, up), down = froms[0].lines[1].get_data(), froms[1].lines[0].get_ydata()
    effects = learner.transition_effects
    assert up == pytest.approx(expit(effects.intercepts[0, 1] + effects.coefficients[0, 1, 0] * z))
    assert shares.lines[1].get_ydata() == pytest.approx(up / (up + down))
    copy = pickle.loads(pickle.dumps(learner))
    with pytest.raises(ph.InputError, match="Give X"):
        ph.plot_effects(copy, "z")
    assert ph.plot_effects(copy, "z", X, ax=Figure().subplots()).lines[1].get_ydata() == pytest.approx(up)
    with pytest.raises(ph.InputError, match="No input 'y'"):
        ph.plot_effects(learner, "y")


def test_the_kept_training_data_is_a_small_copy(monkeypatch):
    def band(model):
        return ph.plot_effects(model, "z", ax=Figure().subplots()).collections[0].get_paths()[0].vertices

    frame = pd.concat(frames())[["y", "z"]]
    data = fitted("driven chain")[0].model_._read(frame, None)
    data = data._with(rows=data.rows.copy())  # Rows may be the caller's own array.
    learner = ph.VectorBaumWelch(2, Y, transition_f=["z"]).fit(data)
    before, data.rows[:] = band(learner), 0
    assert band(learner) == pytest.approx(before)
    monkeypatch.setattr("psrf_hmm.models.estimates.order._MOST_REMEMBERED", 1000)
    with pytest.raises(ph.InputError, match="Give X"):
        band(learner.fit(frame))


def test_parameters_may_be_taken_a_few_at_a_time(monkeypatch):
    learner, X = fitted("ends")
    whole = learner.estimates(X)
    monkeypatch.setattr("psrf_hmm.models.estimates.information._MOMENTS_AT_ONCE", 1)
    pd.testing.assert_frame_equal(learner.estimates(X), whole)


def test_a_tied_mixture_parts_its_components():
    X = ph.VectorHMM([0.5, 0.5], STICKY, MIXED).sample(900, random_state=0)
    (channel,) = ph.VectorBaumWelch(2, n_mix=2, covariance_type="tied").fit(X, lengths=[30] * 30).channels
    assert np.sort(channel.component_means.ravel()) == pytest.approx([0, 4, 12, 16], abs=0.3)


def test_a_chance_that_em_has_not_yet_brought_to_zero_is_on_the_boundary():
    truth = ph.HMM([0.5, 0.5], STICKY, [[0.7, 0.3, 0], [0.1, 0.2, 0.7]])
    X, emissions = truth.sample(300, 50, random_state=0), [[0.7, 0.2999, 0.0001], [0.1, 0.2, 0.7]]
    init = ph.HMM([0.5, 0.5], STICKY, emissions)
    table = ph.BaumWelch(init=init, prior=1).fit(X).estimates(X)
    assert list(table.index[table.status != "estimated"]) == ["emissions[0, 2]"]
    assert table.status["emissions[0, 2]"] == "boundary"
