import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

import psrf_hmm as ph


def table(model, title):
    (section,) = (each for each in model.summary().sections if each.title.startswith(title))
    return {name: list(cells) for name, *cells in section.rows}


class Page(HTMLParser):
    def __init__(self, summary):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(summary._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def check_shape(summary, most_lines):
    lines = str(summary).split("\n")
    assert len(lines) <= most_lines
    assert all(line.isprintable() and cell_len(line) <= 100 for line in lines)
    assert Page(summary).tags <= {"div", "h3", "h4", "p", "table", "thead", "tbody", "tr", "th", "td"}


def test_an_hmm_as_text_and_as_html():
    emissions = [[0.7, 0.25, 0.05], [0, 0, 1]]
    hmm = ph.HMM([1, 0], [[0.7, 0.3], [0.2, 0.8]], emissions, ["walk", "shop", "<b>"], states=["sun", "rain"])
    assert "\n".join(str(hmm.summary()).split("\n")[3:8]) == (
        "Hidden states\n"
        "  state   start  share  dwell  leaves for\n"
        "  -----  ------  -----  -----  -----------\n"
        "  sun    100.0%  40.0%    3.3  rain (100%)\n"
        "  rain     0.0%  60.0%    5.0  sun (100%)"
    )
    assert table(hmm, "Typical") == {"sun": ["walk (70%), shop (25%)"], "rain": ["<b> (100%)"]}
    assert {"40.0%", "3.3", "<b> (100%)"} <= set(Page(hmm.summary()).texts)


def test_shares_and_dwell_times_are_those_of_samples_when_ends_count_as_leaving():
    hmm = ph.HMM([0.9, 0.1], [[0.6, 0.3], [0.05, 0.7]], np.eye(2), ends=[0.1, 0.25])
    text = " ".join("".join(map(str, each)) for each in hmm.sample(3000, random_state=0))
    for state, (_, share, dwell, _) in table(hmm, "Hidden").items():
        assert float(share[:-1]) == pytest.approx(100 * text.count(state) / len(text.replace(" ", "")), abs=1)
        assert float(dwell) == pytest.approx(np.mean([*map(len, re.findall(f"{state}+", text))]), abs=0.15)


def test_an_absorbing_state_lasts_for_ever_and_a_sticky_one_does_not():
    hmm = ph.HMM([1, 0, 0], [[1, 1e-320, 0], [0, 1 - 1e-6, 1e-6], [0, 0, 1]], np.eye(3))
    assert [row[2] for row in table(hmm, "Hidden").values()] == ["over 1e9", "1,000,000", "for ever"]
    assert table(ph.HMM([0], [[0.5]], [[1]], ends=[0.5], empty=1), "Hidden")["0"][1] == "0.0%"


def test_measurements_have_means_and_spreads_by_column_name():
    channels = [
        {"kind": "gaussian", "means": [[1.5, 2e-9], [-20, 4e-9]], "covariances": [[0.04, 1e-20], [9, 1e-20]]},
        {"kind": "poisson", "rates": [[4], [0]]},
        {"kind": "bernoulli", "probabilities": [[0.25], [1]]},
        {"kind": "categorical", "probabilities": [[0.2, 0.8], [1, 0]], "labels": ["on", "off"]},
    ]
    hmm = ph.VectorHMM([1, 0], np.full((2, 2), 0.5), channels, columns=["x", "tiny", "n", "flag", "mode"])
    assert table(hmm, "Typical") == {
        "0": ["1.50 ± 0.20", "2e-09 ± 1e-10", "4.0 ± 2.0", "25.0%", "off (80%), on (20%)"],
        "1": ["-20.00 ± 3.00", "4e-09 ± 1e-10", "0.0 ± 0.0", "100.0%", "on (100%)"],
    }
    assert re.search("state +x +tiny +n +flag +mode", str(hmm.summary()))


def test_actions_are_shown_for_each_state():
    even, hearing = np.full((2, 2), 0.5), [[0.85, 0.15], [0.15, 0.85]]
    tiger = ph.ControlledHMM([1, 0], [np.eye(2), even], [hearing, even], "LR", ["listen", "open"], "lr")
    assert table(tiger, "Hidden states, if every action")["l"][1:3] == ["50.0%", "4.0"]
    assert re.search(r"r +listen +r \(100%\) +R \(85%\), L \(15%\)", str(tiger.summary()))


def test_other_models_say_what_they_are():
    class Coin(ph.SequenceModel):
        alphabet_, components = "ht", ("a name that our models use too",)
        initial_state = advance = lambda *_: 0
        next_distribution = lambda *_: [0.5, 0.5]  # noqa: E731

    class Still(ph.VectorModel):
        n_features_in_ = 2
        initial_state = advance = forecast_from = lambda *_: 0

    hmm = ph.datasets.random_hmm(3, 4)
    assert table(Coin(), "Model")["alphabet"] == ["2 labels: h, t"]
    assert table(Still(), "Model") == {"kind": ["Still, a model of your own"], "columns": ["2"]}
    assert "dimension 1" in str(ph.OperatorModel([1], [[[0.5]], [[0.5]]]).summary())
    assert table(ph.BinnedHMM([1], [[1]], [[0.05, 0.95]], [[2]]), "Typical") == {"0": [">=2 (95%)"]}
    converted = ph.to_psrf(hmm, ph.state.Belief(hmm))
    assert table(converted, "Parts of f").keys() == {f"belief in state {i}" for i in range(3)}
    assert "no measure from data" in str(converted.summary())


def test_large_models_stay_short_and_say_what_is_left_out():
    start = np.arange(200) / np.arange(200).sum()
    many_states = ph.HMM(start, np.tile(start, (200, 1)), np.ones((200, 1)))
    assert list(table(many_states, "Hidden")) == [*map(str, range(180, 200))]
    assert f"Left out: 180 states, with {start[:180].sum():.1%}" in str(many_states.summary())
    many_labels = ph.HMM([1], [[1]], np.full((1, 50_000), 2e-5))
    assert "and 49,992 more" in str(many_labels.summary())
    wide = ph.VectorHMM([1], [[1]], {"kind": "poisson", "rates": np.full((1, 500), 1e6)})
    assert "Left out: 488 columns" in str(wide.summary())
    for model in (many_states, many_labels, wide):
        check_shape(model.summary(), 60)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=60), min_size=2, max_size=2, unique=True))
def test_labels_stay_harmless_text(labels):
    labels = [f"{label}." for label in labels] + ["<script>&amp;", "a\n\x1b[2J\u202e", "漢" * 5000]
    even = np.full((5, 5), 0.2)
    summary = ph.ControlledHMM(even[0], [even], [even], labels, labels[-1:], labels).summary()
    check_shape(summary, 120)
    assert "<script>&amp;" in Page(summary).texts


def test_a_mixture_that_was_saved_without_gains_has_no_empty_column():
    mixture = ph.load(Path(__file__).parent / "saved" / "v1" / "mixture.psrf")
    assert table(mixture, "Shares")["hmm"] == ["50.0%", "hidden Markov model; 2 states"]
    assert "adds" not in str(mixture.summary())
