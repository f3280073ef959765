"""How often the 95% intervals of ``estimates`` cover the truth, and their cost beside that of the fit.

Each data set is simulated anew, and fitted from default starts. A parameter without an interval counts as
missed. The start is left out, since these few sequences say little of it. Times are CPU time on one thread.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import psrf_hmm as ph
from common import base_parser, print_table

STICKY = [[0.9, 0.1], [0.2, 0.8]]
MOVES = {"transitions[0, 1]": 0.1, "transitions[1, 0]": 0.2}
EMISSIONS = np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])
Case = tuple[Any, Any, dict[str, float]]  # A learner, its data, and the true values.


def gaussian(seed: int) -> Case:
    channel = {"kind": "gaussian", "means": [[0], [3]], "covariances": [1, 2]}
    truth = {"means[0, 0]": 0, "means[1, 0]": 3, "covariances[0, 0]": 1, "covariances[1, 0]": 2}
    X = ph.VectorHMM([0.5, 0.5], STICKY, channel).sample(1000, random_state=seed)
    return ph.VectorBaumWelch(2), X, MOVES | truth


def symbols(seed: int) -> Case:
    truth = {f"emissions[{state}, {symbol}]": chance for (state, symbol), chance in np.ndenumerate(EMISSIONS)}
    return (
        ph.BaumWelch(2),
        ph.HMM([0.5, 0.5], STICKY, EMISSIONS).sample(1, 3000, random_state=seed),
        MOVES | truth,
    )


def covariate(seed: int) -> Case:
    rng = np.random.default_rng(seed)
    z, noise, states = rng.normal(size=1000), rng.logistic(size=1000), np.zeros(1000, int)
    for step in range(1, 1000):
        last = states[step - 1]
        states[step] = last ^ (noise[step] < -2 + (1, -0.5)[last] * z[step])
    truth = {"transition_coefficients[0, 1, z]": 1, "transition_coefficients[1, 0, z]": -0.5}
    return (
        ph.VectorBaumWelch(2, transition_f=["z"]),
        pd.DataFrame({"y": rng.normal(3 * states), "z": z}),
        truth,
    )


def coverage(case: Callable[[int], Case], prior: Any, seeds: range) -> list[str]:
    hits = []
    for seed in seeds:
        learner, X, truth = case(seed)
        table, values = learner.set_params(prior=prior).fit(X).estimates(X).loc[list(truth)], pd.Series(truth)
        hits.append((table.lower < values) & (values < table.upper))
    shares = np.mean(hits, axis=0)
    return [
        case.__name__,
        str(prior),
        *(f"{share:.1%}" for share in (shares.mean(), shares.min(), shares.max())),
    ]


def cost(name: str, learner: Any, X: Any) -> list[str]:
    times = []
    for _ in range(3):
        begun = time.process_time()
        learner.fit(X)
        fitted = time.process_time()
        learner.estimates(X)
        times.append((fitted - begun, time.process_time() - fitted))
    return [name, str(learner.n_parameters_), *(f"{1000 * least:.1f}" for least in np.min(times, axis=0))]


def main() -> None:
    options, cases = base_parser(__doc__).parse_args(), (gaussian, symbols, covariate)
    seeds = range(options.seed, options.seed + (5 if options.quick else 200))
    rows = (coverage(case, prior, seeds) for case in cases for prior in ("auto", 1))
    print_table(f"Coverage on {len(seeds)} data sets", ["model", "prior", "mean", "least", "most"], rows)
    rng, timed = np.random.default_rng(options.seed), [(case.__name__, *case(0)[:2]) for case in cases]
    chain = np.full(4, 0.25), 0.8 * np.eye(4) + 0.05
    rows_of = ph.VectorHMM(
        *chain, {"kind": "gaussian", "means": rng.normal(size=(4, 4)), "covariances": np.ones(4)}
    )
    timed.append(("4 Gaussian states", ph.VectorBaumWelch(4), rows_of.sample(5000, random_state=0)))
    symbols_of = ph.HMM(*chain, rng.dirichlet(np.ones(9), 4))
    timed.append(("4 states of symbols", ph.BaumWelch(4), symbols_of.sample(1, 5000, random_state=0)))
    print_table("Milliseconds", ["model", "parameters", "fit", "estimates"], (cost(*each) for each in timed))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
