import gzip
from importlib import import_module
from math import log, log2
from pathlib import Path

import numpy as np
import pytest

import psrf_hmm as ph


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "comparisons")
    return import_module


def test_ndcg5_by_hand(script, tmp_path, monkeypatch):
    spice = script("spice")
    monkeypatch.setattr(spice, "PREFIXES_AT_ONCE", 2)
    (tmp_path / "4.spice.train").write_text("2 6\n2 0 5\n0\n")
    (tmp_path / "4.spice.prefix.public").write_text("3 6\n0 \n1 3 \n2 3 3\n")
    (tmp_path / "4.spice.target.public").write_text(
        "1.0 -1 1.0\n0.8 0 0.6 2 0.3 5 0.1\n1.0 4 1.0\n1.0 0 1.0\n"
    )
    problem = spice.read_problem(tmp_path, 4)
    assert (list(problem.train), problem.train.terminates) == ([[0, 5], []], True)

    # At the start it guesses the end first. Later it guesses 0, the end, 1, 2 and 3.
    model = ph.HMM([0.1], [[0.75]], [[0.4, 0.25, 0.15, 0.1, 0.06, 0.04]], ends=[0.25], empty=0.9)
    np.testing.assert_allclose(spice.ndcg5(model, problem), [1, (0.6 + 0.3 / log2(5)) / 0.8, 0])


def test_the_best_guesses_score_1_on_a_real_problem(script, real_data):
    spice = script("spice")
    gains = spice.read_problem(real_data / "spice", 9).gains.toarray()
    np.testing.assert_allclose(-np.sort(-gains)[:, :5] @ spice.DISCOUNTS, 1, atol=1e-6)


def test_the_pautomac_score_by_hand(script, tmp_path):
    pautomac = script("pautomac")
    texts = "1 2\r\n2 0 1\r\n", "2 2\r\n0\r\n1 1\r\n", "2\r\n0.3\r\n0.1\r\n"
    for name, text in zip(pautomac.FILES, texts, strict=True):
        (tmp_path / name.format(3)).write_bytes(gzip.compress(text.encode()))
    # It gives the two test strings 0.5 and 0.125, which are 0.8 and 0.2 once normalised.
    model = ph.HMM([0.5], [[0.5]], [[0.5, 0.5]], ends=[0.5], empty=0.5)
    found = pautomac.excess(model, pautomac.read_problem(tmp_path, 3))
    assert found == pytest.approx(0.75 * log(0.75 / 0.8) + 0.25 * log(0.25 / 0.2))


def test_the_closed_form_comes_near_a_sparse_machine(script, real_data):
    pautomac = script("pautomac")
    problem = pautomac.read_problem(real_data / "pautomac", 25)
    assert pautomac.fit_and_score(ph.PSR(), problem)[0] < 0.005  # A fixed floor gives 0.008.


def test_no_splice_sequence_is_in_both_training_and_test(script, real_data):
    splice = script("splice")
    X, _ = splice.read_splice(real_data / "splice.data")
    train, test = splice.split(len(X), 0)
    assert len({*map(tuple, X[train]), *map(tuple, X[test])}) == 1200
    assert len(set(map(tuple, X))) == len(X)
