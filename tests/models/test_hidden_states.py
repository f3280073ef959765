import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm as peers
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.errors import TooLargeError
from psrf_hmm.models.controlled.conditioned import ConditionedModel

START, MOVES = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.2, 0.8]])
EMISSIONS, ENDS = np.array([[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]]), np.array([0.1, 0.6])
ENDLESS = ph.HMM(START, MOVES, EMISSIONS)
ENDING = ph.HMM(0.9 * START, MOVES * (1 - ENDS[:, None]), EMISSIONS, ends=ENDS, empty=0.1)
LEVELS = ph.VectorHMM(
    START, MOVES, {"kind": "gaussian", "means": [[0], [9]], "covariances": [1, 1]}, states=["low", "high"]
)


def rows_of(table):
    return list(table.itertuples(index=False, name=None))


@pytest.mark.parametrize("kind", ["categorical", "poisson", "spherical", "diag", "full", "tied"])
def test_criteria_agree_with_hmmlearn(kind):
    rng = np.random.default_rng(0)
    if kind == "categorical":
        peer = peers.CategoricalHMM(2)
        peer.n_features, peer.emissionprob_, ours = 3, EMISSIONS, ENDLESS
    else:
        means = rng.uniform(1, 5, (2, 3))
        if kind == "poisson":
            peer, channel = peers.PoissonHMM(2), {"kind": kind, "rates": means}
            peer.n_features, peer.lambdas_ = 3, means
        else:
            tied = np.eye(3) + 0.5
            spread = {"spherical": [1.0, 2.0], "diag": means, "full": [tied, 2 * tied], "tied": tied}[kind]
            peer = peers.GaussianHMM(2, kind)
            peer.n_features, peer.means_, peer.covars_ = 3, means, spread
            channel = {"kind": "gaussian", "means": means, "covariances": spread, "covariance_type": kind}
        ours = ph.VectorHMM(START, MOVES, channel)
    peer.startprob_, peer.transmat_ = START, MOVES
    X, lengths = peer.sample(30, random_state=0)[0], [10, 20]
    assert ours.aic(X, lengths) == pytest.approx(peer.aic(X, lengths), rel=1e-12)
    assert ours.bic(X, lengths) == pytest.approx(peer.bic(X, lengths), rel=1e-12)


@pytest.mark.parametrize(
    ("model", "X", "n_parameters", "n_events"),
    [
        (ENDLESS, [[0, None, 1], [], [2]], 7, 3),
        (ENDING, [[0, None, 1], [], [2]], 10, 6),
        (ENDING, ph.as_sequences([[0, None, 1], [2]]).with_terminates(False), 10, 3),
        (LEVELS, [0.0, np.nan, 8.0, 9.0], 7, 3),
    ],
)
def test_bic_counts_observed_events(model, X, n_parameters, n_events):
    assert model.bic(X) == pytest.approx(-2 * model.score(X) + n_parameters * np.log(n_events))


def test_criteria_count_a_weight_as_copies():
    model = ph.HMM([1], [[0.5]], [[0.3, 0.7, 0]], ends=[0.5])
    weighted = ph.Sequences([0, -1, 1, 2], [0, 2, 3, 4], range(3), weights=[3, 1, 0])
    copies = [[0, None]] * 3 + [[1]]
    assert (model.aic(weighted), model.bic(weighted)) == pytest.approx((model.aic(copies), model.bic(copies)))
    assert model.aic([[2]]) == np.inf
    with pytest.raises(ValueError, match="nothing to predict"):
        ENDLESS.bic([[None, None], []])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 2), max_size=6), max_size=4))
def test_segments_are_the_runs_of_each_sequence(lists):
    names = [("a", 1), "=b", 7]
    mirror = ph.HMM(np.full(3, 1 / 3), np.full((3, 3), 1 / 3), np.eye(3), states=names)
    expected = []
    for place, symbols in enumerate(lists, 1):
        start = 0
        for state, run in itertools.groupby(symbols):
            size = len(list(run))
            expected.append((place, names[state], start, start + size, size))
            start += size
    X = ph.Sequences(np.fromiter(itertools.chain(*lists), int), np.cumsum([0, *map(len, lists)]), range(3))
    table = mirror.segments(X)
    assert list(table) == ["id", "state", "start", "end", "length"]
    assert rows_of(table) == expected


def test_ids_stay_with_tables_and_their_bins():
    tables = {"ann": pd.DataFrame({"x": [0, 0, 9.0]}), "none": np.empty((0, 1)), "bo": [[9.0]]}
    expected = [("ann", "low", 0, 2, 2), ("ann", "high", 2, 3, 1), ("bo", "high", 0, 1, 1)]
    binned = LEVELS.binned([4.5])
    assert rows_of(LEVELS.segments(tables)) == expected
    assert rows_of(binned.segments(binned.discretize(tables))) == expected
    assert ph.as_sequences(tables, bins=2).ids == ("ann", "none", "bo")
    noted = {"cy": pd.DataFrame({"note": "text", "x": [0, 1.0]})}
    assert ph.VectorBaumWelch(1, {"x": "gaussian"}).fit(noted).segments(noted).id.tolist() == ["cy"]
    assert LEVELS.segments([0, 0, 0], [1, 0, 2]).id.tolist() == [1, 3]
    with pytest.raises(ValueError, match="columns of one sequence"):
        LEVELS.segments({"x": [0.0, 9.0]})
    with pytest.raises(ValueError, match=r"X\['bo'\] has shape"):
        LEVELS.segments(tables | {"bo": np.ones((1, 2))})


@pytest.mark.parametrize("method", ["segments", "posteriors"])
def test_an_impossible_sequence_is_named(method):
    marks = ph.VectorHMM([1], [[1]], {"kind": "bernoulli", "probabilities": [[0]]})
    named = ph.as_sequences([[0], [], [0, 1]], ids=["a", "b", "c"], actions=[[0], [], [0, 0]])
    for model, X in [
        (ph.HMM([1], [[1]], [[1, 0]]), named),
        (ph.ControlledHMM([1], [[[1]]], [[[1, 0]]]), named),
        (marks, {"a": [[0]], "c": [[0], [1]]}),
    ]:
        with pytest.raises(ValueError, match=f"Sequence 'c' has probability 0, so it has no {method}"):
            getattr(model, method)(X)


def joint_chances(model, prefix, length):
    """Every sample of at most ``length`` symbols with every path, given the prefix."""
    chances = {((), ()): model.empty} if model.empty and not prefix else {}
    for size in range(max(len(prefix), 1) if model.terminates_ else length, length + 1):
        for rest, path in itertools.product(
            itertools.product(range(3), repeat=size - len(prefix)), itertools.product(range(2), repeat=size)
        ):
            symbols = (*prefix, *rest)
            chance = model.start[path[0]] * np.prod(model.transitions[path[:-1], path[1:]])
            chance *= np.prod(
                [model.emissions[s, o] for s, o in zip(path, symbols, strict=True) if o is not None]
            )
            chances[symbols, path] = chance * (model.ends[path[-1]] if size < length else 1)
    return {key: chance / sum(chances.values()) for key, chance in chances.items()}


@pytest.mark.parametrize("model", [ENDLESS, ENDING], ids=["endless", "ending"])
@pytest.mark.parametrize(("prefix", "length"), [((), 2), ((2, 0), 3), ((0, None), 3), ((2, 0), 2)])
def test_samples_and_states_have_the_joint_distribution(model, prefix, length):
    n = 10_000
    samples, states = model.sample(n, length, list(prefix), 0, return_states=True)
    assert samples == model.sample(n, length, list(prefix), 0)
    paths = [tuple(states[a:b].tolist()) for a, b in itertools.pairwise(samples.offsets)]
    counts = Counter(zip(map(tuple, samples), paths, strict=True))
    chances = joint_chances(model, prefix, length)
    assert counts.keys() <= chances.keys()
    for key, chance in chances.items():
        assert abs(counts[key] - n * chance) < 4 * np.sqrt(n * chance) + 1


@pytest.mark.parametrize("n", [0, 1, 300])
def test_states_follow_whole_samples_of_any_length(n):
    mirror = ph.HMM([0.5, 0.4], [[0.6, 0.39], [0.3, 0.5]], np.eye(2), ends=[0.01, 0.2], empty=0.1)
    for seed, prefix in itertools.product(range(5), ([], [1, 0])):
        samples, states = mirror.sample(n, None, prefix, np.random.RandomState(seed), return_states=True)
        assert samples == mirror.sample(n, None, prefix, np.random.RandomState(seed))
        np.testing.assert_array_equal(states, samples.codes)


def test_a_prefix_revives_a_faint_state_or_is_refused():
    model = ph.HMM([0.5, 0.5], np.eye(2), [[1, 0, 0], [1e-5, 1 - 1e-5, 0]])
    assert model.sample(2, 102, [0] * 100 + [1], 0, return_states=True)[1].all()
    with pytest.raises(ValueError, match="prefix has probability 0"):
        model.sample(1, 3, [2], return_states=True)


def test_a_controlled_hmm_agrees_with_enumeration():
    rng = np.random.default_rng(1)
    start, moves, seen = (
        rng.dirichlet(np.ones(n), shape) for n, shape in [(3, ()), (3, (2, 3)), (2, (2, 3))]
    )
    model, symbols, actions = (
        ph.ControlledHMM(start, moves, seen, states="xyz"),
        [1, None, 0, 1],
        [1, 0, 1, 0],
    )

    def joint(length):
        chances = start
        for symbol, action in zip(symbols[:length], actions, strict=False):
            chances = chances[..., None] * moves[action] * (1 if symbol is None else seen[action, :, symbol])
        return chances.sum(axis=0)

    def marginal(chances, step):
        return np.moveaxis(chances, step, 0).reshape(3, -1).sum(axis=1) / chances.sum()

    X, whole = ph.as_sequences([symbols], actions=[actions]), joint(4)
    best = np.unravel_index(whole.argmax(), whole.shape)
    np.testing.assert_array_equal(model.decode(X).states, best)
    np.testing.assert_allclose(model.decode(X).log_probs, np.log(whole.max()))
    np.testing.assert_allclose(model.posteriors(X), [marginal(whole, t) for t in range(4)])
    np.testing.assert_allclose(
        model.posteriors(X, smoothed=False), [marginal(joint(t + 1), t) for t in range(4)]
    )
    table = model.segments(X)
    assert table.state.repeat(table.length).tolist() == ["xyz"[state] for state in best]
    assert model.bic(X) == pytest.approx(-2 * np.log(whole.sum()) + (2 + 12 + 6) * np.log(3))


def test_a_controlled_hmm_draws_states_with_their_joint_probability():
    moves, seen = (
        np.array([MOVES, MOVES[::-1]]),
        np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.4, 0.6], [0.8, 0.2]]]),
    )
    model, n = ph.ControlledHMM(START, moves, seen), 20_000
    options = {"prefix": ph.as_sequences([[1]], actions=[[0]]), "actions": lambda history: history[-1][1]}
    samples, states = model.sample(n, 3, random_state=0, return_states=True, **options)
    assert list(samples) == list(model.sample(n, 3, random_state=0, **options))
    counts = np.zeros((2,) * 5)
    np.add.at(counts, (*states.reshape(n, 3).T, *samples.codes.reshape(n, 3).T[1:]), 1)
    # The policy takes the last symbol as its action, so the actions are 0, 1 and the second symbol, x.
    first = START @ moves[0] * seen[0, :, 1]
    joint = np.einsum("i,ij,jx,xjk,xky->ijkxy", first / first.sum(), moves[1], seen[1], moves, seen)
    assert (np.abs(counts - n * joint) < 4.5 * np.sqrt(n * joint)).all()
    with pytest.raises(TooLargeError, match="hidden states"):
        model.sample(10**9, actions=[0] * 1000, return_states=True)
    for size in [(0, 3), (2, 0)]:
        assert model.sample(*size, actions="uniform", return_states=True)[1].shape == (0,)
    with pytest.raises(ValueError, match="prefix has probability 0"):
        ph.ControlledHMM([1], [[[1]]], [[[1, 0]]]).sample(1, 2, [1], actions=[0, 0], return_states=True)


def test_a_model_without_hidden_states_refuses_to_sample_them():
    with pytest.raises(TypeError, match=r"no return_states.*to_hmm"):
        ph.NGram(2).fit(["ab"]).sample(1, 2, return_states=True)
    with pytest.raises(TypeError, match=r"no return_states.*ControlledHMM"):
        ph.NGram(2).fit(ph.as_sequences(["ab"], actions=["xy"])).sample(actions="xy", return_states=True)


def test_a_binned_model_sends_raw_numbers_to_discretize():
    model = LEVELS.binned(3)
    for ask in [
        lambda raw: model.complete(raw, length=4),
        lambda raw: model.chance_of(model.alphabet_[0], raw, within=2),
        lambda raw: model.sample(1, 4, raw),
    ]:
        for raw in [0.5, 8.5], np.array([[0.5], [8.5]]):
            with pytest.raises(ValueError, match="discretize"):
                ask(raw)


def test_a_failing_property_of_ones_own_model_runs_once_and_keeps_its_error():
    calls = []

    class Broken(ph.HMM):
        @property
        def extra(self):
            calls.append(1)
            return self.misspelt

    with pytest.raises(AttributeError, match="misspelt"):
        _ = Broken(START, MOVES, EMISSIONS).extra
    assert calls == [1]


def test_learners_forward_to_their_hmm():
    symbols, tables = ENDLESS.sample(4, 10, random_state=0), {"a": LEVELS.sample(40, random_state=0)}
    for learner, X in [
        (ph.BaumWelch(init=ENDLESS, fixed="emissions", max_iter=1), symbols),
        (ph.HmmlearnEM(2, n_restarts=1, max_iter=2), symbols),
        (ph.VectorBaumWelch(init=LEVELS, max_iter=1), tables),
        (ph.GaussianEM(2, n_restarts=1, max_iter=2), tables),
    ]:
        learner.fit(X)
        assert learner.aic(X) == pytest.approx(-2 * learner.score(X) + 2 * 7)
        assert learner.bic(X) == pytest.approx(-2 * learner.score(X) + np.log(40) * 7)
        assert learner.segments(X).length.sum() == 40
        size = (1, 5) if X is symbols else (5,)
        assert learner.sample(*size, return_states=True)[1].shape == (5,)


@pytest.mark.parametrize("name", ["decode", "segments", "aic", "bic"])
def test_a_learner_without_hidden_states_says_how_to_get_them(name):
    plain, acted = ph.NGram(2).fit(["ab"]), ph.NGram(2).fit(ph.as_sequences(["ab"], actions=["xy"]))
    for model, remedy in [
        (ph.NGram(), "to_hmm"),
        (plain, "to_hmm"),
        (acted, "ControlledHMM"),
        (ph.SpectralKalman(), "VectorBaumWelch"),
    ]:
        with pytest.raises(AttributeError, match=f"hidden states, and so no {name}.*{remedy}"):
            getattr(model, name)
    with pytest.raises(AttributeError, match="not fitted"):
        getattr(ph.BaumWelch(), name)
    with pytest.raises(TypeError, match="the other library has no actions"):
        ph.to_hmmlearn(acted)


def test_a_state_that_cannot_be_has_a_posterior_of_exactly_zero():
    hmm = ph.HMM([1, 0], [[0, 1], [1, 0]], [[0.3, 0.7], [0.6, 0.4]])
    for smoothed in (True, False):
        assert (hmm.posteriors([0, 1, 1], smoothed=smoothed) > 0).tolist() == [[1, 0], [0, 1], [1, 0]]


def ending_pomdp():
    rng, ends = np.random.default_rng(2), np.array([0.1, 0.5])
    moves, seen = rng.dirichlet(np.ones(2), (2, 2, 2))
    return ph.ControlledHMM([0.7, 0.3], moves * (1 - ends[:, None]), seen, ends=ends)


def test_a_controlled_hmm_with_ends_agrees_with_its_model_of_pairs_and_is_saved(tmp_path):
    ending_pomdp().save(tmp_path / "model")
    model = ph.load(tmp_path / "model")
    pairs = ConditionedModel(model.joint, model.actions_, model.alphabet_)
    X = ph.as_sequences([[1, None, 0], [], [0]], actions=[[1, 0, 1], [], [0]])
    for method in ("log_prob", "prefix_log_prob", "surprise", "_step_log_probs"):
        np.testing.assert_allclose(getattr(model, method)(X), getattr(pairs, method)(X))
    last = model.start @ model.transitions[0] * model.observations[0, :, 0] * model.ends
    np.testing.assert_allclose(model.posteriors(X)[-1], last / last.sum())
    np.testing.assert_allclose(np.exp(model.decode(X).log_probs[1:]), [0.22, last.max()])
    with pytest.raises(ValueError, match=r"transitions\[0, 0\] sums to 1\.1.* entry of ends"):
        ph.ControlledHMM([1], [[[1]]], [[[1]]], ends=[0.1])


@pytest.mark.parametrize("actions", [[0, 0], {0: 1.0}])
def test_the_last_state_of_a_controlled_sample_knows_of_its_end(actions):
    model = ending_pomdp()
    samples, states = model.sample(20_000, random_state=0, actions=actions, return_states=True)
    first = model.start @ model.transitions[0]
    for length, chances in [(1, first * model.ends), (2, first @ model.transitions[0])]:
        chances = chances * model.ends if length == 2 and samples.terminates else chances
        lasts = states[samples.offsets[1:][samples.lengths == length] - 1]
        np.testing.assert_allclose(np.bincount(lasts) / 20_000, chances, atol=0.01)


def test_the_criteria_count_weighted_rows_that_many_times():
    first, second = np.array([[0.5], [np.nan], [8.0]]), np.array([[3.0]])
    weighted = LEVELS._read([first, second])._with(weights=np.array([2.0, 1.0]))
    assert LEVELS.bic(weighted) == pytest.approx(LEVELS.bic([first, first, second]))
