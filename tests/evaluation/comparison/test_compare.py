import io
import sys

import numpy as np
import pytest
from brute_force import random_parameters, sum_over_paths
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph
from psrf_hmm.learning.estimator import Learner


def die(*probabilities, alphabet=None):
    return ph.HMM([1], [[1]], [probabilities], alphabet=alphabet)


class Uniform(Learner):
    """Learns nothing, and refuses to learn it from fewer than ``fewest`` sequences."""

    def __init__(
        self, fewest=0, *, alphabet=None, terminates=None, unknown="error", n_jobs=None, random_state=0
    ):
        self.fewest = fewest
        self.alphabet = alphabet
        self.terminates = terminates
        self.unknown = unknown
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit(self, sequences, weights):
        if weights.sum() < self.fewest:
            raise RuntimeError("too <few>\nsequences")
        size = len(sequences.alphabet)
        return {"model_": die(*[1 / size] * size, alphabet=sequences.alphabet), "seen_": list(sequences)}


class Fixed(ph.SequenceModel):
    """A third party's model, which has only the three stepping methods."""

    alphabet_ = (0, 1)
    terminates_ = False

    def __init__(self, *probabilities):
        self.probabilities = np.array(probabilities)

    def initial_state(self):
        return None

    def next_distribution(self, state):
        return self.probabilities

    def advance(self, state, symbol):
        return None


def test_every_figure_matches_a_calculation_by_hand():
    test = [[0, 0, 1], [0], [1, 0]]
    result = ph.compare({"fair": die(0.5, 0.5), "bent": die(0.75, 0.25)}, [], test, truth=die(0.6, 0.4))
    bent = -(4 * np.log(0.75) + 2 * np.log(0.25)) / 6
    truth = -(4 * np.log(0.6) + 2 * np.log(0.4)) / 6
    table = result.table
    assert list(table.index) == list(result.models) == ["bent", "fair"]
    assert list(table["log_loss"]) == pytest.approx([bent, np.log(2)], abs=1e-14)
    assert list(table["gap"]) == pytest.approx([0, np.log(2) - bent], abs=1e-14)
    assert list(table["excess"]) == pytest.approx([bent - truth, np.log(2) - truth], abs=1e-14)
    assert table.loc["fair", "perplexity"] == pytest.approx(2)
    assert table.loc["bent", "accuracy"] == 4 / 6
    assert list(table["repaired"]) == [0, 0]
    assert table["fit_seconds"].isna().all()
    assert table["error"].isna().all()
    assert (result.n_events, result.truth_log_loss) == (6, pytest.approx(truth))


@given(
    st.integers(0, 1000),
    st.booleans(),
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=4), min_size=1),
)
def test_log_loss_matches_a_sum_over_paths(seed, terminates, strings):
    parameters = random_parameters(seed, 2, 3, terminates)
    test = ph.as_sequences(np.concatenate(strings), [len(string) for string in strings])
    total = sum(np.log(sum_over_paths(string, **parameters)) for string in strings)
    n_events = sum(len(string) + terminates for string in strings)
    table = ph.compare([ph.HMM(**parameters)], test, test).table
    assert table.loc["HMM", "log_loss"] == pytest.approx(-total / n_events, rel=1e-12)


def test_standard_error_is_that_of_paired_differences_for_equal_lengths(endless_hmm):
    other = die(0.2, 0.3, 0.5)
    test = endless_hmm.sample(200, length=30, random_state=0)
    differences = (endless_hmm.log_prob(test) - other.log_prob(test)) / 30
    table = ph.compare({"true": endless_hmm, "other": other}, test, test).table
    assert list(table["gap_se"]) == pytest.approx([0, differences.std(ddof=1) / np.sqrt(200)])


@pytest.mark.parametrize(
    "lengths", [[3000], [2900] + [5] * 20, [2, 58] * 50], ids=["one", "one long", "ragged"]
)
def test_standard_error_matches_the_spread_over_test_sets(lengths):
    # The regimes last, so an error that took symbols to be independent would be far too small.
    sticky = ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.95, 0.05], [0.05, 0.95]])
    models = {"true": sticky, "bent": die(0.9, 0.1)}
    rows = []
    for seed in range(60):
        test = ph.as_sequences(sticky.sample(1, length=3000, random_state=seed)[0], lengths)
        rows.append(ph.compare(models, test, test).table.loc["bent", ["gap", "gap_se"]].to_numpy(float))
    gaps, errors = np.transpose(rows)
    assert errors.mean() == pytest.approx(gaps.std(ddof=1), rel=0.25)


def test_one_short_sequence_has_no_standard_error():
    assert ph.compare([die(0.5, 0.5)], [], [0, 1, 1]).table["gap_se"].isna().all()


def test_gaps_are_not_scored(endless_hmm):
    result = ph.compare([endless_hmm], [], [[0, None, 2], []])
    assert result.n_events == 2
    assert result.table.loc["HMM", "log_loss"] == pytest.approx(-np.log(0.1155) / 2)


def test_learners_are_cloned_and_share_one_alphabet():
    learner = Uniform()
    result = ph.compare({"plain": learner, "told": Uniform(alphabet="abz")}, ["abab"], ["abc"])
    assert not hasattr(learner, "model_")
    assert learner.alphabet is None
    assert [sorted(model.alphabet_) for model in result.models.values()] == [list("abcz")] * 2
    assert list(result.table["perplexity"]) == pytest.approx([4, 4])
    assert (result.table["fit_seconds"] > 0).all()


def test_a_fitted_learner_is_left_as_it_is():
    fitted = Uniform().fit(["abcabc"])
    before = dict(vars(fitted))
    result = ph.compare([fitted], ["aaaa"], ["ab"])
    assert result.models["Uniform"] is fitted
    assert vars(fitted) == before


def test_the_order_of_a_models_alphabet_does_not_matter():
    models = {"ab": die(0.8, 0.2, alphabet="ab"), "ba": die(0.2, 0.8, alphabet="ba")}
    table = ph.compare(models, [], ["aab", "a"]).table
    assert table.loc["ab", "log_loss"] == table.loc["ba", "log_loss"]
    assert list(table["accuracy"]) == [0.75, 0.75]


def test_lumping_labels_together_earns_nothing():
    lumping = die(0.25, 0.75, alphabet=["a", ph.OTHER])
    row = ph.compare([lumping], [], ["abcd"]).table.iloc[0]
    assert (row["perplexity"], row["accuracy"]) == (pytest.approx(4), 0)


def test_without_a_test_set_a_seeded_part_is_held_out():
    data = [[index, index] for index in range(50)]
    first, again, other = (ph.compare([Uniform()], data, random_state=seed) for seed in (0, 0, 1))
    seen = first.models["Uniform"].seen_
    assert (len(seen), first.n_events) == (40, 20)
    assert seen == again.models["Uniform"].seen_ != other.models["Uniform"].seen_
    assert ph.compare([Uniform()], data, test_fraction=0.5).n_events == 50


def test_one_long_sequence_is_split(endless_hmm):
    result = ph.compare([Uniform()], endless_hmm.sample(1, length=1000, random_state=0))
    assert 150 <= result.n_events <= 250
    assert sum(map(len, result.models["Uniform"].seen_)) == 1000 - result.n_events


def test_a_cut_is_not_scored_as_an_end(ending_hmm):
    with pytest.raises(ph.InputError, match="no whole one can be held out"):
        ph.compare([ending_hmm], [0, 1, 2] * 100)


def test_failures_and_infinite_losses_get_rows_and_come_last():
    models = {
        "raises": Uniform(fewest=99),
        "never 1": die(1, 0),
        "lacks 1": die(1),
        "nan": Fixed(np.nan, 0.5),
        "third party": Fixed(0.5, 0.5),
    }
    result = ph.compare(models, [[0, 1]], [[0, 1], [0, 0]])
    table = result.table
    assert list(table.index) == ["third party", "never 1", "raises", "lacks 1", "nan"]
    assert list(table.loc["never 1", ["log_loss", "gap", "perplexity"]]) == [np.inf] * 3
    assert list(table["error"].notna()) == [False, False, True, True, True]
    assert "symbol 1" in table.loc["lacks 1", "error"]
    assert "raises failed. RuntimeError: too <few> sequences" in str(result)
    assert "never 1 gave probability 0" in str(result)


def test_a_failed_warm_up_does_not_count():
    table = ph.compare([Uniform(fewest=100)], [[0, 1]] * 100, [[0, 1]]).table
    assert table.loc["Uniform", "perplexity"] == pytest.approx(2)


def test_models_in_a_list_get_distinct_names():
    models = [Uniform(), Uniform(1), die(0.5, 0.5), die(0.5, 0.5), Fixed(0.5, 0.5)]
    names = ph.compare(models, [[0, 1]], [[0, 1]]).table.index
    assert set(names) == {"Uniform()", "Uniform(fewest=1)", "HMM 1", "HMM 2", "Fixed"}


def test_learners_follow_whoever_says_that_sequences_end(ending_hmm):
    data = [[0, 1, 2], [1, 1]] * 5
    result = ph.compare([ph.NGram(1)], data, data, truth=ending_hmm)
    assert result.models["NGram"].terminates_
    assert result.n_events == 35


def test_endless_and_terminating_are_not_mixed(endless_hmm, ending_hmm):
    data = ph.as_sequences([[0, 1, 2]] * 5)
    for models, train, truth, culprits in [
        ({"a": ending_hmm, "b": endless_hmm}, data, None, "model 'a'.*model 'b'"),
        ({"a": Uniform(terminates=True)}, data, endless_hmm, "model 'a'.*the truth"),
        ({"a": endless_hmm}, data.with_terminates(True), None, "the training set.*model 'a'"),
    ]:
        with pytest.raises(ph.InputError, match=culprits):
            ph.compare(models, train, data, truth)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"models": []}, ph.InputError, "no models"),
        ({"models": Uniform()}, ph.InputTypeError, "list of models"),
        ({"models": [Uniform]}, ph.InputTypeError, "Give an instance"),
        ({"models": {"mine": object()}}, ph.InputTypeError, "mine.*from_hmmlearn"),
        ({"models": [ph.SpectralKalman(), ph.PSR()]}, ph.InputTypeError, "vectors.*Kalman.*symbols.*PSR"),
        ({"test": None, "random_state": -1}, ph.InputError, "random_state is -1"),
        ({"truth": object()}, ph.InputTypeError, "truth.*from_hmmlearn"),
        ({"truth": Uniform()}, ph.NotFittedError, "truth"),
        ({"truth": die(1, 0)}, ph.InputError, "probability 0 under truth"),
        ({"train": []}, ph.InputError, "no training"),
        ({"test": [[], []]}, ph.InputError, "no symbol to predict"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        ph.compare(**{"models": [Uniform()], "train": [[0, 1]], "test": [[0, 1]]} | changes)


def test_progress_shows_on_a_terminal_only(capsys, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    models = {"[/red]": Uniform()}
    ph.compare(models, [[0, 1]], [[0, 1]])
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    ph.compare(models, [[0, 1]], [[0, 1]])
    assert "[/red] (1 of 1)" in terminal.getvalue()


def test_fractions_that_a_model_lists_are_labels():
    coin = ph.HMM([1], [[1]], [[0.5, 0.5]], alphabet=[0.5, 1.5])
    table = ph.compare({"coin": coin, "n-gram": ph.NGram()}, [[0.5, 1.5]] * 10, [[0.5, 1.5]]).table
    assert list(table.index) == ["n-gram", "coin"]
    assert table.loc["coin", "perplexity"] == pytest.approx(2)
