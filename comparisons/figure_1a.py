"""Figure 1a of the PSR-f paper: excess log-loss on synthetic HMMs, by model rank (Section 6.1).

Each trial draws an HMM of 10 states and 20 symbols for each topology. For the curve dummy-0, f is that
HMM's exact prediction of three independent tests. For dummy-3, f also has three predictions of an unrelated
HMM. The number d of directions of f is chosen by 3-fold cross-validation. EM, which is not in the paper,
runs with no f and with that of dummy-0, and chooses its own size. docs/paper.md has the results.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import psrf_hmm as ph
from figures import (
    DEFAULT,
    FLOORS,
    N_TEST,
    Design,
    Result,
    Tuning,
    curves_of,
    draw_curves,
    extra_learners,
    figure_parser,
    print_results,
    run_trials,
    save_picture,
    sizes_at,
)
from psrf_hmm.hankel.counted.windows import WindowShape

TOPOLOGIES, SIZES, RANKS = ("rand", "ring"), (500, 1000, 2000), (4, 6, 8, 10)
LENGTH, N_FOLDS = 5, 3
DESIGN = Design(WindowShape(history=2, test=2, prefixes=True), shortest_history=1)


def three_predictions(hmm: ph.HMM, rng: np.random.Generator) -> ph.StateFunction:
    return ph.state.Predictions(hmm, ph.datasets.independent_tests(hmm, 3, rng))


def trial(seed: int, options: argparse.Namespace) -> Iterator[Result]:
    for topology in TOPOLOGIES:
        rng = np.random.default_rng([seed, TOPOLOGIES.index(topology)])
        truth = ph.datasets.random_hmm(topology=topology, random_state=rng)
        relevant = three_predictions(truth, rng)
        irrelevant = three_predictions(ph.datasets.random_hmm(20, n_emissions=20, random_state=rng), rng)
        test = truth.sample(N_TEST, length=LENGTH, random_state=rng)
        least = truth.log_loss(test)
        for size in (200,) if options.quick else SIZES:
            panel = f"{topology.upper()}, {size:,} sequences"
            train = truth.sample(size, length=LENGTH, random_state=rng)
            dummy_0, dummy_3 = (
                Tuning(partial(DESIGN.solver, f=f, max_rank=max(RANKS)), train, N_FOLDS, f)
                for f in (relevant.bind(train), (relevant + irrelevant).bind(train))
            )
            for curve, tuning, width in (
                ("PSR", dummy_0, 0),
                ("dummy-0", dummy_0, 3),
                ("dummy-3", dummy_3, 6),
            ):
                for rank in RANKS:
                    for repair in FLOORS:
                        model = tuning.best(sizes_at([rank], width), repair)
                        yield Result(panel, curve, rank, model.log_loss(test) - least, repair)
            others = {"f-only": ph.FOnly(relevant)} | extra_learners(relevant, 10, seed, options)
            if seed - options.seed < options.em_trials:
                for curve, f in (("EM", None), ("EM with f", relevant)):
                    others[curve] = ph.BaumWelch(transition_f=f, emission_f=f, n_jobs=1, random_state=seed)
            for curve, learner in others.items():
                yield Result(panel, curve, None, learner.fit(train).log_loss(test) - least)


def draw(results: pd.DataFrame) -> Figure:
    figure = Figure((9, 6), layout="constrained")
    axes = figure.subplots(len(TOPOLOGIES), results["panel"].nunique() // 2, sharex=True, sharey=True)
    for ax, panel in zip(axes.flat, results["panel"].unique(), strict=True):
        draw_curves(ax, curves_of(results, panel), ["PSR", "dummy-0", "dummy-3", "f-only"])
        ax.set(title=panel, xlabel="model rank", ylabel="excess log-loss (nats per symbol)")
        ax.label_outer()
    return figure


def main() -> None:
    parser = figure_parser(__doc__, hmmlearn_trials=4)
    parser.add_argument(
        "--em-trials", type=int, default=10, metavar="N", help="trials that our EM joins (10)"
    )
    options = parser.parse_args()
    results = run_trials(partial(trial, options=options), "1a", options)
    gaps = [("dummy-0", "PSR"), ("dummy-3", "PSR"), ("dummy-3", "dummy-0"), ("dummy-0", "f-only")]
    gaps += [("EM with f", DEFAULT), ("EM with f", "EM")] * (options.em_trials > 0)
    print_results(results, "excess log-loss in nats per symbol", "rank", gaps)
    save_picture(draw(results), "1a", options)


if __name__ == "__main__":
    main()
