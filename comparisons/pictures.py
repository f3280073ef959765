"""Draw the pictures in docs/images, from generated data.

In the comparisons the truth is a random HMM of 10 states and 20 symbols, as in Section 6.1 of the PSR-f
paper. hmmlearn is told the number of states; our learners choose their own size. Run it on a quiet machine:
one picture shows times.
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import psrf_hmm as ph
from common import em_settings, prepared

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
LENGTH = 5


def new_axes(width: float = 7.2, height: float = 3.6) -> Axes:
    return Figure((width, height), layout="constrained").subplots()


def name_in_place(ax: Axes, table: pd.DataFrame, truth_log_loss: float) -> None:
    """Swap the legend for a name above each mark, which suits a few marks that lie well apart."""
    ax.get_legend().remove()
    above = {"textcoords": "offset points", "xytext": (0, 11), "ha": "center"}
    for row in table.itertuples():
        ax.annotate(row.Index, (row.fit_seconds, row.log_loss), **above)
    ax.annotate(
        "the true model", (0, truth_log_loss), (4, 3), ax.get_yaxis_transform(), "offset points", color="0.35"
    )
    ax.margins(y=0.1)
    left, right = ax.get_xlim()
    ax.set_xlim(min(left, table["fit_seconds"].min() / 2), max(right, table["fit_seconds"].max() * 4))


def pictures(quick: bool) -> Iterator[tuple[str, Axes]]:
    truth = ph.datasets.random_hmm(random_state=0)
    n_sequences = 100 if quick else 1000
    train = truth.sample(n_sequences, length=LENGTH, random_state=1000)
    test = truth.sample(5 * n_sequences, length=LENGTH, random_state=2000)
    f = ph.state.Predictions(truth, ph.datasets.independent_tests(truth, 3))

    learners = {
        "PSR": ph.PSR(),
        "PSR, refined": ph.PSR(refine=not quick),
        "n-gram": ph.NGram(),
        "hmmlearn, 1 start": ph.HmmlearnEM(truth.n_states, **em_settings(1, quick)),
        "hmmlearn, 10 starts": ph.HmmlearnEM(truth.n_states, **em_settings(10, quick)),
    }
    if not quick:
        learners = {name: prepared(learner, 0) for name, learner in learners.items()}
    result = ph.compare(learners, train, test, truth)
    print(result)
    if result.table["error"].notna().any():
        raise SystemExit("A learner failed, so nothing was drawn.")
    ax = result.plot_time(new_axes(height=3.9))
    name_in_place(ax, result.table, result.truth_log_loss)
    ax.set_title(f"{n_sequences:,} sequences of {LENGTH} symbols from a {truth.n_states}-state HMM", size=10)
    yield "loss-against-time", ax
    yield "comparison", result.plot(new_axes(height=3))

    growing = {"PSR": ph.PSR(), "PSR-f": ph.PSRF(f), "n-gram": ph.NGram()}
    sizes = [30, 100] if quick else [30, 100, 300, 1000]
    curve = ph.learning_curve(growing, train, test, truth, sizes=sizes, repeats=1 if quick else 5)
    yield "learning-curve", curve.plot(new_axes())

    psr = ph.PSR(truth.n_states).fit(truth.sample(n_sequences, length=100, random_state=3000))
    yield "spectrum", ph.plot_spectrum(psr, new_axes(height=3))
    found = ph.HankelOracle(truth).relevance(f + ph.state.RunLength(4))
    yield "relevance", ph.plot_relevance(found, new_axes(height=4.4))
    text = ph.NGram().fit(
        map(list, ["the cat sat on the mat", "the rat sat on the hat", "a cat ate the rat"])
    )
    yield "surprise", ph.plot_surprise(text, "the cat sat on the hen", new_axes(height=2.6))


def state_pictures(quick: bool) -> Iterator[tuple[str, Axes]]:
    careers = ph.HMM(
        [0.7, 0.25, 0, 0.05],
        [[0.93, 0.04, 0.02, 0.01], [0, 0.91, 0.07, 0.02], [0, 0.003, 0.985, 0.012], [0, 0.04, 0.05, 0.91]],
        [
            [0.6, 0.37, 0.01, 0.02, 0, 0],
            [0, 0.1, 0.8, 0.1, 0, 0],
            [0, 0, 0.02, 0.18, 0.8, 0],
            [0, 0, 0.05, 0.1, 0, 0.85],
        ],
        ["school", "college", "course", "part-time", "full-time", "no job"],
        states=["studying", "training", "working", "looking"],
    )
    yield "hmm", ph.plot_hmm(careers)
    people = careers.sample(50 if quick else 400, length=72, random_state=0)
    yield "states-across", ph.plot_states(careers, people)

    machine = ph.VectorHMM(
        [1, 0, 0],
        [[0.97, 0.03, 0], [0.015, 0.965, 0.02], [0.04, 0.02, 0.94]],
        [
            {"kind": "gaussian", "means": [[40], [55], [63]], "covariances": [16, 25, 49]},
            {"kind": "poisson", "rates": [[0.2], [1], [4]]},
        ],
        columns=["temperature", "alarms"],
        states=["idle", "running", "strained"],
    )
    yield "states-along", ph.plot_states(machine, machine.sample(400, random_state=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, whose pictures are thrown away")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) if quick else IMAGES
        folder.mkdir(exist_ok=True)
        for name, ax in chain(pictures(quick), state_pictures(quick)):
            ax.figure.savefig(folder / f"{name}.png", dpi=120)
            print(f"Drew {name}.png")


if __name__ == "__main__":
    main()
