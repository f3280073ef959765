"""Learn POMDPs from the log of a policy that reacts to the history, and test them under a uniform policy."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np

import psrf_hmm as ph
from common import DEFAULT_DATA, base_parser, find_data, mean_and_interval, print_machine, print_table
from psrf_hmm.models.controlled.conditioned import ConditionedModel
from psrf_hmm.sequences.actions import StepLabels
from psrf_hmm.sequences.attaching import as_pairs

N_EPISODES, N_TEST_EPISODES, N_STEPS, EXPLORATION = 5_000, 10_000, 10, 0.3

Fit = Callable[[ph.Sequences], ph.SequenceModel]


def tiger() -> ph.ControlledHMM:
    """Listening tells the tiger's door 85% of the time. Opening either door hides it anew."""
    even, hearing = np.full((2, 2), 0.5), [[0.85, 0.15], [0.15, 0.85]]
    return ph.ControlledHMM([0.5, 0.5], [np.eye(2), even, even], [hearing, even, even])


def random_pomdp(rng: np.random.Generator) -> ph.ControlledHMM:
    """Draw 6 states, 3 actions and 8 symbols, with Dirichlet(0.2) rows."""
    rows = [rng.dirichlet(np.full(width, 0.2), shape) for width, shape in ((6, ()), (6, (3, 6)), (8, (3, 6)))]
    return ph.ControlledHMM(*rows)


def log(world: ph.ControlledHMM, n: int, exploration: float, rng: np.random.Generator) -> ph.Sequences:
    """Run episodes under a policy with a random favourite action for each last two symbols."""

    def draw(rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        # Row i is shifted to the range from i to i + 1, so that one search serves all the episodes.
        width = rows.shape[-1]
        levels = np.minimum(rows.reshape(-1, width).cumsum(axis=1), 1.0)
        levels[:, -1] = 1.0
        levels += np.arange(len(levels))[:, None]
        return np.searchsorted(levels.ravel(), chosen + rng.random(n), "right") - chosen * width

    n_actions, n_states, n_symbols = world.observations.shape
    favourites = rng.integers(n_actions, size=(n_symbols + 1, n_symbols + 1))
    symbols, actions = np.full((2 + N_STEPS, n), n_symbols, np.int32), np.empty((N_STEPS, n), np.int32)
    states = draw(world.start, np.zeros(n, int))
    for step in range(N_STEPS):
        usual = favourites[symbols[step], symbols[step + 1]]
        actions[step] = np.where(rng.random(n) < exploration, rng.integers(n_actions, size=n), usual)
        states = draw(world.transitions, actions[step] * n_states + states)
        symbols[step + 2] = draw(world.observations, actions[step] * n_states + states)
    episodes = ph.Sequences(symbols[2:].T.ravel(), np.arange(n + 1) * N_STEPS, world.alphabet_, False)
    return episodes._with(_actions=StepLabels(actions.T.ravel(), world.actions_))


def fit_pairs(train: ph.Sequences) -> ph.SequenceModel:
    """Fit a plain PSR to the pairs of action and symbol, and condition it on the action."""
    assert train._actions is not None
    actions = train._actions.alphabet
    return ConditionedModel(ph.PSR().fit(as_pairs(train, actions)).model_, actions, train.alphabet)


LEARNERS: dict[str, Fit] = {
    "PSR": lambda train: ph.PSR().fit(train),
    "PSRF": lambda train: ph.PSRF().fit(train),
    "refined": lambda train: ph.PSR(refine=True).fit(train),
    "BaumWelch": lambda train: ph.BaumWelch().fit(train),
    "NGram": lambda train: ph.NGram().fit(train),
    "pairs": fit_pairs,
}

Setting = tuple[Callable[[np.random.Generator], ph.ControlledHMM], int]


def report(
    title: str,
    columns: Mapping[str, Setting],
    names: Iterable[str],
    n_trials: int,
    options: argparse.Namespace,
) -> None:
    """Print each learner's excess log-loss for each world and number of episodes, with ranks and times."""
    cells: dict[str, list[str]] = {name: [] for name in names if name in options.learners}
    for make_world, n_episodes in columns.values():
        trials: dict[str, list[tuple[float, float, float]]] = {name: [] for name in cells}
        for seed in range(options.seed, options.seed + (1 if options.quick else n_trials)):
            rng = np.random.default_rng(seed)
            world = make_world(rng)
            test = log(world, 100 if options.quick else N_TEST_EPISODES, 1.0, rng)
            train, best = (
                log(world, 100 if options.quick else n_episodes, EXPLORATION, rng),
                world.score(test),
            )
            for name, results in trials.items():
                started = process_time()
                model = LEARNERS[name](train)
                seconds, excess = process_time() - started, (best - model.score(test)) / len(test.codes)
                results.append(
                    (excess, np.nan if name == "refined" else getattr(model, "rank_", np.nan), seconds)
                )
        for name, results in trials.items():
            excesses, ranks, times = np.transpose(results)
            rank = "" if np.isnan(ranks).any() else f"rank {np.median(ranks):g}, "
            cells[name].append(f"{mean_and_interval(excesses)} ({rank}{np.median(times):.2f} s)")
    heading = f"{title}: excess log-loss in nats per symbol (median rank and CPU time)"
    print_table(heading, ["learner", *columns], ([name, *row] for name, row in cells.items()))


def run_tiger(options: argparse.Namespace) -> None:
    report("Tiger", {"5,000 episodes": (lambda _: tiger(), N_EPISODES)}, LEARNERS, 5, options)


def run_random(options: argparse.Namespace) -> None:
    report("Random POMDPs", {"5,000 episodes": (random_pomdp, N_EPISODES)}, LEARNERS, 10, options)


def run_growth(options: argparse.Namespace) -> None:
    for title, make_world in (("Tiger", lambda _: tiger()), ("A random POMDP", random_pomdp)):
        columns = {f"{10**power:,} episodes": (make_world, 10**power) for power in range(3, 7)}
        report(title, columns, ["PSR"], 1, options)


def run_aircraft(options: argparse.Namespace) -> None:
    if path := find_data(options.data, "iff.pomdp", "it from Cassandra's POMDP examples"):
        world = ph.read_pomdp(path)
        columns = {f"{size:,} episodes": (lambda _: world, size) for size in (1_000, 100_000)}
        report("Aircraft", columns, LEARNERS, 1, options)


SECTIONS = {"tiger": run_tiger, "random": run_random, "growth": run_growth, "aircraft": run_aircraft}


def main() -> None:
    parser = base_parser(__doc__)
    some = partial(parser.add_argument, nargs="+")
    some("--sections", choices=list(SECTIONS), default=list(SECTIONS), help="default: all")
    some("--learners", choices=list(LEARNERS), default=list(LEARNERS), help="default: all")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder of iff.pomdp")
    options = parser.parse_args()
    print_machine(options)
    for name in options.sections:
        SECTIONS[name](options)


if __name__ == "__main__":
    main()
