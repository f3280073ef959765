import io
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

import psrf_hmm as ph

AWKWARD = r"<b>$\nonsense$ & [red]"


@pytest.fixture
def result(endless_hmm):
    models = {
        AWKWARD: endless_hmm,
        "uniform": ph.HMM([1], [[1]], [[1 / 3] * 3]),
        "certain": ph.HMM([1], [[1]], [[1, 0, 0]]),
        "<i>broken": ph.HMM([1], [[1]], [[1]], alphabet=[0]),
    }
    test = endless_hmm.sample(300, length=10, random_state=0)
    return ph.compare(models, test, test, truth=endless_hmm)


def test_text_is_an_aligned_table(result):
    lines = str(result).splitlines()
    assert len({len(line) for line in lines[:5]}) == 1
    assert lines[0].split()[:6] == ["model", "log-loss", "gap", "s.e.", "excess", "perplexity"]
    assert lines[1].startswith(AWKWARD)
    assert lines[2].split()[:2] == ["uniform", "1.0986"]
    assert lines[3].split()[:4] == ["certain", "inf", "inf", "-"]
    assert "fit s" not in lines[0]


def test_names_stay_text_in_a_notebook(result):
    page = ElementTree.fromstring(result._repr_html_().replace("<br>", "<br/>"))
    assert [cell.text for cell in page.findall(".//tbody/tr/th")] == list(result.table.index)
    assert not page.findall(".//b") + page.findall(".//i")


def test_plot_shows_every_model_and_the_truth(result):
    ax = Figure().subplots()
    assert result.plot(ax) is ax
    ax.figure.savefig(io.BytesIO())  # This would fail if a name were read as mathematics.
    assert [label.get_text() for label in ax.get_yticklabels()] == list(result.table.index)
    assert [text.get_text() for text in ax.texts] == ["infinite loss", "failed"]
    points, _, (bars,) = ax.containers[0]
    assert list(points.get_xdata()) == list(result.table["log_loss"][:2])
    assert np.ptp(bars.get_segments()[1][:, 0]) == pytest.approx(2 * 1.96 * result.table["gap_se"]["uniform"])
    (truth,) = (line for line in ax.lines if line.get_label() == "truth")
    assert truth.get_xdata()[0] == pytest.approx(result.truth_log_loss)


def test_a_comparison_in_which_all_failed_still_shows():
    result = ph.compare([ph.HMM([1], [[1]], [[1]])], [], [[0, 1]])
    assert "HMM failed" in str(result)
    assert [text.get_text() for text in result.plot(Figure().subplots()).texts] == ["failed"]


def test_the_notes_say_when_there_is_no_standard_error(endless_hmm):
    assert "too little data" in str(ph.compare([endless_hmm], [], [[0, 1]]))
    assert "twice its standard error" in str(ph.compare([endless_hmm], [], [[0, 1], [2, 2]]))


def test_one_event_is_singular(endless_hmm, ending_hmm):
    assert "over 1 held-out symbol." in str(ph.compare([endless_hmm], [], ph.as_sequences([0])))
    assert "over 1 held-out symbol or end." in str(ph.compare([ending_hmm], [], [[]]))
    assert "over 3 held-out symbols and ends." in str(ph.compare([ending_hmm], [], [[0, 1]]))
