from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import psrf_hmm as ph
from psrf_hmm.arrays import normalised_rows
from psrf_hmm.learning.em.expectation import EStep
from psrf_hmm.learning.em.family import Counts
from psrf_hmm.learning.em.iterate import AcceleratedEM, updates
from psrf_hmm.learning.em.regimes import find_drift, find_period
from psrf_hmm.learning.em.search import search
from psrf_hmm.learning.em.split_merge import cheapest_merges, merge
from psrf_hmm.learning.em.starts import Starts, predictive_states
from psrf_hmm.learning.em.symbols import SymbolEmissions, categorical_family, hmm_of, parameters_of
from psrf_hmm.learning.ensemble.mixture import polished
from psrf_hmm.sequences.splitting import subsample


def search_hmm(data, seed=0, **options):
    rng = np.random.default_rng(seed)
    return hmm_of(search(categorical_family(data), data, np.ones(len(data)), rng, **options), data)


def excess(model, truth, length=5):
    test = truth.sample(10_000 // length, length=length, random_state=99)
    return model.log_loss(test) - truth.log_loss(test)


@pytest.mark.parametrize(("topology", "seed"), [("rand", 200), ("ring", 201)])
@pytest.mark.parametrize("n_states", ["auto", 10])
def test_the_search_does_as_well_as_em_from_the_truth(topology, seed, n_states):
    truth = ph.datasets.random_hmm(topology=topology, random_state=seed)
    train = truth.sample(1000, length=5, random_state=0)
    learner = ph.BaumWelch(n_states).fit(train)
    assert abs(learner.n_states_ - 10) <= (n_states == "auto")
    assert excess(learner, truth) < excess(ph.BaumWelch(init=truth).fit(train), truth) + 0.01


def test_noise_gets_one_state():
    noise = ph.HMM([1], [[1]], [[0.1, 0.2, 0.3, 0.4]])
    assert search_hmm(noise.sample(100, length=20, random_state=0)).n_states == 1


def test_patterns_that_the_search_finds_in_noise_are_dropped():
    noise = np.random.default_rng(0).integers(100, size=(50, 50))
    assert ph.BaumWelch().fit(noise).n_states_ == 1


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "symbols"])
def test_easy_data_ends_the_search_early_at_the_optimum(kind, monkeypatch):
    chain, sizes, expect = (np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05), [], EStep.expect
    if kind == "symbols":
        truth, learner = ph.HMM(*chain, 0.7 * np.eye(3) + 0.1), ph.BaumWelch(3, prior=1)
        X = truth.sample(1, length=2000, random_state=0)
    else:
        own = (
            {"rates": [[1], [6], [15]]}
            if kind == "poisson"
            else {"means": [[0], [3], [6]], "covariances": [1, 1, 1]}
        )
        truth, learner = ph.VectorHMM(*chain, {"kind": kind, **own}), ph.VectorBaumWelch(3, kind, prior=1)
        X = truth.sample(2000, random_state=0)
    best = type(learner)(init=truth, prior=1, tol=1e-6).fit(X).score(X)
    monkeypatch.setattr(
        EStep, "expect", lambda self, model: sizes.append(model.n_states) or expect(self, model)
    )
    assert learner.fit(X).score(X) > best - 0.02
    assert set(sizes) == {3}
    assert len(sizes) < 50


def test_acceleration_reaches_the_optimum_of_plain_em_in_far_fewer_updates():
    truth = ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.2, 0.8]])
    data = truth.sample(50, length=40, random_state=0)
    family = categorical_family(data)
    expect = EStep(family, data, np.ones(50)).expect

    def values(is_accelerated):
        run = updates(
            expect,
            lambda n: family.maximise(n, family.flat_prior(n, 0)),
            parameters_of(truth),
            is_accelerated,
        )
        return np.array([update.value for update in islice(run, 1000)])

    plain, fast = values(False), values(True)
    assert fast[-1] == pytest.approx(plain[-1], abs=1e-4)
    assert 3 * np.argmax(fast > plain[-1] - 1e-4) < np.argmax(plain > plain[-1] - 1e-4)


def test_without_a_prior_the_scale_of_the_weights_does_not_matter(endless_hmm):
    X = endless_hmm.sample(40, length=30, random_state=0)
    plain, scaled = (ph.BaumWelch(2, prior=1).fit(X, sample_weight=np.full(40, scale)) for scale in (1, 1e-9))
    assert scaled.score(X) == pytest.approx(plain.score(X), abs=0.5)


EARTHQUAKES = Path(__file__).resolve().parents[4] / "shared" / "data" / "earthquakes.csv"


@pytest.mark.skipif(not EARTHQUAKES.exists(), reason="earthquakes.csv is absent")
@pytest.mark.parametrize("seed", range(5))
def test_earthquakes_reach_the_published_optimum(seed):
    counts = np.loadtxt(EARTHQUAKES, delimiter=",", skiprows=1)[:, 1]
    learner = ph.VectorBaumWelch(3, "poisson", prior=1, random_state=seed).fit(counts)
    assert learner.score(counts) == pytest.approx(-328.5275, abs=1e-3)


def test_much_data_grows_the_model_past_what_its_sample_supports():
    truth = ph.datasets.random_hmm(30, 20, random_state=202)
    words = truth.sample(400, length=50, random_state=0)
    # Empty sequences fill most of the search's sample, which leaves it few symbols.
    offsets = np.append(words.offsets, np.full(900_000, words.offsets[-1]))
    data = ph.Sequences(words.codes, offsets, words.alphabet, False)
    assert excess(search_hmm(data, n_starts=1), truth, 1000) < 0.03
    assert search_hmm(data, n_states=4).n_states == 4


def test_polishing_learns_from_the_new_data_and_adds_missing_ends(endless_hmm, ending_hmm):
    data = ending_hmm.sample(2000, random_state=0)
    found = polished(endless_hmm, data, np.ones(2000))
    assert found.terminates_
    assert found.log_loss(data) < ending_hmm.log_loss(data) + 0.01


def test_a_sample_is_never_all_empty():
    data = ph.as_sequences([[]] * 500 + [[0, 1]])
    assert list(subsample(data, np.ones(501), 5, np.random.default_rng(0))[0].codes) == [0, 1]


@pytest.mark.parametrize("period", [None, 2, 3, 7])
def test_a_faint_period_is_found(period):
    n = period or 1
    emissions = 0.2 + 0.2 * np.random.default_rng(n).dirichlet(np.full(4, 0.3), n)
    truth = ph.HMM(np.full(n, 1 / n), np.roll(np.eye(n), 1, axis=1), emissions)
    assert find_period(truth.sample(100, length=400, random_state=0)) == period


def switching_hmm(slow, seed, n_fast=3, noise=0.5):
    """Return noisy copies of a fast chain, between which the chain ``slow`` switches."""
    rng, n = np.random.default_rng(seed), len(slow)
    chain, rows = rng.dirichlet(np.ones(n_fast), n_fast), 0.05 + 0.8 * np.eye(n_fast, 4)
    emissions = normalised_rows(np.tile(rows, (n, 1)) * np.exp(noise * rng.normal(size=(n * n_fast, 4))))
    chains = [normalised_rows(chain * np.exp(noise * rng.normal(size=chain.shape))) for _ in slow]
    transitions = np.vstack([np.kron(row, own) for row, own in zip(slow, chains, strict=True)])
    return ph.HMM(np.full(n * n_fast, 1 / (n * n_fast)), transitions, emissions)


def n_lasting_modes(transitions):
    return np.count_nonzero(np.abs(np.linalg.eigvals(transitions)) > 0.97)


REGIMES = 0.996 * np.eye(2) + 0.002
CYCLE = 0.997 * np.roll(np.eye(3), 1, axis=1) + 0.001


@pytest.mark.parametrize(
    ("slow", "n", "n_states"),
    [(REGIMES, 24, None), (REGIMES, 1, 6), (CYCLE, 24, None), (CYCLE, 1, 9)],
)
def test_a_slow_chain_is_found_under_a_fast_one(slow, n, n_states):
    truth = switching_hmm(slow, seed=1)
    found = search_hmm(truth.sample(n, length=12_000 // n, random_state=0), n_states=n_states, n_starts=1)
    assert n_lasting_modes(found.transitions) == len(slow)
    assert found.n_states == n_states or n_states is None
    assert excess(found, truth, 2000) < 0.008


def test_regimes_are_found_in_sequences_that_end_and_have_gaps():
    endless = switching_hmm(REGIMES, seed=1)
    rows = [
        [None if at % 37 == 0 else s for at, s in enumerate(row)]
        for row in endless.sample(24, length=500, random_state=0)
    ]
    found = search_hmm(ph.as_sequences([*rows, []]).with_terminates(True), n_states=6, n_starts=1)
    assert n_lasting_modes(found.transitions) == 2
    assert found.empty == pytest.approx(1 / 25, abs=0.02)


def test_regimes_are_found_under_actions():
    hmm, rng = switching_hmm(REGIMES, seed=1), np.random.default_rng(0)
    symbols, actions = (
        hmm.sample(24, length=500, random_state=0).codes.reshape(24, 500),
        rng.integers(2, size=(24, 500)),
    )
    data = ph.as_sequences((symbols + actions) % 4, actions=actions)
    model = ph.BaumWelch(6, n_restarts=1, max_iter=1).fit(data).model_
    assert n_lasting_modes(model.transitions.mean(axis=0)) == 2


@pytest.mark.parametrize("seed", range(5))
def test_a_fast_chain_shows_no_drift_and_no_period(seed):
    data = switching_hmm(np.eye(1), seed).sample(24, length=500, random_state=seed)
    assert find_drift(data) is None
    assert find_period(data) is None


def test_a_spectral_start_is_far_likelier_than_a_random_one():
    data, weights = ph.datasets.random_hmm().sample(1000, length=5, random_state=0), np.ones(1000)
    rng, family = np.random.default_rng(0), categorical_family(data)
    e_step = EStep(family, data, weights)
    starts = Starts(family, data, weights, rng)
    spectral = next(starts.thorough(10, partial(predictive_states, ph.PSR().fit(data).model_)))
    random = next(starts.thorough(10, None))
    assert e_step.log_likelihood(spectral) > e_step.log_likelihood(random) + 0.3 * 5000


def test_twins_are_merged_first_and_nothing_is_lost():
    truth = ph.datasets.random_hmm(4, 8, n_successors=2)
    data = truth.sample(200, length=10, random_state=0)
    family = categorical_family(data)
    moves, emissions = EStep(family, data, np.ones(200)).expect(parameters_of(truth))[1]
    origins, shares = [0, 1, 2, 3, 1, 4], np.array([1, 0.3, 1, 1, 0.7, 1])
    twinned = Counts(
        moves[np.ix_(origins, origins)] * np.outer(shares, shares),
        emissions[origins[:-1]] * shares[:-1, None],
    )
    first = cheapest_merges(AcceleratedEM(EStep(family, data, np.ones(200))), twinned)[:1]
    assert first.tolist() == [[1, 4]]
    for merged, original in zip(merge(family, twinned, first), (moves, emissions), strict=True):
        np.testing.assert_allclose(merged, original)


@pytest.mark.parametrize("concentration", [1, 30])
def test_the_learned_prior_is_near_the_one_that_drew_the_rows(concentration):
    rng = np.random.default_rng(0)
    emissions = rng.multinomial(100, rng.dirichlet(np.full(20, concentration / 20), 60)).astype(float)
    prior = SymbolEmissions(20).learned_prior(emissions)
    assert 0.6 < prior.sum() / concentration < 1.6
