"""Spectral learning against a hundred iterations of hmmlearn."""

from functools import partial

import psrf_hmm as ph
from common import print_table
from speed_sections import peers
from speed_sections.bench import N_SYMBOLS, Bench, Timed, duration

SETTINGS = {"fixed": {"rank": 10, "history_length": 2, "test_length": 2}, "automatic": {}}
TARGETS = {"fixed": 200, "automatic": 25}
MOST_COST_OF_F = 3
TIMED_ITERATIONS = 3


def fitting(bench: Bench) -> None:
    sparse = ph.datasets.random_hmm(10, N_SYMBOLS, random_state=bench.options.seed)
    for name, truth in (("sparse", sparse), ("dense", bench.hmm(10)))[: 1 if bench.quick else 2]:
        _fit_samples_of(bench, name, truth)


def _fit_samples_of(bench: Bench, kind: str, truth: ph.HMM) -> None:
    data, test = bench.sample(truth, 5000, 200), bench.sample(truth, 500, 200, draw=1).rows
    few = bench.time(partial(peers.hmmlearn_em, bench.hmm(10, draw=1), data, TIMED_ITERATIONS))
    hmmlearn = Timed(few.seconds * 100 / TIMED_ITERATIONS, None)
    functions = [ph.state.LastSymbols(1), ph.state.LastSymbols(2), ph.state.Position(), ph.state.RunLength()]
    functions += [ph.state.Predictions(truth, [[0], [1], [2]]), ph.state.Belief(truth)]
    functions += [ph.state.RunningMean(range(N_SYMBOLS), powers=(1, 2)), ph.state.Counts()]
    rows = [["hmmlearn, 100 iterations", duration(hmmlearn), "-", "", "", ""]]

    def add_row(work: str, learner: ph.SequenceModel, plain: Timed | None, target: float) -> Timed:
        learner.set_params(alphabet=range(N_SYMBOLS), n_jobs=bench.threads)
        ours = bench.time(partial(learner.fit, *data.flat))
        ratio = hmmlearn.seconds / ours.seconds if plain is None else ours.seconds / plain.seconds
        verdict = bench.verdict(f"{work}, {kind}", ratio, target, at_most=plain is not None)
        rows.append([work, duration(ours), f"{learner.log_loss(test) - truth.log_loss(test):.4f}", *verdict])
        return ours

    for name, settings in SETTINGS.items():
        plain = add_row(f"PSR, {name}", ph.PSR(**settings), None, TARGETS[name])
        for f in functions[: 1 if bench.quick else None]:
            add_row(f"PSRF, {name}, {f!r}", ph.PSRF(f, **settings), plain, MOST_COST_OF_F)
    if bench.options.splearn is not None:
        splearn = bench.outside(bench.options.splearn, "splearn_fit", rows=data.rows, n_symbols=N_SYMBOLS)
        rows.append(["scikit-splearn, fixed", duration(splearn), "-", "", "", ""])
    print_table(
        f"Fitting {data} symbols of a {kind} HMM. hmmlearn's time is scaled up from {TIMED_ITERATIONS} "
        "iterations.\nThe ratio is hmmlearn's time over PSR's, or PSRF's over PSR's. Fixed means rank 10 and "
        "lengths of 2.",
        ["learner", "time", "excess (nats per symbol)", "ratio", "target", ""],
        rows,
    )
