"""Streams and samples of refined and converted models against those of their parts, and bulk scoring."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import psrf_hmm as ph
from common import print_table
from speed_sections.bench import QUICK_SHRINKAGE, Bench, Timed, check_agreement, duration

MOST_COST_OVER_PARTS = 2
N_UPDATES, N_DRAWN, SHORT = 2000, 50_000, 5
ENDING = 0.1


def against_parts(bench: Bench) -> None:
    hmm = bench.hmm(10)
    ending = ph.HMM(hmm.start, (1 - ENDING) * hmm.transitions, hmm.emissions, ends=np.full(10, ENDING))
    sparse = ph.datasets.random_hmm(10, len(hmm.alphabet_), random_state=bench.options.seed)
    f, rows = ph.state.Predictions(hmm, [[0], [1]]), []
    rows += _compare(bench, "to_psr", ph.to_psr(hmm), [hmm])
    rows += _compare(bench, "to_psrf", converted := ph.to_psrf(hmm, f), [hmm], converted.projection.f)
    refined = {"PSRF, read-out": _fit(bench, ph.PSRF, _with_rules(bench))}
    if not bench.quick:
        rows += _compare(bench, "to_psr, ends", ph.to_psr(ending), [ending])
        ended = ph.HMM(sparse.start, (1 - ENDING) * sparse.transitions, sparse.emissions, ends=ending.ends)
        refined |= {
            "PSR": _fit(bench, ph.PSR, bench.sample(sparse, 500, 100).rows),
            "PSR, ends": _fit(bench, ph.PSR, ended.sample(3000, random_state=bench.options.seed)),
            "PSRF, read-out, ends": _fit(bench, ph.PSRF, _with_rules(bench), terminates=True),
        }
    for name, model in refined.items():
        rows += _compare(bench, f"refined {name}", model, list(model.components.values()))
    print_table(
        "Time for a symbol, against the sum of the same call on the model's components. That sum counts\n"
        "f and the read-out too, at what they cost for a symbol in bulk, and f's update in a stream.",
        ["model", "work", "ours", "parts", "ratio", "target", ""],
        rows,
    )
    _score_in_bulk(bench, refined)


def _fit(bench: Bench, learner: Callable[..., Any], data: Any, **settings: Any) -> Any:
    return learner(refine=True, random_state=bench.options.seed, **settings).fit(data).model_


def _with_rules(bench: Bench, draw: int = 0) -> np.ndarray:
    """Return sequences that depend on their position and on a count, so that a read-out helps."""
    rng = np.random.default_rng([bench.options.seed, draw])
    rows = rng.integers(8, size=(40 if bench.quick else 600, 30))
    for i in range(3, rows.shape[1]):
        repeats = ((rows[:, :i] == 0).sum(axis=1) % 2 == 1) & (rng.random(len(rows)) < 0.5)
        rows[repeats, i] = rows[repeats, i - 3]
        rows[(i % 7 == 0) & (rng.random(len(rows)) < 0.7), i] = 1
    return rows


def _follow(model: ph.SequenceModel, symbols: list[Any], predicts: bool) -> np.ndarray:
    stream = model.filter()
    for symbol in symbols:
        stream.update(symbol)
        if predicts:
            stream.predict_next()
    return stream.predict_next()


def _compare(
    bench: Bench, name: str, model: Any, parts: list[Any], f: ph.StateFunction | None = None
) -> list[list[str]]:
    shrinkage, seed = QUICK_SHRINKAGE if bench.quick else 1, bench.options.seed
    n_drawn = N_DRAWN // shrinkage
    samples = model.sample(N_UPDATES // SHORT // shrinkage, SHORT, random_state=seed)
    symbols = [symbol for sample in samples for symbol in sample]
    check_agreement(
        f"The stream of {name}", _follow(model, symbols, False), model.predict_next(symbols), 1e-9
    )
    if hasattr(model, "mixture"):
        f = model.projection.f
    updating = 0.0 if f is None else bench.time(partial(_update, f, symbols), len(symbols)).seconds

    def following(predicts: bool, each: ph.SequenceModel) -> float:
        return bench.time(partial(_follow, each, symbols, predicts), len(symbols)).seconds

    def sampling(n: int, length: int | None, each: ph.SequenceModel) -> float:
        timed = bench.time(partial(each.sample, n, length, random_state=seed))
        return timed.seconds / len(timed.answer.codes)

    long = (n_drawn // 10, None) if model.terminates_ else (1, n_drawn)
    works = {
        "update": (partial(following, False), updating),
        "update, predict_next": (partial(following, True), updating + _read_out(bench, model, f, *long)),
        "sample, whole" if model.terminates_ else f"sample 1 × {n_drawn:,}": (
            partial(sampling, *long),
            _read_out(bench, model, f, *long),
        ),
        f"sample {n_drawn // SHORT:,} × {SHORT}": (
            partial(sampling, n_drawn // SHORT, SHORT),
            _read_out(bench, model, f, n_drawn // SHORT, SHORT),
        ),
    }
    rows = []
    for work, (measure, extra) in works.items():
        ours, theirs = measure(model), sum(map(measure, parts)) + extra
        verdict = bench.verdict(f"{work}, {name}", ours / theirs, MOST_COST_OVER_PARTS, at_most=True)
        rows.append([name, work, duration(Timed(ours, None)), duration(Timed(theirs, None)), *verdict])
    return rows


def _update(f: ph.StateFunction, symbols: list[Any]) -> None:
    state = f.initial()
    for symbol in symbols:
        state = f.update(state, symbol)


def _read_out(bench: Bench, model: Any, f: ph.StateFunction | None, n: int, length: int | None) -> float:
    """Return the seconds that f and any read-out take for a position of such samples, in bulk."""
    if f is None:
        return 0.0
    data = model.sample(n, length, random_state=bench.options.seed)
    if not hasattr(model, "mixture"):
        return bench.time(partial(f.values, data), data.n_positions).seconds
    whole, bare = (bench.time(partial(each.predict_each, data)) for each in (model, model.mixture))
    return (whole.seconds - bare.seconds) / len(whole.answer)


def _score_in_bulk(bench: Bench, refined: dict[str, Any]) -> None:
    def with_inputs(draw: int) -> ph.Sequences:
        rows, rng = _with_rules(bench, draw), np.random.default_rng([bench.options.seed, draw, 1])
        loads = rng.normal(size=(len(rows), rows.shape[1] + 1))
        rows[loads[:, :-1] > 1] = 2
        return ph.as_sequences(rows, inputs=[pd.DataFrame({"load": each}) for each in loads])

    n = 20 if bench.quick else 2000
    cases = [
        (name, model, model.sample(n, 30, random_state=bench.options.seed)) for name, model in refined.items()
    ]
    cases.append(("PSRF, read-out, inputs", _fit(bench, ph.PSRF, with_inputs(0)), with_inputs(1)))
    rows = []
    for name, model, data in cases:
        ours, *parts = (
            bench.time(partial(each.log_prob, data), len(data.codes))
            for each in (model, *model.components.values())
        )
        total = Timed(sum(part.seconds for part in parts), None)
        n_trees = len(model.trees.roots) if hasattr(model, "trees") else 0
        rows.append(
            [name, str(n_trees), duration(ours), duration(total), f"{ours.seconds / total.seconds:.3g}"]
        )
    print_table(
        "log_prob of refined models, for a symbol. The components' sum leaves out f and the read-out.",
        ["model", "trees", "ours", "components", "ratio"],
        rows,
    )
