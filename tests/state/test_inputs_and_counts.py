import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm import state
from psrf_hmm.state.batch import FeaturePlan
from psrf_hmm.state.chunks import Cursor
from psrf_hmm.state.rows import rows_of

ROWS = st.lists(st.lists(st.sampled_from(["a", "b", "c", None]), max_size=15), min_size=1, max_size=4)


class Load(ph.StateFunction):
    def initial(self):
        return 0.0

    def update(self, state, symbol):
        return state / 2

    def observe(self, state, inputs):
        return state + (inputs["x"] or 0.0) + (inputs["team"] == "red")

    def value(self, state):
        return [state, 1]


def read(rows, **columns):
    """As lists, rows of one symbol each could be taken for one sequence."""
    codes = [-1 if label is None else "abc".index(label) for row in rows for label in row]
    return ph.as_sequences(ph.Sequences(codes, np.cumsum([0, *map(len, rows)]), "abc"), **columns)


def with_columns(rows, seed=0):
    rng, tables = np.random.default_rng(seed), []
    for row in rows:
        n = len(row) + 1
        times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**5, size=n).cumsum(), "s")
        table = pd.DataFrame({"x": rng.normal(size=n), "team": rng.choice(["red", "blue"], n), "at": times})
        tables.append(table.mask(rng.random((n, 3)) < 0.3))
    return read(rows, inputs=tables, attributes={"age": rng.random(len(rows))})


def table_row(f, now):
    if hasattr(f, "terms"):
        return np.concatenate(list(map(table_row, f.terms, now)))
    if isinstance(f, state.RunLength):
        return now[1:]
    return f._table_row(now) if f._table_row else now if f._one_hot_name else f.value(now)


TRAINING = with_columns(["abcabcabcc", "ccab"])
FUNCTIONS = [
    state.Inputs(),
    state.Counts() + state.Counts(0.1) + state.Counts(0.9, alphabet="ca"),
    state.LastSymbols(2) * state.Inputs(["x", "team"]),
    (state.Position(2) + Load()) * (state.Counts(0.5) + state.RunLength(2)) + state.Partition(len),
    len * state.RunningMean([1, 2, 3], powers=(1, 2)) + state.Constant(),
]


@pytest.mark.parametrize("f", FUNCTIONS, ids=repr)
@given(rows=ROWS)
def test_bulk_values_and_tables_equal_stepping(f, rows):
    f, data = f.bind(TRAINING), with_columns(rows, 1)
    states, cells = [], rows_of(data)
    for row in rows:
        now = f.initial()
        for label in (None, *row):
            now = f.observe(now if label is None else f.update(now, label), next(cells))
            states.append(now)
    values, table = f.values(data).toarray(), f._table(data)
    np.testing.assert_allclose(values, [f.value(now) for now in states], atol=1e-12)
    np.testing.assert_allclose(table.values, [table_row(f, now) for now in states], atol=1e-12)
    assert len(f.names()) == values.shape[1]
    assert len(table.names) == len(table.is_category) == table.values.shape[1]


@pytest.mark.parametrize("f", FUNCTIONS, ids=repr)
@given(rows=ROWS, cut=st.integers(0, 15))
def test_a_sequence_may_come_in_pieces(f, rows, cut):
    f, data, cut = f.bind(TRAINING), with_columns(rows, 1), min(cut, len(rows[0]))
    passed = data._pieces(np.array([0]), np.array([cut]), [0])
    starts = np.append(cut, data.offsets[1:-1])
    rest = data._pieces(starts, data.offsets[1:] - starts, slice(None))
    resumed = Cursor(f, None, passed).values(rest)
    np.testing.assert_allclose(resumed.toarray(), f.values(data).toarray()[cut:], atol=1e-12)


@pytest.mark.parametrize("f", FUNCTIONS, ids=repr)
@pytest.mark.parametrize("shares_row", [False, True])
def test_a_batch_agrees_with_whole_sequences(f, shares_row):
    f, data = f.bind(TRAINING), with_columns([["a", None, "b"], [], ["c", "c"]], 1)
    plan, rows = FeaturePlan(f, data.alphabet, with_table=True), list(rows_of(data))
    parents, codes = np.array([2, 0, 0, 0, 1]), np.array([2, 1, -1, 1, 0])
    ends, later = [rows[3], rows[4], rows[7]], [rows[1]] * 5 if shares_row else rows[:5]
    batch, m = plan.after(data, ends).take(parents), f._n_entries()
    batch.advance(codes, rows[1] if shares_row else later)
    values = batch.projected(np.arange(m), np.eye(m), np.repeat([[-np.inf], [np.inf]], m, axis=1))
    for member, (parent, code) in enumerate(zip(parents, codes, strict=True)):
        now = f.observe(f._state_after(f.initial(), data[[parent]]), ends[parent])
        now = f.observe(now if code < 0 else f.update(now, "abc"[code]), later[member])
        np.testing.assert_allclose(values[member], f.value(now), atol=1e-12)
        np.testing.assert_allclose(batch.table()[member], table_row(f, now), atol=1e-12)


@given(rows=ROWS)
def test_counts_follow_their_definition(rows):
    data = read(rows)
    pasts = [[label for label in row[:t] if label] for row in rows for t in range(len(row) + 1)]
    plain = [[past.count(label) for label in "abc"] for past in pasts]
    faded = [[sum(0.4**i for i, x in enumerate(past[::-1]) if x == y) for y in "abc"] for past in pasts]
    np.testing.assert_allclose(state.Counts().values(data).toarray(), np.log1p(plain))
    np.testing.assert_allclose(state.Counts(0.4).values(data).toarray(), faded, atol=1e-3)


def test_decaying_counts_stay_sparse_on_a_large_alphabet():
    data = ph.as_sequences([np.random.default_rng(0).permutation(20_000)])
    assert np.diff(state.Counts(0.5).values(data).indptr).max() == 11


def test_entries_are_counted_first_if_the_most_there_could_be_would_not_fit():
    codes = np.arange(100_000) % 50_000
    data = ph.as_sequences(ph.Sequences(codes, np.arange(0, 100_001, 2), range(50_000)))
    values = state.Counts().values(data)
    assert values.indices.tolist() == codes.reshape(-1, 2)[:, [0, 0, 1]].ravel().tolist()
    np.testing.assert_allclose(values.data, np.log(2))


def named(f, data, position):
    f = f.bind(data)
    return {name: x for name, x in zip(f.names(), f.values(data).toarray()[position], strict=True) if x}


def test_names_say_what_each_entry_is():
    data = ph.as_sequences(["abb"], attributes={"team": ["red"], "urgent": [True]})
    f = state.LastSymbols(2) + state.Position(2) + state.RunLength(5) + state.Counts(0.5)
    assert named(f + state.LastSymbols(1) * state.Inputs(), data, 3) == {
        "last 2 = b, b": 1,
        "position ≥ 2": 1,
        "run length = 2": 1,
        "count of a, decay 0.5": 0.25,
        "count of b, decay 0.5": 1.5,
        "last = b × team = red": 1,
        "last = b × urgent": 1,
    }
    assert named(state.LastSymbols(2), data, 1) == {"last 2 = (start), a": 1}


def test_a_time_gives_two_intervals_the_hour_and_the_weekday():
    times = pd.to_datetime([None, "2024-03-01 23:00:00", "2024-03-02 01:00:00", "2024-03-02 01:00:09"])
    data = ph.as_sequences(["abb"], inputs=[pd.DataFrame({"at": times})])
    np.testing.assert_allclose(state.Inputs().bind(data)._table(data).values[3], [*np.log([10, 7210]), 1, 5])
    assert {"at hour = 23", "at weekday = Friday", "at since previous not known"} < {
        *named(state.Inputs(), data, 1)
    }


@pytest.mark.parametrize("decay", [0, 1, -0.5, np.nan, "0.5", True])
def test_a_decay_lies_between_0_and_1(decay):
    with pytest.raises(ph.InputError, match="between 0 and 1"):
        state.Counts(decay)


def test_inputs_need_columns():
    with pytest.raises(ph.InputError, match="no inputs or attributes"):
        state.Inputs().bind(["ab"])
    with pytest.raises(ph.InputError, match=r"'colour'.*sequence 0 has only 'x'"):
        state.Inputs("colour").bind(TRAINING)
