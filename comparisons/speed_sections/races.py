"""One task on one model and one set of data: each library's time, once its answer is checked."""

from functools import partial
from typing import NamedTuple

import numpy as np

import psrf_hmm as ph
from speed_sections import peers
from speed_sections.bench import Bench, Data, Timed, check_agreement, duration

ITERATIONS, PEER_ITERATIONS = 10, 3


class Race(NamedTuple):
    ours: Timed
    hmmlearn: Timed
    pomegranate: Timed | None = None
    dynamax: Timed | None = None

    def row(self, bench: Bench, work: str, target: float | None) -> list[str]:
        """Return the times, and the verdict on ours against the faster of hmmlearn and pomegranate."""
        fastest = min(peer.seconds for peer in (self.hmmlearn, self.pomegranate) if peer is not None)
        return [work, *map(duration, self), *bench.verdict(work, fastest / self.ours.seconds, target)]

    def answers_of_peers(self) -> dict[str, np.ndarray]:
        return {name: peer.answer for name, peer in self._asdict().items() if name != "ours" and peer}


def our_em(start: ph.HMM, data: Data, n_iter: int, n_jobs: int | None = None) -> ph.HMM:
    return ph.BaumWelch(init=start, max_iter=n_iter, tol=0, prior=1, n_jobs=n_jobs).fit(*data.flat).model_


def time_our_em(bench: Bench, start: ph.HMM, data: Data) -> Timed:
    return bench.time(partial(our_em, start, data, ITERATIONS), ITERATIONS)


def em(bench: Bench, start: ph.HMM, data: Data) -> Race:
    race = Race(
        time_our_em(bench, start, data),
        bench.time(partial(peers.hmmlearn_em, start, data, PEER_ITERATIONS), PEER_ITERATIONS),
        peers.time_pomegranate_em(bench, start, data),
        _time_dynamax(bench, "dynamax_em", start, data),
    )
    for name, answer in race.answers_of_peers().items():
        n_iter, tolerance = (PEER_ITERATIONS, 1e-8) if name == "hmmlearn" else (1, 1e-4)
        model = our_em(start, data, n_iter)
        ours = peers.flattened(model.start, model.transitions, model.emissions)
        check_agreement(f"{name}'s EM, {start.n_states} states, {data}", ours, answer, tolerance)
    return race


def log_prob(bench: Bench, hmm: ph.HMM, data: Data) -> Race:
    race = Race(
        bench.time(partial(hmm.log_prob, *data.flat)),
        bench.time(partial(peers.hmmlearn_model(hmm).score, *data.flat)),
        peers.time_pomegranate_scoring(bench, hmm, data),
        _time_dynamax(bench, "dynamax_scoring", hmm, data),
    )
    for name, answer in race.answers_of_peers().items():
        check_agreement(f"{name}'s score, {data}", race.ours.answer.sum(), np.sum(answer), 1e-7)
    return race


def _time_dynamax(bench: Bench, task: str, hmm: ph.HMM, data: Data) -> Timed | None:
    if bench.options.dynamax is None:
        return None
    tables = {"start": hmm.start, "transitions": hmm.transitions, "emissions": hmm.emissions}
    return bench.outside(bench.options.dynamax, task, rows=data.rows, **tables)
