"""The default search, on data whose right answer is known: routes that repeat, and data that is sorted."""

import numpy as np
import pytest

import psrf_hmm as ph
from psrf_hmm.hankel.counted.spread import SAMPLE_POSITIONS, Spread

WINDOWS = {"history_length": 3, "test_length": 2}


def shuffled_routes(rng):
    return [rng.permutation(10).tolist() for _ in range(8)]


def binary_routes(rng):
    return [[int(bit) for bit in f"{number:012b}"] for number in rng.choice(4096, 8, replace=False)]


def routes_that_share_a_stretch(rng):
    return [[first, *range(10, 18), first] for first in range(4)]


@pytest.mark.parametrize("terminates", [True, False])
@pytest.mark.parametrize("make", [shuffled_routes, binary_routes, routes_that_share_a_stretch])
def test_cases_that_follow_a_few_routes_are_learned(make, terminates):
    rng = np.random.default_rng(0)
    routes = make(rng)
    cases = [routes[i] for i in rng.integers(len(routes), size=3000)]
    found = np.exp(ph.PSR(terminates=terminates).fit(cases).log_prob(routes))
    np.testing.assert_allclose(found, [cases.count(route) / 3000 for route in routes], rtol=0.05)


@pytest.mark.parametrize("weight", [1e12, 1e300])
def test_huge_weights_keep_their_proportions(weight):
    routes, shares = shuffled_routes(np.random.default_rng(0)), np.arange(1, 9) / 36
    learner = ph.PSR(terminates=True).fit(routes, sample_weight=weight * shares)
    np.testing.assert_allclose(np.exp(learner.log_prob(routes)), shares, rtol=0.01)


def test_one_common_variant_gets_its_share():
    rng = np.random.default_rng(0)
    varied = [rng.integers(10, size=rng.integers(3, 12)).tolist() for _ in range(2000)]
    common = rng.integers(10, size=8).tolist()
    learner = ph.PSR(terminates=True).fit(varied + [common] * 20_000)
    assert np.exp(learner.log_prob([common])[0]) == pytest.approx(10 / 11, abs=0.02)


def noise_then_cycle():
    """Both parts have the same shares of symbols, and the noise alone would fill the sample."""
    rng = np.random.default_rng(0)
    phases = rng.integers(4, size=(60_000, 1)) + np.arange(20)
    return np.vstack([rng.integers(4, size=(15_000, 20)), np.array([0, 1, 0, 2, 3, 1, 3, 2])[phases % 8]])


def in_chunks(rows):
    learner = ph.PSR(**WINDOWS)
    for chunk in np.array_split(rows, 15):
        learner.partial_fit(chunk)
    return learner


@pytest.fixture(scope="module")
def when_shuffled():
    rows = np.random.default_rng(0).permutation(noise_then_cycle())
    return rows[:2000], ph.PSR(**WINDOWS).fit(rows).log_loss(rows[:2000])


@pytest.mark.parametrize(
    "learn",
    [
        ph.PSR(**WINDOWS).fit,
        in_chunks,
        lambda rows: ph.PSR(**WINDOWS).fit(rows[:15_000]).merge(ph.PSR(**WINDOWS).fit(rows[15_000:])),
    ],
    ids=["fit", "partial_fit", "merge"],
)
def test_sorted_data_is_learned_as_when_shuffled(learn, when_shuffled):
    test, expected = when_shuffled
    assert learn(noise_then_cycle()).log_loss(test) < expected + 0.01


def test_one_long_sequence_is_not_judged_by_its_beginning():
    noise = np.random.default_rng(0).integers(4, size=SAMPLE_POSITIONS)
    cycle = np.tile([0, 1, 0, 2, 3, 1, 3, 2], 100_000)
    assert ph.PSR().fit([np.append(noise, cycle)]).log_loss([cycle[:1000]]) < 0.1


def test_every_part_of_the_data_has_the_same_chance_to_be_sampled():
    spread = Spread()
    for code, (n_rows, weight) in enumerate([(100_000, 1.0), (10, 20_000.0), (100_000, 1.0)]):
        rows = ph.Sequences(np.full(4 * n_rows, code), 4 * np.arange(n_rows + 1), "abc")
        spread = spread.add(rows, np.full(n_rows, weight), False)
    sample, weights = spread.drawn(rows.alphabet)
    sizes = 5 * np.bincount(sample.codes[::4], weights)
    np.testing.assert_allclose(sizes / SAMPLE_POSITIONS, [0.25, 0.5, 0.25], atol=0.01)
