"""``refine=True``, and the mixture that it returns."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.stats import binomtest

import psrf_hmm as ph
from psrf_hmm.learning.ensemble.mixture import mixture_weights
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel
from psrf_hmm.models.predictive.projection import Projection

ME = ph.HMM([0.6, 0.4], [[0.63, 0.27], [0.14, 0.56]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], ends=[0.1, 0.3])


@pytest.fixture(scope="module")
def mixture():
    train = ME.sample(300, random_state=0)
    psrf = ph.PSRF(ph.state.Position(), n_relevant=1).fit(train).model_
    components = {"spectral": psrf, "hmm": ME, "n-gram": ph.NGram(3).fit(train).model_}
    return MixtureModel(components, {"spectral": 0.2, "hmm": 0.3, "n-gram": 0.5})


def test_a_mixture_averages_its_components_at_every_step(mixture):
    def by_hand(history):
        return sum(
            share * mixture.components[name].predict_next(history) for name, share in mixture.weights.items()
        )

    words = [list(word) for word in product([0, 2, None], repeat=3)] + [[]]
    for word, log_prob in zip(words, mixture.log_prob(words), strict=True):
        steps = [by_hand(word[:at]) for at in range(len(word) + 1)]
        chances = [
            1 - p[-1] if event is None else p[event] for p, event in zip(steps, [*word, 3], strict=True)
        ]
        assert log_prob == pytest.approx(np.log(chances).sum())
        stream = mixture.filter()
        for symbol in word:
            stream.update(symbol)
        np.testing.assert_allclose([stream.predict_next(), mixture.predict_next(word)], [steps[-1]] * 2)
        guesses = mixture._best_guesses(ph.as_sequences([word], alphabet=range(3)))
        np.testing.assert_array_equal(guesses, np.argmax(steps, axis=1))


@pytest.mark.parametrize("is_tilted", [False, True])
@pytest.mark.parametrize(("prefix", "length"), [((), None), ((2, None), None), ((0,), 3)])
@pytest.mark.parametrize(("n_calls", "per_call"), [(1, 8000), (40, 16)])
def test_samples_follow_the_scores(mixture, is_tilted, prefix, length, n_calls, per_call):
    model, n, rng = mixture, n_calls * per_call, np.random.default_rng(0)
    if is_tilted:
        f = ph.state.Position(4).bind(ME.sample(0))
        model = TiltedModel(mixture, Projection(f, np.arange(4), 1.5 * np.eye(4)[[0, 2, 1, 3]]))
    drawn = [word for _ in range(n_calls) for word in model.sample(per_call, length, prefix, rng)]
    counts = Counter(map(tuple, drawn))
    for word in [prefix + new for size in range(3) for new in product(range(3), repeat=size)]:
        score = model.prefix_log_prob if len(word) == length else model.log_prob
        chance = np.exp(score([word, ()])[0] - model.prefix_log_prob([prefix, ()])[0])
        assert binomtest(counts[word], n, chance).pvalue > 1e-4
    assert abs(np.corrcoef(list(map(len, drawn)), np.arange(n))[0, 1]) < 4 / n**0.5


@pytest.mark.parametrize("terminates", [False, True])
def test_a_tilted_model_multiplies_by_the_factors_of_its_cell(mixture, terminates):
    if not terminates:
        mixture = MixtureModel({"n-gram": ph.NGram(2).fit([[0, 1, 2, 2, 0, 0]]).model_}, {"n-gram": 1})
    factors = np.random.default_rng(0).uniform(0.2, 3, (2, 3 + terminates))
    model = TiltedModel(mixture, Projection(ph.state.Position(4), np.array([0, 2]), np.log(factors)))
    wanted = mixture.predict_next([1, None, 2]) * factors[1]
    np.testing.assert_allclose(model.predict_next([1, None, 2]), wanted / wanted.sum())
    words = ph.as_sequences(
        [list(word) for word in product([0, 1, None], repeat=3)] + [[]], alphabet=range(3)
    )
    for method in ("_step_log_probs", "_final_distributions"):
        stepped = getattr(ph.SequenceModel, method)(model, words)
        np.testing.assert_allclose(getattr(model, method)(words), stepped, atol=1e-12)


def test_the_weights_maximise_the_likelihood():
    chances, weights = np.random.default_rng(0).random((2, 300)), np.linspace(1, 2, 300)
    best = minimize_scalar(lambda w: -weights @ np.log([w, 1 - w] @ chances), bounds=(0, 1), method="bounded")
    assert mixture_weights(chances, weights)[0] == pytest.approx(best.x, abs=1e-3)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 10**6), st.integers(1, 40), st.floats(0.5, 1.0))
def test_the_weights_are_never_worse_than_the_first_model(seed, n_events, handicap):
    chances = np.random.default_rng(seed).uniform(0.01, 1, (3, n_events)) * [[1], [handicap], [handicap]]
    shares = mixture_weights(chances, np.ones(n_events))
    assert shares[0] > 0
    assert np.log(shares @ chances).sum() >= np.log(chances[0]).sum()


def test_refining_nears_the_true_hmm():
    truth = ph.datasets.random_hmm(random_state=100)
    train, test = truth.sample(1000, length=5, random_state=0), truth.sample(3000, length=5, random_state=1)
    refined = ph.PSR(refine=True).fit(train)
    assert (
        refined.log_loss(test) - truth.log_loss(test)
        < (ph.PSR().fit(train).log_loss(test) - truth.log_loss(test)) / 3
    )
    assert max(refined.components_, key=refined.components_.get) == "hmm"
    assert "HMM" in repr(refined.model_)


def test_a_refined_psrf_still_uses_f():
    def checksum(history):
        return [len(history) == 60 and sum(history) % 97 > 48]

    rng = np.random.default_rng(0)
    words = [[*word, int(checksum(word)[0])] for word in rng.choice([0, 1, 31], (400, 60)).tolist()]
    refined = ph.PSRF(checksum, refine=True).fit(words[:300])
    assert np.mean([refined.top_k(word[:-1], 1)[0][0] == word[-1] for word in words[300:] if word[-1]]) > 0.9


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize(
    "data",
    [["a"], ["ab"], ["ab", "ba", "abb"], ["aab" * 200], [["a", None, "b"], [], [None, "a"]] * 4],
    ids=len,
)
def test_any_data_gives_distributions(data, terminates):
    refined = ph.PSR(refine=True, terminates=terminates, alphabet="abc").fit(data)
    distribution = refined.predict_next("cab")
    assert distribution.shape == (3 + terminates,)
    assert distribution.min() > 0
    assert distribution.sum() == pytest.approx(1)


def test_a_refined_psrf_learns_from_the_cells_of_f():
    """Each position has its own distribution, which is more than a state of rank 2 can hold."""
    rng = np.random.default_rng(0)
    profile = rng.dirichlet(np.full(8, 0.3), 60)
    words = np.column_stack([rng.choice(8, 300, p=row) for row in profile])
    f = ph.state.Position(60)
    refined = ph.PSRF(f, rank=2, n_relevant=1, refine=True).fit(words[:100].tolist())
    truth = -np.log(profile[np.arange(60), words[100:]]).mean()
    assert refined.log_loss(words[100:].tolist()) < truth + 0.06
