import io
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import psrf_hmm as ph
from psrf_hmm.evaluation.plots.losses import model_label

MATH, HIDDEN, LONG = r"$\nonsense$ <b>", "_under", "a name " * 30 + "rank=3"
HMM = ph.HMM([0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
COIN = ph.HMM([1], [[1]], [[0.75, 0.25, 0]], alphabet=[MATH, " ", HIDDEN])
MODELS = {
    MATH: ph.NGram(1),
    HIDDEN: ph.NGram(2),
    LONG: HMM,
    "certain": ph.HMM([1], [[1]], [[1, 0, 0]]),
    "broken": ph.NGram(-1),
}


def new():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def marks(ax):
    return [line for line in ax.lines if line.get_marker() not in ("None", "_")]


@pytest.fixture(scope="module")
def data():
    return HMM.sample(200, length=10, random_state=0)


@pytest.fixture(scope="module")
def result(data):
    return ph.compare(MODELS, data, truth=HMM)


@pytest.fixture(scope="module")
def curve(data):
    return ph.learning_curve(MODELS, data, truth=HMM, sizes=[5, 50], repeats=2)


@pytest.fixture(scope="module")
def psrf(data):
    return ph.PSRF(ph.state.LastSymbols(1), rank=4, n_relevant=1, history_length=2, test_length=2).fit(data)


@pytest.fixture(params=["losses", "times", "curve", "spectrum", "relevance", "surprise"])
def plot(request, result, curve, psrf):
    return {
        "losses": result.plot,
        "times": result.plot_time,
        "curve": curve.plot,
        "spectrum": lambda ax=None: ph.plot_spectrum(psrf, ax),
        "relevance": lambda ax=None: ph.plot_relevance(psrf, ax),
        "surprise": lambda ax=None: ph.plot_surprise(COIN, [MATH, " ", None, HIDDEN], ax),
    }[request.param]


def test_a_plot_keeps_to_the_axes_that_it_is_given(plot):
    matplotlib.use("agg")
    before, ax = (dict(matplotlib.rcParams), pyplot.get_fignums()), new()
    assert plot(ax) is ax
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == before
    colours = [line.get_color() for line in ax.lines] + [patch.get_facecolor() for patch in ax.patches]
    assert {np.ptp(to_rgb(colour)) for colour in colours} == {0}
    with pytest.raises(ph.InputTypeError, match="Axes"):
        plot(ax.figure)


def test_a_new_figure_holds_all_its_text(plot):
    matplotlib.use("agg")
    figure = plot().figure
    pyplot.close(figure)
    figure.savefig(io.BytesIO(), format="raw")  # This would fail if a label were read as mathematics.
    drawn = figure.get_tightbbox()
    assert min(drawn.min) >= 0
    assert (drawn.max <= figure.get_size_inches()).all()


def test_times_are_drawn_and_every_model_is_accounted_for(result):
    ax = result.plot_time(new())
    level, *points = marks(ax)
    timed = result.table.loc[[HIDDEN, MATH], ["fit_seconds", "log_loss"]]
    assert [point.get_xydata()[0].tolist() for point in points] == timed.to_numpy().tolist()
    assert list(level.get_ydata()) == [result.truth_log_loss] * 2
    assert len({line.get_marker() for line in marks(ax)}) == 3
    assert legend(ax)[0].endswith("rank=3\n(came fitted)")
    assert legend(ax)[1:] == [HIDDEN, MATH, "certain (infinite loss)", "broken (failed)", "truth"]


def test_a_curve_has_means_and_ranges(curve):
    ax = curve.plot(new())
    losses = curve.table[curve.table["model"] == MATH].groupby("size")["log_loss"]
    assert marks(ax)[0].get_xydata() == pytest.approx(losses.mean().reset_index().to_numpy())
    spans = np.array(ax.collections[0].get_segments())[:, :, 1]
    assert spans == pytest.approx(losses.agg(["min", "max"]).to_numpy())


def test_one_infinite_repeat_leaves_a_hole_in_a_curve(curve):
    table = curve.table.copy()
    table.loc[0, "log_loss"] = np.inf
    ax = replace(curve, table=table).plot(new())
    assert list(np.isnan(marks(ax)[0].get_ydata())) == [True, False]
    assert legend(ax)[0] == f"{MATH} (infinite loss in 1 of 4)"


def test_nothing_to_draw_is_said(data):
    broken = [ph.NGram(-1)]
    for plot in ph.compare(broken, data).plot_time, ph.learning_curve(broken, data, sizes=[2]).plot:
        assert [text.get_text() for text in plot(new()).texts] == ["no finite loss"]
    constant = ph.PSRF(ph.state.Constant()).fit(["aaaa"] * 5)
    assert "nothing" in ph.plot_spectrum(constant, new()).texts[0].get_text()
    assert "no relevant" in ph.plot_relevance(constant, new()).texts[0].get_text()


def test_the_spectrum_counts_the_constant_and_f_towards_the_rank(psrf):
    ax = ph.plot_spectrum(psrf, new())
    kept, left_out = marks(ax)
    assert (list(kept.get_xdata()), left_out.get_xdata()[0]) == ([3, 4], 5)
    assert [*kept.get_ydata(), *left_out.get_ydata()] == list(psrf.singular_values_)
    assert legend(ax) == ["constant and f", "kept", "left out", "rank 4"]


def test_other_spectra_begin_at_one(data):
    for source in ph.HankelOracle(HMM), ph.PSR(2, method="svd").fit(data):
        ax = ph.plot_spectrum(source, new())
        assert (list(marks(ax)[0].get_xdata()), ax.lines[-1].get_xdata()[0]) == ([1, 2], 2.5)


def test_rounding_error_stays_within_the_spectrum():
    twins = ph.HMM([0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]], [[0.4, 0.6], [0.4, 0.6]])
    ax = ph.plot_spectrum(ph.HankelOracle(twins), new())
    assert ax.get_yscale() == "symlog"
    assert ax.get_ylim()[0] <= marks(ax)[1].get_ydata().min() < 1e-12


def test_relevant_directions_are_solid(psrf):
    found = ph.HankelOracle(HMM).relevance(ph.state.LastSymbols(1))
    for source, values in (psrf, psrf.relevance_), (found, found.cosines):
        bars = ph.plot_relevance(source, new()).patches
        assert [bar.get_width() for bar in bars] == list(values)
        assert [bar.get_fill() for bar in bars] == [True] + [False] * max(len(values) - 1, 1)


class Clue(ph.state.StateFunction):
    """Whether the last symbol is 2, in tiny units, between two large entries that say little."""

    def initial(self):
        return 0, None

    def update(self, state, symbol):
        return state[0] + 1, symbol

    def value(self, state):
        return [1e3 * (state[0] % 3 == 1), 1e-3 * (state[1] == 2), 1e3 * (state[0] % 3 == 2)]

    def names(self):
        return ["first", MATH, "second"]


@pytest.mark.parametrize("method", ["whitened", "svd"])
def test_a_learner_names_a_direction_by_its_weightiest_entry_in_any_units(data, method):
    learner = ph.PSRF(Clue(), rank=2, method=method, history_length=2, test_length=2).fit(data)
    assert ph.plot_relevance(learner, new()).texts[0].get_text() == f"[{MATH}]"


def test_exactly_relevant_directions_are_named_by_their_own_entries(data):
    f = ph.state.Predictions(HMM, [[0], [2]])
    ax = ph.plot_relevance(ph.HankelOracle(HMM).relevance(Clue() + f), new())
    assert [text.get_text() for text in ax.texts] == [f"[{name}]" for name in f.bind(data).names()]


def test_angles_name_the_entry_that_predicts():
    long = HMM.sample(3, length=3000, random_state=0)
    f = Clue() + ph.state.Predictions(HMM, [[0], [2]])
    learner = ph.PSRF(f, rank=2, n_relevant=2, method="angles", history_length=2, test_length=1)
    texts = ph.plot_relevance(learner.fit(long), new()).texts
    assert [text.get_text()[:3] for text in texts] == ["[P("] * 2


def test_surprise_marks_gaps_and_the_impossible():
    ax = ph.plot_surprise(COIN, [MATH, " ", None, HIDDEN], new())
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([np.log(4 / 3), np.log(4), 0, 0])
    assert [label.get_text() for label in ax.get_xticklabels()] == [MATH, "' '", "", HIDDEN]
    places = [list(line.get_xdata()) for line in ax.lines]
    assert dict(zip(legend(ax), places, strict=True)) == {"impossible": [3], "not observed": [2]}


def test_blocks_of_a_long_sequence_keep_its_peak_and_do_not_count_gaps():
    ax = ph.plot_surprise(COIN, [MATH, None, " "] + [MATH] * 997, new())
    highest, means = (patch.get_data().values for patch in ax.patches)
    assert highest == pytest.approx([np.log(4)] + [np.log(4 / 3)] * 333)
    assert means == pytest.approx([np.log(16 / 3) / 2] + [np.log(4 / 3)] * 333)


@given(st.text())
def test_any_name_becomes_two_short_visible_lines_at_most(name):
    for lines in model_label(name).split("\n"), model_label(name * 30).split("\n"):
        assert len(lines) <= 2
        assert all(0 < len(line) <= 32 and line.isprintable() for line in lines)


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: ph.plot_spectrum(ph.PSR()), ph.NotFittedError, "fit"),
        (lambda: ph.plot_spectrum(HMM), ph.InputTypeError, "HankelOracle"),
        (lambda: ph.plot_spectrum(ph.PSR().fit_oracle(ph.HankelOracle(HMM))), ph.InputError, "oracle itself"),
        (lambda: ph.plot_relevance(ph.PSR()), ph.InputTypeError, "PSRF"),
        (lambda: ph.plot_surprise(ph.PSR(), [0]), ph.NotFittedError, "fit"),
        (lambda: ph.plot_surprise(HMM, []), ph.InputError, "empty"),
        (lambda: ph.plot_surprise(HMM, [7]), ph.UnknownSymbolError, "7"),
        (lambda: ph.plot_surprise(HMM, HMM.sample(2, length=3)), ph.InputError, "one sequence"),
    ],
)
def test_bad_input_is_refused_before_a_figure_opens(draw, error, message):
    before = pyplot.get_fignums()
    with pytest.raises(error, match=message):
        draw()
    assert pyplot.get_fignums() == before


def test_surprise_has_a_bar_for_the_end_unless_the_case_is_open():
    model = ph.NGram(3, terminates=True).fit(["abc"] * 50)
    ax = ph.plot_surprise(model, "ab", new())
    heights = [bar.get_height() for bar in ax.patches]
    assert np.argmax(heights) == 2
    assert sum(heights) == pytest.approx(-model.score(["ab"]))
    assert ax.get_xticklabels()[-1].get_text() == "<end>"
    assert len(ph.plot_surprise(model, ph.as_sequences(["ab"]).with_terminates(False), new()).patches) == 2


@pytest.mark.parametrize(("refine", "reason"), [(True, "read-out alone"), (False, "no term")])
def test_relevance_says_why_an_automatic_f_has_no_directions(refine, reason):
    with pytest.raises(ph.InputError, match=reason):
        ph.plot_relevance(ph.PSRF(refine=refine).fit(np.random.default_rng(0).integers(2, size=(30, 9))))
