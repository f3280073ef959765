import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.learning.estimator import Learner


def draws(train, **options):
    """Return the training sets that each of two learners was given, without the warming_up."""
    seen = []

    class Spy(Learner):
        def __init__(self, alphabet=None, terminates=None, unknown="error", n_jobs=None):
            self.alphabet, self.terminates, self.unknown, self.n_jobs = alphabet, terminates, unknown, n_jobs

        def _fit(self, sequences, weights):
            seen.append(list(sequences))
            return {
                "model_": ph.HMM(
                    [1], [[1]], [np.full(len(self.alphabet), 1 / len(self.alphabet))], self.alphabet
                )
            }

    ph.learning_curve([Spy(), Spy()], train, [[0, 1]], **options)
    return seen[1 : len(seen) // 2], seen[len(seen) // 2 + 1 :]


def test_losses_are_those_of_fitting_by_hand(endless_hmm):
    train = ph.as_sequences([[0, 1, 2, 2, 1]] * 8)
    test = endless_hmm.sample(20, length=5, random_state=0)
    curve = ph.learning_curve([ph.NGram(2)], train, test, endless_hmm, sizes=[8, 2, 2], repeats=2)
    by_hand = [ph.NGram(2).fit(train[:size]).log_loss(test) for size in (2, 2, 8, 8)]
    assert curve.table[["size", "repeat"]].to_numpy().tolist() == [[2, 0], [2, 1], [8, 0], [8, 1]]
    assert list(curve.table["log_loss"]) == pytest.approx(by_hand)
    assert list(curve.table["excess"]) == pytest.approx(np.array(by_hand) - endless_hmm.log_loss(test))
    assert str(curve).splitlines()[1].split() == ["NGram", f"{by_hand[0]:.4f}", f"{by_hand[2]:.4f}"]


def test_learners_share_draws_and_repeats_do_not():
    first, second = draws([[i, i] for i in range(40)], sizes=[5, 40], repeats=2)
    assert first == second
    assert [len({row[0] for row in drawn}) for drawn in first] == [5, 5, 40, 40]
    assert sorted(first[0]) != sorted(first[1])


def test_repeats_take_different_stretches_of_one_sequence():
    first, _ = draws(list(range(200)), sizes=[10], unit="symbols")
    assert len({drawn[0][0] for drawn in first}) == 3


@given(st.lists(st.integers(0, 6), min_size=1, max_size=5).filter(lambda sizes: sum(sizes) > 1), st.data())
def test_a_draw_of_symbols_is_unbroken_runs_of_that_many(lengths, data):
    size = data.draw(st.integers(1, sum(lengths)))
    train = [list(range(10 * row, 10 * row + length)) for row, length in enumerate(lengths)]
    (drawn,), _ = draws(
        ph.as_sequences(np.concatenate(train), lengths), sizes=[size], unit="symbols", repeats=1
    )
    symbols = [symbol for run in drawn for symbol in run]
    assert len(symbols) == len(set(symbols)) == size
    assert all((np.diff(run) == 1).all() for run in drawn)


def test_the_seed_decides_and_default_sizes_double(endless_hmm):
    data = endless_hmm.sample(100, length=5, random_state=0)
    one, again, other = (
        ph.learning_curve([ph.NGram(2)], data, random_state=seed).table.drop(columns="fit_seconds")
        for seed in (0, 0, 1)
    )
    pd.testing.assert_frame_equal(one, again)
    assert not one.equals(other)
    assert list(one["size"].unique()) == [5, 10, 20, 40, 80]


def test_a_failure_is_reported_as_text_and_costs_no_other_row():
    curve = ph.learning_curve({"<b>": ph.NGram(-1), None: ph.NGram(1)}, ["abab"] * 5, sizes=[2], repeats=2)
    assert list(curve.table["log_loss"].isna()) == [True, True, False, False]
    assert "<b> failed in 2 of 2." in str(curve)
    assert "<b>" not in curve._repr_html_()
    assert "<th>None</th><td>0.6931</td>" in "".join(curve._repr_html_().split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [9]}, "8 training sequences"),
        ({"sizes": [0]}, "at least 1"),
        ({"sizes": [0.5]}, "whole number"),
        ({"sizes": []}, "empty"),
        ({"sizes": 4}, "list of numbers"),
        ({"repeats": 0}, "repeats"),
        ({"unit": "rows"}, "'sequences' or 'symbols'"),
        ({"train": "ab" * 100}, "unit='symbols'"),
        ({"train": ph.as_sequences(["ab"] * 9).with_terminates(True), "unit": "symbols"}, "not an end"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises((ph.InputError, ph.InputTypeError), match=message):
        ph.learning_curve([ph.NGram(1)], **{"train": ["abab"] * 10} | options)
