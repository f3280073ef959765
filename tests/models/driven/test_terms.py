"""Turning a state function into the terms of a regression, or into cells."""

import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph
from psrf_hmm.models.driven.terms import Terms, as_f, step_positions
from psrf_hmm.state import Constant, Inputs, LastSymbols
from psrf_hmm.state.rows import rows_of

TABLE = pd.DataFrame({"x": [1.0, 2, 4, 1e6, -3, 8], "team": list("rgbrgb"), "y": [0, np.nan, 3, 1, 7, 2]})
DATA = ph.as_sequences(["abbaab"], inputs=[TABLE])


def bound(f, data=DATA, **options):
    return Terms.bind(as_f(f), data, step_positions(data), "transition_f", **options)


def test_numbers_keep_their_units_and_categories_have_a_reference():
    terms = bound(["x", "team"])
    assert terms.names == ("x", "team = g", "team = r")
    expected = np.column_stack([TABLE.x, TABLE.team == "g", TABLE.team == "r"])
    np.testing.assert_array_equal(terms.at(DATA)[:-1], expected)
    np.testing.assert_allclose(terms.at(DATA)[-1], expected.mean(axis=0))  # Nothing is known there.


def test_a_blank_has_a_term_only_if_training_had_one():
    terms = bound(Constant() + Inputs("y"))
    assert terms.names == ("y", "y not known")
    np.testing.assert_allclose(terms.at(DATA)[:2], [[0, 0], [TABLE.y.mean(), 1]])


def test_a_product_brings_its_factors_once_and_a_stream_agrees():
    terms = bound(Inputs("x") + Inputs("x") * (lambda history: len(history) % 2))
    odd = np.arange(6) % 2
    np.testing.assert_array_equal(terms.at(DATA)[:-1], np.column_stack([TABLE.x, odd, TABLE.x * odd]))
    state = terms.f.initial()
    for symbol, row, expected in zip(DATA[0], rows_of(DATA), terms.at(DATA), strict=False):
        state = terms.f.observe(state, row)
        np.testing.assert_allclose(terms.of_state(state), expected)
        state = terms.f.update(state, symbol)


def test_a_one_hot_f_gives_cells():
    terms = Terms.bind(LastSymbols(1), DATA, step_positions(DATA)[1:], "transition_f", as_cells=True)
    assert terms.is_one_hot and terms.names == ("last = a", "last = b")
    assert terms.at(DATA).tolist() == [2, 0, 1, 1, 0, 0, 1]
    assert not bound(["x"], as_cells=True).is_one_hot


def test_collinear_terms_are_named_and_left_out():
    data = ph.as_sequences(["abbaab"], inputs=[TABLE.assign(twice=2 * TABLE.x + 1, one=0.1)])
    with pytest.warns(UserWarning, match="'twice' is collinear with 'x', and 'one' is constant"):
        assert bound(["x", "twice", "one"], data).names == ("x",)
