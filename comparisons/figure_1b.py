"""Figure 1b of the PSR-f paper: excess log-loss in aircraft identification, by sample size (Section 6.2).

f holds the running means of the foe signal and of the distance, and their squares. Training trajectories have
6 observations, the fewest that hold a history, a symbol and a test. Test trajectories have 3. The rank, from
1 to 20, and the number d of directions of f are chosen by 3-fold cross-validation. "In hindsight" instead
uses the rank with the lowest mean test loss at each size, which may be what the paper did.
docs/paper.md has the results.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import psrf_hmm as ph
from figures import (
    FLOORS,
    N_TEST,
    Design,
    Result,
    Tuning,
    curves_of,
    draw_curves,
    extra_learners,
    figure_parser,
    heads,
    print_results,
    run_trials,
    save_picture,
    sizes_at,
)
from psrf_hmm.hankel.counted.windows import WindowShape

PANEL, SIZES, RANKS = "Aircraft identification", (100, 200, 300, 400, 500), range(1, 21)
TRAIN_LENGTH, TEST_LENGTH, N_FOLDS, N_STATES = 6, 3, 3, 6
DESIGN = Design(WindowShape(history=3, test=2, prefixes=True), shortest_history=0)
AIRCRAFT = ph.datasets.aircraft_identification()


def reading(label: str) -> tuple[bool, int] | None:
    side, _, distance = label.partition("-")
    return (side == "foe", int(distance)) if distance else None


MEANS = ph.state.RunningMean({label: reading(label) for label in AIRCRAFT.alphabet_}, powers=(1, 2))


def trial(seed: int, options: argparse.Namespace) -> Iterator[Result]:
    rng = np.random.default_rng(seed)
    test = AIRCRAFT.sample(N_TEST, length=TEST_LENGTH, random_state=rng)
    least = AIRCRAFT.log_loss(test)
    f = (MEANS + ph.state.Constant() if options.constant else MEANS).bind(test[:0])
    ranks = RANKS[:4] if options.quick else RANKS
    for size in SIZES[:2] if options.quick else SIZES:
        train = AIRCRAFT.sample(size, length=TRAIN_LENGTH, random_state=rng)
        tuning = Tuning(partial(DESIGN.solver, f=f, max_rank=max(ranks)), train, N_FOLDS, f, TEST_LENGTH)
        for curve, width in (("PSR", 0), ("PSR-f", len(f(())))):
            for name, allowed in {curve: ranks, **{f"{curve} at rank {k}": [k] for k in ranks}}.items():
                for repair in FLOORS:
                    model = tuning.best(sizes_at(allowed, width), repair)
                    yield Result(PANEL, name, size, model.log_loss(test) - least, repair)
        # Like PSR and PSR-f, f-only learns only from the symbols that follow the histories in H.
        f_only = ph.FOnly(f).fit(heads(train, DESIGN.window.history + 1))
        yield Result(PANEL, "f-only", size, f_only.log_loss(test) - least)
        for curve, learner in extra_learners(f, N_STATES, seed, options).items():
            yield Result(PANEL, curve, size, learner.fit(train).log_loss(test) - least)


def with_hindsight(results: pd.DataFrame) -> pd.DataFrame:
    """Replace the curves of single ranks by the best of them at each size."""
    at_one_rank = results["curve"].str.contains(" at rank ")
    ranked, parts = results[at_one_rank], [results[~at_one_rank]]
    for (learner, *_), rows in ranked.groupby([ranked["curve"].str.split().str[0], "x", "repair"]):
        best = rows.groupby("curve")["value"].mean().idxmin()
        parts.append(rows[rows["curve"] == best].assign(curve=f"{learner} in hindsight"))
    return pd.concat(parts)


def draw(results: pd.DataFrame) -> Figure:
    figure = Figure((5.5, 4), layout="constrained")
    ax = figure.subplots()
    draw_curves(ax, curves_of(results, PANEL), ["PSR", "PSR-f", "f-only"])
    ax.set(title=PANEL, xlabel="training trajectories", ylabel="excess log-loss (nats per symbol)")
    ax.set_ylim(bottom=0)
    return figure


def main() -> None:
    parser = figure_parser(__doc__, hmmlearn_trials=10)
    parser.add_argument(
        "--constant", action="store_true", help="add to f a constant, which the paper's lacks"
    )
    options = parser.parse_args()
    name = "1b" + "-constant" * options.constant
    results = with_hindsight(run_trials(partial(trial, options=options), name, options))
    gaps = [("PSR-f", "PSR"), ("PSR-f", "f-only"), ("PSR-f in hindsight", "PSR in hindsight")]
    print_results(results, "excess log-loss in nats per symbol", "trajectories", gaps)
    save_picture(draw(results), name, options)


if __name__ == "__main__":
    main()
