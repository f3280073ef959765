"""The scripts of the paper's figures run its algorithms as printed, and report what they measure."""

from argparse import Namespace
from collections import Counter
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
from brute_force import all_strings

import psrf_hmm as ph
from psrf_hmm.sequences.splitting import hold_out

TRUTH = ph.datasets.random_hmm(4, 4, random_state=3)
TRAIN = TRUTH.sample(300, length=5, random_state=0)
F = ph.state.Predictions(TRUTH, [[0], [1], [2]]).bind(TRAIN)
STRINGS = all_strings(4, 2, shortest=1)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "comparisons")
    return import_module


def block(probability, between=(), tests=STRINGS):
    return np.array([[probability((*h, *between, *t)) for h in STRINGS] for t in tests])


def counted():
    counts = Counter(tuple(row[:n]) for row in TRAIN for n in range(6))
    return lambda string: counts[string] / len(TRAIN)


def exact(string):
    return np.exp(TRUTH.log_prob([list(string)])[0])


def after_one_symbol(on_tests, on_f, design, shifted, symbol):
    """Algorithm 1 and one update, with dense matrices."""
    share, inverse = counted(), np.linalg.pinv(design)
    readout = block(share, tests=all_strings(4, 1, shortest=1)) @ inverse
    state = on_tests.T @ [share(test) for test in STRINGS] + on_f.T @ F(())
    updated = on_tests.T @ block(shifted, [symbol]) @ inverse @ state / (readout[symbol] @ state)
    return readout @ (updated + on_f.T @ F([symbol]))


@pytest.mark.parametrize("d", [0, 1, 2])
def test_figure_1a_runs_algorithm_3_line_by_line(script, d):
    share, k, symbol = counted(), 3, next(iter(TRAIN))[0]
    hankel, of_f = block(share), np.array([F(h) * share(h) for h in STRINGS]).T
    tests_basis, f_basis = np.linalg.svd(hankel)[2][:k], np.linalg.qr(of_f.T)[0].T
    relevant = 100 * np.linalg.svd(tests_basis @ f_basis.T)[2][:d] @ f_basis @ np.linalg.pinv(of_f)
    stacked = np.vstack([hankel, relevant @ of_f])
    left = np.linalg.svd(stacked)[0][:, :k]
    on_tests, on_f = np.split(left, [len(STRINGS)])
    expected = after_one_symbol(on_tests, relevant.T @ on_f, left.T @ stacked, share, symbol)

    model = script("figure_1a").DESIGN.solver(TRAIN, F, max_rank=4)(k, d)
    np.testing.assert_allclose(model.raw_weights([symbol]), expected, atol=1e-9)


@pytest.mark.parametrize("variant", ["PSR", "exact P_T,H", "exact P_oT,H"])
def test_figure_2b_swaps_only_the_matrix_that_it_names(script, variant):
    figure, symbol = script("figure_2b"), next(iter(TRAIN))[0]
    hankel = block(exact if variant == "exact P_T,H" else counted())
    left = np.linalg.svd(hankel)[0][:, :3]
    shifted = exact if variant == "exact P_oT,H" else counted()
    expected = after_one_symbol(left, np.zeros((3, 3)), left.T @ hankel, shifted, symbol)

    solve = figure.solver(TRAIN, figure.Matrices(figure.exact_joint(TRUTH)))
    np.testing.assert_allclose(solve(3, *figure.VARIANTS[variant]).raw_weights([symbol]), expected, atol=1e-9)


@pytest.mark.parametrize("length", [None, 2])
def test_tuning_takes_the_setting_and_floor_of_least_held_out_loss(script, length):
    figures = script("figures")
    prepare = partial(script("figure_1a").DESIGN.solver, f=F, max_rank=3)
    parts = hold_out(TRAIN, np.ones(len(TRAIN)), 3, np.random.default_rng(0))

    def fitted(train, setting, floor):
        counts = np.bincount(train.codes, minlength=4) + 0.5
        return prepare(train)(*setting)._smoothed(counts / counts.sum(), floor, 0.0)

    settings = [(1, 0), (3, 0), (3, 2)]
    for repair, floors in figures.FLOORS.items():
        best = max(
            ((setting, floor) for setting in settings for floor in floors),
            key=lambda choice: sum(
                fitted(part.train, *choice).score([row[:length] for row in part.held_out]) for part in parts
            ),
        )
        found = figures.Tuning(prepare, TRAIN, 3, F, length).best(settings, repair)
        assert found.score(TRAIN) == pytest.approx(fitted(TRAIN, *best).score(TRAIN))


def test_gaps_are_paired_and_a_flat_curve_is_repeated(script, capsys):
    figures = script("figures")
    rows = [(seed, "p", "a", x, seed + x, figures.TUNED) for seed in range(3) for x in (1, 2)]
    rows += [(seed, "p", "a", x, 9, figures.FIXED) for seed in range(3) for x in (1, 2)]
    rows += [(seed, "p", "b", None, seed, None) for seed in range(3)]
    results = pd.DataFrame(rows, columns=["seed", *figures.Result._fields]).astype({"x": "Int64"})
    figures.print_results(results, "loss", "rank", [("a", "b")], digits=2)
    printed = capsys.readouterr().out
    assert "| a − b | 1.00 ± 0.00 | 2.00 ± 0.00 | 3 " in printed
    assert "| b     | 1.00 ± 2.48 | 1.00 ± 2.48 | 3 " in printed  # t is 4.303, and the standard error 1/√3.
    np.testing.assert_allclose(figures.half_width(figures.curves_of(results, "p")["a"]), 2.484, atol=1e-3)


def test_hindsight_picks_one_rank_for_all_trials(script):
    losses = {"PSR at rank 1": [1, 5], "PSR at rank 2": [2, 3], "PSR": [7, 7]}
    rows = [(curve, 100, "fixed", value) for curve, values in losses.items() for value in values]
    found = script("figure_1b").with_hindsight(pd.DataFrame(rows, columns=["curve", "x", "repair", "value"]))
    assert found.groupby("curve")["value"].agg(list).to_dict() == {"PSR": [7, 7], "PSR in hindsight": [2, 3]}


def test_the_fs_of_aircraft_and_splice(script):
    means, markov = script("figure_1b").MEANS, script("figure_2a").F
    assert means(["foe-9", "nothing", "friend-7", "over"]).tolist() == [0.5, 0.25, 8, 64]
    rows = markov.values(ph.as_sequences(["CGAT"])).toarray()
    np.testing.assert_array_equal(rows, [markov("CGAT"[:n]) for n in range(5)])
    assert np.count_nonzero(rows, axis=1).tolist() == [16, 4, 1, 1, 1]
    np.testing.assert_array_equal(rows[2:], np.eye(16)[[6, 8, 3]])


def test_splice_measures_by_hand(script):
    uniform, likes_a = (ph.HMM([1], [[1]], [row], "ACGT") for row in ([0.25] * 4, [0.5, 0.25, 0.125, 0.125]))
    test, y = ph.as_sequences(["AA", "AA", "AC", "GT"]), np.array([1, 1, 0, 0])
    # "AC" is twice as likely in class 1, which the priors outweigh.
    found = script("figure_2a").measures([uniform, likes_a], np.array([0.7, 0.3]), test, y, neutral=0)
    assert found == pytest.approx([np.log(4) / 2, 50])


def test_splice_is_fetched_only_without_data_and_outside_quick_mode(script, monkeypatch, tmp_path):
    splice = script("splice")
    bases, classes = ["ACGT" * 15, "ACGT" * 15, "ACGN" * 15, "TTGA" * 15], ["EI", "EI", "IE", "N"]
    columns = pd.DataFrame(map(list, bases), dtype="category").add_prefix("attribute_")
    fetch = Mock(return_value=(columns, pd.Series(classes, dtype="category")))
    monkeypatch.setattr(splice, "fetch_openml", fetch)

    assert splice.load_splice(Namespace(data=tmp_path, quick=False)) is None
    assert set(splice.load_splice(Namespace(data=None, quick=True))[1]) == {"EI", "IE", "N"}
    (tmp_path / "splice.data").write_text("".join(map("{}, name,  {}\n".format, classes, bases)))
    read = splice.load_splice(Namespace(data=tmp_path, quick=False))
    fetch.assert_not_called()
    for X, y in (read, splice.load_splice(Namespace(data=None, quick=False))):
        assert (list(map("".join, X)), y.tolist()) == (["ACGT" * 15, "TTGA" * 15], ["EI", "N"])
    fetch.assert_called_once_with(data_id=46, as_frame=True, return_X_y=True)

    fetch.side_effect = URLError("no route")
    with pytest.raises(SystemExit, match=r"no route.*--data"):
        splice.fetch_splice()
