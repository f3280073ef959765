"""Controlled models against enumeration of hidden paths and of symbols."""

import pickle
from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.sequences.actions import pair_alphabet

ACTIONS, SYMBOLS = "ab", "xyz"
PAIRS = pair_alphabet(ACTIONS, SYMBOLS)


def random_pomdp(seed=0):
    rng = np.random.default_rng(seed)
    return ph.ControlledHMM(
        *(rng.dirichlet([0.5] * 3, size) for size in ((), (2, 3), (2, 3))), SYMBOLS, ACTIONS
    )


def tiger():
    even, hearing = np.full((2, 2), 0.5), [[0.85, 0.15], [0.15, 0.85]]
    return ph.ControlledHMM([0.5, 0.5], [np.eye(2), even, even], [hearing, even, even])


def wrapped(terminates):
    """A model of pairs whose policy depends on the history."""
    rng = np.random.default_rng(1)
    rows = rng.dirichlet([1] * (2 + terminates), 2)
    ends = rows[:, 2] if terminates else None
    joint = ph.HMM([0.3, 0.7], rows[:, :2], rng.dirichlet([1] * 6, 2), PAIRS, ends)
    return ConditionedModel(joint, ACTIONS, SYMBOLS)


def by_paths(model, actions, symbols):
    total = 0.0
    for path in product(range(3), repeat=len(actions) + 1):
        chance = model.start[path[0]]
        for t, (action, symbol) in enumerate(zip(map(ACTIONS.index, actions), symbols, strict=True)):
            chance *= model.transitions[action, path[t], path[t + 1]]
            chance *= 1 if symbol is None else model.observations[action, path[t + 1], SYMBOLS.index(symbol)]
        total += chance
    return total


def by_ratios(model, actions, symbols):
    chance, history = 1.0, []
    for pair in zip(actions, symbols, strict=True):
        joint = dict(zip(PAIRS, model.joint.predict_next(history), strict=False))
        chance *= sum(joint.values()) * joint[pair] / sum(joint[pair[0], symbol] for symbol in SYMBOLS)
        history.append(pair)
    return chance


def episodes(symbols, actions):
    return ph.as_sequences(list(map(list, symbols)), actions=list(map(list, actions)), alphabet=SYMBOLS)


def check_against_paths(model, truth, actions, symbols):
    whole = by_paths(truth, actions, symbols)
    assert np.exp(model.log_prob(episodes([symbols], [actions]))) == pytest.approx([whole], rel=1e-7)
    stream = model.filter()
    for action, symbol in zip(actions, symbols, strict=True):
        stream.update(symbol, action=action)
    for plan in (["b"], ["b", "a"]):
        skipped = [None] * (len(plan) - 1)
        expected = [by_paths(truth, [*actions, *plan], [*symbols, *skipped, o]) / whole for o in SYMBOLS]
        assert model.predict_next(symbols, actions=actions, action=plan) == pytest.approx(expected)
        assert model.predict_next(episodes([symbols], [actions]), action=plan) == pytest.approx(expected)
        assert stream.predict_next(action=plan) == pytest.approx(expected)


@given(
    st.integers(0, 99),
    st.lists(st.tuples(st.sampled_from(ACTIONS), st.sampled_from([*SYMBOLS, None])), min_size=1, max_size=3),
)
def test_scores_and_plans_equal_sums_over_hidden_paths(seed, steps):
    model = random_pomdp(seed)
    check_against_paths(model, model, *map(list, zip(*steps, strict=True)))


@pytest.mark.parametrize("route", ["psr", "psrf", "oracle"])
def test_conversions_are_exact(route):
    truth = random_pomdp()
    if route == "oracle":
        model = ph.PSR().fit_oracle(ph.HankelOracle(truth))
    elif route == "psr":
        model = ph.to_psr(truth)
    else:
        model = ph.to_psrf(truth, ph.state.Predictions(truth.joint, [[("a", "x")]]))
    assert (model.rank_, model.n_relevant_) == (3, route == "psrf")
    check_against_paths(model, truth, list("abb"), list("xzy"))
    if route != "oracle":
        check_against_paths(model, truth, list("abb"), ["x", None, "y"])
        assert model.transform(episodes([["x", None]], ["ab"])).shape == (2, 3)


def test_the_oracle_gives_symbols_given_actions():
    model = random_pomdp()
    strings = [list(string) for length in range(3) for string in product(PAIRS[::2], repeat=length)]
    expected = [
        [by_paths(model, [a for a, _ in h + t], [o for _, o in h + t]) for h in strings] for t in strings
    ]
    np.testing.assert_allclose(ph.HankelOracle(model).block(strings, strings), expected)
    assert ph.HankelOracle(tiger()).rank() == ph.to_psr(tiger()).rank_ == 2
    with pytest.raises(ph.InputTypeError, match="not a linear model"):
        ph.HankelOracle(wrapped(False))


@pytest.mark.parametrize("terminates", [False, True])
def test_any_model_of_pairs_is_conditioned(terminates):
    model, strings = wrapped(terminates), list(product(SYMBOLS, repeat=3))
    expected = np.array([by_ratios(model, "aba", string) for string in strings])
    data = episodes(strings, ["aba"] * 27)
    assert np.exp(model.prefix_log_prob(data)) == pytest.approx(expected)
    ahead = model.predict_next(action=list("aba"))
    assert ahead[:3] == pytest.approx(expected.reshape(9, 3).sum(axis=0))
    assert ahead.sum() == pytest.approx(1)
    if terminates:
        ends = [model.joint.predict_next(list(zip("aba", string, strict=True)))[-1] for string in strings]
        assert np.exp(model.log_prob(data)) == pytest.approx(expected * ends)
        assert model.sample(20, actions="uniform", random_state=0).terminates
    with pytest.raises(ph.InputError, match="not observed"):
        model.log_prob(episodes([["x", None]], ["ab"]))
    with pytest.raises(ph.TooLargeError, match="shorter plan"):
        model.predict_next(steps=30, action="a")


def reactive(history):
    return "b" if history[-1][1] == "x" else {"a": 0.75, "b": 0.25}


@pytest.mark.parametrize("kind", ["hmm", "wrapped", "ending"])
@pytest.mark.parametrize(
    "policy", [["b", "a"], "uniform", {"a": 0.2, "b": 0.8}, reactive], ids=lambda p: type(p).__name__
)
def test_samples_follow_the_policy_and_the_model(kind, policy):
    model, n = random_pomdp() if kind == "hmm" else wrapped(kind == "ending"), 20_000
    exact = by_paths if kind == "hmm" else by_ratios
    sample = model.sample(n, 3, episodes(["y"], ["a"]), 0, actions=policy)
    counts = Counter(("".join(a), "".join(o)) for a, o in zip(sample.actions, sample, strict=True))
    for pairs in product(PAIRS, repeat=2):
        steps = (("a", "y"), *pairs)
        actions, symbols = map("".join, zip(*steps, strict=True))
        chance = exact(model, actions, symbols) / exact(model, "a", "y")
        for t in (1, 2):
            choice = (
                policy(steps[:t]) if callable(policy) else policy[t - 1] if type(policy) is list else policy
            )
            chance *= (
                0.5
                if choice == "uniform"
                else choice[actions[t]]
                if type(choice) is dict
                else choice == actions[t]
            )
        assert abs(counts[actions, symbols] / n - chance) <= 5 * np.sqrt(chance / n)


@pytest.mark.parametrize("make", [random_pomdp, lambda: wrapped(True), lambda: ph.to_psr(random_pomdp())])
def test_models_come_back_from_a_file(make, tmp_path):
    model = make()
    model.save(tmp_path / "model")
    sample = model.sample(9, 4, random_state=0, actions="uniform")
    for copy in (ph.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        assert copy.sample(9, 4, random_state=0, actions="uniform") == sample
        assert copy.log_prob(sample).tolist() == model.log_prob(sample).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.log_prob(["xy"]), "actions="),
        (lambda m: m.log_prob(episodes(["xy"], ["ac"])), "action 'c'"),
        (lambda m: m.predict_next(), "action="),
        (lambda m: m.top_k("x", action="a"), "actions="),
        (lambda m: m.predict_next("x", actions="ab", action="a"), "2 actions"),
        (lambda m: m.predict_next(action="c"), "action 'c'"),
        (lambda m: m.predict_next(steps=3, action=["a", "b"]), "3 steps are to come"),
        (lambda m: m.filter().update("x"), "action="),
        (lambda m: m.sample(1, 2), "actions="),
        (lambda m: m.sample(1, 2, actions=["a"]), "covers 1 steps"),
        (lambda m: m.sample(1, 2, "x", actions="uniform"), "actions="),
        (lambda m: m.sample(1, 2, actions=lambda history: [0.5, 0.6]), "sums to 1.1"),
        (lambda m: m.sample(1, 2, actions=lambda history: None), "returned None"),
        (lambda m: m.sample(10**12, 10, actions="uniform"), "GB"),
        (lambda m: ph.ControlledHMM(m.start, m.transitions.mT, m.observations), r"transitions\[0, 0\]"),
        (lambda m: ph.to_hmm(m, 2), "action"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ph.InputError, match=message):
        call(random_pomdp())
