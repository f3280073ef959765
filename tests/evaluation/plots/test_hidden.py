import io
from itertools import combinations

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from scipy import stats

import psrf_hmm as ph
from psrf_hmm.evaluation.plots.graph import chance_text

MATH, HIDDEN = r"$\nonsense$", "_under"
ENDING = ph.HMM(
    [0.6, 0.4],
    [[0.7, 0.2], [0.15, 0.8]],
    [[0.7, 0.3, 0.0], [0.1, 0.3, 0.6]],
    [MATH, HIDDEN, "c"],
    ends=[0.1, 0.05],
    states=[HIDDEN, MATH],
)
SEEN = ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], np.eye(2), "ab")
MIXED = ph.VectorHMM(
    [0.5, 0.5],
    [[0.9, 0.1], [0.2, 0.8]],
    [
        {"kind": "gaussian", "means": [[0], [5]], "covariances": [1, 4]},
        {"kind": "poisson", "rates": [[1], [9]]},
        {"kind": "bernoulli", "probabilities": [[0.2], [0.7]]},
        {"kind": "categorical", "probabilities": [[0.9, 0.1], [0.4, 0.6]], "labels": [MATH, HIDDEN]},
    ],
    columns=[MATH, "count", HIDDEN, "kind"],
)


def new():
    return Figure().subplots()


def words(texts):
    return [text.get_text() for text in texts]


def note(ax):
    return " ".join(ax.texts[-1].get_text().split())


def boxes(ax):
    return [patch for patch in ax.patches if isinstance(patch, Rectangle)]


def arrows(ax, k):
    """The number on each arrow, by the names of the boxes at its tail and at its head."""
    names, found = words(ax.texts[:k]), {}
    curves = [patch for patch in ax.patches if isinstance(patch, FancyArrowPatch)]
    for curve, text in zip(curves, ax.texts[k:], strict=False):
        tail = [to_hex(box.get_facecolor()) for box in boxes(ax)].index(to_hex(curve.get_edgecolor()))
        found[names[tail], names[round(2 * text.get_position()[1]) - tail]] = float(text.get_text())
    return found


def filled(area):
    """The height of a filled area in each block, from its outline, which runs out and back."""
    outline = area.get_paths()[0].vertices[1:-1, 1]
    out, back = outline[: len(outline) // 2], outline[: len(outline) // 2 : -1]
    return abs(back - out)[::2]


def test_the_picture_has_the_numbers_of_the_model():
    graph, numbers, emissions = ph.plot_hmm(ENDING, new()).figure.axes
    assert arrows(graph, 2) == {(HIDDEN, MATH): 0.2, (MATH, HIDDEN): 0.15}
    assert words(numbers.get_xticklabels()) == ["start", "stay", "end", "share"]
    shares = [f"{share:.0%}" for share in ENDING.stationary]
    assert words(numbers.texts) == [".60", ".70", ".10", shares[0], ".40", ".80", ".05", shares[1]]
    assert words(emissions.get_xticklabels()) == [MATH, HIDDEN, "c"]
    assert emissions.images[0].get_array().tolist() == ENDING.emissions.tolist()


def test_a_sticky_chain_keeps_its_arrows_and_its_rows_follow_them():
    cycle = [0, 3, 1, 4, 2]
    moves = np.eye(5) * (1 - 1e-4)
    moves[cycle, np.roll(cycle, -1)] = 1e-4
    graph, numbers, emissions = ph.plot_hmm(ph.HMM(np.eye(5)[0], moves, np.eye(5)), new()).figure.axes
    assert arrows(graph, 5) == {
        (str(i), str(j)): 1e-4 for i, j in zip(cycle, np.roll(cycle, -1), strict=True)
    }
    assert words(graph.texts[:5]) == list(map(str, cycle))
    assert emissions.images[0].get_array().argmax(axis=1).tolist() == cycle
    assert words(numbers.texts[::3] + numbers.texts[1::3]) == ["1"] + ["0"] * 4 + [".9999"] * 5


def test_a_dense_chain_says_what_is_left_out_and_keeps_its_colours():
    moves = np.random.default_rng(0).dirichlet(np.full(20, 5), 20)
    hmm = ph.HMM(moves[0], moves, np.full((20, 2), 0.5))
    graph = ph.plot_hmm(hmm, new())
    drawn = {(int(i), int(j)): chance for (i, j), chance in arrows(graph, 20).items()}
    assert list(drawn.values()) == pytest.approx([hmm.transitions[move] for move in drawn], abs=0.005)
    assert {i for i, _ in drawn} == {j for _, j in drawn} == set(range(20))
    assert len(drawn) <= 44
    assert f"Not drawn: {380 - len(drawn)} of 380 moves" in note(graph)
    colours = [to_hex(box.get_facecolor()) for box in boxes(graph)]
    shades = ph.plot_states(hmm, [[0, 1], [1, 0]], ax=new()).images[0]
    assert colours == [to_hex(shades.to_rgba(int(name))) for name in words(graph.texts[:20])]
    assert len(set(colours)) == 20


def test_many_symbols_are_cut_to_the_likeliest():
    chances = np.full(5000, 0.2 / 4998)
    chances[[4000, 7]] = 0.5, 0.3
    emissions = ph.plot_hmm(ph.HMM([1], [[1]], [chances]), new()).figure.axes[2]
    assert words(emissions.texts)[:2] == ["4000\n.50", "7\n.30"]
    assert (words(emissions.texts)[-1], words(emissions.get_xticklabels())[-1]) == (".20", "4,994 others")


def test_every_kind_of_channel_is_drawn_as_it_is():
    normal, counts, kinds, flags = ph.plot_hmm(MIXED, new()).figure.axes[2:]
    for ax, means, spans in (normal, [0, 5], [[-2, 2], [1, 9]]), (counts, [1, 9], [[0, 3], [3, 15]]):
        assert np.array(ax.collections[0].get_segments())[:, :, 0].tolist() == spans
        assert ax.collections[1].get_offsets()[:, 0].tolist() == means
    assert kinds.images[0].get_array().tolist() == [[0.9, 0.1], [0.4, 0.6]]
    assert flags.images[0].get_array().tolist() == [[0.2], [0.7]]


def test_of_many_columns_those_that_tell_states_apart_are_drawn():
    means = np.outer([0, 1], np.arange(50) >= 14)
    hmm = ph.VectorHMM([1, 0], np.eye(2), {"kind": "bernoulli", "probabilities": 0.2 + 0.5 * means})
    graph, _, flags = ph.plot_hmm(hmm, new()).figure.axes
    assert words(flags.get_xticklabels()) == [f"column {place}" for place in range(14, 50)]
    assert "Of 50 columns, the 36" in note(graph)


def test_one_sequence_shows_its_posteriors_and_its_path():
    sequence = [MATH, HIDDEN, None, "c", "c"]
    path, lanes = ph.plot_states(ENDING, [sequence], ax=new()).figure.axes
    for state, area in enumerate(lanes.collections):
        assert filled(area) / 0.9 == pytest.approx(ENDING.posteriors([sequence])[:, state])
    assert filled(path.collections[1]).tolist() == ENDING.decode([sequence]).states.tolist()
    assert words(lanes.get_xticklabels()) == [MATH, HIDDEN, "", "c", "c"]


def test_a_long_sequence_is_drawn_in_blocks_that_lose_no_step():
    codes = np.zeros(60_001, int)
    codes[[250, -1]] = 1
    path, lanes = ph.plot_states(SEEN, ph.Sequences(codes, [0, len(codes)], "ab"), ax=new()).figure.axes
    expected = np.zeros(595)
    expected[[2, -1]] = 1 / 101, 1 / 7
    assert filled(path.collections[1]) == pytest.approx(expected)
    assert filled(lanes.collections[1]) / 0.9 == pytest.approx(expected)


def test_measurements_are_drawn_above_their_states():
    rows = MIXED.sample(12, random_state=0)
    rows.loc[3, :] = np.nan
    normal, _, kinds, flags, *_ = ph.plot_states(MIXED, rows, [5, 7], new()).figure.axes
    np.testing.assert_array_equal(normal.lines[0].get_ydata(), rows[MATH])
    np.testing.assert_array_equal(flags.images[0].get_array().filled(np.nan)[0], rows[HIDDEN])
    assert kinds.images[0].get_array()[0].tolist() == (rows["kind"] == MATH).tolist()
    assert normal.lines[1].get_xdata()[0] == 4.5


def test_many_sequences_are_sorted_with_their_ids():
    table = pd.DataFrame({"id": [MATH] * 3 + ["x"] * 2 + [HIDDEN] * 3, "symbol": list("bbaaaabb")})
    data = ph.read_sequences(table, id_column="id", symbol_column="symbol")
    rows, shares = ph.plot_states(SEEN, data, ax=new()).figure.axes
    assert words(rows.get_yticklabels()) == ["x", MATH, HIDDEN]
    assert rows.images[0].get_array().tolist() == [[0, 0, None], [1, 1, 0], [0, 1, 1]]
    assert filled(shares.collections[0]) == pytest.approx([2 / 3, 1 / 3, 1 / 2])
    assert shares.patches[0].get_data().values == pytest.approx([1, 1, 2 / 3])
    assert words(rows.get_legend().get_texts()) == ["0 (a)", "1 (b)", "not yet ended"]


def test_shares_count_the_sequences_that_have_no_row():
    rows, shares = ph.plot_states(SEEN, ["aa"] * 2999 + ["ab" * 50], ax=new()).figure.axes
    assert rows.images[0].get_array().shape == (1000, 2)
    assert filled(shares.collections[1]) == pytest.approx([0, 1 / 3000])
    assert "up to 100 steps" in note(shares)


def test_learners_and_hmmlearn_models_are_drawn_as_their_hmm():
    learner = ph.BaumWelch(2, init=SEEN, max_iter=1).fit(["aaabab"])
    assert arrows(ph.plot_hmm(learner, new()), 2) == arrows(ph.plot_hmm(learner.model_, new()), 2)
    peer = pytest.importorskip("hmmlearn.hmm").CategoricalHMM(2)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = SEEN.start, SEEN.transitions, SEEN.emissions
    drawn = ph.plot_states(peer, np.array([[1], [1], [0], [0]]), [2, 2], new())
    assert drawn.images[0].get_array().tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize(
    "plot",
    [lambda: ph.plot_hmm(MIXED), lambda: ph.plot_states(ENDING, [[MATH, "c"], [HIDDEN]])],
    ids=["hmm", "states"],
)
def test_a_new_figure_holds_its_text_and_changes_no_setting(plot):
    matplotlib.use("agg")
    before, figure = dict(matplotlib.rcParams), plot().figure
    pyplot.close(figure)
    figure.savefig(io.BytesIO(), format="raw", dpi=figure.dpi)  # This would fail on mathematics.
    texts = [text.get_window_extent() for ax in figure.axes for text in ax.texts if text.get_text().strip()]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in texts)
    assert not any(one.overlaps(other) for one, other in combinations(texts, 2))
    assert dict(matplotlib.rcParams) == before


@given(st.floats(1e-300, 1 - 1e-6))
def test_a_chance_is_never_rounded_to_0_or_1(chance):
    written = float(chance_text(chance))
    assert 0 < written < 1
    assert abs(written - chance) <= min(0.00501, 0.51 * chance, 0.51 * (1 - chance))


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: ph.plot_hmm(ph.BaumWelch(2)), ph.NotFittedError, "fit"),
        (lambda: ph.plot_hmm(ph.NGram(1).fit(["ab"])), ph.InputTypeError, "no hidden states.*to_hmm"),
        (lambda: ph.plot_hmm(ph.ControlledHMM([1], [[[1]]], [[[1]]])), ph.InputTypeError, "each action"),
        (lambda: ph.plot_hmm(ph.datasets.random_hmm(31, 2)), ph.InputError, "31 states"),
        (lambda: ph.plot_hmm(SEEN, Figure().add_axes((0, 0, 1, 1))), ph.InputError, "subplots"),
        (lambda: ph.plot_states(SEEN, [[]]), ph.InputError, "no step"),
        (lambda: ph.plot_states(ph.HMM([1], [[1]], [[1, 0]]), [[0, 0], [0, 1]]), ph.InputError, "Sequence 1"),
    ],
)
def test_bad_input_is_refused_before_a_figure_opens(draw, error, message):
    before = pyplot.get_fignums()
    with pytest.raises(error, match=message):
        draw()
    assert pyplot.get_fignums() == before


NORMAL = ph.VectorHMM(
    [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], {"kind": "gaussian", "means": [[0], [3]], "covariances": [1, 4]}
)


def test_a_long_dated_series_keeps_its_dates_and_its_extremes():
    days = pd.bdate_range("1980-01-01", periods=7001, name="day")
    values = pd.Series(NORMAL.sample(len(days), random_state=0)[:, 0], days)
    values.iloc[[2000, 2001, 2002, -1]] = np.nan, -25, 30, 20
    top, _, lanes = ph.plot_states(NORMAL, values, ax=new()).figure.axes
    drawn = dict(zip(top.lines[0].get_ydata(), top.lines[0].get_xdata(), strict=True))
    assert len(drawn) <= 1200
    assert [drawn[-25], drawn[30], drawn[20]] == date2num(days[[2001, 2002, -1]]).tolist()
    assert {"1988", "2000"} <= set(words(lanes.get_xticklabels()))
    assert lanes.get_xlabel() == "day"


def test_sequences_are_named_and_an_index_that_is_no_scale_labels_the_steps():
    quarters = pd.DataFrame({0: [0.0, 1, 4]}, ["1990Q1", "1990Q2", MATH])
    top, _, lanes = ph.plot_states(NORMAL, {HIDDEN: quarters, "b": quarters}, ax=new()).figure.axes
    assert [(text.get_text(), text.get_position()[0]) for text in top.texts] == [(HIDDEN, 1), ("b", 4)]
    assert words(lanes.get_xticklabels()) == [*quarters.index] * 2
    _, shares = ph.plot_states(NORMAL, [quarters[:2]] + [quarters] * 6, ax=new()).figure.axes
    assert words(shares.get_xticklabels()) == [*quarters.index]


def test_filtered_probabilities_use_no_later_step():
    rows = NORMAL.sample(30, random_state=0)
    _, path, lanes = ph.plot_states(NORMAL, rows, ax=new(), smoothed=False).figure.axes
    expected = np.array([NORMAL.posteriors(rows[: step + 1])[-1, 1] for step in range(30)])
    assert filled(lanes.collections[1]) / 0.9 == pytest.approx(expected)
    assert filled(path.collections[1]).tolist() == (expected > 0.5).tolist()


def test_the_fit_shows_weighted_densities_and_the_residuals():
    rows, lengths = NORMAL.sample(400, random_state=0), [150, 250]
    left, middle, right = ph.plot_fit(NORMAL, rows, lengths, new()).figure.axes
    grid, shares = left.lines[0].get_xdata(), NORMAL.posteriors(rows, lengths).mean(axis=0)
    densities = shares[:, None] * stats.norm.pdf(grid, [[0], [3]], [[1], [2]])
    drawn = np.array([line.get_ydata() for line in left.lines])
    assert drawn == pytest.approx(np.vstack([densities, densities.sum(axis=0)]), abs=1e-3)
    assert sum(bar.get_height() * bar.get_width() for bar in left.patches) == pytest.approx(1)
    z = NORMAL.residuals(rows, lengths)[:, 0]
    assert middle.lines[0].get_ydata() == pytest.approx(np.sort(z))
    products = np.delete((z - z.mean())[1:] * (z - z.mean())[:-1], 149)
    assert right.patches[0].get_height() == pytest.approx(products.mean() / z.var())


def test_the_fit_of_discrete_columns_shows_their_probabilities():
    rows = MIXED.sample(300, random_state=0)
    figure = ph.plot_fit(MIXED, rows, ax=new()).figure
    expected = MIXED.posteriors(rows).mean(axis=0) @ MIXED.channels[3].probabilities
    assert figure.axes[9].lines[-1].get_ydata() == pytest.approx(expected)
    assert words(figure.axes[9].get_xticklabels()) == [MATH, HIDDEN]
    with pytest.raises(ph.InputTypeError, match="plot_surprise"):
        ph.plot_fit(SEEN, "ab")
    with pytest.raises(ph.InputError, match="no value"):
        ph.plot_fit(NORMAL, [np.nan])
