"""``predict_each``, ``complete`` and ``chance_of`` against enumeration with each model's own scores."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from brute_force import all_strings, random_parameters, sum_over_paths
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm import state
from psrf_hmm.errors import InputError, PsrfWarning, TooLargeError, UnknownSymbolError
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.models.ensemble.boosted import BoostedModel, Trees, join_trees
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.sequences.actions import pair_alphabet

KINDS = ("hmm", "signed", "converted", "own", "psr", "psrf", "ngram", "mixture", "tilted", "boosted")
SETTINGS = {"rank": 3, "history_length": 1, "test_length": 1}
COIN = ph.HMM([1], [[1]], [[0.75, 0.25]], "ab")


class Own(ph.SequenceModel):
    def __init__(self, model):
        self.alphabet_, self.terminates_, self.model = model.alphabet_, model.terminates_, model

    def initial_state(self):
        return self.model.initial_state()

    def next_distribution(self, state):
        return self.model.next_distribution(state)

    def advance(self, state, symbol):
        return self.model.advance(state, symbol)


class Load(ph.StateFunction):
    def initial(self):
        return 0.0

    def update(self, state, symbol):
        return state / 2 + symbol

    def observe(self, state, inputs):
        return state + (inputs["x"] or 0.0)

    def value(self, state):
        return [np.tanh(state)]


def signed(hmm):
    form = hmm._linear_form()
    basis = np.random.default_rng(0).normal(size=(len(form.start),) * 2)
    back = np.linalg.inv(basis)
    ends = None if form.ends is None else back @ form.ends
    return ph.OperatorModel(
        form.start @ basis, back @ form.operators @ basis, ends=ends, mass=back @ form.mass
    )


def corrected(mixture, f, with_trees):
    """Return the mixture with random weights for f, and perhaps a stump on each column of its table."""
    rng, width, n_events = np.random.default_rng(0), len(f.names()), 3 + mixture.terminates_
    projection = Projection(f, np.arange(1, width), rng.normal(0, 0.2, (width - 1, n_events)))
    if not with_trees:
        return TiltedModel(mixture, projection)
    stumps = [
        Trees(
            *map(np.array, ([0], [column % n_events], [column, -1, -1], [1.01, 0.3, -0.3])),
            np.array([[1, 2, 2], [0, 0, 0], [0, 0, 0]]),
            np.zeros(4, np.int64),
            np.zeros(0),
        )
        for column in range(len(f._table_fields()))
    ]
    return BoostedModel(mixture, projection, join_trees(stumps), {})


@cache
def build(kind, terminates):
    hmm = ph.HMM(**random_parameters(3, 2, 3, terminates))
    if kind in KINDS[:4]:
        return {"hmm": lambda hmm: hmm, "signed": signed, "converted": ph.to_psr, "own": Own}[kind](hmm)
    train = hmm.sample(150, None if terminates else 6, random_state=0)
    f = state.LastSymbols(2) + state.Position(6) + state.RunLength(3) * state.Counts() + state.Counts(0.5)
    f = (f + state.RunningMean([0, 1, 4]) + state.Belief(hmm) + state.Partition(lambda h: sum(h) % 2)).bind(
        train
    )
    if kind in ("psr", "psrf", "ngram"):
        learner = {"psr": ph.PSR(**SETTINGS), "psrf": ph.PSRF(f, **SETTINGS), "ngram": ph.NGram(3)}[kind]
        return learner.fit(train)
    parts = {"hmm": hmm} | {name: build(name, terminates).model_ for name in ("psr", "ngram")}
    mixture = MixtureModel(parts, {"hmm": 0.2, "psr": 0.5, "ngram": 0.3})
    return mixture if kind == "mixture" else corrected(mixture, f, kind == "boosted")


@pytest.fixture(params=[False, True], ids=["endless", "terminating"])
def terminates(request):
    return request.param


@pytest.fixture(params=KINDS)
def model(request, terminates):
    return build(request.param, terminates)


def outcomes(model, history, n, read=lambda rows: rows):
    """Return the chance of every way to add at most ``n`` symbols, from the model's scores."""
    whole = all_strings(3, n - 1) if model.terminates_ else []
    cut, chances = all_strings(3, n, n), {}
    for strings, score in ((whole, model.log_prob), (cut, model.prefix_log_prob)):
        if strings:
            scores = score(read([[*history, *string] for string in strings]))
            chances |= dict(zip(strings, np.exp(scores), strict=True))
    total = sum(chances.values())
    return {string: chance / total for string, chance in chances.items() if chance > 0}


def check_completions(found, expected, history, k):
    assert all(labels[: len(history)] == history for labels, _ in found)
    own = [expected[tuple(labels[len(history) :])] for labels, _ in found]
    assert len({tuple(labels) for labels, _ in found}) == len(found)
    np.testing.assert_allclose([chance for _, chance in found], own, rtol=1e-8)
    np.testing.assert_allclose(own, sorted(expected.values(), reverse=True)[:k], rtol=1e-8)


def chance_among(expected, symbol, n):
    return sum(
        p for string, p in expected.items() if (len(string) < n if symbol is ph.END else symbol in string)
    )


def test_predict_each_is_predict_next_before_every_scored_event(model):
    X = [[0, None, 2], [], [1, 1]]
    histories = [[], [0, None], [0, None, 2], [], [], [1], [1, 1]]
    kept = range(7) if model.terminates_ else [0, 1, 4, 5]
    np.testing.assert_allclose(model.predict_each(X), [model.predict_next(histories[i]) for i in kept], 1e-9)
    events = [2, 0, 3, 1, 3] if model.terminates_ else [2, 0, 1]
    rows = model.predict_each([2, 0, 1], [2, 1])
    assert -np.log(rows[range(len(rows)), events]).mean() == pytest.approx(model.log_loss([[2, 0], [1]]))
    assert len(model.predict_each(ph.as_sequences([[2, 0], [1]]).with_terminates(False))) == 3


@pytest.mark.parametrize("history", [[], [2, None, 1, 1]], ids=["empty", "gap"])
def test_answers_agree_with_enumeration(model, history):
    expected = outcomes(model, history, 4)
    for k in (3, 10**9):
        check_completions(model.complete(history, k=k, length=len(history) + 4), expected, history, k)
    for symbol in (1, ph.END)[: 1 + model.terminates_]:
        assert model.chance_of(symbol, history, within=4) == pytest.approx(chance_among(expected, symbol, 4))


def test_the_chance_of_any_of_a_set_after_each_history(model):
    histories, wanted = [[0, 2], [], [2, None, 1], [0, 2]], {1, ph.END} if model.terminates_ else [1, 2]
    expected = [
        sum(p for run, p in outcomes(model, history, 4).items() if len(run) < 4 or set(run) & set(wanted))
        for history in histories
    ]
    np.testing.assert_allclose(model.chance_of_each(wanted, histories, within=4), expected, 1e-8)
    assert model.chance_of(wanted, histories[0], within=4) == pytest.approx(expected[0])
    assert model.chance_of_each(1, [], within=4).shape == (0,)


@given(st.integers(0, 10**6))
def test_the_chance_before_the_end_solves_a_linear_system(seed):
    hmm, histories = ph.HMM(**random_parameters(seed, 3, 3, True)), [[0, 1], [], [2]]
    hits = hmm.emissions[:, 0]
    values = np.linalg.solve(np.eye(3) - (1 - hits)[:, None] * hmm.transitions, hits)
    beliefs = [hmm.initial_state(), *hmm.transform(histories)]
    expected = [beliefs[place][:3] @ values for place in (2, 0, 3)]
    for model in (hmm, hidden(hmm)):  # An HMM is a perfect control variate for itself.
        np.testing.assert_allclose(model.chance_of_each(0, histories, within=None), expected, atol=1e-9)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("own", "psrf")])
def test_the_chance_before_the_end_comes_true_in_samples(kind):
    model, histories = build(kind, True), [[0], [1, 2], [2, 2]]
    chances = model.chance_of_each(1, histories, within=None)
    drawn = model.sample(5000, prefix=histories[1], random_state=0)
    assert chances[1] == pytest.approx(np.mean([1 in each[2:] for each in drawn]), abs=0.025)
    assert chances[1] == pytest.approx(model.chance_of(1, histories[1], within=None), abs=0.015)
    assert chances[1] == pytest.approx(model.chance_of_each(1, histories[1:2], within=None)[0])


def test_an_unknown_label_costs_only_its_own_case():
    cases = ph.as_sequences(["ab", "axy", "", "z"], ids=["ann", "bo", "cy", "di"])
    with pytest.warns(PsrfWarning, match="'bo' holds 'x', sequence 'di' holds 'z'") as caught:
        chances = COIN.chance_of_each("b", cases, within=1)
    np.testing.assert_allclose(chances, [0.25, np.nan, 0.25, np.nan])
    assert len(caught) == 1


@given(st.integers(0, 10**6), st.booleans(), st.lists(st.integers(0, 2), max_size=3), st.integers(1, 40))
def test_random_hmms_agree_with_enumeration(seed, terminates, history, k):
    parameters = random_parameters(seed, 2, 3, terminates)
    hmm = ph.HMM(**parameters)
    expected = outcomes(hmm, history, 6)
    check_completions(hmm.complete(history, k=k, length=len(history) + 6), expected, history, k)
    assert hmm.chance_of(k % 3, history, within=6) == pytest.approx(chance_among(expected, k % 3, 6))
    if terminates:
        for labels, chance in hmm.complete(k=3):
            assert chance == pytest.approx(sum_over_paths(labels, **parameters))


@pytest.mark.parametrize("kind", ["hmm", "psr", "ngram"])
def test_whole_completions_beat_every_other(kind):
    model = build(kind, True)
    expected, found = outcomes(model, [0], 7), model.complete([0], k=6)
    assert max(p for string, p in expected.items() if len(string) == 7) < found[-1][1]
    check_completions(found, expected, [0], 6)


def test_inputs_and_attributes_reach_every_step():
    rng = np.random.default_rng(0)
    rows = list(build("hmm", True).sample(100, random_state=0))
    tables = [{"x": np.array([*row, -1]) + rng.normal(0, 0.5, len(row) + 1)} for row in rows]
    train = ph.as_sequences(rows, inputs=tables, attributes={"age": rng.random(100)}).with_terminates(True)
    psrf = ph.PSRF(state.Inputs() * state.LastSymbols(1) + Load(), **SETTINGS).fit(train).model_.informed
    model = corrected(MixtureModel({"f": psrf}, {"f": 1.0}), psrf.projection.f, True)
    x = [0.5, -1.0, 2.0, -0.5, -0.5, -0.5]  # With no blind model, the last row that is given holds.

    def read(rows):
        inputs = [{"x": x[: len(row) + 1]} for row in rows]
        return ph.as_sequences(rows, inputs=inputs, attributes={"age": [0.9] * len(rows)})

    expected, known = outcomes(model, [2, 0], 3, read), {"inputs": {"x": x[:4]}, "attributes": {"age": 0.9}}
    check_completions(model.complete([2, 0], k=50, length=5, **known), expected, [2, 0], 50)
    assert model.chance_of(1, [2, 0], within=3, **known) == pytest.approx(chance_among(expected, 1, 3))
    assert model.complete(read([[2, 0, 1]]), k=2) == model.complete([2, 0, 1], k=2, **known)
    with pytest.raises(InputError, match="'x'"):
        model.complete([2, 0], attributes=pd.Series({"age": 0.9}))


def controlled(kind):
    rng = np.random.default_rng(0)
    if kind == "pomdp":
        return ph.ControlledHMM(
            *(rng.dirichlet([0.5] * 3, size) for size in ((), (2, 3), (2, 3))), actions="ab"
        )
    parameters = random_parameters(0, 2, 6, True)
    if kind == "uniform":
        parameters["emissions"] = rng.dirichlet([1] * 3, (2, 2)).reshape(2, 6) / 2
    return ConditionedModel(ph.HMM(**parameters, alphabet=pair_alphabet("ab", range(3))), "ab", range(3))


@pytest.mark.parametrize(
    ("kind", "history"),
    [("pomdp", [1, None]), ("uniform", [None, 1]), ("uniform", [0, 1]), ("other", [0, 1])],
)
@pytest.mark.parametrize("action", ["b", ["a", "b", "b", "a"]], ids=["one", "plan"])
def test_a_controlled_model_follows_its_plan(kind, history, action):
    model, taken = controlled(kind), ["b", "a", *(action * 4)]

    def read(rows):
        return ph.as_sequences(rows, actions=[taken[: len(row)] for row in rows])

    expected, known = outcomes(model, history, 4, read), {"action": action, "actions": taken[:2]}
    length = 6 if action == "b" else None
    check_completions(model.complete(history, k=5, length=length, **known), expected, history, 5)
    for symbol in (1, ph.END)[: 1 + model.terminates_]:
        chance = model.chance_of(symbol, history, within=4, **known)
        assert chance == pytest.approx(chance_among(expected, symbol, 4))
        each = model.chance_of_each(symbol, read([[2], history]), within=4, action=action)
        assert each[1] == pytest.approx(chance)
    with pytest.raises(InputError, match="one for each step"):
        model.chance_of(1, within=3, action=["a", "b"])
    with pytest.raises(InputError, match="action="):
        model.complete(length=2)


def hidden(model):
    """Return the same process, as a model for which there is no formula."""
    return MixtureModel({"only": model}, {"only": 1.0})


def test_a_sampled_chance_is_close_and_repeats(terminates):
    parameters = random_parameters(1, 4, 6, terminates)
    parameters["emissions"] = np.random.default_rng(0).dirichlet([0.1, 1, 1, 1, 1, 1], 4)
    hmm = ph.HMM(**parameters)
    other = ph.HMM(**random_parameters(2, 2, 6, terminates))  # It is a poor control variate.
    model = MixtureModel({"true": hmm, "other": other}, {"true": 1 - 1e-9, "other": 1e-9})
    estimate = model.chance_of(0, [1], within=12)
    assert estimate == pytest.approx(hmm.chance_of(0, [1], within=12), rel=0.02)
    assert estimate == model.chance_of(0, [1], within=12)


def test_a_sample_that_never_meets_the_event_warns():
    emissions = [[0, 0.5, 0.5]] + [[1, 0, 0]] * 199
    unreached = hidden(ph.HMM(np.eye(200)[0], np.eye(200), emissions))
    with pytest.warns(PsrfWarning, match="standard error"):
        assert unreached.chance_of(0, within=20) == 0


def test_states_that_are_equal_are_summed_exactly():
    ngram = build("ngram", False)
    assert Own(ngram).chance_of(0, within=15) == pytest.approx(ngram.chance_of(0, within=15), rel=1e-12)


@pytest.mark.parametrize("within", [1, 1000, 10**15, 10**22, 10**400])
def test_a_tiny_chance_keeps_its_digits(within):
    rare = ph.HMM([0.3, 0.7], [[0.1, 0.9], [0.6, 0.4]], [[0.3, 0.7, 1e-20], [0.9, 0.1, 1e-20]])
    assert rare.chance_of(2, within=within) == pytest.approx(-math.expm1(-1e-20 * min(within, 1e30)), 1e-9, 0)


def test_a_long_completion_is_proved_for_an_hmm_and_an_ngram():
    sticky = ph.HMM([0.4, 0.6], [[0.7, 0.3], [0.4, 0.6]], np.eye(2))
    for model in (sticky, ph.NGram(2).fit(sticky.sample(200, 20, random_state=0))):
        [(labels, chance)] = model.complete(length=200)
        assert labels == [0] * 200
        assert math.log(chance) == pytest.approx(model.score([labels]))


def test_an_unproved_completion_warns_and_keeps_its_probability():
    model = hidden(ph.HMM(**random_parameters(0, 200, 10)))
    with pytest.warns(PsrfWarning, match="beam search"):
        found = model.complete(k=2, length=12)
    np.testing.assert_allclose(np.log([p for _, p in found]), model.log_prob([labels for labels, _ in found]))


def test_a_probability_that_underflows_warns():
    with pytest.warns(PsrfWarning, match="rounds to 0"):
        assert ph.HMM([1], [[1]], [[0.09] * 10 + [0.1]]).complete(length=400) == [([10] * 400, 0.0)]


def test_ties_are_in_the_order_of_the_alphabet():
    fair = ph.HMM([1], [[1]], [[0.5, 0.5]], "ba")
    assert ["".join(labels) for labels, _ in fair.complete(k=3, length=3)] == ["bbb", "bba", "bab"]


def test_what_is_impossible_is_never_listed():
    cycle = ph.HMM([1, 0], [[0, 1], [1, 0]], np.eye(2), "ab")
    for model in (cycle, Own(cycle), ph.to_psr(cycle)):
        assert model.complete("a", k=5, length=3) == [(list("aba"), pytest.approx(1))]
        assert model.complete("aa", k=5, length=3) == [(list("aab"), pytest.approx(1))]
        assert model.chance_of("a", "a", within=1) == pytest.approx(0)


def test_a_model_that_may_never_end():
    trap = ph.HMM([0.1, 0.9], [[0, 0], [0, 1]], np.eye(2), "ab", ends=[1, 0])
    assert trap.complete(k=3) == [(["a"], pytest.approx(0.1))]
    assert trap.complete("b", length=3) == [(list("bbb"), 1.0)]
    assert trap.chance_of(ph.END, within=10**30) == pytest.approx(0.1)
    with pytest.raises(InputError, match="Give length"):
        trap.complete("b")


def test_nothing_to_add(model):
    assert model.complete([0, None], k=2, length=2) == [([0, None], 1.0)]
    assert model.chance_of(0, [1], within=0) == 0.0


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: COIN.complete("ab"), InputError, "Give length"),
        (lambda: COIN.complete("ab", length=1), InputError, "counts the history"),
        (lambda: COIN.complete(k=0, length=1), InputError, "k is 0"),
        (lambda: COIN.complete(k=10**9, length=50), TooLargeError, "Lower k"),
        (lambda: COIN.complete(length=10**12), TooLargeError, "Lower length"),
        (lambda: COIN.complete(k=10**5, length=10**5), TooLargeError, "Lower length or k"),
        (lambda: COIN.chance_of(ph.END, within=1), InputError, "never ends"),
        (lambda: COIN.chance_of_each("a", ["ab"], within=None), InputError, "never ends"),
        (lambda: COIN.chance_of(set(), within=1), InputError, "empty"),
        (lambda: COIN.chance_of({"a", "c"}, within=1), UnknownSymbolError, "'c'"),
        (lambda: COIN.chance_of(None, within=1), InputError, "gap"),
        (lambda: COIN.chance_of("c", within=1), UnknownSymbolError, "'c'"),
        (lambda: COIN.chance_of("a", within=-1), InputError, "within is -1"),
        (lambda: build("psr", False).chance_of(0, within=1, action="a"), TypeError, "without actions"),
        (lambda: Own(COIN).chance_of("a", within=10**6), TooLargeError, "Lower within"),
        (lambda: build("ngram", False).chance_of(0, within=10**9), TooLargeError, "Lower within"),
    ],
)
def test_bad_requests_are_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()
