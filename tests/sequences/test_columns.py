"""Inputs, attributes and ids: how they are read, and that they stay with their symbols."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

import psrf_hmm as ph
from psrf_hmm.sequences import splitting
from psrf_hmm.sequences.joining import join

NAN = np.nan


def numbered(lengths):
    """Symbol t of sequence i is 1000 i + t, and so is the input at that position."""
    rows = [1000 * at + np.arange(length + 1) for at, length in enumerate(lengths)]
    return ph.as_sequences(
        np.concatenate([row[:-1] for row in rows]),
        lengths,
        inputs=[{"x": row, "text": row.astype(str)} for row in rows],
        attributes={"owner": range(len(rows))},
        ids=[f"case {at}" for at in range(len(rows))],
    )


def assert_in_step(sequences):
    owners = sequences.attributes["owner"].astype(int)
    for labels, inputs, owner, name in zip(sequences, sequences.inputs, owners, sequences.ids, strict=True):
        assert inputs["x"].tolist()[:-1] == labels
        assert (inputs["x"].diff()[1:] == 1).all() and (inputs["x"] // 1000 == owner).all()
        assert list(map(int, inputs["text"])) == inputs["x"].tolist()
        assert name == f"case {owner}"


def known(cells):
    return [None if pd.isna(cell) else cell for cell in cells]


NOON = pd.Timestamp("2024-03-01 12:00:00.25")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pd.array([3, None], "Int64"), [3, None]),
        (pd.array([True, None], "boolean"), [1, None]),
        ([False, None], [0, None]),
        ([1.5, " "], [1.5, None]),
        (pd.array(["b", None], "string"), ["b", None]),
        (["", "b"], [None, "b"]),
        (pd.Categorical([7, "x"]), [7, "x"]),
        ([None, None], [None, None]),
        ([NOON, None], [NOON, None]),
        ([NOON.tz_localize("Asia/Tokyo"), None], [NOON.tz_localize("+09:00"), None]),
        (
            [NOON.tz_localize("Asia/Tokyo"), NOON.tz_localize("UTC")],
            [NOON.tz_localize(zone) for zone in ("+09:00", "UTC")],
        ),
        ([date(1960, 1, 2), None], [pd.Timestamp("1960-01-02"), None]),
        (pd.to_timedelta(["1min", None]), [60, None]),
    ],
)
def test_every_type_of_column(cells, expected):
    sequences = ph.as_sequences([["a"], ["b"]], inputs={"x": cells}, attributes={"y": cells})
    assert known(sequences.attributes["y"]) == expected
    assert [known(table["x"]) for table in sequences.inputs] == [[cell, None] for cell in expected]
    again = ph.as_sequences([["a"], ["b"]], inputs=sequences.inputs, attributes=sequences.attributes)
    assert again == sequences == pickle.loads(pickle.dumps(sequences))


def test_every_form_of_inputs_gives_the_same():
    tables = [np.array([[1.0, 2], [3, 4]]), np.array([[5.0, 6]])]
    expected = ph.as_sequences([[0, 1], [1]], inputs=tables)
    np.testing.assert_array_equal(expected.inputs[1], [[5, 6], [NAN, NAN]])
    padded = np.array([[[1, 2], [3, 4]], [[5, 6], [0, 0]]])
    for sequences in (
        ph.as_sequences([0, 1, 1], [2, 1], inputs=np.vstack(tables)),
        ph.as_sequences([0, 1, 1], [2, 1], inputs=pd.concat(expected.inputs)),
        ph.as_sequences(np.array([[0, 1], [1, NAN]]), inputs=padded),
        ph.as_sequences([[0, 1], [1]], inputs=(table.tolist() for table in tables)),
        ph.as_sequences(ph.as_sequences([[0, 1], [1]]), inputs=[tables[0], {"1": [6], "0": [5]}]),
    ):
        assert sequences == expected
    assert expected != ph.as_sequences([[0, 1], [1]], inputs=[tables[0], tables[1] + 1])
    assert expected != ph.as_sequences([[0, 1], [1]])


def test_categories_that_are_numbers_and_blank_tables_keep_the_kind():
    wards = [{"ward": [None]}, {"ward": pd.Categorical([4])}, {"ward": pd.Categorical([2])}]
    tables = ph.as_sequences([["a"], ["a"], ["a"], []], inputs=[*wards, []]).inputs
    assert list(tables[0]["ward"].cat.categories) == [2, 4]
    assert [known(table["ward"]) for table in tables] == [[None, None], [4, None], [2, None], [None]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"inputs": [{"x": [1, 2]}, {"x": [1, 2, 3]}]}, "sequence 'bo' have 3 rows, and it has 1"),
        ({"inputs": [{"x": [1, 2]}]}, "1 tables, and X holds 2"),
        ({"inputs": {"x": [1, 2]}}, "2 rows, and X has 3 symbols"),
        ({"inputs": [{"x": [1, 2]}, {"x": [0, np.inf]}]}, "'x' of inputs is infinite in row 1 of .* 'bo'"),
        ({"inputs": [{"x": [1, 2], "y": [1, 2]}, {"x": [1]}]}, "sequence 'bo' lack the column 'y'"),
        ({"inputs": [{"x": [1, 2]}, {"x": ["n/a"]}]}, "'x' of inputs .* 'n/a' in row 0 of sequence 'bo'"),
        ({"inputs": [{"x": [1, 2]}, {1: [1], "1": [1]}]}, "two columns called '1' in .* sequence 'bo'"),
        ({"inputs": {"x": [[1], [2], [3]]}}, "'x' of inputs holds lists"),
        ({"inputs": "x"}, "inputs is of type str"),
        ({"inputs": {"x": [1, 2, 3]}, "attributes": {"x": [1, 2]}}, "'x' is in both"),
        ({"attributes": {"x": [1, -np.inf]}}, "'x' of attributes is infinite in sequence 'bo'"),
        ({"attributes": {"x": [1]}}, "1 rows, and X holds 2"),
        ({"attributes": pd.DataFrame({"x": [1, 2]}, ["bo", "ann"])}, "in another order"),
        ({"ids": ["ann"]}, "1 names, and X holds 2"),
        ({"ids": "ab"}, "ids is of type str"),
    ],
)
def test_bad_columns_are_named(given, message):
    with pytest.raises((ph.InputError, ph.InputTypeError), match=message):
        ph.as_sequences([[0, 1], [1]], **{"ids": ["ann", "bo"]} | given)


@pytest.mark.parametrize("lengths", [[5, 0, 3, 8, 1, 4], [200], [300, 4, 0, 6]])
def test_columns_stay_with_their_symbols(lengths):
    whole, rng, weights = numbered(lengths), np.random.default_rng(0), np.ones(len(lengths))
    parts = [whole[::-1], whole[[-1, 0, 0]], whole[whole.lengths > 3], whole.recode(whole.alphabet[::-1])]
    parts += [*splitting.train_test_split(whole, 0.3, rng), splitting.subsample(whole, weights, 9, rng)[0]]
    for fold in splitting.hold_out(whole, weights, 3, rng):
        parts += [fold.train, fold.held_out]
    if len(whole) > 1:
        parts += train_test_split(whole, random_state=0)
    for part in parts:
        assert_in_step(part)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=4), st.data())
def test_a_cut_sequence_is_joined_again(lengths, data):
    whole = numbered(lengths)
    at = data.draw(st.integers(0, len(lengths) - 1))
    cut = data.draw(st.integers(0, lengths[at]))

    def piece(rows, steps):
        inputs = [table[steps].astype({"text": str}) for table in whole[rows].inputs]
        labels = [labels[steps] for labels in whole[rows]]
        return ph.as_sequences(
            labels,
            alphabet=whole.alphabet,
            inputs=inputs,
            attributes=whole[rows].attributes,
            ids=whole.ids[rows],
        )

    one = slice(at, at + 1)
    halves = [(piece(one, slice(cut)), False), (piece(one, slice(cut, None)), True)]
    assert join([(whole[:at], False), *halves, (whole[at + 1 :], False)]) == whole
