"""A row is a draw, and a weight of n is n rows, in every learner and by every path."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.cli.main import main
from psrf_hmm.state import LastSymbols

WINDOWS = {"history_length": 2, "test_length": 1}
LEARNERS = {
    "PSR": ph.PSR,
    "PSRF": ph.PSRF,
    "refined": partial(ph.PSRF, refine=True),
    "NGram": ph.NGram,
    "FOnly": partial(ph.FOnly, LastSymbols(1)),
    "BaumWelch": partial(ph.BaumWelch, 2),
    "HmmlearnEM": partial(ph.HmmlearnEM, 2, n_restarts=1, max_iter=3),
    "PomegranateEM": partial(ph.PomegranateEM, 2, n_restarts=1, max_iter=3),
}
OPTIONAL = {"HmmlearnEM": "hmmlearn", "PomegranateEM": "pomegranate"}
TABLES = st.dictionaries(st.text("abc", min_size=3, max_size=8), st.integers(1, 40), min_size=3, max_size=8)
few_examples = settings(max_examples=2, derandomize=True, deadline=None)
pytestmark = pytest.mark.filterwarnings("ignore::psrf_hmm.PsrfWarning")


def both_forms(table):
    """Return shuffled rows, and then their distinct rows and counts."""
    rows = np.random.default_rng(0).permutation(list(Counter(table).elements())).tolist()
    counts = Counter(rows)
    return rows, list(counts), list(counts.values())


def assert_same(first, second, X):
    np.testing.assert_allclose(first.log_prob(X), second.log_prob(X), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", LEARNERS)
@few_examples
@given(TABLES, st.booleans())
def test_counts_give_the_model_of_their_rows(name, table, terminates):
    pytest.importorskip(OPTIONAL.get(name, "numpy"))
    (rows, distinct, counts), make = both_forms(table), partial(LEARNERS[name], terminates=terminates)
    assert_same(make().fit(rows), make().fit([*distinct, "z"], sample_weight=[*counts, 0]), distinct)


@pytest.mark.parametrize("name", ["PSR", "refined", "NGram", "FOnly", "BaumWelch"])
@few_examples
@given(TABLES)
def test_counts_are_rows_with_actions_too(name, table):
    def acted(rows):
        return ph.as_sequences(rows, actions=[[symbol == "a" for symbol in row[::-1]] for row in rows])

    (rows, distinct, counts), make = both_forms(table), LEARNERS[name]
    assert_same(make().fit(acted(rows)), make().fit(acted(distinct), sample_weight=counts), acted(distinct))


@few_examples
@given(TABLES)
def test_counts_are_rows_in_clusters_and_classes(table):
    rows, distinct, counts = both_forms(table)
    for make in partial(ph.SequenceClusters, n_clusters=2), ph.SequenceClassifier:
        by_rows = make(ph.NGram()).fit(rows, [distinct.index(row) % 2 for row in rows])
        by_counts = make(ph.NGram()).fit(distinct, np.arange(len(distinct)) % 2, counts)
        np.testing.assert_allclose(by_rows.predict_proba(distinct), by_counts.predict_proba(distinct))


@pytest.mark.parametrize("scale", [1, 1e12, 1e300])
@few_examples
@given(TABLES)
def test_counts_are_rows_in_chunks_and_merged(scale, table):
    (rows, distinct, counts), make = both_forms(table), partial(ph.PSR, **WINDOWS)
    whole = make().fit(distinct, sample_weight=np.multiply(counts, scale))
    data = ph.as_sequences(rows)
    data = ph.Sequences(data.codes, data.offsets, data.alphabet, weights=np.full(len(rows), scale))
    first, second = data[: len(rows) // 2], data[len(rows) // 2 :]
    assert_same(whole, make().partial_fit(first).partial_fit(second), distinct)
    assert_same(whole, make().fit(first).merge(make().fit(second)), distinct)


def test_a_last_row_that_is_a_repeat_can_go_on():
    rows = ["abcab", "bca", "abcab", "ccab", "bca", "abcab"]
    continued = ph.PSR(**WINDOWS).fit(rows).partial_fit(["bb"], continues=True)
    assert_same(continued, ph.PSR(**WINDOWS).fit([*rows[:-1], "abcabbb"]), rows)


@pytest.mark.parametrize("name", ["PSR", "NGram", "BaumWelch"])
@few_examples
@given(TABLES)
def test_counts_are_rows_in_a_bag(name, table):
    bag = pytest.importorskip("dask.bag")
    (rows, distinct, counts), make = both_forms(table), LEARNERS[name]
    by_rows = make().fit(bag.from_sequence(rows, npartitions=3))
    assert_same(by_rows, make().fit(distinct, sample_weight=counts), distinct)


def test_counts_are_rows_in_data_larger_than_a_sample(tmp_path):
    rows, distinct, counts = both_forms({"abcabcab": 30_000, "bbacabc": 9_000, "ccabca": 1_000, "acb": 1})
    expected = ph.PSR().fit(distinct, sample_weight=counts)
    assert_same(ph.PSR().fit(rows), expected, distinct)
    (tmp_path / "rows.txt").write_text("".join(" ".join(row) + "\n" for row in rows))
    main(["fit", str(tmp_path / "rows.txt"), "-o", str(tmp_path / "model.npz")])
    assert_same(ph.load(tmp_path / "model.npz"), expected, distinct)
    bag = pytest.importorskip("dask.bag")
    assert_same(ph.PSR().fit(bag.from_sequence(rows, npartitions=3)), expected, distinct)


@pytest.mark.parametrize("name", ["PSR", "refined", "NGram", "FOnly", "BaumWelch", "HmmlearnEM"])
@pytest.mark.parametrize("huge", [1e12, 1e300])
def test_huge_weights_keep_their_proportions(name, huge):
    pytest.importorskip(OPTIONAL.get(name, "numpy"))
    rows, learner = ["a", "b", "cab", "bca", "cc"], LEARNERS[name](terminates=True)
    learner.fit(rows, sample_weight=[huge, 3 * huge, 1, 1, 1])
    np.testing.assert_allclose(learner.predict_next([])[:2], [0.25, 0.75], atol=0.01)
    assert np.isfinite(learner.log_prob(rows)).all()


@pytest.mark.parametrize(
    "make", [ph.NGram, ph.BaumWelch, partial(ph.PSR, refine=True)], ids=["NGram", "EM", "refined"]
)
def test_a_few_routes_are_learned(make):
    rng = np.random.default_rng(0)
    routes = [rng.permutation(10).tolist() for _ in range(8)]
    rows = [routes[i] for i in rng.integers(8, size=3000)]
    assert make(terminates=True).fit(rows).log_loss(rows) < np.log(8) / 11 + 0.01


@pytest.mark.parametrize("make", [ph.PSR, ph.NGram, ph.BaumWelch])
@pytest.mark.parametrize("common", [[0, 1, 2], [0, 1, 2, 3, 4, 5, 0, 2, 4]], ids=["short", "long"])
def test_a_common_variant_has_its_share(make, common):
    rng = np.random.default_rng(0)
    varied = [rng.integers(6, size=rng.integers(5, 12)).tolist() for _ in range(500)]
    by_rows = make(terminates=True).fit(varied + [common] * 5000)
    by_count = make(terminates=True).fit([*varied, common], sample_weight=[1] * 500 + [5000])
    for learner in by_rows, by_count:
        assert np.exp(learner.log_prob([common])[0]) == pytest.approx(10 / 11, abs=0.04)


@pytest.mark.parametrize("make", [ph.PSR, ph.NGram, partial(ph.BaumWelch, 2)], ids=["PSR", "NGram", "EM"])
def test_data_that_is_mostly_gaps_is_learned_as_without_them(make):
    truth = ph.HMM([0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]], [[0.9, 0.1], [0.1, 0.9]])
    seen, test = truth.sample(1, 20_000, random_state=0), truth.sample(1, 5_000, random_state=1)
    codes = np.append(np.full(2_000_000, -1), seen.codes)
    gapped = make().fit(ph.Sequences(codes, [0, len(codes)], seen.alphabet))
    assert gapped.log_loss(test) < make().fit(seen).log_loss(test) + 0.005
