"""Published fits with covariates, lags and a stationary start, and the time that such fits take.

The first table counts the seeds on which a default search reaches each published log-likelihood to 0.01. The
second races our whole search against one start of statsmodels' MarkovRegression, in CPU time on one thread.
The third is what three covariates on the transitions add to an iteration of EM.
"""

import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import psrf_hmm as ph
from common import DEFAULT_DATA, base_parser, find_data, print_table
from psrf_hmm.state import Inputs, Lags

TOLERANCE = 0.01
SOURCES = {
    "fedfunds": "the fedfunds, ogap and inf of statsmodels' tests of regime switching",
    "speed": "the data set speed of the R package depmixS4",
    "psid": "the data set PSIDlong of the R package LMest",
    "earthquakes": "the counts of earthquakes in Zucchini and MacDonald's book",
    "elk": "the data set elk_data of the R package moveHMM",
    "dax": "the DAX of the R package fHMM, as daily log returns",
}
RATE = {"emissions": {"fedfunds": "gaussian"}, "covariance_type": "tied", "stationary_start": True}
RESPONSES = {"rt": "gaussian", "corr": "categorical"}
OUTCOMES = dict.fromkeys(["Y1Fertility", "Y2Employment"], "bernoulli")
COVARIATES = [
    "X1Race",
    "X2Age",
    "X3Age2",
    "X4Education",
    "X5Child1_2",
    "X6Child3_5",
    "X7Child6_13",
    "X8Child14",
    "X9Income",
]


class Published(NamedTuple):
    file: str
    log_likelihood: float
    n_states: int
    settings: dict[str, Any]
    first_row: int = 0

    def read(self, path: Path) -> tuple[pd.DataFrame, np.ndarray | None]:
        frame = pd.read_csv(path).iloc[self.first_row :]
        if self.file == "speed":
            frame["previous"] = frame.groupby("series")["Pacc"].shift()
        is_panel = self.file in ("speed", "psid", "elk")
        return frame, frame.groupby(frame.columns[0], sort=False).size().to_numpy() if is_panel else None

    def learner(self, seed: int) -> ph.VectorBaumWelch:
        return ph.VectorBaumWelch(self.n_states, prior=1, random_state=seed, **self.settings)


FITS = {
    "fedfunds": Published("fedfunds", -508.63592, 2, RATE),
    "fedfunds, a lag": Published("fedfunds", -264.71069, 2, RATE | {"emission_f": Lags(1)}),
    "fedfunds, inputs": Published(
        "fedfunds", -229.25614, 2, RATE | {"emission_f": Lags(1) + Inputs(["ogap", "inf"])}, first_row=3
    ),
    "fedfunds, 3 states": Published(
        "fedfunds", -182.27188, 3, RATE | {"emission_f": Lags(1) + Inputs(["ogap", "inf"])}, first_row=3
    ),
    "speed": Published("speed", -248.9722, 2, {"emissions": RESPONSES, "transition_f": ["previous"]}),
    "speed, same row": Published("speed", -247.8915, 2, {"emissions": RESPONSES, "transition_f": ["Pacc"]}),
    "psid": Published(
        "psid", -6782.13, 2, {"emissions": OUTCOMES, "transition_f": COVARIATES, "start_f": COVARIATES}
    ),
    "earthquakes": Published("earthquakes", -328.5275, 3, {"emissions": {"count": "poisson"}}),
    "earthquakes, stationary": Published(
        "earthquakes", -329.4603, 3, {"emissions": {"count": "poisson"}, "stationary_start": True}
    ),
    "elk": Published(
        "elk", -1887.446, 2, {"emissions": {"step": "gamma", "angle": "von_mises"}, "transition_f": ["water"]}
    ),
    "dax": Published(
        "dax", 17650.024, 3, {"emissions": {"logreturn": "student_t"}, "stationary_start": True}
    ),
}


def timed(*calls: Callable[[], Any], repeats: int) -> list[tuple[float, Any]]:
    """Return the least CPU time of each call and its result. The calls take turns."""
    found: list[tuple[float, Any]] = [(np.inf, None)] * len(calls)
    for _ in range(repeats):
        for place, call in enumerate(calls):
            began, result = time.process_time(), call()
            found[place] = min(found[place][0], time.process_time() - began), result
    return found


def reach(fit: Published, path: Path, seeds: range) -> dict[str, Any]:
    X = fit.read(path)
    runs = [timed(lambda seed=seed: fit.learner(seed).fit(*X), repeats=1)[0] for seed in seeds]
    scores = np.array([learner.score(*X) for _, learner in runs])
    return {
        "published": f"{fit.log_likelihood:.3f}",
        "best": f"{scores.max():.3f}",
        "worst": f"{scores.min():.3f}",
        "reached": f"{np.sum(scores > fit.log_likelihood - TOLERANCE)} of {len(seeds)}",
        "median ms": f"{1000 * np.median([seconds for seconds, _ in runs]):.0f}",
    }


def race(frame: pd.DataFrame, settings: dict[str, Any], repeats: int) -> dict[str, Any]:
    """Both take the first row as given if there is a lag, and have one variance and a stationary start."""
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    y, exog, f = frame["fedfunds"].to_numpy(), None, settings.get("emission_f")
    if f is not None:
        y, exog = y[1:], np.column_stack([y[:-1], frame[list(f._input_names())].to_numpy()[1:]])
    with warnings.catch_warnings(action="ignore"):
        (ours, learner), (theirs, result) = timed(
            lambda: ph.VectorBaumWelch(2, prior=1, **settings).fit(frame),
            lambda: MarkovRegression(y, 2, exog=exog).fit(cov_type="none"),
            repeats=repeats,
        )
    return {
        "ours ms": f"{1000 * ours:.0f}",
        "statsmodels ms": f"{1000 * theirs:.0f}",
        "ratio": f"{theirs / ours:.1f}",
        "our gain in nats": f"{learner.score(frame) - result.llf:z.4f}",
    }


def simulated(n_rows: int, seed: int) -> pd.DataFrame:
    """Return a switching autoregression on three inputs, which are also columns of the table."""
    rng = np.random.default_rng(seed)
    x, states = rng.normal(size=(n_rows, 3)), np.cumsum(rng.random(n_rows) < 0.05) % 2
    y = 2.0 * states + np.where(states, 1.0, -0.5) * x[:, 0] + rng.normal(size=n_rows)
    for step in range(1, n_rows):
        y[step] += (0.3, 0.7)[states[step]] * y[step - 1]
    return pd.DataFrame(x, columns=["a", "b", "c"]).assign(fedfunds=y)


def iteration_ms(frame: pd.DataFrame, transition_f: list[str] | None, repeats: int) -> float:
    """Time two numbers of updates from one start, so that reading the data cancels."""
    channel = {"kind": "gaussian", "means": [[0], [3], [6]], "covariances": [1, 1, 1]}
    init = ph.VectorHMM(np.full(3, 1 / 3), 0.1 + 0.7 * np.eye(3), channel, columns=["fedfunds"])

    def fit(n_iter: int) -> Callable[[], Any]:
        return lambda: ph.VectorBaumWelch(init=init, transition_f=transition_f, max_iter=n_iter, tol=0).fit(
            frame
        )

    (few, _), (many, _) = timed(fit(2), fit(22), repeats=repeats)
    return 1000 * (many - few) / 20


def show(title: str, rows: list[dict[str, str]]) -> None:
    print_table(title, list(rows[0]), [list(row.values()) for row in rows])


def main() -> None:
    parser = base_parser(__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder of data files")
    parser.add_argument(
        "--fits", nargs="*", choices=FITS, default=list(FITS), help="the published fits to try"
    )
    parser.add_argument("--no-times", action="store_true", help="leave out the last two tables")
    options = parser.parse_args()
    n_seeds, n_rows, repeats = (1, 2000, 1) if options.quick else (20, 100_000, 3)
    paths = {name: find_data(options.data, f"{name}.csv", source) for name, source in SOURCES.items()}
    fits = {name: FITS[name] for name in options.fits if paths[FITS[name].file]}
    seeds = range(options.seed, options.seed + n_seeds)
    if fits:
        show(
            "Published fits",
            [{"fit": name} | reach(fit, paths[fit.file], seeds) for name, fit in fits.items()],
        )
    if options.no_times:
        return
    frame = simulated(n_rows, options.seed)
    if find_spec("statsmodels"):
        rates = {
            name: fit
            for name, fit in FITS.items()
            if (fit.file, fit.n_states) == ("fedfunds", 2) and paths["fedfunds"]
        }
        rows = [
            {"data": name} | race(fit.read(paths["fedfunds"])[0], fit.settings, 3 * repeats)
            for name, fit in rates.items()
        ]
        settings = RATE | {"emission_f": Lags(1) + Inputs("a")}
        show(
            "Beside statsmodels",
            [*rows, {"data": f"{n_rows:,} simulated rows"} | race(frame, settings, min(repeats, 2))],
        )
    else:
        print("Skipped the race: statsmodels is not installed.\n")
    plain, driven = (iteration_ms(frame, f, repeats) for f in (None, ["a", "b", "c"]))
    times = {
        "plain ms": f"{plain:.2f}",
        "with covariates ms": f"{driven:.2f}",
        "ratio": f"{driven / plain:.1f}",
    }
    show("The cost of covariates", [{"an iteration": f"3 states, {n_rows:,} rows"} | times])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
