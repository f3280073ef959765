from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.learning.ensemble.mixture import mixture_weights

EVEN = np.full((2, 2), 0.5)


def random_model(seed, k=3, n_actions=2, n_symbols=3):
    rng = np.random.default_rng(seed)
    start, moves = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), (n_actions, k))
    return ph.ControlledHMM(start, moves, rng.dirichlet(np.ones(n_symbols), (n_actions, k)))


def arrays(model):
    return [model.start, model.transitions, model.observations]


def normalised(counts):
    return [table / table.sum(axis=-1, keepdims=True) for table in counts]


def update_by_enumeration(model, symbols, actions, weights, pseudocount):
    totals = [np.full(table.shape, pseudocount) for table in arrays(model)]
    for seen, taken, weight in zip(symbols, actions, weights, strict=True):
        paths = list(product(range(len(model.start)), repeat=len(seen) + 1))
        cells = [
            [(0, path[0])]
            + [(1, (a, path[t], path[t + 1])) for t, a in enumerate(taken)]
            + [(2, (a, path[t + 1], seen[t])) for t, a in enumerate(taken) if seen[t] is not None]
            for path in paths
        ]
        chances = np.array([np.prod([arrays(model)[part][cell] for part, cell in used]) for used in cells])
        for used, share in zip(cells, chances / chances.sum(), strict=True):
            for part, cell in used:
                totals[part][cell] += weight * share
    return normalised(totals)


def assert_same(model, expected):
    for found, table in zip(arrays(model), expected, strict=True):
        np.testing.assert_allclose(found, table, atol=1e-10)


def log_of(truth, n, seed, length=10):
    """Return episodes under a policy that follows the last symbol, and explores half of the time."""
    rng, n_actions = np.random.default_rng(seed), len(truth.actions_)

    def draw(rows):
        return (rng.random((n, 1)) > rows.cumsum(axis=1)[:, :-1]).sum(axis=1)

    state, seen, steps = draw(np.tile(truth.start, (n, 1))), np.zeros(n, int), []
    for _ in range(length):
        taken = np.where(rng.random(n) < 0.5, rng.integers(n_actions, size=n), seen % n_actions)
        state = draw(truth.transitions[taken, state])
        seen = draw(truth.observations[taken, state])
        steps.append((seen, taken))
    symbols, actions = np.transpose(steps, (1, 2, 0)).tolist()
    return ph.as_sequences(symbols, actions=actions)


@pytest.fixture(scope="module")
def tiger():
    return ph.ControlledHMM([0.5, 0.5], [np.eye(2), EVEN], [[[0.85, 0.15], [0.15, 0.85]], EVEN])


def excess(model, truth):
    test = truth.sample(3000, 10, actions=[0, 0, 0, 1, 0, 0, 1, 1, 0, 0], random_state=1)
    return (truth.score(test) - model.score(test)) / 30_000


STEP = st.tuples(st.sampled_from([0, 1, 2, None]), st.integers(0, 1))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.lists(st.lists(STEP, min_size=1, max_size=3), max_size=5))
def test_one_step_equals_enumeration(seed, episodes):
    episodes = [[(0, 0), (2, 1)], *episodes]
    symbols, actions = ([[step[part] for step in episode] for episode in episodes] for part in (0, 1))
    guess, weights = random_model(seed), 1 + np.arange(len(episodes)) / 2
    learner = ph.BaumWelch(init=guess, prior=1.5, max_iter=1)
    learner.fit(ph.as_sequences(symbols, actions=actions), sample_weight=weights)
    assert_same(learner.model_, update_by_enumeration(guess, symbols, actions, weights, 0.5))


def test_long_episodes_equal_plain_forward_backward():
    guess = random_model(0, k=9)
    data = log_of(random_model(1), 2, 0, length=9000)
    counts = [np.zeros(table.shape) for table in arrays(guess)]
    for seen, taken in zip(data, data.actions, strict=True):
        operators = [
            guess.transitions[a] * guess.observations[a, :, o] for a, o in zip(taken, seen, strict=True)
        ]
        beliefs, future = [guess.start], np.ones(9)
        for operator in operators:
            beliefs += normalised([beliefs[-1] @ operator])
        for t in reversed(range(len(seen))):
            moves = beliefs[t][:, None] * operators[t] * future
            counts[1][taken[t]] += moves / moves.sum()
            counts[2][taken[t], :, seen[t]] += moves.sum(axis=0) / moves.sum()
            (future,) = normalised([operators[t] @ future])
        counts[0] += moves.sum(axis=1) / moves.sum()
    assert_same(ph.BaumWelch(init=guess, prior=1, max_iter=1).fit(data).model_, normalised(counts))


@pytest.mark.parametrize(("place", "name"), list(enumerate(["start", "transitions", "emissions"])))
def test_a_fixed_part_stays(place, name):
    guess, symbols, actions = random_model(0), [[0, 1, 2], [2, 0]], [[0, 1, 1], [1, 0]]
    expected = update_by_enumeration(guess, symbols, actions, [1, 1], 0.5)
    expected[place] = arrays(guess)[place]
    learner = ph.BaumWelch(init=guess, fixed=name, prior=1.5, max_iter=1)
    assert_same(learner.fit(ph.as_sequences(symbols, actions=actions)).model_, expected)


@pytest.mark.parametrize("init", ["spectral", "random"])
def test_the_search_finds_the_tiger(tiger, init):
    learner = ph.BaumWelch(init=init, n_restarts=2).fit(log_of(tiger, 1500, 0))
    assert isinstance(learner.model_, ph.ControlledHMM)
    assert learner.n_states_ <= 3
    assert excess(learner, tiger) < 0.002


@pytest.mark.parametrize(
    ("learner", "most"), [(ph.NGram(), 0.015), (ph.PSR(refine=True), 0.003)], ids=["n-gram", "refined"]
)
def test_other_learners_predict_under_a_new_policy(tiger, learner, most):
    assert excess(learner.fit(log_of(tiger, 1500, 0)), tiger) < most


@pytest.mark.parametrize("terminates", [False, True])
def test_refinement_takes_gaps_and_ends(tiger, terminates):
    data = log_of(tiger, 300, 0)
    symbols = [[None if (i + t) % 17 == 0 else o for t, o in enumerate(seen)] for i, seen in enumerate(data)]
    learner = ph.PSR(refine=True, terminates=terminates).fit(ph.as_sequences(symbols, actions=data.actions))
    chances = learner.predict_next(ph.as_sequences([[0, 0]], actions=[[0, 0]]), action=0)
    assert chances[0] == pytest.approx(0.83, abs=0.1)


def test_what_cannot_be_learned_with_actions_is_refused(tiger):
    data = ph.as_sequences([[0, 1]], actions=[[0, 1]])
    with pytest.raises(ph.InputError, match="Give a ControlledHMM"):
        ph.BaumWelch(init=ph.HMM([1], [[1]], [[0.5, 0.5]])).fit(data)
    with pytest.raises(ph.InputError, match="actions="):
        ph.BaumWelch(init=tiger).fit([[0, 1]])
    with pytest.raises(ph.InputError, match="action 2 is not among"):
        ph.BaumWelch(init=tiger).fit(ph.as_sequences([[0, 1]], actions=[[0, 2]]))


def test_mixture_weights_do_not_reward_knowing_the_policy():
    """The first model knows the symbols and not the actions, and the second the actions alone."""
    is_usual = np.arange(1000) % 10 > 0
    of_actions = np.array([np.full(1000, 0.1), np.ones(1000)])
    chances = of_actions * [np.where(is_usual, 0.9, 0.1), np.full(1000, 0.5)]
    assert mixture_weights(chances, np.ones(1000))[0] < 0.1
    assert mixture_weights(chances, np.ones(1000), of_actions)[0] > 0.97


def test_a_fitted_learner_steps_with_actions_and_shows_its_observations():
    learner = ph.BaumWelch(2, n_restarts=1).fit(random_model(0).sample(50, 6, (), 0, actions="uniform"))
    belief = learner.start @ learner.transitions[1] * learner.observations[1, :, 2]
    expected = belief / belief.sum() @ learner.transitions[0] @ learner.observations[0]
    state = learner.advance(learner.initial_state(), 2, action=1)
    np.testing.assert_allclose(learner.next_distribution(state, action=0), expected)
    np.testing.assert_allclose(learner.next_distribution(state, 0), expected)
    assert not hasattr(ph.BaumWelch(1).fit(["abab"]), "observations")


def test_to_hmm_refuses_a_controlled_model_and_names_the_remedy():
    with pytest.raises(ph.InputError, match=r"an HMM has no actions.*fit BaumWelch"):
        ph.to_hmm(random_model(0), 3)


def test_the_warning_names_one_action_that_a_situation_lacks_and_counts_them_all():
    log = random_model(0, n_actions=3).sample(100, 6, random_state=0, actions={0: 1.0})
    with pytest.warns(UserWarning, match=r"action 1 was taken in 0 of 600 .* without support: 2\."):
        ph.BaumWelch(1).fit(log)
