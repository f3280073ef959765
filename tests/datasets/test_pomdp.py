import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.datasets import aircraft_identification, from_pomdp


def random_pomdp(seed, n_states=3, n_actions=2, n_symbols=4):
    rng = np.random.default_rng(seed)
    return {
        "start": rng.dirichlet(np.ones(n_states)),
        "transitions": rng.dirichlet(np.ones(n_states), (n_actions, n_states)),
        "observations": rng.dirichlet(np.ones(n_symbols), (n_actions, n_states)),
        "policy": rng.dirichlet(np.ones(n_actions)),
    }


def sum_over_actions_and_states(string, start, transitions, observations, policy):
    total = 0.0
    for actions in itertools.product(range(len(policy)), repeat=len(string)):
        for states in itertools.product(range(len(start)), repeat=len(string) + 1):
            weight = start[states[0]]
            for a, (i, j), o in zip(actions, itertools.pairwise(states), string, strict=True):
                weight *= policy[a] * transitions[a, i, j] * observations[a, j, o]
            total += weight
    return total


@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 3), st.lists(st.integers(0, 3), max_size=3))
def test_probabilities_are_sums_over_actions_and_states(seed, n_states, n_actions, string):
    pomdp = random_pomdp(seed, n_states, n_actions)
    found = from_pomdp(**pomdp, alphabet="abcd").log_prob("".join("abcd"[code] for code in string))
    assert np.exp(found) == pytest.approx([sum_over_actions_and_states(string, **pomdp)])


def test_the_default_policy_is_uniform():
    pomdp = random_pomdp(0)
    found = from_pomdp(**pomdp | {"policy": None}).log_prob([[3, 1]])
    assert np.exp(found) == pytest.approx(
        [sum_over_actions_and_states([3, 1], **pomdp | {"policy": [0.5] * 2})]
    )


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("start", lambda start: 2 * start, "start sums to 2"),
        ("transitions", lambda moves: moves.mT, r"transitions\[0, 0\] sums to"),
        ("transitions", lambda moves: moves[0], r"shape \(n_actions, 3, 3\)"),
        ("observations", lambda seen: seen * [[[1]], [[0]]], r"observations\[1, 0\] sums to 0"),
        ("observations", lambda seen: seen[:1], r"shape \(2, 3, n_symbols\)"),
        ("observations", lambda seen: seen * np.nan, "finite"),
        ("policy", lambda _: [1.5, -0.5], "negative"),
        ("policy", lambda _: [1.0], r"policy has shape \(1,\)"),
        ("alphabet", lambda _: "ab", "observations has 4"),
    ],
)
def test_bad_arrays_are_named(name, spoil, message):
    pomdp = random_pomdp(0)
    with pytest.raises(ph.InputError, match=message):
        from_pomdp(**pomdp | {name: spoil(pomdp.get(name))})


def test_operators_too_large_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr("os.sysconf", {"SC_PAGE_SIZE": 1000, "SC_PHYS_PAGES": 2}.get, raising=False)
    with pytest.raises(ph.TooLargeError, match="for each observation"):
        from_pomdp(**random_pomdp(0))


def test_the_first_step_of_the_aircraft_by_hand():
    aircraft = aircraft_identification()
    first = dict(zip(aircraft.alphabet_, aircraft.predict_next(), strict=True))
    assert (first["nothing"], first["over"], first["foe-6"]) == pytest.approx((1 / 4, 0.01 / 4, 0))
    # It advances to 8, and is read one too near by the active sensor, the passive one, or a failed attack.
    assert first["foe-7"] == pytest.approx(0.5 * 0.8 * (0.05 + 0.1 + 0.99 * 0.05) / 4)
    assert aircraft.top_k(["over"], 1) == [("over", pytest.approx(1))]


def test_the_aircraft_is_that_of_cassandras_file(real_data):
    tables = {"T": np.zeros((4, 104, 104)), "O": np.zeros((4, 104, 22))}
    for line in (real_data / "iff.pomdp").read_text().splitlines():
        kind, *numbers = line.replace(":", " ").split() or [""]
        if kind == "start":
            start = np.array(numbers, float)
        elif kind in tables:
            tables[kind][tuple(map(int, numbers[:3]))] = float(numbers[3])
    by_action = [[tables["T"][a] * tables["O"][a, :, o] for o in range(22)] for a in range(4)]
    for policy, operators in [*zip(np.eye(4), by_action, strict=True), (None, np.mean(by_action, axis=0))]:
        aircraft = aircraft_identification(policy=policy)
        np.testing.assert_allclose(aircraft.operators, operators, rtol=0, atol=1e-12)
        np.testing.assert_array_equal(aircraft.start, start)
