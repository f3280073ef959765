"""EM, scoring, sampling and streaming."""

from functools import cache, partial

import numpy as np

import psrf_hmm as ph
from common import print_table
from speed_sections import peers
from speed_sections.bench import N_SYMBOLS, Bench, Data, Timed, check_agreement, duration

EM_TARGETS = {10: (50, 20, 6), 50: (15, 10, 6)}
SCORING_TARGETS = (10, 8, 4)
ITERATIONS = 10
VERDICT = ["ratio", "target", ""]


def em(bench: Bench) -> None:
    n_iter, rows = 2 if bench.quick else ITERATIONS, []
    for n_states, targets in EM_TARGETS.items():
        start = bench.hmm(n_states, draw=1)
        for data, target in zip(bench.each_shape(bench.hmm(n_states)), targets, strict=True):
            work, fit = f"{n_states} states, {data}", partial(_our_em, bench, start, data)
            ours = bench.time(partial(fit, n_iter), n_iter)
            hmmlearn = bench.time(partial(peers.hmmlearn_em, start, data, n_iter), n_iter)
            check_agreement(f"hmmlearn's EM, {work}", ours.answer, hmmlearn.answer, 1e-8)
            pomegranate = peers.time_pomegranate_em(bench, start, data)
            dynamax = _time_dynamax(bench, "dynamax_em", start, data)
            for name, other in (("pomegranate", pomegranate), ("dynamax", dynamax)):
                if other is not None:
                    check_agreement(f"{name}'s EM, {work}", fit(1), other.answer, 1e-4)
            ratio = _fastest(hmmlearn, pomegranate) / ours.seconds
            times = map(duration, (ours, hmmlearn, pomegranate, dynamax))
            rows.append([work, *times, *bench.verdict(f"EM, {work}", ratio, target)])
    print_table(
        f"One EM iteration: for us and hmmlearn, a whole fit of {n_iter} divided by {n_iter}",
        ["work", "ours", "hmmlearn", "pomegranate", "dynamax", *VERDICT],
        rows,
    )


def _our_em(bench: Bench, start: ph.HMM, data: Data, n_iter: int) -> np.ndarray:
    learner = ph.BaumWelch(init=start, max_iter=n_iter, tol=0, prior=1, n_jobs=bench.threads)
    model = learner.fit(*data.flat).model_
    return peers.flattened(model.start, model.transitions, model.emissions)


def scoring(bench: Bench) -> None:
    hmm, rows = bench.hmm(10), []
    theirs, psr = peers.hmmlearn_model(hmm), _learned_psr(bench)
    for data, target in zip(bench.each_shape(hmm), SCORING_TARGETS, strict=True):
        ours = bench.time(partial(hmm.log_prob, *data.flat))
        hmmlearn = bench.time(partial(theirs.score, *data.flat))
        pomegranate = peers.time_pomegranate_scoring(bench, hmm, data)
        dynamax = _time_dynamax(bench, "dynamax_scoring", hmm, data)
        for name, other in (("hmmlearn", hmmlearn), ("pomegranate", pomegranate), ("dynamax", dynamax)):
            if other is not None:
                check_agreement(f"{name}'s score, {data}", ours.answer.sum(), np.sum(other.answer), 1e-7)
        work, times = f"HMM, {data}", map(duration, (ours, hmmlearn, pomegranate, dynamax))
        ratio = _fastest(hmmlearn, pomegranate) / ours.seconds
        rows.append([work, *times, *bench.verdict(f"scoring, {work}", ratio, target)])

        exact = ph.to_psr(hmm).score(*data.flat)
        check_agreement(f"The exact PSR's score, {data}", exact, hmmlearn.answer, 1e-9)
        work, ours = f"PSR, {data}", bench.time(partial(psr.log_prob, *data.flat))
        verdict = bench.verdict(f"scoring, {work}", hmmlearn.seconds / ours.seconds, 1)
        rows.append([work, duration(ours), duration(hmmlearn), "-", "-", *verdict])
    print_table(
        "log_prob of an HMM of 10 states, and of a learned PSR of rank 10",
        ["work", "ours", "hmmlearn", "pomegranate", "dynamax", *VERDICT],
        rows,
    )


def sampling(bench: Bench) -> None:
    hmm, rows = bench.hmm(10), []
    theirs = peers.hmmlearn_model(hmm)
    length = 1000 if bench.quick else 50_000
    hmmlearn = bench.time(lambda: theirs.sample(length, random_state=0)[0].ravel())
    for name, model in (("HMM", hmm), ("PSR", _learned_psr(bench))):
        ours = bench.time(partial(model.sample, 1, length=length, random_state=0))
        if model is hmm:
            counts = (
                np.bincount(codes, minlength=N_SYMBOLS) for codes in (ours.answer.codes, hmmlearn.answer)
            )
            check_agreement("The frequencies in samples", *counts, 25 / length**0.5)
        work = f"{name}, 1 × {length:,}"
        verdict = bench.verdict(f"sampling, {work}", hmmlearn.seconds / ours.seconds, 100)
        rows.append([work, duration(ours), duration(hmmlearn), *verdict])
    print_table("Sampling", ["work", "ours", "hmmlearn", *VERDICT], rows)


def streaming(bench: Bench) -> None:
    hmm, rows = bench.hmm(10), []
    symbols = bench.sample(hmm, 1, 2000).rows[0].tolist()
    hmmlearn = bench.time(partial(peers.hmmlearn_model(hmm).score, np.array([symbols[:1]])))

    def follow(model: ph.SequenceModel) -> np.ndarray:
        stream = model.filter()
        for symbol in symbols:
            stream.update(symbol)
        return stream.predict_next()

    models = {"HMM": hmm, "PSR": _learned_psr(bench), "PSR-f": _learned_psr(bench, ph.state.LastSymbols(1))}
    for name, model in models.items():
        ours = bench.time(partial(follow, model), len(symbols))
        check_agreement(f"The {name}'s stream", ours.answer, model.predict_next(symbols), 1e-9)
        verdict = bench.verdict(f"streaming, {name}", hmmlearn.seconds / ours.seconds, 50)
        rows.append([name, duration(ours), duration(hmmlearn), *verdict])
    print_table("filter().update, against score on one symbol", ["model", "ours", "hmmlearn", *VERDICT], rows)


@cache
def _learned_psr(bench: Bench, f: ph.StateFunction | None = None) -> ph.SequenceModel:
    settings = {"rank": 10, "history_length": 2, "test_length": 2}
    learner = ph.PSR(**settings) if f is None else ph.PSRF(f, **settings)
    return learner.fit(bench.sample(bench.hmm(10), 1000, 200).rows)


def _time_dynamax(bench: Bench, task: str, hmm: ph.HMM, data: Data) -> Timed | None:
    if bench.options.dynamax is None:
        return None
    tables = {"start": hmm.start, "transitions": hmm.transitions, "emissions": hmm.emissions}
    return bench.outside(bench.options.dynamax, task, rows=data.rows, **tables)


def _fastest(*peer_times: Timed | None) -> float:
    return min(timed.seconds for timed in peer_times if timed is not None)
