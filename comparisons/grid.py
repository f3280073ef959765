"""Time everyday calls beside the faster of hmmlearn and pomegranate, on a grid of models and shapes of data.

Each figure is how many times as long the faster peer takes, on one thread. hmmlearn uses scaling, and
pomegranate takes batches without checking them. A time is the best of several calls, and includes reading
the input. That of an EM iteration is a whole fit from a given model, divided by its ten iterations. On large
data the peers make only one, to save time. The script fails if answers disagree, and not if a target is
missed.
"""

import argparse
import json
import logging
import time
from collections.abc import Callable
from copy import copy
from functools import cache, partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import psrf_hmm as ph
from common import base_parser, print_machine, print_table
from psrf_hmm.drop_in import hmm as drop_in

STATES = 2, 4, 10, 30
# A Gaussian's name has its type of covariance and its number of columns.
EMISSIONS = "symbols", "poisson", "diag1", "diag4", "full4", "diag12", "full12", "mixture"
SHAPES = "1x500", "1x5000", "1x200000", "5000x20"
CALLS = "score", "predict", "predict_proba", "em"
INTERFACES = "classes", "drop-in"
CHAINS = "dense", "sticky", "periodic", "left-to-right"
# For the worst cell and for the geometric mean
SMALL, SMALL_TARGETS, LARGE, LARGE_TARGETS = 1000, (2, 4), 100_000, (4, 8)
N_SYMBOLS, N_COLUMNS, N_COMPONENTS, ITERATIONS = 20, 4, 2, 10
HMMLEARN_SEQUENCES = 200  # It takes sequences one by one, so its time for more is scaled up.
TRIAL_STEPS, FAR_SLOWER = 500, 3  # pomegranate is not run in full if so many steps show it so much slower.
BATCH_CELLS = 2**20  # Larger batches only miss the cache.
COMPARED = 2000  # numbers of each answer

Model = ph.HMM | ph.VectorHMM
Work = Callable[[], Any]


class Cell(NamedTuple):
    chain: str
    emissions: str
    states: int
    shape: str
    call: str

    def __str__(self) -> str:
        return f"{self.call}, {self.emissions}, {self.states} states, {self.chain}, {self.shape}"


def make_model(chain: str, emissions: str, k: int, length: int, seed: int) -> Model:
    """Return a model whose states overlap, so that no posterior is trivial."""
    rng, ahead = np.random.default_rng([seed, k]), np.arange(k) - np.arange(k)[:, None]
    period, dense = 5 if k % 5 == 0 else 2, rng.dirichlet(np.ones(k), k)
    moves = {
        "dense": dense + np.eye(k),
        "sticky": dense + 999 * np.eye(k),
        "periodic": dense * (ahead % period == 1),
        "left-to-right": (ahead == 0) + min(k / length, 1) * (ahead == 1),
    }[chain]
    start = np.eye(k)[0] if chain == "left-to-right" else rng.dirichlet(np.ones(k))
    moves /= moves.sum(axis=1, keepdims=True)
    if emissions == "symbols":
        return ph.HMM(start, moves, rng.dirichlet(np.ones(N_SYMBOLS), k))
    if emissions == "poisson":
        return ph.VectorHMM(start, moves, {"kind": "poisson", "rates": rng.uniform(1, 10, (k, N_COLUMNS))})
    if emissions == "mixture":
        size = k, N_COMPONENTS, N_COLUMNS
        channel = {
            "kind": "gaussian_mixture",
            "weights": rng.dirichlet(np.full(N_COMPONENTS, 5), k),
            "means": rng.normal(size=size),
            "covariances": rng.uniform(0.5, 1.5, (*size, 1)) * np.eye(N_COLUMNS),
            "covariance_type": "diag",
        }
        return ph.VectorHMM(start, moves, channel)
    d = int(emissions[4:])
    roots = rng.normal(size=(k, d, 4 * d)) / (4 * d) ** 0.5
    covariances = roots @ roots.mT if emissions.startswith("full") else rng.uniform(0.5, 1.5, (k, d))
    means = rng.normal(size=(k, d)) * 2 / d**0.5
    return ph.VectorHMM(start, moves, {"kind": "gaussian", "means": means, "covariances": covariances})


def make_case(cell: Cell, seed: int) -> tuple[Model, np.ndarray]:
    """Return a model and its samples, of shape (n_sequences, length, n_columns)."""
    n, length = map(int, cell.shape.split("x"))
    model = make_model(cell.chain, cell.emissions, cell.states, length, seed)
    if isinstance(model, ph.HMM):
        rows = model.sample(n, length, random_state=seed).codes
    elif cell.chain == "left-to-right":
        rows = np.array([model.sample(length, random_state=seed + number) for number in range(n)])
    else:
        rows = model.sample(n * length, random_state=seed)
    kind = np.int64 if cell.emissions in ("symbols", "poisson") else np.float64
    return model, rows.astype(kind).reshape(n, length, -1)


def stacked(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return hmmlearn's form of the data."""
    n, length, d = rows.shape
    return rows.reshape(-1, d), None if n == 1 else np.full(n, length)


def with_classes(call: str, model: Model, rows: np.ndarray, n_iter: int) -> Work:
    data = stacked(rows)
    if call == "em":
        kind = ph.BaumWelch if isinstance(model, ph.HMM) else ph.VectorBaumWelch
        return lambda: kind(init=model, max_iter=n_iter, tol=0, prior=1).fit(*data).transitions
    if call == "predict":
        return lambda: model.decode(*data).states
    return partial(model.score if call == "score" else model.posteriors, *data)


def with_hmmlearn(call: str, model: Model, rows: np.ndarray, n_iter: int, is_ours: bool = False) -> Work:
    peer = ph.to_hmmlearn(model).set_params(implementation="scaling", n_iter=n_iter, tol=-np.inf)
    parameters = {name: value for name, value in vars(peer).items() if isinstance(value, np.ndarray)}
    if is_ours:
        settings = peer.get_params()
        peer = getattr(drop_in, type(peer).__name__)(**settings)
        vars(peer).update(parameters, n_features=settings.get("n_features") or rows.shape[2])
    elif hasattr(peer, "n_mix"):  # It would run k-means, though it has every parameter.
        peer._init = lambda *_: (peer._init_covar_priors(), peer._fix_priors_shape())
    data = stacked(rows)
    if call != "em":
        return partial(getattr(peer, call), *data)

    def fit() -> np.ndarray:
        vars(peer).update({name: copy(value) for name, value in parameters.items()})
        return peer.fit(*data).transmat_

    return fit


def with_pomegranate(call: str, model: Model, rows: np.ndarray) -> Work:
    import torch

    torch.set_num_threads(1)
    peer, size = ph.to_pomegranate(model), max(BATCH_CELLS // (rows.shape[1] * model.n_states), 1)
    for part in peer.modules():
        part.check_data = torch.tensor(False)
    batches = torch.tensor(rows).split(size)
    name = {"score": "log_probability", "predict": "viterbi", "em": "summarize"}.get(call, call)
    return lambda: torch.cat(list(map(getattr(peer, name), batches))).numpy()  # EM is spared its M-step.


def best_time(work: Work, options: argparse.Namespace) -> tuple[float, Any]:
    """Return the least time of the calls that fit in ``--seconds``, and the answer."""
    clock, readings = time.process_time if options.cpu_time else time.perf_counter, []
    while not readings or sum(readings) < options.seconds:
        began = clock()
        answer = work()
        readings.append(clock() - began)
    return min(readings), answer


def thinned(answer: Any) -> np.ndarray:
    return np.ravel(answer)[:: np.size(answer) // COMPARED | 1]


def check(cell: Cell, who: str, answer: Any, expected: Any) -> None:
    """Paths may differ here and there, since they can tie. A row that EM never leaves is undefined."""
    differs = ~np.isclose(thinned(answer), expected, rtol=1e-6, atol=1e-6)
    if cell.call == "em":
        differs &= np.array(expected) > 0
    if differs.mean() > 0.05 * (cell.call == "predict"):
        raise SystemExit(f"{cell}: {differs.mean():.1%} of the answer of {who} is not hmmlearn's.")


def time_peers(cell: Cell, model: Model, rows: np.ndarray, options: argparse.Namespace) -> dict[str, Any]:
    """Return the faster peer and its time, and hmmlearn's answer for the sequences that it took."""
    some = rows[:HMMLEARN_SEQUENCES]
    n_iter = ITERATIONS if cell.call == "em" and len(rows) * rows.shape[1] < LARGE else 1
    seconds, answer = best_time(with_hmmlearn(cell.call, model, some, n_iter), options)
    answer = thinned(answer if n_iter == 1 else with_hmmlearn(cell.call, model, some, 1)())
    times = {"hmmlearn": seconds / n_iter * len(rows) / len(some)}
    if options.pomegranate:
        trial = rows[:, :TRIAL_STEPS]
        work, began = with_pomegranate(cell.call, model, trial), time.process_time()
        work()
        if (time.process_time() - began) * rows.size / trial.size < FAR_SLOWER * times["hmmlearn"]:
            times["pomegranate"], found = best_time(with_pomegranate(cell.call, model, rows), options)
            if cell.call != "em":
                found = found[: len(some)]
                check(cell, "pomegranate", found.sum() if cell.call == "score" else found, answer)
    peer = min(times, key=times.__getitem__)
    return {"peer": peer, "seconds": times[peer], "answer": answer.tolist()}


def time_ours(
    cell: Cell, interface: str, model: Model, rows: np.ndarray, expected: Any, options: argparse.Namespace
) -> float:
    build = with_classes if interface == "classes" else partial(with_hmmlearn, is_ours=True)
    check(cell, f"our {interface}", build(cell.call, model, rows[:HMMLEARN_SEQUENCES], 1)(), expected)
    n_iter = ITERATIONS if cell.call == "em" else 1
    return best_time(build(cell.call, model, rows, n_iter), options)[0] / n_iter


def measure(cells: list[Cell], options: argparse.Namespace) -> dict[tuple[str, Cell], float]:
    """Return the ratio of each interface in each cell."""
    ratios, path = {}, options.peer_times
    known = json.loads(path.read_text()) if path and path.exists() else {}
    case = cache(make_case)
    for cell in cells:
        if cell.call == options.calls[0]:
            case.cache_clear()
        model, rows = case(cell._replace(call=""), options.seed)
        if (key := f"{cell}, seed {options.seed}") not in known:
            known[key] = time_peers(cell, model, rows, options)
            if path:
                path.write_text(json.dumps(known))
        peer, theirs, expected = known[key].values()
        for interface in options.interfaces:
            try:
                ours = time_ours(cell, interface, model, rows, expected, options)
            except ValueError as error:  # As in hmmlearn, a state can collapse on so little data.
                print(f"Left out: {cell}, through our {interface}. {error}")
                continue
            ratios[interface, cell] = theirs / ours
            if options.each:
                times = f"{interface} {ours * 1e6:,.1f} µs, {peer} {theirs * 1e6:,.1f} µs"
                print(f"{theirs / ours:6.1f}  {cell}: {times}", flush=True)
    return ratios


def report(ratios: dict[tuple[str, Cell], float], options: argparse.Namespace) -> None:
    table = []
    for shape, interface in product(options.shapes, options.interfaces):
        own = {
            cell: ratio for (way, cell), ratio in ratios.items() if (way, cell.shape) == (interface, shape)
        }
        if not own:
            continue
        worst, mean = min(own, key=own.__getitem__), gmean(list(own.values()))
        n_rows = np.prod(list(map(int, shape.split("x"))))
        targets = SMALL_TARGETS if n_rows < SMALL else LARGE_TARGETS if n_rows >= LARGE else None
        verdict = ""
        if targets and not options.quick:
            is_met = own[worst] >= targets[0] and mean >= targets[1]
            verdict = f"{targets[0]}; {targets[1]}: {'met' if is_met else 'MISSED'}"
        by_call = ([ratio for cell, ratio in own.items() if cell.call == call] for call in options.calls)
        figures = [own[worst], mean, *(gmean(some or np.nan) for some in by_call)]
        where = str(worst).rpartition(",")[0]
        table.append([shape, interface, *(f"{figure:.1f}" for figure in figures), where, verdict])
    print_table(
        "How many times as long the faster peer takes. The means are geometric.",
        ["sequences x rows", "through", "worst", "mean", *options.calls, "the worst cell", "targets"],
        table,
    )


def main() -> None:
    parser = base_parser(__doc__, seed="of the models and the data")
    add = partial(parser.add_argument, nargs="+")
    add("--states", type=int, default=STATES)
    add("--emissions", choices=EMISSIONS, default=EMISSIONS)
    add("--shapes", default=SHAPES, help=f"sequences x rows (default: {' '.join(SHAPES)})")
    add("--calls", choices=CALLS, default=CALLS)
    add("--interfaces", choices=INTERFACES, default=INTERFACES)
    add("--chains", choices=CHAINS, default=CHAINS[:1], help="(default: dense)")
    parser.add_argument("--each", action="store_true", help="print every cell")
    parser.add_argument("--seconds", type=float, default=0.03, help="how long a short call is repeated")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--no-pomegranate", action="store_true", help="leave it out even if it is installed")
    parser.add_argument("--peer-times", type=Path, metavar="FILE", help="keep them here, for the next run")
    options = parser.parse_args()
    options.pomegranate = not options.no_pomegranate and find_spec("pomegranate") is not None
    if options.quick:
        options.states, options.shapes, options.seconds = options.states[:1], ["1x100", "20x10"], 0
    print_machine(options, 1)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # It logs warnings when data is small.
    axes = options.chains, options.emissions, options.states, options.shapes, options.calls
    with threadpool_limits(1):
        report(measure([Cell(*values) for values in product(*axes)], options), options)


if __name__ == "__main__":
    main()
