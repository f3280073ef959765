import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.sequences.attaching import as_pairs
from psrf_hmm.sequences.joining import join
from psrf_hmm.sequences.splitting import subsample, train_test_split

X, ACTIONS = [[0, 1, 1], [1, 0]], [["u", "v", "u"], ["v", "v"]]
STEPS = st.lists(st.lists(st.tuples(st.sampled_from("uvw"), st.integers(0, 3)), max_size=6), min_size=1)


def episodes(rows):
    symbols = [symbol for row in rows for _, symbol in row]
    return ph.as_sequences(symbols, list(map(len, rows)), actions=[[a for a, _ in row] for row in rows])


def steps_of(sequences):
    return [list(zip(*both, strict=True)) for both in zip(sequences.actions, sequences, strict=True)]


FORMS = {
    "lists": ACTIONS,
    "tuples": tuple(map(tuple, ACTIONS)),
    "strings": ["uvu", "vv"],
    "arrays": list(map(np.array, ACTIONS)),
    "series": pd.Series(ACTIONS),
    "flat list": list("uvuvv"),
    "flat string": "uvuvv",
    "flat series": pd.Series(list("uvuvv")),
    "column": np.array(list("uvuvv"))[:, None],
    "column of lists": [[action] for action in "uvuvv"],
    "padded": pd.DataFrame([["u", "v", "u"], ["v", "v", None]]),
    "sequences": ph.as_sequences(ACTIONS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_actions(form):
    assert ph.as_sequences(X, actions=FORMS[form]).actions == ACTIONS


@pytest.mark.parametrize("actions", [["go", "stay"], [("a", 1), ("b", 2)], [3, 4]])
def test_one_sequence_takes_a_flat_list_of_any_labels(actions):
    assert ph.as_sequences([0, 1], actions=actions).actions == [actions]
    assert ph.as_sequences([0, 1], actions=[actions]).actions == [actions]


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([["u", "v"], ["u", "v", "u"]], "2 actions for sequence 'ann', which has 3 symbols"),
        (["uvu", "v"], "1 actions for sequence 'bo', which has 2"),
        (np.zeros((2, 4), int), "4 actions for sequence 'ann'"),
        (list("uvuv"), "length 4, and X, in 2 sequences, has 5 symbols"),
        ([["u", "v", "u"], ["v", None]], "Action 1 of sequence 'bo' is missing"),
        ([0, 1, 0, np.nan, 1], "Action 0 of sequence 'bo' is missing"),
        ([0, 1, 0, 0.5, 1], "An action is a fraction"),
    ],
)
def test_actions_that_do_not_fit_are_refused(actions, message):
    with pytest.raises(ph.InputError, match=message):
        ph.as_sequences(X, actions=actions, ids=["ann", "bo"])


@given(STEPS)
def test_actions_stay_with_their_symbols(rows):
    data = episodes(rows)
    assert steps_of(data[::-1]) == rows[::-1]
    assert steps_of(pickle.loads(pickle.dumps(data)).recode([3, 2, 1, 0])) == rows
    assert steps_of(join([(data, False), (data, True)])) == [*rows[:-1], rows[-1] + rows[0], *rows[1:]]
    pairs = as_pairs(data, "wvu")
    assert list(pairs) == rows and pairs.actions is None


def test_blocks_and_samples_of_one_long_sequence_keep_their_actions():
    data = ph.as_sequences(np.arange(1000), actions=-np.arange(1000))
    sample = subsample(data, np.ones(1), 50, np.random.default_rng(0)).sequences
    for part in (*train_test_split(data, 0.2, np.random.default_rng(0)), sample):
        assert 0 < len(part.codes) < 1000
        assert part.actions == [[-symbol for symbol in block] for block in part]


def test_parts_with_other_actions_are_joined_by_label():
    first, second = (ph.as_sequences(["ab"], actions=[taken]) for taken in ("vw", "uv"))
    assert first != second
    assert join([(first, False), (second, False)]).actions == [["v", "w"], ["u", "v"]]
    with pytest.raises(ph.InputError, match="some have none"):
        join([(first, False), (ph.as_sequences(["ab"]), False)])


def test_pairs_keep_gaps_and_refuse_unknown_actions():
    data = ph.as_sequences([["a", None, "b"]], actions=["uvv"])
    assert list(as_pairs(data, "uv")) == [[("u", "a"), None, ("v", "b")]]
    with pytest.raises(ph.InputError, match="The action 'v' is not among"):
        as_pairs(data, "u")
