"""Chunks, merges and streams cut anywhere give what one pass gives."""

import pickle
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

import psrf_hmm as ph
from psrf_hmm.hankel.counted.running import RunningCounts
from psrf_hmm.hankel.counted.spread import Spread
from psrf_hmm.learning.spectral import accumulator, fit
from psrf_hmm.learning.spectral.fit import SAMPLE_POSITIONS
from psrf_hmm.state import Belief, LastSymbols, Partition, Position, RunLength, RunningMean

M = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], "abc")
FIXED = {"history_length": 2, "test_length": 2}


class Depth(ph.StateFunction):
    def initial(self):
        return 0

    def update(self, state, symbol):
        return state + {"a": 1, "b": -1}.get(symbol, 0)

    def value(self, state):
        return [state, state == 0]


class BulkDepth(Depth):
    def values(self, sequences):
        rows = [[None, *row] for row in sequences]
        depths = np.concatenate([np.cumsum([self.update(0, label) for label in row]) for row in rows])
        return np.column_stack([depths, depths == 0])


class Seen(Depth):
    """An f that takes its length from the alphabet."""

    def __init__(self, labels=None):
        self.labels = labels

    def bind(self, sequences):
        return self if self.labels else Seen(sequences.alphabet)

    def value(self, state):
        return [state * (label == "c") for label in self.labels]


def parity(history):
    return [len(history) % 2, history.count("c")]


FUNCTIONS = [
    None,
    LastSymbols(2) + Position(5) + LastSymbols(1),
    RunLength(3) + RunningMean({"a": (1, None), "b": (0, 2), "c": (-1, 3)}, (1, 2)) + Belief(M),
    Depth() + LastSymbols(1) + parity,
    BulkDepth(),
    Partition(len, cells=range(4)),
]


def learner_of(f, **options):
    return ph.PSR(**options) if f is None else ph.PSRF(f, **options)


@contextmanager
def small(sample=4, part=7):
    """Make a few symbols take the paths that millions do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "SAMPLE_POSITIONS", sample)
        counts = partial(RunningCounts, part_positions=part, spread=Spread(limit=sample))
        patch.setattr(accumulator, "RunningCounts", counts)
        yield


def chunks_of(rows, cuts):
    """Cut the positions of ``rows`` at ``cuts``, and yield ``(rows, continues)``."""
    cells = [(number, step) for number, row in enumerate(rows) for step in range(len(row) + 1)]
    for start, stop in pairwise([0, *sorted(min(cut, len(cells)) for cut in cuts), len(cells)]):
        chunk = defaultdict(list)
        for number, step in cells[start:stop]:
            chunk[number] += rows[number][step : step + 1]
        yield [np.array(row, object) for row in chunk.values()], start < stop and cells[start][1] > 0


def assert_literal_counts(learner, rows):
    """Compare the counts of a learner with a count over every position of ``rows``."""
    kept = learner._so_far()
    found = kept.counts.total()
    (history, test, prefixes), f = found.shape, kept.counts.scheme.f
    counts, sums, moments = Counter(), defaultdict(float), defaultdict(float)
    for row in rows:
        padded = ["^"] * history + row + ["$"] * (test + 1)
        for t in range(min(len(row), history if prefixes else len(row)) + 1):
            window = tuple(padded[t : t + history + test + 1])
            if None not in window[history:]:
                value = np.zeros(1) if f is None else f(row[:t])
                counts[window] += 1
                sums[window] += value
                moments[window[-1] == "$"] += np.outer(value, value)
    labels = [*found.alphabet, "^", "$", None]
    windows = [tuple(labels[token] for token in window) for window in found.tokens]
    assert list(dict.fromkeys(windows)) == list(counts)  # The order sets the solver's rounding.
    members = np.array([[window == other for other in windows] for window in counts], float)
    np.testing.assert_array_equal(members @ found.counts, list(counts.values()))
    assert kept.counts.size == sum(len(row) + 1 for row in rows)
    assert (f is None) == (kept.method.options.f is None)
    if f is not None and counts:
        features, spread = found.features, np.eye(len(f()))[found.features.columns]
        np.testing.assert_allclose(members @ features.sums @ spread, list(sums.values()), atol=1e-9)
        for has_end, part in enumerate([features.inner_moments, features.end_moments]):
            np.testing.assert_allclose(spread.T @ part.toarray() @ spread, moments[has_end], atol=1e-9)


def assert_same_model(ours, theirs):
    test = M.sample(30, length=8, random_state=9)
    assert (ours.alphabet_, ours.rank_, ours.smoothing_) == (
        theirs.alphabet_,
        theirs.rank_,
        theirs.smoothing_,
    )
    np.testing.assert_allclose(ours.log_prob(test), theirs.log_prob(test), rtol=1e-7)


symbols = st.sampled_from(["b", "b", "c", "a", "b", "c", None])
ragged = st.lists(st.lists(symbols, max_size=14), min_size=1, max_size=5).map(lambda rows: [*rows, ["b"]])
cuts = st.lists(st.integers(0, 30), max_size=8)


@pytest.mark.parametrize("f", FUNCTIONS, ids=repr)
@given(ragged, cuts, st.integers(1, 3), st.integers(1, 3), st.sampled_from(["windows"] * 3 + ["prefixes"]))
def test_chunks_give_the_literal_counts(f, rows, cuts, history, test, statistics):
    learner = learner_of(f, history_length=history, test_length=test, statistics=statistics, n_jobs=2)
    for each, limits in (learner, ()), (clone(learner), (SAMPLE_POSITIONS, 999)):
        with small(*limits):
            for chunk, continues in chunks_of([["b"], *rows], [2, *(2 + cut for cut in cuts)]):
                each.partial_fit(chunk, continues=continues)
        assert_literal_counts(each, [["b"], *rows])


@pytest.mark.parametrize("f", FUNCTIONS[:4], ids=repr)
@settings(max_examples=15)
@given(ragged, ragged, st.lists(symbols, max_size=5))
def test_merged_learners_give_the_literal_counts_and_go_on(f, ours, theirs, more):
    for sample in 4, 30, SAMPLE_POSITIONS:
        with small(sample):
            first, second = (
                learner_of(f, **FIXED).partial_fit([np.array(row, object) for row in rows])
                for rows in ([["b"], *ours], theirs[::-1])
            )
            first, second = pickle.loads(pickle.dumps([first, second]))
            first.merge(second).partial_fit([np.array(more, object)], continues=True)
        assert_literal_counts(first, [["b"], *ours, *theirs[:0:-1], theirs[0] + more])
        assert_literal_counts(second, theirs[::-1])


@pytest.mark.parametrize("f", [None, LastSymbols(1) + Position() + RunLength(), Depth()], ids=repr)
@pytest.mark.parametrize("terminates", [False, True])
def test_fixed_windows_give_the_model_of_fit(f, terminates):
    rows = [["c", "b"] * 3, *M.sample(40, length=12, random_state=0), *M.sample(1, length=90, random_state=1)]
    learner = learner_of(f, **FIXED, terminates=terminates)
    whole, streamed = clone(learner).fit(rows), clone(learner)
    for chunk, continues in chunks_of(rows, [0, 3, 3, 50, 101, 102, 300, 580]):
        streamed.partial_fit(chunk, continues=continues)
    merged = clone(learner).merge(clone(learner).partial_fit(rows[:1]))
    merged.merge(clone(learner).fit(rows[1:5])).merge(clone(learner).partial_fit(rows[5:7]))
    for other in (
        streamed,
        merged.partial_fit(rows[7:]),
        clone(learner).fit(rows[:20]).partial_fit(rows[20:]),
    ):
        assert_same_model(other, whole)


@pytest.mark.parametrize(("f", "terminates"), [(None, False), (LastSymbols(1) + Position(), True)], ids=repr)
def test_fixed_windows_give_the_model_of_fit_past_the_sample(f, terminates):
    rows = M.sample(SAMPLE_POSITIONS // 12, length=12, random_state=0)
    learner = learner_of(f, **FIXED, terminates=terminates)
    whole = clone(learner).fit(rows)
    merged = clone(learner).partial_fit(rows[:5]).merge(clone(learner).partial_fit(rows[5:-9]))
    for other in (merged.partial_fit(rows[-9:]), clone(learner).fit(rows[:20]).partial_fit(rows[20:])):
        assert_same_model(other, whole)


def test_a_pair_is_counted_across_a_cut():
    learner = ph.PSR(history_length=1, test_length=1).partial_fit([[0, 1, 2]])
    assert_literal_counts(learner.partial_fit([[2, 1, 0]], continues=True), [[0, 1, 2, 2, 1, 0]])


def test_hundreds_of_chunks_take_bounded_room():
    row, learner = M.sample(1, length=2400, random_state=0)[0], ph.PSR(history_length=1, test_length=1)
    sizes = []
    with small(300, 9999):
        for start in range(0, len(row), 4):
            learner.partial_fit([row[start : start + 4]], continues=True)
            sizes.append(len(pickle.dumps(learner)) if start % 44 == 0 else 0)
        assert_same_model(learner, clone(learner).fit([row]))
    assert max(sizes[400:]) < 1.1 * max(sizes[:200])


def test_automatic_windows_follow_the_data_that_the_sample_holds():
    first, later = M.sample(200, length=8, random_state=0), ["aaaaab" * 20] * 50
    learner, whole = ph.PSR().partial_fit(first), ph.PSR().fit(first)
    assert_same_model(learner, whole)
    assert_same_model(learner.partial_fit(later), ph.PSR().fit([*first, *map(list, later)]))
    assert learner.history_length_ != whole.history_length_
    assert_same_model(whole.merge(ph.PSR().fit(later)), learner)


def test_refinement_uses_every_chunk():
    rows, learner = list(M.sample(60, length=10, random_state=0)), ph.PSR(**FIXED, refine=True)
    with small(200, 999):
        large = clone(learner).partial_fit(rows[:5]).partial_fit(rows[5:30]).partial_fit(rows[30:])
    assert list(large._so_far().reserve.sequences) == rows
    chunked, whole = clone(learner).partial_fit(rows[:5]).partial_fit(rows[5:]), learner.fit(rows)
    assert chunked.components_ == pytest.approx(whole.components_)
    assert_same_model(chunked, whole)


def test_refinement_that_is_turned_on_later_sees_the_sample_and_what_follows():
    rows, learner = list(M.sample(60, length=10, random_state=0)), ph.PSR(**FIXED)
    with small(220, 999):
        learner.partial_fit(rows[:30]).set_params(refine=True).partial_fit(rows[30:])
    assert list(learner._so_far().reserve.sequences) == rows[:20] + rows[30:]


def test_chunks_may_begin_with_no_observed_symbol():
    rows, learner = [[None, None], [], list("abcabba")], ph.PSRF(LastSymbols(1) + Position(), **FIXED)
    learner.partial_fit([]).partial_fit([np.array(row, object) for row in rows[:2]])
    with pytest.raises(ph.NotFittedError):
        learner.predict_next()
    assert_literal_counts(clone(learner).merge(learner).partial_fit(rows[2:]), rows)
    assert_literal_counts(learner.partial_fit(rows[2:]), rows)


def test_huge_weights_keep_their_proportions_past_the_sample():
    def rows(code, weight):
        return ph.Sequences([code, 2] * 50, range(0, 101, 2), "abc", True, np.full(50, weight))

    with small(100, 999):
        first, second = (ph.PSR(**FIXED).partial_fit(each) for each in (rows(0, 1e200), rows(1, 3e200)))
        np.testing.assert_allclose(first.merge(second).predict_next()[:2], [0.25, 0.75], atol=0.02)
        with pytest.raises(ph.InputError, match="weights of over 1e12"):
            ph.PSR(**FIXED).fit(M.sample(50, length=9), sample_weight=[1e20] * 50).partial_fit(["abc"])


def test_a_learner_is_solved_by_the_settings_of_its_last_chunk():
    learner = ph.PSR(2, **FIXED).partial_fit(M.sample(200, length=8, random_state=0))
    check_is_fitted(learner)
    assert learner.set_params(rank=1).rank_ == 2
    assert learner.partial_fit([]).rank_ == 1
    assert not any(hasattr(each, "relevance_") for each in (learner, ph.PSR()))


def test_a_rank_that_needs_more_data_can_wait_for_it():
    learner = ph.PSR(3, **FIXED).partial_fit(["aaaa"])
    with pytest.raises(ph.InputError, match="support at most"):
        learner.predict_next()
    assert learner.partial_fit(M.sample(200, length=8, random_state=0)).rank_ == 3


def test_new_symbols_keep_a_given_order_and_other_stays_last():
    first = ph.as_sequences(["cbcb"], alphabet="cb")
    assert ph.PSR(unknown="other").partial_fit(first).partial_fit(["abab"]).alphabet_ == (*"cba", ph.OTHER)
    fixed = ph.PSR(unknown="other", alphabet="cb")
    assert fixed.partial_fit(first).partial_fit(["abab"]).alphabet_ == (*"cb", ph.OTHER)


@pytest.mark.parametrize("chunk", ["pay", ["pay"], ("pay",), np.array(["pay"])], ids=repr)
def test_words_are_not_cut_into_new_symbols(chunk):
    learner = ph.PSR(**FIXED).partial_fit([["home", "cart", "home"]])
    with pytest.raises(ph.InputError, match=r"read as sequences of characters.*\[\['cart'\]\]"):
        learner.partial_fit(chunk, continues=True)
    learner.partial_fit(["pay"], lengths=[1], continues=True).partial_fit([["pay"]], continues=True)
    assert_literal_counts(learner, [["home", "cart", "home", "pay", "pay"]])


def test_a_users_own_binding_follows_new_symbols_while_it_can():
    rows = [list("abab"), list("bbcab")]
    assert_literal_counts(ph.PSRF(Seen(), **FIXED).partial_fit(rows[:1]).partial_fit(rows[1:]), rows)
    with small(), pytest.raises(ph.InputError, match=r"'c' is new.*alphabet="):
        ph.PSRF(Seen(), **FIXED).partial_fit(rows[:1]).partial_fit(rows[1:])


def fragile(history):
    if history[-2:] == ("c", "c"):
        raise KeyboardInterrupt
    return [np.nan if history[-2:] == ("c", "b") else len(history)]


@pytest.mark.parametrize(
    ("chunk", "error", "message"),
    [
        ("ab" * 9 + "cc", KeyboardInterrupt, None),
        ("ab" * 9 + "cb", ph.StateFunctionError, "NaN"),
        ([0.5], ph.InputError, "measurement"),
        (ph.as_sequences("ab").with_terminates(True), ph.InputError, "terminates is True"),
    ],
)
def test_a_failed_call_leaves_the_learner_as_it_was(chunk, error, message):
    learner = ph.PSRF(fragile, **FIXED).partial_fit("abbabaab")
    model = learner.model_
    with pytest.raises(error, match=message):
        learner.partial_fit(chunk, continues=True)
    assert learner.model_ is model
    assert_literal_counts(learner.partial_fit("bba", continues=True), [list("abbabaabbba")])


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (ph.PSR(**FIXED), ph.PSR(history_length=3, test_length=2), "history_length is 2, but .* 3"),
        (ph.PSR(), ph.PSR(statistics="prefixes"), "statistics is 'windows'"),
        (ph.PSR(), ph.PSR(terminates=True), "terminates is False"),
        (ph.PSR(), ph.PSR(unknown="other"), "unknown is"),
        (ph.PSR(alphabet="ab"), ph.PSR(), "'c' is in the alphabet of the counts"),
        (ph.PSR(), ph.PSRF(parity), "f is None"),
        (ph.PSRF(Depth()), ph.PSRF(parity), "a different parity"),
        (ph.PSRF(RunLength(3)), ph.PSRF(Position(3)), "a different Position"),
        (ph.PSRF(Position(), **FIXED), ph.PSRF(Position(), **FIXED), "Give f its cap="),
        (ph.PSR(), ph.PSR(), "Give both the same history_length"),
    ],
)
def test_counts_that_do_not_add_up_are_refused(ours, theirs, message):
    # Windows or a cap that the data chose are refused only if both learners have too much to count again.
    copies = SAMPLE_POSITIONS // 250 if message.startswith("Give") else 1
    short, long = ["ab"] * 80 + ["aba"] * 5, ["aaaaabc" * 4] * 10
    model = ours.fit(short).partial_fit(short * copies).model_
    theirs.fit(long * 2).partial_fit(long * copies)
    with pytest.raises(ph.InputError, match=message):
        ours.merge(theirs)
    assert ours.model_ is model


def test_misuse_names_its_remedy():
    fitted = ph.PSR(**FIXED).fit(["abab"])
    with pytest.raises(ph.InputTypeError, match="the learner itself"):
        fitted.merge(fitted.model_)
    with pytest.raises(ph.NotFittedError, match="has seen no data"):
        fitted.merge(ph.PSR())
    with pytest.raises(ph.InputError, match="from an oracle"):
        ph.PSR().fit_oracle(ph.HankelOracle(M)).partial_fit(["abab"])
    with pytest.raises(ph.InputError, match="Give True or False"):
        fitted.partial_fit(["abab"], continues="no")
    with pytest.raises(ph.InputError, match="Set it back"):
        fitted.set_params(test_length=1).partial_fit(["abab"])
