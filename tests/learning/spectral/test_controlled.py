import warnings
from itertools import product

import numpy as np
import pytest

import psrf_hmm as ph
from psrf_hmm.errors import InputError, PsrfWarning
from psrf_hmm.hankel.counted.running import RunningCounts, Scheme
from psrf_hmm.hankel.counted.windows import WindowShape, count_windows
from psrf_hmm.learning.estimator import paired
from psrf_hmm.learning.logging_policy import with_importance

EVEN = np.full((2, 2), 0.5)
TIGER = ph.ControlledHMM([0.5, 0.5], [np.eye(2), EVEN, EVEN], [[[0.85, 0.15], [0.15, 0.85]], EVEN, EVEN])


def tiger_log(n, exploration, seed=0, length=10):
    """The favourite action is the sum of the last two symbols."""
    rng = np.random.default_rng(seed)
    symbols, actions, doors = (
        np.zeros((n, length + 2), int),
        np.zeros((n, length), int),
        rng.integers(2, size=n),
    )
    for t in range(length):
        usual = symbols[:, t] + symbols[:, t + 1]
        actions[:, t] = np.where(rng.random(n) < exploration, rng.integers(3, size=n), usual)
        doors = np.where(actions[:, t] == 0, doors, rng.integers(2, size=n))
        symbols[:, t + 2] = doors ^ (rng.random(n) < np.where(actions[:, t] == 0, 0.15, 0.5))
    return ph.as_sequences(symbols[:, 2:].tolist(), actions=actions.tolist())


def excess(model):
    test = tiger_log(3000, 1.0, seed=1)
    return (TIGER.score(test) - model.score(test)) / len(test.codes)


def by_window(counted):
    totals = {}
    for window, count in zip(map(tuple, counted.tokens.tolist()), counted.counts, strict=True):
        totals[window] = totals.get(window, 0.0) + count
    return totals


@pytest.mark.parametrize(
    "learner", [ph.PSR(), ph.PSRF(), ph.PSR(2, method="svd")], ids=["PSR", "PSRF", "svd"]
)
def test_the_world_is_learned_and_not_the_policy(learner):
    learner.fit(tiger_log(5000, 0.3))
    assert learner.rank_ == 2
    assert (tuple(learner.actions_), tuple(learner.alphabet_)) == ((0, 1, 2), (0, 1))
    assert excess(learner) < 0.002


def test_data_beyond_the_sample_is_weighted_too():
    assert excess(ph.PSR(2).fit(tiger_log(40_000, 0.3))) < 0.001


def test_f_sees_pairs():
    seen = set()

    def heard_left(history):
        seen.update(history)
        return [history[-1:] == ((0, 0),), history[-1:] == ((0, 1),)]

    learner = ph.PSRF(heard_left, n_relevant=1).fit(tiger_log(1000, 0.3))
    assert learner.n_relevant_ == 1
    assert seen == set(product(range(3), range(2)))


def test_ends_are_predicted_before_the_action():
    full, lengths = tiger_log(9000, 0.3, length=40), np.random.default_rng(0).geometric(0.2, 9000) - 1
    symbols, actions = (
        [list(row[:n]) for row, n in zip(rows, lengths, strict=True)] for rows in (full, full.actions)
    )
    learner = ph.PSR(terminates=True).fit(ph.as_sequences(symbols, actions=actions))
    found = learner.predict_next([0], actions=[0], action=0)
    np.testing.assert_allclose(found, [0.8 * 0.745, 0.8 * 0.255, 0.2], atol=0.04)


def test_weighted_futures_are_those_of_a_policy_that_ignores_the_history():
    log = tiger_log(20_000, 0.3, length=4)
    pairs = paired(with_importance(log, np.ones(len(log))))
    counted = count_windows(pairs, np.ones(len(log)), WindowShape(1, 1))
    shares = np.bincount(log._actions.codes) / len(log.codes)
    for first, second in product(range(3), repeat=2):
        expected = shares[first] * shares[second]
        taken = (counted.tokens[:, 1:] // 2 == [first, second]).all(axis=1)
        assert counted.counts[taken].sum() / (3 * len(log)) == pytest.approx(expected, abs=0.015)


def after_rare_tries(last_observations, n_tries, seed):
    """Return the chance of symbol 0 from a third action, after hearing it and after hearing the other."""
    even, hearing = np.full((2, 2), 0.5), [[0.85, 0.15], [0.15, 0.85]]
    world = ph.ControlledHMM([0.5, 0.5], [np.eye(2), even, np.eye(2)], [hearing, even, last_observations])
    rng = np.random.default_rng(seed)
    actions, tries = (rng.random(5000) < 0.2).astype(int), rng.choice(5000, n_tries, replace=False)
    actions[tries] = 2
    log = world.sample(1, actions=actions.tolist(), random_state=seed)
    with warnings.catch_warnings(action="ignore", category=PsrfWarning):
        learner = ph.PSR().fit(log)
    found = [learner.predict_next([heard] * 3, actions=[0] * 3, action=2)[0] for heard in (0, 1)]
    return np.array(found), (np.sum(log.codes[tries] == 0) + 1) / (n_tries + 2)


@pytest.mark.parametrize("n_tries", [2, 5, 20, 100])
def test_a_rare_action_that_tosses_a_coin_is_predicted_by_its_smoothed_count(n_tries):
    for seed in range(3):
        found, counted = after_rare_tries(np.full((2, 2), 0.5), n_tries, seed)
        np.testing.assert_allclose(found, counted, atol=0.01)


def test_a_rare_action_that_shows_the_state_is_still_learned():
    found, _ = after_rare_tries([[0.95, 0.05], [0.05, 0.95]], 100, 0)
    np.testing.assert_allclose(found, [0.945, 0.055], atol=0.1)


@pytest.mark.parametrize(("n", "length"), [(1, 300), (30, 10)])
def test_counting_in_parts_keeps_the_weights(n, length):
    weights, shape = np.ones(n), WindowShape(2, 2)
    pairs = paired(with_importance(tiger_log(n, 0.6, length=length), weights))
    running = RunningCounts(Scheme(pairs.alphabet, shape, None), part_positions=37).add(pairs, weights)
    assert by_window(running.total()) == pytest.approx(by_window(count_windows(pairs, weights, shape)))


def test_an_oracle_gives_the_exact_model():
    learner, test = ph.PSR().fit_oracle(ph.HankelOracle(TIGER)), tiger_log(20, 1.0)
    assert learner.rank_ == 2
    np.testing.assert_allclose(learner.log_prob(test), TIGER.log_prob(test), atol=1e-9)


@pytest.mark.parametrize("learner", [ph.PSR(), ph.NGram(), ph.FOnly(ph.state.LastSymbols(1))], ids=repr)
def test_only_a_log_that_does_not_explore_warns(learner):
    with pytest.warns(PsrfWarning, match="taken in 0 of .* no support"):
        learner.fit(tiger_log(300, 0.0))
    with warnings.catch_warnings(action="error"):
        assert excess(learner.fit(tiger_log(1000, 0.3))) < 0.02


def test_the_warning_names_the_situation():
    rng = np.random.default_rng(0)
    symbols, actions = rng.choice(["ill", "well"], (200, 10)), rng.choice(["treat", "wait"], (200, 10))
    actions[:, 1:][symbols[:, :-1] == "ill"] = "treat"
    with pytest.warns(PsrfWarning, match=r"'wait' was taken in 0 of .* after the symbols \['ill'\]"):
        ph.NGram().fit(ph.as_sequences(symbols.tolist(), actions=actions.tolist()))


def test_data_in_pieces_is_refused_and_the_fit_stands():
    log = tiger_log(100, 1.0)
    controlled, plain = ph.PSR().fit(log), ph.PSR().fit(list(log))
    before = controlled.score(log)
    for call in (
        lambda: ph.PSR().partial_fit(log),
        lambda: plain.partial_fit(log),
        lambda: controlled.partial_fit(list(log)),
        lambda: controlled.merge(plain),
        lambda: plain.merge(controlled),
    ):
        with pytest.raises(InputError, match=r"actions.*Call fit once"):
            call()
    assert controlled.score(log) == before


def test_a_bag_is_refused(bag_of):
    log = tiger_log(100, 1.0)
    with pytest.raises(InputError, match=r"actions.*Call fit once"):
        ph.PSR().fit(bag_of([log[:50], log[50:]]))
