"""Measure VectorBaumWelch beside hmmlearn and pomegranate, in CPU time on one thread.

Our times are those of public calls, so they include reading the data. The script fails if answers disagree,
and not if a target is missed.
"""

import logging
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from hmmlearn.hmm import GaussianHMM
from threadpoolctl import threadpool_limits

import psrf_hmm as ph
from common import DEFAULT_DATA, base_parser, find_data, mean_and_interval, print_machine, print_table
from speed_sections.bench import QUICK_SHRINKAGE, SHAPES, Bench, Timed, check_agreement, duration

SPEED_TARGETS = (80, 15, 8)
N_UPDATES = 50
BATCH_ROWS = 2**14  # Larger batches only miss the cache.
MARKS = "GM12878_chr11_binary.txt.gz"
PIECE = 200  # pomegranate is fast only on batches, so it gets the marks in pieces of this length.


def random_hmm(rng: np.random.Generator, k: int, d: int, stay: float = 0.0) -> ph.VectorHMM:
    """Return a model whose means are about as far apart as its states are wide."""
    transitions = stay * np.eye(k) + (1 - stay) * rng.dirichlet(np.full(k, 0.5), k)
    channel = {"means": rng.normal(size=(k, d)), "covariances": rng.uniform(0.5, 1.5, (k, d))}
    return ph.VectorHMM(np.full(k, 1 / k), transitions, {"kind": "gaussian", **channel})


def hmmlearn_update(start: ph.VectorHMM, X: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    model = GaussianHMM(start.n_states, n_iter=1, init_params="", covars_prior=0, implementation="scaling")
    model.startprob_, model.transmat_ = start.start, start.transitions
    model.means_, model.covars_ = start.means.copy(), start.channels[0].covariances
    return model.fit(X, lengths).means_


def pomegranate_update(model: Any, sequences: Any) -> float:
    """Make one update, and return the log-likelihood before it."""
    batches = sequences.split(max(BATCH_ROWS * 8 // sequences.shape[1], 1))
    total = sum(float(model.summarize(batch).sum()) for batch in batches)
    model.from_summaries()
    return total


def pomegranate_model(start: np.ndarray, transitions: np.ndarray, states: list[Any]) -> Any:
    import torch
    from pomegranate.hmm import DenseHMM

    torch.set_num_threads(1)
    chain = {"edges": transitions, "starts": start, "ends": np.full(len(start), 1e-3)}
    return DenseHMM(states, check_data=False, **{name: np.float32(part) for name, part in chain.items()})


def pomegranate_gaussian_update(start: ph.VectorHMM, sequences: np.ndarray) -> np.ndarray:
    import torch
    from pomegranate.distributions import Normal

    pairs = zip(np.float32(start.means), np.float32(start.channels[0].covariances), strict=True)
    states = [Normal(*pair, covariance_type="diag", check_data=False) for pair in pairs]
    pomegranate_update(
        pomegranate_model(start.start, start.transitions, states), torch.tensor(sequences).float()
    )
    return np.array([state.means.numpy() for state in states])


def iteration(bench: Bench) -> None:
    rng = np.random.default_rng(bench.options.seed)
    truth, start, rows = random_hmm(rng, 10, 4), random_hmm(rng, 10, 4), []
    for (n, length), target in zip(SHAPES, SPEED_TARGETS, strict=True):
        if bench.quick:
            n, length = (n // QUICK_SHRINKAGE, length) if n > 1 else (1, length // QUICK_SHRINKAGE)
        X, lengths = truth.sample(n * length, random_state=rng), np.full(n, length)
        learner = ph.VectorBaumWelch(init=start, max_iter=1, tol=0, prior=1)
        means = learner.fit(X, lengths).means
        ours = bench.time(partial(learner.set_params(max_iter=N_UPDATES).fit, X, lengths), N_UPDATES)
        hmmlearn, pomegranate = bench.time(partial(hmmlearn_update, start, X, lengths)), None
        check_agreement("hmmlearn's means", means, hmmlearn.answer, 1e-9)
        if bench.with_pomegranate and n > 1 and not bench.quick:
            pomegranate = bench.time(partial(pomegranate_gaussian_update, start, X.reshape(n, length, -1)))
            check_agreement("pomegranate's means", means, pomegranate.answer, 1e-2)
        ratio = min(peer.seconds for peer in (hmmlearn, pomegranate) if peer) / ours.seconds
        shape, times = f"{n:,} × {length:,}", map(duration, (ours, hmmlearn, pomegranate))
        rows.append([shape, *times, *bench.verdict(f"an iteration on {shape}", ratio, target)])
    print_table(
        f"One EM iteration: 10 states, 4 diagonal Gaussian columns. Ours is a fit of {N_UPDATES}, divided.",
        ["data", "ours", "hmmlearn", "pomegranate", "ratio", "target", ""],
        rows,
    )


def once(work: Any, *arguments: Any) -> Timed:
    began = time.process_time()
    answer = work(*arguments)
    return Timed(time.process_time() - began, answer)


def best_of_hmmlearn(k: int, X: np.ndarray, n_starts: int, n_iter: int) -> GaussianHMM:
    models = (
        GaussianHMM(k, n_iter=n_iter, implementation="scaling", random_state=n) for n in range(n_starts)
    )
    return max((model.fit(X) for model in models), key=lambda model: model.score(X))


def overlapping(bench: Bench) -> None:
    n_models, n_starts, n_iter = (2, 2, 3) if bench.quick else (20, 10, 100)
    ph.VectorBaumWelch(2).fit(np.arange(50.0))  # Compiling is not timed.
    trials = []
    for trial in range(n_models):
        rng = np.random.default_rng(bench.options.seed + trial)
        truth = random_hmm(rng, 3 + trial % 6, 2 + trial % 3, stay=rng.uniform(0.5, 0.95))
        train, test = (truth.sample(n, random_state=rng) for n in (3000, 10_000))
        ours = once(ph.VectorBaumWelch(truth.n_states).fit, train)
        theirs = once(best_of_hmmlearn, truth.n_states, train, n_starts, n_iter)
        losses = [(truth.score(test) - fit.answer.score(test)) / len(test) for fit in (ours, theirs)]
        trials.append([*losses, ours.seconds, theirs.seconds])
    our_losses, their_losses, our_times, their_times = np.transpose(trials)
    gains = their_losses - our_losses
    print_table(
        f"{n_models} HMMs of 3 to 8 overlapping states, 3,000 steps each. hmmlearn is the best of {n_starts} "
        f"starts. Ours is the likelier on {np.count_nonzero(gains > 0)}.",
        ["", "ours", "hmmlearn", "gain or ratio", "target", ""],
        [
            [
                "held-out nats a step above the truth",
                *map(mean_and_interval, (our_losses, their_losses)),
                *bench.verdict("held-out likelihood", gains.mean(), 0),
            ],
            [
                "seconds in all",
                *(f"{times.sum():.2f}" for times in (our_times, their_times)),
                *bench.verdict("time on overlapping states", their_times.sum() / our_times.sum(), 20),
            ],
        ],
    )


def response_times(bench: Bench) -> None:
    path = find_data(bench.options.data, "speed.csv", "the data set `speed` of the R package depmixS4")
    if path is None:
        return
    series, rows = [part for _, part in pd.read_csv(path).groupby("series")], []
    for kinds, best in (
        ({"rt": "gaussian"}, -84.3417),
        ({"rt": "gaussian", "corr": "categorical"}, -296.1078),
    ):
        found, name = ph.VectorBaumWelch(2, kinds, prior=1).fit(series).score(series), " and ".join(kinds)
        rows.append([name, f"{found:.4f}", f"{best}", *bench.verdict(name, abs(best - found), 1e-3, True)])
    print_table(
        "Response times: two states, no priors",
        ["columns", "log-likelihood", "largest known", "difference", "target", ""],
        rows,
    )


def read_marks(path: Path, quick: bool) -> np.ndarray:
    return pd.read_csv(path, sep="\t", skiprows=1, nrows=4000 if quick else None, dtype=np.int8).to_numpy()


def fit_marks(path: Path, quick: bool) -> tuple[float, float, float]:
    """Return the seconds, log-likelihood and gigabytes of a fit. It needs a process of its own."""
    marks = read_marks(path, quick)
    ph.VectorBaumWelch(2, "bernoulli").fit(marks[:100])  # Compiling is not timed.
    fit = once(ph.VectorBaumWelch(10, "bernoulli").fit, marks)
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss would include the parent's memory.
        peak = 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return fit.seconds, fit.answer.score(marks), peak / 1e9


def pomegranate_on_marks(marks: np.ndarray, seconds: float, seed: int) -> tuple[float, int]:
    """Return the best log-likelihood of the whole data that restarts reach in this time, and the updates."""
    import torch
    from pomegranate.distributions import Bernoulli

    rng, deadline, best, n_updates = np.random.default_rng(seed), time.process_time() + seconds, -np.inf, 0
    pieces = torch.tensor(marks[: len(marks) // PIECE * PIECE]).float().reshape(-1, PIECE, marks.shape[1])
    marked = marks[marks.any(axis=1)]
    while time.process_time() < deadline:
        # One state starts quiet, and the others near rows that have marks.
        centres = np.vstack([np.full(marks.shape[1], 0.01), 0.1 + 0.6 * rng.choice(marked, 9)])
        states = [
            Bernoulli(np.float32(row * rng.uniform(0.8, 1.2, len(row))), check_data=False) for row in centres
        ]
        model, values = pomegranate_model(np.full(10, 0.1), 0.8 * np.eye(10) + 0.02, states), [-np.inf]
        while time.process_time() < deadline and (len(values) < 3 or abs(values[-1] - values[-2]) > 1):
            values.append(pomegranate_update(model, pieces))
            for state in states:  # At exactly 0 or 1 its log-probabilities become NaN.
                state.probs.clamp_(1e-7, 1 - 1e-7)
                state._reset_cache()
            model.ends.fill_(np.log(1e-3))  # It would learn from where the pieces were cut.
        start, moves = (np.exp(part.double().numpy()) for part in (model.starts, model.edges))
        channel = {"kind": "bernoulli", "probabilities": [state.probs.tolist() for state in states]}
        found = ph.VectorHMM(start / start.sum(), moves / moves.sum(axis=1, keepdims=True), channel)
        best, n_updates = max(best, found.score(marks)), n_updates + len(values) - 1
    return best, n_updates


def chromatin(bench: Bench) -> None:
    path = find_data(bench.options.data, MARKS, "ChromHMM, whose SAMPLEDATA_HG18 folder holds it")
    if path is None:
        return
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, value, gigabytes = pool.submit(fit_marks, path, bench.quick).result()
    rows = [
        ["seconds", *bench.verdict("time on the marks", seconds, 30, at_most=True)],
        ["gigabytes, of the whole process", *bench.verdict("memory on the marks", gigabytes, 1, True)],
        ["log-likelihood", f"{value:,.0f}", "", ""],
    ]
    if bench.with_pomegranate and not bench.quick:
        theirs, n_updates = pomegranate_on_marks(read_marks(path, False), 10 * seconds, bench.options.seed)
        name = f"gain over pomegranate's {n_updates} updates, in ten times as long"
        rows.append([name, *bench.verdict("likelihood of the marks", value - theirs, 0)])
    print_table("Chromatin marks: a fit of 10 Bernoulli states", ["", "ours", "target", ""], rows)


SECTIONS = {
    "iteration": iteration,
    "overlapping": overlapping,
    "response": response_times,
    "marks": chromatin,
}


def main() -> None:
    parser = base_parser(__doc__)
    parser.add_argument(
        "--sections",
        nargs="+",
        choices=SECTIONS,
        default=list(SECTIONS),
        metavar="NAME",
        help=f"from: {' '.join(SECTIONS)} (default: all)",
    )
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder of data files")
    parser.add_argument("--no-pomegranate", action="store_true", help="leave it out even if it is installed")
    options = parser.parse_args()
    print_machine(options, 1)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    bench = Bench(options, time.process_time)
    with threadpool_limits(1):
        for name in options.sections:
            SECTIONS[name](bench)
    if not options.quick:
        print(f"Targets missed: {'; '.join(bench.missed)}." if bench.missed else "No target was missed.")


if __name__ == "__main__":
    main()
