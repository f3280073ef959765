"""EM, scoring, sampling and streaming."""

from functools import cache, partial

import numpy as np

import psrf_hmm as ph
from common import N_JOBS, print_table
from speed_sections import peers, races
from speed_sections.bench import N_SYMBOLS, Bench, Data, check_agreement, duration

EM_TARGETS = {10: (150, 30, 25), 50: (15, 10, 6)}
SCORING_TARGETS = (15, 18, 15)
THREADS_TARGET, THREADS_LENGTH = 1.6, 1_000_000
VERDICT = ["ratio", "target", ""]
RACE = ["work", *races.Race._fields, *VERDICT]
GAIN = f"our gain from {N_JOBS} threads"


def em(bench: Bench) -> None:
    rows = []
    for n_states, targets in EM_TARGETS.items():
        start = bench.hmm(n_states, draw=1)
        for data, target in zip(bench.each_shape(bench.hmm(n_states)), targets, strict=True):
            row = races.em(bench, start, data).row(bench, f"EM, {n_states} states, {data}", target)
            rows.append([*row, f"{_em_gain(bench, start, data):.2f}"])
    print_table(
        f"One EM iteration: a whole fit divided by its iterations, which are {races.ITERATIONS} for us and "
        f"{races.PEER_ITERATIONS} for hmmlearn",
        [*RACE, GAIN],
        rows,
    )


def scoring(bench: Bench) -> None:
    hmm, psr, rows = bench.hmm(10), _learned_psr(bench), []
    for data, target in zip(bench.each_shape(hmm), SCORING_TARGETS, strict=True):
        race = races.log_prob(bench, hmm, data)
        rows.append([*race.row(bench, f"HMM.log_prob, {data}", target), f"{_scoring_gain(bench, data):.2f}"])
        exact = ph.to_psr(hmm).score(*data.flat)
        check_agreement(f"The exact PSR's score, {data}", exact, race.hmmlearn.answer, 1e-9)
        race = races.Race(bench.time(partial(psr.log_prob, *data.flat)), race.hmmlearn)
        rows.append([*race.row(bench, f"PSR.log_prob, {data}", 1), "-"])
    print_table("Scoring with an HMM of 10 states, and with a learned PSR of rank 10", [*RACE, GAIN], rows)


def threads(bench: Bench) -> None:
    data = bench.sample(bench.hmm(10), 1, THREADS_LENGTH)
    gains = {"EM": _em_gain(bench, bench.hmm(10, draw=1), data), "log_prob": _scoring_gain(bench, data)}
    print_table(
        f"The gain from n_jobs={N_JOBS}, with 10 states on {data} symbols",
        ["work", *VERDICT],
        [[work, *bench.verdict(f"threads, {work}", gain, THREADS_TARGET)] for work, gain in gains.items()],
    )


def _em_gain(bench: Bench, start: ph.HMM, data: Data) -> float:
    return bench.gain(lambda n_jobs: races.our_em(start, data, races.ITERATIONS, n_jobs).emissions)


def _scoring_gain(bench: Bench, data: Data) -> float:
    learner = ph.BaumWelch(init=bench.hmm(10), max_iter=1).fit(*data.flat)
    return bench.gain(lambda n_jobs: learner.set_params(n_jobs=n_jobs).log_prob(*data.flat))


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
